"""The claim: a Workload's record of the one worker that may hold a copy of its job.

Kueue erases `clusterName` on eviction, just when it matters most where a copy may still run. The
claim is a condition under our own field manager, which Kueue leaves alone.
"""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

from dispatcher.kube.meta import new_condition, true_condition
from dispatcher.kube.resources import Json
from dispatcher.kueue import names
from dispatcher.kueue.workload import Workload

_MESSAGE = re.compile(r"cluster=(\S+) attempt=([0-9]{1,12}) origin=(\S+)(?: .*)?")


class BadClaim(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class Claim:
    cluster: str
    attempt: int
    origin: str
    stands: bool = True

    @classmethod
    def on(cls, workload: Workload) -> "Claim | None":
        """The latest claim, whether it stands or was released."""
        condition = workload.condition(names.CLAIMED)
        return _parse(condition["message"], condition["status"]) if condition else None

    def as_condition(self, workload: Workload) -> Json:
        reason = "Claimed" if self.stands else "Released"
        message = f"cluster={self.cluster} attempt={self.attempt} origin={self.origin}"
        return new_condition(workload.json, names.CLAIMED, self.stands, reason, message)


def placement_of(workload: Workload) -> str:
    """Placement's account of its choice, which is stored with a claim and goes with it."""
    message: str = (workload.condition(names.PLACED) or {}).get("message", "")
    return message


@lru_cache(maxsize=4096)  # a worker's jobs mostly have the same claim
def _parse(message: str, status: str) -> Claim:
    match = _MESSAGE.fullmatch(message)
    if not match:
        raise BadClaim(
            f"condition {names.CLAIMED} is unreadable; "
            "remove it once you are sure that no worker runs the job"
        )
    return Claim(match[1], int(match[2]), match[3], stands=status == "True")


# MERGED: A Workload's record of the workers that the descheduler has moved its job from.
# MERGED: It is a condition, which an eviction leaves alone and no mirror inherits.
# MERGED: The record is written ahead of the Retry, and names the attempt that is to end. Until that attempt
# MERGED: has ended the latest entry is only an intention, so a crash in between loses nothing.


_MOVES_MESSAGE = re.compile(r"from=(\S+)(?: attempt=([0-9]{1,12}))?(?: .*)?")


def moved_from(workload: Workload) -> tuple[str, ...]:
    """The latest last. A record that cannot be read counts as none."""
    condition = true_condition(workload.json, names.DESCHEDULED)
    match = _MOVES_MESSAGE.fullmatch(condition["message"]) if condition else None
    if not match:
        return ()
    clusters = tuple(match[1].split(","))
    is_intention = match[2] is not None and int(match[2]) == workload.attempt
    return clusters[:-1] if is_intention else clusters


PREEMPTION_TURN = f"{names.PREFIX}/PreemptionTurn"

_TURN_MESSAGE = re.compile(r"cluster=(\S+) attempt=([0-9]{1,12})(?: .*)?")


@dataclass(frozen=True, slots=True)
class PreemptionTurn:
    cluster: str
    since: float
    """As a Unix time."""

    @classmethod
    def on(cls, workload: Workload) -> "PreemptionTurn | None":
        """The latest in the current attempt."""
        condition = true_condition(workload.json, PREEMPTION_TURN)
        match = _TURN_MESSAGE.fullmatch(condition["message"]) if condition else None
        if not (condition and match and int(match[2]) == workload.attempt):
            return None
        return cls(match[1], _time_of(condition))

    def as_condition(self, workload: Workload) -> Json:
        message = f"cluster={self.cluster} attempt={workload.attempt}"
        condition = new_condition(workload.json, PREEMPTION_TURN, True, "Granted", message)
        return condition | _transition_at(self.since)


def _time_of(entry: Json) -> float:
    return datetime.fromisoformat(entry["lastTransitionTime"]).timestamp()


def _transition_at(unix_time: float) -> Json:
    moment = datetime.fromtimestamp(unix_time, UTC)
    return {"lastTransitionTime": moment.strftime("%Y-%m-%dT%H:%M:%SZ")}
