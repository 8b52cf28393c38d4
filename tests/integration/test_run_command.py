"""`dispatcher run`: what it says when it cannot start, and how it starts and stops."""

import os
import signal
import socket

import aiohttp
import orjson
import pytest
import yaml

from dispatcher import (
    ConfigurationError,
    Dispatcher,
    with_health_probe_address,
    with_kubeconfig,
    with_metrics_address,
    with_namespace,
)
from dispatcher.kueue import api
from tests.support.dispatchers import Command, kubeconfig_file, run_command
from tests.support.outcomes import start_running
from tests.support.roles import identity


async def refusal_of(starting):
    """The one line that the command prints before it gives up."""
    async with starting as command:
        assert await command.exit_status() == 1, command.output
    [line] = command.output.splitlines()
    assert line.startswith("error: ")
    return line


async def test_a_bad_configuration_is_refused_with_its_place_and_the_nearest_key(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text(
        "apiVersion: multicluster-dispatcher.dev/v1alpha1\n"
        "kind: DispatcherConfiguration\n"
        "workerLostTimout: 5m\n"
    )

    line = await refusal_of(Command.start("run", "--config", file))

    assert f"{file}:3" in line
    assert "did you mean workerLostTimeout?" in line


async def test_a_missing_kubeconfig_is_named_with_the_remedy(tmp_path):
    nowhere = tmp_path / "kubeconfig"
    bare = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}

    named = await refusal_of(Command.start("run", "--kubeconfig", nowhere, env=bare))
    unnamed = await refusal_of(Command.start("run", env=bare))

    assert f"cannot read {nowhere}" in named
    assert f"no kubeconfig at {tmp_path}/.kube/config" in unnamed
    assert "--kubeconfig" in unnamed


async def test_missing_kueue_crds_are_named_with_the_remedy(fleet):
    fleet.manager.link.fail(404, matching=lambda request: api.GROUP in request.path)

    line = await refusal_of(run_command(fleet))

    assert "workloads.kueue.x-k8s.io v1beta2" in line
    assert "Install Kueue" in line


async def test_missing_permissions_are_all_named_with_the_remedy(fleet):
    kubeconfig = await identity(fleet.manager, without=("jobs/status", "secrets"))

    line = await refusal_of(run_command(fleet, kubeconfig=kubeconfig))

    lacking = (
        f"get, list, watch secrets in namespace {fleet.secrets_namespace}; patch jobs.batch/status"
    )
    assert f"may not: {lacking}. Grant" in line
    assert line.endswith("or leave batch/job out of adapters.enabled")


async def test_a_wrong_context_namespace_or_user_is_named_with_its_own_remedy(fleet):
    async def refusal(*options, kubeconfig=None, context=None):
        manager = with_kubeconfig(kubeconfig_file(fleet, kubeconfig), context=context)
        unheard = with_health_probe_address("0"), with_metrics_address("0")
        with pytest.raises(ConfigurationError) as refused:
            await Dispatcher(manager, *unheard, *options).run()
        return str(refused.value)

    anonymous = yaml.safe_load(fleet.manager.link.kubeconfig)
    anonymous["users"][0]["user"] = {}

    assert (await refusal(context="typo")).endswith("--context: manager")
    assert "no namespace typo. Create it" in await refusal(with_namespace("typo"))
    assert "has a user with credentials" in await refusal(kubeconfig=yaml.safe_dump(anonymous))


async def test_credentials_that_the_manager_turns_down_are_not_retried_for_ever(fleet):
    kubeconfig = fleet.manager.link.kubeconfig.replace(fleet.manager.link.access.token, "hunter2")

    line = await refusal_of(run_command(fleet, kubeconfig=kubeconfig))

    assert "cannot sign in" in line
    assert "hunter2" not in line


async def test_a_file_that_is_no_plugin_is_refused_by_name(fleet, tmp_path):
    (tmp_path / "notes.wasm").write_text("dear diary")
    profile = {
        "plugins": {"multiPoint": {"enabled": [{"name": "mine"}]}},
        "pluginConfig": [{"name": "mine", "args": {"guestPath": str(tmp_path / "notes.wasm")}}],
    }

    line = await refusal_of(run_command(fleet, placement={"profiles": [profile]}))

    assert "mine" in line
    assert "notes.wasm" in line


async def test_a_port_that_is_taken_is_named_with_its_setting(fleet):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"

        line = await refusal_of(run_command(fleet, health={"healthProbeBindAddress": address}))

    assert f"cannot listen on {address}" in line
    assert "health.healthProbeBindAddress" in line


async def test_an_unreachable_manager_is_retried_while_alive_but_not_ready(fleet):
    address = f"127.0.0.1:{fleet.sandbox.reserve_port()}"

    async def probes():
        async with aiohttp.ClientSession(f"http://{address}") as http:
            return [(await http.get(path)).status for path in ("/healthz", "/readyz")]

    fleet.manager.link.cut()
    async with run_command(fleet, health={"healthProbeBindAddress": address}) as command:
        await command.says("Cannot reach the manager; will retry")
        assert await probes() == [200, 503]

        await fleet.manager.link.heal()

        await command.says("Ready")
        assert await probes() == [200, 200]
        await start_running(fleet)

        command.process.send_signal(signal.SIGTERM)

        assert await command.exit_status() == 0
    events = [orjson.loads(line)["event"] for line in command.output.splitlines()]
    assert events[-2:] == ["Released the Lease", "Stopped"]
