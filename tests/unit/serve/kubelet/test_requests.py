from urllib.parse import urlencode

import pytest
from structlog.testing import capture_logs

from tests.support.proxies import Proxy
from tests.unit.serve.kubelet.rig import EXEC, LOG, SPDY, SWITCHED, TOKEN, status, whole

REMOTE = "/api/v1/namespaces/team/pods/remote"
CONTAINER = "container", "main"


def target_of(stream):
    return stream.words[0], stream.words[1].partition("?")[0]


async def test_a_logs_options_pass_and_no_others(rig):
    options = {
        **dict.fromkeys(("follow", "previous", "timestamps"), "true"),
        **dict.fromkeys(("tailLines", "sinceSeconds", "limitBytes"), "7"),
        "sinceTime": "2026-01-02T03:04:05+01:00",
        "stream": "Stderr",
    }
    others = {"container": "other", "insecureSkipTLSVerifyBackend": "true"}

    _, far = await rig.open(f"{LOG}?{urlencode(others | options)}", SPDY)

    assert target_of(far) == ("GET", f"{REMOTE}/log")
    assert far.query == [*options.items(), CONTAINER]
    assert "Upgrade" not in far.headers


async def test_a_command_arrives_byte_for_byte(rig):
    rig.answer = SWITCHED
    command = [b"sh", b"", b"a+b &c=d;e#f%41/..?\n", "é".encode(), b"\xff\xfe", b"x" * 30_000]
    query = urlencode([("command", each) for each in command])

    _, far = await rig.open(f"{EXEC}?{query}&input=1&output=1&error=1&tty=1", SPDY)

    assert target_of(far) == ("POST", f"{REMOTE}/exec")
    assert far.query == [
        *(("command", each.decode("latin-1")) for each in command),
        *((name, "1") for name in ("stdin", "stdout", "stderr", "tty")),
        CONTAINER,
    ]


@pytest.mark.parametrize(
    ("path", "subresource", "query"),
    [
        ("/attach/team/shown/main?output=1&command=sh", "attach", [("stdout", "1"), CONTAINER]),
        ("/portForward/team/shown?port=80,81", "portforward", [("ports", "80,81")]),
        ("/exec/team/shown/..%2Fx%3Fy%26z", "exec", [("container", "../x?y&z")]),
    ],
)
async def test_paths(rig, path, subresource, query):
    rig.answer = SWITCHED

    _, far = await rig.open(path, SPDY, "POST")

    assert (target_of(far), far.query) == (("POST", f"{REMOTE}/{subresource}"), query)


async def test_only_the_protocols_headers_pass_either_way(rig):
    both_ways = [
        ("Connection", "Upgrade"),
        ("Upgrade", "websocket"),
        ("X-Stream-Protocol-Version", "v5"),
        ("X-Stream-Protocol-Version", "v4"),
    ]
    out = [*both_ways, ("Sec-WebSocket-Key", "key"), ("Sec-WebSocket-Version", "13")]
    back = [*both_ways, ("Sec-WebSocket-Accept", "hash"), ("Sec-WebSocket-Protocol", "v5")]
    private = [(name, "private") for name in ("Authorization", "Impersonate-User", "Cookie")]
    offered = "Sec-WebSocket-Protocol", "v5, base64url.bearer.authorization.k8s.io.private, v4"
    lines = ["HTTP/1.1 101 Any", *map(": ".join, [*back, *private]), "", ""]
    rig.answer = "\r\n".join(lines).encode()

    near, far = await rig.open(EXEC, [*out, offered, *private])

    assert target_of(far) == ("GET", f"{REMOTE}/exec")
    assert {*out, (offered[0], "v5, v4")} < {*far.headers.items()}
    assert far.headers.getall("Authorization") == [f"Bearer {TOKEN}"]
    assert {*back} < {*near.headers.items()}
    assert "private" not in f"{far.headers} {near.headers}"


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_streams_take_the_workers_proxy(start, hold, scheme):
    proxy = await hold(Proxy(scheme, "me:password").listening())
    rig = await start(proxy=proxy.url())

    near, far = await rig.shell()
    near.writer.write(b"in")
    far.writer.write(b"out")

    assert (await far.reader.readexactly(2), await near.reader.readexactly(3)) == (b"in", b"out")
    assert await rig.follow()
    assert proxy.asked == ["127.0.0.1"] * 2


@pytest.mark.parametrize(
    ("answer", "code", "text"),
    [
        (
            status(400, 'container "main" is waiting to start'),
            400,
            'on worker a: container "main" is waiting to start',
        ),
        (
            status(403, "no"),
            403,
            "worker a forbids this. The dispatcher's role there needs get on pods/log. "
            "The worker says: no",
        ),
        (status(401, "no"), 500, "the dispatcher cannot sign in to worker a"),
        (status(500, "\x1b[2J\n"), 500, r"on worker a: \x1b[2J\n"),
        (whole(502, TOKEN.encode()), 500, "on worker a: the server answered HTTP 502"),
        (
            whole(307, b"", f"Location: {REMOTE}/log"),
            500,
            "on worker a: the request was redirected with HTTP 307",
        ),
        (b"no HTTP\r\n\r\n", 500, "worker a cannot be reached now"),
    ],
)
async def test_a_workers_failure_is_a_sentence_that_the_api_server_shows(rig, answer, code, text):
    rig.answer = answer

    assert await rig.ask(LOG) == (code, text)
    assert len(rig.streams) == 1


@pytest.mark.parametrize(
    ("state", "how"),
    [
        ({"waiting": {"reason": "ImagePullBackOff"}}, "is waiting to start: ImagePullBackOff"),
        ({"terminated": {}}, "has ended"),
    ],
)
async def test_a_shell_in_a_container_that_does_not_run(rig, state, how):
    rig.answer = whole(500, b"container not found")
    rig.pod_status = {"containerStatuses": [{"name": "main", "state": state}]}

    assert await rig.ask(EXEC, SPDY) == (400, f"container main on worker a {how}")


async def test_a_worker_that_is_down(rig):
    rig.server.close()

    with capture_logs() as entries:
        assert await rig.ask(LOG) == (500, "worker a cannot be reached now")

    assert entries[0]["error"].startswith(f"cannot connect to {rig.client.server}")


async def test_a_shell_needs_an_upgrade_at_both_ends(rig):
    assert await rig.ask(EXEC) == (400, "exec needs an upgrade to SPDY or WebSocket")
    assert await rig.ask(EXEC, SPDY) == (500, "worker a cannot be reached now")


async def test_only_the_pod_that_the_lookup_names_is_reached(rig):
    unknown = "pod team/remote does not stand for a Pod on a worker"
    assert await rig.ask("/containerLogs/team/remote/main") == (400, unknown)

    rig.pod_uid = "of-another-pod-by-that-name"
    assert await rig.ask(LOG) == (400, "pod remote is no longer kept on worker a")
    assert rig.streams == []
