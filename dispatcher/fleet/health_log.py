"""Says once what is wrong with a worker, since no status may be ours to write."""

from collections import defaultdict

import structlog

from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.worker import Worker
from dispatcher.kube.resources import Resource

log = structlog.get_logger()


class HealthLog:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._problems: dict[str, str] = {}
        self._forbidden: defaultdict[str, set[Resource]] = defaultdict(set)

    def note(self, cluster: str) -> None:
        if worker := self._fleet.workers.get(cluster):
            self._note_problem(worker)
            self._note_forbidden_kinds(worker)
        else:
            self._problems.pop(cluster, None)
            self._forbidden.pop(cluster, None)

    def _note_problem(self, worker: Worker) -> None:
        if problem := worker.problem:
            if self._problems.get(worker.name) != str(problem):
                self._problems[worker.name] = why = str(problem)
                log.warning(
                    "Cannot use a worker", cluster=worker.name, reason=problem.reason, why=why
                )
        elif worker.is_connected and worker.name in self._problems:
            del self._problems[worker.name]
            log.info("A worker is usable again", cluster=worker.name)

    def _note_forbidden_kinds(self, worker: Worker) -> None:
        if not (worker.is_connected and worker.is_settled):
            return
        told = self._forbidden[worker.name]
        told -= {kind for kind in told if worker.copies[kind].healthy}
        if news := {kind for kind, each in worker.copies.items() if each.is_forbidden} - told:
            told |= news
            log.warning(
                "A worker forbids job kinds, so it gets none of them; "
                "grant them in the dispatcher's role there",
                cluster=worker.name,
                kinds=sorted(map(str, news)),
            )
