import asyncio
import socket
import ssl
from contextlib import ExitStack, suppress

import aiohttp
import pytest
import trustme
from structlog.testing import capture_logs

from dispatcher.serve.kubelet import authorization, endpoint
from dispatcher.settings.errors import ConfigurationError
from tests.unit.serve.kubelet.rig import (
    CLIENT_CA,
    EXEC,
    LOG,
    NODE,
    SPDY,
    SWITCHED,
    Peer,
    Rig,
    caller,
    status,
)

WEBSOCKET = {"Connection": "Upgrade", "Upgrade": "websocket"}


async def is_served(rig, authority):
    try:
        return await rig.ask(LOG, tls=caller("apiserver", authority=authority)) == (200, "a line\n")
    except aiohttp.ClientError:  # the handshake failed
        return False


async def test_the_review_names_the_certificates_user_and_the_node(rig):
    assert await rig.ask(LOG) == (200, "a line\n")

    right = {"verb": "get", "resource": "nodes", "subresource": "proxy", "name": NODE}
    assert rig.reviews == [
        {
            "user": "apiserver",
            "groups": ["control-plane", "system:authenticated"],
            "resourceAttributes": {**right, "version": "v1"},
        }
    ]


@pytest.mark.parametrize("user", [None, ""], ids=["no certificate", "no name"])
async def test_an_unknown_caller_gets_nothing(rig, user):
    claims = {"Authorization": "Bearer x", "X-Remote-User": "apiserver"}

    assert await rig.ask(LOG, claims, tls=caller(user)) == (401, "a client certificate is required")
    assert (rig.reviews, rig.streams) == ([], [])
    assert rig.metric("dispatcher_refused_streams_total", reason="Unauthenticated") == 1


async def test_a_user_without_the_right_cannot_tell_which_pods_exist(rig):
    paths = LOG, "/containerLogs/team/other/main"

    answers = {await rig.ask(path, tls=caller("eve")) for path in paths}

    assert answers == {(403, "user eve may not get nodes/proxy")}
    assert rig.streams == []


@pytest.mark.parametrize("path", [EXEC, "/attach/team/shown/main", "/portForward/team/shown"])
async def test_the_right_to_get_opens_no_websocket(rig, path):
    rig.rights = {("apiserver", "get", NODE)}

    assert await rig.ask(path, WEBSOCKET) == (403, "user apiserver may not create nodes/proxy")
    assert rig.streams == []


async def test_a_review_is_shared_for_a_while_by_those_with_the_same_user_and_groups(rig):
    await asyncio.gather(*(rig.ask(LOG) for _ in range(5)))
    assert len(rig.reviews) == 1

    await rig.ask(LOG, tls=caller("apiserver", "others"))
    assert len(rig.reviews) == 2


async def test_a_right_that_is_taken_away_ends_with_its_review(rig, monkeypatch):
    monkeypatch.setattr(authorization, "ALLOWED_SECONDS", 0)
    assert (await rig.ask(LOG))[0] == 200

    rig.rights = set()
    assert (await rig.ask(LOG))[0] == 403


async def test_a_failed_review_refuses_and_is_not_remembered(rig):
    rights, rig.rights = rig.rights, None
    assert (await rig.ask(LOG))[0] == 500
    assert rig.streams == []

    rig.rights = rights
    assert (await rig.ask(LOG))[0] == 200


async def test_the_authority_is_followed_as_it_rotates(rig):
    new = trustme.CA()

    async def served():
        return await is_served(rig, CLIENT_CA), await is_served(rig, new)

    assert await served() == (True, False)
    rig.publish(CLIENT_CA, new)
    assert await served() == (True, True)
    rig.publish(new)
    assert await served() == (False, True)
    rig.publish(new, key="requestheader-client-ca-file")
    assert await served() == (False, False)


async def test_a_session_from_a_former_authority_cannot_be_resumed(rig):
    tls = caller("apiserver")
    tls.maximum_version = ssl.TLSVersion.TLSv1_2

    def ask(session):
        raw = stack.enter_context(socket.create_connection(("127.0.0.1", rig.port)))
        connection = stack.enter_context(tls.wrap_socket(raw, session=session))
        connection.sendall(f"GET {LOG} HTTP/1.1\r\nHost: node\r\n\r\n".encode())
        return connection.recv(12), connection.session

    with ExitStack() as stack:
        answer, session = await asyncio.to_thread(ask, None)
        assert answer == b"HTTP/1.1 200"
        rig.publish(trustme.CA())
        with suppress(ssl.SSLError, ConnectionError):
            await asyncio.to_thread(ask, session)

    assert len(rig.streams) == 1


async def test_files_take_the_place_of_both_certificates_and_are_reloaded(start, tmp_path):
    def install(authority):
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(tmp_path / "tls.crt")
        issued.private_key_pem.write_to_path(tmp_path / "tls.key")
        authority.cert_pem.write_to_path(tmp_path / "callers.crt")
        verifying = caller("apiserver", authority=authority)
        verifying.check_hostname = True
        authority.configure_trust(verifying)
        return verifying

    first, second = trustme.CA(), trustme.CA()
    verifying = install(first)
    rig = await start(certDir=tmp_path, clientCaFile=tmp_path / "callers.crt")
    assert (await rig.ask(LOG, tls=verifying))[0] == 200
    assert not await is_served(rig, CLIENT_CA)

    assert (await rig.ask(LOG, tls=install(second)))[0] == 200
    assert not await is_served(rig, first)


@pytest.mark.parametrize("key", ["certDir", "clientCaFile"])
async def test_a_missing_file_is_named_with_its_setting(tmp_path, key):
    with pytest.raises(ConfigurationError, match=f"cannot read .*absent.* Check remotePods.{key}"):
        async with Rig().running(**{key: tmp_path / "absent"}):
            pass


@pytest.mark.parametrize("sent", [b"", b"GET /healthz HTTP/1.1\r\n"])
async def test_only_a_stream_outlasts_the_time_for_a_request(start, monkeypatch, sent):
    monkeypatch.setattr(endpoint, "REQUEST_SECONDS", 0.3)
    rig = await start()
    near, far = await rig.follow()
    reader, writer = await rig.connect(caller())
    writer.write(sent)

    assert await Peer(reader, writer, [], {}).until_closed() == b""
    far.writer.write(b"2\r\nup\r\n")
    await near.reader.readuntil(b"up")


async def test_scrapers_get_empty_answers(rig):
    async def get(path):
        return await rig.ask(path, tls=caller())

    for path in "/metrics", "/metrics/resource", "/metrics/cadvisor":
        assert await get(path) == (200, "")
    assert await get("/stats/summary") == (200, '{"node":{},"pods":[]}')
    assert (await get("/run/team/shown/main"))[0] == 404
    assert rig.metric("dispatcher_refused_streams_total") == 0


async def test_the_log_says_who_opened_what_but_never_the_command(rig, caplog):
    with capture_logs() as entries:
        rig.answer = SWITCHED
        await rig.open(f"{EXEC}?command=secret", SPDY)
        rig.answer = status(403, "a policy denies the command secret")
        await rig.ask(f"{EXEC}?command=secret", SPDY)
        reader, writer = await rig.connect()
        writer.write(f"GET {EXEC}?command=secret\0 HTTP/1.1\r\n\r\n".encode())
        assert b" 400 " in await reader.readline()

    who = {"caller": "apiserver", "subresource": "exec", "pod": "team/shown", "container": "main"}
    who["log_level"] = "info"
    assert entries == [
        {"event": "Opened a stream", "cluster": "a", "remotePod": "remote", **who},
        {"event": "Refused a stream", "reason": "WorkerForbids", **who},
    ]
    assert "secret" not in caplog.text
