"""What a job's Pods are doing on its worker comes back to the manager."""

import pytest

from dispatcher import with_retain_finished
from dispatcher.controllers.pods import record
from dispatcher.kube.meta import merged
from dispatcher.kube.resources import EVENTS, JOBS, NAMESPACES, PODS, ObjectKey, Resource
from dispatcher.kueue import names
from dispatcher.kueue.pods_record import TroubleCode
from dispatcher.kueue.records import pods_of
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.manifests import EXIT_REASON, FOREVER, RESTARTS, RUN_SECONDS, WAITING_REASON
from dispatcher.sandbox.resources import new
from tests.support.dispatchers import dispatching
from tests.support.dispatching_kinds import admitted, deployed
from tests.support.fleet import Worker
from tests.support.kinds import KINDS, owned_by
from tests.support.outcomes import emptied, event_on, start_running
from tests.support.waiting import eventually

QUOTAS = Resource("", "v1", "ResourceQuota", "resourcequotas")


@pytest.fixture
async def fleet(make_fleet):
    return await make_fleet(Worker("worker1"))


@pytest.fixture
def site(fleet):
    return fleet.workers["worker1"]


@pytest.fixture
def _soon_slow(monkeypatch):
    monkeypatch.setattr(record, "SLOW_START_SECONDS", 2)


async def submit(fleet, script, *, restart="Never", **spec):
    template = {"metadata": {"annotations": script}, "spec": {"restartPolicy": restart}}
    job = merged(fleet.manager.job(seconds=FOREVER), {"spec": {"template": template, **spec}})
    return await fleet.manager.client.create(JOBS, job)


async def trouble_of(fleet, job, code):
    __tracebackhide__ = True

    def trouble(workload):
        found = pods_of(Workload(workload))
        return found and found.trouble(code)

    return trouble(await fleet.manager.workload_of(job, trouble))


async def recovers(fleet, job):
    __tracebackhide__ = True
    await fleet.manager.workload_of(job, lambda w: not Workload(w).condition(names.PODS))


async def change_pods(site, script):
    for pod in await site.list(PODS):
        await site.client.patch(PODS, ObjectKey.of(pod), {"metadata": {"annotations": script}})


async def test_an_image_error_shows_on_the_job_until_its_pods_run(fleet, site):
    async with dispatching(fleet):
        job = await submit(fleet, {WAITING_REASON: "ImagePullBackOff"})

        trouble = await trouble_of(fleet, job, TroubleCode.IMAGE)

        [pod] = await site.list(PODS)
        assert (trouble.pod, trouble.container) == (ObjectKey.of(pod).name, "main")
        assert (
            trouble.message == pod["status"]["containerStatuses"][0]["state"]["waiting"]["message"]
        )
        assert (
            await event_on(fleet, job, "ImageError") == f'On "{site.name}", {trouble.describe()}.'
        )
        assert site.name in await event_on(fleet, job, "Dispatched")

        await change_pods(site, {WAITING_REASON: None})

        await recovers(fleet, job)
        await event_on(fleet, job, "PodsRecovered")
        misspelt = {"metadata": {"annotations": {names.ON_WORKER_LOST: "retry"}}}
        await fleet.manager.client.patch(JOBS, ObjectKey.of(job), misspelt)
        assert "must be Retry or Wait" in await event_on(fleet, job, "InvalidAnnotation")


async def test_a_failure_while_the_dispatcher_is_down_is_recorded_before_its_pods_go(fleet, site):
    async with dispatching(fleet, with_retain_finished(0)):
        job, _ = await start_running(fleet)
    await change_pods(site, {EXIT_REASON: "OOMKilled", RUN_SECONDS: "0"})
    await site.wait_for(JOBS, job, "Failed")
    site.link.delay(2, matching=lambda r: r.path.endswith("/pods") and "-pod=" in str(r.query))

    async with dispatching(fleet, with_retain_finished(0)):
        await emptied(site)

        stored = pods_of(Workload(await fleet.manager.workload_of(job, "Finished")))
        assert stored.trouble(TroubleCode.FAILED).cause == "OOMKilled, exit code 137"
        assert "container main): OOMKilled" in await event_on(fleet, job, "PodFailed")


async def test_a_crash_is_remembered_when_the_job_deletes_its_pod_at_the_backoff_limit(fleet, site):
    script = {WAITING_REASON: "CrashLoopBackOff", RESTARTS: "3", EXIT_REASON: "OOMKilled"}
    async with dispatching(fleet):
        job = await submit(fleet, script, restart="OnFailure", backoffLimit=2)

        trouble = await trouble_of(fleet, job, TroubleCode.FAILED)

        assert (trouble.container, trouble.reason, trouble.exit_code) == ("main", "OOMKilled", 137)
        await eventually(lambda: site.list(PODS), lambda pods: not pods)


@pytest.mark.usefixtures("_soon_slow")
@pytest.mark.parametrize("may_list_events", [True, False])
async def test_pod_security_is_told_in_the_workers_words(fleet, site, may_list_events):
    restricted = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    await site.client.patch(NAMESPACES, ObjectKey("", site.namespace), restricted)
    if not may_list_events:
        site.link.fail(403, matching=lambda request: request.is_event)
    async with dispatching(fleet):
        job = await submit(fleet, {})

        trouble = await trouble_of(fleet, job, TroubleCode.NOT_CREATED)

        assert trouble.message.startswith('violates PodSecurity "restricted:latest"')
        assert trouble.is_lasting
        assert "violates PodSecurity" in await event_on(fleet, job, "FailedCreate")
        assert may_list_events or any("dryRun" in each.query for each in site.link.requests)


async def test_a_quota_that_holds_back_some_pods_is_a_refusal_that_passes(fleet, site, request):
    quota = new(QUOTAS, "few", site.namespace, spec={"hard": {"pods": "1"}})
    await site.client.create(QUOTAS, quota)
    await site.wait_for(QUOTAS, quota, lambda found: found["status"].get("used"))
    async with dispatching(fleet):
        job = await submit(fleet, {}, parallelism=2, completions=2)
        await eventually(
            lambda: site.list(EVENTS), lambda all_: "FailedCreate" in (e["reason"] for e in all_)
        )
    request.getfixturevalue("_soon_slow")  # a look before the event would need a dry run

    async with dispatching(fleet):
        trouble = await trouble_of(fleet, job, TroubleCode.NOT_CREATED)

        assert trouble.message.startswith("exceeded quota: few")
        assert not trouble.is_lasting
        assert not any("dryRun" in each.query for each in site.link.requests)


async def test_a_pod_behind_other_objects_and_one_that_is_the_copy_are_found(
    sandbox, job_kinds, tmp_path
):
    """The test stands in for JobSet's operator."""
    script = {"metadata": {"annotations": {WAITING_REASON: "ErrImagePull"}}}
    async with deployed(sandbox, tmp_path) as fleet:
        [job_set] = await fleet.manager.create(*KINDS["jobset"].sample(fleet.manager))
        _, site = await admitted(fleet, job_set)
        kind = KINDS["jobset"].resource
        copy = await site.wait_for(kind, job_set, lambda found: not found["spec"]["suspend"])
        spec = copy["spec"]["replicatedJobs"][0]["template"]["spec"]
        child = new(JOBS, "child", site.namespace, spec=merged(spec, {"template": script}))
        child["metadata"]["ownerReferences"] = owned_by(copy)
        await site.create(child)

        assert (await trouble_of(fleet, job_set, TroubleCode.IMAGE)).pod.startswith("child-")
        assert not any("/jobs/" in each.path for each in site.link.requests)

        [pod] = KINDS["pod"].sample(fleet.manager)
        [pod] = await fleet.manager.create(merged(pod, script))
        assert "cannot pull an image" in await event_on(fleet, pod, "ImageError")
