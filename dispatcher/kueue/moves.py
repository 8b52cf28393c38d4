"""A Workload's record of the workers that the descheduler has moved its job from.

It is a condition, which an eviction leaves alone and no mirror inherits.

The record is written ahead of the Retry, and names the attempt that is to end. Until that attempt
has ended the latest entry is only an intention, so a crash in between loses nothing.
"""

import re
from collections.abc import Sequence

from dispatcher.kube.meta import new_condition, timestamp, true_condition
from dispatcher.kueue import names
from dispatcher.kueue.status import OWN_MANAGER, StatusApply, set_condition
from dispatcher.kueue.workload import Workload

MANAGER = f"{OWN_MANAGER}-descheduler"

_MESSAGE = re.compile(r"from=(\S+)(?: attempt=([0-9]{1,12}))?(?: .*)?")


def moved_from(workload: Workload) -> tuple[str, ...]:
    """The latest last. A record that cannot be read counts as none."""
    condition = true_condition(workload.json, names.DESCHEDULED)
    match = _MESSAGE.fullmatch(condition["message"]) if condition else None
    if not match:
        return ()
    clusters = tuple(match[1].split(","))
    is_intention = match[2] is not None and int(match[2]) == workload.attempt
    return clusters[:-1] if is_intention else clusters


def record_move(workload: Workload, earlier: Sequence[str], leaving: str) -> StatusApply:
    message = f"from={','.join((*earlier, leaving))} attempt={workload.attempt}"
    return _record(workload, "Unschedulable", message)


def record_inherited(workload: Workload, earlier: Sequence[str]) -> StatusApply:
    """For the Workload of a Pod that replaces one which was moved."""
    return _record(workload, "Inherited", f"from={','.join(earlier)}")


def _record(workload: Workload, reason: str, message: str) -> StatusApply:
    condition = new_condition(workload.json, names.DESCHEDULED, True, reason, message)
    condition["lastTransitionTime"] = timestamp()  # that of the latest move
    return set_condition(workload, MANAGER, condition)
