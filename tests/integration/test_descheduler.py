"""Jobs whose Pods a worker cannot schedule. The kubelet's stand-in plays the scheduler."""

from dispatcher import with_descheduler
from dispatcher.controllers.monitoring.event import EVENTS
from dispatcher.kube.merge import merged
from dispatcher.kube.meta import uid_of
from dispatcher.kube.resources import JOBS, PODS, Key
from dispatcher.kueue import api, names
from dispatcher.kueue.moves import moved_from
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.kubelet_standin import UNSCHEDULABLE_ON
from dispatcher.sandbox.manifests import FOREVER
from dispatcher.sandbox.resources import DEPLOYMENTS, STATEFUL_SETS, new
from tests.support.dispatchers import dispatching
from tests.support.dispatching_kinds import running_pods
from tests.support.metrics import MetricsEndpoint
from tests.support.outcomes import claim_of, cluster_becomes
from tests.support.waiting import eventually
from tests.support.webhook import Serving

MOVES = "dispatcher_descheduled_total"


def eager(**settings):
    return with_descheduler(interval="300ms", unschedulable_threshold="0s", **settings)


def stuck_job(fleet, name, *, on="worker1", annotations=None, **options):
    """It prefers worker1, so only the memory of its move keeps it from going back."""
    wishes = {names.PREFERRED_CLUSTERS: fleet.workers["worker1"].name, **(annotations or {})}
    job = fleet.manager.job(name, annotations=wishes, cpu="100m", **options)
    job["spec"]["template"]["metadata"]["annotations"][UNSCHEDULABLE_ON] = on
    return job


def stuck_service(fleet, kind):
    name = kind.kind.lower()
    job = stuck_job(fleet, name, seconds=FOREVER)
    wishes = {"annotations": job["metadata"]["annotations"], "labels": {"app": name}}
    template = merged(
        job["spec"]["template"], {"metadata": wishes, "spec": {"restartPolicy": "Always"}}
    )
    spec = {"replicas": 1, "selector": {"matchLabels": {"app": name}}, "template": template}
    return new(kind, name, spec=spec) | {"metadata": job["metadata"]}


async def notes(fleet, job, reason, words=""):
    """Of the job's events for that reason, once one has those words."""
    __tracebackhide__ = True

    async def listed():
        events = await fleet.manager.list(EVENTS)
        about = (each for each in events if each["regarding"]["uid"] == uid_of(job))
        return [each["note"] for each in about if each["reason"] == reason]

    return await eventually(listed, lambda found: any(words in note for note in found))


async def whereabouts(fleet, job):
    workload = Workload(await fleet.manager.workload_of(job))
    return claim_of(workload.json).cluster, workload.attempt, moved_from(workload)


async def both_active(fleet):
    for site in fleet.workers.values():
        await cluster_becomes(fleet, site, "Active")


async def test_a_stuck_job_finishes_on_another_worker_and_no_other_job_is_moved(sandbox, fleet):
    first, second = fleet.workers.values()
    metrics = MetricsEndpoint(sandbox)
    async with dispatching(fleet, eager(dry_run=True), metrics.option):
        await both_active(fleet)
        stuck, hopeless, begun, unwilling, pinned = await fleet.manager.create(
            stuck_job(fleet, "stuck", pods=2, seconds=0),
            stuck_job(fleet, "hopeless", on="worker1,worker2"),
            stuck_job(fleet, "begun", pods=2, seconds=FOREVER),
            stuck_job(fleet, "unwilling", annotations={names.DESCHEDULE: "false"}),
            stuck_job(fleet, "pinned", annotations={names.CLUSTERS: first.name}),
        )
        for job in stuck, hopeless, begun:
            await notes(fleet, job, "WouldDeschedule", f'"{second.name}" has room')
            assert await whereabouts(fleet, job) == (first.name, 0, ())
        await metrics.shows(3, MOVES, cluster=first.name, dry_run="true")
        pod = next(p for p in await first.list(PODS) if Key.of(p).name.startswith("begun"))
        freed = {"metadata": {"annotations": {UNSCHEDULABLE_ON: None}}}
        await first.client.patch(PODS, Key.of(pod), freed)
        await running_pods(first, 1)

    async with dispatching(fleet, eager(), metrics.option):
        await fleet.manager.wait_for(JOBS, stuck, "Complete")
        [note] = await notes(fleet, stuck, "Descheduled")
        assert f'on "{first.name}", 2 Pods have been unschedulable for' in note
        assert f'"{second.name}" has room. The scheduler says: 0/1 nodes are available' in note
        await notes(fleet, begun, "Unschedulable", "run")
        await notes(fleet, unwilling, "Unschedulable", names.DESCHEDULE)
        await notes(fleet, pinned, "Unschedulable", "no room")
        await notes(fleet, hopeless, "Unschedulable", f'on "{second.name}"')
        await metrics.shows(2, MOVES, dry_run="false")

    said = len(await notes(fleet, hopeless, "Unschedulable"))
    async with dispatching(fleet, eager()):
        await eventually(lambda: notes(fleet, hopeless, "Unschedulable"), lambda n: len(n) > said)

    for job in stuck, hopeless:
        assert await whereabouts(fleet, job) == (second.name, 1, (first.name,))
    for job in begun, unwilling, pinned:
        assert await whereabouts(fleet, job) == (first.name, 0, ())


async def test_a_stateful_set_moves_and_so_does_a_deployments_pod_by_its_successor(fleet, tmp_path):
    first, second = fleet.workers.values()
    serving = Serving(fleet, tmp_path)
    await serving.register()
    async with dispatching(fleet, eager(), serving.option):
        await serving.wait_until_called()
        await both_active(fleet)
        await fleet.manager.create(*(stuck_service(fleet, k) for k in (DEPLOYMENTS, STATEFUL_SETS)))

        async def records():
            workloads = map(Workload, await fleet.manager.list(api.WORKLOADS))
            return {w.owner.kind: (w.attempt, moved_from(w)) for w in workloads if w.cluster_name}

        await running_pods(second, 2)
        expected = {"Pod": (0, (first.name,)), "StatefulSet": (1, (first.name,))}
        await eventually(records, lambda found: found == expected)
