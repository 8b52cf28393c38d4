"""docs/teams.md, command by command. No image runs here, so a process stands in for the pods."""

import os
import re
from base64 import b64encode
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

import anyio
import pytest
import yaml

from dispatcher.kube.client import Scope
from dispatcher.kube.meta import labels_of
from dispatcher.kube.resources import CONFIG_MAPS, JOBS, MUTATING_WEBHOOKS, NAMESPACES, ObjectKey
from dispatcher.kueue.api import LOCAL_QUEUES, WORKLOADS
from dispatcher.kueue.placement_record import RefusalCode
from dispatcher.kueue.records import placement_of
from dispatcher.kueue.workload import Workload
from dispatcher.placement.plugins.tiers import Tiers
from dispatcher.sandbox.credentials import kubeconfig_for, new_certificate
from dispatcher.sandbox.manifests import FOREVER, RUN_SECONDS
from dispatcher.settings.configuration import API_VERSION, KIND
from tests.support import chart
from tests.support.dispatchers import COMMAND, Command
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs/teams.md").read_text()
SAMPLES = ROOT / "config/samples/teams"
WORKERS = ("oslo", "dallas", "frankfurt")
TEAMS = ("clinic", "vision")
RELEASE = ObjectKey("kueue-system", chart.NAME)
UNDO = """
for team in clinic vision; do kubectl delete jobs,localqueues --all -n $team; done
kubectl delete --ignore-not-found -f manager.yaml
kubectl annotate namespace clinic vision multicluster-dispatcher.dev/{cluster-selector,propagate}-
for worker in oslo dallas frankfurt; do
  dispatcher leave $worker --force
  for team in clinic vision; do kubectl delete localqueues --all -n $team --context $worker; done
  kubectl delete --ignore-not-found -f home.yaml --context $worker
done
"""


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.DOTALL | re.MULTILINE)


class Reader:
    """A reader of the guide, who has a shell and a context for each cluster."""

    def __init__(self, sandbox, kubectl, folder):
        self.sandbox = sandbox
        self.manager = sandbox.manager.client
        self.workers = dict(zip(WORKERS, sandbox.workers.values(), strict=False))
        self.folder = folder
        contexts = (replace(cluster.access, name=name) for name, cluster in self.workers.items())
        (folder / "kubeconfig").write_text(kubeconfig_for(sandbox.manager.access, *contexts))
        programs = (str(each.parent) for each in (COMMAND, kubectl, chart.program()))
        self._variables = {
            "PATH": os.pathsep.join((*programs, os.environ["PATH"])),
            "KUBECONFIG": str(folder / "kubeconfig"),
            "KUBECACHEDIR": str(folder / "cache"),
            "IMAGE": chart.IMAGE,
        }

    async def run(self, script):
        __tracebackhide__ = True
        options = {"program": "bash", "cwd": self.samples, "env": os.environ | self._variables}
        async with Command.start("-exc", script, **options) as shell:
            assert await shell.exit_status() == 0, shell.output
        return shell.output

    @property
    def samples(self):
        return self.folder / "samples/teams"

    def copy_samples(self):
        """The sandbox's kubelet runs no command, and must be told that these jobs last."""
        self.samples.mkdir(parents=True)
        (self.folder / "chart").symlink_to(chart.CHART)
        for file in SAMPLES.iterdir():
            documents = list(yaml.safe_load_all(file.read_text()))
            for job in (each for each in documents if each["kind"] == JOBS.kind):
                job["spec"]["template"]["metadata"] = {"annotations": {RUN_SECONDS: FOREVER}}
            (self.samples / file.name).write_text(yaml.safe_dump_all(documents))

    async def start_release(self, stack):
        """With the release's settings, account and webhook, but on loopback."""
        address = f"127.0.0.1:{self.sandbox.reserve_port()}"
        authority, certificate, key = new_certificate()
        account = await self.sandbox.manager.service_account(RELEASE)  # adds a token, and no rule
        installed = await self.manager.get(CONFIG_MAPS, RELEASE)
        on_loopback = {
            "apiVersion": API_VERSION,
            "kind": KIND,
            "health": {"healthProbeBindAddress": "0"},
            "metrics": {"bindAddress": "0"},
            "webhook": {"bindAddress": address, "certDir": str(self.folder)},
        }
        files = {
            "tls.crt": certificate.decode(),
            "tls.key": key.decode(),
            "account": account.kubeconfig,
            "installed.yaml": installed["data"]["dispatcher.yaml"],
            "loopback.yaml": yaml.safe_dump(on_loopback),
        }
        for name, content in files.items():
            (self.folder / name).write_text(content)
        flags = "--kubeconfig=account", "--config=installed.yaml", "--config=loopback.yaml"
        dispatcher = await stack.enter_async_context(Command.start("run", *flags, cwd=self.folder))
        registration = await self.manager.get(MUTATING_WEBHOOKS, ObjectKey("", f"zz-{chart.NAME}"))
        way = {"url": f"https://{address}/mutate", "caBundle": b64encode(authority).decode()}
        for webhook in registration["webhooks"]:
            webhook["clientConfig"] = way
        await self.manager.update(MUTATING_WEBHOOKS, registration)
        await dispatcher.says("Ready")

    async def workloads(self):
        """By the namespace and name of their jobs."""
        found = [(await self.manager.list(WORKLOADS, Scope(team))).items for team in TEAMS]
        workloads = (Workload(each) for items in found for each in items)
        return {(w.key.namespace, w.owner.name): w for w in workloads if w.owner}

    async def refusals_of(self, team, job):
        """By worker: the plugin that rules it out, or else the scheduler's reason."""
        workload = (await self.workloads()).get((team, job))
        record = workload and placement_of(workload)
        refusals = record.refusals if record else ()
        return {name: each.plugin or each.code for each in refusals for name in each.clusters}

    async def teams_on(self, worker):
        client = self.workers[worker].client
        return {team for team in TEAMS if await client.find(NAMESPACES, ObjectKey("", team))}


@pytest.fixture
async def reader(sandbox, kubectl, tmp_path, hold):
    if len(sandbox.workers) < len(WORKERS):
        pytest.skip("needs more workers than SANDBOX_WORKERS")
    reader = Reader(sandbox, kubectl, tmp_path)
    await anyio.to_thread.run_sync(reader.copy_samples)
    return reader


def test_the_guide_shows_a_team_as_its_sample_has_it():
    [shown] = blocks("yaml")

    assert shown == (SAMPLES / "clinic.yaml").read_text()
    for team in TEAMS:
        kinds = [
            each["kind"] for each in yaml.safe_load_all((SAMPLES / f"{team}.yaml").read_text())
        ]
        assert kinds == [NAMESPACES.kind, LOCAL_QUEUES.kind]


async def test_the_guide_leads_from_nothing_to_two_teams(reader):
    install, join, submit = blocks("sh")
    async with AsyncExitStack() as stack:
        stack.push_async_callback(reader.run, f"helm uninstall {chart.NAME} -n kueue-system")
        await reader.run(install)
        await reader.start_release(stack)
        stack.push_async_callback(reader.run, UNDO)

        await reader.run(join)
        printed = await reader.run(submit)

        assert {job: each.cluster_name for job, each in (await reader.workloads()).items()} == {
            ("clinic", "small"): "oslo",
            ("clinic", "large"): "frankfurt",
            ("vision", "small"): "dallas",
        }
        assert "Fence of clinic: region=eu (frankfurt, oslo)" in printed

        # With room in dallas and in the cloud, the clinic's next job waits for oslo.
        await reader.run(
            "kubectl delete -n vision job/small\n"
            "sed 's/name: small/name: next/' small.yaml | kubectl create -n clinic -f-"
        )
        await eventually(
            lambda: reader.refusals_of("clinic", "next"),
            lambda found: found == {"dallas": RefusalCode.EXCLUDED, "frankfurt": Tiers.name},
        )
        await reader.run("kubectl delete -n clinic job/small")
        await eventually(
            reader.workloads, lambda found: found["clinic", "next"].cluster_name == "oslo"
        )

        assert [await reader.teams_on(each) for each in WORKERS] == [
            {"clinic"},
            {"vision"},
            {"clinic"},
        ]
        made = await reader.workers["oslo"].client.get(NAMESPACES, ObjectKey("", "clinic"))
        assert labels_of(made)["pod-security.kubernetes.io/enforce"] == "baseline"
