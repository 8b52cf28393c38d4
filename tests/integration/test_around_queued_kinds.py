"""The webhook, the commands and the Pods of a kind whose Workload the dispatcher makes.

The kind has no status subresource. The tests do what its operator would.
"""

from contextlib import suppress
from functools import partial

import pytest
import pytest_asyncio

from dispatcher import (
    AbsentOperator,
    FieldValue,
    ManagedBy,
    Resource,
    with_adapters,
    with_custom_adapters,
    with_descheduler,
)
from dispatcher.app.adapters import build_registry
from dispatcher.app.options import Options
from dispatcher.app.permissions import helm_values
from dispatcher.controllers import stranded
from dispatcher.jobs.adapter import AdapterRegistry
from dispatcher.kube.client import Scope
from dispatcher.kube.errors import ApiError, NotFound
from dispatcher.kube.flowcontrol import all_of
from dispatcher.kube.meta import merged
from dispatcher.kube.resources import MUTATING_WEBHOOKS, NODES, PODS, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.sandbox import crds, manifests
from dispatcher.sandbox.resources import CRDS, new
from dispatcher.settings.configuration import Configuration
from dispatcher.tools.status.explain import explain_job
from dispatcher.tools.status.jobs import JobDetails
from dispatcher.tools.status.model import watch_fleet
from dispatcher_adapters import BatchJob
from tests.support.dispatchers import dispatching
from tests.support.kinds import owned_by
from tests.support.outcomes import cluster_becomes, event_on
from tests.support.remote_pods import kubectl_as_user, remote_pods
from tests.support.waiting import eventually
from tests.support.webhook import NAME_LABEL, Serving
from tests.support.workflows import FLOWS, PAUSED, Flow, flow

STEPS = Resource(FLOWS.group, "v1", "Step", "steps")


def crd_of(kind):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": kind.group,
        "names": {"kind": kind.kind, "plural": kind.plural},
        "scope": "Namespaced",
        "versions": [{"name": kind.version, "served": True, "storage": True, "schema": schema}],
    }
    return new(CRDS, str(kind), spec=spec)


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def _flows_served(sandbox):
    clusters = [sandbox.manager, *sandbox.workers.values()][:3]
    await all_of(crds.install(each.client, [crd_of(FLOWS), crd_of(STEPS)]) for each in clusters)


@pytest.fixture(autouse=True)
async def _flows_cleared(_flows_served, fleet):
    yield
    for site in fleet.sites:
        for kind in PODS, STEPS, FLOWS:
            for obj in await site.list(kind):
                with suppress(NotFound):
                    await site.client.delete(kind, obj, at_once=kind == PODS)
    manager = fleet.manager.client
    for node in (await manager.list(NODES, Scope(labels=names.VIRTUAL_NODE))).items:
        await manager.delete(NODES, node)


def flow_for(fleet, name, **options):
    return flow(name, fleet.namespace, **{"queue": fleet.queue} | options)


async def patch(fleet, job, **changes):
    return await fleet.manager.client.patch(FLOWS, ObjectKey.of(job), changes)


async def label(fleet, job, key, value):
    return await patch(fleet, job, metadata={"labels": {key: value}})


async def test_the_webhook_keeps_a_job_held_and_is_not_needed_for_its_status_or_its_end(
    fleet, tmp_path
):
    serving, manager = Serving(fleet, tmp_path), fleet.manager.client
    hold = FieldValue(("metadata", "labels", "steps.example/instance"), "none")
    await serving.register(**helm_values([Flow(hold)]))
    async with dispatching(fleet, serving.option, with_adapters(Flow(hold))):
        manifest = merged(flow_for(fleet, "a"), {"metadata": {"finalizers": ["a.example/keep"]}})
        await eventually(lambda: manager.create(FLOWS, manifest, dry_run=True), hold.is_in)
        nameless = merged(manifest, {"metadata": {"name": None, "generateName": "a-"}})
        assert hold.is_in(await manager.create(FLOWS, nameless, dry_run=True))
        with pytest.raises(ApiError, match=f"Add the annotation {names.SIZE}"):
            await manager.create(FLOWS, flow_for(fleet, "unsized", size=""))
        job, local = await fleet.manager.create(manifest, flow_for(fleet, "local", queue=""))
        await fleet.manager.workload_of(job, "Admitted")

        assert hold.is_in(await label(fleet, job, hold.path[-1], None))
        with pytest.raises(ApiError, match="cannot be changed once the job has started"):
            await label(fleet, job, api.MAX_EXECUTION_TIME, "60")
        with pytest.raises(ApiError, match="cannot be changed once the job has started"):
            await label(fleet, job, api.QUEUE_NAME, None)
        with pytest.raises(ApiError, match="the manager may be running this job"):
            await label(fleet, local, api.QUEUE_NAME, fleet.queue)

    with pytest.raises(ApiError, match="failed calling webhook"):
        await patch(fleet, job, spec={"edited": True})
    await patch(fleet, local, spec={"edited": True})
    await manager.delete(FLOWS, await patch(fleet, job, status={"phase": "Done"}))
    await patch(fleet, job, metadata={"finalizers": None}, spec={"spelledAnew": {}})
    await fleet.manager.wait_until_gone(FLOWS, job)


async def test_a_job_without_a_workload_is_explained_and_listed_even_without_its_adapter(fleet):
    adapter, client = Flow(AbsentOperator()), fleet.manager.client
    elsewhere = f"{fleet.name}-local"
    await fleet.manager.apply(
        new(api.RESOURCE_FLAVORS, elsewhere),
        manifests.cluster_queue(elsewhere, {"cpu": "1"}),
        manifests.local_queue(elsewhere, fleet.namespace, elsewhere),
    )
    causes = {
        "unsized": ({"size": ""}, "does not state its size"),
        "unlabelled": ({"queue": ""}, "queue"),
        "mistyped": ({"queue": "absent"}, "LocalQueue absent does not exist"),
        "local": ({"queue": elsewhere}, "is not dispatched"),
        "urgent": ({api.PRIORITY_CLASS: "high"}, "WorkloadPriorityClass high does not exist"),
    }

    def are_all_told(views):
        messages = {view.name: view.message for view in views if view.warning}
        return all(words in messages.get(name, "") for name, (_, words) in causes.items())

    async def explained(adapters):
        found = await all_of(explain_job(client, adapters, fleet.namespace, n) for n in causes)
        return [each.parts[0][0] for each in found]

    async with dispatching(fleet, with_adapters(adapter)):
        jobs = await fleet.manager.create(
            *(flow_for(fleet, n, **o) for n, (o, _) in causes.items())
        )
        await all_of(event_on(fleet, job, "NotQueued") for job in jobs)
        watch = partial(watch_fleet, client, Configuration(), fleet.namespace)
        for adapters in AdapterRegistry([adapter]), AdapterRegistry([BatchJob()]):
            await eventually(partial(explained, adapters), are_all_told)
            async with watch(adapters=adapters) as model:
                await eventually(lambda: model.jobs.values(), are_all_told)

        async with watch() as model:
            assert await model.details(min(model.jobs)) == JobDetails()
            await label(fleet, jobs[2], api.QUEUE_NAME, fleet.queue)
            await client.delete(FLOWS, jobs[0])
            await eventually(
                lambda: {job.name: bool(job.workload) for job in model.jobs.values()},
                {"unlabelled": False, "mistyped": True, "local": False, "urgent": False}.__eq__,
            )


async def test_a_job_whose_adapter_lacks_pod_sets_is_told_so(fleet, monkeypatch):
    monkeypatch.setattr(stranded, "WORKLOAD_DUE_SECONDS", 0)
    custom = with_custom_adapters({"name": f"{FLOWS.kind}.v1.{FLOWS.group}"})
    adapters = build_registry(Options.of([with_adapters(), custom]))
    async with dispatching(fleet, with_adapters(), custom):
        [job] = await fleet.manager.create(ManagedBy().held(flow_for(fleet, "a")))

        note = await event_on(fleet, job, "NotDispatched")

    [(view, _)] = (await explain_job(fleet.manager.client, adapters, fleet.namespace, "a")).parts
    assert "give the kind's adapter podSets" in view.advice
    assert view.advice in note


class FlowOfSteps(Flow):
    pod_owners = (STEPS,)


async def start_step(fleet, job, script):
    """A Step, its Pod, and that Pod's own Pod. Like Tekton's, they get the labels alone."""
    site = await fleet.worker_of(job)
    copy = await site.wait_for(FLOWS, job)
    template = copy["spec"]["template"]
    name, owner = ObjectKey.of(job).name, copy
    for kind, role in (STEPS, "step"), (PODS, "driver"), (PODS, "executor"):
        made = new(kind, f"{name}-{role}", site.namespace, spec=template["spec"])
        made["metadata"] |= {
            "ownerReferences": owned_by(owner),
            "labels": template["metadata"]["labels"],
            "annotations": {manifests.RUN_SECONDS: manifests.FOREVER, **script},
        }
        [owner] = await site.create(made)
    return site


async def queue_pods_by_default(fleet):
    """The sandbox shows Kueue only the Pods that name a queue. An installed Kueue sees all."""
    key = ObjectKey("", "kueue-mutating-webhook-configuration")
    webhooks = (await fleet.manager.client.get(MUTATING_WEBHOOKS, key))["webhooks"]
    [for_pods] = (each for each in webhooks if each["rules"][0]["resources"] == [PODS.plural])
    here = {"matchLabels": {NAME_LABEL: fleet.namespace}}
    for_pods |= {"matchConditions": [], "namespaceSelector": here}
    await fleet.manager.apply(
        new(MUTATING_WEBHOOKS, f"kueue-{fleet.name}", webhooks=[for_pods]),
        manifests.local_queue(api.DEFAULT_QUEUE, fleet.namespace, fleet.queue),
    )


async def test_pods_behind_other_owners_are_shown_and_a_job_whose_pods_are_stuck_is_moved(
    fleet, tmp_path
):
    serving = Serving(fleet, tmp_path)
    await serving.register(config={"remotePods": {"enabled": True}}, **helm_values([Flow()]))
    await queue_pods_by_default(fleet)
    eager = with_descheduler(interval="300ms", unschedulable_threshold="0s")
    kubectl = await kubectl_as_user(fleet)
    options = with_adapters(FlowOfSteps()), remote_pods(fleet), serving.option, eager
    async with dispatching(fleet, *options):
        await all_of(cluster_becomes(fleet, site, "Active") for site in fleet.workers.values())
        well, stuck = await fleet.manager.create(
            *(PAUSED.held(flow_for(fleet, name)) for name in ("well", "stuck"))
        )
        await start_step(fleet, well, {manifests.LOG: "hello"})
        site = await start_step(fleet, stuck, {manifests.UNSCHEDULABLE_ON: "worker1,worker2"})

        await eventually(
            lambda: kubectl.run("logs", "well-executor"), lambda r: "hello" in r.stdout
        )
        note = await event_on(fleet, stuck, "Descheduled")
        assert f'on "{site.name}", ' in note
        assert not (await fleet.manager.workload_of(well))["status"].get("schedulingStats")
        imitation = await fleet.manager.find(PODS, new(PODS, "well-executor", fleet.namespace))
        imitation["metadata"] = {
            **ObjectKey(fleet.namespace, "a")._asdict(),
            "labels": {names.STAND_IN: "a"},
        }
        imitation["spec"] |= {"nodeName": "real", "schedulingGates": [{"name": api.ADMISSION_GATE}]}
        with pytest.raises(ApiError, match="schedulingGates"):
            await fleet.manager.client.create(PODS, imitation, dry_run=True)
