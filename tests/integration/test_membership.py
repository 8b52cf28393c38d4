"""`join`, `leave`, `cordon`, `uncordon`, `drain` and `declare-dead`."""

import shlex
from base64 import b64decode
from contextlib import suppress
from dataclasses import replace

import pytest

from dispatcher import ConfigurationError, with_dependencies, with_namespace, with_remote_pods
from dispatcher.app.adapters import build_registry
from dispatcher.app.installation import ToolSettings
from dispatcher.app.options import Options
from dispatcher.app.permissions import worker_rules
from dispatcher.fleet.access import safe_rest_config
from dispatcher.kube.meta import annotations_of, labels_of, version_of
from dispatcher.kube.resources import (
    CLUSTER_ROLE_BINDINGS,
    CLUSTER_ROLES,
    JOBS,
    NAMESPACES,
    SECRETS,
    SERVICE_ACCOUNTS,
    ObjectKey,
)
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.credentials import kubeconfig_for
from dispatcher.sandbox.manifests import FOREVER
from dispatcher.sandbox.resources import new
from dispatcher.tools.membership.attributes import Attributes
from dispatcher.tools.membership.changes import Progress, Side, is_ours
from dispatcher.tools.membership.cordon import declare_dead, set_cordon, undo_declare_dead
from dispatcher.tools.membership.drain import Drain
from dispatcher.tools.membership.join import Join
from dispatcher.tools.membership.kubeconfig import WorkerAddress
from dispatcher.tools.membership.leave import Leave
from dispatcher.tools.membership.workloads import WorkerWorkloads
from tests.support.dispatchers import Command, config_file, dispatching, write_file
from tests.support.fleet import Worker
from tests.support.outcomes import (
    check_saying,
    cluster_becomes,
    completes,
    emptied,
    running_on,
    start_running,
)
from tests.support.roles import allowed
from tests.support.waiting import eventually

ON_MANAGER = (SECRETS, api.MULTIKUEUE_CLUSTERS, api.MULTIKUEUE_CONFIGS, api.ADMISSION_CHECKS)
ON_WORKER = (CLUSTER_ROLES, CLUSTER_ROLE_BINDINGS, SERVICE_ACCOUNTS, SECRETS)


class Operator:
    """Does in this process what the commands do, to worker2. `lines` is what the last one said."""

    def __init__(self, fleet):
        self.fleet = fleet
        self.site = fleet.workers["worker2"]
        self.name = self.site.name
        self.manager = Side("manager", fleet.manager.client)
        self.worker = Side("worker", self.site.client)
        self.options = Options.of([with_namespace(fleet.secrets_namespace)])
        self.lines = []

    def progress(self, dry_run=False):
        self.lines = []
        return Progress(self.lines.append, self.lines.append, dry_run)

    async def join(self, *, site=None, dry_run=False, server=None, configuration=None, **changes):
        site = site or self.site
        usual = Join(
            self.name,
            ToolSettings(configuration or self.options.configuration, "a test"),
            WorkerAddress(site.cluster.rest_config, server),
            Attributes(),
            check=self.fleet.check,
            worker_namespace=self.fleet.namespace,
        )
        await replace(usual, **changes).run(self.manager, self.progress(dry_run))

    async def leave(self, *, force=False, dry_run=False, manager_only=False):
        leaving = Leave(self.name, self.options.configuration, force)
        await leaving.run(
            self.manager,
            None if manager_only else self.site.cluster.rest_config,
            self.progress(dry_run),
        )

    async def drain(self, *, timeout=30, force=False, dry_run=False):
        workloads = WorkerWorkloads(self.name, self.options.configuration)
        return await Drain(self.manager, workloads, self.progress(dry_run), force=force).run(
            timeout
        )

    async def made(self):
        """All that join has made, by side and kind."""
        return {
            (side.role, kind.kind): obj
            for side, kinds in ((self.manager, ON_MANAGER), (self.worker, ON_WORKER))
            for kind in kinds
            for obj in (await side.client.list(kind)).items
            if is_ours(obj)
        }

    async def versions(self):
        return {key: version_of(obj) for key, obj in (await self.made()).items()}

    async def way(self):
        secret = (await self.made())["manager", "Secret"]
        return safe_rest_config(b64decode(secret["data"]["kubeconfig"]))

    async def listed(self):
        config = await self.manager.client.get(
            api.MULTIKUEUE_CONFIGS, ObjectKey("", self.fleet.name)
        )
        return config["spec"]["clusters"]

    async def set_listed(self, clusters):
        patch = {"spec": {"clusters": clusters}}
        await self.manager.client.patch(
            api.MULTIKUEUE_CONFIGS, ObjectKey("", self.fleet.name), patch
        )


@pytest.fixture
async def operator(make_fleet):
    """worker2 has its queues, and has yet to join."""
    fleet = await make_fleet(Worker("worker1", cpu="4"), Worker("worker2"))
    operator, manager = Operator(fleet), fleet.manager
    cluster = new(api.MULTIKUEUE_CLUSTERS, operator.name)
    await manager.client.delete(
        api.MULTIKUEUE_CLUSTERS, await manager.find(api.MULTIKUEUE_CLUSTERS, cluster)
    )
    await operator.set_listed([fleet.workers["worker1"].name])
    yield operator
    with suppress(ConfigurationError):  # it has left, or never joined
        await operator.leave(force=True)


async def test_a_worker_joins_runs_a_job_is_drained_and_leaves(operator):
    fleet, joiner = operator.fleet, operator.site
    other = fleet.workers["worker1"]
    contexts = kubeconfig_for(
        fleet.manager.cluster.access, replace(joiner.cluster.access, name=joiner.name)
    )
    kubeconfig, config = write_file(fleet, contexts), ("--config", config_file(fleet))
    through_link = safe_rest_config(joiner.link.kubeconfig.encode()).server

    async def command(*arguments):
        async with Command.start(*arguments, "--kubeconfig", kubeconfig) as run:
            assert await run.exit_status() == 0, run.output
        return run.output

    async with dispatching(fleet):
        await set_cordon(operator.manager, other.name, True, operator.progress())
        said = await command(
            *("join", joiner.name, *config, "--check", fleet.check, "--label", "tier=spot"),
            *("--server", through_link, "--worker-namespace", fleet.namespace),
            *("--namespace-selector", "team in (a, b)", "--taint", "gpu=a100:NoSchedule"),
        )
        way = await operator.way()
        assert way.server == through_link
        assert way.credentials.token not in said
        joined = (await operator.made())["manager", "MultiKueueCluster"]
        assert labels_of(joined)["tier"] == "spot"
        wishes = {names.TOLERATIONS: f"gpu,{names.CORDONED}"}
        job = await fleet.submit(seconds=FOREVER, annotations=wishes)
        await check_saying(fleet, job, "not open to this namespace")
        assert await joiner.list(api.WORKLOADS) == []
        labelling = {"metadata": {"labels": {"team": "a"}}}
        await fleet.manager.client.patch(NAMESPACES, ObjectKey("", fleet.namespace), labelling)
        assert await running_on(fleet, job) is joiner
        finished, _ = await start_running(fleet, annotations=wishes)
        await completes(fleet, joiner, finished)
        await fleet.manager.workload_of(finished, "Finished")

        with pytest.raises(
            ConfigurationError, match=f"{ObjectKey.of(job)}.*throws their work away"
        ):
            await operator.leave()
        assert await command("uncordon", other.name) == f"{other.name} uncordoned\n"
        said = await command("drain", joiner.name, *config)

        assert (
            said
            == f"{joiner.name} cordoned\nJob {ObjectKey.of(job)} evicted\n{joiner.name} drained\n"
        )
        assert await joiner.find(JOBS, job) is None
        assert await running_on(fleet, job, attempt=1) is other
        assert await joiner.find(JOBS, finished)

    said = await command("leave", joiner.name, *config)

    await emptied(joiner)
    assert await operator.made() == {}
    assert await operator.listed() == [other.name]

    await command(
        *shlex.split(said.partition("to restore it: dispatcher ")[2].split("\n")[0]), *config
    )
    rejoined = (await operator.made())["manager", "MultiKueueCluster"]
    assert labels_of(rejoined) == labels_of(joined)
    assert annotations_of(rejoined)[names.NAMESPACE_SELECTOR] == "team in (a, b)"
    assert annotations_of(rejoined)[names.TAINTS] == "gpu=a100:NoSchedule"
    assert (await operator.way()).server == through_link


async def test_a_drain_leaves_what_asks_to_stay_or_has_nowhere_to_go_unless_forced(operator):
    fleet, other = operator.fleet, operator.fleet.workers["worker1"]
    await operator.join()
    async with dispatching(fleet):
        await set_cordon(operator.manager, other.name, True, operator.progress())
        here = {names.CLUSTERS: operator.name}
        options = {
            "asks": {"annotations": {names.DESCHEDULE: "False", names.GROUP: "pair"}},
            "partner": {"annotations": {names.GROUP: "pair"}},
            "pinned": {"annotations": {**here, names.TOLERATIONS: names.CORDONED}},
            "large": {"cpu": "5"},
        }
        jobs = [
            await fleet.submit(name, **{"seconds": FOREVER, "cpu": "100m", **each})
            for name, each in options.items()
        ]
        for job in jobs:
            await running_on(fleet, job)
        waiting = await fleet.submit(cpu="8", annotations=here)
        await fleet.manager.workload_of(waiting, lambda found: Workload(found).nominations)
        await set_cordon(operator.manager, other.name, False, operator.progress())

        await operator.drain(force=True, dry_run=True)
        assert operator.lines == [
            f"{operator.name} cordoned (dry run)",
            *(f"Job {key} evicted (dry run)" for key in sorted(map(ObjectKey.of, jobs))),
        ]
        left = await operator.drain(timeout=0.01)
        assert operator.lines[0] == f"{operator.name} cordoned"
        assert [line.partition("/")[2].partition(";")[0] for line in operator.lines[1:]] == [
            f"asks stays: it is annotated {names.DESCHEDULE}: 'False'",
            "large stays: no other worker could hold it",
            "partner stays: another job of its group, pair, stays",
            "pinned stays: no other worker could hold it",
        ]
        assert [each.attempt for each in left if each.is_admitted] == [0] * len(jobs)

        assert await operator.drain(force=True) == []
        await emptied(operator.site)


async def test_a_job_that_waits_for_its_worker_moves_when_that_is_dead_or_forced_out(operator):
    fleet, joiner, other = operator.fleet, operator.site, operator.fleet.workers["worker1"]
    await operator.join()
    wishes = {names.ON_WORKER_LOST: "Wait", names.PREFERRED_CLUSTERS: other.name}
    async with dispatching(fleet):
        await cluster_becomes(fleet, joiner, "Active")
        await cluster_becomes(fleet, other, "Active")
        job, site = await start_running(fleet, annotations=wishes)
        assert site is other
        with pytest.raises(ConfigurationError, match="is active, so its jobs may be running"):
            await declare_dead(operator.manager, other.name, operator.progress(), force=False)

        other.link.fail(401)
        other.link.drop_watches()
        await cluster_becomes(fleet, other, "Unauthorized")
        with pytest.raises(ConfigurationError, match="still answers"):
            await declare_dead(operator.manager, other.name, operator.progress(), force=False)

        other.link.cut()
        await cluster_becomes(fleet, other, "ClientConnectionFailed")
        await declare_dead(operator.manager, other.name, operator.progress(), force=False)
        assert await running_on(fleet, job, attempt=1) is joiner

        await other.link.heal()
        await undo_declare_dead(operator.manager, other.name, operator.progress())
        await emptied(other)
        await operator.leave(force=True)
        assert await joiner.find(JOBS, job) is None
        assert await running_on(fleet, job, attempt=2) is other


async def test_joining_again_changes_only_what_differs(operator):
    await operator.join(dry_run=True)
    foretold = operator.lines
    assert await operator.made() == {}

    await operator.join(
        server="https://worker.example:6443", attributes=Attributes({"tier": "spot"})
    )
    assert [f"{line} (dry run)" for line in operator.lines] == foretold
    before = await operator.versions()

    await operator.join(worker_namespace=None)
    assert {line.split()[-1] for line in operator.lines} == {"unchanged"}
    assert await operator.versions() == before

    wider = with_dependencies(secrets="OptIn")(operator.options).configuration
    await operator.join(configuration=wider)
    after, made = await operator.versions(), await operator.made()
    assert [key for key in after if after[key] != before[key]] == [("worker", "ClusterRole")]
    assert made["worker", "ClusterRole"]["rules"] == worker_rules(
        build_registry(operator.options), wider
    )
    assert labels_of(made["manager", "MultiKueueCluster"])["tier"] == "spot"
    assert (await operator.way()).server == "https://worker.example:6443"

    with pytest.raises(ConfigurationError, match="is not the cluster that joined as"):
        await operator.join(site=operator.fleet.workers["worker1"])
    with pytest.raises(ConfigurationError, match="leave and join again"):
        await operator.join(worker_namespace="default")
    await operator.leave(dry_run=True)
    assert await operator.versions() == after

    for is_on in True, False:
        settings = with_remote_pods(is_on)(operator.options).configuration
        await operator.join(configuration=settings)
        role = (await operator.made())["worker", "ClusterRole"]
        assert ("create pods/exec" in allowed(role["rules"])) is is_on

    # What an operator does to accept a cluster that was rebuilt.
    uid = annotations_of(made["manager", "MultiKueueCluster"])[names.WORKER_UID]
    accepted = {names.WORKER_UID: "of-the-old-one", names.WORKER_IDENTITY: f"cluster:{uid}"}
    await operator.manager.client.patch(
        api.MULTIKUEUE_CLUSTERS,
        ObjectKey("", operator.name),
        {"metadata": {"annotations": accepted}},
    )
    await operator.join()
    recorded = annotations_of((await operator.made())["manager", "MultiKueueCluster"])
    assert recorded == accepted | {names.WORKER_UID: uid}


async def test_a_check_that_is_absent_is_made_and_goes_with_its_last_worker(operator):
    check = f"{operator.fleet.name}-new"

    await operator.join(check=check)

    made = await operator.made()
    assert made["manager", "AdmissionCheck"]["spec"]["parameters"]["name"] == check
    assert made["manager", "MultiKueueConfig"]["spec"]["clusters"] == [operator.name]
    assert f"add {check} to its spec.admissionChecksStrategy" in operator.lines[-1]

    await operator.leave(manager_only=True)
    assert len([key for key in await operator.made() if key[0] == "worker"]) == len(ON_WORKER)
    await operator.leave()
    await eventually(operator.made, lambda left: not left)
    with pytest.raises(ConfigurationError, match="no worker has joined as"):
        await operator.leave()


async def test_a_second_name_for_one_cluster_is_pointed_out(operator):
    await operator.join()
    assert not [line for line in operator.lines if "the same cluster" in line]

    await operator.join(name="again", dry_run=True)

    assert f"again is the same cluster as {operator.name}." in " ".join(operator.lines)


async def test_a_refusal_comes_before_any_write(operator):
    fleet = operator.fleet
    refusals = {
        "MultiKueueCluster .* was not made by": {"name": fleet.workers["worker1"].name},
        "both the manager and the worker": {"site": fleet.manager},
        "the worker has no namespace absent": {"worker_namespace": "absent"},
        "did you mean .*/images": {"attributes": Attributes({f"{names.PREFIX}/image": "a"})},
        "the token would travel in the clear": {"server": "http://worker.example"},
    }
    for cause, arguments in refusals.items():
        with pytest.raises(ConfigurationError, match=cause):
            await operator.join(**arguments)
    await operator.set_listed([f"cluster{number}" for number in range(20)])
    with pytest.raises(ConfigurationError, match="lists 20 clusters, which is Kueue's limit"):
        await operator.join()
    await fleet.manager.apply(new(SECRETS, f"{operator.name}-kubeconfig", fleet.secrets_namespace))
    for refused in operator.join, operator.leave:
        with pytest.raises(ConfigurationError, match=r"Secret .* was not made by"):
            await refused()
    with pytest.raises(ConfigurationError, match=f"did you mean {fleet.name}-worker1"):
        await set_cordon(operator.manager, operator.name, True, operator.progress())

    assert await operator.made() == {}
