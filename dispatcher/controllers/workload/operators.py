"""Watches for an operator on the manager, for the kinds that are held only by its absence."""

from collections.abc import Iterable
from functools import partial

from dispatcher.controllers.workload.decision.state import KindPause
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.jobs.holds import AbsentOperator, other_status_writer
from dispatcher.kube.cache import Index
from dispatcher.kube.resources import Json

WATCHING_SECONDS = 3.0  # an operator that runs writes a new job's status sooner
_POLL_SECONDS = 5.0


class OperatorWatch:
    def __init__(self, manager: ManagerCluster, adapters: Iterable[JobAdapter]) -> None:
        self._writers: dict[JobAdapter, Index[str]] = {
            adapter: Index(manager.jobs[adapter.resource].cache, partial(_writers_of, adapter))
            for adapter in adapters
            if isinstance(adapter, PodSetsAdapter) and isinstance(adapter.held_by, AbsentOperator)
        }
        self._watched_since: dict[JobAdapter, float] = {}
        for adapter, index in self._writers.items():
            index.changed.connect(partial(self._watch_again, adapter))

    def pause_of(self, adapter: JobAdapter, now: float) -> KindPause | None:
        """Asked about a job that is ready to go, which an operator would have noticed too."""
        if (writers := self._writers.get(adapter)) is None:
            return None
        for writer in writers:
            job = min(writers.keys_with(writer))
            cause = (
                f"{writer} wrote the status of {adapter.resource.kind} {job} on the manager, so an "
                "operator seems to run there. Remove the operator, and delete the jobs it started"
            )
            return KindPause(now + _POLL_SECONDS, cause)
        until = self._watched_since.setdefault(adapter, now) + WATCHING_SECONDS
        return KindPause(until) if now < until else None

    def _watch_again(self, adapter: JobAdapter, _writer: str) -> None:
        self._watched_since.pop(adapter, None)


def _writers_of(adapter: JobAdapter, job: Json) -> list[str]:
    """A job that has ended may date from before the operator was removed."""
    writer = other_status_writer(job)
    return [writer] if writer and not adapter.outcome(job) else []
