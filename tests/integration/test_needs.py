"""A job goes to a worker that has what it needs and does not bring."""

from collections import Counter
from functools import partial

import anyio
import orjson
import pytest

from dispatcher import (
    with_adapters,
    with_config,
    with_dependencies,
    with_kubeconfig,
    with_placement,
)
from dispatcher.app.options import Options
from dispatcher.controllers.workload import retries
from dispatcher.controllers.workload.controller import WorkloadController
from dispatcher.fleet import presence
from dispatcher.fleet.drain_rules import DrainedJob
from dispatcher.jobs.adapter import AdapterRegistry
from dispatcher.kube.client import Client
from dispatcher.kube.needs import NEED_KINDS, Need, Presence
from dispatcher.kube.resources import (
    CONFIG_MAPS,
    JOBS,
    NAMESPACES,
    PERSISTENT_VOLUME_CLAIMS,
    PRIORITY_CLASSES,
    RUNTIME_CLASSES,
    SECRETS,
    SERVICE_ACCOUNTS,
    ObjectKey,
)
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Workload
from dispatcher.placement.cache import need_cache
from dispatcher.placement.queue import unplaceable
from dispatcher.sandbox.manifests import FOREVER
from dispatcher.sandbox.resources import new
from dispatcher.tools.membership.drain import LiveDestinations
from dispatcher.tools.simulate.simulation import Simulation
from dispatcher.tools.status.explain import explain_job
from dispatcher_adapters import BatchJob
from tests.support.dispatchers import config_file, dispatching, kubeconfig_file, write_file
from tests.support.fleet import Worker
from tests.support.outcomes import (
    check_saying,
    cluster_becomes,
    completes,
    event_on,
    running_on,
    start_running,
)
from tests.support.roles import set_secret, worker_access
from tests.support.waiting import eventually

JOBS_ONLY = with_adapters(BatchJob())
KUEUE = "kueue.x-k8s.io"
MANAGE = ["get", "list", "watch", "create", "delete"]


def rule(group, resources, verbs, **fields):
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs, **fields}


# What `join` granted before placement knew of needs. Never update it.
EARLIER_ROLE = [
    *(
        rule(group, resources, [*MANAGE, "patch"])
        for group, resources in {
            KUEUE: "workloads",
            "": "pods",
            "apps": "statefulsets",
            "batch": "jobs",
            "jobset.x-k8s.io": "jobsets",
            "kubeflow.org": "jaxjobs mpijobs paddlejobs pytorchjobs tfjobs xgboostjobs",
            "leaderworkerset.x-k8s.io": "leaderworkersets",
            "ray.io": "rayclusters rayjobs rayservices",
            "trainer.kubeflow.org": "trainjobs",
            "workload.codeflare.dev": "appwrappers",
        }.items()
    ),
    rule(KUEUE, "clusterqueues cohorts localqueues resourceflavors", ["list", "watch"]),
    rule(KUEUE, "workloads/status", ["patch"]),
    rule("", "namespaces", ["get"], resourceNames=["kube-system"]),
    rule("", "configmaps", [*MANAGE, "update"]),
    rule("apps", "deployments replicasets", ["get"]),
    rule("events.k8s.io", "events", ["list"]),
]


def job_with(fleet, *, annotations=None, claim=None, env_from=(), cpu="100m", **pod_spec):
    job = fleet.manager.job(seconds=FOREVER, cpu=cpu, annotations=annotations)
    spec = job["spec"]["template"]["spec"]
    spec.update(pod_spec)
    spec["containers"][0]["envFrom"] = list(env_from)
    if claim:
        spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]
    return job


async def submit(fleet, **options):
    return await fleet.manager.client.create(JOBS, job_with(fleet, **options))


async def make_claim(site, name):
    """With a finalizer, so that deleting it leaves it terminating."""
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = new(PERSISTENT_VOLUME_CLAIMS, name, site.namespace, spec=spec)
    claim["metadata"]["finalizers"] = ["tests.example/keep"]
    return await site.client.create(PERSISTENT_VOLUME_CLAIMS, claim)


def lookups_on(site):
    """The kind and status of each."""
    plurals = {kind.plural for kind in NEED_KINDS.values()}
    reads = (r for r in site.link.requests if not r.is_write)
    return [(r.path.split("/")[-2], r.status) for r in reads if r.path.split("/")[-2] in plurals]


def requests_to(site):
    """Those about the jobs' namespace. A write that lost a race is repeated, and counted once."""
    made = (r for r in site.link.requests if r.status != 409)
    parts = ((r.method, r.path.partition(f"/namespaces/{site.namespace}/")[2]) for r in made)
    return Counter((method, rest.partition("/")[0]) for method, rest in parts if rest)


def writes_to(site):
    return [request for request in site.link.requests if request.is_write]


@pytest.fixture
def controllers(monkeypatch):
    """Each Workload controller that has been started."""
    started, run = [], WorkloadController.run

    def noting(controller):
        started.append(controller)
        return run(controller)

    monkeypatch.setattr(WorkloadController, "run", noting)
    return started


async def test_a_job_goes_where_its_needs_are_and_the_tools_agree(fleet, controllers):
    empty, equipped = fleet.workers.values()
    own = partial(new, name="own", namespace=fleet.namespace)
    classes = (
        new(RUNTIME_CLASSES, fleet.name, handler="runc"),
        new(PRIORITY_CLASSES, fleet.name, value=1),
    )
    await fleet.manager.apply(*classes)
    await equipped.apply(*classes, own(SERVICE_ACCOUNTS), own(CONFIG_MAPS), own(SECRETS))
    await make_claim(equipped, "data")
    await empty.client.delete(PERSISTENT_VOLUME_CLAIMS, await make_claim(empty, "data"))
    wanted = job_with(
        fleet,
        annotations={names.PREFERRED_CLUSTERS: empty.name},
        claim="data",
        env_from=[{"configMapRef": {"name": "own"}}, {"secretRef": {"name": "own"}}],
        serviceAccountName="own",
        runtimeClassName=fleet.name,
        priorityClassName=fleet.name,
    )
    options = Options.of([with_config(config_file(fleet)), with_kubeconfig(kubeconfig_file(fleet))])
    file = write_file(fleet, orjson.dumps(wanted).decode())
    simulation = Simulation(job_files=[file], options=options, note=lambda _: None)

    async with dispatching(fleet, JOBS_ONLY):
        job = await fleet.manager.client.create(JOBS, wanted)
        assert await running_on(fleet, job) is equipped

        assert writes_to(empty) == []
        assert set(lookups_on(equipped)) == {(each.plural, 200) for each in NEED_KINDS.values()}
        lacks = f"lacks PersistentVolumeClaim {fleet.namespace}/data, RuntimeClass {fleet.name}"
        workload = await check_saying(fleet, job, lacks, "and 3 more")

        [controller], key = controllers, ObjectKey.of(workload)
        assert not await controller.could_hold_elsewhere(key, ())
        assert await controller.room_elsewhere(key, ()) is None
        movable, site = await start_running(fleet, cpu="100m")
        key = ObjectKey.of(await fleet.manager.workload_of(movable))
        assert await controller.room_elsewhere(key, ()) not in (None, site.name)

    [result] = await anyio.to_thread.run_sync(simulation.run)
    assert result.placement.cluster == equipped.name
    others = LiveDestinations(fleet.manager.link.rest_config, options.configuration, equipped.name)
    assert f"{empty.name}: lacks PersistentVolumeClaim" in await others.why_none(
        DrainedJob(Workload(workload), fleet.check, job)
    )


async def test_a_job_whose_volume_is_on_no_worker_names_it_and_starts_once_it_is(
    fleet, monkeypatch
):
    monkeypatch.setattr(unplaceable, "AFTER_FILTERS", 0.3)
    monkeypatch.setattr(need_cache, "RECHECK_AFTER", 0.2)
    _, site = fleet.workers.values()
    lacks = f"lacks PersistentVolumeClaim {fleet.namespace}/data"
    async with dispatching(fleet, JOBS_ONLY):
        job = await submit(fleet, claim="data")
        await fleet.manager.workload_of(
            job, lambda found: Workload(found).attempt and not Workload(found).has_quota
        )

        assert lacks in await event_on(fleet, job, "Unplaceable")
        adapters, name = AdapterRegistry([BatchJob()]), ObjectKey.of(job).name
        explained = await explain_job(fleet.manager.client, adapters, fleet.namespace, name)
        assert lacks in explained.parts[0][0].message
        assert [writes_to(each) for each in fleet.workers.values()] == [[], []]

        await make_claim(site, "data")
        assert await running_on(fleet, job) is site


async def test_a_volume_that_goes_while_the_mirror_waits_keeps_the_job_off_that_worker(
    make_fleet, monkeypatch
):
    monkeypatch.setattr(need_cache, "FRESH_FOR", 0)
    monkeypatch.setattr(retries, "MESSAGE_INTERVAL_SECONDS", 0)
    fleet = await make_fleet(Worker("worker1", cpu="1"))
    [site] = fleet.workers.values()
    claim = await make_claim(site, "data")
    async with dispatching(fleet, JOBS_ONLY):
        running = await submit(fleet, claim="data", cpu="1")
        await running_on(fleet, running)
        waiting = await submit(fleet, claim="data")
        await site.wait_for(api.WORKLOADS, await fleet.manager.workload_of(waiting))

        await site.client.delete(PERSISTENT_VOLUME_CLAIMS, claim)
        await completes(fleet, site, running)

        await check_saying(fleet, waiting, "No eligible cluster: lacks PersistentVolumeClaim")
        assert not await site.find(JOBS, waiting)


async def test_what_could_be_sent_is_a_need_until_it_will_be(make_fleet, monkeypatch):
    monkeypatch.setattr(retries, "MESSAGE_INTERVAL_SECONDS", 0)
    fleet = await make_fleet(Worker("worker1"))
    await fleet.manager.apply(new(SERVICE_ACCOUNTS, "trainer", fleet.namespace))
    opt_in = {names.PROPAGATE: "true"}
    async with dispatching(fleet, JOBS_ONLY, with_dependencies(service_accounts="OptIn")):
        job = await submit(
            fleet,
            annotations=opt_in,
            env_from=[{"configMapRef": {"name": "late"}}],
            serviceAccountName="trainer",
        )
        late = f"ConfigMap {fleet.namespace}/late"
        await check_saying(fleet, job, f"lacks ServiceAccount {fleet.namespace}/trainer, {late}")

        patch = {"metadata": {"annotations": opt_in}}
        await fleet.manager.client.patch(NAMESPACES, ObjectKey("", fleet.namespace), patch)
        await check_saying(fleet, job, f"lacks {late}")

        await fleet.manager.apply(new(CONFIG_MAPS, "late", fleet.namespace))
        await fleet.worker_of(job)


async def test_no_content_is_read_and_a_late_answer_counts_as_none(make_fleet, monkeypatch):
    fleet = await make_fleet(Worker("worker1"))
    [site] = fleet.workers.values()
    need = Need.of("Secret", fleet.namespace, "key")
    await site.apply(new(SECRETS, "key", fleet.namespace, stringData={"password": "hunter2"}))
    async with Client(site.link.rest_config) as client:
        assert (await client.get_metadata(*need)).keys() == {"apiVersion", "kind", "metadata"}
        assert await presence.presence_of(need, client) is Presence.PRESENT

        monkeypatch.setattr(presence, "ANSWER_WITHIN_SECONDS", 0.05)
        site.link.hang()
        assert await presence.presence_of(need, client) is Presence.UNKNOWN


async def test_an_earlier_role_still_gets_jobs_and_a_plain_one_costs_no_more(make_fleet):
    fleet = await make_fleet(Worker("worker1"))
    [site] = fleet.workers.values()
    await set_secret(fleet, site, (await worker_access(site, EARLIER_ROLE)).kubeconfig)
    async with dispatching(fleet, JOBS_ONLY, with_placement(spill_after="5m")):
        await cluster_becomes(fleet, site, "Active")
        await eventually(lambda: site.link.open_watches, lambda count: count == 8)
        assert [r for r in site.link.requests if r.status == 403] == []
        for each in fleet.sites:
            each.link.requests.clear()

        await start_running(fleet, cpu="100m")

        # The figures are those of the dispatcher that had that role.
        assert requests_to(site) == {("POST", "workloads"): 1, ("POST", "jobs"): 1}
        # The worker's identity is read after each watch opens, perhaps only now.
        others = [r for r in site.link.requests if not (r.is_watch or "kube-system" in r.path)]
        assert len(others) == 2
        on_manager = requests_to(fleet.manager)
        assert on_manager.pop(("PATCH", "workloads")) == 3
        assert on_manager.pop(("POST", "events"), 0) <= 3
        assert on_manager.keys() == {("PATCH", "jobs")}, "one for each status of the copy"

        for job in [await submit(fleet, claim=f"data{number}") for number in range(3)]:
            assert await fleet.worker_of(job) is site
        assert lookups_on(site) == [("persistentvolumeclaims", 403)]

    settings = Options.of([with_config(config_file(fleet))]).configuration
    others = LiveDestinations(fleet.manager.link.rest_config, settings, "another")
    drained = DrainedJob(Workload(await fleet.manager.workload_of(job)), fleet.check, job)
    assert f"{site.name} hides what the job needs" in await others.why_none(drained)
