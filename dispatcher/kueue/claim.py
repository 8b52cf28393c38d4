"""The claim: a Workload's record of the one worker that may hold a copy of its job.

Kueue erases `clusterName` on eviction, just when it matters most where a copy may still run. The
claim is a condition under our own field manager, which Kueue leaves alone.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

from dispatcher.kube.meta import new_condition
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
