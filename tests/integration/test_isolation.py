"""What is not ours is left alone, and one job's fault is that job's alone."""

import pytest

from dispatcher import with_adapters, with_namespace_selector, with_placement, with_retain_finished
from dispatcher.controllers.workload import retries
from dispatcher.kube.meta import uid_of, version_of
from dispatcher.kube.resources import JOBS, NAMESPACES, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox import manifests
from dispatcher.sandbox.manifests import FOREVER
from dispatcher_adapters import BatchJob
from tests.support.dispatchers import dispatching
from tests.support.fleet import Worker
from tests.support.manifests import workload_for
from tests.support.outcomes import (
    change_cluster,
    check_saying,
    cluster_becomes,
    completes,
    emptied,
    pod_uids,
    rejection_of,
    running_on,
    start_running,
)


async def test_a_workers_own_job_of_the_same_name_is_left_alone_and_ours_goes_elsewhere(make_fleet):
    fleet = await make_fleet(Worker("worker1", cpu="64"), Worker("worker2", cpu="1"))
    taken, free = fleet.workers.values()
    theirs = await taken.submit("namesake", seconds=FOREVER)
    pods = {uid_of(pod) for pod in await taken.wait_until_running(theirs)}
    async with dispatching(fleet, with_retain_finished(0)):
        job = await fleet.submit(
            "namesake", seconds=FOREVER, annotations={names.PREFERRED_CLUSTERS: taken.name}
        )

        assert await running_on(fleet, job) is free
        workload = await check_saying(fleet, job, "another Job has that name")
        assert await taken.find(api.WORKLOADS, workload) is None

        await completes(fleet, free, job)
        await emptied(free)
        assert await pod_uids(taken, theirs) == pods


async def test_a_workers_own_workload_of_the_same_name_is_left_alone(fleet):
    taken, free = fleet.workers.values()
    job = await fleet.submit(seconds=FOREVER, annotations={names.PREFERRED_CLUSTERS: taken.name})
    name = ObjectKey.of(await fleet.manager.workload_of(job)).name
    theirs = await taken.client.create(api.WORKLOADS, workload_for(taken.job(), name))
    theirs = await taken.wait_for(api.WORKLOADS, theirs, "Admitted")
    async with dispatching(fleet, with_retain_finished(0)):
        await completes(fleet, await running_on(fleet, job), job)

        await emptied(free)
        assert version_of(await taken.find(api.WORKLOADS, theirs)) == version_of(theirs)


async def test_a_worker_that_refuses_the_copy_hands_the_job_on_and_is_quoted(fleet):
    refusing, other = fleet.workers.values()
    refusing.link.fail(
        403, matching=lambda request: request.is_write and request.path.endswith("/jobs")
    )
    async with dispatching(fleet):
        job, site = await start_running(
            fleet, annotations={names.PREFERRED_CLUSTERS: refusing.name}
        )

        assert site is other
        await check_saying(fleet, job, "refused the Job")
        await emptied(refusing)


async def test_annotations_that_name_an_unrelated_job_cannot_remove_its_copy(fleet):
    async with dispatching(fleet):
        job, site = await start_running(fleet)
        pods = await pod_uids(site, job)
        impostor = workload_for(fleet.manager.job(), "impostor")
        impostor["metadata"]["annotations"] = {
            api.JOB_OWNER_NAME: ObjectKey.of(job).name,
            f"{api.GROUP}/job-owner-gvk": "batch/v1, Kind=Job",
        }
        impostor = await fleet.manager.client.create(api.WORKLOADS, impostor)

        assert "No multikueue adapter found" in await rejection_of(fleet)
        await fleet.manager.client.delete(api.WORKLOADS, impostor)

        await start_running(fleet)
        assert await pod_uids(site, job) == pods


@pytest.mark.parametrize("annotations", [{}, {api.ELASTIC_JOB: "true"}], ids=["plain", "elastic"])
async def test_a_second_workload_that_names_a_running_job_is_rejected(fleet, annotations):
    async with dispatching(fleet):
        job, site = await start_running(fleet)
        pods, before = await pod_uids(site, job), await fleet.manager.find(JOBS, job)
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": ObjectKey.of(job).name}
        second = workload_for(fleet.manager.job(), "second")
        second["metadata"] |= {
            "ownerReferences": [owner | {"uid": uid_of(job)}],
            "annotations": annotations,
        }
        await fleet.manager.client.create(api.WORKLOADS, second)

        assert "is not this Workload's controller" in await rejection_of(fleet)
        assert version_of(await fleet.manager.find(JOBS, job)) == version_of(before)
        assert await pod_uids(site, job) == pods
        await emptied(*(other for other in fleet.workers.values() if other is not site))


@pytest.mark.parametrize(
    ("annotations", "words"),
    [
        ({names.ON_WORKER_LOST: "wiat"}, (names.ON_WORKER_LOST, "wiat")),
        ({names.CLUSTER_SELECTOR: "tier in spot"}, (names.CLUSTER_SELECTOR, "tier in spot")),
    ],
)
async def test_a_bad_annotation_holds_up_its_own_job_alone_until_it_is_mended(
    fleet, annotations, words
):
    async with dispatching(fleet):
        bad = await fleet.submit(seconds=FOREVER, annotations=annotations)
        await check_saying(fleet, bad, *words)
        await start_running(fleet)

        fixed = {"metadata": {"annotations": dict.fromkeys(annotations)}}
        await fleet.manager.client.patch(JOBS, ObjectKey.of(bad), fixed)

        await running_on(fleet, bad)


async def test_quantities_in_odd_spellings_are_placed_like_any_other(make_fleet):
    fleet = await make_fleet(Worker("worker1"))
    async with dispatching(fleet):
        odd = await fleet.submit(cpu="1e-200")  # the API server rounds it, and so must we
        tiny, _ = await start_running(fleet, cpu="0.0001", memory="12e6")

        await fleet.manager.wait_for(JOBS, odd, "Complete")
        assert Workload(await fleet.manager.workload_of(tiny)).is_admitted


async def test_a_status_that_the_manager_refuses_is_reported_while_the_job_runs_on(
    fleet, monkeypatch
):
    monkeypatch.setattr(retries, "MESSAGE_INTERVAL_SECONDS", 0)

    class Careless(BatchJob):
        def status_from(self, job, copy):
            return {"active": -1} if copy["status"].get("ready") else {}

    async with dispatching(fleet, with_adapters(Careless())):
        job = await fleet.submit(seconds=FOREVER)

        await check_saying(fleet, job, "Cannot follow the running job", "status.active")

    async with dispatching(fleet):
        site = await running_on(fleet, job)
        assert Workload(await check_saying(fleet, job, "was admitted on")).attempt == 0
        await completes(fleet, site, job)


async def test_a_waiting_job_whose_adapter_breaks_keeps_no_quota_on_a_worker(
    make_fleet, monkeypatch
):
    monkeypatch.setattr(retries, "MESSAGE_INTERVAL_SECONDS", 0)

    class CannotCopy(BatchJob):
        def copy_of(self, job):
            raise LookupError("no such field")

    fleet = await make_fleet(Worker("worker1", cpu="1"))
    [site] = fleet.workers.values()
    blocker = await site.submit(seconds=FOREVER)
    await site.wait_until_running(blocker)
    async with dispatching(fleet):
        job = await fleet.submit()
        mirror = await site.wait_for(api.WORKLOADS, await fleet.manager.workload_of(job))
    await site.client.delete(JOBS, blocker)
    await site.wait_for(api.WORKLOADS, mirror, "Admitted")
    site.link.requests.clear()

    async with dispatching(fleet, with_adapters(CannotCopy())):
        await check_saying(fleet, job, "no such field")
        await emptied(site)
        await check_saying(fleet, await fleet.submit(), "no such field")

    assert "POST" not in {request.method for request in site.link.requests}


class Failing(BatchJob):
    def outcome(self, job):
        if ObjectKey.of(job).name.startswith("cursed"):
            raise LookupError("no such field")
        return super().outcome(job)


@pytest.mark.parametrize("adapters", [(), (Failing(),)], ids=["missing", "failing"])
async def test_a_missing_or_failing_adapter_leaves_a_running_copy_untouched(fleet, adapters):
    async with dispatching(fleet):
        job, site = await start_running(fleet, "cursed")
    pods = await pod_uids(site, job)
    site.link.requests.clear()

    async with dispatching(fleet, with_adapters(*adapters)):
        newcomer = await fleet.submit("cursed-too")
        if adapters:
            await check_saying(fleet, newcomer, "Cannot dispatch", "no such field")
        else:
            assert 'owner kind "batch/v1, Kind=Job"' in await rejection_of(fleet)

    assert not any(request.is_write for request in site.link.requests)
    assert await pod_uids(site, job) == pods
    async with dispatching(fleet):
        await completes(fleet, site, job)


async def test_a_namespace_outside_the_selector_is_rejected(fleet):
    async with dispatching(fleet, with_namespace_selector({"matchLabels": {"dispatch": "yes"}})):
        await fleet.submit()

        assert "does not match the dispatcher's namespaceSelector" in await rejection_of(fleet)
        assert not any(r.is_write for site in fleet.workers.values() for r in site.link.requests)


async def test_a_worker_is_closed_to_a_namespace_until_that_is_labelled_for_it(make_fleet):
    fleet = await make_fleet(Worker("worker1", annotations={names.NAMESPACE_SELECTOR: "team=a"}))
    async with dispatching(fleet):
        job = await fleet.submit(seconds=FOREVER)
        await check_saying(fleet, job, "not open to this namespace")

        labelled = {"metadata": {"labels": {"team": "a"}}}
        await fleet.manager.client.patch(NAMESPACES, ObjectKey("", fleet.namespace), labelled)

        await running_on(fleet, job)


async def test_a_cluster_dropped_from_the_config_finishes_its_job_and_gets_no_more(fleet):
    async with dispatching(fleet):
        job, dropped = await start_running(fleet)
        [kept] = (site for site in fleet.workers.values() if site is not dropped)
        only_kept = {"spec": {"clusters": [kept.name]}}
        await fleet.manager.client.patch(
            api.MULTIKUEUE_CONFIGS, ObjectKey("", fleet.name), only_kept
        )

    async with dispatching(fleet, with_retain_finished(0)):
        _, site = await start_running(fleet, annotations={names.PREFERRED_CLUSTERS: dropped.name})

        assert site is kept
        await completes(fleet, dropped, job)
        await emptied(dropped)


async def test_two_cluster_objects_for_one_worker_do_not_fight_over_its_copies(make_fleet):
    fleet = await make_fleet(Worker("worker1"))
    await fleet.manager.apply(
        manifests.multikueue_cluster(f"{fleet.name}-alias", "worker1-secret", {}, {})
    )
    async with dispatching(fleet):
        job, site = await start_running(fleet)

        assert not any(request.method == "DELETE" for request in site.link.requests)
        await completes(fleet, site, job)


async def test_a_mirror_that_the_worker_changes_is_not_recreated(make_fleet):
    fleet = await make_fleet(Worker("worker1"))
    [site] = fleet.workers.values()
    await site.set_queue(stopPolicy="Hold")
    async with dispatching(
        fleet, with_placement(profiles=[{"plugins": {"multiPoint": {"disabled": [{"name": "*"}]}}}])
    ):
        job = await fleet.submit(seconds=FOREVER)
        mirror = await site.wait_for(api.WORKLOADS, await fleet.manager.workload_of(job))
        [pod_set] = mirror["spec"]["podSets"]
        pod_set["template"]["spec"].pop("dnsPolicy")
        pod_set["template"]["spec"]["enableServiceLinks"] = False
        await site.client.patch(
            api.WORKLOADS, ObjectKey.of(mirror), {"spec": {"podSets": [pod_set]}}
        )

        await site.set_queue(stopPolicy="None")

        await running_on(fleet, job)
        assert uid_of(await site.workload_of(job)) == uid_of(mirror)


async def test_two_dispatchers_share_a_manager_and_its_workers(make_fleet):
    ours = await make_fleet(Worker("worker1"))
    theirs = await make_fleet(Worker("worker1"), controller_name="acme.example/dispatcher")
    [our_site], [their_site] = ours.workers.values(), theirs.workers.values()
    await change_cluster(
        theirs,
        their_site,
        metadata={"annotations": {names.CONTROLLER_NAME: "acme.example/dispatcher"}},
    )
    at_once = with_retain_finished(0)
    async with dispatching(ours, at_once), dispatching(theirs, at_once):
        our_job, _ = await start_running(ours)
        their_job, _ = await start_running(theirs, managed_by="acme.example/dispatcher")
        await cluster_becomes(theirs, their_site, "Active")

        origins = [
            (await site.find(JOBS, job))["metadata"]["labels"][api.ORIGIN]
            for site, job in ((our_site, our_job), (their_site, their_job))
        ]
        assert origins[0] != origins[1]
        await completes(ours, our_site, our_job)
        await completes(theirs, their_site, their_job)
        await emptied(our_site, their_site)

    for one, other in ((ours, theirs), (theirs, ours)):
        writes = [r.path for site in one.sites for r in site.link.requests if r.is_write]
        assert writes
        assert not [path for path in writes if other.name in path]
