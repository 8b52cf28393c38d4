"""What one dispatcher counts and times. Most gauges are collectors, which read state instead."""

import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Literal

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector

_STOCK_LABELS = ("cluster_queue", "cluster", "replica_role")
_DISPATCH_BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 14400)
_REQUEST_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_PLUGIN_BUCKETS = (0.00001, 0.0001, 0.001, 0.005, 0.025, 0.1, 0.5)


class Metrics:
    """A worker has series only between `add_worker` and `remove_worker`.

    Counters of rare things start at zero where they can, since `rate` misses a first sample.
    """

    def __init__(self, *, elects_leader: bool) -> None:
        self.role = "leader" if elects_leader else "standalone"  # a follower dispatches nothing
        self._workers: set[str] = set()
        self._request_series: dict[tuple[object, ...], tuple[Counter, Histogram]] = {}
        self._own = CollectorRegistry()
        counter = partial(Counter, registry=self._own)
        histogram = partial(Histogram, registry=self._own)
        self._mirrors = counter(
            "multikueue_workloads_dispatched_total",
            "Mirrors created on a worker. One job may get several.",
            _STOCK_LABELS,
        )
        self._admissions = counter(
            "multikueue_workloads_admitted_total",
            "Workloads whose check became Ready, because a worker admitted them.",
            _STOCK_LABELS,
        )
        self._evictions = counter(
            "multikueue_workloads_evicted_total",
            "Running Workloads that their worker evicted. reason is that of the mirror's Evicted "
            "condition, such as Preempted. An eviction on the manager does not count.",
            [*_STOCK_LABELS, "reason"],
        )
        self._dispatch_seconds = histogram(
            "dispatcher_dispatch_duration_seconds",
            "Time from the reservation of quota on the manager until the check is Ready, "
            "including any wait for room or for other checks.",
            ["cluster_queue"],
            buckets=_DISPATCH_BUCKETS,
        )
        self._refusals = counter(
            "dispatcher_refusals_total",
            "Times that a worker could not take a job, for any reason but a lack of quota.",
            ["cluster"],
        )
        self._redispatches = counter(
            "dispatcher_redispatches_total",
            "Running jobs that were handed back to Kueue, to be dispatched again. reason is "
            "WorkerLost, or Interrupted for any other cause. The descheduler's moves do not count.",
            ["reason"],
        )
        self._moves = counter(
            "dispatcher_descheduled_total",
            "Jobs that the descheduler moved from a worker, or with dry_run=true would have moved.",
            ["cluster", "dry_run"],
        )
        self.rejections = counter(
            "dispatcher_rejections_total", "Workloads whose check was set to Rejected."
        )
        self.faults = counter(
            "dispatcher_faults_total",
            "Reconciles that failed in a way that a person must fix. Each retry counts.",
        )
        self._requests = counter(
            "dispatcher_requests_total",
            "Requests to API servers, watches included. server is manager or worker. code is the "
            "HTTP status, or none if there was no answer. A 409 is routine.",
            ["server", "cluster", "method", "code"],
        )
        self._request_seconds = histogram(
            "dispatcher_request_duration_seconds",
            "Time until an API server began to answer, or the request failed.",
            ["server", "cluster"],
            buckets=_REQUEST_BUCKETS,
        )
        self._plugin_seconds = histogram(
            "dispatcher_plugin_duration_seconds",
            "Time in a Python or WebAssembly plugin, for one job and all clusters. "
            "NormalizeScore counts as score, and Unreserve as reserve.",
            ["plugin", "extension_point"],
            buckets=_PLUGIN_BUCKETS,
        )
        self._plugin_failures = counter(
            "dispatcher_plugin_failures_total",
            "Failed calls of a placement plugin, whatever its failurePolicy.",
            ["plugin", "extension_point"],
        )
        self._events = counter(
            "dispatcher_events_total",
            "Kubernetes events. result is written, suppressed by the spam filter, dropped from a "
            "full queue, or failed.",
            ["result"],
        )
        self._open_streams = Gauge(
            "dispatcher_open_streams",
            "Streams that the kubelet endpoint relays. subresource is log, exec, attach or "
            "portforward.",
            ["subresource"],
            registry=self._own,
        )
        self._refused_streams = counter(
            "dispatcher_refused_streams_total",
            "Streams that the kubelet endpoint did not open.",
            ["reason"],
        )
        for reason in ("WorkerLost", "Interrupted"):
            self._redispatches.labels(reason)
        for result in ("written", "suppressed", "dropped", "failed"):
            self._events.labels(result)
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def collect(self) -> Iterator[Metric]:
        """Leaves out the `_created` series, for which the library has only a global switch."""
        for family in self._own.collect():
            family.samples = [each for each in family.samples if not each.name.endswith("_created")]
            yield family

    def add_worker(self, cluster: str) -> None:
        self._workers.add(cluster)
        self._refusals.labels(cluster)
        for dry_run in ("false", "true"):
            self._moves.labels(cluster, dry_run)

    def remove_worker(self, cluster: str) -> None:
        self._workers.discard(cluster)
        self._request_series.clear()
        by_worker = self._mirrors, self._admissions, self._evictions, self._refusals, self._moves
        for metric in (*by_worker, self._requests, self._request_seconds):
            metric.remove_by_labels({"cluster": cluster})

    def count_mirror(self, cluster_queue: str, cluster: str) -> None:
        if cluster in self._workers:
            self._mirrors.labels(cluster_queue, cluster, self.role).inc()

    def count_admission(self, cluster_queue: str, cluster: str, seconds: float) -> None:
        self._dispatch_seconds.labels(cluster_queue).observe(seconds)
        if cluster in self._workers:
            self._admissions.labels(cluster_queue, cluster, self.role).inc()

    def count_eviction(self, cluster_queue: str, cluster: str, reason: str) -> None:
        if cluster in self._workers:
            self._evictions.labels(cluster_queue, cluster, self.role, reason).inc()

    def count_refusal(self, cluster: str) -> None:
        if cluster in self._workers:
            self._refusals.labels(cluster).inc()

    def count_redispatch(self, reason: Literal["WorkerLost", "Interrupted"]) -> None:
        self._redispatches.labels(reason).inc()

    def count_move(self, cluster: str, *, dry_run: bool) -> None:
        if cluster in self._workers:
            self._moves.labels(cluster, str(dry_run).lower()).inc()

    def count_event(self, result: Literal["written", "suppressed", "dropped", "failed"]) -> None:
        self._events.labels(result).inc()

    def add_streams(self, subresources: Iterable[str], refusal_reasons: Iterable[str]) -> None:
        for subresource in subresources:
            self._open_streams.labels(subresource)
        for reason in refusal_reasons:
            self._refused_streams.labels(reason)

    def open_stream(self, subresource: str) -> AbstractContextManager[object]:
        return self._open_streams.labels(subresource).track_inprogress()

    def count_refused_stream(self, reason: str) -> None:
        self._refused_streams.labels(reason).inc()

    def count_manager_request(self, method: str, code: int | None, seconds: float) -> None:
        self._count_request(("manager", ""), method, code, seconds)

    def count_worker_request(
        self, cluster: str, method: str, code: int | None, seconds: float
    ) -> None:
        if cluster in self._workers:
            self._count_request(("worker", cluster), method, code, seconds)

    def plugin_meter(self, plugin: str, extension_point: str) -> "_Meter":
        labels = plugin, extension_point
        return _Meter(self._plugin_seconds.labels(*labels), self._plugin_failures.labels(*labels))

    def _count_request(
        self, server: tuple[str, str], method: str, code: int | None, seconds: float
    ) -> None:
        labels = *server, method, code or "none"
        if labels not in self._request_series:  # `labels` costs more than counting does
            series = self._requests.labels(*labels), self._request_seconds.labels(*server)
            self._request_series[labels] = series
        count, duration = self._request_series[labels]
        count.inc()
        duration.observe(seconds)


class _Meter:
    """Times a block that never awaits, and counts it if it raises."""

    def __init__(self, seconds: Histogram, failures: Counter) -> None:
        self._seconds = seconds
        self._failures = failures
        self._began = 0.0

    def __enter__(self) -> None:
        self._began = time.perf_counter()

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._seconds.observe(time.perf_counter() - self._began)
        if error_type:
            self._failures.inc()
