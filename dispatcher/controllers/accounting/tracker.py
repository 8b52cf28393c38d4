"""Follows each attempt in the caches, on a standby as on the leader.

The manager's Workload says which worker has the job, and why that ends. The mirror says when the
job holds quota there, and how much. Times come from the objects where they have any, so what
happened while nobody was watching is dated correctly.
"""

import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import structlog

from dispatcher.controllers.accounting.attempt import (
    NOTHING,
    Amounts,
    Assignment,
    Attempt,
    EndCause,
    Ending,
    ending_on_worker,
    requests_of,
)
from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.routes import Routes
from dispatcher.kube.meta import created_at
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.signal import Signal
from dispatcher.kueue.cordon import Cordon
from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.workload import Workload, transition_time
from dispatcher.telemetry.logs import traceback

log = structlog.get_logger()

LOOK_BACK_SECONDS = 24 * 3600
"""At the start, Workloads that finished longer ago are left out."""


class _ManagersView(NamedTuple):
    """All that is known of an attempt whose mirror this process never saw."""

    requests: Amounts
    admitted_at: float
    finished_at: float | None


class AttemptTracker:
    def __init__(
        self,
        manager: ManagerCluster,
        fleet: Fleet,
        routes: Routes,
        clock: Callable[[], float],
        counted_until: Callable[[str], float],
    ) -> None:
        self.changed: Signal[[Attempt, Amounts]] = Signal()
        """At its `changed_at`, it took that much more, or less if negative."""
        self.ended: Signal[[Attempt]] = Signal()
        self._workloads = manager.workloads.cache
        self._clusters = manager.clusters.cache
        self._fleet = fleet
        self._routes = routes
        self._clock = clock
        self._counted_until = counted_until
        self._attempts: dict[ObjectKey, Attempt] = {}
        self._open_on: Counter[str] = Counter()
        self._ending: dict[str, dict[Attempt, _ManagersView | None]] = {}
        """By worker, the attempts that wait for its side of their end."""
        self._other_names: dict[Attempt, str] = {}
        """For a mirror that shows under a second MultiKueueCluster, the name of that."""
        self._read_until: dict[str, float] = {}
        """By worker, when it could last be read. Infinite while it can."""
        self._max_skew: dict[str, float] = {}
        """By worker, that of its latest attempt. It serves for those that were found running."""

    def start(self) -> None:
        """After the manager's caches have synced, and before the fleet runs."""
        self._workloads.changed.connect(self._on_workload)
        self._fleet.worker_changed.connect(self._on_worker)
        too_old = self._clock() - LOOK_BACK_SECONDS
        for key, found in self._workloads.items():
            try:
                workload = Workload(found)
                noticed_at = workload.finished_at if workload.finish else 0
                is_old = workload.finish and noticed_at < too_old and not workload.was_replaced
                if not is_old and (assignment := Assignment.of(workload)):
                    self._open(workload, assignment, noticed_at)
            except Exception:  # as for a listener: one malformed object affects no other
                log.error("Cannot account for a Workload", workload=str(key), **traceback())

    def has_attempts_on(self, cluster: str) -> bool:
        return cluster in self._open_on

    def known_until(self, cluster: str) -> float:
        """Up to when the worker's usage is known. Its jobs may have ended since."""
        return self._read_until.get(cluster, -math.inf) if cluster in self._open_on else math.inf

    def _on_workload(self, old: Json | None, new: Json | None) -> None:
        key, now = ObjectKey.of(new or old or {}), self._clock()
        workload = Workload(new) if new else None
        assignment = Assignment.of(workload) if workload else None
        if attempt := self._attempts.get(key):
            self._follow_workload(attempt, workload, assignment, old or {}, now)
            if assignment in (None, attempt.assignment):
                return
            if key in self._attempts:  # the job has gone on elsewhere
                self._end(attempt)
        if workload and assignment and not (old and Assignment.of(Workload(old)) == assignment):
            self._open(workload, assignment, now)

    def _open(self, workload: Workload, assignment: Assignment, noticed_at: float) -> None:
        if not any(self._routes.of(check.name) for check in workload.checks):
            return
        self._attempts[workload.key] = attempt = Attempt.of(workload, assignment)
        self._open_on[attempt.cluster] += 1
        self._follow_mirror(attempt, self._mirror_of(attempt))
        self._follow_workload(attempt, workload, assignment, workload.json, noticed_at)

    def _mirror_of(self, attempt: Attempt) -> Workload | None:
        worker = self._fleet.workers.get(attempt.cluster)
        found = worker.mirrors.cache.get(attempt.workload) if worker else None
        return Workload(found) if found else None

    def _follow_workload(
        self,
        attempt: Attempt,
        workload: Workload | None,
        assignment: Assignment | None,
        before: Json,
        noticed_at: float,
    ) -> None:
        is_unassigned = assignment != attempt.assignment
        if not attempt.ending:
            ending = attempt.assignment.ending_on(workload)
            if not (ending or is_unassigned):
                return
            attempt.ending = ending or Ending(EndCause.EVICTED)
            last = workload if workload and not is_unassigned else Workload(before)
            view = None if attempt.has_seen_mirror else _managers_view(last)
            self._ending.setdefault(attempt.cluster, {})[attempt] = view
        attempt.is_released = is_unassigned or bool(workload and workload.finish)
        attempt.noticed_at = noticed_at
        self._end_if_over(attempt)

    def _on_mirror(self, cluster: str, old: Json | None, new: Json | None) -> None:
        attempt = self._attempts.get(ObjectKey.of(new or old or {}))
        if attempt and attempt.cluster == cluster:
            self._follow_mirror(attempt, Workload(new) if new else None)
            self._end_if_over(attempt)
        elif attempt and new and (stamp := Stamp.on(new)) and stamp.cluster == attempt.cluster:
            self._other_names[attempt] = cluster
            self._follow_rename(attempt)

    def _follow_rename(self, attempt: Attempt) -> None:
        """As in the decision, the new name counts once the old one leads nowhere."""
        old, new = attempt.cluster, self._other_names[attempt]
        is_gone = self.known_until(old) < math.inf and not self._fleet.is_settling(old)
        if not (is_gone and self._read_until.get(new) == math.inf):
            return
        self._stop(attempt, self._last_seen(attempt))
        if attempt.ending:
            self._ending.setdefault(new, {})[attempt] = self._ending[old][attempt]
        self._leave_worker(attempt)
        attempt.cluster = new
        self._open_on[new] += 1
        self._follow_mirror(attempt, self._mirror_of(attempt))
        self._end_if_over(attempt)

    def _follow_mirror(self, attempt: Attempt, mirror: Workload | None) -> None:
        if not (mirror and attempt.assignment.has_mirror(mirror)):
            self._stop(attempt, self._last_seen(attempt))
            return
        attempt.has_seen_mirror = True
        attempt.ending_on_worker = ending_on_worker(mirror) or attempt.ending_on_worker
        if mirror.is_admitted and not mirror.finish:
            self._follow_running(attempt, mirror)
            return
        stop = mirror.finish or mirror.condition("Admitted")
        if attempt.start is None and (mirror.is_admitted or (mirror.eviction and stop)):
            self._hold(attempt, mirror, self._start_of(attempt, mirror))  # it ran unobserved
        self._stop(attempt, self._end_of(attempt, stop) if stop else self._clock())

    def _follow_running(self, attempt: Attempt, mirror: Workload) -> None:
        if attempt.counts is None:
            if attempt.start is None and self.known_until(attempt.cluster) == math.inf:
                age = self._clock() - self._dated(mirror.admitted_at)
                attempt.max_skew = self._max_skew[attempt.cluster] = age
            self._hold(attempt, mirror, self._start_of(attempt, mirror))
        elif attempt.counts != tuple(mirror.counts_wanted.values()):
            self._hold(attempt, mirror, self._last_seen(attempt))

    def _start_of(self, attempt: Attempt, mirror: Workload) -> float:
        admitted_at = mirror.admitted_at if mirror.is_admitted else created_at(mirror.json)
        return self._dated(max(admitted_at, attempt.not_before))

    def _end_of(self, attempt: Attempt, condition: Json) -> float:
        """An old timestamp on a live watch means a slow watch, or a clock that is behind."""
        is_live = self.known_until(attempt.cluster) == math.inf
        skew = self._max_skew.get(attempt.cluster, 0)
        skew = skew if attempt.max_skew is None else attempt.max_skew
        return self._dated(transition_time(condition) + (skew if is_live else 0))

    def _dated(self, timestamp: float) -> float:
        """A timestamp is rounded down, so use the end of its second, or now if that is earlier."""
        return min(self._clock(), timestamp + 1)

    def _last_seen(self, attempt: Attempt) -> float:
        """The time for a change that has no timestamp."""
        return min(self._clock(), self.known_until(attempt.cluster))

    def _hold(self, attempt: Attempt, mirror: Workload, at: float) -> None:
        wanted, admitted = mirror.counts_wanted, mirror.counts_admitted
        attempt.counts = tuple(wanted.values())
        held = requests_of(mirror, wanted)
        if attempt.start is None:
            attempt.requests = held if wanted == admitted else requests_of(mirror, admitted)
        # Of one that is found finished, the last Pods may show as reclaimed.
        self._change(attempt, (held or attempt.requests) if mirror.finish else held, at)

    def _stop(self, attempt: Attempt, at: float) -> None:
        if attempt.counts is not None:
            attempt.counts = None
            self._change(attempt, NOTHING, at)

    def _change(self, attempt: Attempt, held: Amounts, at: float) -> None:
        before, attempt.held = attempt.held, held
        attempt.changed_at = max(attempt.changed_at, at)
        if attempt.start is None:
            attempt.start = attempt.changed_at
        difference = {each: held.get(each, 0) - before.get(each, 0) for each in {**before, **held}}
        self.changed.emit(attempt, difference)

    def _end_if_over(self, attempt: Attempt) -> None:
        if not attempt.ending:
            return
        cluster, view = attempt.cluster, self._ending[attempt.cluster][attempt]
        if self.known_until(cluster) == math.inf:
            is_over = attempt.counts is None
        elif attempt.ending.cause is EndCause.RESIZED or (view and view.finished_at):
            # A resized job runs on until the worker lets it grow. A finished one may have ended
            # long before the manager heard. Only the mirror can tell.
            is_over = not (cluster in self._fleet.workers or self._fleet.is_settling(cluster))
        else:
            is_over = attempt.is_released and not self._fleet.is_settling(cluster)
        if is_over:
            self._end(attempt)

    def _end(self, attempt: Attempt) -> None:
        assert attempt.ending
        cluster = attempt.cluster
        view = self._ending[cluster][attempt]
        self._stop(attempt, self._last_seen(attempt))
        if view and not attempt.has_seen_mirror:
            attempt.requests = view.requests
            self._change(attempt, view.requests, self._dated(view.admitted_at))
            end = self._dated(view.finished_at) if view.finished_at else None
            self._change(attempt, NOTHING, end or self._counted_until(cluster))
        found = self._clusters.get(ObjectKey("", cluster))
        attempt.ending = attempt.ending.explained_by(
            attempt.ending_on_worker,
            is_unreachable=self.known_until(cluster) < math.inf,
            is_cordoned=bool(found and Cordon.on(found)),
        )
        del self._attempts[attempt.workload]
        self._leave_worker(attempt)
        attempt.noticed_at = max(attempt.noticed_at, attempt.changed_at)
        if attempt.start is not None:
            self.ended.emit(attempt)

    def _leave_worker(self, attempt: Attempt) -> None:
        cluster = attempt.cluster
        self._other_names.pop(attempt, None)
        self._ending.get(cluster, {}).pop(attempt, None)
        self._open_on[cluster] -= 1
        if not self._open_on[cluster]:
            del self._open_on[cluster]
            self._ending.pop(cluster, None)

    def _on_worker(self, cluster: str) -> None:
        worker, before = self._fleet.workers.get(cluster), self._read_until.get(cluster)
        if worker and before is None:
            worker.mirrors.cache.changed.connect(partial(self._on_mirror, cluster))
        if worker and worker.is_connected:
            self._read_until[cluster] = math.inf
        else:
            self._read_until[cluster] = -math.inf if before is None else min(before, self._clock())
        for attempt in list(self._other_names):
            self._follow_rename(attempt)
        for attempt in list(self._ending.get(cluster, ())):
            self._end_if_over(attempt)
        if not worker:
            del self._read_until[cluster]
            self._max_skew.pop(cluster, None)


def _managers_view(workload: Workload) -> _ManagersView | None:
    if not workload.is_admitted:
        return None
    requests = requests_of(workload, workload.counts_admitted)
    return _ManagersView(
        requests, workload.admitted_at, workload.finished_at if workload.finish else None
    )
