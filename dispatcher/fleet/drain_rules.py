"""Which jobs a drain evicts, and how. The command and the dispatcher go by these same rules.

Setting our check to Retry is all that a drain does to a job. Kueue then evicts it, and the
dispatcher removes its copy and places it again, as after any eviction.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, Protocol

from dispatcher.kube.meta import annotations_of, controller_of
from dispatcher.kube.resources import PODS, Json, ObjectKey
from dispatcher.kueue import messages, status
from dispatcher.kueue.cordon import Cordon
from dispatcher.kueue.keys import problem_of_job
from dispatcher.kueue.records import BadClaim, Claim
from dispatcher.kueue.status import StatusApply
from dispatcher.kueue.workload import Check, CheckState, Shape, Workload
from dispatcher.placement.job import group_of
from dispatcher.placement.relocation import why_opted_out
from dispatcher.settings.configuration import Configuration

RUN_BY_ANOTHER = "another controller runs it"


class DrainedJob(NamedTuple):
    """One of ours that runs on the worker."""

    workload: Workload
    check: str
    job: Json | None

    @property
    def group(self) -> ObjectKey | None:
        return group_of(self.workload.key.namespace, annotations_of(self.job)) if self.job else None

    def eviction(self, worker: str, cordon: Cordon) -> StatusApply:
        message = cordon.with_reason(f'{messages.DISPATCHING_AGAIN}"{worker}" is being drained')
        return status.set_check(self.workload, self.check, CheckState.RETRY, message)


class Destinations(Protocol):
    """Where a job could run, now or once there is room, but for its own worker and `avoiding`."""

    async def workers(self) -> Collection[str]: ...

    async def why_none(self, job: DrainedJob, avoiding: Collection[str] = ()) -> str | None:
        """None if a worker is known to be able to hold the job."""

    async def may_get(self, job: DrainedJob, avoiding: Collection[str]) -> bool:
        """Whether placement might choose one, which it also does if quota or needs are hidden."""


def claim_on(worker: str, workload: Workload) -> Claim | None:
    try:
        claim = Claim.on(workload)
    except BadClaim:  # the dispatcher reports it, and clusterName still tells where the job is
        return None
    return claim if claim and claim.stands and claim.cluster == worker else None


def own_check(
    worker: str, workload: Workload, our_checks: Collection[str], configuration: Configuration
) -> Check | None:
    """None if another controller dispatched it."""
    claim = claim_on(worker, workload)
    is_foreign = claim and claim.origin != configuration.effective_origin
    if is_foreign or configuration.mode != "Mirror":
        return None
    check = next((each for each in workload.checks if each.name in our_checks), None)
    is_claimed = claim or workload.is_follower
    # MultiKueue's checks have our default name too. But whatever we run has a claim, on its own
    # Workload or on its first replica's.
    return None if check and _is_running(workload, check) and not is_claimed else check


def awaits_eviction(workload: Workload, check: Check) -> bool:
    """Otherwise it has yet to start, is leaving already, or goes with its first replica."""
    return _is_running(workload, check) and not workload.is_follower


def _is_running(workload: Workload, check: Check) -> bool:
    is_growing = check.state == CheckState.PENDING and waits_to_grow(workload)
    return (check.state == CheckState.READY or is_growing) and not workload.eviction


def waits_to_grow(workload: Workload) -> bool:
    """An elastic job runs on at its old size, though this is its only unfinished Workload."""
    is_in_charge = workload.replaces and workload.is_claimed and workload.cluster_name
    return bool(is_in_charge) and workload.has_quota and not workload.is_admitted


def why_it_stays(workload: Workload, job: Json | None) -> str | None:
    """Why a running Workload of ours must not be evicted, even if it has somewhere to go."""
    if workload.shape is Shape.POD_GROUP:
        return "an eviction deletes the Pods of a group"
    if not job:
        return None
    if job["kind"] == PODS.kind and not controller_of(job):
        return "an eviction deletes a bare Pod for good"
    if problem := problem_of_job(job):
        return f"it could not start again: {problem}"
    return why_opted_out(job)


async def causes_to_stay(
    jobs: Iterable[DrainedJob], destinations: Destinations | None, staying_groups: set[ObjectKey]
) -> dict[str, str]:
    """By Workload UID. It adds to `staying_groups`.

    A group's jobs run on one worker, so those that left would wait for the rest.
    """
    causes: dict[str, str] = {}
    groups: dict[ObjectKey, list[DrainedJob]] = {}
    for each in jobs:
        cause = why_it_stays(each.workload, each.job)
        if destinations and not cause:
            cause = await destinations.why_none(each)
        if cause:
            causes[each.workload.uid] = cause
            staying_groups.update([each.group] if each.group else ())
        elif each.group:
            groups.setdefault(each.group, []).append(each)
    for group, members in groups.items():
        if group in staying_groups:
            cause = f"another job of its group, {group.name}, stays"
        elif destinations and await _could_be_stranded(members, destinations):
            cause = f"its group, {group.name}, might go to a worker that cannot hold all its jobs"
            staying_groups.add(group)
        else:
            continue
        causes |= {each.workload.uid: cause for each in members}
    return causes


async def _could_be_stranded(group: Sequence[DrainedJob], destinations: Destinations) -> bool:
    """Whether a worker may get one of its jobs, and so all, without surely holding each."""
    workers = set(await destinations.workers()) if len(group) > 1 else set()
    for worker in workers:
        others = workers - {worker}
        holds = [not await destinations.why_none(job, others) for job in group]
        if not all(holds) and any([await destinations.may_get(job, others) for job in group]):
            return True
    return False
