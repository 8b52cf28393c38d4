import asyncio
import json
import math
from datetime import UTC, datetime, timedelta

import pytest

from dispatcher.kube import credentials
from dispatcher.kube.credentials import (
    FILE_REREAD_SECONDS,
    CredentialCache,
    CredentialCommand,
    CredentialFiles,
    Credentials,
)
from dispatcher.kube.errors import BadCredentials


def shell(script, **options):
    return CredentialCommand("v1", "sh", ("-c", script), **options)


def printing(**status):
    return shell('echo "$OUTPUT"', env=(("OUTPUT", json.dumps({"status": status})),))


@pytest.mark.looptime
async def test_a_token_file_is_read_again_after_a_while_or_a_refusal(tmp_path):
    file = tmp_path / "token"
    cache = CredentialCache(CredentialFiles(token=file))
    file.write_text("first\n")
    first = await cache.get()
    file.write_text("second")
    assert await cache.get() == first == Credentials("first")
    await asyncio.sleep(FILE_REREAD_SECONDS)
    second = await cache.get()
    file.write_text("third")
    cache.discard(first)
    assert await cache.get() == second == Credentials("second")
    cache.discard(second)
    assert await cache.get() == Credentials("third")


async def test_a_file_past_the_limit_is_refused(tmp_path):
    (tmp_path / "token").write_bytes(b"x" * (credentials.MAX_FILE_BYTES + 1))
    with pytest.raises(BadCredentials, match="larger than 4 MiB"):
        await CredentialFiles(token=tmp_path / "token").fetch()


async def test_a_command_is_refreshed_before_its_certificate_or_token_expires():
    expiry = (datetime.now(UTC) + timedelta(hours=10)).strftime("%Y-%m-%dT%H:%M:%SZ")
    pem = {"clientCertificateData": "c", "clientKeyData": "k"}
    fetched, lifetime = await printing(token=None, expirationTimestamp=expiry, **pem).fetch()
    assert fetched == Credentials("", b"c", b"k")
    assert lifetime == pytest.approx(8 * 3600, rel=0.01)
    assert await printing(token="t").fetch() == (Credentials("t"), math.inf)


async def test_callers_share_one_run_of_a_command_that_is_told_what_to_do(tmp_path):
    log = tmp_path / "runs"
    script = f"""echo "$KUBERNETES_EXEC_INFO" >> {log}; echo '{{"status": {{"token": "t"}}}}'"""
    cache = CredentialCache(shell(script, cluster_info={"server": "s"}))
    assert set(await asyncio.gather(*(cache.get() for _ in range(10)))) == {Credentials("t")}
    [run] = log.read_text().splitlines()
    assert json.loads(run)["spec"] == {"interactive": False, "cluster": {"server": "s"}}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (shell("echo s3cr3t; echo s3cr3t >&2; exit 3"), "sh exited with status 3"),
        (shell("echo s3cr3t"), "sh did not print an ExecCredential"),
        (shell("s3cr3t\0"), "the arguments or variables of 'sh' are not valid"),
        (
            printing(token="s3cr3t", expirationTimestamp="soon"),
            "sh did not print an ExecCredential",
        ),
        (printing(), "sh printed neither a token nor a certificate"),
        (CredentialCommand("v1", "./absent"), "cannot run ./absent: No such file or directory"),
    ],
)
async def test_a_failing_command_is_named_and_not_quoted(command, message):
    with pytest.raises(BadCredentials) as caught:
        await command.fetch()
    assert str(caught.value) == message


@pytest.mark.usefixtures("no_leaked_tasks")
async def test_a_command_that_hangs_is_stopped(monkeypatch):
    monkeypatch.setattr(credentials, "COMMAND_TIMEOUT_SECONDS", 0.1)
    with pytest.raises(BadCredentials, match="took over"):
        await shell("exec sleep 1000").fetch()
