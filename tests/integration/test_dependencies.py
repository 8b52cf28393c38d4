"""ConfigMaps and Secrets that travel with their jobs."""

from base64 import b64encode

import pytest
from structlog.testing import capture_logs

from dispatcher import with_adapters, with_dependencies, with_kubeconfig
from dispatcher.controllers.dependencies import controller
from dispatcher.kube.meta import LAST_APPLIED, annotations_of, uid_of
from dispatcher.kube.resources import CONFIG_MAPS, JOBS, SECRETS, SERVICE_ACCOUNTS, ObjectKey
from dispatcher.kueue import names
from dispatcher.kueue.names import SENT_BY, SOURCE_VERSION
from dispatcher.sandbox.manifests import FOREVER
from dispatcher.sandbox.resources import new, resource_of
from dispatcher.settings.configuration import DEFAULT_ORIGIN
from dispatcher_adapters import BatchJob
from tests.support.dispatchers import dispatching, kubeconfig_file
from tests.support.fleet import Worker
from tests.support.outcomes import check_saying, completes, event_on, rejection_of, running_on
from tests.support.roles import identity, restrict_workers
from tests.support.waiting import eventually

OPT_IN = {names.PROPAGATE: "true"}
CONSENT = OPT_IN | {names.USE_EXISTING: "true"}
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


async def submit(fleet, *objects, annotations=OPT_IN, optional=False):
    """A Job that has those objects in its environment."""
    job = fleet.manager.job(seconds=FOREVER, annotations=annotations)
    fields = {"ConfigMap": "configMapRef", "Secret": "secretRef"}
    job["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [
        {fields[obj["kind"]]: {"name": ObjectKey.of(obj).name, "optional": optional}}
        for obj in objects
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


async def warned(fleet, job, *words):
    __tracebackhide__ = True
    note = await event_on(fleet, job, "DependencyNotSent")
    assert all(word in note for word in words), note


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
        sent_one = await site.find(CONFIG_MAPS, shared)

        await completes(fleet, site, first)

        await site.wait_until_gone(SECRETS, private)
        assert await site.find(JOBS, first), "a finished copy is retained, but not its Secret"

    async with dispatching(fleet, JOBS_ONLY, WITH_SECRETS):
        await fleet.manager.apply(config_map(fleet, "shared", "2"))
        assert uid_of(await comes_to_hold(site, shared, "2")) == uid_of(sent_one)

        await delete(fleet.manager, second)

        await site.wait_until_gone(CONFIG_MAPS, shared)


async def test_a_sent_dependency_follows_its_source_through_its_whole_life(lone):
    fleet, site = lone
    late = config_map(fleet, "late", immutable=True)
    async with dispatching(fleet, JOBS_ONLY, with_dependencies(config_maps="Always")):
        await start(fleet, late, annotations={}, optional=True)

        await fleet.manager.apply(late)
        assert (await comes_to_hold(site, late, "1"))["immutable"]

        await delete(site, late)
        await comes_to_hold(site, late, "1")

    await delete(fleet.manager, late)
    await fleet.manager.apply(config_map(fleet, "late", "2"))
    async with dispatching(fleet, JOBS_ONLY, with_dependencies(config_maps="Always")):
        await comes_to_hold(site, late, "2")

        await site.client.patch(CONFIG_MAPS, ObjectKey.of(late), {"data": {"key": "edited there"}})
        await comes_to_hold(site, late, "2")

        await delete(fleet.manager, late)

        await site.wait_until_gone(CONFIG_MAPS, late)


async def test_what_is_not_ours_stays_as_it_is_and_a_token_stays_at_home(lone):
    fleet, site = lone
    own, theirs, plain = (config_map(fleet, name) for name in ("own", "theirs", "plain"))
    token = secret(fleet, "token", type="kubernetes.io/service-account-token")
    token["metadata"]["annotations"] = {"kubernetes.io/service-account.name": "robot"}
    robot = new(SERVICE_ACCOUNTS, "robot", fleet.namespace)  # or Kubernetes deletes the token
    await fleet.manager.apply(own, theirs, plain, robot, token)
    already_there = [config_map(fleet, name, "the worker's") for name in ("own", "theirs")]
    already_there[1]["metadata"]["labels"] = {SENT_BY: "another-dispatcher"}
    await site.apply(*already_there)
    async with dispatching(fleet, JOBS_ONLY, WITH_SECRETS):
        job = await start(fleet, own, theirs, token, plain, annotations=CONSENT, optional=True)
        await warned(fleet, job, "Not sent", f"Secret {fleet.namespace}/token")

        await completes(fleet, site, job)

        await site.wait_until_gone(CONFIG_MAPS, plain)
    assert [each for each in writes_to(site) if each[1] not in ("workloads", "jobs")] == [
        ("POST", "configmaps"),
        ("DELETE", "configmaps"),
    ]
    for each in already_there:
        assert (await site.find(CONFIG_MAPS, each))["data"] == each["data"]


async def test_a_job_never_runs_with_a_namesake_that_has_other_data(fleet):
    clashing, other = fleet.workers.values()
    settings, private = config_map(fleet, "settings"), secret(fleet, "private")
    theirs = b64encode(b"the worker's").decode()
    await fleet.manager.apply(settings, private)
    await clashing.apply(config_map(fleet, "settings", "the worker's"))
    for site in clashing, other:
        await site.apply(private | {"data": {"key": theirs}})
    with capture_logs() as logs:
        async with dispatching(fleet, JOBS_ONLY, WITH_SECRETS):
            preference = OPT_IN | {names.PREFERRED_CLUSTERS: clashing.name}
            moved = await submit(fleet, settings, annotations=preference)
            waiting = await submit(fleet, private)

            assert await running_on(fleet, moved) is other
            await comes_to_hold(other, settings, "1")
            why = f"its own Secret {fleet.namespace}/private, with other data"
            await check_saying(fleet, waiting, why, names.USE_EXISTING)

    assert writes_to(clashing) == [], "it gave no quota"
    assert not await other.find(JOBS, waiting)
    written = repr([logs, [request.body for request in fleet.manager.link.requests]])
    assert PASSWORD not in written
    assert theirs not in written


async def test_a_namesake_with_equal_data_serves_until_it_goes(lone, monkeypatch):
    fleet, site = lone
    monkeypatch.setattr(controller, "RECHECK_SECONDS", 0.2)
    settings = config_map(fleet, "settings")
    for each in fleet.manager, site:
        await each.apply(settings)
    async with dispatching(fleet, JOBS_ONLY):
        job = await start(fleet, settings)

        await fleet.manager.apply(config_map(fleet, "settings", "2"))
        await warned(fleet, job, "settings", "now differ")
        assert writes_to(site) == [("POST", "workloads"), ("POST", "jobs")]

        await delete(site, settings)
        await comes_to_hold(site, settings, "2")


async def test_what_another_manager_sent_is_neither_changed_nor_collected(lone):
    fleet, site = lone
    marks = {"marked": {names.MANAGER_UID: "another"}, "unmarked": {}, "unused": {}}
    theirs = [config_map(fleet, name, "theirs") for name in marks]
    for each, mark in zip(theirs, marks.values(), strict=True):
        each["metadata"]["labels"] = {SENT_BY: DEFAULT_ORIGIN}
        each["metadata"]["annotations"] = {SOURCE_VERSION: "its-source/1", **mark}
    await site.apply(*theirs)
    before = [await site.find(CONFIG_MAPS, each) for each in theirs]
    ours = [config_map(fleet, name) for name in ("marked", "unmarked", "plain")]
    await fleet.manager.apply(*ours)
    async with dispatching(fleet, JOBS_ONLY):
        await check_saying(fleet, await submit(fleet, ours[0]), "marked, with other data")
        job = await start(fleet, *ours, annotations=CONSENT)
        sent = await site.find(CONFIG_MAPS, ours[-1])
        assert names.MANAGER_UID in annotations_of(sent)

        await delete(fleet.manager, job)

        await site.wait_until_gone(CONFIG_MAPS, sent)
    assert [await site.find(CONFIG_MAPS, each) for each in theirs] == before


async def test_a_job_is_told_what_is_withheld_and_one_that_asks_too_much_is_rejected(lone):
    fleet, site = lone
    async with dispatching(fleet, JOBS_ONLY):
        await submit(fleet, *(config_map(fleet, f"c{n}") for n in range(200)))

        assert "names 200 ConfigMaps and Secrets" in await rejection_of(fleet)
        assert writes_to(site) == []
        requests = [*site.link.requests, *fleet.manager.link.requests]
        assert not [each for each in requests if "/configmaps/" in each.path]

        await site.apply(secret(fleet, "private"))
        job = await start(fleet, secret(fleet, "private"))

        await warned(fleet, job, "dependencies.secrets is Never", f"{fleet.namespace}/private")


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
        await start(fleet, settings, annotations={}, optional=True)
        assert writes_to(site) == [("POST", "workloads"), ("POST", "jobs")]

        job = await submit(fleet, settings)

        await check_saying(fleet, job, f"{lacking} needs get, list", "on configmaps")
        assert not await site.find(JOBS, job)
