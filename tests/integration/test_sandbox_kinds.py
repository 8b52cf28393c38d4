"""What Kueue does with each kind of job on one cluster. The stand-in and a real Kueue both pass."""

import pytest

from dispatcher.kube.meta import (
    annotations_of,
    is_terminating,
    owners_of,
    status_of,
    true_condition,
    uid_of,
)
from dispatcher.kube.resources import CONFIG_MAPS, JOBS, PODS, STATEFUL_SETS, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.api import WORKLOADS
from dispatcher.sandbox.kueue_standin import names, templates
from dispatcher.sandbox.kueue_standin.job_kinds import JOB_KINDS
from dispatcher.sandbox.kueue_standin.pairing import (
    adopted,
    controller_of,
    with_metadata,
)
from dispatcher.sandbox.kueue_standin.status import has
from dispatcher.sandbox.manifests import RUN_SECONDS
from dispatcher.sandbox.resources import new
from tests.support.fleet import Worker
from tests.support.kinds import KINDS, operate_leader_worker_set
from tests.support.manifests import workload_for
from tests.support.waiting import eventually

FOREIGN_GATE = "tests.example/gate"


@pytest.fixture
async def site(make_fleet):
    return (await make_fleet(Worker("worker1"))).workers["worker1"]


def counts_of(workload):
    return [pod_set["count"] for pod_set in workload["spec"]["podSets"]]


def finished_as(reason):
    return lambda workload: (true_condition(workload, "Finished") or {}).get("reason") == reason


def renamed(obj, name):
    return {**obj, "metadata": {**obj["metadata"], "name": name}}


async def running_pods(site, count):
    async def running():
        alive = [pod for pod in await site.list(PODS) if not is_terminating(pod)]
        return [pod for pod in alive if status_of(pod)["phase"] == "Running"]

    return await eventually(running, lambda found: len(found) == count)


async def end(site, *pods):
    for pod in pods:
        await site.client.patch(
            PODS, ObjectKey.of(pod), {"metadata": {"annotations": {RUN_SECONDS: "0"}}}
        )


async def scale(site, resource, obj, **spec):
    await site.client.patch(resource, ObjectKey.of(obj), {"spec": spec})


async def test_a_pod_group_is_admitted_whole_and_replaces_what_eviction_deletes(site):
    members = KINDS["pod-group"].sample(site)
    [leader] = await site.create(members[0])
    assert templates.has_gate(leader, names.ADMISSION_GATE)
    assert leader["metadata"]["finalizers"] == [names.MANAGED]
    [late] = await site.create(members[1])

    [workload] = await site.workloads_of(late, "Admitted")
    assert workload["metadata"]["name"] == "pair"
    assert annotations_of(workload)[names.IS_GROUP_WORKLOAD] == "true"
    assert {owner["uid"] for owner in owners_of(workload)} == {uid_of(leader), uid_of(late)}
    assert controller_of(workload) is None
    await running_pods(site, 2)

    await site.evict(workload)
    for pod in (leader, late):
        await site.wait_for(PODS, pod, is_terminating)
    await site.create(*(renamed(pod, f"spare-{n}") for n, pod in enumerate(members)))
    for pod in (leader, late):
        await site.wait_until_gone(PODS, pod)

    await end(site, *await running_pods(site, 2))
    await site.wait_for(WORKLOADS, workload, finished_as("Succeeded"))


async def test_a_pod_keeps_a_foreign_gate_and_is_deleted_on_eviction_all_the_same(site):
    [pod] = KINDS["pod"].sample(site)
    templates.add_gates(pod, FOREIGN_GATE)
    [pod] = await site.create(pod)

    workload = await site.workload_of(pod, "Admitted")
    only_foreign = [{"name": FOREIGN_GATE}]
    held = await site.wait_for(PODS, pod, lambda p: p["spec"]["schedulingGates"] == only_foreign)
    assert status_of(held)["phase"] == "Pending"

    await site.evict(workload)
    await site.wait_until_gone(PODS, pod)


async def test_each_pod_of_a_deployment_has_a_workload(site):
    await site.create(*KINDS["deployment"].sample(site))

    for pod in await running_pods(site, 3):
        assert counts_of(await site.workload_of(pod, "Admitted")) == [1]


async def test_a_stateful_set_has_one_workload_which_its_copy_finds_by_the_originals_uid(site):
    [sample] = KINDS["statefulset"].sample(site)
    [original] = await site.create(sample)
    [workload] = await site.workloads_of(original, "Admitted")
    assert counts_of(workload) == [3]
    assert annotations_of(workload)[names.OWNER_GVK] == "apps/v1, Kind=StatefulSet"
    await running_pods(site, 3)

    await site.client.delete(STATEFUL_SETS, original)
    await site.wait_until_gone(WORKLOADS, workload)
    await running_pods(site, 0)
    mirror = new(WORKLOADS, ObjectKey.of(workload).name, site.namespace, spec=workload["spec"])
    _, copy = await site.create(
        with_metadata(mirror, annotations=annotations_of(workload)),
        with_metadata(
            sample, labels={api.ORIGIN: "a"}, annotations={names.ORIGIN_UID: uid_of(original)}
        ),
    )

    await running_pods(site, 3)
    assert [*map(ObjectKey.of, await site.workloads_of(copy))] == [ObjectKey.of(workload)]


async def test_an_elastic_job_shrinks_in_place_and_grows_by_a_slice_on_the_same_quota(make_fleet):
    site = (await make_fleet(Worker("worker1", cpu="400m"))).workers["worker1"]
    [job] = await site.create(*KINDS["elastic-job"].sample(site))
    [first] = await site.workloads_of(job, "Admitted")
    await running_pods(site, 3)

    await scale(site, JOBS, job, parallelism=2)
    await site.wait_for(WORKLOADS, first, lambda found: counts_of(found) == [2])
    survivors = await running_pods(site, 2)

    await scale(site, JOBS, job, parallelism=4)
    await site.wait_for(WORKLOADS, first, finished_as("WorkloadSliceReplaced"))
    [second] = await site.workloads_of(job, "Admitted")
    assert annotations_of(second)[names.REPLACEMENT_FOR] == str(ObjectKey.of(first))
    assert {*map(uid_of, survivors)} < {*map(uid_of, await running_pods(site, 4))}


async def test_the_workload_of_an_unknown_kind_is_admitted_and_left_to_its_operator(site):
    [owner] = await site.create(new(CONFIG_MAPS, "render", site.namespace))
    [workload] = await site.create(adopted(workload_for(site.job(), "render"), owner))
    await site.wait_for(WORKLOADS, workload, "Admitted")

    await site.evict(workload)
    await site.workload_of(await site.submit(), "Admitted")  # so Kueue has seen the eviction

    left = await site.find(WORKLOADS, workload)
    assert has(left, "QuotaReserved")
    assert not has(left, "Finished")


@pytest.mark.usefixtures("job_kinds")
async def test_a_leader_worker_set_has_a_workload_for_each_replica(site):
    [parent] = await site.create(*KINDS["leaderworkerset"].sample(site))
    workloads = await site.workloads_of(parent, "Admitted", count=2)
    assert sorted(annotations_of(each)[names.COMPONENT_INDEX] for each in workloads) == ["0", "1"]
    assert [counts_of(each) for each in workloads] == [[1, 2], [1, 2]]

    await operate_leader_worker_set(site, parent)

    await running_pods(site, 6)


@pytest.mark.usefixtures("job_kinds")
@pytest.mark.parametrize("name", ["jobset", "pytorchjob", "rayjob"])
async def test_a_custom_job_runs_while_admitted_and_holds_quota_while_active(name, site):
    kind = KINDS[name]
    [is_suspended] = (each.is_suspended for each in JOB_KINDS if each.resource == kind.resource)
    [job] = await site.create(*kind.sample(site))
    assert is_suspended(job)
    workload = await site.workload_of(job, "Admitted")
    await site.wait_for(kind.resource, job, lambda found: not is_suspended(found))
    await site.report(job, kind.statuses["running"])

    await site.evict(workload)
    await site.wait_for(kind.resource, job, is_suspended)
    held = await site.find(WORKLOADS, workload)
    assert has(held, "Evicted")
    assert has(held, "QuotaReserved")
    await site.report(job, kind.statuses["suspended"])
    await site.wait_for(kind.resource, job, lambda found: not is_suspended(found))

    await site.report(job, kind.statuses["succeeded"])
    await site.wait_for(WORKLOADS, workload, finished_as("Succeeded"))
    await site.client.delete(kind.resource, job)
    await site.wait_until_gone(WORKLOADS, workload)


@pytest.mark.usefixtures("job_kinds")
async def test_a_job_set_whose_succeeded_count_falls_is_not_stopped_until_it_is_back(site):
    kind = KINDS["jobset"]
    [job] = await site.create(*kind.sample(site))
    await site.wait_for(kind.resource, job, lambda found: not found["spec"]["suspend"])
    [running] = kind.statuses["running"]["replicatedJobsStatus"]
    one_done = {"replicatedJobsStatus": [{**running, "active": 0, "succeeded": 1}]}
    await site.report(job, one_done)
    workload = await site.workload_of(job, lambda found: "reclaimablePods" in status_of(found))
    assert workload["status"]["reclaimablePods"] == [{"name": "workers", "count": 1}]

    await site.report(job, kind.statuses["suspended"])
    await site.workload_of(await site.submit(), "Admitted")  # so Kueue has seen the report
    await site.set_active(workload, False)
    await site.wait_for(WORKLOADS, workload, "Evicted")
    await site.workload_of(await site.submit(), "Admitted")  # and the eviction
    assert has(await site.find(WORKLOADS, workload), "QuotaReserved")

    await site.report(job, one_done)
    await site.wait_for(WORKLOADS, workload, lambda found: not has(found, "QuotaReserved"))


@pytest.mark.usefixtures("job_kinds")
async def test_a_ray_job_for_an_existing_cluster_gets_no_workload(site):
    [ordinary] = KINDS["rayjob"].sample(site)
    spec = {"entrypoint": "true", "clusterSelector": {"ray.io/cluster": "shared"}}
    await site.create({**renamed(ordinary, "guest"), "spec": spec}, ordinary)

    workload = await site.workload_of(ordinary, "Admitted")

    assert [*map(uid_of, await site.list(WORKLOADS))] == [uid_of(workload)]
