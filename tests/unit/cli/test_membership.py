import anyio
import pytest

from tests.unit.doctor.test_settings import installed, manager_with


@pytest.mark.parametrize("name", ["join", "drain"])
def test_a_forgotten_config_is_refused_before_any_write(command, monkeypatch, name):
    manager = manager_with(installed("ours", controllerName="acme.example/dispatcher"))
    monkeypatch.setattr("dispatcher.cli.membership.on_manager", lambda _, f: anyio.run(f, manager))
    monkeypatch.setattr("dispatcher.cli.join.find_worker", lambda *_: None)

    result = command(name, "oslo")

    assert (result.exit_code, result.stdout) == (1, "")
    assert "Give them with --config" in result.stderr
