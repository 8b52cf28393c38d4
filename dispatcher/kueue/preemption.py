"""The preemption gate on a mirror. `records.PreemptionTurn` says whose may be opened."""

from dispatcher.kube.meta import true_condition, with_entry
from dispatcher.kube.resources import Json
from dispatcher.kueue import api
from dispatcher.kueue.workload import Workload, transition_at, transition_time

GATE = api.MULTIKUEUE
"""MultiKueue's name for it, so that each can open the gates of the other's mirrors."""
BLOCKED = "BlockedOnPreemptionGates"


def is_blocked(mirror: Workload) -> bool:
    """Whether it would preempt but for the gate. Kueue leaves the condition True once it opens."""
    is_closed = {"name": GATE} in _gates_of(mirror) and opened_at(mirror) is None
    return is_closed and not mirror.has_quota and true_condition(mirror.json, BLOCKED) is not None


def opened_at(mirror: Workload) -> float | None:
    """As a Unix time, if the gate is open."""
    for state in mirror.status.get("preemptionGates") or ():
        if (state["name"], state.get("position")) == (GATE, "Open"):
            return transition_time(state)
    return None


def opening(mirror: Workload, unix_time: float) -> Json:
    """The patch of the status that opens the gate."""
    state = {"name": GATE, "position": "Open", **transition_at(unix_time)}
    states = with_entry(mirror.status.get("preemptionGates"), state, key="name")
    return {"status": {"preemptionGates": states}}


def without_gate(mirror: Workload) -> Json:
    """The patch of the spec that lets it preempt just as `opening` does."""
    others = [gate for gate in _gates_of(mirror) if gate["name"] != GATE]
    return {"spec": {"preemptionGates": others or None}}


def ungating(mirror: Workload, *, keep_ours: bool) -> Json | None:
    """The patch that removes the gates which nobody will open from a waiting mirror."""
    gates = _gates_of(mirror)
    kept = [gate for gate in gates if keep_ours and gate["name"] == GATE]
    if kept == gates or mirror.has_quota:
        return None
    return {"spec": {"preemptionGates": kept or None}}


def _gates_of(mirror: Workload) -> list[Json]:
    return mirror.spec.get("preemptionGates") or []
