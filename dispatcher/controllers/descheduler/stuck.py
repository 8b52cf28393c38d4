"""What makes a job stuck, and what the descheduler reports about it."""

import math
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum

import structlog

from dispatcher.controllers.workload.decision.mirrors import why_not_running
from dispatcher.controllers.workload.decision.state import ManagerJob, ObservedState
from dispatcher.kube.meta import condition_of, is_terminating, unix_time
from dispatcher.kube.owners import OwnedPods
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue.messages import DISPATCHING_AGAIN
from dispatcher.kueue.records import BadClaim, Claim
from dispatcher.kueue.workload import CheckState, Workload
from dispatcher.telemetry.logs import traceback

log = structlog.get_logger()


@dataclass(frozen=True, slots=True, kw_only=True)
class PlacedJob:
    """A job that has its copy on a worker, and is neither starting nor stopping there."""

    observed: ObservedState
    workload: Workload
    job: ManagerJob
    check: str
    cluster: str
    mirror: Workload
    copy: Json


@dataclass(frozen=True, slots=True, kw_only=True)
class StuckJob:
    placed: PlacedJob
    owned: OwnedPods
    """The copy's Pods, as far as they were read."""
    count: int
    """How many have been unschedulable for too long."""
    since: float
    """The Unix time since which the first of those has."""
    cause: str
    """kube-scheduler's message for that one."""

    @property
    def workload(self) -> Workload:
        return self.placed.workload

    @property
    def cluster(self) -> str:
        return self.placed.cluster

    @property
    def attempt(self) -> tuple[str, int]:
        return self.workload.uid, self.workload.attempt

    @property
    def order(self) -> tuple[int, float]:
        """Higher priority sorts first, and then the longer wait."""
        return -(self.workload.spec.get("priority") or 0), self.since


def placed_job(observed: ObservedState, cluster: str) -> PlacedJob | None:
    """None also for a job that is another dispatcher's."""
    workload, job, check = observed.workload, observed.job, observed.check
    if not (workload and job and check and _is_settled_on(cluster, observed, workload)):
        return None
    remote = observed.remotes[cluster]
    if not ((pairs := remote.pairs(job)) and remote.mirror) or remote.has_result_of(job):
        return None
    return PlacedJob(
        observed=observed,
        workload=workload,
        job=job,
        check=check.name,
        cluster=cluster,
        mirror=remote.mirror,
        copy=pairs[0][1],
    )


def stuck_job(
    observed: ObservedState, cluster: str, owned: OwnedPods, threshold: float
) -> StuckJob | None:
    pods = overdue(owned.pods, observed.unix_time - threshold)
    if not (pods and (placed := placed_job(observed, cluster))):
        return None
    first = min(pods, key=_unschedulable_since)
    return StuckJob(
        placed=placed,
        owned=owned,
        count=len(pods),
        since=_unschedulable_since(first),
        cause=(condition_of(first, "PodScheduled") or {}).get("message", ""),
    )


def overdue(pods: Iterable[Json], cutoff: float) -> list[Json]:
    """Those that have been unschedulable since before that Unix time."""
    return [pod for pod in pods if _unschedulable_since(pod) < cutoff]


def _unschedulable_since(pod: Json) -> float:
    """A Pod with a nominated node is about to take the place of those that it preempts."""
    condition = condition_of(pod, "PodScheduled") or {}
    is_refused = (condition.get("status"), condition.get("reason")) == ("False", "Unschedulable")
    since = condition.get("lastTransitionTime")
    if not (is_refused and since) or is_terminating(pod) or pod["status"].get("nominatedNodeName"):
        return math.inf
    return unix_time(since)


def _is_settled_on(cluster: str, observed: ObservedState, workload: Workload) -> bool:
    is_ready = observed.check is not None and observed.check.state == CheckState.READY
    is_over = workload.finish or is_terminating(workload.json)
    if is_over or not (is_ready and observed.may_run and workload.cluster_name == cluster):
        return False
    with suppress(BadClaim):  # the Workload controller reports it
        if Claim.on(workload) == Claim(cluster, workload.attempt, observed.policy.origin):
            remote = observed.remotes[cluster]
            return remote.is_reachable and not why_not_running(observed, remote)
    return False


class MoveOutcome(StrEnum):
    MOVED = "Moved a stuck job"
    WOULD_MOVE = "Would move a stuck job"
    STAYS = "A stuck job stays"


@dataclass(frozen=True, slots=True)
class MoveReport:
    stuck: StuckJob
    outcome: MoveOutcome
    detail: str
    """The cluster that has room, or why the job stays."""

    @property
    def identity(self) -> Hashable:
        """For reporting it once. Leaves out the time, count and cause, which keep changing."""
        stays = self.outcome is MoveOutcome.STAYS
        return self.stuck.attempt, self.detail if stays else self.outcome

    @property
    def message(self) -> str:
        """kube-scheduler's message comes last, as it may be long enough to be clipped."""
        stuck = self.stuck
        seconds = round(stuck.placed.observed.unix_time - stuck.since)
        time = f"{seconds // 60} min" if seconds >= 120 else f"{seconds} s"
        pods = "1 Pod has" if stuck.count == 1 else f"{stuck.count} Pods have"
        problem = f'on "{stuck.cluster}", {pods} been unschedulable for {time}'
        sentence = {
            MoveOutcome.MOVED: f'{DISPATCHING_AGAIN}{problem}, and "{self.detail}" has room',
            MoveOutcome.WOULD_MOVE: f'Would be moved: {problem}, and "{self.detail}" has room',
            MoveOutcome.STAYS: f"Not moved: {problem}, but {self.detail}",
        }[self.outcome]
        return f"{sentence}. The scheduler says: {stuck.cause}" if stuck.cause else sentence


@contextmanager
def confined_to(workload: ObjectKey) -> Iterator[None]:
    """A malformed object or a failing adapter keeps only its own job in place."""
    try:
        yield
    except Exception:
        log.error("Cannot judge a stuck job, so it stays", workload=str(workload), **traceback())
