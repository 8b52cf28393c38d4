"""ConfigMaps and Secrets that travel with their jobs."""

from base64 import b64encode

import pytest
from structlog.testing import capture_logs

from dispatcher import with_adapters, with_dependencies, with_kubeconfig
from dispatcher.controllers.dependencies.rules import SENT_BY
from dispatcher.kube.meta import LAST_APPLIED, uid_of
from dispatcher.kube.resources import CONFIG_MAPS, JOBS, SECRETS, Key
from dispatcher.kueue import names
from dispatcher.sandbox.manifests import FOREVER
from dispatcher.sandbox.resources import new, resource_of
from dispatcher_adapters import BatchJob
from tests.support.dispatchers import dispatching, kubeconfig_file
from tests.support.fleet import Worker
from tests.support.outcomes import check_saying, completes, running_on
from tests.support.roles import identity, restrict_workers
from tests.support.waiting import eventually

OPT_IN = {names.PROPAGATE: "true"}
JOBS_ONLY = with_adapters(BatchJob())
WITH_SECRETS = with_dependencies(secrets="OptIn")
PASSWORD = b64encode(b"hunter2").decode()


@pytest.fixture
async def lone(make_fleet):
    fleet = await make_fleet(Worker("worker1"))
    return fleet, fleet.workers["worker1"]


def config_map(fleet, name, value="1", **fields):
    return new(CONFIG_MAPS, name, fleet.namespace, data={"key": value}, **fields)


def secret(fleet, name, **fields):
    return new(SECRETS, name, fleet.namespace, data={"key": PASSWORD}, **fields)


async def submit(fleet, *objects, annotations=OPT_IN):
    """A Job that has those objects in its environment."""
    job = fleet.manager.job(seconds=FOREVER, annotations=annotations)
    fields = {"ConfigMap": "configMapRef", "Secret": "secretRef"}
    job["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [
        {fields[obj["kind"]]: {"name": Key.of(obj).name}} for obj in objects
    ]
    return await fleet.manager.client.create(JOBS, job)


async def start(fleet, *objects, **options):
    job = await submit(fleet, *objects, **options)
    await running_on(fleet, job)
    return job


async def delete(site, obj):
    await site.client.delete(resource_of(obj), await site.find(resource_of(obj), obj))


async def comes_to_hold(site, obj, value):
    __tracebackhide__ = True
    return await site.wait_for(CONFIG_MAPS, obj, lambda found: found["data"] == {"key": value})


def writes_to(site):
    return [(r.method, r.path.split("/namespaces/")[1].split("/")[1]) for r in writes(site)]


def writes(site):
    return [request for request in site.link.requests if request.is_write]


async def test_they_arrive_before_the_copy_are_shared_and_go_with_the_last_job(lone):
    fleet, site = lone
    shared, private = config_map(fleet, "shared"), secret(fleet, "private")
    private["metadata"]["annotations"] = {LAST_APPLIED: PASSWORD}
    await fleet.manager.apply(shared, private)
    async with dispatching(fleet, JOBS_ONLY, WITH_SECRETS):
        first = await start(fleet, shared, private)
        second = await start(fleet, shared)

        posts = ["workloads", "configmaps", "secrets", "jobs", "workloads", "jobs"]
        assert writes_to(site) == [("POST", each) for each in posts]
        sent = await site.find(SECRETS, private)
        assert sent["data"] == private["data"]
        assert PASSWORD not in repr(sent["metadata"])
        replica = await site.find(CONFIG_MAPS, shared)

        await completes(fleet, site, first)

        await site.wait_until_gone(SECRETS, private)

    async with dispatching(fleet, JOBS_ONLY, WITH_SECRETS):
        await fleet.manager.apply(config_map(fleet, "shared", "2"))
        assert uid_of(await comes_to_hold(site, shared, "2")) == uid_of(replica)

        await delete(fleet.manager, second)

        await site.wait_until_gone(CONFIG_MAPS, shared)


async def test_a_replica_follows_its_source_through_its_whole_life(lone):
    fleet, site = lone
    late = config_map(fleet, "late", immutable=True)
    async with dispatching(fleet, JOBS_ONLY, with_dependencies(config_maps="Always")):
        await start(fleet, late, annotations={})

        await fleet.manager.apply(late)
        assert (await comes_to_hold(site, late, "1"))["immutable"]

        await delete(site, late)
        await comes_to_hold(site, late, "1")

    await delete(fleet.manager, late)
    await fleet.manager.apply(config_map(fleet, "late", "2"))
    async with dispatching(fleet, JOBS_ONLY, with_dependencies(config_maps="Always")):
        await comes_to_hold(site, late, "2")

        await delete(fleet.manager, late)

        await site.wait_until_gone(CONFIG_MAPS, late)


async def test_what_is_not_ours_stays_as_it_is_and_a_token_stays_at_home(lone):
    fleet, site = lone
    own, theirs, plain = (config_map(fleet, name) for name in ("own", "theirs", "plain"))
    token = secret(fleet, "token", type="kubernetes.io/service-account-token")
    token["metadata"]["annotations"] = {"kubernetes.io/service-account.name": "robot"}
    await fleet.manager.apply(own, theirs, plain, token)
    already_there = [config_map(fleet, name, "the worker's") for name in ("own", "theirs")]
    already_there[1]["metadata"]["labels"] = {SENT_BY: "another-dispatcher"}
    await site.apply(*already_there)
    async with dispatching(fleet, JOBS_ONLY, WITH_SECRETS):
        job = await start(fleet, own, theirs, token, plain)

        await completes(fleet, site, job)

        await site.wait_until_gone(CONFIG_MAPS, plain)
    assert [each for each in writes_to(site) if each[1] not in ("workloads", "jobs")] == [
        ("POST", "configmaps"),
        ("DELETE", "configmaps"),
    ]
    for each in already_there:
        assert (await site.find(CONFIG_MAPS, each))["data"] == each["data"]


async def test_a_worker_that_refuses_a_secret_is_avoided_and_its_words_are_not_repeated(fleet):
    refusing, other = fleet.workers.values()
    refusing.link.fail(422, matching=lambda r: r.is_write and r.path.endswith("/secrets"))
    settings, private = config_map(fleet, "settings"), secret(fleet, "private")
    await fleet.manager.apply(settings, private)
    annotations = OPT_IN | {names.PREFERRED_CLUSTERS: refusing.name}
    with capture_logs() as logs:
        async with dispatching(fleet, JOBS_ONLY, WITH_SECRETS):
            job = await submit(fleet, settings, private, annotations=annotations)

            assert await running_on(fleet, job) is other
            await eventually(lambda: ("DELETE", "configmaps") in writes_to(refusing))

    written = repr([logs, [request.body for request in fleet.manager.link.requests]])
    assert f"it refused Secret {fleet.namespace}/private: the server answered HTTP 422" in written
    assert "the link made this up" not in written
    assert PASSWORD not in written
    assert ("POST", "jobs") not in writes_to(refusing)


@pytest.mark.parametrize("lacking", ["on the manager", "there"])
async def test_without_permission_only_a_job_that_opts_in_waits_and_it_is_told_why(lone, lacking):
    fleet, site = lone
    settings = config_map(fleet, "settings")
    await fleet.manager.apply(settings)
    options = [JOBS_ONLY]
    if lacking == "there":
        await restrict_workers(fleet, without=("configmaps",))
    else:
        role = await identity(fleet.manager, without=("configmaps",))
        options.append(with_kubeconfig(kubeconfig_file(fleet, role)))
    async with dispatching(fleet, *options):
        await start(fleet, settings, annotations={})
        assert writes_to(site) == [("POST", "workloads"), ("POST", "jobs")]

        job = await submit(fleet, settings)

        await check_saying(fleet, job, f"{lacking} needs get, list", "on configmaps")
        assert not await site.find(JOBS, job)
