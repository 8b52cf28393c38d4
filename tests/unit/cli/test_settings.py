import pytest

from dispatcher import ConfigurationError, with_config
from dispatcher.app.options import Options
from dispatcher.cli.settings import options_for_reading, settings_for_changes
from dispatcher.settings.configuration import Configuration
from tests.unit.app.test_installation import installed, manager_with

TWO = manager_with(installed("aaa", mode="Nominate"), installed("kueue-system", origin="usual"))


async def test_a_change_says_which_settings_it_goes_by(capsys):
    one = manager_with(installed("ours", dependencies={"secrets": "OptIn"}))

    found = await settings_for_changes(one, Options(), None)
    await settings_for_changes(manager_with(), Options(), None)

    assert found.configuration.dependencies.secrets == "OptIn"
    assert capsys.readouterr().err.splitlines() == [
        "note: settings: ConfigMap ours/dispatcher",
        "note: settings: the defaults, as no chart is installed; --config gives others",
    ]


async def test_a_change_does_not_choose_among_releases():
    with pytest.raises(ConfigurationError, match=r"aaa/dispatcher, kueue-system/.*--installation"):
        await settings_for_changes(TWO, Options(), None)

    chosen = await settings_for_changes(TWO, Options(), "aaa/dispatcher")

    assert chosen.configuration.mode == "Nominate"


async def test_a_reader_takes_the_first_release_and_names_the_others(capsys):
    options = await options_for_reading(TWO, Options(), None)

    assert options.configuration.origin == "usual"
    assert "--installation chooses another: aaa/dispatcher" in capsys.readouterr().err


async def test_settings_that_do_not_load_stop_a_change_but_not_a_reader(capsys):
    manager = manager_with(installed("ours", mode="Neither"))

    with pytest.raises(ConfigurationError, match="ConfigMap ours/dispatcher"):
        await settings_for_changes(manager, Options(), None)
    assert (await options_for_reading(manager, Options(), None)).configuration == Configuration()
    assert "do not load" in capsys.readouterr().err


async def test_given_settings_win(tmp_path):
    file = tmp_path / "dispatcher.yaml"
    file.write_text(installed("", origin="given")["data"]["dispatcher.yaml"])
    options = Options.of([with_config(file)])

    assert (await settings_for_changes(TWO, options, None)).configuration.origin == "given"
    with pytest.raises(ConfigurationError, match="not both"):
        await options_for_reading(TWO, options, "aaa/dispatcher")


async def test_installed_settings_need_no_file_of_the_pod_and_choose_no_command():
    command = {"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/sign-in"}
    plugin = {"name": "mine", "args": {"guestPath": "/plugins/absent.wasm"}}
    release = installed(
        "ours",
        kubeconfigDir="/",
        clusterProfile={"accessProviders": [{"name": "cloud", "execConfig": command}]},
        estimator={"enabled": True, "caFile": "/estimator-tls/ca.crt"},
        placement={"profiles": [{"pluginConfig": [plugin]}]},
    )

    found = (await settings_for_changes(manager_with(release), Options(), None)).configuration

    assert found.estimator.enabled
    assert not found.cluster_profile.access_providers
    assert found.kubeconfig_dir == Configuration().kubeconfig_dir
