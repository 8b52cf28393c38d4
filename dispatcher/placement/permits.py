"""Jobs whose nominations a Permit plugin holds back."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from dispatcher.kube.resources import Key
from dispatcher.placement.job import Job
from dispatcher.placement.status import Status

LONGEST_WAIT = 15 * 60.0  # as in kube-scheduler


class _Hold(NamedTuple):
    deadline: float
    reason: str


class WaitingJob:
    """Goes ahead once every plugin that holds it has allowed it, unless any plugin rejects it."""

    def __init__(self, job: Job, on_answer: Callable[[Key], None]) -> None:
        self.job = job
        self._on_answer = on_answer
        self._holds: dict[str, _Hold] = {}
        self._rejection = ""

    def allow(self, plugin: str) -> None:
        if self._holds.pop(plugin, None):
            self._on_answer(self.job.key)

    def reject(self, plugin: str, reason: str) -> None:
        self._rejection = f"{plugin}: {reason}"
        self._on_answer(self.job.key)

    def hold(self, plugin: str, reason: str, until: float) -> None:
        self._holds.setdefault(plugin, _Hold(until, reason))

    @property
    def deadline(self) -> float:
        return min((hold.deadline for hold in self._holds.values()), default=0)

    def outcome(self, now: float) -> Status:
        if self._rejection:
            return Status.unschedulable(self._rejection)
        if not self._holds:
            return Status()
        deadline, reason = min(self._holds.values())
        if deadline <= now:
            return Status.unschedulable(f"{reason} (timed out)")
        return Status.wait(reason, deadline - now)


class WaitingJobs:
    """Plugins iterate over it, or `get` one job. The rest is for the scheduler."""

    def __init__(self, on_answer: Callable[[Key], None] = lambda _: None) -> None:
        self._on_answer = on_answer
        self._by_uid: dict[str, WaitingJob] = {}

    def __iter__(self) -> Iterator[WaitingJob]:
        return iter(list(self._by_uid.values()))

    def get(self, uid: str) -> WaitingJob | None:
        return self._by_uid.get(uid)

    def hold(self, job: Job, waits: Mapping[str, Status], now: float) -> None:
        waiting = self._by_uid.setdefault(job.uid, WaitingJob(job, self._on_answer))
        for plugin, status in waits.items():
            waiting.hold(plugin, status.reason, until=now + min(status.timeout, LONGEST_WAIT))

    def discard(self, uid: str) -> None:
        self._by_uid.pop(uid, None)
