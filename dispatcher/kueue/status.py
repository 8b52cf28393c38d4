"""The server-side applies by which a Workload's status is written.

Kueue clears `clusterName` and the nominations by leaving them out of an apply, which works only on
fields that nobody else owns. So we write under Kueue's own field manager, and must then repeat
all that it owns, or lose it. Every apply names the `resourceVersion` that it was derived from.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from dispatcher.kube.meta import (
    new_condition,
    status_of,
    timestamp,
    version_of,
    with_entry,
)
from dispatcher.kube.resources import Json
from dispatcher.kueue import names
from dispatcher.kueue.api import PODS_READY, WORKLOADS
from dispatcher.kueue.messages import admitted_on
from dispatcher.kueue.placement_record import PlacementRecord
from dispatcher.kueue.pods_record import PodsRecord
from dispatcher.kueue.records import (
    Claim,
    MoveCause,
    PreemptionTurn,
    Wait,
    moves_condition,
    placement_condition,
    pods_condition,
)
from dispatcher.kueue.workload import CheckState, NoQuota, Workload
from dispatcher.telemetry.text import printable

KUEUE_FIELD_MANAGER = "kueue-admission"
OWN_FIELD_MANAGER = "multicluster-dispatcher"
TURN_FIELD_MANAGER = f"{OWN_FIELD_MANAGER}-preemption"
MOVES_FIELD_MANAGER = f"{OWN_FIELD_MANAGER}-descheduler"
PODS_FIELD_MANAGER = f"{OWN_FIELD_MANAGER}-pods"
QUEUEING_FIELD_MANAGER = f"{OWN_FIELD_MANAGER}-queueing"
_REQUEUED_AT_ONCE = ("Preempted", "NodeFailures")  # for the rest, Kueue says when
MAX_MESSAGE_LENGTH = 4096  # characters, which keeps any text within the API's 32,768 bytes


@dataclass(frozen=True, slots=True)
class StatusApply:
    manager: str
    body: Json


def set_check(
    workload: Workload, check: str, state: CheckState, message: str, wait: Wait | None = None
) -> StatusApply:
    status = _echo_with_check(workload, check, state, message, wait)
    return status_apply(workload, KUEUE_FIELD_MANAGER, status)


def lift_rejection(workload: Workload, check: str) -> StatusApply:
    message = "The workload was reactivated"
    status = _echo_with_check(workload, check, CheckState.PENDING, message)
    requeued = new_condition(workload.json, "Requeued", True, "Reactivated", message)
    status["conditions"] = with_entry(status.get("conditions"), requeued, key="type")
    return status_apply(workload, KUEUE_FIELD_MANAGER, status)


def nominate(
    workload: Workload, check: str, clusters: Sequence[str], message: str, wait: Wait | None = None
) -> StatusApply:
    status = _echo_with_check(workload, check, CheckState.PENDING, message, wait)
    status.pop("clusterName", None)
    status["nominatedClusterNames"] = list(clusters)
    return status_apply(workload, KUEUE_FIELD_MANAGER, status)


def commit(
    workload: Workload, check: str, cluster: str, placed_pod_sets: Collection[str]
) -> StatusApply:
    """`placed_pod_sets` have a topology on the worker, which ends the manager's wait for one."""
    status = _echo_with_check(workload, check, CheckState.READY, admitted_on(cluster))
    status["clusterName"] = cluster
    status["nominatedClusterNames"] = []  # explicitly, in case another field manager owns them too
    assignments = [
        {**each, "delayedTopologyRequest": "Ready"}
        if each.get("delayedTopologyRequest") == "Pending" and each["name"] in placed_pod_sets
        else each
        for each in workload.pod_set_assignments
    ]
    if assignments != workload.pod_set_assignments:
        status["admission"] = {**workload.status["admission"], "podSetAssignments": assignments}
    return status_apply(workload, KUEUE_FIELD_MANAGER, status)


def finish(workload: Workload, reason: str, message: str) -> StatusApply:
    status = echo(workload)
    finished = new_condition(workload.json, "Finished", True, reason, clip(message))
    status["conditions"] = with_entry(status.get("conditions"), finished, key="type")
    return status_apply(workload, KUEUE_FIELD_MANAGER, status)


def release(workload: Workload, now: float) -> StatusApply:
    """Frees an evicted Workload's quota, as Kueue does once it has stopped a job that it knows."""
    assert workload.eviction
    reason, message = workload.eviction["reason"], workload.eviction["message"]
    status = echo(workload)
    status.pop("admission", None)
    conditions = [
        ("Requeued", reason in _REQUEUED_AT_ONCE, reason, message),
        ("QuotaReserved", False, NoQuota.PENDING.value, message),
    ]
    if workload.is_admitted:
        conditions.append(("Admitted", False, "NoReservation", "The job has given its quota back"))
        earlier = workload.status.get("accumulatedPastExecutionTimeSeconds") or 0
        seconds = max(int(now - workload.admitted_at), 0)
        status["accumulatedPastExecutionTimeSeconds"] = earlier + seconds
    for each in conditions:
        condition = new_condition(workload.json, *each)
        status["conditions"] = with_entry(status.get("conditions"), condition, key="type")
    return status_apply(workload, KUEUE_FIELD_MANAGER, status)


def set_pods_ready(workload: Workload, is_ready: bool) -> StatusApply:
    condition = pods_ready_condition(workload, is_ready)
    return _set_condition(workload, QUEUEING_FIELD_MANAGER, condition)


def pods_ready_condition(workload: Workload, is_ready: bool) -> Json:
    """Kueue goes by the reason to choose its timeout."""
    if is_ready:
        return new_condition(workload.json, PODS_READY, True, "Started", "The job has started")
    return new_condition(workload.json, PODS_READY, False, "WaitForStart", "The job is not running")


def set_claim(
    workload: Workload, claim: Claim, record: PlacementRecord | None = None
) -> StatusApply:
    """The claim's earlier placement record is removed, unless it is given again."""
    conditions = [claim.as_condition(workload)]
    if record and (placement := placement_condition(workload, record)):
        conditions.append(placement)
    return status_apply(workload, OWN_FIELD_MANAGER, {"conditions": conditions})


def grant_turn(workload: Workload, turn: PreemptionTurn) -> StatusApply:
    return _set_condition(workload, TURN_FIELD_MANAGER, turn.as_condition(workload))


def record_move(
    workload: Workload, earlier: Sequence[str], leaving: str, cause: MoveCause
) -> StatusApply:
    return _set_condition(
        workload, MOVES_FIELD_MANAGER, moves_condition(workload, earlier, leaving, cause)
    )


def record_inherited(workload: Workload, earlier: Sequence[str]) -> StatusApply:
    """For the Workload of a Pod that replaces one which was moved."""
    condition = moves_condition(workload, earlier, None, MoveCause.INHERITED)
    return _set_condition(workload, MOVES_FIELD_MANAGER, condition)


def record_pods(workload: Workload, record: PodsRecord | None) -> StatusApply:
    """None removes the record."""
    conditions = [pods_condition(workload, record)] if record else []
    return status_apply(workload, PODS_FIELD_MANAGER, {"conditions": conditions})


def _set_condition(workload: Workload, manager: str, condition: Json) -> StatusApply:
    """Each needs a field manager of its own, or its apply would erase the others."""
    return status_apply(workload, manager, {"conditions": [condition]})


def clip(message: str) -> str:
    """A message may hold text from a worker, a plugin or a user."""
    return printable(message, MAX_MESSAGE_LENGTH)


def echo(workload: Workload) -> Json:
    """All that Kueue's field manager owns, but for our `Wait`, which each new write outdates."""
    status = owned_status(workload.json, KUEUE_FIELD_MANAGER)
    if "conditions" in status:
        status["conditions"] = [c for c in status["conditions"] if c["type"] != names.WAITING]
    return status


def _echo_with_check(
    workload: Workload, check: str, state: CheckState, message: str, wait: Wait | None = None
) -> Json:
    current = next(each for each in workload.status["admissionChecks"] if each["name"] == check)
    entry = {**current, "state": state.value, "message": clip(message)}
    entry.pop("requeueAfterSeconds", None)  # Kueue keeps it when it resets the check
    if current["state"] != state:
        entry["lastTransitionTime"] = timestamp()
    status = echo(workload)
    if wait:
        status["conditions"] = [*status.get("conditions", ()), wait.as_condition(workload)]
    status["admissionChecks"] = with_entry(status.get("admissionChecks"), entry, key="name")
    return status


def status_apply(workload: Workload, manager: str, status: Json) -> StatusApply:
    namespace, name = workload.key
    body = {
        "apiVersion": WORKLOADS.api_version,
        "kind": WORKLOADS.kind,
        "metadata": {
            "namespace": namespace,
            "name": name,
            "resourceVersion": version_of(workload.json),
        },
        "status": status,
    }
    return StatusApply(manager, body)


def owned_status(obj: Json, manager: str) -> Json:
    """What `managedFields` says that the field manager owns. Applying it changes nothing."""
    for entry in obj["metadata"].get("managedFields") or ():
        identity = entry.get("manager"), entry.get("operation"), entry.get("subresource")
        if identity == (manager, "Apply", "status"):
            return _owned_fields(status_of(obj), entry.get("fieldsV1", {}).get("f:status", {}))
    return {}


def _owned(value: Any, fields: Json) -> Any:
    if isinstance(value, list):
        return _owned_items(value, fields)
    return _owned_fields(value, fields) if isinstance(value, dict) else value


def _owned_fields(value: Json, fields: Json) -> Json:
    return {
        name: _owned(child, parts) if parts else child  # which is a scalar, or is owned whole
        for name, child in value.items()
        if (parts := fields.get(f"f:{name}")) is not None
    }


def _owned_items(items: list[Any], fields: Json) -> list[Any]:
    """Items of a set are named `v:<value>`, and items of a keyed list `k:<key fields>`."""
    values = [orjson.loads(name[2:]) for name in fields if name.startswith("v:")]
    keyed = [(orjson.loads(name[2:]), fields[name]) for name in fields if name.startswith("k:")]
    owned = [item for item in items if item in values]
    for item in items:
        for key, item_fields in keyed:
            if key.items() <= item.items():
                owned.append(key | _owned_fields(item, item_fields))
    return owned
