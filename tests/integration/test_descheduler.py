"""Jobs whose Pods a worker cannot create or schedule."""

from dispatcher import with_descheduler, with_estimator
from dispatcher.controllers.pods import record
from dispatcher.kube.meta import merged, uid_of
from dispatcher.kube.resources import (
    DEPLOYMENTS,
    EVENTS,
    JOBS,
    NAMESPACES,
    PODS,
    STATEFUL_SETS,
    ObjectKey,
)
from dispatcher.kueue import api, names
from dispatcher.kueue.records import moved_from
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.manifests import FOREVER, UNSCHEDULABLE_ON
from dispatcher.sandbox.resources import new
from tests.support.dispatchers import dispatching
from tests.support.dispatching_kinds import admitted, running_pods
from tests.support.estimators import ScriptedEstimator, publish
from tests.support.kinds import KINDS, owned_by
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


def stuck_child(site, parent):
    """As the parent's operator would make it."""
    job = site.job("child", managed_by=None, cpu="100m")
    job["metadata"] |= {"labels": {}, "ownerReferences": owned_by(parent)}
    job["spec"]["suspend"] = False
    job["spec"]["template"]["metadata"]["annotations"][UNSCHEDULABLE_ON] = "worker1"
    return job


async def notes(fleet, job, reason, words=""):
    """Of the job's events for that reason, once one has those words."""
    __tracebackhide__ = True

    async def listed():
        events = await fleet.manager.list(EVENTS)
        about = (each for each in events if each["regarding"]["uid"] == uid_of(job))
        return [each["note"] for each in about if each["reason"] == reason]

    return await eventually(listed, lambda found: any(words in note for note in found))


async def locate(fleet, job):
    workload = Workload(await fleet.manager.workload_of(job))
    return claim_of(workload.json).cluster, workload.attempt, moved_from(workload)


async def both_active(fleet):
    for site in fleet.workers.values():
        await cluster_becomes(fleet, site, "Active")


async def test_by_default_a_job_whose_pods_are_refused_is_tried_on_each_other_worker(
    fleet, monkeypatch
):
    monkeypatch.setattr(record, "SLOW_START_SECONDS", 2)
    first, second = fleet.workers.values()
    for site, level in (first, "restricted"), (second, "baseline"):
        labels = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}}
        await site.client.patch(NAMESPACES, ObjectKey("", site.namespace), labels)
    queue = await second.client.get(api.CLUSTER_QUEUES, ObjectKey("", second.queue))
    quotas = queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"]
    cpu = next(each["nominalQuota"] for each in quotas if each["name"] == "cpu")
    filler = await second.submit("filler", cpu=str(cpu), seconds=FOREVER)
    await second.wait_until_running(filler)
    hopeless = stuck_job(fleet, "hopeless", on="")
    hopeless["spec"]["template"]["spec"]["hostNetwork"] = True

    async with dispatching(fleet):
        await both_active(fleet)
        refused, hopeless, pinned = await fleet.manager.create(
            stuck_job(fleet, "refused", on="", seconds=0),
            hopeless,
            stuck_job(fleet, "pinned", on="", annotations={names.CLUSTERS: first.name}),
        )
        for job in refused, hopeless:  # although the other worker is full
            [note] = await notes(fleet, job, "Descheduled")
            assert f'on "{first.name}", 1 Pod cannot be created' in note
            assert 'violates PodSecurity "restricted:latest"' in note
        await second.finish_pods(filler)

        await fleet.manager.wait_for(JOBS, refused, "Complete")
        await notes(fleet, hopeless, "NotMoved", f'on "{second.name}"')
        await notes(fleet, pinned, "NotMoved", "no worker that it has yet to try")

    for job in refused, hopeless:
        assert await locate(fleet, job) == (second.name, 1, (first.name,))
    assert await locate(fleet, pinned) == (first.name, 0, ())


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
            assert await locate(fleet, job) == (first.name, 0, ())
        await metrics.shows(3, MOVES, cluster=first.name, dry_run="true")
        pod = next(p for p in await first.list(PODS) if ObjectKey.of(p).name.startswith("begun"))
        freed = {"metadata": {"annotations": {UNSCHEDULABLE_ON: None}}}
        await first.client.patch(PODS, ObjectKey.of(pod), freed)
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
        assert await locate(fleet, job) == (second.name, 1, (first.name,))
    for job in begun, unwilling, pinned:
        assert await locate(fleet, job) == (first.name, 0, ())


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


async def test_a_job_set_moves_once_an_estimator_finds_nodes_for_it(job_kinds, fleet, hold):
    first, second = fleet.workers.values()
    settings = {"service_namespace": fleet.secrets_namespace}
    mistaken, full = [await hold(ScriptedEstimator.start(sets=sets)) for sets in (9, 0)]
    await publish(fleet, "worker1", mistaken.port, **settings)
    await publish(fleet, "worker2", full.port, **settings)
    kind = KINDS["jobset"]
    [job_set] = kind.sample(fleet.manager)
    job_set["spec"]["managedBy"] = api.MULTIKUEUE

    async with dispatching(fleet, eager(), with_estimator(**settings)):
        await both_active(fleet)
        [job_set] = await fleet.manager.create(job_set)
        [workload], site = await admitted(fleet, job_set)
        assert site is first
        await first.create(stuck_child(first, await first.find(kind.resource, job_set)))
        await first.report(job_set, kind.statuses["running"])  # its Job is active, and not ready

        await notes(fleet, job_set, "Unschedulable", "no room")
        full.sets = 1
        await notes(fleet, job_set, "Descheduled", f'"{second.name}" has room')
        await admitted(fleet, job_set, after=workload)

    assert await locate(fleet, job_set) == (second.name, 1, (first.name,))
    assert not await first.find(kind.resource, job_set)
