"""Applies the rule to each ClusterQueue whose check is ours, soon after anything that it reads."""

import math
from contextlib import ExitStack

import anyio
import structlog

from dispatcher.controllers.manager import Manager
from dispatcher.controllers.quota.rule import (
    AUTOMATED,
    CONDITION,
    UNSUPPORTED,
    Census,
    WorkerQueues,
    judge,
)
from dispatcher.controllers.routes import Route, Routes
from dispatcher.fleet.fleet import Fleet
from dispatcher.kube.meta import (
    condition_of,
    is_terminating,
    new_condition,
    status_of,
    uid_of,
    version_of,
    with_entry,
)
from dispatcher.kube.resources import Json, Key, Resource
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import api
from dispatcher.kueue.queues import effective_quotas_of
from dispatcher.settings.configuration import Configuration

log = structlog.get_logger()

BATCH_SECONDS = 1
"""Edits often come together, such as a LocalQueue and its ClusterQueue, on separate watches."""


class QuotaController:
    def __init__(
        self, manager: Manager, fleet: Fleet, routes: Routes, configuration: Configuration
    ) -> None:
        self._manager = manager
        self._fleet = fleet
        self._routes = routes
        self._queues = manager.cluster_queues.cache
        self._worker_lost_timeout = configuration.worker_lost_timeout
        # Stock and other dispatchers write the same condition, and we remove only our own.
        self._signature = f" (by {configuration.controller_name})"
        self._queue = WorkQueue("clusterQueue", self._reconcile)
        self._stirred = anyio.Event()

    async def run(self) -> None:
        with ExitStack() as listening:
            listen = listening.enter_context
            listen(self._queues.changed.connected(self._on_queue))
            listen(self._manager.local_queues.cache.changed.connected(self._on_queue))
            listen(self._fleet.fact_changed.connected(self._on_fact))
            listen(self._fleet.worker_changed.connected(self._stir))
            listen(self._routes.changed.connected(self._stir))
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._queue.run)
                await self._enqueue_in_batches()

    async def _enqueue_in_batches(self) -> None:
        while True:
            self._stirred = anyio.Event()
            for key in self._queues:
                self._queue.add(key)
            await self._stirred.wait()
            await anyio.sleep(BATCH_SECONDS)

    def _stir(self, *_: object) -> None:
        self._stirred.set()

    def _on_fact(self, _cluster: str, kind: Resource, old: Json | None, new: Json | None) -> None:
        if kind in (api.LOCAL_QUEUES, api.CLUSTER_QUEUES):
            self._on_queue(old, new)

    def _on_queue(self, old: Json | None, new: Json | None) -> None:
        """A queue's counters change with every job, and that must cost no more than this."""
        if not (old and new) or _essence(old) != _essence(new):
            self._stir()

    async def _reconcile(self, key: Key) -> None:
        queue = self._queues.get(key)
        if not queue or is_terminating(queue):
            return
        if not (route := self._routes.of_queue(queue)):
            if (condition_of(queue, CONDITION) or {}).get("message", "").endswith(self._signature):
                others = [c for c in status_of(queue)["conditions"] if c["type"] != CONDITION]
                await self._write_conditions(queue, others)
            return
        if route.automates_quota and any(map(self._fleet.is_settling, route.clusters)):
            return  # or each restart would write that its queues cannot be read
        local_queues = [Key.of(each) for each in self._manager.local_queues_to[key.name]]
        verdict = judge(queue, route, local_queues, self._census(key, route))
        if verdict.resource_groups:
            queue = await self._write_quota(queue, verdict.resource_groups)
        await self._report(queue, verdict.reason, verdict.message)

    def _census(self, key: Key, route: Route) -> Census:
        """A worker counts for as long as its jobs keep their quota on the manager."""
        known, unknown, lost = {}, [], []
        now = anyio.current_time()
        for name in route.clusters if route.automates_quota else ():
            worker = self._fleet.workers.get(name)
            outage = self._fleet.outage(name, None)
            lost_at = outage.silent_since + self._worker_lost_timeout if outage else math.inf
            if not worker or lost_at <= now or (outage and outage.is_dead):
                lost.append(name)
                continue
            if lost_at < math.inf:
                self._queue.add_after(key, lost_at - now)
            local, cluster = worker.facts[api.LOCAL_QUEUES], worker.facts[api.CLUSTER_QUEUES]
            if local.healthy and cluster.healthy:
                known[name] = WorkerQueues(local.cache, cluster.cache)
            else:
                unknown.append(name)
        return Census(known, unknown, lost)

    async def _write_quota(self, queue: Json, groups: list[Json]) -> Json:
        key = Key.of(queue)
        patch = {
            "metadata": {"resourceVersion": version_of(queue)},
            "spec": {"resourceGroups": groups},
        }
        written = await self._manager.client.patch(api.CLUSTER_QUEUES, key, patch)
        self._queues.record(written)
        quota = {
            each["name"]: each["nominalQuota"] for each in groups[0]["flavors"][0]["resources"]
        }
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
            log.warning("Cannot automate a quota", name=Key.of(queue).name, why=message)

    async def _write_conditions(self, queue: Json, conditions: list[Json]) -> None:
        status = {**status_of(queue), "conditions": conditions}
        written = await self._manager.client.replace_status(api.CLUSTER_QUEUES, queue, status)
        self._queues.record(written)


def _essence(queue: Json) -> object:
    generation = queue["metadata"].get("generation")
    return uid_of(queue), generation, effective_quotas_of(queue), condition_of(queue, CONDITION)
