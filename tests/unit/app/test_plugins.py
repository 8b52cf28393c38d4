import anyio
from structlog.testing import capture_logs

from dispatcher import with_config
from dispatcher.app import plugins
from dispatcher.app.options import Options
from dispatcher.telemetry.metrics import Metrics
from tests.support.waiting import eventually
from tests.unit.settings.headers import OURS


async def test_an_edited_file_is_reloaded_but_not_while_it_is_empty(tmp_path, monkeypatch):
    monkeypatch.setattr(plugins, "POLL_SECONDS", 0.01)
    file, reloads = tmp_path / "dispatcher.yaml", []
    file.write_text(OURS)
    meter_for = Metrics(elects_leader=False).plugin_meter
    loader = plugins.ProfileLoader(Options.of([with_config(file)]), meter_for)
    assert len(await loader.load()) == 1

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(loader.reload_on_change, reloads.append)
        with capture_logs() as logs:
            file.write_text("")
            await eventually(lambda: [each for each in logs if "is empty" in each.get("error", "")])
        assert not reloads

        file.write_text(OURS + "placement: {profiles: [{schedulerName: a}, {schedulerName: b}]}")
        await eventually(lambda: reloads)
        tasks.cancel_scope.cancel()

    assert len(reloads[0]) == 2
