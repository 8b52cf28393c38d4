"""What it is for a job to be stuck."""

import math
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

import structlog

from dispatcher.controllers.workload.decision.mirrors import why_not_running
from dispatcher.controllers.workload.decision.state import ManagerJob, ObservedState
from dispatcher.kube.meta import condition_of, is_terminating
from dispatcher.kube.owners import OwnedPods
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue.records import BadClaim, Claim
from dispatcher.kueue.workload import CheckState, Workload
from dispatcher.telemetry.logs import traceback


@dataclass(frozen=True, slots=True, kw_only=True)
class StuckJob:
    situation: ObservedState
    workload: Workload
    job: ManagerJob
    check: str
    cluster: str
    mirror: Workload
    copy: Json
    family: OwnedPods
    """The copy's Pods, as far as they were read."""
    count: int
    """How many have been unschedulable for too long."""
    since: float
    """The Unix time since which the first of those has."""
    cause: str
    """The scheduler's words about that one."""

    @property
    def attempt(self) -> tuple[str, int]:
        return self.workload.uid, self.workload.attempt

    @property
    def rank(self) -> tuple[int, float]:
        """Higher priority sorts first, and then the longer wait."""
        return -(self.workload.spec.get("priority") or 0), self.since


def stuck_job(
    situation: ObservedState, cluster: str, family: OwnedPods, threshold: float
) -> StuckJob | None:
    """None also for a job that is starting, stopping or another dispatcher's."""
    workload, job, check = situation.workload, situation.job, situation.check
    if not (workload and job and check and _is_settled_on(cluster, situation, workload)):
        return None
    remote = situation.remotes[cluster]
    pairs, pods = remote.pairs(job), overdue(family.pods, situation.unix_time - threshold)
    if not (pods and pairs and remote.mirror) or remote.has_result_of(job):
        return None
    first = min(pods, key=_unschedulable_since)
    return StuckJob(
        situation=situation,
        workload=workload,
        job=job,
        check=check.name,
        cluster=cluster,
        mirror=remote.mirror,
        copy=pairs[0][1],
        family=family,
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
    return datetime.fromisoformat(since).timestamp()


def _is_settled_on(cluster: str, situation: ObservedState, workload: Workload) -> bool:
    is_ready = situation.check is not None and situation.check.state == CheckState.READY
    is_over = workload.finish or is_terminating(workload.json)
    if is_over or not (is_ready and situation.may_run and workload.cluster_name == cluster):
        return False
    with suppress(BadClaim):  # the Workload controller reports it
        if Claim.on(workload) == Claim(cluster, workload.attempt, situation.policy.origin):
            remote = situation.remotes[cluster]
            return remote.is_reachable and not why_not_running(situation, remote)
    return False


# MERGED: What the descheduler has to say about a stuck job.


class MoveOutcome(StrEnum):
    MOVED = "Moved a stuck job"
    WOULD_MOVE = "Would move a stuck job"
    STAYS = "A stuck job stays"


@dataclass(frozen=True, slots=True)
class MoveReport:
    stuck: StuckJob
    verdict: MoveOutcome
    detail: str
    """The cluster that has room, or why the job stays."""

    @property
    def gist(self) -> Hashable:
        """What makes it news. The time, the count and the scheduler's words keep changing."""
        return (
            self.stuck.attempt,
            self.detail if self.verdict is MoveOutcome.STAYS else self.verdict,
        )

    @property
    def message(self) -> str:
        """The scheduler's words come last, as they may be long enough to be clipped."""
        stuck = self.stuck
        seconds = round(stuck.situation.unix_time - stuck.since)
        time = f"{seconds // 60} min" if seconds >= 120 else f"{seconds} s"
        pods = "1 Pod has" if stuck.count == 1 else f"{stuck.count} Pods have"
        plight = f'on "{stuck.cluster}", {pods} been unschedulable for {time}'
        sentence = {
            MoveOutcome.MOVED: f'Dispatching again: {plight}, and "{self.detail}" has room',
            MoveOutcome.WOULD_MOVE: f'Would be moved: {plight}, and "{self.detail}" has room',
            MoveOutcome.STAYS: f"Not moved: {plight}, but {self.detail}",
        }[self.verdict]
        return f"{sentence}. The scheduler says: {stuck.cause}" if stuck.cause else sentence


# MERGED: A malformed object or a failing adapter keeps its own job where it is, and no other.


log = structlog.get_logger()


@contextmanager
def confined_to(workload: ObjectKey) -> Iterator[None]:
    try:
        yield
    except Exception:
        log.error("Cannot judge a stuck job, so it stays", workload=str(workload), **traceback())
