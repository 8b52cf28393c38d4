"""What we store on a Workload, and the one codec for it.

Each record is a condition, which an eviction leaves alone and no mirror inherits. Its message is a
list of fields, such as `cluster=east attempt=2`. Only a claim that cannot be read is an error; any
other such record counts as absent. `status` has the applies that write them.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

from dispatcher.kube.meta import new_condition, timestamp
from dispatcher.kube.resources import Json
from dispatcher.kueue import messages, names
from dispatcher.kueue.placement_record import PlacementRecord, QueueEntry
from dispatcher.kueue.pods_record import SLOW_START_SECONDS, PodsRecord
from dispatcher.kueue.workload import CheckState, Workload, transition_at, transition_time

_JSON = r"\{.*\}"
_VALUES = {"attempt": "[0-9]{1,12}", "placement": _JSON, "pods": _JSON}  # any other is one word


class _Codec:
    """The fields of one condition, in order. Text after them is ignored, so more can be added."""

    def __init__(self, kind: str, *fields: str, optional: str = "") -> None:
        self.kind = kind
        last = f"(?: {_pattern_of(optional)})?" if optional else ""
        self._pattern = re.compile(f"{' '.join(map(_pattern_of, fields))}{last}(?: .*)?")

    def encode(
        self, workload: Workload, reason: str, fields: Mapping[str, object], *, holds: bool = True
    ) -> Json:
        message = " ".join(f"{name}={value}" for name, value in fields.items() if value is not None)
        return new_condition(workload.json, self.kind, holds, reason, message)

    def decode(self, message: str) -> re.Match[str] | None:
        return self._pattern.fullmatch(message)

    def read(self, workload: Workload) -> re.Match[str] | None:
        """The fields of the Workload's condition, if that is True."""
        condition = workload.condition(self.kind)
        if condition and condition["status"] == "True":
            return self.decode(condition["message"])
        return None

    def read_current(self, workload: Workload) -> re.Match[str] | None:
        """As `read`, unless it was written in an earlier attempt."""
        fields = self.read(workload)
        return fields if fields and int(fields["attempt"]) == workload.attempt else None


def _pattern_of(field: str) -> str:
    value = _VALUES.get(field, r"\S+")
    return f"{field}=(?P<{field}>{value})"


_CLAIM = _Codec(names.CLAIMED, "cluster", "attempt", "origin")
_TURN = _Codec(names.PREEMPTION_TURN, "cluster", "attempt")
_MOVES = _Codec(names.DESCHEDULED, "from", optional="attempt")
_PLACEMENT = _Codec(names.PLACEMENT, "attempt", "placement")
_WAIT = _Codec(names.WAITING, "check", "attempt", optional="placement")
_PODS = _Codec(names.PODS, "attempt", "pods")


class BadClaim(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class Claim:
    """The one worker that may hold a copy of the job.

    Kueue erases `clusterName` on eviction, which is when we most need to know where a copy may
    still run. The claim is under our own field manager, so Kueue leaves it alone.
    """

    cluster: str
    attempt: int
    origin: str
    stands: bool = True

    @classmethod
    def on(cls, workload: Workload) -> "Claim | None":
        """The latest claim, whether it stands or was released."""
        condition = workload.condition(names.CLAIMED)
        return _decode_claim(condition["message"], condition["status"]) if condition else None

    def as_condition(self, workload: Workload) -> Json:
        reason = "Claimed" if self.stands else "Released"
        fields = {"cluster": self.cluster, "attempt": self.attempt, "origin": self.origin}
        return _CLAIM.encode(workload, reason, fields, holds=self.stands)


@lru_cache(maxsize=4096)  # a worker's jobs mostly have the same claim
def _decode_claim(message: str, status: str) -> Claim:
    if not (fields := _CLAIM.decode(message)):
        raise BadClaim(
            f"condition {names.CLAIMED} is unreadable; "
            "remove it once you are sure that no worker runs the job"
        )
    return Claim(fields["cluster"], int(fields["attempt"]), fields["origin"], status == "True")


@dataclass(frozen=True, slots=True)
class PreemptionTurn:
    """The one worker whose preemption gate may be opened.

    The gates are on different servers, so no write to one can be conditional on another. This
    record orders all openings, and can be read while a worker is unreachable.
    """

    cluster: str
    since: float
    """As a Unix time."""

    @classmethod
    def on(cls, workload: Workload) -> "PreemptionTurn | None":
        """The latest in the current attempt."""
        fields, condition = _TURN.read_current(workload), workload.condition(_TURN.kind)
        return cls(fields["cluster"], transition_time(condition)) if fields and condition else None

    def as_condition(self, workload: Workload) -> Json:
        fields = {"cluster": self.cluster, "attempt": workload.attempt}
        return _TURN.encode(workload, "Granted", fields) | transition_at(self.since)


class MoveCause(StrEnum):
    """The reason of the condition that records a job's moves. It is that of the latest."""

    UNSCHEDULABLE = "Unschedulable"
    NOT_CREATED = "FailedCreate"
    INHERITED = "Inherited"


def moved_from(workload: Workload) -> tuple[str, ...]:
    """The workers that the descheduler has moved the job from, the latest last.

    A move is recorded before the check is set to Retry, with the attempt that is to end. It counts
    only once that attempt has ended, so a crash between the two writes loses nothing.
    """
    if not (fields := _MOVES.read(workload)):
        return ()
    clusters = tuple(fields["from"].split(","))
    is_pending = fields["attempt"] is not None and int(fields["attempt"]) == workload.attempt
    return clusters[:-1] if is_pending else clusters


def was_just_refused(workload: Workload) -> bool:
    """Whether the attempt before this one ended because its worker would not create its Pods."""
    fields, condition = _MOVES.read(workload), workload.condition(_MOVES.kind)
    if not (fields and condition and condition["reason"] == MoveCause.NOT_CREATED):
        return False
    return fields["attempt"] == str(workload.attempt - 1)


def was_moved_in(workload: Workload, attempt: int) -> bool:
    """Whether the latest move is the one that ended that attempt."""
    fields = _MOVES.read(workload)
    return fields is not None and fields["attempt"] == str(attempt)


def moves_condition(
    workload: Workload, earlier: Sequence[str], leaving: str | None, cause: MoveCause
) -> Json:
    """Without `leaving`, it is for a Pod that inherits the moves of the one that it replaces."""
    clusters, attempt = ((*earlier, leaving), workload.attempt) if leaving else (earlier, None)
    fields = {"from": ",".join(clusters), "attempt": attempt}
    condition = _MOVES.encode(workload, cause.value, fields)
    return condition | {"lastTransitionTime": timestamp()}  # that of the latest move


class WaitReason(StrEnum):
    PLACING = "Placing"
    """No worker has admitted the job yet. The placement record says why."""
    HELD = "Held"
    """The job's annotations must be corrected first."""
    WORKER_UNREACHABLE = "WorkerUnreachable"
    """The claimed worker cannot be reached, and may still run a copy."""
    FAULT = "Fault"
    """The job cannot be dispatched or followed until somebody fixes the cause."""
    OTHER = "Other"
    """Such as for an earlier copy to go, for the first replica, or for room to grow."""


@dataclass(frozen=True, slots=True)
class Wait:
    """What the message of our admission check means, while that says what the job waits for.

    It is written with the message, and so under Kueue's field manager: Kueue's next apply removes
    it. That is why the claim's placement record is another condition. If both field managers had
    parts of one, Kueue's apply would remove its part only, and be refused as invalid.
    """

    reason: WaitReason
    check: str
    placement: PlacementRecord | None = None

    @classmethod
    def on(cls, workload: Workload) -> "Wait | None":
        fields, condition = _WAIT.read_current(workload), workload.condition(_WAIT.kind)
        if not (fields and condition and condition["reason"] in list(WaitReason)):
            return None
        reason, check = WaitReason(condition["reason"]), workload.check(fields["check"])
        # A merge patch by Kueue or MultiKueue changes the check, and leaves our condition.
        may_be_ready = reason in (WaitReason.WORKER_UNREACHABLE, WaitReason.FAULT)
        states = (CheckState.PENDING, CheckState.READY) if may_be_ready else (CheckState.PENDING,)
        if not (check and check.state in states) or check.message.startswith(messages.ADMITTED_ON):
            return None
        stored = fields["placement"]
        return cls(reason, check.name, PlacementRecord.from_json(stored) if stored else None)

    def message_on(self, workload: Workload) -> str:
        return check.message if (check := workload.check(self.check)) else ""

    def as_condition(self, workload: Workload) -> Json:
        placement = self.placement.to_json() if self.placement else None
        fields = {"check": self.check, "attempt": workload.attempt, "placement": placement}
        return _WAIT.encode(workload, self.reason.value, fields)


def placement_of(workload: Workload) -> PlacementRecord | None:
    """The record that placed the job in this attempt, or else the one with which it waits."""
    if fields := _PLACEMENT.read_current(workload):
        return PlacementRecord.from_json(fields["placement"])
    return wait.placement if (wait := Wait.on(workload)) else None


def queue_entry_of(workload: Workload) -> QueueEntry | None:
    """Of a job that is queued for room."""
    wait = Wait.on(workload)
    return wait.placement.queued if wait and wait.placement else None


def placement_condition(workload: Workload, record: PlacementRecord) -> Json | None:
    """None if the record is too large to store."""
    fields = {"attempt": workload.attempt, "placement": record.to_json()}
    return _PLACEMENT.encode(workload, "Placed", fields) if fields["placement"] else None


def pods_of(workload: Workload) -> PodsRecord | None:
    """Of this attempt. If an admitted job has none, its Pods run, unless they `may_be_starting`."""
    fields = _PODS.read_current(workload)
    return PodsRecord.from_json(fields["pods"]) if fields else None


def may_be_starting(workload: Workload, now: float) -> bool:
    """Whether it was admitted so lately that Pods which do not run yet would have no record."""
    return workload.is_admitted and now < workload.admitted_at + SLOW_START_SECONDS + 2


def pods_condition(workload: Workload, record: PodsRecord) -> Json:
    """Its transition time is that of this write."""
    fields = {"attempt": workload.attempt, "pods": record.to_json()}
    return _PODS.encode(workload, record.reason, fields) | {"lastTransitionTime": timestamp()}
