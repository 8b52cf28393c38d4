import json

import anyio

from dispatcher.cli.commands import simulate
from tests.unit.app.test_installation import installed, manager_with
from tests.unit.estimator_server.test_run import kubeconfig


def test_an_error_about_a_plugin_of_the_pod_follows_a_note_on_whose_settings_those_are(
    command, monkeypatch, tmp_path
):
    profile = {
        "plugins": {"multiPoint": {"enabled": [{"name": "mine"}]}},
        "pluginConfig": [{"name": "mine", "args": {"guestPath": "/plugins/absent.wasm"}}],
    }
    manager = manager_with(installed("ours", placement={"profiles": [profile]}))
    monkeypatch.setattr(simulate, "on_manager", lambda _, work: anyio.run(work, manager))
    (jobs := tmp_path / "jobs.json").write_text(json.dumps({"kind": "Job"}))
    (config := tmp_path / "kubeconfig").write_text(kubeconfig("token"))

    result = command("simulate", str(jobs), "--kubeconfig", str(config))

    note, error = result.stderr.split("\n", 1)
    assert "installed settings are used. --config" in note
    assert "cannot load /plugins/absent.wasm" in error
