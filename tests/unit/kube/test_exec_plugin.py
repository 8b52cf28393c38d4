import asyncio
import json
import math
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import anyio
import pytest

from dispatcher.kube import exec_plugin
from dispatcher.kube.credentials import Credentials, RestConfig
from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.exec_plugin import ExecConfig, ExecPlugin
from tests.unit.kube.credentials import printing, shell


def plugin(config, **options):
    return ExecPlugin(ExecConfig.model_validate(config), **options)


async def test_it_is_run_again_before_its_certificate_or_token_expires():
    expiry = (datetime.now(UTC) + timedelta(hours=10)).strftime("%Y-%m-%dT%H:%M:%SZ")
    pem = {"clientCertificateData": "c", "clientKeyData": "k"}
    fetched, lifetime = await plugin(
        printing(token=None, expirationTimestamp=expiry, **pem)
    ).fetch()
    assert fetched == Credentials("", b"c", b"k")
    assert lifetime == pytest.approx(8 * 3600, rel=0.01)
    assert await plugin(printing(token="t")).fetch() == (Credentials("t"), math.inf)


async def test_callers_share_one_run(tmp_path):
    log = tmp_path / "runs"
    config = shell(f'echo "$KUBERNETES_EXEC_INFO" >> {log}; answer t')
    cache = RestConfig("https://a.test", plugin(config)).credential_cache
    assert set(await asyncio.gather(*(cache.get() for _ in range(10)))) == {Credentials("t")}
    [run] = log.read_text().splitlines()
    assert json.loads(run)["spec"] == {"interactive": False}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            shell("echo s3cr3t; echo s3cr3t >&2; exit 3"),
            "sh exited with status 3; run it at a terminal to see what it says",
        ),
        (shell("echo s3cr3t"), "sh did not print an ExecCredential"),
        (shell("s3cr3t\0"), "the arguments or variables of 'sh' are not valid"),
        (printing(token="s3cr3t", expirationTimestamp="x"), "sh did not print an ExecCredential"),
        (printing(), "sh printed neither a token nor a certificate"),
        (shell("", command="./absent"), "cannot run ./absent: No such file or directory"),
        (
            shell("", command="absent-login", installHint="Install it:\n\n  brew install login\n"),
            "cannot run absent-login: No such file or directory. Install it: brew install login",
        ),
        (
            shell("answer t", interactiveMode="Always"),
            "sh has interactiveMode Always, and there is no terminal",
        ),
    ],
)
async def test_a_failure_is_named_and_its_output_is_not_shown(config, message, capfd):
    with pytest.raises(BadCredentials) as caught:
        await plugin(config).fetch()
    assert (str(caught.value), *capfd.readouterr()) == (message, "", "")


@pytest.mark.usefixtures("no_leaked_tasks")
async def test_only_a_person_gets_its_stderr_and_all_the_time_they_need(monkeypatch, capfd):
    monkeypatch.setattr(exec_plugin, "UNATTENDED_SECONDS", 0.01)
    with pytest.raises(BadCredentials, match="took over"):
        await plugin(shell("exec sleep 1000")).fetch()

    slow = plugin(shell("echo ABCD-1234 >&2; sleep 0.1; answer t"), attended=True)
    assert (await slow.fetch())[0] == Credentials("t")
    assert capfd.readouterr().err == "ABCD-1234\n"


def test_it_may_open_its_stdout_by_name_under_uvloop():
    fetch = plugin(shell("answer t > /dev/stdout")).fetch
    with ThreadPoolExecutor() as thread:
        running = thread.submit(anyio.run, fetch, backend_options={"use_uvloop": True})
    assert running.result()[0] == Credentials("t")
