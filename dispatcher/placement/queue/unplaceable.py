"""Jobs that no worker can take: when they give the manager's quota back, and when they return."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue.placement_record import PlacementRecord
from dispatcher.kueue.workload import NoQuota
from dispatcher.placement.cache.need_cache import NeedCache, Subscription
from dispatcher.placement.cache.snapshot import Snapshot
from dispatcher.placement.cluster import Cluster
from dispatcher.placement.framework.handle import Handle
from dispatcher.placement.framework.interface import FOREVER, CycleState
from dispatcher.placement.framework.ranking import Ranking
from dispatcher.placement.job import Job
from dispatcher.placement.plugins.capacity import TO_BE_ASKED, TOO_SMALL
from dispatcher.placement.priority_queue import PriorityQueue
from dispatcher.placement.queue.queued_job import QueuedJob
from dispatcher.placement.quota import Room, Usage
from dispatcher.placement.request import Mirror, Proposal, Prospect, Request

# For how many seconds each cause must last. An evicted job loses its place in the manager's queue.
AFTER_KUEUES_ANSWER = 3.0  # by which time a worker has considered a mirror again after an edit
AFTER_FILTERS = 30.0
AFTER_BACKOFF = 60.0
AFTER_OUTAGE = 300.0

RECHECK_SECONDS = 60.0  # for changes that cause no event, such as to a plugin's own data


class Obstacle(NamedTuple):
    """What a worker's queue shows of why it could never admit a job."""

    reason: str
    """Empty if it shows nothing."""
    capacity: Usage | None
    """All of its quota, if we cannot tell which part its Kueue finds lacking."""

    @classmethod
    def on(cls, cluster: Cluster, job: Job) -> "Obstacle":
        fit = cluster.fit(job)
        reason = fit.reason if fit.room is Room.NEVER else ""
        if not cluster.queue or (reason and not fit.uncovered):
            return cls(reason, None)
        quotas = ((f.name, *each) for f in cluster.queue.flavors for each in f.quotas.items())
        return cls(reason, {(flavor, name): quota.capacity for flavor, name, quota in quotas})

    def has_more_quota_than(self, before: "Obstacle") -> bool:
        if self.capacity is None or before.capacity is None:
            return False
        return any(amount > before.capacity.get(key, 0) for key, amount in self.capacity.items())


class WorkerRefusals:
    """The workers whose Kueue has said that it could never admit one job.

    Each is kept with the `Obstacle` that we saw then, and lapses when an edit changes that.
    """

    def __init__(self, queued: QueuedJob, snapshot: Snapshot) -> None:
        self.by_cluster: dict[str, Obstacle] = {}
        self._queued = queued
        self._snapshot = snapshot

    def observe(self, before: Mapping[str, Mirror], now: float) -> None:
        """Reads the nominees' mirrors that have changed since `before`."""
        job = self._queued.job
        for name, nominee in self._queued.nominees.items():
            mirror, worker = nominee.mirror, self._snapshot.workers.get(name)
            if not (mirror and worker) or mirror == before.get(name) or job.problem:
                continue
            if mirror.could_ever_fit is False and not self._may_fit_in_part(name, mirror):
                worker.note_answer(job, False, now)
                self.by_cluster[name] = self._obstacle_on(name)
            elif mirror.could_ever_fit:
                self.by_cluster.pop(name, None)
                if not nominee.promised:
                    worker.note_answer(job, True, now)

    def unconfirmed(self, too_small: Collection[str], now: float) -> set[str]:
        """The clusters whose Kueue has not yet refused a job of this queue and signature."""
        job = self._queued.job
        self.by_cluster = {
            c: seen for c, seen in self.by_cluster.items() if self._still_holds(c, seen)
        }
        for name in too_small:
            if name not in self.by_cluster and self._snapshot.workers[name].has_refused(job, now):
                self.by_cluster[name] = self._obstacle_on(name)
        return {name for name in too_small if name not in self.by_cluster}

    def obstacles(self) -> dict[str, Obstacle]:
        """`by_cluster`, and the clusters that the job is backing off from."""
        avoided = () if self._queued.job.problem else self._queued.request.backing_off
        return {name: self._obstacle_on(name) for name in avoided} | self.by_cluster

    def _may_fit_in_part(self, cluster: str, mirror: Mirror) -> bool:
        """Kueue's reason is about the job's full size, even if it would admit fewer pods."""
        job = self._queued.job
        may_shrink = any(each.least_count < each.count for each in job.pod_sets)
        if not (may_shrink and mirror.reason == NoQuota.EXCEEDS_MAX_QUOTA):
            return False
        return self._snapshot.cluster(job, cluster).fit(job).room is Room.FULL

    def _still_holds(self, cluster: str, seen: Obstacle) -> bool:
        """More quota lifts a refusal, unless the worker has a mirror and will say so itself."""
        now = self._obstacle_on(cluster)
        has_mirror = not seen.reason or self._queued.request.grow_only
        return now.reason == seen.reason and (has_mirror or not now.has_more_quota_than(seen))

    def _obstacle_on(self, cluster: str) -> Obstacle:
        job = self._queued.job
        return Obstacle.on(self._snapshot.cluster(job, cluster), job)


class Countdown:
    """Times how long a job that holds quota has been unplaceable."""

    def __init__(self, queued: QueuedJob, refusals: WorkerRefusals) -> None:
        self.prospect = Prospect.SOMEWHERE
        self._queued = queued
        self._refusals = refusals
        self._since: float | None = None

    def reset(self) -> None:
        self._since, self.prospect = None, Prospect.SOMEWHERE

    def update(self, ranking: Ranking, state: CycleState, now: float) -> float:
        """Takes in a cycle's result. Returns when `prospect` would change by itself."""
        since = now if self._since is None else self._since
        self.reset()
        timeout = _grace_period(self._queued, self._refusals.by_cluster, ranking, state)
        if timeout < math.inf:
            self._since = since
        if now < since + timeout:
            return since + timeout
        is_visible = all(each.reason for each in self._refusals.obstacles().values())
        self.prospect = Prospect.NOWHERE if is_visible else Prospect.NOWHERE_FOR_NOW
        return math.inf


def _grace_period(
    queued: QueuedJob, refusing: Collection[str], ranking: Ranking, state: CycleState
) -> float:
    """For how long the job should keep its quota if nothing changes."""
    request = queued.request
    if ranking.failure:
        return AFTER_FILTERS if queued.job.problem else math.inf
    if queued.is_under_way or any(each.name not in refusing for each in ranking.candidates):
        return math.inf
    if any(name not in refusing for name in state.get(TOO_SMALL, ())):
        return math.inf  # its Kueue has yet to be asked
    waits = []
    for cluster in state.snapshot.clusters(queued.job, request.clusters):
        refusal = ranking.refusals.get(cluster.name)
        if cluster.name in refusing:
            waits.append(AFTER_KUEUES_ANSWER)
        elif not refusal or refusal.is_temporary or cluster.name in queued.plugin_backoffs:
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
    """As `WorkerRefusals.obstacles`."""
    was_seen_refused: bool
    """False after a hold or a restart. Quota that is plainly too small then counts as a refusal."""
    proposal: Proposal | None = None
    subscription: Subscription | None = None


class EvictedJobs:
    """A job returns only for a change, since each return may preempt other jobs on the manager."""

    def __init__(self, snapshot: Snapshot, need_cache: NeedCache | None) -> None:
        self._snapshot = snapshot
        self._need_cache = need_cache
        self._jobs: dict[ObjectKey, _Evicted] = {}
        self._checks: PriorityQueue[ObjectKey, float] = PriorityQueue()

    def __iter__(self) -> Iterator[Request]:
        return (each.request for each in self._jobs.values())

    @property
    def next_check(self) -> float | None:
        return self._checks.first_order

    def put(self, request: Request, refused_by: Mapping[str, Obstacle] | None) -> None:
        key = request.job.key
        known = self._jobs.get(key)
        if not (known and known.request.is_same_attempt(request)):
            self.discard(key)
            known = _Evicted(request, dict(refused_by or {}), refused_by is not None)
            self._jobs[key] = known
        elif known.request.differs_only_in_mirrors(request):
            return
        else:
            if known.request.job.annotations != request.job.annotations:  # the edit may fix it
                known.refused_by = {c: seen for c, seen in known.refused_by.items() if seen.reason}
            known.request = request
        self._subscribe(known)
        self.check_soon(key)

    def discard(self, key: ObjectKey) -> None:
        if (evicted := self._jobs.pop(key, None)) and self._need_cache:
            self._need_cache.unsubscribe(evicted.subscription)
        self._checks.discard(key)

    def check_soon(self, key: ObjectKey) -> None:
        self._checks.put(key, 0)

    def note_edits(self, clusters: set[str], local_queues: set[ObjectKey]) -> None:
        for request in self:
            if request.job.queue_key in local_queues or not clusters.isdisjoint(request.clusters):
                self.check_soon(request.job.key)

    def proposal_for(self, key: ObjectKey) -> Proposal | None:
        return self._jobs[key].proposal if key in self._jobs else None

    def check_next(self, handle_for: Callable[[Request], Handle], now: float) -> Proposal | None:
        """Asks whether the first job that is due could now be placed."""
        if (key := next(self._checks.take_until(now), None)) is None:
            return None
        self._checks.put(key, now + RECHECK_SECONDS)
        evicted = self._jobs[key]
        request, state = evicted.request, CycleState(self._snapshot, waited=FOREVER)
        state[TO_BE_ASKED] = request.clusters
        ranking = handle_for(request).rank(state, request.job, request.clusters, request.excluded)
        worth_retrying = self._worth_retrying(evicted, ranking)
        to_retry = next(worth_retrying, "")
        self._subscribe(evicted)  # its group's needs may have changed
        if (cache := self._need_cache) and (subscription := evicted.subscription):
            chosen = [to_retry] if to_retry else []
            if cache.must_wait(subscription, now, chosen=chosen, others=worth_retrying):
                return None
        prospect = Prospect.SOMEWHERE if to_retry else Prospect.NOWHERE
        evicted.proposal = Proposal(
            key,
            request.attempt,
            (),
            PlacementRecord(),
            prospect=prospect,
            is_recheck=True,
            cluster_to_retry=to_retry,
        )
        return evicted.proposal

    def _worth_retrying(self, evicted: _Evicted, ranking: Ranking) -> Iterator[str]:
        job = evicted.request.job
        for name, fit, *_ in ranking.candidates:
            obstacle = Obstacle.on(self._snapshot.cluster(job, name), job)
            if fit.room is Room.NEVER and not (fit.uncovered or evicted.was_seen_refused):
                evicted.refused_by.setdefault(name, obstacle)
            before = evicted.refused_by.get(name)
            if (
                before is None
                or obstacle.has_more_quota_than(before)
                or (fit.room is not Room.UNKNOWN and obstacle.reason != before.reason)
            ):
                yield name

    def _subscribe(self, evicted: _Evicted) -> None:
        if cache := self._need_cache:
            former = evicted.subscription
            evicted.subscription = cache.subscribe(evicted.request, self.check_soon, former)
