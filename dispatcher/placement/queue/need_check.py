"""Keeps one job's nominees unpublished until their workers have said that they have its needs.

A cycle chooses as if each worker that was not asked had everything, and promises the job its room
there. So only the chosen workers need be asked, and the job loses nothing by the wait.
"""

import math
from collections.abc import Callable, Collection
from heapq import nsmallest

from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue.placement_record import SHOWN_IN_QUEUE, RefusalCode
from dispatcher.placement.cache.need_answers import LONGEST_WAIT_FOR_ANSWER, NeedAnswers
from dispatcher.placement.cache.need_cache import RECHECK_AFTER, NeedCache, Subscription
from dispatcher.placement.framework.interface import ClusterRefusal, CycleState
from dispatcher.placement.framework.ranking import Candidate, Ranking
from dispatcher.placement.plugins.tiers import WAITED_FOR
from dispatcher.placement.queue.queued_job import QueuedJob
from dispatcher.placement.queue.reservations import ReservedRoom

_UNCERTAIN = ClusterRefusal(RefusalCode.NEED_UNKNOWN, "cannot tell if it has what the job needs")


def pass_over_uncertain(
    answers: NeedAnswers,
    queued: QueuedJob,
    ranking: Ranking,
    published: Collection[str],
    shows_room: Callable[[Candidate], bool],
) -> None:
    """Rules out the workers that cannot say if they have the job's needs, if another has room.

    A lower score would not do, since not every strategy goes by scores.
    """
    uncertain = {c.name for c in ranking.candidates if answers.is_uncertain(queued.job, c.name)}
    if uncertain and any(shows_room(c) for c in ranking.candidates if c.name not in uncertain):
        passed_over = uncertain.difference(published)
        ranking.refusals |= dict.fromkeys(sorted(passed_over), _UNCERTAIN)
        ranking.candidates = [each for each in ranking.candidates if each.name not in passed_over]


class NeedCheck:
    __slots__ = ("_cache", "_gives_up_at", "_on_change", "_queued", "_subscription", "retry_at")

    def __init__(
        self, cache: NeedCache, queued: QueuedJob, on_change: Callable[[ObjectKey], None]
    ) -> None:
        self.retry_at = math.inf
        """When to run the next cycle, if the job waits for a failed lookup to be repeated."""
        self._gives_up_at = math.inf
        self._cache = cache
        self._queued = queued
        self._on_change = on_change
        self._subscription: Subscription | None = None

    def follow_request(self) -> None:
        request = self._queued.request
        self._subscription = self._cache.subscribe(request, self._on_change, self._subscription)

    def close(self) -> None:
        self._cache.unsubscribe(self._subscription)
        self._subscription = None

    def must_wait(
        self,
        ranking: Ranking,
        state: CycleState,
        published: Collection[str],
        reserved: ReservedRoom | None,
        now: float,
    ) -> bool:
        """For the end of a cycle. A job without room also asks the workers that it waits for."""
        self.follow_request()  # its group's needs may have changed
        self.retry_at = math.inf
        queued, subscription = self._queued, self._subscription
        if not subscription:
            return False
        if queued.is_under_way:
            return self._cache.must_wait(subscription, now, chosen=())
        chosen = [name for name in queued.nominees if name not in published]
        named, others = list(queued.nominees), [each.name for each in ranking.candidates]
        if not queued.has_room:
            in_tier = state.get(WAITED_FOR, ())
            named += nsmallest(SHOWN_IN_QUEUE, others) + nsmallest(SHOWN_IN_QUEUE, in_tier)
            named += [reserved.cluster] if reserved else []
            others += in_tier
        if self._cache.must_wait(subscription, now, chosen=chosen, named=named, others=others):
            return True
        return queued.request.grow_only and self._awaits_retry(state.snapshot.needs, chosen, now)

    def _awaits_retry(self, answers: NeedAnswers, chosen: Collection[str], now: float) -> bool:
        """In Nominate mode, a nomination is final: there is no second check before binding."""
        job = self._queued.job
        if not any(
            answers.has_failed(job, name)
            or (name in answers.silent and answers.is_uncertain(job, name))
            for name in chosen
        ):
            self._gives_up_at = math.inf
            return False
        self._gives_up_at = min(self._gives_up_at, now + LONGEST_WAIT_FOR_ANSWER)
        if now >= self._gives_up_at:
            return False
        self.retry_at = min(now + RECHECK_AFTER, self._gives_up_at)
        return True
