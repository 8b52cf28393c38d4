"""Namespaces, LocalQueues and service accounts that are created on a worker for a job."""

from contextlib import suppress
from copy import copy

import pytest

from dispatcher import with_adapters, with_dependencies, with_quota_automation
from dispatcher.kube.errors import NotFound
from dispatcher.kube.flowcontrol import all_of
from dispatcher.kube.meta import annotations_of, labels_of, uid_of, version_of
from dispatcher.kube.resources import JOBS, NAMESPACES, SERVICE_ACCOUNTS, ObjectKey
from dispatcher.kueue import names
from dispatcher.kueue.api import LOCAL_QUEUES, MULTIKUEUE_CLUSTERS, RESOURCE_FLAVORS
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.manifests import FOREVER, cluster_queue, local_queue
from dispatcher.sandbox.resources import new
from dispatcher.settings.configuration import Configuration
from dispatcher.tools.membership.account import ClusterPair
from dispatcher.tools.membership.changes import Side
from dispatcher.tools.membership.leave import RemoteObjects
from dispatcher.tools.status.model import watch_fleet
from dispatcher_adapters import BatchJob
from tests.integration.test_doctor import consult, install, said
from tests.integration.test_quota_automation import automate, queue_with
from tests.integration.test_simulate import simulate
from tests.support.dispatchers import config_file, dispatching
from tests.support.fleet import Site, Worker
from tests.support.outcomes import check_saying, completes, running_on
from tests.support.roles import built_in_worker_rules, grant_on_workers
from tests.support.waiting import eventually

JOBS_ONLY = with_adapters(BatchJob())
OPT_IN = with_dependencies(namespaces="OptIn")
ENFORCE, WARN, AUDIT = (f"pod-security.kubernetes.io/{m}" for m in ("enforce", "warn", "audit"))


@pytest.fixture
async def add_team(make_fleet):
    """`await add_team(fleet, name)` is that fleet, as seen from a namespace on the manager only."""
    sites = []

    async def add(fleet, name="team", *, opts_in=True, labels=None, queue=None):
        team = copy(fleet)
        team.namespace, team.queue = f"{fleet.name}-{name}", queue or fleet.queue
        team.sites = [Site(s.name, s.cluster, s.link, team.namespace) for s in fleet.sites]
        team.manager, *workers = team.sites
        team.workers = dict(zip(fleet.workers, workers, strict=True))
        for site in team.sites:
            site.queue = team.queue
        sites.extend(team.sites)
        namespace = new(NAMESPACES, team.namespace)
        annotations = {names.PROPAGATE: "true"} if opts_in else {}
        namespace["metadata"] |= {"labels": labels or {}, "annotations": annotations}
        await team.manager.apply(namespace, local_queue(team.queue, team.namespace, fleet.queue))
        return team

    yield add
    await all_of(site.clear() for site in sites)
    for site in sites:
        for queue in await site.list(LOCAL_QUEUES):
            with suppress(NotFound):
                await site.client.delete(LOCAL_QUEUES, queue)


def namespace_of(team):
    return new(NAMESPACES, team.namespace)


def queue_of(team):
    return new(LOCAL_QUEUES, team.queue, team.namespace)


async def relabel(site, labels):
    key = ObjectKey("", site.namespace)
    await site.client.patch(NAMESPACES, key, {"metadata": {"labels": labels}})


def requests_about(site):
    """Those that the dispatcher made there for Namespaces and LocalQueues, apart from its lists."""
    paths = (NAMESPACES.path(), NAMESPACES.path("", site.namespace))
    return [
        (each.method, "Namespace" if each.path in paths else "LocalQueue")
        for each in site.link.requests
        if (each.is_write and each.path == paths[0])
        or each.path == paths[1]
        or each.path.startswith(LOCAL_QUEUES.path(site.namespace))
    ]


async def test_first_jobs_bring_their_namespace_and_queue_to_the_worker_with_room(
    make_fleet, add_team
):
    fleet = await make_fleet(Worker("worker1", cpu="500m"), Worker("worker2"))
    async with dispatching(fleet, JOBS_ONLY, OPT_IN):
        labels = {ENFORCE: "privileged", WARN: "baseline", "istio-injection": "enabled"}
        team = await add_team(fleet, labels=labels)
        small, site = team.workers.values()

        jobs = await all_of(team.submit(seconds=FOREVER) for _ in range(3))

        assert await all_of(running_on(team, job) for job in jobs) == [site] * 3
        assert [Workload(await team.manager.workload_of(job)).attempt for job in jobs] == [0] * 3
        assert labels_of(await site.find(NAMESPACES, namespace_of(team))) == {
            ENFORCE: "privileged",
            WARN: "baseline",
            names.SENT_BY: "multikueue",
            "kubernetes.io/metadata.name": team.namespace,
        }
        assert not await small.find(NAMESPACES, namespace_of(team))
        await running_on(team, await team.submit(seconds=FOREVER))
        assert requests_about(site) == [("POST", "Namespace"), ("POST", "LocalQueue")]

        await relabel(site, {AUDIT: "restricted"})
        await relabel(team.manager, {ENFORCE: "baseline", WARN: None})

        tightened = await site.wait_for(
            NAMESPACES, namespace_of(team), lambda found: labels_of(found)[ENFORCE] == "baseline"
        )
        assert WARN not in labels_of(tightened)
        assert labels_of(tightened)[AUDIT] == "restricted", "the worker's own label stays"


async def test_a_sent_queue_is_restored_replaced_and_removed(make_fleet, add_team):
    fleet = await make_fleet(Worker("worker1", cpu="1"))
    team, other = await add_team(fleet), f"{fleet.name}-other"
    [site] = team.workers.values()
    for each, checks in (fleet.manager, [fleet.check]), (fleet.workers["worker1"], []):
        quota = {"cpu": "4", "memory": "4Gi"}
        await each.apply(new(RESOURCE_FLAVORS, other), cluster_queue(other, quota, checks))
    async with dispatching(fleet, JOBS_ONLY, OPT_IN):
        first = await team.submit(seconds=FOREVER)
        await running_on(team, first)
        sent = await site.find(LOCAL_QUEUES, queue_of(team))

        await site.client.delete(LOCAL_QUEUES, sent)

        await site.wait_for(LOCAL_QUEUES, sent, lambda found: uid_of(found) != uid_of(sent))

        await team.manager.client.delete(LOCAL_QUEUES, await team.manager.find(LOCAL_QUEUES, sent))
        await team.manager.apply(local_queue(team.queue, team.namespace, other))
        second = await team.submit(seconds=FOREVER)

        await check_saying(team, second, f"leads to ClusterQueue {fleet.queue} until its jobs")
        await completes(team, site, first)
        await running_on(team, second)
        assert (await site.find(LOCAL_QUEUES, sent))["spec"]["clusterQueue"] == other

        await team.manager.client.delete(JOBS, second)
        await team.manager.client.delete(LOCAL_QUEUES, await team.manager.find(LOCAL_QUEUES, sent))

        await site.wait_until_gone(LOCAL_QUEUES, sent)
        assert (
            "deletionTimestamp" not in (await site.find(NAMESPACES, namespace_of(team)))["metadata"]
        )


async def test_a_worker_that_may_not_have_them_gets_nothing_and_the_job_says_why(
    make_fleet, add_team
):
    fleet = await make_fleet(Worker("worker1"))
    silent = await add_team(fleet, "silent", opts_in=False)
    capturing = await add_team(fleet, "own", queue="default", labels={ENFORCE: "baseline"})
    excluded = await add_team(fleet, "excluded")
    site = fleet.workers["worker1"]
    await site.apply(namespace_of(capturing))
    own = await site.find(NAMESPACES, namespace_of(capturing))
    rule = {
        "key": "kubernetes.io/metadata.name",
        "operator": "NotIn",
        "values": [excluded.namespace],
    }
    await site.set_queue(namespaceSelector={"matchExpressions": [rule]})
    reasons = {
        silent: f"no LocalQueue {silent.namespace}/",
        capturing: "would take all the jobs of a namespace that is the worker's own",
        excluded: f"ClusterQueue {fleet.queue} excludes a new namespace {excluded.namespace}",
    }
    async with dispatching(fleet, JOBS_ONLY, OPT_IN):
        jobs = {team: await team.submit(seconds=FOREVER) for team in reasons}

        for team, reason in reasons.items():
            await check_saying(team, jobs[team], reason)
        assert not [each for each in site.link.requests if each.is_write]

        opt_in = {"metadata": {"annotations": {names.PROPAGATE: "true"}}}
        await fleet.manager.client.patch(NAMESPACES, ObjectKey("", silent.namespace), opt_in)

        await running_on(silent, jobs[silent])
        assert version_of(await site.find(NAMESPACES, own)) == version_of(own)


async def test_a_worker_with_an_older_role_is_passed_over_and_gets_other_jobs(make_fleet, add_team):
    fleet = await make_fleet(Worker("worker1"))
    team = await add_team(fleet)
    async with dispatching(fleet, JOBS_ONLY, OPT_IN):
        await grant_on_workers(fleet, built_in_worker_rules())
        requests = fleet.workers["worker1"].link.requests
        await eventually(lambda: (NAMESPACES.path(), 403) in [(r.path, r.status) for r in requests])

        await check_saying(team, await team.submit(), "dispatcher join --all")
        await running_on(fleet, await fleet.submit(seconds=FOREVER))


async def cpus_in_status(team, site, **settings):
    configuration = Configuration.model_validate({"namespace": team.secrets_namespace, **settings})
    async with watch_fleet(team.manager.client, configuration, team.namespace) as model:
        [quota] = (each.quota for each in model.workers() if each.name == site.name)
    return quota["cpu"].capacity if quota else None


async def test_tools_and_quota_see_a_worker_as_it_will_be_and_a_fence_holds(make_fleet, add_team):
    inside = Worker("worker2", cpu="3", labels={"region": "eu"})
    fleet = await make_fleet(Worker("worker1"), inside, controller_name="tests.example/sent")
    team = await add_team(fleet, labels={ENFORCE: "privileged"})
    outside, site = team.workers.values()
    fence = {"metadata": {"annotations": {names.CLUSTER_SELECTOR: "region=eu"}}}
    await fleet.manager.client.patch(NAMESPACES, ObjectKey("", team.namespace), fence)
    unused = await fleet.manager.find(LOCAL_QUEUES, queue_of(fleet))
    await fleet.manager.client.delete(LOCAL_QUEUES, unused)
    await automate(fleet)
    settings = {"dependencies": {"namespaces": "OptIn"}}
    await install(fleet, **settings)
    async with dispatching(fleet, JOBS_ONLY, OPT_IN, with_quota_automation()):
        await queue_with(fleet, "3")
        config = config_file(fleet, **settings)
        [foretold] = await simulate(fleet, [team.manager.job()], "--config", config)
        assert foretold["placement"]["cluster"] == site.name
        assert said(await consult(fleet), "queues", site.name) == ""
        assert await cpus_in_status(team, site, **settings) == 3
        assert await cpus_in_status(team, site) is None

        await fleet.workers["worker2"].set_queue(namespaceSelector={"matchLabels": {"a": "b"}})
        assert "excludes a new namespace" in said(await consult(fleet), "queues", site.name)
        await fleet.workers["worker2"].set_queue(namespaceSelector={"matchLabels": None})

        assert await running_on(team, await team.submit(seconds=FOREVER)) is site
    assert not [r for r in outside.link.requests if team.namespace in f"{r.path} {r.body}"]

    assert await removed_by_leave(fleet, site) == ["Workload", "Job", "LocalQueue"]


async def removed_by_leave(fleet, site):
    manager, worker = Side("manager", fleet.manager.client), Side("worker", site.client)
    cluster = await fleet.manager.find(MULTIKUEUE_CLUSTERS, new(MULTIKUEUE_CLUSTERS, site.name))
    pair = await ClusterPair.of(site.name, manager, worker, cluster)
    return [each.resource.kind for each in await RemoteObjects.of(pair, []).removal(worker, [JOBS])]


async def test_a_sent_account_stays_for_other_jobs_but_keeps_no_deleted_worker(make_fleet):
    fleet = await make_fleet(Worker("worker1"))
    manager, site = fleet.manager, fleet.workers["worker1"]
    account, job = new(SERVICE_ACCOUNTS, "trainer", fleet.namespace), manager.job(seconds=FOREVER)
    job["spec"]["template"]["spec"]["serviceAccountName"] = "trainer"
    await manager.apply(account)

    async with dispatching(fleet, JOBS_ONLY, with_dependencies(service_accounts="Always")):
        [job] = await manager.create(job)
        await running_on(fleet, job)
        cluster = await manager.wait_for(
            MULTIKUEUE_CLUSTERS,
            new(MULTIKUEUE_CLUSTERS, site.name),
            lambda found: found["metadata"].get("finalizers"),
        )
        assert await removed_by_leave(fleet, site) == ["Workload", "Job", "ServiceAccount"]
        await site.workload_of(await site.submit("another", seconds=FOREVER))
        assert await removed_by_leave(fleet, site) == ["Workload", "Job"]

        await manager.client.delete(MULTIKUEUE_CLUSTERS, cluster)
        await completes(fleet, site, job)

        await manager.wait_until_gone(MULTIKUEUE_CLUSTERS, cluster)
        await site.client.delete(SERVICE_ACCOUNTS, await site.find(SERVICE_ACCOUNTS, account))


async def test_an_account_is_sent_bare_and_stays_until_its_original_goes(make_fleet, add_team):
    fleet = await make_fleet(Worker("worker1"))
    team = await add_team(fleet)
    [site] = team.workers.values()
    content = {"automountServiceAccountToken": False, "imagePullSecrets": [{"name": "registry"}]}
    trainer = new(SERVICE_ACCOUNTS, "trainer", team.namespace, secrets=[{"name": "t"}], **content)
    trainer["metadata"] |= {"annotations": {"iam.example/role": "admin"}, "labels": {"a": "b"}}
    reader = new(SERVICE_ACCOUNTS, "reader", team.namespace)
    await team.manager.apply(trainer, {**reader, **content})

    async def start_as(account):
        job = team.manager.job(seconds=FOREVER)
        job["spec"]["template"]["spec"]["serviceAccountName"] = ObjectKey.of(account).name
        job = await team.manager.client.create(JOBS, job)
        await running_on(team, job)
        return job

    both = with_dependencies(namespaces="OptIn", service_accounts="OptIn")
    async with dispatching(fleet, JOBS_ONLY, both):
        first = await start_as(trainer)

        sent = await site.find(SERVICE_ACCOUNTS, trainer)
        assert {k: sent[k] for k in sent.keys() - {"apiVersion", "kind", "metadata"}} == content
        assert labels_of(sent) == {names.SENT_BY: "multikueue"}
        assert all(key.startswith(names.PREFIX) for key in annotations_of(sent))

        await team.manager.client.delete(JOBS, first)
        await site.wait_until_gone(JOBS, first)
        await site.apply(reader)
        own = await site.find(SERVICE_ACCOUNTS, reader)
        await start_as(reader)

        assert await site.find(SERVICE_ACCOUNTS, reader) == own
        assert await site.find(SERVICE_ACCOUNTS, trainer) == sent

        original = await team.manager.find(SERVICE_ACCOUNTS, trainer)
        await team.manager.client.delete(SERVICE_ACCOUNTS, original)

        await site.wait_until_gone(SERVICE_ACCOUNTS, trainer)
