"""Quota automation: a manager's ClusterQueue gets the sum of what its workers have.

Quota is not lowered while a worker cannot be read, since the sum is then only a lower bound.
Amounts are thousandths of a resource's unit.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import anyio
import structlog

from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.queue_sources import why_not_sent
from dispatcher.fleet.routes import Route, Routes
from dispatcher.fleet.worker import Worker
from dispatcher.kube.meta import (
    condition_of,
    is_terminating,
    new_condition,
    status_of,
    uid_of,
    with_entry,
)
from dispatcher.kube.quantity import BadQuantity, from_milli, to_milli
from dispatcher.kube.resources import NAMESPACES, Json, ObjectKey, Resource
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import api
from dispatcher.kueue.queues import cluster_queues_behind, effective_quotas_of, summed_quota
from dispatcher.settings.configuration import Configuration
from dispatcher.telemetry.text import listed

log = structlog.get_logger()

CONDITION = "MultiKueueManagerQuotaAutomation"
AUTOMATED = "QuotaAutomated"
NOT_REQUESTED = "NotRequested"
UNSUPPORTED = "UnsupportedConfiguration"

BATCH_SECONDS = 1
"""Edits often come together, such as a LocalQueue and its ClusterQueue, on separate watches."""
_SHOWN = 10
_LARGEST_COUNT = to_milli("1Mi")


@dataclass(frozen=True, slots=True)
class RouteQueues:
    """The workers of one route."""

    known: Mapping[str, Sequence[Json]]
    """The ClusterQueues behind the LocalQueues that lead to the manager's queue."""
    unknown: Sequence[str] = ()
    lost: Sequence[str] = ()
    """These count as having nothing."""


@dataclass(frozen=True, slots=True)
class QuotaUpdate:
    reason: str
    message: str
    resource_groups: list[Json] | None = None
    """What to write, if anything has to change."""


def quota_update(queue: Json, route: Route, workers: RouteQueues) -> QuotaUpdate:
    if route.problem:
        return QuotaUpdate(UNSUPPORTED, route.problem)
    if not route.automates_quota:
        return QuotaUpdate(NOT_REQUESTED, "The MultiKueueConfig's quotaManagement is not Automated")
    groups = queue["spec"].get("resourceGroups") or []
    if [len(group["flavors"]) for group in groups] != [1]:
        return QuotaUpdate(UNSUPPORTED, "The queue must have one resource group, with one flavor")
    total, malformed = _sum_over(workers.known)
    if uncovered := total.keys() - set(groups[0]["coveredResources"]):
        names = listed(sorted(uncovered), _SHOWN)
        return QuotaUpdate(UNSUPPORTED, f"Workers have quota that coveredResources lacks: {names}")
    unknown = [*workers.unknown, *malformed]
    wanted = [_with_quota(groups[0], total, may_fall=not unknown)]
    message = _describe_sum(unknown, workers.lost)
    if effective_quotas_of(queue) is not None:
        message += ". Kueue admits by this queue's status.effectiveQuotas instead"
    return QuotaUpdate(AUTOMATED, message, None if wanted == groups else wanted)


def _sum_over(workers: Mapping[str, Sequence[Json]]) -> tuple[Counter[str], list[str]]:
    """Also returns the workers whose quota cannot be parsed."""
    queues: dict[str, Json] = {}  # by UID, as two MultiKueueClusters may lead to one worker
    malformed = []
    for name, found in workers.items():
        try:
            summed_quota(found)
        except (BadQuantity, KeyError):
            malformed.append(name)
        else:
            queues |= {uid_of(each): each for each in found}
    total = {resource: each.nominal for resource, each in summed_quota(queues.values()).items()}
    return Counter(total), malformed


def _with_quota(group: Json, total: Counter[str], *, may_fall: bool) -> Json:
    [flavor] = group["flavors"]
    present = {each["name"]: each for each in flavor["resources"]}
    resources = [
        _with_nominal(present.get(name, {"name": name}), total[name], may_fall=may_fall)
        for name in group["coveredResources"]
    ]
    return {**group, "flavors": [{**flavor, "resources": resources}]}


def _with_nominal(resource: Json, amount: int, *, may_fall: bool) -> Json:
    current = to_milli(resource["nominalQuota"]) if "nominalQuota" in resource else -1
    if amount == current or (amount < current and not may_fall):
        return resource
    changed = {**resource, "nominalQuota": _format(amount)}
    if to_milli(resource.get("lendingLimit", 0)) > amount:  # Kueue would refuse that
        changed["lendingLimit"] = _format(amount)
    return changed


def _format(amount: int) -> str:
    """Binary suffixes suit bytes, but nobody writes 1Ki for 1024 CPUs."""
    is_count = amount < _LARGEST_COUNT and amount % 1000 == 0
    return str(amount // 1000) if is_count else from_milli(amount)


def _describe_sum(unknown: Collection[str], lost: Collection[str]) -> str:
    sentences = ["The quota is the sum of the workers'"]
    if unknown:
        names = listed(sorted(unknown), _SHOWN)
        sentences.append(f"It is not lowered while queues cannot be read on: {names}")
    if lost:
        sentences.append(f"Lost or missing, and not counted: {listed(sorted(lost), _SHOWN)}")
    return ". ".join(sentences)


class QuotaController:
    def __init__(
        self, manager: ManagerCluster, fleet: Fleet, routes: Routes, configuration: Configuration
    ) -> None:
        self._manager = manager
        self._fleet = fleet
        self._routes = routes
        self._queues = manager.cluster_queues.cache
        self._worker_lost_timeout = configuration.worker_lost_timeout
        # Stock and other dispatchers write the same condition, and we remove only our own.
        self._signature = f" (by {configuration.controller_name})"
        self._queue = WorkQueue("clusterQueue", self._reconcile)
        self._woken = anyio.Event()

    async def run(self) -> None:
        with ExitStack() as listening:
            listen = listening.enter_context
            listen(self._queues.changed.connected(self._on_queue))
            listen(self._manager.local_queues.cache.changed.connected(self._on_queue))
            listen(self._fleet.capacity_changed.connected(self._on_capacity))
            listen(self._fleet.worker_changed.connected(self._wake))
            listen(self._routes.changed.connected(self._wake))
            listen(self._routes.namespace_changed.connected(self._wake))
            listen(self._manager.queue_sources.changed.connected(self._wake))
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._queue.run)
                await self._enqueue_in_batches()

    async def _enqueue_in_batches(self) -> None:
        while True:
            self._woken = anyio.Event()
            for key in self._queues:
                self._queue.add(key)
            await self._woken.wait()
            await anyio.sleep(BATCH_SECONDS)

    def _wake(self, *_: object) -> None:
        self._woken.set()

    def _on_capacity(
        self, _cluster: str, kind: Resource, old: Json | None, new: Json | None
    ) -> None:
        if kind in (api.LOCAL_QUEUES, api.CLUSTER_QUEUES):
            self._on_queue(old, new)
        elif kind == NAMESPACES:
            self._wake()

    def _on_queue(self, old: Json | None, new: Json | None) -> None:
        """A queue's counters change with every job, so those changes are ignored."""
        if not (old and new) or _without_counters(old) != _without_counters(new):
            self._wake()

    async def _reconcile(self, key: ObjectKey) -> None:
        queue = self._queues.get(key)
        if not queue or is_terminating(queue):
            return
        if not (route := self._routes.of_queue(queue)):
            if (condition_of(queue, CONDITION) or {}).get("message", "").endswith(self._signature):
                others = [c for c in status_of(queue)["conditions"] if c["type"] != CONDITION]
                await self._write_conditions(queue, others)
            return
        if route.automates_quota and any(map(self._fleet.is_settling, route.clusters)):
            return  # or every restart would report that its queues cannot be read
        update = quota_update(queue, route, self._workers_of(key, route))
        if update.resource_groups:
            queue = await self._write_quota(queue, update.resource_groups)
        await self._report(queue, update.reason, update.message)

    def _workers_of(self, key: ObjectKey, route: Route) -> RouteQueues:
        """A worker counts for as long as its jobs keep their quota on the manager."""
        known: dict[str, list[Json]] = {}
        unknown, lost = [], []
        now = anyio.current_time()
        local_queues = [ObjectKey.of(each) for each in self._manager.local_queues_to[key.name]]
        for name in route.clusters if route.automates_quota else ():
            worker = self._fleet.workers.get(name)
            outage = self._fleet.outage(name, None)
            lost_at = outage.silent_since + self._worker_lost_timeout if outage else math.inf
            if not worker or lost_at <= now or (outage and outage.is_dead):
                lost.append(name)
                continue
            if lost_at < math.inf:
                self._queue.add_after(key, lost_at - now)
            local, cluster = (
                worker.capacity[api.LOCAL_QUEUES],
                worker.capacity[api.CLUSTER_QUEUES],
            )
            namespaces = worker.capacity.get(NAMESPACES)
            awaits_namespaces = namespaces and not (namespaces.healthy or namespaces.is_forbidden)
            if local.healthy and cluster.healthy and not awaits_namespaces:
                usable = [k for k in local_queues if self._may_use(k.namespace, name, route)]
                known[name] = cluster_queues_behind(local.cache, cluster.cache, usable)
                if self._would_be_sent(worker, usable):
                    known[name].append(cluster.cache[key])
            else:
                unknown.append(name)
        return RouteQueues(known, unknown, lost)

    def _may_use(self, namespace: str, cluster: str, route: Route) -> bool:
        """A broken fence lowers no quota: its jobs need quota to report the problem."""
        closed = self._routes.last_seen_closed_to(namespace, replace(route, clusters=(cluster,)))
        fences = self._manager.fences
        return cluster not in closed or fences.problem(namespace, route.clusters) is not None

    def _would_be_sent(self, worker: Worker, local_queues: Sequence[ObjectKey]) -> bool:
        """Then its ClusterQueue of the same name counts, or no first job could be admitted."""
        there = worker.capacity[api.LOCAL_QUEUES].cache
        sources = (self._manager.queue_sources.get(k) for k in local_queues if k not in there)
        return any(source and not why_not_sent(source, worker.capacity) for source in sources)

    async def _write_quota(self, queue: Json, groups: list[Json]) -> Json:
        key = ObjectKey.of(queue)
        patch = {"spec": {"resourceGroups": groups}}
        written = await self._manager.client.patch_unchanged(api.CLUSTER_QUEUES, queue, patch)
        self._queues.record(written)
        resources = groups[0]["flavors"][0]["resources"]
        quota = {each["name"]: each["nominalQuota"] for each in resources}
        log.info("Set a ClusterQueue's quota", name=key.name, quota=quota)
        return written

    async def _report(self, queue: Json, reason: str, message: str) -> None:
        signed = message + self._signature
        condition = new_condition(queue, CONDITION, reason == AUTOMATED, reason, signed)
        if condition == condition_of(queue, CONDITION):
            return
        conditions = with_entry(status_of(queue).get("conditions"), condition, key="type")
        await self._write_conditions(queue, conditions)
        if reason == UNSUPPORTED:
            log.warning("Cannot automate a quota", name=ObjectKey.of(queue).name, why=message)

    async def _write_conditions(self, queue: Json, conditions: list[Json]) -> None:
        status = {**status_of(queue), "conditions": conditions}
        written = await self._manager.client.replace_status(api.CLUSTER_QUEUES, queue, status)
        self._queues.record(written)


def _without_counters(queue: Json) -> object:
    generation = queue["metadata"].get("generation")
    return uid_of(queue), generation, effective_quotas_of(queue), condition_of(queue, CONDITION)
