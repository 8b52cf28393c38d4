"""The condition on an AdmissionCheck by which its dispatcher shows that it runs.

The Lease cannot show that to a job's owner: it is optional, and where it is depends on settings
that they do not have. A Workload names its checks, and a check names its controller.

The time of a renewal is the one that the API server puts in `managedFields`. A reader compares it
with the same server's clock, so neither the dispatcher's clock nor the user's matters.

It also has the checkpoint of accounting, for a dispatcher that has no Lease to keep that on.
"""

import re
from dataclasses import dataclass

from dispatcher.kube.meta import new_condition, timestamp, true_condition, unix_time
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import api, names

FIELD_MANAGER = names.REPORTING_CONTROLLER
_MESSAGE = re.compile(r"seconds=([0-9]{1,9})(?: .*)?")
_ACCOUNTED = " accounted="


@dataclass(frozen=True, slots=True)
class Heartbeat:
    renewed_at: float
    """As a Unix time, by the API server's clock."""
    seconds: int
    """How long it lasts without a renewal."""
    mode: str

    @classmethod
    def on(cls, check: Json) -> "Heartbeat | None":
        """The check must have its `managedFields`, which a cache drops."""
        condition = true_condition(check, names.HEARTBEAT) or {}
        fields = _MESSAGE.fullmatch(condition.get("message", ""))
        for entry in check["metadata"].get("managedFields") or ():
            is_ours = (entry.get("manager"), entry.get("operation")) == (FIELD_MANAGER, "Apply")
            if fields and is_ours and "time" in entry:
                return cls(unix_time(entry["time"]), int(fields[1]), condition["reason"])
        return None


def accounted_on(check: Json) -> str:
    message: str = (true_condition(check, names.HEARTBEAT) or {}).get("message", "")
    return message.partition(_ACCOUNTED)[2]


def renewal(check: Json, seconds: int, mode: str, accounted: str = "") -> Json:
    """What to apply to the check's status. It has the time, or the server would see no change."""
    message = f"seconds={seconds} renewed={timestamp()}" + (accounted and _ACCOUNTED + accounted)
    return {
        "apiVersion": api.ADMISSION_CHECKS.api_version,
        "kind": api.ADMISSION_CHECKS.kind,
        "metadata": {"name": ObjectKey.of(check).name},
        "status": {"conditions": [new_condition(check, names.HEARTBEAT, True, mode, message)]},
    }
