"""Gets a job's estimates before its cycle, since a cycle cannot wait.

A job whose answers are on their way is set aside, and others go on. An estimator that was slow to
fail is not waited for again until it has answered, or that failure is old news.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator

from dispatcher.kube.resources import ObjectKey
from dispatcher.placement.cache.estimates import Estimate, EstimateRequest, Estimates
from dispatcher.placement.cache.snapshot import Snapshot
from dispatcher.placement.priority_queue import PriorityQueue
from dispatcher.placement.queue.queued_job import QueuedJob
from dispatcher.placement.request import Rank, Request

FRESH_FOR = 2.0
KEPT_FOR = 30.0  # a job that has waited for a slow answer makes do with its older ones
SLOW = 0.25
MAX_OPEN_QUESTIONS = 500


class EstimateCache:
    def __init__(
        self,
        snapshot: Snapshot,
        ask: Callable[[EstimateRequest], None],
        on_ready: Callable[[ObjectKey], None],
    ) -> None:
        """Each call of `ask` must be followed, later, by one of `take_answer`."""
        self._snapshot = snapshot
        self._estimates = snapshot.estimates = Estimates()
        self._ask = ask
        self._on_ready = on_ready
        self._asked_at: dict[EstimateRequest, float] = {}
        self._answered_at: OrderedDict[EstimateRequest, float] = OrderedDict()
        self._failed_at: dict[str, float] = {}
        self._probed_at: dict[str, float] = {}
        self._awaited: dict[ObjectKey, set[EstimateRequest]] = {}
        self._awaiting: dict[EstimateRequest, set[ObjectKey]] = {}
        self._set_aside: PriorityQueue[ObjectKey, Rank] = PriorityQueue()
        self._has_waited: set[ObjectKey] = set()

    def __contains__(self, key: object) -> bool:
        return key in self._set_aside

    @property
    def is_busy(self) -> bool:
        return len(self._asked_at) >= MAX_OPEN_QUESTIONS

    def sets_aside(self, attempt: QueuedJob, now: float) -> bool:
        """Whether its cycle must wait. If so, `on_ready` tells when it need not."""
        key, has_waited = attempt.key, attempt.key in self._has_waited
        if key in self:
            return True
        self._has_waited.discard(key)
        awaited = self.ask_about(attempt.request, now, may_be_stale=has_waited)
        if not has_waited and self._set_aside and self._set_aside.first()[1] < attempt.rank:
            awaited |= self._awaited[self._set_aside.first()[0]]  # or it would take that one's room
        if awaited:
            self._awaited[key] = awaited
            self._set_aside.put(key, attempt.rank)
            for question in awaited:
                self._awaiting.setdefault(question, set()).add(key)
        return bool(awaited)

    def ask_about(
        self, request: Request, now: float, *, may_be_stale: bool
    ) -> set[EstimateRequest]:
        """Returns the open questions that are worth waiting for."""
        self._expire(now)
        oldest = now - (KEPT_FOR if may_be_stale else FRESH_FOR)
        awaited = set()
        for question in self._questions_about(request):
            if self._answered_at.get(question, -math.inf) > oldest:
                continue
            if question.cluster not in self._estimates.failing:
                awaited.add(question)
                self._put(question, now)
            else:
                self._drop_answer(question)
                if self._probed_at.get(question.cluster, -math.inf) <= now - FRESH_FOR:
                    self._probed_at[question.cluster] = now
                    self._put(question, now)
        return awaited

    def is_open(self, question: EstimateRequest) -> bool:
        return question in self._asked_at

    def take_answer(self, question: EstimateRequest, answer: Estimate, now: float) -> None:
        took = now - self._asked_at.pop(question)
        if answer.times is None and took > SLOW:
            self._estimates.failing[question.cluster] = answer.cause
            self._failed_at[question.cluster] = now
        else:
            self.pardon(question.cluster)
        self._drop_answer(question)
        self._estimates.answers[question], self._answered_at[question] = answer, now
        for key in self._awaiting.pop(question, ()):
            self._awaited[key].remove(question)
            if not self._awaited[key]:
                self.discard(key)
                self._has_waited.add(key)
                self._on_ready(key)

    def pardon(self, cluster: str) -> None:
        """Wait for its estimator again."""
        self._estimates.failing.pop(cluster, None)
        self._failed_at.pop(cluster, None)
        self._probed_at.pop(cluster, None)

    def discard(self, key: ObjectKey) -> None:
        self._set_aside.discard(key)
        self._has_waited.discard(key)
        for question in self._awaited.pop(key, ()):
            self._awaiting[question].remove(key)

    def _expire(self, now: float) -> None:
        oldest = now - KEPT_FOR
        while next(iter(self._answered_at.values()), now) < oldest:
            self._drop_answer(next(iter(self._answered_at)))
        for cluster in [name for name, at in self._failed_at.items() if at < oldest]:
            self.pardon(cluster)

    def _questions_about(self, request: Request) -> Iterator[EstimateRequest]:
        job = request.job
        if not job.problem and any(each.count for each in job.pod_sets):
            for cluster in self._snapshot.clusters(job, request.clusters):
                if cluster.reachable and not (cluster.problem or cluster.name in request.excluded):
                    yield EstimateRequest.about(job, cluster)

    def _put(self, question: EstimateRequest, now: float) -> None:
        if not self.is_open(question):
            self._asked_at[question] = now
            self._ask(question)

    def _drop_answer(self, question: EstimateRequest) -> None:
        self._answered_at.pop(question, None)
        self._estimates.answers.pop(question, None)
