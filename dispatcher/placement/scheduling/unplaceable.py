"""Jobs that no worker can take: when they give the manager's quota back, and when they return."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from dispatcher.kube.resources import Key
from dispatcher.placement.builtin.load import TO_BE_ASKED, TOO_SMALL
from dispatcher.placement.cluster import Cluster
from dispatcher.placement.fit import Room
from dispatcher.placement.handle import Handle
from dispatcher.placement.plugin import CycleState
from dispatcher.placement.ranking import Ranking
from dispatcher.placement.scheduling.agenda import Agenda
from dispatcher.placement.scheduling.answers import Answers, Obstacle
from dispatcher.placement.scheduling.attempt import Attempt
from dispatcher.placement.scheduling.request import Decision, Prospect, Request
from dispatcher.placement.snapshot import Snapshot
from dispatcher.placement.status import Code

# For how many seconds each cause must last. An evicted job loses its place in the manager's queue.
AFTER_KUEUES_ANSWER = 3.0  # by which time a worker has considered a mirror again after an edit
AFTER_FILTERS = 30.0
AFTER_BACKOFF = 60.0
AFTER_OUTAGE = 300.0

RECHECK_SECONDS = 60.0  # for what no event tells of, such as a plugin's own data


class Countdown:
    """Times how long a job that holds quota has been unplaceable."""

    def __init__(self, attempt: Attempt, answers: Answers) -> None:
        self.prospect = Prospect.SOMEWHERE
        self._attempt = attempt
        self._answers = answers
        self._since: float | None = None

    def reset(self) -> None:
        self._since, self.prospect = None, Prospect.SOMEWHERE

    def update(self, ranking: Ranking, state: CycleState, now: float) -> float:
        """Takes in a cycle's result. Returns when `prospect` would change by itself."""
        since = now if self._since is None else self._since
        self.reset()
        patience = _patience(self._attempt, self._answers.refusals, ranking, state)
        if patience < math.inf:
            self._since = since
        if now < since + patience:
            return since + patience
        is_visible = all(each.reason for each in self._answers.obstacles().values())
        self.prospect = Prospect.NOWHERE if is_visible else Prospect.NOWHERE_FOR_NOW
        return math.inf


def _patience(
    attempt: Attempt, refusing: Collection[str], ranking: Ranking, state: CycleState
) -> float:
    """For how long the job should keep its quota if nothing changes."""
    request = attempt.request
    if ranking.failure:
        return AFTER_FILTERS if attempt.job.problem else math.inf
    if attempt.is_under_way or any(each.name not in refusing for each in ranking.candidates):
        return math.inf
    if any(name not in refusing for name in state.get(TOO_SMALL, ())):
        return math.inf  # its Kueue has yet to be asked
    waits = []
    for cluster in state.snapshot.clusters(attempt.job, request.clusters):
        refusal = ranking.refusals.get(cluster.name)
        if cluster.name in refusing:
            waits.append(AFTER_KUEUES_ANSWER)
        elif not refusal or refusal.code is Code.UNSCHEDULABLE or cluster.name in attempt.vetoes:
            return math.inf
        elif _is_out_of_service(cluster):
            waits.append(AFTER_OUTAGE)
        else:
            waits.append(AFTER_BACKOFF if cluster.name in request.backing_off else AFTER_FILTERS)
    if min(waits, default=AFTER_OUTAGE) == AFTER_OUTAGE:
        return math.inf  # no other job could use the quota either
    if refusing and max(waits) == AFTER_FILTERS:
        return AFTER_KUEUES_ANSWER
    return max(waits)


def _is_out_of_service(cluster: Cluster) -> bool:
    is_stopped = cluster.queue is not None and bool(cluster.queue_problem)
    return not cluster.reachable or bool(cluster.problem) or is_stopped


@dataclass(slots=True)
class _Evicted:
    request: Request
    refused_by: dict[str, Obstacle]
    """As `Answers.obstacles`."""
    was_seen_refused: bool
    """False after a hold or a restart. Quota that is plainly too small then counts as a refusal."""
    decision: Decision | None = None


class EvictedJobs:
    """A job returns only for a change, since each return may preempt other jobs on the manager."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._jobs: dict[Key, _Evicted] = {}
        self._checks: Agenda[Key, float] = Agenda()

    def __iter__(self) -> Iterator[Request]:
        return (each.request for each in self._jobs.values())

    @property
    def next_check(self) -> float | None:
        return self._checks.first()[1] if self._checks else None

    def put(self, request: Request, refused_by: Mapping[str, Obstacle] | None) -> None:
        key = request.job.key
        known = self._jobs.get(key)
        if not (known and known.request.is_same_attempt(request)):
            self._jobs[key] = _Evicted(request, dict(refused_by or {}), refused_by is not None)
        elif known.request.asks_the_same(request):
            return
        else:
            if known.request.job.annotations != request.job.annotations:  # which may be the cure
                known.refused_by = {c: seen for c, seen in known.refused_by.items() if seen.reason}
            known.request = request
        self.check_soon(key)

    def discard(self, key: Key) -> None:
        self._jobs.pop(key, None)
        self._checks.discard(key)

    def check_soon(self, key: Key) -> None:
        self._checks.put(key, 0)

    def note_edits(self, clusters: Collection[str], local_queues: Collection[Key]) -> None:
        for request in self:
            if request.job.queue_key in local_queues or any(
                c in clusters for c in request.clusters
            ):
                self.check_soon(request.job.key)

    def decision_for(self, key: Key) -> Decision | None:
        return self._jobs[key].decision if key in self._jobs else None

    def first_due(self, now: float) -> Request | None:
        due = self.next_check
        return None if due is None or due > now else self._jobs[self._checks.first()[0]].request

    def check(self, key: Key, handle: Handle, now: float) -> Decision:
        self._checks.put(key, now + RECHECK_SECONDS)
        evicted = self._jobs[key]
        request, state = evicted.request, CycleState(self._snapshot)
        state[TO_BE_ASKED] = request.clusters
        ranking = handle.rank(state, request.job, request.clusters, request.excluded)
        prospect, account = Prospect.NOWHERE, ""
        for name, fit, *_ in ranking.candidates:
            obstacle = Obstacle.on(self._snapshot.cluster(request.job, name), request.job)
            if fit.room is Room.NEVER and not (fit.uncovered or evicted.was_seen_refused):
                evicted.refused_by.setdefault(name, obstacle)
            before = evicted.refused_by.get(name)
            if (
                before is None
                or obstacle.has_more_quota_than(before)
                or (fit.room is not Room.UNKNOWN and obstacle.reason != before.reason)
            ):
                prospect, account = Prospect.SOMEWHERE, f'"{name}" may now be able to take the job'
                break
        evicted.decision = Decision(key, request.attempt, (), account, prospect=prospect)
        return evicted.decision
