import pytest
from typer.testing import CliRunner

from dispatcher.cli.main import app


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder and with no kubeconfig."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.setenv("COLUMNS", "300")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setattr("dispatcher.cli.flags.configure_logging", lambda *_: None)
    return lambda *arguments, **options: CliRunner().invoke(app, arguments, **options)


@pytest.fixture
def kubeconfig(tmp_path):
    """At `KUBECONFIG`. Its contexts lead nowhere."""
    file = tmp_path / "kubeconfig"
    file.write_text(
        "current-context: manager\n"
        "contexts:\n"
        "- {name: manager, context: {cluster: a, namespace: team}}\n"
        "- {name: oslo, context: {cluster: a}}\n"
    )
    return file
