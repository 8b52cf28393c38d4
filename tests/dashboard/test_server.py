import aiohttp
import pytest
from yarl import URL

from dispatcher.settings.errors import ConfigurationError
from dispatcher.tools.status.dashboard import serve_dashboard
from tests.support.fleet_model import large_fleet, put, queued, running, small_fleet


@pytest.fixture
def connect(hold):
    async def connect(model):
        url = await hold(serve_dashboard(model, "https://manager", 0))
        return await hold(aiohttp.ClientSession(url))

    return connect


async def fleet(session, cursor=""):
    return await (await session.get("/api/fleet", params={"cursor": cursor})).json()


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9000", 200),
        ("[::1]:9000", 200),
        ("other.example", 403),
        ("localhost.other.example", 403),
        ("127.0.0.1:80@other.example", 403),
    ],
)
async def test_it_answers_only_to_loopbacks_names(connect, host, status):
    session = await connect(small_fleet())

    for path in "/", "/api/fleet":
        response = await session.get(path, headers={"Host": host})
        assert response.status == status
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]


async def test_it_takes_only_get_and_serves_only_its_own_files(connect):
    session = await connect(small_fleet())

    for method in "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS":
        assert (await session.request(method, "/api/fleet")).status == 405
    assert (await session.get("/server.py")).status == 404


async def test_only_changes_are_sent_again(connect):
    model = large_fleet(100)
    session = await connect(model)
    first = await fleet(session)
    put(model.workloads, running(queued("job-0001")))
    put(model.workloads, queued("job-0002"), deleted=True)

    second = await fleet(session, first["cursor"])
    third = await fleet(session, second["cursor"])

    assert (first["complete"], len(first["jobs"])) == (True, 100)
    assert not second["complete"]
    states = {key: job and job["state"] for key, job in second["jobs"].items()}
    assert states == {"team/job-0001": "Running", "team/job-0002": None}
    assert second["places"] == dict.fromkeys(states)
    assert third["jobs"] == third["places"] == {}


async def test_a_cursor_that_is_not_of_this_run_gets_everything(connect):
    earlier = await fleet(await connect(small_fleet()))
    session = await connect(small_fleet())

    for cursor in earlier["cursor"], "nonsense", f"a.{'9' * 5000}":
        answer = await fleet(session, cursor)
        assert (answer["complete"], len(answer["jobs"])) == (True, 3)


async def test_a_port_that_is_taken_is_named(hold):
    url = URL(await hold(serve_dashboard(small_fleet(), "", 0)))

    assert url.host == "127.0.0.1"
    with pytest.raises(ConfigurationError, match=f"{url.port}: .*Choose another --port"):
        await hold(serve_dashboard(small_fleet(), "", url.port))
