"""Turns what the controller has observed of a job into a request to the scheduler."""

from dataclasses import replace

from dispatcher.controllers.workload.decision.preemption import PreemptionTurns
from dispatcher.controllers.workload.decision.state import ObservedState, Remote
from dispatcher.controllers.workload.observer import Observer
from dispatcher.controllers.workload.retries import RetryState
from dispatcher.fleet.feed import request_for
from dispatcher.fleet.routes import Route
from dispatcher.kueue.api import LOCAL_QUEUES
from dispatcher.kueue.records import was_just_refused
from dispatcher.kueue.waiting import awaited_checks, lacks_local_queue, why_sent_back
from dispatcher.kueue.workload import NoQuota, Workload
from dispatcher.placement import (
    Mirror,
    MirrorState,
    Request,
)


def request_from(
    observer: Observer,
    observed: ObservedState,
    retries: RetryState,
    grow_only: bool,
    moved_from: tuple[str, ...] = (),
) -> Request:
    """Adds what only the controller knows: the mirrors, and where the job has failed."""
    workload, job, check = observed.workload, observed.job, observed.check
    assert workload
    request = request_for(
        observer.manager,
        workload,
        (check and observer.routes.of(check.name)) or Route(),
        job.adapter if job else None,
        (job.runnable or [job.json]) if job else [],
        excluded=observed.excluded,
        grow_only=grow_only,
        failed_on=(*moved_from, *retries.failed_on),
    )
    turns = PreemptionTurns(observed, workload)
    remotes = observed.remotes
    mirrors = {c: _mirror_on(observer, remotes[c], observed, turns) for c in workload.nominations}
    return replace(
        request,
        clusters=tuple(observed.candidates),  # of the same moment as `excluded`
        backing_off=frozenset(retries.backing_off(observed.now)),
        moved_from=moved_from,
        was_refused=was_just_refused(workload),
        queued_at=workload.reserved_at if workload.has_quota else None,
        nominations=mirrors,
    )


def _mirror_on(
    observer: Observer, remote: Remote, observed: ObservedState, turns: PreemptionTurns
) -> Mirror:
    mirror = remote.mirror
    if not (mirror and observed.is_current(mirror.json)):
        return Mirror(MirrorState.ABSENT)
    if mirror.is_admitted:
        return Mirror(MirrorState.ADMITTED)
    if cause := why_sent_back(mirror):
        return Mirror(MirrorState.REFUSED, cause)
    if mirror.has_quota:
        return Mirror(MirrorState.AWAITS_CHECKS, awaited_checks(mirror))
    if turns.has_just_begun(remote.cluster):
        return Mirror(MirrorState.UNBLOCKED)
    if turns.is_waiting(remote.cluster):
        return Mirror(MirrorState.BLOCKED)
    refusal = mirror.why_no_quota
    if refusal is None or _awaits_local_queue(observer, remote.cluster, mirror):
        return Mirror(MirrorState.PENDING)
    return Mirror(MirrorState.REFUSED, refusal, mirror.no_quota_reason or NoQuota.PENDING)


def _awaits_local_queue(observer: Observer, cluster: str, mirror: Workload) -> bool:
    """Its Kueue has yet to see a LocalQueue that is there, or that we are about to create again."""
    if not (lacks_local_queue(mirror) and (worker := observer.fleet.workers.get(cluster))):
        return False
    queues, key = worker.capacity[LOCAL_QUEUES], mirror.key._replace(name=mirror.spec["queueName"])
    return queues.healthy and (key in queues.cache or key in observer.manager.queue_sources)
