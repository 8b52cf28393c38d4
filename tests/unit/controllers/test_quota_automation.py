"""Quota automation's rule, and what wakes its controller. Its writes are tested on real servers."""

from itertools import count
from types import SimpleNamespace

import anyio
import pytest

from dispatcher.controllers import quota_automation
from dispatcher.controllers.quota_automation import RouteQueues, quota_update
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.routes import Route, Routes
from dispatcher.kube.errors import Unreachable
from dispatcher.kube.resources import ObjectKey
from dispatcher.kube.signal import Signal
from dispatcher.kueue import api, names
from dispatcher.kueue.queues import cluster_queues_behind
from dispatcher.settings.configuration import Configuration
from tests.unit.placement.objects import local_queue, resource_group, with_effective_quota

AUTOMATED = Route(automates_quota=True)
OURS = [ObjectKey("team", "queue"), ObjectKey("team", "other")]
_uids = count()


def queue(*groups, name="main"):
    return {"metadata": {"name": name, "uid": next(_uids)}, "spec": {"resourceGroups": [*groups]}}


def simple(**quota):
    return queue(resource_group({"default": quota}))


def worker(*cluster_queues, **leads_to):
    local = [local_queue(name, to) for name, to in (leads_to or {"queue": "main"}).items()]
    caches = ({ObjectKey.of(q): q for q in each} for each in (local, cluster_queues))
    return cluster_queues_behind(*caches, OURS)


def update_for(manager, *workers, **others):
    known = {f"w{number}": each for number, each in enumerate(workers)}
    return quota_update(manager, AUTOMATED, RouteQueues(known, **others))


def resources_in(update):
    return update.resource_groups[0]["flavors"][0]["resources"]


def quota_in(update):
    return {each["name"]: each["nominalQuota"] for each in resources_in(update)}


def test_flavors_and_workers_add_up_and_what_none_has_is_zero():
    two_flavors = queue(resource_group({"spot": {"cpu": 1000}, "reserved": {"cpu": 20}}))

    update = update_for(simple(cpu=1, gpu=8), worker(two_flavors), worker(simple(cpu=4)))

    assert (update.reason, quota_in(update)) == ("QuotaAutomated", {"cpu": "1024", "gpu": "0"})


@pytest.mark.parametrize(
    ("amounts", "total"),
    [
        (["0.1", "0.2"], "300m"),
        (["1Gi", "1536Mi"], "2560Mi"),
        (["1G", "1Gi"], "2073741824"),
        (["8Pi", "1"], "9007199254740993"),
    ],
)
def test_sums_are_exact(amounts, total):
    update = update_for(simple(memory=0), *(worker(simple(memory=each)) for each in amounts))

    assert quota_in(update) == {"memory": total}


def test_only_queues_behind_our_local_queues_count_and_each_once():
    foreign_objects = queue(resource_group({"default": {"gpu": 9}}), name="outsiders")
    both = worker(simple(cpu=4), foreign_objects, queue="main", other="main", theirs="outsiders")
    dangling = worker(simple(cpu=100), queue="missing")

    assert quota_in(update_for(simple(cpu=1), both, both, dangling)) == {"cpu": "4"}


def test_another_spelling_of_the_same_amount_is_no_change():
    update = update_for(simple(cpu="4000m", memory="1024Mi"), worker(simple(cpu=4, memory="1Gi")))

    assert (update.reason, update.resource_groups) == ("QuotaAutomated", None)


def test_while_a_worker_is_unknown_the_quota_rises_but_never_falls():
    manager = simple(cpu=10, gpu=1)

    update = update_for(manager, worker(simple(cpu=4, gpu=2)), unknown=["hidden"])

    assert quota_in(update) == {"cpu": 10, "gpu": "2"}
    assert "cannot be read on: hidden" in update.message
    assert update_for(manager, unknown=["hidden"]).resource_groups is None


def test_a_worker_with_a_malformed_quota_is_unknown():
    update = update_for(simple(cpu=10), worker(simple(cpu="lots")), worker(simple(cpu=4)))

    assert update.resource_groups is None
    assert "cannot be read on: w0" in update.message


def test_a_lost_worker_counts_for_nothing():
    update = update_for(simple(cpu=10), worker(simple(cpu=4)), lost=["gone"])

    assert quota_in(update) == {"cpu": "4"}
    assert "not counted: gone" in update.message


@pytest.mark.parametrize(("total", "lending"), [(8, 6), (4, "4")])
def test_limits_stay_but_no_more_is_lent_than_there_is(total, lending):
    manager = queue(resource_group({"default": {"cpu": 10}}, borrowingLimit=3, lendingLimit=6))

    [cpu] = resources_in(update_for(manager, worker(simple(cpu=total))))

    assert (cpu["borrowingLimit"], cpu["lendingLimit"]) == (3, lending)


@pytest.mark.parametrize(
    ("manager", "route", "reason", "words"),
    [
        (simple(cpu=1), Route(), "NotRequested", "not Automated"),
        (simple(cpu=1), Route(problem="no such config"), "UnsupportedConfiguration", "no such"),
        (queue(), AUTOMATED, "UnsupportedConfiguration", "one flavor"),
        (
            queue(resource_group({"a": {"cpu": 1}, "b": {"cpu": 1}})),
            AUTOMATED,
            "UnsupportedConfiguration",
            "one flavor",
        ),
        (simple(memory=1), AUTOMATED, "UnsupportedConfiguration", "lacks: cpu"),
    ],
)
def test_the_quota_is_left_alone_with_the_cause(manager, route, reason, words):
    update = quota_update(manager, route, RouteQueues({"a": worker(simple(cpu=4))}))

    assert (update.reason, update.resource_groups) == (reason, None)
    assert words in update.message


def test_a_workers_effective_quota_counts_in_place_of_its_spec():
    lowered, emptied = (
        with_effective_quota(simple(cpu=9), cpu=2),
        with_effective_quota(simple(cpu=9)),
    )

    update = update_for(simple(cpu=1), worker(lowered), worker(emptied), worker(simple(cpu=4)))

    assert quota_in(update) == {"cpu": "6"}


def test_it_says_so_if_the_managers_effective_quota_overrides_the_sum():
    update = update_for(with_effective_quota(simple(cpu=1), cpu=2), worker(simple(cpu=4)))

    assert quota_in(update) == {"cpu": "4"}
    assert "status.effectiveQuotas" in update.message


def queue_at(generation=1, pending=0):
    metadata = {"name": "q", "uid": "q", "generation": generation}
    metadata["resourceVersion"] = str(1000 * generation + pending)
    return {"metadata": metadata, "spec": {}, "status": {"pendingWorkloads": pending}}


async def test_counters_wake_nothing_and_a_burst_of_edits_wakes_it_once(monkeypatch):
    monkeypatch.setattr(quota_automation, "BATCH_SECONDS", 0)
    configuration, reconciled = Configuration(), []
    manager = ManagerCluster(None, configuration, adapters=())
    manager.cluster_queues.cache.record(queue_at())
    fleet = SimpleNamespace(capacity_changed=Signal(), worker_changed=Signal())
    routes = SimpleNamespace(
        changed=Signal(), namespace_changed=Signal(), of_queue=reconciled.append
    )

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(
            quota_automation.QuotaController(manager, fleet, routes, configuration).run
        )
        await anyio.wait_all_tasks_blocked()
        assert len(reconciled) == 1

        for pending in range(1, 100):
            manager.cluster_queues.cache.record(queue_at(pending=pending))
            fleet.capacity_changed.emit(
                "a", api.CLUSTER_QUEUES, queue_at(), queue_at(pending=pending)
            )
        await anyio.wait_all_tasks_blocked()
        assert len(reconciled) == 1

        for generation in range(2, 100):
            fleet.capacity_changed.emit("a", api.CLUSTER_QUEUES, queue_at(), queue_at(generation))
        await anyio.wait_all_tasks_blocked()
        assert len(reconciled) == 2

        orchestrated = with_effective_quota(queue_at(), cpu=1)
        fleet.capacity_changed.emit("a", api.CLUSTER_QUEUES, queue_at(), orchestrated)
        await anyio.wait_all_tasks_blocked()
        assert len(reconciled) == 3
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize("error", [None, Unreachable("timed out")])
async def test_a_broken_namespace_watch_does_not_change_which_workers_count(error):
    configuration = Configuration()
    manager = ManagerCluster(None, configuration, adapters=())
    metadata = {"name": "team", "uid": "team", "resourceVersion": "1", "labels": {"tier": "gold"}}
    metadata["annotations"] = {names.CLUSTER_SELECTOR: "region=eu"}
    manager.namespaces.cache.record({"metadata": metadata})
    for name, region in ("open", "eu"), ("selective", "eu"), ("outside", "us"):
        labels = {"region": region}
        metadata = {"name": name, "uid": name, "resourceVersion": "1", "labels": labels}
        manager.clusters.cache.record({"metadata": metadata, "spec": {}})
    manager.namespaces.error = error
    route = Route(("open", "selective", "outside"), namespace_selectors={"selective": "tier=free"})
    routes = Routes(manager, configuration)
    controller = quota_automation.QuotaController(manager, None, routes, configuration)

    assert [each for each in route.clusters if controller._may_use("team", each, route)] == ["open"]
