"""How long each Workload has held its quota. Its own record of that is in whole seconds."""

import time
from datetime import datetime

import anyio

from dispatcher.kube.meta import true_condition, uid_of
from dispatcher.kube.resources import Json


class Stopwatch:
    def __init__(self) -> None:
        self._seen_at: dict[str, float] = {}

    def note_change(self, old: Json | None, new: Json | None) -> None:
        before, after = _reservation(old), _reservation(new)
        if before != after:
            if before:
                self._seen_at.pop(before[0], None)
            if after:
                self._seen_at[after[0]] = anyio.current_time()

    def read(self, workload: Json) -> float:
        """Goes by the record if the reservation was made before we began to look."""
        if (seen_at := self._seen_at.get(uid_of(workload))) is not None:
            return anyio.current_time() - seen_at
        return seconds_since(reservation[1]) if (reservation := _reservation(workload)) else 0


def seconds_since(timestamp: str) -> float:
    return max(0, time.time() - datetime.fromisoformat(timestamp).timestamp())


def _reservation(workload: Json | None) -> tuple[str, str] | None:
    """Whose it is, and when it was made."""
    if workload and (condition := true_condition(workload, "QuotaReserved")):
        return uid_of(workload), condition["lastTransitionTime"]
    return None
