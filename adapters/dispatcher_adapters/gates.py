"""Pods have no `managedBy`. A scheduling gate that the manager never removes holds them back."""

from dispatcher import Json

REMOTE = "multicluster-dispatcher.dev/remote"
NOT_GATED = (
    f"it lacks the scheduling gate {REMOTE}, so it would also run on the manager. Register the "
    "dispatcher's webhook, which adds that, and create it again"
)


def gates_of(pod_spec: Json) -> list[str]:
    return [gate["name"] for gate in pod_spec.get("schedulingGates") or ()]


def add_gate(pod_spec: Json, name: str) -> None:
    if name not in gates_of(pod_spec):
        pod_spec["schedulingGates"] = [*(pod_spec.get("schedulingGates") or ()), {"name": name}]


def remove_gates(pod_spec: Json, *names: str) -> None:
    kept = [
        gate for gate in pod_spec.pop("schedulingGates", None) or () if gate["name"] not in names
    ]
    if kept:
        pod_spec["schedulingGates"] = kept
