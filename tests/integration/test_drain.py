"""A drain with a grace period, as the administrator and the owners of jobs see it."""

import time
from contextlib import asynccontextmanager

import anyio
import pytest
from structlog.testing import capture_logs

from dispatcher import ConfigurationError, with_namespace
from dispatcher.app.options import Options
from dispatcher.controllers import drain as controller
from dispatcher.jobs.adapter import AdapterRegistry
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.kubeconfig import find_rest_config
from dispatcher.kube.meta import timestamp, uid_of
from dispatcher.kube.resources import EVENTS, JOBS, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.cordon import Cordon
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.credentials import kubeconfig_for
from dispatcher.sandbox.manifests import FOREVER
from dispatcher.settings.configuration import Configuration
from dispatcher.tools.membership.changes import Progress, Side
from dispatcher.tools.membership.cordon import cordon_with, set_cordon
from dispatcher.tools.membership.drain import Drain
from dispatcher.tools.membership.workloads import WorkerWorkloads
from dispatcher.tools.status.explain import explain_job
from dispatcher.tools.status.model import watch_fleet
from dispatcher_adapters import BatchJob
from tests.support.dispatchers import Command, config_file, dispatching, write_file
from tests.support.fleet import Worker
from tests.support.outcomes import change_cluster, check_saying, running_on
from tests.support.remote_pods import kubectl_as_user
from tests.support.waiting import eventually

HOURS = 6 * 3600
REASON = "New [bold]fans"
OWNERS_RULES = [
    {"apiGroups": [kind.group], "resources": [kind.plural], "verbs": ["get", "list", "watch"]}
    for kind in (JOBS, EVENTS, api.WORKLOADS, api.LOCAL_QUEUES)
]


class Administrator:
    """Of worker2, which is the larger. Its jobs are those that were submitted with `start`."""

    def __init__(self, fleet):
        self.fleet, self.lines = fleet, []
        self.other, self.site, *_ = fleet.workers.values()
        self.manager = Side("manager", fleet.manager.client)
        self.progress = Progress(self.lines.append, self.lines.append)

    async def start(self, **options_by_name):
        jobs = []
        for name, options in options_by_name.items():
            annotations = {names.PREFERRED_CLUSTERS: self.site.name, **options.pop("wishes", {})}
            usual = {"seconds": FOREVER, "cpu": "100m", "annotations": annotations}
            jobs.append(await self.fleet.submit(name, **usual | options))
        for job in jobs:
            assert await running_on(self.fleet, job) is self.site
        return jobs

    async def drain(self, *, force=False, **options):
        settings = Options.of([with_namespace(self.fleet.secrets_namespace)]).configuration
        workloads = WorkerWorkloads(self.site.name, settings)
        return await Drain(self.manager, workloads, self.progress, force=force, **options).run(30)

    @asynccontextmanager
    async def draining(self, **options):
        """The command is stopped when the block ends."""
        self.lines.clear()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: self.drain(**options))
            await eventually(lambda: any("the grace for" in line for line in self.lines))
            yield
            tasks.cancel_scope.cancel()

    def command(self, *flags):
        fleet = self.fleet
        kubeconfig = write_file(fleet, kubeconfig_for(fleet.manager.cluster.access))
        files = "--config", config_file(fleet), "--kubeconfig", kubeconfig
        return Command.start("drain", self.site.name, *flags, *files)

    async def cordon(self):
        key = ObjectKey("", self.site.name)
        return Cordon.on(await self.manager.client.get(api.MULTIKUEUE_CLUSTERS, key))

    async def hears(self, obj, words):
        """The latest notice on a job or a Workload, once it has those words."""
        __tracebackhide__ = True

        async def latest():
            scope = Scope(fields=f"regarding.uid={uid_of(obj)},reason=WorkerDrain")
            events = (await self.manager.client.list(EVENTS, scope)).items
            return max(events, key=lambda each: each["eventTime"], default={"note": ""})

        return await eventually(latest, lambda event: words in event["note"])

    async def attempts(self, *jobs):
        return [Workload(await self.fleet.manager.workload_of(job)).attempt for job in jobs]


@pytest.fixture
async def admin(make_fleet, monkeypatch):
    monkeypatch.setattr(controller, "RECHECK_SECONDS", HOURS)  # nothing here may wait for that
    return Administrator(await make_fleet(Worker("worker1", cpu="4"), Worker("worker2", cpu="8")))


async def test_owners_hear_of_a_drain_with_their_own_rights_and_that_it_is_off(admin, hold):
    fleet, worker = admin.fleet, admin.site.name
    kubectl = await kubectl_as_user(fleet, rules=OWNERS_RULES)
    owner = await hold(Client(find_rest_config(kubectl.kubeconfig, None)))
    await hold(dispatching(fleet))
    moves, asks = await admin.start(moves={}, asks={"wishes": {names.DESCHEDULE: "false"}})

    async def explained():
        found = await explain_job(owner, AdapterRegistry([BatchJob()]), fleet.namespace, "moves")
        return found.parts[0][1].drain

    # This one is on its way there when the cordon is set.
    admin.site.link.delay(1.5, matching=lambda r: r.method == "POST" and r.path.endswith("/jobs"))
    late = await fleet.submit(seconds=FOREVER, annotations={names.CLUSTERS: worker})
    await fleet.manager.workload_of(late, names.CLAIMED)
    async with admin.draining(grace=HOURS, reason=REASON):
        cordon = await admin.cordon()
    await admin.hears(late, "is being drained")
    notice = await admin.hears(moves, "is being drained")
    assert (notice["type"], notice["note"]) == (
        "Warning",
        f'Worker "{worker}" is being drained. If the job still runs at {cordon.when}, it is '
        "evicted and starts again from its beginning, if another worker could hold it. "
        f"Reason: {REASON}",
    )
    assert await eventually(explained) == notice["note"]
    assert "evicted" not in (await admin.hears(asks, "stays for now: it is annotated"))["note"]
    waiting = await fleet.submit(annotations={names.CLUSTERS: worker})
    await check_saying(fleet, waiting, f"cordoned for maintenance: {REASON}")

    async with watch_fleet(owner, Configuration(), fleet.namespace) as model:
        [row] = model.workers()
        assert (row.cordon.drain_deadline, row.cordon.reason) == (
            timestamp(cordon.deadline),
            REASON,
        )

        with pytest.RaisesGroup(pytest.RaisesExc(ConfigurationError, match="was called off")):
            async with admin.draining():
                assert await admin.cordon() == cordon
                await set_cordon(admin.manager, worker, False, admin.progress)
                await anyio.sleep_forever()

        for job in moves, asks, late:
            assert (await admin.hears(job, "is called off"))["type"] == "Normal"
        await eventually(lambda: not model.workers()[0].cordoned)
    await eventually(explained, lambda note: not note)
    assert await admin.attempts(moves, asks) == [0, 0]


async def test_the_dispatcher_keeps_the_deadline_without_the_command_and_after_a_restart(admin):
    fleet, site = admin.fleet, admin.site
    async with dispatching(fleet):
        moves, large, partner, asks = await admin.start(
            moves={},
            large={"cpu": "5"},
            partner={"wishes": {names.GROUP: "pair"}},
            asks={"wishes": {names.GROUP: "pair", names.DESCHEDULE: "false"}},
        )
        async with admin.command("--grace", "6h", "--reason", REASON) as run:
            await run.says("large may stay: no other worker could hold it")
        await admin.hears(moves, "it is evicted")
        assert (await admin.cordon()).deadline - time.time() == pytest.approx(HOURS, abs=300)
        await admin.hears(partner, "stays for now: another job of its group, pair, stays")

        await change_cluster(fleet, site, metadata={"annotations": {names.DRAIN_DEADLINE: "2020"}})
        await admin.hears(moves, "is called off")
        with pytest.raises(ConfigurationError, match=r"nothing is evicted.*must be a time"):
            await admin.drain()
        assert await admin.attempts(moves) == [0]

    soon = {names.DRAIN_DEADLINE: timestamp(await admin.manager.client.time() + 2)}
    await cordon_with(admin.manager, site.name, soon, admin.progress)
    async with dispatching(fleet):
        assert await running_on(fleet, moves, attempt=1) is admin.other
        eviction = Workload(await fleet.manager.workload_of(moves)).condition("Evicted")
        assert f'"{site.name}" is being drained: {REASON}' in eviction["message"]
        await admin.hears(large, "stays for now: no other worker is known to be able to hold it")
        assert await admin.attempts(large, partner, asks) == [0, 0, 0]

        admin.lines.clear()
        with capture_logs() as logs:
            assert await admin.drain(force=True) == []
            await eventually(
                lambda: [each["cause"] for each in logs if each["event"] == "An attempt ended"],
                lambda causes: causes == ["Drained"] * 3,
            )
        evicted = [f"Job {ObjectKey.of(job)} evicted" for job in (asks, large, partner)]
        assert sorted(line for line in admin.lines if line.startswith("Job ")) == evicted
        assert admin.lines[-1] == f"{site.name} drained"
        assert await admin.attempts(large, partner, asks) == [1, 1, 1]


async def test_a_group_leaves_only_if_no_worker_could_hold_just_some_of_its_jobs(make_fleet, hold):
    fleet = await make_fleet(Worker("worker1"), Worker("worker2"), Worker("worker3"))
    admin = Administrator(fleet)
    own, first, second = (site.name for site in (admin.site, admin.other, fleet.workers["worker3"]))
    await hold(dispatching(fleet))

    def member(group, *others):
        return {"wishes": {names.GROUP: group, names.CLUSTERS: ",".join([own, *others])}}

    split = await admin.start(a=member("split", second), b=member("split", first, second))
    whole = await admin.start(c=member("whole", second), d=member("whole", second))
    why = "its group, split, might go to a worker that cannot hold all its jobs"

    async with admin.draining(grace=0):
        for job in split:
            await admin.hears(job, f"stays for now: {why}")
        for job in whole:
            assert (await running_on(fleet, job, attempt=1)).name == second
        await eventually(lambda: len([line for line in admin.lines if why in line]) == 2)
    assert await admin.attempts(*split) == [0, 0]
