"""Whether queues admit, and what their status says."""

from collections.abc import Sequence
from typing import NamedTuple

from dispatcher.kube.meta import new_condition, true_condition
from dispatcher.kube.quantity import from_milli
from dispatcher.kube.resources import Json
from dispatcher.kueue import api
from dispatcher.sandbox.kueue_standin.quota import flavors_in, flavors_of, usage_of
from dispatcher.sandbox.kueue_standin.status import has
from dispatcher.sandbox.kueue_standin.store import Store


class InactiveReason(NamedTuple):
    """Why a queue admits nothing."""

    reason: str
    message: str


def stop_policy_of(queue: Json) -> str:
    policy: str = queue["spec"].get("stopPolicy", "None")
    return policy


def checks_for(queue: Json, admission: Json | None) -> set[str]:
    """The checks that apply to an admission's flavors or, before admission, to every flavor."""
    flavors = {flavor["name"] for flavor in flavors_of(queue)}
    rules = {rule["name"]: set(rule.get("onFlavors") or flavors) for rule in _check_rules_of(queue)}
    if admission:
        return {name for name, covered in rules.items() if covered & flavors_in(admission)}
    return {name for name, covered in rules.items() if covered >= flavors}


def why_cluster_queue_is_inactive(queue: Json, store: Store) -> InactiveReason | None:
    flavors = [flavor["name"] for flavor in flavors_of(queue)]
    wanted = [rule["name"] for rule in _check_rules_of(queue)]
    checks = {name: store.named(api.ADMISSION_CHECKS, name) for name in wanted}
    found = {name: check for name, check in checks.items() if check}
    multikueue = [
        n for n, check in found.items() if check["spec"]["controllerName"] == api.MULTIKUEUE
    ]
    per_flavor = [
        rule["name"]
        for rule in _check_rules_of(queue)
        if rule["name"] in multikueue and set(rule.get("onFlavors") or flavors) != set(flavors)
    ]
    causes = {
        "Stopped": [stop_policy_of(queue)] if stop_policy_of(queue) != "None" else [],
        "FlavorNotFound": [n for n in flavors if not store.named(api.RESOURCE_FLAVORS, n)],
        "AdmissionCheckNotFound": sorted(checks.keys() - found.keys()),
        "AdmissionCheckInactive": [n for n in found if not true_condition(found[n], "Active")],
        "MultipleMultiKueueAdmissionChecks": multikueue if len(multikueue) > 1 else [],
        "MultiKueueAdmissionCheckAppliedPerFlavor": per_flavor,
    }
    for reason, names in causes.items():
        if names:
            return InactiveReason(reason, f"Admits nothing: {reason} ({', '.join(names)})")
    return None


def why_local_queue_is_inactive(local: Json, store: Store) -> InactiveReason | None:
    name = local["spec"]["clusterQueue"]
    if stop_policy_of(local) != "None":
        return InactiveReason("Stopped", f"LocalQueue {local['metadata']['name']} is stopped")
    if not (queue := store.named(api.CLUSTER_QUEUES, name)):
        return InactiveReason("ClusterQueueDoesNotExist", f"ClusterQueue {name} does not exist")
    if why_cluster_queue_is_inactive(queue, store):
        return InactiveReason("ClusterQueueIsInactive", f"ClusterQueue {name} is inactive")
    return None


def status_for(
    queue: Json,
    inactive: InactiveReason | None,
    flavors: Sequence[Json],
    holders: Sequence[Json],
    pending: int,
) -> Json:
    """The status of a ClusterQueue or a LocalQueue."""
    admitted = [workload for workload in holders if has(workload, "Admitted")]
    reason, message = inactive or ("Ready", "Admits workloads")
    borrowing = {"borrowed": "0"} if queue["kind"] == api.CLUSTER_QUEUES.kind else {}
    return {
        "conditions": [new_condition(queue, "Active", not inactive, reason, message)],
        "pendingWorkloads": pending,
        "reservingWorkloads": len(holders),
        "admittedWorkloads": len(admitted),
        "flavorsReservation": _totals(flavors, holders, borrowing),
        "flavorsUsage": _totals(flavors, admitted, borrowing),
    }


def _check_rules_of(queue: Json) -> list[Json]:
    return queue["spec"].get("admissionChecksStrategy", {}).get("admissionChecks") or []


def _totals(flavors: Sequence[Json], holders: Sequence[Json], extra: Json) -> list[Json]:
    usage = usage_of(holders)
    return [
        {
            "name": flavor["name"],
            "resources": [
                {"name": name, "total": from_milli(usage[flavor["name"], name]), **extra}
                for name in sorted(each["name"] for each in flavor["resources"])
            ],
        }
        for flavor in flavors
    ]
