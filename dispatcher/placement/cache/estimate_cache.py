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
        self._send_request = send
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
            for estimate_request in awaited:
                self._awaiting.setdefault(estimate_request, set()).add(key)
        return bool(awaited)

    def prefetch(self, request: Request, now: float, *, may_be_stale: bool) -> set[EstimateRequest]:
        """Returns the requests in flight that are worth waiting for."""
        self._expire(now)
        oldest = now - (KEPT_FOR if may_be_stale else FRESH_FOR)
        awaited = set()
        for estimate_request in self._estimate_requests_for(request):
            if self._received_at.get(estimate_request, -math.inf) > oldest:
                continue
            if estimate_request.cluster not in self._estimates.failing:
                awaited.add(estimate_request)
                self._send(estimate_request, now)
            else:
                self._drop(estimate_request)
                if self._probed_at.get(estimate_request.cluster, -math.inf) <= now - FRESH_FOR:
                    self._probed_at[estimate_request.cluster] = now
                    self._send(estimate_request, now)
        return awaited

    def is_in_flight(self, estimate_request: EstimateRequest) -> bool:
        return estimate_request in self._sent_at

    def put(self, estimate_request: EstimateRequest, estimate: Estimate, now: float) -> None:
        took = now - self._sent_at.pop(estimate_request)
        if estimate.times is None and took > SLOW:
            self._estimates.failing[estimate_request.cluster] = estimate.cause
            self._failed_at[estimate_request.cluster] = now
        else:
            self.reset_backoff(estimate_request.cluster)
        self._drop(estimate_request)
        self._estimates.results[estimate_request], self._received_at[estimate_request] = (
            estimate,
            now,
        )
        for key in self._awaiting.pop(estimate_request, ()):
            self._awaited[key].remove(estimate_request)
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
        for estimate_request in self._awaited.pop(key, ()):
            self._awaiting[estimate_request].remove(key)

    def _expire(self, now: float) -> None:
        oldest = now - KEPT_FOR
        while next(iter(self._received_at.values()), now) < oldest:
            self._drop(next(iter(self._received_at)))
        for cluster in [name for name, at in self._failed_at.items() if at < oldest]:
            self.reset_backoff(cluster)

    def _estimate_requests_for(self, request: Request) -> Iterator[EstimateRequest]:
        job = request.job
        if not job.problem and any(each.count for each in job.pod_sets):
            for cluster in self._snapshot.clusters(job, request.clusters):
                if cluster.reachable and not (cluster.problem or cluster.name in request.excluded):
                    yield EstimateRequest.about(job, cluster)

    def _send(self, estimate_request: EstimateRequest, now: float) -> None:
        if not self.is_in_flight(estimate_request):
            self._sent_at[estimate_request] = now
            self._send_request(estimate_request)

    def _drop(self, estimate_request: EstimateRequest) -> None:
        self._received_at.pop(estimate_request, None)
        self._estimates.results.pop(estimate_request, None)
