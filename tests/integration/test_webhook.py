"""The admission webhook, called by a real API server."""

from functools import partial

import pytest
from structlog.testing import capture_logs

from dispatcher import with_namespace_selector
from dispatcher.controllers import stranded
from dispatcher.kube.errors import ApiError
from dispatcher.kube.meta import uid_of
from dispatcher.kube.resources import (
    DEPLOYMENTS,
    EVENTS,
    JOBS,
    MUTATING_WEBHOOKS,
    NAMESPACES,
    PODS,
    STATEFUL_SETS,
    ObjectKey,
    Resource,
)
from dispatcher.kueue import api, names
from dispatcher.sandbox import manifests
from dispatcher.sandbox.resources import new
from tests.support.dispatchers import dispatching, run_command
from tests.support.kinds import owned_by
from tests.support.outcomes import completes, running_on
from tests.support.waiting import eventually
from tests.support.webhook import CRON_JOBS, NAME_LABEL, Serving

LIMIT_RANGES = Resource("", "v1", "LimitRange", "limitranges")


@pytest.fixture
async def serving(fleet, tmp_path):
    return Serving(fleet, tmp_path)


async def defaulted_job(fleet, **options):
    """The API server starts calling a new webhook a moment after it is registered."""
    return await eventually(
        lambda: fleet.submit(managed_by=None, **options), lambda job: "managedBy" in job["spec"]
    )


async def add_local_queue(fleet):
    """The name of a queue whose jobs run on the manager."""
    local = f"{fleet.name}-local"
    await fleet.manager.apply(
        new(api.RESOURCE_FLAVORS, local),
        manifests.cluster_queue(local, {"cpu": "1", "memory": "1Gi"}),
        manifests.local_queue(local, fleet.namespace, local),
    )
    return local


def job_requesting(fleet, managed_by=None, **resources):
    job = fleet.manager.job(managed_by=managed_by, seconds=manifests.FOREVER)
    containers_of(job)[0]["resources"] = resources
    return job


def containers_of(job):
    return job["spec"]["template"]["spec"]["containers"]


async def is_held(fleet, job):
    created = await fleet.manager.client.create(JOBS, job, dry_run=True)
    return created["spec"].get("managedBy") == api.MULTIKUEUE


async def move(fleet, job, queue):
    patch = {"metadata": {"labels": {api.QUEUE_NAME: queue}}}
    return await fleet.manager.client.patch(JOBS, ObjectKey.of(job), patch)


async def warnings_on(fleet, job):
    events = await fleet.manager.list(EVENTS)
    about = (each for each in events if each["regarding"].get("uid") == uid_of(job))
    return [e["note"] for e in about if (e["type"], e["reason"]) == ("Warning", "NotDispatched")]


async def test_a_job_for_a_dispatched_queue_gets_managed_by_and_runs_on_a_worker(fleet, serving):
    await serving.register()
    async with dispatching(fleet, serving.option):
        job = await defaulted_job(fleet, seconds=manifests.FOREVER)

        assert job["spec"]["managedBy"] == api.MULTIKUEUE
        await completes(fleet, await running_on(fleet, job), job)


async def test_other_jobs_pass_unchanged(fleet, serving):
    local = await add_local_queue(fleet)
    await serving.register()
    async with dispatching(fleet, serving.option):
        await defaulted_job(fleet)

        for queue in (local, "no-such-queue"):
            job = await fleet.submit(managed_by=None, labels={api.QUEUE_NAME: queue})
            assert "managedBy" not in job["spec"]
        foreign = await fleet.submit(managed_by="acme.example/other")
        assert foreign["spec"]["managedBy"] == "acme.example/other"


async def test_a_job_that_requests_nothing_runs_on_a_worker_as_it_was_written(fleet, serving):
    async def runs_as_written(queue=fleet.queue, **resources):
        job = job_requesting(fleet, **resources)
        job["metadata"]["labels"][api.QUEUE_NAME] = queue
        [job] = await fleet.manager.create(job)
        site = await running_on(fleet, job)
        mirror = await site.workload_of(job)
        assert containers_of(job)[0]["resources"] == resources
        assert containers_of(await site.find(JOBS, job)) == containers_of(job)
        assert "overhead" not in mirror["spec"]["podSets"][0]["template"]["spec"]
        return (await site.running_pods(job))[0]

    await serving.register()
    async with dispatching(fleet, serving.option):
        await serving.wait_until_called()
        assert (await runs_as_written())["status"]["qosClass"] == "BestEffort"
        await runs_as_written(limits={"cpu": "100m"})

        gpus = f"{fleet.name}-gpus"
        await fleet.manager.apply(
            new(api.RESOURCE_FLAVORS, gpus),
            manifests.cluster_queue(gpus, {"nvidia.com/gpu": "4"}, [fleet.check]),
            manifests.local_queue(gpus, fleet.namespace, gpus),
        )
        for site in fleet.workers.values():
            await site.apply(manifests.local_queue(gpus, fleet.namespace, fleet.queue))
        await runs_as_written(gpus)


async def test_pods_that_request_nothing_run_on_a_worker(fleet, serving):
    async def running_on_workers():
        pods = [pod for site in fleet.workers.values() for pod in await site.list(PODS)]
        return sorted(ObjectKey.of(pod).name for pod in pods if pod["status"]["phase"] == "Running")

    template = job_requesting(fleet)["spec"]["template"]
    template["spec"]["restartPolicy"] = "Always"
    template["metadata"]["labels"] = selected = {"app": "set"}
    spec = {"replicas": 1, "selector": {"matchLabels": selected}, "template": template}
    stateful_set = new(STATEFUL_SETS, "set", fleet.namespace, spec=spec)
    pod = new(PODS, "alone", fleet.namespace, spec=template["spec"])
    for each in stateful_set, pod:
        each["metadata"]["labels"] = {api.QUEUE_NAME: fleet.queue}
        each["metadata"]["annotations"] = template["metadata"]["annotations"]
    await serving.register()
    async with dispatching(fleet, serving.option):
        await serving.wait_until_called()

        await fleet.manager.create(stateful_set, pod)

        await eventually(running_on_workers, lambda names: names == ["alone", "set-0"])
        assert not any("nodeName" in each["spec"] for each in await fleet.manager.list(PODS))


async def test_a_limit_range_treats_a_job_without_requests_as_one_cluster_would(fleet, serving):
    limits = [{"type": "Container", "min": {"cpu": "100m"}, "defaultRequest": {"cpu": "200m"}}]
    for site in fleet.sites:
        limit_range = new(LIMIT_RANGES, "least", fleet.namespace, spec={"limits": limits})
        await site.client.create(LIMIT_RANGES, limit_range)
    await serving.register()
    async with dispatching(fleet, serving.option):
        await serving.wait_until_called()

        [job] = await fleet.manager.create(job_requesting(fleet))

        [pod] = await (await running_on(fleet, job)).running_pods(job)
        assert pod["spec"]["containers"][0]["resources"] == {"requests": {"cpu": "200m"}}


async def test_a_job_that_never_reaches_our_check_is_told_why_and_what_to_do(fleet, monkeypatch):
    monkeypatch.setattr(stranded, "WORKLOAD_DUE_SECONDS", 1)
    local = await add_local_queue(fleet)
    async with dispatching(fleet):
        held, unheld = await fleet.manager.create(
            job_requesting(fleet, managed_by=api.MULTIKUEUE), job_requesting(fleet)
        )
        misplaced = await fleet.submit(labels={api.QUEUE_NAME: local})
        forgotten = await fleet.submit(labels={api.PREBUILT_WORKLOAD: "absent"})
        passed_over = await fleet.submit(labels={api.PREBUILT_WORKLOAD: "absent"}, managed_by=None)

        for job, words in (
            (held, ("No controller will start it", "requests nothing", "webhook")),
            (unheld, ("It runs on the manager", "cpu: 0")),
            (misplaced, ("No controller will start it", "or else not held")),
            (forgotten, ("no Workload", "Check that Kueue")),
            (passed_over, ("no Workload", "clusterSelector")),
        ):
            await eventually(
                partial(warnings_on, fleet, job),
                lambda notes, words=words: any(all(w in note for w in words) for note in notes),
            )


async def test_nothing_is_held_that_will_not_be_dispatched(fleet, serving):
    manager, local = fleet.manager, await add_local_queue(fleet)
    job = partial(manager.job, managed_by=None)

    async def label_namespace(value):
        patch = {"metadata": {"labels": {"dispatch": value}}}
        await manager.client.patch(NAMESPACES, ObjectKey("", fleet.namespace), patch)

    async def child_of(parent):
        [parent], child = await manager.create(parent), job()
        child["metadata"]["ownerReferences"] = owned_by(parent)
        child["spec"]["suspend"] = True
        # Kueue's own webhook refuses the child until its cache has the parent.
        await eventually(lambda: manager.client.create(JOBS, child, dry_run=True))
        return child

    await label_namespace("yes")
    await serving.register()
    selector = with_namespace_selector({"matchLabels": {"dispatch": "yes"}})
    async with dispatching(fleet, serving.option, selector):
        await serving.wait_until_called()

        assert not await is_held(fleet, await child_of(job(labels={api.QUEUE_NAME: local})))
        assert await is_held(fleet, await child_of(in_no_queue(job())))
        await label_namespace("no")
        assert not await is_held(fleet, job())


def in_no_queue(job):
    del job["metadata"]["labels"][api.QUEUE_NAME]
    job["spec"]["suspend"] = True
    return job


async def test_a_job_that_kueue_passes_over_is_not_held(fleet, serving):
    manager, kueues = fleet.manager.client, ObjectKey("", "kueue-mutating-webhook-configuration")
    webhooks = (await manager.get(MUTATING_WEBHOOKS, kueues))["webhooks"]
    others = {"key": NAME_LABEL, "operator": "NotIn", "values": [fleet.namespace]}
    narrowed = [each | {"namespaceSelector": {"matchExpressions": [others]}} for each in webhooks]
    await serving.register()
    async with dispatching(fleet, serving.option):
        await serving.wait_until_called()
        await manager.patch(MUTATING_WEBHOOKS, kueues, {"webhooks": narrowed})
        try:
            job = await eventually(
                lambda: manager.create(JOBS, fleet.manager.job(managed_by=None), dry_run=True),
                lambda created: not created["spec"]["suspend"],
            )
        finally:
            await manager.patch(MUTATING_WEBHOOKS, kueues, {"webhooks": webhooks})
        await serving.wait_until_called()

    assert "managedBy" not in job["spec"]


async def test_a_job_may_come_before_its_queue_where_every_queue_is_dispatched(fleet, serving):
    await serving.register()
    async with dispatching(fleet, serving.option):
        await serving.wait_until_called()
        job = job_requesting(fleet)
        job["metadata"]["labels"][api.QUEUE_NAME] = "later"

        await fleet.manager.create(job)
        await fleet.manager.workload_of(job)
        for site in reversed(fleet.sites):
            await site.apply(manifests.local_queue("later", fleet.namespace, fleet.queue))

        await running_on(fleet, job)


async def test_the_default_queue_takes_a_job_without_a_label_to_a_worker(
    fleet, serving, real_kueue
):
    for site in fleet.sites:
        await site.apply(manifests.local_queue("default", fleet.namespace, fleet.queue))
    await serving.register()
    async with dispatching(fleet, serving.option):
        job = in_no_queue(job_requesting(fleet))
        await eventually(lambda: is_held(fleet, job))

        await running_on(fleet, *await fleet.manager.create(job))


async def test_a_change_of_queue_that_would_strand_a_job_is_refused(fleet, serving):
    local = await add_local_queue(fleet)
    await fleet.manager.apply(manifests.local_queue("second", fleet.namespace, fleet.queue))
    await fleet.manager.set_queue(stopPolicy="Hold")
    await serving.register()
    async with dispatching(fleet, serving.option):
        await serving.wait_until_called()
        job = partial(fleet.manager.job, managed_by=None)
        held, unqueued = await fleet.manager.create(job(), in_no_queue(job()))

        with pytest.raises(ApiError, match="Create it again with the label"):
            await move(fleet, unqueued, fleet.queue)
        for queue in local, None:
            with pytest.raises(ApiError, match="the manager cannot run it"):
                await move(fleet, held, queue)
        await move(fleet, held, "second")
        await move(fleet, unqueued, local)


async def test_webhook_only_defaults_jobs_and_writes_nothing_and_only_queued_jobs_wait_for_it(
    fleet, serving
):
    await serving.register()
    webhook = {"bindAddress": serving.address, "certDir": str(serving.folder)}
    async with run_command(fleet, "--webhook-only", webhook=webhook) as command:
        await command.says("Ready")

        job = await defaulted_job(fleet)
        workload = await fleet.manager.workload_of(job)

    writes = {r.path.rsplit("/", 1)[1] for r in fleet.manager.link.requests if r.is_write}
    assert writes == {"selfsubjectaccessreviews"}
    assert not any(site.link.requests for site in fleet.workers.values())
    with pytest.raises(ApiError, match="failed calling webhook"):
        await fleet.manager.client.create(JOBS, fleet.manager.job(managed_by=None))
    await fleet.manager.create(in_no_queue(fleet.manager.job(managed_by=None)))
    await fleet.manager.client.patch(JOBS, ObjectKey.of(job), {"metadata": {"labels": {"a": "b"}}})
    await fleet.manager.set_active(workload, False)


async def test_a_new_certificate_is_served_without_a_restart(fleet, serving):
    async with dispatching(fleet, serving.option):
        assert await serving.post(b"not a review") == 400

        serving.renew()

        assert await serving.post(b"[]") == 400


async def test_a_start_warns_only_if_the_webhook_is_not_registered(fleet, serving):
    async def warnings_at_start():
        with capture_logs() as logs:
            async with dispatching(fleet):
                return [entry for entry in logs if "webhook is not registered" in entry["event"]]

    assert len(await warnings_at_start()) == 1
    await serving.register()
    assert await warnings_at_start() == []


async def test_a_check_for_only_some_flavors_is_refused_rather_than_strand_a_job(fleet, serving):
    await serving.register()
    async with dispatching(fleet, serving.option):
        await serving.wait_until_called()
        queue = await fleet.manager.client.get(api.CLUSTER_QUEUES, ObjectKey("", fleet.queue))
        [group] = queue["spec"]["resourceGroups"]
        group["flavors"].append({**group["flavors"][0], "name": "local"})
        rule = {"name": fleet.check, "onFlavors": [group["flavors"][0]["name"]]}
        await fleet.manager.set_queue(
            resourceGroups=[group], admissionChecksStrategy={"admissionChecks": [rule]}
        )

        async def refusal():
            try:
                await fleet.submit(managed_by=None)
            except ApiError as error:
                return str(error)

        assert "Remove onFlavors" in await eventually(refusal)


async def test_only_a_parent_that_gains_an_idle_annotation_waits_and_is_refused(fleet, serving):
    client, job = fleet.manager.client, fleet.manager.job(managed_by=None)
    queued, labels = {api.QUEUE_NAME: fleet.queue}, {"app": "a"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": containers_of(job)}}
    job_template = {"metadata": {"labels": queued}, "spec": job["spec"]}
    specs = {
        DEPLOYMENTS: {"replicas": 0, "selector": {"matchLabels": labels}, "template": pod},
        CRON_JOBS: {"schedule": "@yearly", "suspend": True, "jobTemplate": job_template},
    }
    key = ObjectKey(fleet.namespace, "parent")

    def parent(kind, name, annotations):
        metadata = {"namespace": fleet.namespace, "name": name, "annotations": annotations}
        metadata["labels"] = queued if kind == DEPLOYMENTS else {}
        header = {"apiVersion": kind.api_version, "kind": kind.kind}
        return {**header, "metadata": metadata, "spec": specs[kind]}

    for kind in specs:
        await client.create(kind, parent(kind, key.name, {names.CLUSTERS: "oslo"}))
    await serving.register()
    elsewhere = {"metadata": {"annotations": {names.CLUSTERS: "ohio"}}}
    async with dispatching(fleet, serving.option):
        await serving.wait_until_called()
        for kind in specs:
            with pytest.raises(ApiError, match="did you mean"):
                await client.create(kind, parent(kind, "misspelt", {names.CLUSTER: "oslo"}))
            with pytest.raises(ApiError, match=f"no effect on a {kind.kind} itself"):
                await client.patch(kind, key, elsewhere)

    for kind, field in (DEPLOYMENTS, "template"), (CRON_JOBS, "jobTemplate"):
        await client.create(kind, parent(kind, "plain", {}))
        await client.patch(kind, key, {"metadata": {"annotations": {"note": "a"}}})
        await client.patch(kind, key, {**elsewhere, "spec": {field: elsewhere}})
