import json
from pathlib import Path

import pytest

from tests.unit.settings.headers import OURS

SAMPLES = Path(__file__).parents[4] / "config" / "samples"
SETTINGS = r"""
controllerName: acme.example/dispatcher
workerLostTimeout: 90m
adapters:
  enabled: [deployment]
  custom: [{name: A.v1.b, drop: ['metadata.labels.a\.b/c'], statusWithoutCopy: {status.n: 0}}]
placement:
  profiles:
  - plugins: {multipoint: {enabled: [{name: cost}]}}
    pluginConfig: [{name: cost, args: {guestURL: "builtin://cost"}}]
"""


@pytest.fixture
def check(command):
    def check(text, *arguments):
        Path("a.yaml").write_text(text)
        return command("config", "check", "--config", "a.yaml", *arguments)

    return check


def test_check_fills_in_what_is_derived(check):
    shown = json.loads(check(OURS + SETTINGS, "-o", "json").stdout)

    assert shown["workerLostTimeout"] == "1h30m"
    assert shown["origin"].startswith("acme-example-dispatcher-")
    assert shown["leaderElection"]["resourceNamespace"] == "kueue-system"
    assert shown["adapters"]["enabled"] == ["pod"]
    assert shown["adapters"]["custom"][0]["drop"] == [r"metadata.labels.a\.b/c"]


def test_what_check_prints_is_a_file_that_says_the_same(check):
    printed = check(OURS + SETTINGS).stdout

    assert "builtin://cost" in printed
    assert check(printed).stdout == printed


def test_what_check_prints_keeps_a_shipped_key_unset(check):
    printed = check(OURS + "adapters: {custom: [{use: volcano, drop: null}]}").stdout

    assert "ttlSecondsAfterFinished" not in check(printed).stdout


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*.yaml")), ids=lambda path: path.name)
def test_each_sample_passes_as_it_is(command, sample):
    result = command("config", "check", "--config", str(sample))

    assert result.exit_code == 0, result.stderr


def test_check_reads_the_estimators_tls_files(check):
    result = check(OURS + "estimator: {enabled: true, caFile: absent.crt}")

    assert result.exit_code == 1
    assert "absent.crt: No such file or directory. Check estimator.caFile" in result.stderr


def test_check_hides_credentials(check):
    result = check(
        OURS + "clusterProfile: {accessProviders: [{name: a, execConfig: {command: sign-in, "
        "apiVersion: client.authentication.k8s.io/v1, args: [s3cret], "
        "env: [{name: TOKEN, value: s3cret}]}}]}"
    )

    assert "TOKEN" in result.stdout
    assert "s3cret" not in result.output


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gcInterval: 5", "a.yaml:3: gcInterval: must be a duration"),
        ("adapters: {enabled: [batch/jobs]}", "did you mean batch/job?"),
        ("webhook: {bindAddress: ':9443'}", "set webhook.certDir"),
        ("webhook: {bindAddress: ':9443', certDir: .}", "tls.crt: No such file"),
        (SETTINGS.replace("builtin://cost", "file://absent.wasm"), "there is no such file"),
    ],
    ids=range(5),
)
def test_check_fails_where_run_would(check, text, cause):
    result = check(OURS + text)

    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr


def test_schema_prints_json(command):
    assert json.loads(command("config", "schema").stdout)["title"] == "DispatcherConfiguration"
