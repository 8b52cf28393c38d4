"""Fetches a job's estimates before its cycle, since a cycle cannot wait.

A job whose estimates are in flight is set aside, and others go on. An estimator that was slow to
fail is not waited for again until it has answered, or `KEPT_FOR` has passed.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator

from dispatcher.kube.resources import ObjectKey
from dispatcher.placement.cache.estimates import Estimate, EstimateRequest, Estimates
from dispatcher.placement.cache.snapshot import Snapshot
from dispatcher.placement.priority_queue import PriorityQueue
from dispatcher.placement.request import QueueOrder, Request

FRESH_FOR = 2.0
KEPT_FOR = 30.0  # a job that has waited for a slow estimate may use its older ones
SLOW = 0.25
MAX_IN_FLIGHT = 500


class EstimateCache:
    def __init__(
        self,
        snapshot: Snapshot,
        send: Callable[[EstimateRequest], None],
        on_ready: Callable[[ObjectKey], None],
    ) -> None:
        """Each call of `send` must be followed, later, by one of `put`."""
        self._snapshot = snapshot
        self._estimates = snapshot.estimates = Estimates()
        self._send_query = send
        self._on_ready = on_ready
        self._sent_at: dict[EstimateRequest, float] = {}
        self._received_at: OrderedDict[EstimateRequest, float] = OrderedDict()
        self._failed_at: dict[str, float] = {}
        self._probed_at: dict[str, float] = {}
        self._awaited: dict[ObjectKey, set[EstimateRequest]] = {}
        self._awaiting: dict[EstimateRequest, set[ObjectKey]] = {}
        self._set_aside: PriorityQueue[ObjectKey, QueueOrder] = PriorityQueue()
        self._has_waited: set[ObjectKey] = set()

    def __contains__(self, key: object) -> bool:
        return key in self._set_aside

    @property
    def is_busy(self) -> bool:
        return len(self._sent_at) >= MAX_IN_FLIGHT

    def sets_aside(self, request: Request, order: QueueOrder, now: float) -> bool:
        """Whether its cycle must wait. If so, `on_ready` tells when it need not."""
        key, has_waited = request.job.key, request.job.key in self._has_waited
        if key in self:
            return True
        self._has_waited.discard(key)
        awaited = self.prefetch(request, now, may_be_stale=has_waited)
        if not has_waited and self._set_aside and self._set_aside.first()[1] < order:
            awaited |= self._awaited[self._set_aside.first()[0]]  # or it would take that one's room
        if awaited:
            self._awaited[key] = awaited
            self._set_aside.put(key, order)
            for query in awaited:
                self._awaiting.setdefault(query, set()).add(key)
        return bool(awaited)

    def prefetch(self, request: Request, now: float, *, may_be_stale: bool) -> set[EstimateRequest]:
        """Returns the requests in flight that are worth waiting for."""
        self._expire(now)
        oldest = now - (KEPT_FOR if may_be_stale else FRESH_FOR)
        awaited = set()
        for query in self._queries_for(request):
            if self._received_at.get(query, -math.inf) > oldest:
                continue
            if query.cluster not in self._estimates.failing:
                awaited.add(query)
                self._send(query, now)
            else:
                self._drop(query)
                if self._probed_at.get(query.cluster, -math.inf) <= now - FRESH_FOR:
                    self._probed_at[query.cluster] = now
                    self._send(query, now)
        return awaited

    def is_in_flight(self, query: EstimateRequest) -> bool:
        return query in self._sent_at

    def put(self, query: EstimateRequest, estimate: Estimate, now: float) -> None:
        took = now - self._sent_at.pop(query)
        if estimate.times is None and took > SLOW:
            self._estimates.failing[query.cluster] = estimate.cause
            self._failed_at[query.cluster] = now
        else:
            self.reset_backoff(query.cluster)
        self._drop(query)
        self._estimates.results[query], self._received_at[query] = estimate, now
        for key in self._awaiting.pop(query, ()):
            self._awaited[key].remove(query)
            if not self._awaited[key]:
                self.discard(key)
                self._has_waited.add(key)
                self._on_ready(key)

    def reset_backoff(self, cluster: str) -> None:
        """Wait for its estimator again."""
        self._estimates.failing.pop(cluster, None)
        self._failed_at.pop(cluster, None)
        self._probed_at.pop(cluster, None)

    def discard(self, key: ObjectKey) -> None:
        self._set_aside.discard(key)
        self._has_waited.discard(key)
        for query in self._awaited.pop(key, ()):
            self._awaiting[query].remove(key)

    def _expire(self, now: float) -> None:
        oldest = now - KEPT_FOR
        while next(iter(self._received_at.values()), now) < oldest:
            self._drop(next(iter(self._received_at)))
        for cluster in [name for name, at in self._failed_at.items() if at < oldest]:
            self.reset_backoff(cluster)

    def _queries_for(self, request: Request) -> Iterator[EstimateRequest]:
        job = request.job
        if not job.problem and any(each.count for each in job.pod_sets):
            for cluster in self._snapshot.clusters(job, request.clusters):
                if cluster.reachable and not (cluster.problem or cluster.name in request.excluded):
                    yield EstimateRequest.about(job, cluster)

    def _send(self, query: EstimateRequest, now: float) -> None:
        if not self.is_in_flight(query):
            self._sent_at[query] = now
            self._send_query(query)

    def _drop(self, query: EstimateRequest) -> None:
        self._received_at.pop(query, None)
        self._estimates.results.pop(query, None)
