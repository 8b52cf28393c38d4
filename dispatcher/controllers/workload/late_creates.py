"""The fence against a create that lands late, for a kind whose copy starts as soon as it exists.

No request can make a server refuse a create that is still on its way. So once one has gone
unanswered, no other is sent and the job goes nowhere else, until the copy shows up or time is up.
"""

import math
from contextlib import suppress

from dispatcher.controllers.workload.decision.state import Remote
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.records import BadClaim, Claim
from dispatcher.kueue.workload import Workload

LATE_CREATE_SECONDS = 120  # twice as long as an API server works on a request


class LateCreates:
    """By worker and Workload. A former leader may have sent any create until our term began."""

    def __init__(self) -> None:
        self._former_leaders_until = -math.inf
        self._until: dict[ObjectKey, dict[str, float]] = {}
        self._answered: set[tuple[ObjectKey, str]] = set()

    def begin_term(self, now: float) -> None:
        self._former_leaders_until = now + LATE_CREATE_SECONDS
        self._answered.clear()

    def note_sending(self, key: ObjectKey, cluster: str, now: float) -> None:
        self._until = {k: v for k, v in self._until.items() if max(v.values(), default=now) > now}
        self._until.setdefault(key, {})[cluster] = now + LATE_CREATE_SECONDS

    def note_none_left(self, key: ObjectKey, cluster: str, now: float) -> None:
        """The create was answered, its copy was seen, or the mirror is too new to have had one."""
        self._until.get(key, {}).pop(cluster, None)
        if now < self._former_leaders_until:
            self._answered.add((key, cluster))
        else:
            self._answered.clear()

    def until(
        self, key: ObjectKey, workload: Workload | None, remote: Remote, now: float
    ) -> float | None:
        """When no create can land any more, on a worker that shows no copy. None if none can."""
        if until := self.ours(key, now).get(remote.cluster):
            return until
        if not _may_have_been_claimed(workload, remote):
            return None
        return self.of_former_leader(key, remote.cluster, now)

    def ours(self, key: ObjectKey, now: float) -> dict[str, float]:
        """Until when one that this process sent may land, by worker."""
        return {name: until for name, until in self._until.get(key, {}).items() if until > now}

    def of_former_leader(self, key: ObjectKey, cluster: str, now: float) -> float | None:
        is_open = now < self._former_leaders_until and (key, cluster) not in self._answered
        return self._former_leaders_until if is_open else None


def _may_have_been_claimed(workload: Workload | None, remote: Remote) -> bool:
    """A deleted Workload's claim is gone, so it may have named any worker that admitted it."""
    stamp = Stamp.on(remote.mirror.json) if remote.mirror else None
    is_left_over = not workload or (stamp is not None and stamp.workload_uid != workload.uid)
    return (is_left_over and remote.may_hide_a_copy) or _is_claimed(workload, remote)


def _is_claimed(workload: Workload | None, remote: Remote) -> bool:
    with suppress(BadClaim):  # the decision reports it
        claim = Claim.on(workload) if workload and not workload.finish else None
        return claim is not None and claim.stands and claim.cluster == remote.cluster
    return False
