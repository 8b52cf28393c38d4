"""A Kubernetes event, within the limits that the API server sets."""

import secrets
from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum

from dispatcher.kube.meta import uid_of
from dispatcher.kube.resources import EVENTS, Json, Key, Resource
from dispatcher.kueue import messages
from dispatcher.kueue.names import REPORTING_CONTROLLER
from dispatcher.telemetry.text import printable

MAX_NOTE_BYTES = 1024
_MAX_INSTANCE_LENGTH = 128
_MAX_NAME_PREFIX = 230


class Reason(StrEnum):
    MULTIKUEUE = messages.EVENT_REASON
    NOMINATED = "Nominated"
    WAITING = "Waiting"
    DISPATCHED = "Dispatched"
    REFUSED = "Refused"
    REDISPATCHING = "Redispatching"
    WORKER_LOST = "WorkerLost"
    DESCHEDULED = "Descheduled"
    WOULD_DESCHEDULE = "WouldDeschedule"
    UNSCHEDULABLE = "Unschedulable"
    REJECTED = "Rejected"
    FAULT = "Fault"
    NOT_DISPATCHED = "NotDispatched"
    UNPLACEABLE = "Unplaceable"
    REQUEUED = "Requeued"
    NOT_SENT = "DependencyNotSent"
    EDIT_NOT_APPLIED = "EditNotApplied"
    FIELDS_DROPPED = "FieldsDropped"
    WORKLOAD_MISSING = "WorkloadMissing"
    WORKER_ACTIVE = "WorkerActive"
    WORKER_INACTIVE = "WorkerInactive"


_NORMAL = (
    Reason.NOMINATED,
    Reason.WAITING,
    Reason.DISPATCHED,
    Reason.REQUEUED,
    Reason.WORKER_ACTIVE,
)
_ACTIONS = {
    Reason.MULTIKUEUE: messages.EVENT_REASON,
    Reason.WORKER_ACTIVE: "Connect",
    Reason.WORKER_INACTIVE: "Connect",
}


@dataclass(frozen=True, slots=True)
class Reference:
    api_version: str
    kind: str
    key: Key
    uid: str

    @classmethod
    def to(cls, resource: Resource, obj: Json) -> "Reference":
        return cls(resource.api_version, resource.kind, Key.of(obj), uid_of(obj))

    @classmethod
    def of(cls, obj: Json) -> "Reference":
        return cls(obj["apiVersion"], obj["kind"], Key.of(obj), uid_of(obj))

    def as_json(self) -> Json:
        kind = {"apiVersion": self.api_version, "kind": self.kind}
        return {**kind, "namespace": self.key.namespace, "name": self.key.name, "uid": self.uid}


@dataclass(frozen=True, slots=True)
class Event:
    regarding: Reference
    reason: Reason
    note: str
    related: Reference | None = None
    episode: Hashable = None
    """Tells the same thing happening again from the same thing being said again."""
    type: str | None = None
    """Normal or Warning, where the reason does not settle that."""
    time: datetime = field(default_factory=lambda: datetime.now(UTC))

    def as_json(self, instance: str) -> Json:
        namespace, name = self.regarding.key
        return {
            "apiVersion": EVENTS.api_version,
            "kind": EVENTS.kind,
            "metadata": {
                "name": f"{name[:_MAX_NAME_PREFIX].rstrip('.-')}.{secrets.token_hex(8)}",
                "namespace": namespace or "default",  # where those of cluster-scoped objects go
            },
            "eventTime": self.time.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "reportingController": REPORTING_CONTROLLER,
            "reportingInstance": instance[:_MAX_INSTANCE_LENGTH],
            "type": self.type or ("Normal" if self.reason in _NORMAL else "Warning"),
            "action": _ACTIONS.get(self.reason, "Dispatch"),
            "reason": self.reason.value,
            "note": _clip(self.note),
            "regarding": self.regarding.as_json(),
            **({"related": self.related.as_json()} if self.related else {}),
        }


def _clip(note: str) -> str:
    encoded = printable(note, MAX_NOTE_BYTES).encode()
    if len(encoded) <= MAX_NOTE_BYTES:
        return encoded.decode()
    return encoded[: MAX_NOTE_BYTES - 3].decode(errors="ignore") + "..."
