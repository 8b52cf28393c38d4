"""The metrics that are read from the caches at each scrape."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from dispatcher.controllers.workload.controller import WorkloadController
from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.routes import Routes
from dispatcher.kube.cache import Index
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import condition_of, unix_time
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue.records import queue_entry_of
from dispatcher.kueue.workload import CheckState, Workload

_WATCH_LABELS = ("server", "cluster", "resource")


class _WorkloadGroup(NamedTuple):
    """What the gauges group Workloads by. It is indexed, so a scrape reads no Workload."""

    cluster_queue: str
    cluster: str | None
    job_kind: tuple[str, str]
    checks: tuple[tuple[str, str], ...]
    reserved_at: str
    is_queued: bool
    reservation: str
    """The worker on which room is reserved, if any."""


class Gauges:
    """Only the leader reports jobs and queues, so that a sum over the replicas is right."""

    def __init__(
        self, manager: ManagerCluster, fleet: Fleet, routes: Routes, role: str = "leader"
    ) -> None:
        self.controller: WorkloadController | None = None
        """There is one during a term as leader."""
        self._manager = manager
        self._fleet = fleet
        self._routes = routes
        self._role = role
        self._job_kinds = {(kind.api_version, kind.kind): kind for kind in manager.jobs}
        self._by_group = Index(manager.workloads.cache, _group_of)

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "dispatcher_leader",
            "1 if this replica is the leader, and so dispatches.",
            int(bool(self.controller)),
        )
        yield from self._clusters()
        yield from self._watches()
        if self.controller:
            yield from self._queues(self.controller)
            yield from self._workloads()
            yield self._cluster_status()

    def _clusters(self) -> Iterator[Metric]:
        manager, workers = self._manager, self._fleet.workers
        yield GaugeMetricFamily(
            "dispatcher_manager_up",
            "1 if all the watches on the manager that dispatch needs are working.",
            int(
                all(each.healthy for each in manager.required)
                and all(each.is_synced for each in manager.jobs.values())
            ),
        )
        yield _gauge(
            "dispatcher_worker_up",
            "1 if this replica is connected to the worker.",
            ["cluster"],
            {(name,): int(each.is_connected) for name, each in workers.items()},
        )
        outages = {name: self._fleet.outage(name, None) for name in workers}
        yield _gauge(
            "dispatcher_worker_outage",
            "1 while this replica cannot see what the worker runs. `reason` says why.",
            ["cluster", "reason"],
            {(name, outage.reason): 1 for name, outage in outages.items() if outage},
        )

    def _cluster_status(self) -> Metric:
        """As MultiKueue reports it. In Nominate mode, MultiKueue reports it itself."""
        manager = self._manager
        values: dict[tuple[str, ...], float] = {}
        for key, queue in manager.cluster_queues.cache.items():
            route = self._routes.of_queue(queue)
            for name in (*route.clusters, *route.out_of_service) if route else ():
                if cluster := manager.clusters.cache.get(ObjectKey("", name)):
                    active = (condition_of(cluster, "Active") or {}).get("status", "Unknown")
                    for status in ("True", "False", "Unknown"):
                        values[key.name, name, status, self._role] = int(status == active)
        return _gauge(
            "multikueue_cluster_status",
            "1 if the worker's condition Active has the status in `active`, for each ClusterQueue "
            "that uses it.",
            ["cluster_queue", "cluster", "active", "replica_role"],
            values,
        )

    def _watches(self) -> Iterator[Metric]:
        """A worker that is down has one series for that, not one for each kind."""
        expected = _labelled("manager", "", self._manager.expected_watches)
        running = _labelled("manager", "", self._manager.informers)
        for name, worker in self._fleet.workers.items():
            informers = *worker.informers, *worker.optional_informers
            running |= _labelled("worker", name, informers)
            if worker.is_connected:
                expected |= _labelled("worker", name, filter(_is_expected, informers))
        yield _gauge(
            "dispatcher_watch_up",
            "1 if this replica can list and watch the resource. `server` is manager or worker.",
            _WATCH_LABELS,
            {labels: int(each.healthy) for labels, each in expected.items()},
        )
        yield _gauge(
            "dispatcher_unreadable_objects",
            "Objects with a value that is nested too deeply to be read.",
            _WATCH_LABELS,
            {labels: n for labels, each in running.items() if (n := len(each.cache.unreadable))},
        )

    def _queues(self, controller: WorkloadController) -> Iterator[Metric]:
        queues = {
            ("errands" if cluster else "workloads", cluster): queue
            for cluster, queue in controller.queues.items()
            if not cluster or cluster in self._fleet.workers
        }
        yield _gauge(
            "dispatcher_queue_depth",
            "Workloads that wait for a reconcile or are in one. `queue` is workloads for the main "
            "queue, and errands for the actions on one worker.",
            ["queue", "cluster"],
            {labels: queue.depth for labels, queue in queues.items()},
        )
        yield _gauge(
            "dispatcher_queue_failing",
            "Workloads whose last reconcile failed, and will be repeated.",
            ["queue", "cluster"],
            {labels: queue.failing for labels, queue in queues.items()},
        )

    def _workloads(self) -> Iterator[Metric]:
        running: Counter[tuple[str, ...]] = Counter()
        stale: Counter[tuple[str, ...]] = Counter()
        waiting: Counter[tuple[str, ...]] = Counter()
        queued: Counter[tuple[str, ...]] = Counter()
        reservations = Counter[tuple[str, ...]]({(name,): 0 for name in self._fleet.workers})
        longest_wait: dict[tuple[str, ...], float] = {}
        for group in self._by_group:
            ours = (state for name, state in group.checks if self._routes.of(name))
            if not (state := next(ours, None)):
                continue
            queue, count = (group.cluster_queue,), len(self._by_group.keys_with(group))
            is_waiting = state == CheckState.PENDING
            waiting[queue] += count if is_waiting else 0
            queued[queue] += count if group.is_queued else 0
            if group.reservation in self._fleet.workers:
                reservations[group.reservation,] += count
            waited = seconds_since(group.reserved_at) if is_waiting else 0
            longest_wait[queue] = max(longest_wait.get(queue, 0), waited)
            if state == CheckState.READY and group.cluster:
                running[*queue, group.cluster] += count
                kind = self._job_kinds.get(group.job_kind)
                if outage := self._fleet.outage(group.cluster, kind):
                    stale[group.cluster, outage.reason] += count
        yield _gauge(
            "dispatcher_running_workloads",
            "Workloads that were dispatched, and have not finished.",
            ["cluster_queue", "cluster"],
            running,
        )
        yield _gauge(
            "dispatcher_stale_workloads",
            "Running Workloads whose status cannot be read from their worker. `reason` says why.",
            ["cluster", "reason"],
            stale,
        )
        yield _gauge(
            "dispatcher_waiting_workloads",
            "Workloads that hold quota on the manager, and have no worker yet.",
            ["cluster_queue"],
            waiting,
        )
        yield _gauge(
            "dispatcher_queued_workloads",
            "Waiting Workloads that a worker could hold, but for which none has room.",
            ["cluster_queue"],
            queued,
        )
        yield _gauge(
            "dispatcher_reservations",
            "Queued Workloads for which room is reserved on the worker.",
            ["cluster"],
            reservations,
        )
        yield _gauge(
            "dispatcher_longest_wait_seconds",
            "Seconds for which the oldest waiting Workload has held its quota on the manager.",
            ["cluster_queue"],
            longest_wait,
        )


def _group_of(found: Json) -> Iterator[_WorkloadGroup]:
    workload = Workload(found)
    reservation = workload.condition("QuotaReserved")
    if reservation and workload.has_quota and not (workload.finish or workload.eviction):
        checks = tuple((check.name, check.state) for check in workload.checks)
        may_wait = any(state == CheckState.PENDING for _, state in checks)
        reserved_at = reservation["lastTransitionTime"] if may_wait else ""
        owner = workload.owner
        kind = (owner.api_version, owner.kind) if owner else ("", "")
        entry = queue_entry_of(workload) if may_wait else None
        yield _WorkloadGroup(
            workload.cluster_queue,
            workload.cluster_name,
            kind,
            checks,
            reserved_at,
            is_queued=entry is not None,
            reservation=entry.reservation.cluster if entry and entry.reservation else "",
        )


def _is_expected(informer: Informer) -> bool:
    """A worker need not serve every kind, nor its role grant them."""
    return not (informer.is_absent or informer.is_forbidden)


def _labelled(
    server: str, cluster: str, informers: Iterable[Informer]
) -> dict[tuple[str, ...], Informer]:
    """Of two that watch one resource, one that fails is the one to show."""
    failing_last = sorted(informers, key=lambda each: not each.healthy)
    return {(server, cluster, str(each.resource)): each for each in failing_last}


def _gauge(
    name: str, meaning: str, labels: Iterable[str], values: Mapping[tuple[str, ...], float]
) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=list(labels))
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family


def seconds_since(timestamp: str) -> float:
    return max(0, time.time() - unix_time(timestamp))
