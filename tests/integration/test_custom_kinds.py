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

from dispatcher import Resource, with_adapters, with_config, with_retain_finished
from dispatcher.kube.meta import status_of, uid_of
from dispatcher.kube.resources import JOBS
from dispatcher.kueue.api import QUEUE_NAME, WORKLOADS
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox import manifests, programs
from dispatcher.sandbox.credentials import kubeconfig_for
from dispatcher_adapters import BatchJob
from tests.support import chart, outcomes
from tests.support.dispatchers import (
    COMMAND,
    Command,
    config_file,
    dispatching,
    run_command,
    write_file,
)
from tests.support.roles import allowed, set_secret
from tests.support.waiting import eventually, held

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "adapters" / "example"
TUTORIAL = (EXAMPLE / "README.md").read_text()
INSTALL, DEPLOY, SUBMIT = re.findall(r"```sh\n(.*?)```", TUTORIAL, re.DOTALL)
[KIND] = re.findall(r"externalFrameworks: \[(.*)\]", TUTORIAL)
RENDER_JOBS = Resource("render.example", "v1", "RenderJob", "renderjobs")
STOCKS_FILE = f"""
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
multiKueue:
  externalFrameworks: [{{name: {KIND}}}]
"""


class Shell:
    """A reader's terminal. Here pip installs into `target`, from this machine alone."""

    def __init__(self, folder, kubectl, clusters):
        self.target = folder / "target"
        self._folder = folder
        self._kubeconfig = kubeconfig_for(*(cluster.access for cluster in clusters))
        path = self.target / "bin", Path(sys.executable).parent, Path(kubectl).parent
        self._variables = {
            "PATH": os.pathsep.join([*map(str, path), os.environ["PATH"]]),
            "PYTHONPATH": str(self.target),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTEST_ADDOPTS": "-p no:cacheprovider",
            "KUBECACHEDIR": str(folder / "cache"),
            "TMPDIR": str(folder),
            "PIP_TARGET": str(self.target),
            "PIP_NO_INDEX": "1",
            "PIP_NO_DEPS": "1",
            "PIP_NO_BUILD_ISOLATION": "0",  # pip's way to say that there is none
        }

    def environment(self, namespace="default"):
        kubeconfig = yaml.safe_load(self._kubeconfig)
        kubeconfig["contexts"][0]["context"]["namespace"] = namespace
        file = self._folder / f"{namespace}.kubeconfig"
        file.write_text(yaml.safe_dump(kubeconfig))
        return {**os.environ, **self._variables, "KUBECONFIG": str(file)}

    @asynccontextmanager
    async def running(self, script, namespace="default"):
        """Yields the output. What the script leaves in the background lives until the end."""
        options = {"env": self.environment(namespace), "cwd": EXAMPLE, "start_new_session": True}
        script = f"(set -eo pipefail\n{script})\necho exit status $?"
        async with Command.start("-c", script, program="bash", **options) as command:
            try:
                await command.says("exit status", timeout=120)
                assert "exit status 0" in command.output, command.output
                yield command.output
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(command.process.pid, signal.SIGKILL)


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def shell(sandbox, tmp_path_factory):
    clusters = sandbox.manager, sandbox.workers["worker1"], sandbox.workers["worker2"]
    shell = Shell(tmp_path_factory.mktemp("tutorial"), await programs.kubectl(), clusters)
    async with held(shell.running(INSTALL)) as output:
        assert "1 passed" in output
    async with held(shell.running(DEPLOY)):
        await sandbox.add_external_framework(KIND)
        yield shell


@pytest.fixture
async def fleet(shell, fleet):
    yield fleet
    for site in fleet.sites:
        for job in await site.list(RENDER_JOBS):
            await site.client.delete(RENDER_JOBS, job)


async def submit(fleet):
    """It runs until it is told to end."""
    job = yaml.safe_load((EXAMPLE / "sample.yaml").read_text())
    job["metadata"] |= {"namespace": fleet.namespace, "labels": {QUEUE_NAME: fleet.queue}}
    job["spec"]["template"]["metadata"] = {
        "annotations": {manifests.RUN_SECONDS: manifests.FOREVER}
    }
    return await fleet.manager.client.create(RENDER_JOBS, job)


def in_phase(phase):
    return lambda job: status_of(job).get("phase") == phase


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


async def test_the_tutorial_leads_to_a_finished_job(fleet, shell, monkeypatch):
    monkeypatch.syspath_prepend(shell.target)
    for site in fleet.sites:
        await site.apply(manifests.local_queue("demo", fleet.namespace, fleet.queue))

    async with run_command(fleet, env=shell.environment()) as dispatcher:
        await dispatcher.says("Ready")
        async with shell.running(SUBMIT, fleet.namespace) as output:
            assert re.search(r"render.example/renderjob +RenderJob +renderjob +yes", output)
            assert "teapot condition met" in output


@pytest.mark.parametrize("adapter", ["package", "ten lines", "stock's entry"])
async def test_it_is_dispatched_evicted_and_dispatched_again(fleet, shell, monkeypatch, adapter):
    if adapter == "package":
        monkeypatch.syspath_prepend(shell.target)
    files = {
        "package": [],
        "ten lines": [EXAMPLE / "dispatcher.yaml"],
        "stock's entry": [write_file(fleet, STOCKS_FILE)],
    }

    async with dispatching(fleet, with_retain_finished(0), *map(with_config, files[adapter])):
        job = await submit(fleet)
        _, first = await running(fleet, job, attempt=0)
        await fleet.manager.evict(await fleet.manager.workload_of(job))
        site, second = await running(fleet, job, attempt=1)
        await site.finish_pods(second)

        await fleet.manager.wait_for(RENDER_JOBS, job, in_phase("Succeeded"))
        workload = await fleet.manager.workload_of(job, "Finished")
        for worker in fleet.workers.values():
            await worker.wait_until_gone(RENDER_JOBS, job)
            await worker.wait_until_gone(WORKLOADS, workload)

    assert uid_of(first) != uid_of(second)
    assert await fleet.manager.list(JOBS) == []


async def test_an_adapter_that_raises_affects_only_its_own_jobs(fleet, shell, monkeypatch):
    monkeypatch.syspath_prepend(shell.target)
    from renderjob.adapter import RenderJob

    class Faulty(RenderJob):
        def outcome(self, job):
            raise RuntimeError("a slip")

    async with dispatching(fleet, with_adapters(BatchJob(), Faulty())):
        await outcomes.check_saying(fleet, await submit(fleet), "a slip")
        job, site = await outcomes.start_running(fleet)
        await outcomes.completes(fleet, site, job)

    assert [await site.list(RENDER_JOBS) for site in fleet.workers.values()] == [[], []]


async def test_the_command_says_where_each_kind_is_served(fleet, shell):
    sound, broken = fleet.workers.values()
    await set_secret(fleet, broken, "not a kubeconfig")
    absent = {"name": "Absent.v1.render.example"}
    file = config_file(
        fleet, adapters={"enabled": ["render.example/renderjob"], "custom": [absent]}
    )

    async def run(*arguments):
        command = [COMMAND, "adapters", "--config", file]
        done = await anyio.run_process([*command, *arguments], env=shell.environment())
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
