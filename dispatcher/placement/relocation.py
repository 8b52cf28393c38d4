"""Whether a job that is on a worker may move, and where to. Asking changes no placement."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from dispatcher.kube.meta import annotations_of
from dispatcher.kube.pods import ON_EVERY_NODE
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import keys, names
from dispatcher.placement.cache.snapshot import Snapshot
from dispatcher.placement.framework.handle import Handle
from dispatcher.placement.framework.interface import FOREVER, CycleState
from dispatcher.placement.framework.ranking import Candidate
from dispatcher.placement.job import Job
from dispatcher.placement.plugins.capacity import TO_BE_ASKED
from dispatcher.placement.plugins.pods_fit import PodsFit, is_known_to_fit
from dispatcher.placement.queue.queued_job import QueuedJob
from dispatcher.placement.queue.reservations import Reservations
from dispatcher.placement.quota import Room, fit
from dispatcher.placement.request import Request

PROMISED_SECONDS = 30.0  # ample for an eviction, after which the job is promised its own room


def why_opted_out(job: Json) -> str | None:
    """Why neither the descheduler nor `drain` may move the job, if its owner has forbidden it."""
    annotations, key = annotations_of(job), names.DESCHEDULE
    if keys.is_yes(annotations, key, default=True):
        return None
    unreadable = keys.why_unreadable(annotations, key)
    return unreadable or f"it is annotated {key}: {annotations[key][:64]!r}"


class _Relocation(NamedTuple):
    job: Job
    cluster: str
    until: float


class Relocations:
    """Room that was found for one job is not offered to the next."""

    def __init__(self, snapshot: Snapshot, reservations: Reservations) -> None:
        self._snapshot = snapshot
        self._reservations = reservations
        self._found: dict[ObjectKey, _Relocation] = {}

    def find(self, request: Request, handle: Handle, now: float) -> str | None:
        job, state = request.job, CycleState(self._snapshot)
        self._found = {k: r for k, r in self._found.items() if r.until > now and k != job.key}
        needs_estimate = self._snapshot.estimates is not None and handle.runs(PodsFit.name)
        with self._snapshot.trial():
            for other in self._found.values():
                self._snapshot.assume(other.job, other.cluster)
                self._snapshot.expect_pods(other.job, other.cluster)
            candidates = handle.rank(state, job, request.clusters, request.excluded).candidates
            for each in self._surest_first(job, candidates):
                view, is_free = self._snapshot.cluster(job, each.name), each.fit.room is Room.FREE
                if is_free and self._reservations.withheld_from(QueuedJob(request), view, now):
                    continue
                if is_free and (not needs_estimate or is_known_to_fit(state, job, view)):
                    self._found[job.key] = _Relocation(job, each.name, now + PROMISED_SECONDS)
                    return each.name
        return None

    def possible(
        self, request: Request, handle: Handle, leaving: Collection[str], *, for_certain: bool
    ) -> str | None:
        """Ignores a group's tie to a cluster that is being left, since all its jobs must leave."""
        snapshot, job = self._snapshot, request.job
        others = [name for name in request.clusters if name not in leaving]
        state = CycleState(snapshot, waited=FOREVER)
        state[TO_BE_ASKED] = others  # their quota is judged below
        with snapshot.trial():
            if job.group and snapshot.home_of(job.group) in leaving:
                snapshot.set_home(job.group, None)
            candidates = handle.rank(state, job, others, request.excluded).candidates
        holds = self._surely_holds if for_certain else self._may_hold
        return next(
            (c.name for c in self._surest_first(job, candidates) if holds(c.name, job)), None
        )

    def discard(self, key: ObjectKey) -> None:
        self._found.pop(key, None)

    def _surest_first(self, job: Job, candidates: list[Candidate]) -> list[Candidate]:
        """Those that cannot tell whether they have what the job needs come last.

        No job loses its work for a worker that may answer no in a moment.
        """
        answers = self._snapshot.needs
        answering = (each for each in candidates if not answers.has_failed(job, each.name))
        return sorted(answering, key=lambda each: answers.is_uncertain(job, each.name))

    def _may_hold(self, cluster: str, job: Job) -> bool:
        """A queue without cpu may well ignore it. One without a device most likely has none."""
        found = self._snapshot.cluster(job, cluster).fit(job)
        if found.room is not Room.NEVER:
            return True
        may_be_ignored = bool(found.uncovered) and ON_EVERY_NODE.issuperset(found.uncovered)
        return may_be_ignored and not self._snapshot.workers[cluster].has_ever_refused(job)

    def _surely_holds(self, cluster: str, job: Job) -> bool:
        """Counts only the quota and the needs that we can see."""
        if self._snapshot.needs.is_uncertain(job, cluster):
            return False
        queue = self._snapshot.cluster(job, cluster).queue
        return queue is not None and fit(job, replace(queue, may_have_more=False)).room > Room.NEVER
