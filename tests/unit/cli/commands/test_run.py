from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from dispatcher.app.options import Options
from dispatcher.cli.commands import run
from dispatcher.cli.flags import GoSwitches
from dispatcher.settings.configuration import Configuration, DeschedulerSettings, EstimatorSettings
from tests.unit.settings.headers import OURS


@pytest.fixture
def settings_of(tmp_path, monkeypatch):
    """What `run` would start with."""
    app, started = typer.Typer(), []
    app.command(cls=GoSwitches)(run.run)
    real = run.Dispatcher

    def record(*options):
        started.append(Options.of(options).configuration)
        return real(*options)

    monkeypatch.setattr(run, "Dispatcher", record)
    monkeypatch.setattr(run, "run_until_signalled", lambda _: None)
    monkeypatch.setattr(run, "configure_logging", lambda *_: None)

    def settings_of(*flags, file=""):
        (tmp_path / "a.yaml").write_text(OURS + file)
        CliRunner().invoke(app, [*flags, f"--config={tmp_path}/a.yaml"], catch_exceptions=False)
        return started.pop()

    return settings_of


def test_each_flag_sets_its_key(settings_of):
    settings = settings_of(
        "--enable-scheduler-estimator",
        "--scheduler-estimator-service-namespace=tenant",
        "--scheduler-estimator-service-prefix=fits",
        "--scheduler-estimator-port=443",
        "--scheduler-estimator-timeout=500ms",
        "--scheduler-estimator-ca-file=ca.crt",
        "--scheduler-estimator-cert-file=tls.crt",
        "--scheduler-estimator-key-file=tls.key",
        "--insecure-skip-estimator-verify=true",
        "--descheduling-interval=1m",
        "--unschedulable-threshold=0s",
    )

    assert settings.estimator == EstimatorSettings(
        enabled=True,
        service_namespace="tenant",
        service_prefix="fits",
        port=443,
        timeout=0.5,
        ca_file=Path("ca.crt"),
        cert_file=Path("tls.crt"),
        key_file=Path("tls.key"),
        insecure_skip_verify=True,
    )
    assert settings.descheduler == DeschedulerSettings(interval=60, unschedulable_threshold=0)


def test_a_flag_wins_over_files_and_an_absent_one_changes_nothing(settings_of):
    file = "estimator: {enabled: true, serviceNamespace: file, caFile: ca.crt, port: 1}"
    flags = "--enable-scheduler-estimator=false", "--scheduler-estimator-ca-file="

    assert settings_of(*flags, file=file).estimator == EstimatorSettings(
        service_namespace="file", port=1
    )
    assert settings_of(file=file).estimator.enabled
    assert settings_of().estimator == Configuration().estimator


def test_a_bad_value_names_its_flag(command):
    result = command("run", "--scheduler-estimator-timeout=3")

    assert result.exit_code == 2
    assert "--scheduler-estimator-timeout: must be a duration" in result.stderr
