"""The metrics that are read from the caches at each scrape, and cost nothing in between."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from dispatcher.controllers.manager import Manager
from dispatcher.controllers.monitoring.stopwatch import seconds_with_quota
from dispatcher.controllers.routes import Routes
from dispatcher.controllers.workload.controller import WorkloadController
from dispatcher.fleet.fleet import Fleet
from dispatcher.kueue.workload import CheckState, Workload


class Gauges:
    """Only the leader reports jobs and queues, so that a sum over the replicas is right."""

    def __init__(self, manager: Manager, fleet: Fleet, routes: Routes) -> None:
        self.controller: WorkloadController | None = None
        """There is one during a term as leader."""
        self._manager = manager
        self._fleet = fleet
        self._routes = routes

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "dispatcher_leader", "Whether this replica dispatches.", int(bool(self.controller))
        )
        yield GaugeMetricFamily(
            "dispatcher_manager_up",
            "Whether the watches on the manager that dispatch needs are working.",
            int(all(informer.healthy for informer in self._manager.required)),
        )
        yield _gauge(
            "dispatcher_worker_up",
            "Whether this replica is connected to the worker.",
            ["cluster"],
            {(name,): int(each.is_connected) for name, each in self._fleet.workers.items()},
        )
        if self.controller:
            yield from self._queues(self.controller)
            yield from self._workloads()

    def _queues(self, controller: WorkloadController) -> Iterator[Metric]:
        queues = {
            ("errands" if cluster else "workloads", cluster): queue
            for cluster, queue in controller.queues.items()
            if not cluster or cluster in self._fleet.workers
        }
        yield _gauge(
            "dispatcher_queue_depth",
            "Workloads that are due for a reconcile, or in one.",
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
        waits: dict[str, list[float]] = {}
        for workload, state in self._ours_with_quota():
            waiting = waits.setdefault(workload.cluster_queue, [])
            if state == CheckState.READY and workload.cluster_name:
                running[workload.cluster_queue, workload.cluster_name] += 1
            elif state == CheckState.PENDING:
                waiting.append(seconds_with_quota(workload.json))
        yield _gauge(
            "dispatcher_running_workloads",
            "Workloads that were dispatched, and have not finished.",
            ["cluster_queue", "cluster"],
            running,
        )
        yield _gauge(
            "dispatcher_waiting_workloads",
            "Workloads that hold quota on the manager, and have no worker yet.",
            ["cluster_queue"],
            {(queue,): len(seconds) for queue, seconds in waits.items()},
        )
        yield _gauge(
            "dispatcher_longest_wait_seconds",
            "How long the oldest waiting Workload has held its quota.",
            ["cluster_queue"],
            {(queue,): max(seconds, default=0) for queue, seconds in waits.items()},
        )

    def _ours_with_quota(self) -> Iterator[tuple[Workload, str]]:
        """Each with the state of our check."""
        for workload in map(Workload, self._manager.workloads.cache.values()):
            if workload.has_quota and not (workload.finish or workload.eviction):
                ours = (check for check in workload.checks if self._routes.of(check.name))
                if check := next(ours, None):
                    yield workload, check.state


def _gauge(
    name: str, meaning: str, labels: Iterable[str], values: Mapping[tuple[str, ...], float]
) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=list(labels))
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family
