import anyio
from structlog.testing import capture_logs

from dispatcher import with_config
from dispatcher.app import plugins
from dispatcher.app.options import Options
from dispatcher.placement.framework.registry import unmetered
from dispatcher.telemetry.metrics import Metrics
from tests.support.guests import SHIPPED_COST
from tests.support.registry import serving_website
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


async def test_an_edit_takes_effect_once_its_plugin_can_be_downloaded(tmp_path, monkeypatch):
    monkeypatch.setattr(plugins, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(plugins, "RETRY_SECONDS", 0.01)
    file, reloads = tmp_path / "dispatcher.yaml", []
    file.write_text(settings := OURS + "placement:\n  pluginCacheDir: cache\n")
    loader = plugins.ProfileLoader(Options.of([with_config(file)]), unmetered)
    await loader.load()

    with serving_website(503) as website, capture_logs() as logs:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(loader.reload_on_change, reloads.append)
            file.write_text(
                settings + "  profiles:\n  - plugins: {multiPoint: {enabled: [{name: a}]}}\n"
                f"    pluginConfig: [{{name: a, args: {{guestURL: 'http://{website.address}/'}}}}]"
            )
            await eventually(lambda: any("Still cannot" in each["event"] for each in logs))
            assert not reloads

            website.answer = 200, SHIPPED_COST.read_bytes()
            await eventually(lambda: reloads)
            tasks.cancel_scope.cancel()

    assert len(list((tmp_path / "cache").iterdir())) == 1
