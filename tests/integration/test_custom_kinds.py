"""A CRD that neither Kueue nor the dispatcher knows: adapters/example, set up by its tutorial."""

import json
import os
import re
import signal
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
import pytest
import pytest_asyncio
import yaml

from dispatcher import Resource, with_config, with_retain_finished
from dispatcher.controllers.workload import operators
from dispatcher.kube.flowcontrol import all_of
from dispatcher.kube.meta import uid_of
from dispatcher.kube.resources import JOBS
from dispatcher.kueue.api import QUEUE_NAME
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox import manifests, programs
from dispatcher.sandbox.credentials import kubeconfig_for
from tests.support import chart, outcomes
from tests.support.dispatchers import (
    COMMAND,
    Command,
    config_file,
    dispatching,
)
from tests.support.own_kinds import delete_all, in_phase
from tests.support.roles import allowed, grant, set_secret
from tests.support.waiting import eventually, held

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "adapters" / "example"
TUTORIAL = (EXAMPLE / "README.md").read_text()
DEPLOY, RUN, SUBMIT, RUN_IN_PYTHON, INSTALL = re.findall(r"```sh\n(.*?)```", TUTORIAL, re.DOTALL)
RENDER_JOBS = Resource("render.example", "v1", "RenderJob", "renderjobs")


class Shell:
    """A reader's terminal. Here pip installs into `target`, from this machine alone."""

    def __init__(self, folder, kubectl, clusters):
        self.target = folder / "target"
        self._folder = folder
        self._kubeconfig = kubeconfig_for(*(cluster.access for cluster in clusters))
        path = self.target / "bin", Path(sys.executable).parent, Path(kubectl).parent
        self._variables = {
            "PATH": os.pathsep.join([*map(str, path), os.environ["PATH"]]),
            "PYTHONUNBUFFERED": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTEST_ADDOPTS": "-p no:cacheprovider",
            "KUBECACHEDIR": str(folder / "cache"),
            "TMPDIR": str(folder),
            "PIP_TARGET": str(self.target),
            "PIP_NO_INDEX": "1",
            "PIP_NO_DEPS": "1",
            "PIP_NO_BUILD_ISOLATION": "0",  # pip's way to say that there is none
        }

    def environment(self, namespace="default", *, has_package=False):
        kubeconfig = yaml.safe_load(self._kubeconfig)
        kubeconfig["contexts"][0]["context"]["namespace"] = namespace
        file = self._folder / f"{namespace}.kubeconfig"
        file.write_text(yaml.safe_dump(kubeconfig))
        modules = [ROOT, ROOT / "adapters", *([self.target] if has_package else [])]
        own = {"KUBECONFIG": str(file), "PYTHONPATH": os.pathsep.join(map(str, modules))}
        return {**os.environ, **self._variables, **own}

    @asynccontextmanager
    async def started(self, script, *arguments, **options):
        """What the script leaves in the background lives until the end of the block."""
        environment = self.environment(*arguments, **options)
        process = {"env": environment, "cwd": EXAMPLE, "start_new_session": True}
        async with Command.start("-c", script, program="bash", **process) as command:
            try:
                yield command
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(command.process.pid, signal.SIGKILL)

    @asynccontextmanager
    async def running(self, script, *arguments, **options):
        """Yields the output, once the script has succeeded."""
        script = f"(set -eo pipefail\n{script})\necho exit status $?"
        async with self.started(script, *arguments, **options) as command:
            await command.says("exit status", timeout=120)
            assert "exit status 0" in command.output, command.output
            yield command.output


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def shell(sandbox, tmp_path_factory):
    workers = sandbox.workers["worker1"], sandbox.workers["worker2"]
    clusters = sandbox.manager, *workers
    shell = Shell(tmp_path_factory.mktemp("tutorial"), await programs.kubectl(), clusters)
    async with held(shell.running(DEPLOY)):
        await all_of(each.start_controllers() for each in workers)  # to collect a copy's Job
        yield shell


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def package(shell):
    """The folder in which it is installed."""
    async with held(shell.running(INSTALL, has_package=True)) as output:
        assert "1 passed" in output
        assert re.search(r"render.example/renderjob +RenderJob +renderjob +yes", output)
    return shell.target


@pytest.fixture
async def fleet(shell, fleet):
    yield fleet
    await delete_all(fleet, RENDER_JOBS)


async def submit(fleet):
    """It runs until it is told to end."""
    job = yaml.safe_load((EXAMPLE / "sample.yaml").read_text())
    job["metadata"] |= {"namespace": fleet.namespace, "labels": {QUEUE_NAME: fleet.queue}}
    job["spec"]["template"]["metadata"] = {
        "annotations": {manifests.RUN_SECONDS: manifests.FOREVER}
    }
    return await fleet.manager.client.create(RENDER_JOBS, job)


async def running(fleet, job, attempt):
    """The worker, and the batch Job that the operator has made there."""
    await fleet.manager.workload_of(
        job, lambda w: Workload(w).attempt == attempt and Workload(w).cluster_name
    )
    site = await fleet.worker_of(job)
    await fleet.manager.wait_for(RENDER_JOBS, job, in_phase("Running"))
    copy = await site.wait_for(RENDER_JOBS, job, in_phase("Running"))

    async def children():
        jobs = await site.list(JOBS)
        return [j for j in jobs if j["metadata"]["ownerReferences"][0]["uid"] == uid_of(copy)]

    [child] = await eventually(children)
    await site.wait_until_running(child)
    return site, child


@pytest.mark.parametrize(
    "command", [f"{RUN.strip()} --config", RUN_IN_PYTHON.strip()], ids=["YAML", "Python"]
)
async def test_the_tutorial_leads_to_a_finished_job(fleet, shell, command):
    """The one more file keeps the dispatcher to this test's part of the sandbox."""
    for site in fleet.sites:
        await site.apply(manifests.local_queue("demo", fleet.namespace, fleet.queue))
    file = config_file(fleet)
    await grant(fleet, with_config(file), with_config(EXAMPLE / "dispatcher.yaml"))

    async with shell.started(f"{command} {file}") as dispatcher:
        await dispatcher.says("Ready")
        async with shell.running(SUBMIT, fleet.namespace) as output:
            assert "teapot condition met" in output
            assert "renderjob-teapot-" in output


@pytest.mark.parametrize("adapter", ["ten lines", "package"])
async def test_it_is_dispatched_evicted_and_dispatched_again(fleet, package, monkeypatch, adapter):
    monkeypatch.setattr(operators, "WATCHING_SECONDS", 0)
    if adapter == "package":
        monkeypatch.syspath_prepend(package)
    files = [] if adapter == "package" else [EXAMPLE / "dispatcher.yaml"]

    async with dispatching(fleet, with_retain_finished(0), *map(with_config, files)):
        job = await submit(fleet)
        _, first = await running(fleet, job, attempt=0)
        await fleet.manager.evict(await fleet.manager.workload_of(job))
        site, second = await running(fleet, job, attempt=1)
        await site.finish_pods(second)

        await fleet.manager.wait_for(RENDER_JOBS, job, in_phase("Succeeded"))
        workload = await fleet.manager.workload_of(job, "Finished")
        await site.wait_until_gone(RENDER_JOBS, job)
        await outcomes.emptied(*fleet.workers.values())

    assert Workload(workload).pod_set_assignments[0]["resourceUsage"] == {"cpu": "1"}
    assert uid_of(first) != uid_of(second)
    assert await fleet.manager.list(JOBS) == []


async def test_the_command_says_where_each_kind_is_served(fleet, shell, package):
    sound, broken = fleet.workers.values()
    await set_secret(fleet, broken, "not a kubeconfig")
    absent = {"name": "Absent.v1.render.example"}
    file = config_file(
        fleet, adapters={"enabled": ["render.example/renderjob"], "custom": [absent]}
    )

    async def run(*arguments):
        command = [COMMAND, "adapters", "--config", file]
        environment = shell.environment(has_package=True)
        done = await anyio.run_process([*command, *arguments], env=environment)
        return done.stdout.decode(), done.stderr.decode()

    (table, notes), (as_json, _) = await run(), await run("-o", "json")

    assert [each["served"] for each in json.loads(as_json)["adapters"]] == [
        {"manager": served, "workers": {sound.name: served, broken.name: None}}
        for served in (True, False)
    ]
    assert [re.split(r"  +", line)[3:] for line in table.splitlines()] == [
        ["MANAGER", "WORKERS"],
        ["yes", f"{sound.name}, {broken.name}?"],
        ["no", f"{broken.name}?"],
    ]
    assert f"note: {broken.name}: " in notes


async def test_helm_values_take_a_declarative_kinds_plural_from_the_manager(sandbox, shell):
    manager = "--kubeconfig", sandbox.manager.kubeconfig_path
    command = COMMAND, "adapters", "-o", "helm-values", "--config", EXAMPLE / "dispatcher.yaml"

    values = yaml.safe_load((await anyio.run_process([*command, *manager])).stdout)

    file = (EXAMPLE / "dispatcher.yaml").read_text()
    objects = chart.render(**values, configFile=file, webhook=chart.NO_KEYS)
    on_manager = allowed(chart.own_rules(objects)[""])
    assert "patch renderjobs/status.render.example" in on_manager
    jobs, *_ = chart.the(objects, "MutatingWebhookConfiguration")["webhooks"]
    assert jobs["rules"][-1]["resources"] == ["renderjobs"]
