"""A Workload's back-offs and rate limits. They are lost in a restart, which only costs a retry."""

import math
from dataclasses import dataclass, field

from dispatcher.kube.flowcontrol import Backoff
from dispatcher.placement.cache.need_answers import LONGEST_WAIT_FOR_ANSWER

MESSAGE_INTERVAL_SECONDS = 5
_BACKOFF = Backoff(first=15, longest=300)  # long enough for the job to start elsewhere
_FAILURES_THAT_MAKE_A_REFUSAL = 6
_LONGEST_FAILING_SECONDS = 20  # so two tries are enough if each takes until its deadline


@dataclass(frozen=True, slots=True)
class _LatestRefusal:
    reason: str
    until: float
    count: int


@dataclass(slots=True)
class RetryState:
    quiet_until: float = -math.inf
    saw_deletion: bool = False
    failed_on: tuple[str, ...] = ()
    """The workers on which the job was interrupted, the latest last."""
    given_up: dict[str, float] = field(default_factory=dict)
    """The workers that were lost to the job, as `ObservedState.given_up` has them."""
    _refusals: dict[str, _LatestRefusal] = field(default_factory=dict)
    _failed_creates: dict[str, list[float]] = field(default_factory=dict)
    """When each began."""
    _needs_unknown_since: dict[str, float] = field(default_factory=dict)

    def backing_off(self, now: float) -> dict[str, str]:
        return {cluster: r.reason for cluster, r in self._refusals.items() if r.until > now}

    def next_expiry(self, now: float) -> float:
        return min((r.until for r in self._refusals.values() if r.until > now), default=math.inf)

    def back_off(self, cluster: str, reason: str, now: float) -> None:
        self._failed_creates.pop(cluster, None)
        earlier = self._refusals.get(cluster)
        if not (earlier and earlier.until > now):
            count = earlier.count + 1 if earlier else 1
            self._refusals[cluster] = _LatestRefusal(reason, now + _BACKOFF.delay(count), count)

    def forget_refusals(self) -> None:
        """For a job that was edited, and may now be accepted."""
        self._refusals.clear()
        self._failed_creates.clear()

    def note_failed_create(self, cluster: str, began: float) -> bool:
        """Returns whether it has failed there so often or so long that it is as good as refused."""
        tries = self._failed_creates.setdefault(cluster, [])
        tries.append(began)
        is_often = len(tries) >= _FAILURES_THAT_MAKE_A_REFUSAL
        return is_often or began - tries[0] >= _LONGEST_FAILING_SECONDS

    def note_failed_lookup(self, cluster: str, now: float) -> bool:
        """Returns whether the job has waited long enough to learn if its needs are there."""
        since = self._needs_unknown_since.setdefault(cluster, now)
        return now - since >= LONGEST_WAIT_FOR_ANSWER

    def note_create(self, cluster: str) -> None:
        self._needs_unknown_since.pop(cluster, None)
        self._failed_creates.pop(cluster, None)

    def note_interruption(self, cluster: str) -> None:
        self.failed_on = (*(each for each in self.failed_on if each != cluster), cluster)

    def note_message(self, now: float) -> None:
        self.quiet_until = now + MESSAGE_INTERVAL_SECONDS
