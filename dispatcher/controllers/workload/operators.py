"""Watches for an operator on the manager, for the kinds that are held only by its absence.

An operator may serve only some namespaces, and a tenant can write what looks like its status. So a
sign of one stops only its own namespace. Elsewhere each job then waits, for a sign of its own.
"""

from collections.abc import Iterable

from dispatcher.controllers.workload.decision.state import KindPause
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.jobs.holds import AbsentOperator, other_status_writer
from dispatcher.kube.cache import Cache, Index
from dispatcher.kube.resources import Json, ObjectKey

WATCHING_SECONDS = 3.0  # an operator that runs writes a new job's status sooner
_POLL_SECONDS = 5.0


class OperatorWatch:
    """For one kind."""

    def __init__(self, adapter: JobAdapter, jobs: Cache) -> None:
        self._adapter = adapter
        self._jobs = jobs
        self._with_signs = Index(jobs, self._namespace_if_written)
        self._watched_since: dict[ObjectKey, float] = {}
        """By job while there is any sign, and otherwise by namespace alone."""
        self._with_signs.changed.connect(lambda _: self._watched_since.clear())
        jobs.changed.connect(self._forget_deleted)

    @classmethod
    def for_each(
        cls, adapters: Iterable[JobAdapter], manager: ManagerCluster
    ) -> dict[JobAdapter, "OperatorWatch"]:
        return {
            adapter: cls(adapter, manager.jobs[adapter.resource].cache)
            for adapter in adapters
            if isinstance(adapter, PodSetsAdapter) and isinstance(adapter.held_by, AbsentOperator)
        }

    def pause_of(self, job: ObjectKey, now: float) -> KindPause | None:
        if written := min(self._with_signs.keys_with(job.namespace), default=None):
            cause = (
                f"{other_status_writer(self._jobs[written])} wrote the status of "
                f"{self._adapter.resource.kind} {written} on the manager, so an operator seems to "
                "run there. Remove the operator, and delete the jobs it started"
            )
            return KindPause(now + _POLL_SECONDS, cause)
        watched = job if any(self._with_signs) else job._replace(name="")
        until = self._watched_since.setdefault(watched, now) + WATCHING_SECONDS
        return KindPause(until) if now < until else None

    def _namespace_if_written(self, job: Json) -> list[str]:
        """A job that has ended may date from before the operator was removed."""
        is_sign = other_status_writer(job) and not self._adapter.outcome(job)
        return [ObjectKey.of(job).namespace] if is_sign else []

    def _forget_deleted(self, old: Json | None, new: Json | None) -> None:
        if old and not new:
            self._watched_since.pop(ObjectKey.of(old), None)
