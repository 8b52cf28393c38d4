"""Reports usage to Prometheus and attempts to the log, each once, even if the leader changes.

Every replica tracks all attempts and exports all series, but only the leader's counters increase.
They increase only during a scrape, since an unscraped value is lost with the process. The
checkpoint records how far they have counted. A standby skips that much, and as leader counts on.

`increase()` cannot see a series' first value, so a series is scraped at 0 before it grows.
"""

import heapq
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping

import anyio
import structlog
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from dispatcher.controllers.accounting.attempt import Amounts, Attempt
from dispatcher.controllers.accounting.checkpoint import MAX_BEHIND, Checkpoint
from dispatcher.controllers.accounting.counters import WorkerCounters
from dispatcher.controllers.accounting.tracker import AttemptTracker
from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.routes import Routes
from dispatcher.kube.meta import annotations_of
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import heartbeat, names
from dispatcher.kueue.prices import BadPrices, Prices, prices_of

log = structlog.get_logger()

SETTLE_SECONDS = 2
"""The counters stay this far behind, since news of a start or an end takes a moment to come."""
UNSCRAPED_SECONDS = 300
"""After this long without a scrape, the leader counts anyway, so that changes do not pile up."""
REPEAT_SECONDS = 5
"""Replicas hear of an end at different times, so a new leader logs again from this much earlier."""
TIDY_SECONDS = 30
# Not `namespace`, which the Prometheus Operator sets to the dispatcher's own.
_LABELS = ("job_namespace", "cluster_queue", "resource", "cluster")


class Accounting:
    def __init__(
        self,
        manager: ManagerCluster,
        fleet: Fleet,
        routes: Routes,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._scraped_at = -math.inf
        self._manager = manager
        self._routes = routes
        self._clock = clock
        self._tracker = AttemptTracker(
            manager, fleet, routes, clock, lambda name: self._counters_of(name).counted_until
        )
        self._tracker.changed.connect(self._on_change)
        self._tracker.ended.connect(self._on_end)
        self._counters: dict[str, WorkerCounters] = {}
        self._started_at = clock()
        self._counted = self._logged = -math.inf
        self._inherited: Checkpoint | None = None
        self._unlogged: deque[Attempt] = deque()
        self._price_problems: dict[str, str] = {}
        self._warn: Callable[[Json, str], None] | None = None
        """Set only while this replica leads."""
        self._leads_since = math.inf

    @property
    def was_scraped(self) -> bool:
        return self._scraped_at > -math.inf

    def start(self) -> None:
        """After the manager's caches have synced, and before the fleet runs."""
        clusters = self._manager.clusters.cache
        for cluster in clusters.values():
            self._set_prices(cluster, since=-math.inf)
        clusters.changed.connect(self._on_cluster)
        self._tracker.start()
        for check in filter(self._routes.is_ours, self._manager.checks.cache.values()):
            self._follow(heartbeat.accounted_on(check))

    async def run(self) -> None:
        while True:
            await anyio.sleep(TIDY_SECONDS)
            self.tidy()

    def tidy(self) -> None:
        """Keeps memory bounded, whether or not anybody scrapes."""
        long_ago = self._clock() - UNSCRAPED_SECONDS
        if max(self._scraped_at, self._leads_since) < long_ago:
            self._note_scrape()
            self._count(long_ago)
        for counters in self._counters.values():
            counters.drop_idle_series()
        self._drop_removed_workers()

    async def lead(self, warn: Callable[[Json, str], None]) -> None:
        """One term as leader. `warn` is told of each MultiKueueCluster with a wrong price."""
        if not self._inherited:
            self._inherit(Checkpoint(counted=self._started_at, logged=self._started_at))
        self._warn, self._leads_since = warn, self._clock()
        try:
            while self._unlogged:
                self._on_end(self._unlogged.popleft())
            for name in self._price_problems:
                self._report_prices(self._manager.clusters.cache[ObjectKey("", name)])
            await anyio.sleep_forever()
        finally:
            self._note_logged()
            self._warn, self._leads_since = None, math.inf

    def checkpoint(self) -> str:
        """What to store for the next leader. Empty if there is nothing to tell."""
        if not self._inherited:
            return ""
        self._note_logged()
        behind = (
            (counters.counted_until, name)
            for name, counters in self._counters.items()
            if counters.counted_until < self._counted or self._tracker.known_until(name) < math.inf
        )
        furthest = {name: until for until, name in heapq.nsmallest(MAX_BEHIND, behind)}
        return Checkpoint(counted=self._counted, logged=self._logged, behind=furthest).encode()

    def lease_annotations(self) -> dict[str, str]:
        return {names.ACCOUNTED: stored} if (stored := self.checkpoint()) else {}

    def follow_lease(self, annotations: Mapping[str, str]) -> None:
        self._follow(annotations.get(names.ACCOUNTED, ""))

    def collect(self) -> Iterator[Metric]:
        now = self._clock()
        if self._warn and self.was_scraped:
            self._count(now - SETTLE_SECONDS)
        self._scraped_at = now
        self._note_scrape()
        families = self._families()
        self._drop_removed_workers()
        yield from families

    def _families(self) -> list[Metric]:
        seconds = CounterMetricFamily(
            "dispatcher_resource_seconds_total",
            "What jobs' Pods request, times the seconds for which they held quota on a worker.",
            labels=_LABELS,
        )
        cost = CounterMetricFamily(
            "dispatcher_cost_total",
            "What those resources cost, at the prices of the worker's MultiKueueCluster.",
            labels=_LABELS,
        )
        for cluster, counters in self._counters.items():
            for key, series in counters.series.items():
                seconds.add_metric((*key, cluster), series.seconds)
                if series.cost is not None:
                    cost.add_metric((*key, cluster), series.cost)
        invalid = GaugeMetricFamily(
            "dispatcher_invalid_prices",
            "1 while the worker's prices cannot be read, so that no cost is counted there.",
            labels=["cluster"],
        )
        for cluster in self._price_problems:
            invalid.add_metric([cluster], 1)
        return [seconds, cost, invalid]

    def _count(self, until: float) -> None:
        if not self._manager.workloads.healthy:
            return
        self._counted = max(self._counted, until)
        for name, counters in self._counters.items():
            counters.count(min(until, counters.unscraped_since, self._tracker.known_until(name)))

    def _note_scrape(self) -> None:
        for counters in self._counters.values():
            counters.note_scrape()

    def _note_logged(self) -> None:
        if self._warn and self._manager.workloads.healthy:
            self._logged = self._clock()

    def _follow(self, stored: str) -> None:
        """Takes in the checkpoint of the replica that leads, or last led."""
        if not self._warn and (checkpoint := Checkpoint.decode(stored)):
            self._inherit(checkpoint.no_later_than(self._clock()))

    def _inherit(self, checkpoint: Checkpoint) -> None:
        self._inherited = checkpoint
        self._counted = max(self._counted, checkpoint.counted)
        self._logged = checkpoint.logged
        for name, counters in self._counters.items():
            counters.skip(checkpoint.counted_on(name))
        self._unlogged = deque(filter(self._may_lack_line, self._unlogged))

    def _may_lack_line(self, attempt: Attempt) -> bool:
        logged = self._inherited.logged_on(attempt.cluster) if self._inherited else -math.inf
        return attempt.noticed_at > logged - REPEAT_SECONDS

    def _on_change(self, attempt: Attempt, amounts: Amounts) -> None:
        self._counters_of(attempt.cluster).change(
            attempt.changed_at, attempt.workload.namespace, attempt.cluster_queue, amounts
        )

    def _on_end(self, attempt: Attempt) -> None:
        if not self._may_lack_line(attempt):
            return
        if self._warn:
            log.info("An attempt ended", **attempt.as_log_fields())
        else:
            self._unlogged.append(attempt)

    def _counters_of(self, cluster: str) -> WorkerCounters:
        if cluster not in self._counters:
            self._counters[cluster] = WorkerCounters(self._counted)
        return self._counters[cluster]

    def _drop_removed_workers(self) -> None:
        self._counters = {
            name: counters
            for name, counters in self._counters.items()
            if ObjectKey("", name) in self._manager.clusters.cache
            or counters.has_uncounted_changes
            or self._tracker.has_attempts_on(name)
        }

    def _on_cluster(self, old: Json | None, new: Json | None) -> None:
        if not new:
            self._price_problems.pop(ObjectKey.of(old or {}).name, None)
        elif not old or _stated_prices(old) != _stated_prices(new):
            self._set_prices(new, since=self._clock())

    def _set_prices(self, cluster: Json, *, since: float) -> None:
        name = ObjectKey.of(cluster).name
        prices: Prices = {}
        try:
            prices = prices_of(cluster)
            self._price_problems.pop(name, None)
        except BadPrices as error:
            self._price_problems[name] = str(error)
            self._report_prices(cluster)
        self._counters_of(name).set_prices(since, prices)

    def _report_prices(self, cluster: Json) -> None:
        if self._warn:
            name = ObjectKey.of(cluster).name
            problem = f"annotation {names.PRICES} is malformed: {self._price_problems[name]}"
            log.warning("No cost is counted on a worker", cluster=name, why=problem)
            self._warn(cluster, f"No cost is counted, as {problem}")


def _stated_prices(cluster: Json) -> str | None:
    return annotations_of(cluster).get(names.PRICES)
