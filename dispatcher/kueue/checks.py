"""The way from a ClusterQueue to its AdmissionChecks, and from a check to its MultiKueueConfig."""

from typing import NamedTuple

from dispatcher.kube.resources import Json
from dispatcher.kueue import api
from dispatcher.kueue.queues import resource_groups_of
from dispatcher.kueue.workload import Workload


class Bypass(NamedTuple):
    """Why Kueue admitted a Workload without a dispatcher's check. Both are whole sentences."""

    cause: str
    remedy: str


def check_rules_of(cluster_queue: Json) -> list[Json]:
    """Each has a check's `name`, and perhaps `onFlavors`."""
    strategy = (cluster_queue.get("spec") or {}).get("admissionChecksStrategy") or {}
    return strategy.get("admissionChecks") or []


def check_names_of(cluster_queue: Json) -> list[str]:
    return [rule["name"] for rule in check_rules_of(cluster_queue)]


def flavors_left_out(cluster_queue: Json, rule: Json) -> set[str]:
    """Those of the queue's flavors that the rule's check does not apply to."""
    if not rule.get("onFlavors"):
        return set()
    groups = resource_groups_of(cluster_queue)
    return {each["name"] for group in groups for each in group["flavors"]} - set(rule["onFlavors"])


def has_flavor(workload: Workload) -> bool:
    """Kueue drops every check from one that it admits without."""
    return any(each.get("flavors") for each in workload.pod_set_assignments)


def bypass_of(workload: Workload) -> Bypass:
    if has_flavor(workload):
        return Bypass(
            f"ClusterQueue {workload.cluster_queue} admitted it without the dispatcher's check.",
            "Create it again, in a dispatched queue or else without managedBy.",
        )
    return Bypass(
        "Kueue admitted it without any admission check, since it requests nothing that "
        f"ClusterQueue {workload.cluster_queue} covers.",
        "Create it again with a resource request, such as cpu: 0, or once the dispatcher's "
        "webhook is registered for Workloads.",
    )


def dispatches(check: Json) -> bool:
    """Whether it is MultiKueue's or any dispatcher's, going by the kind of its parameters."""
    return bool(_parameters_of(check).get("kind") == api.MULTIKUEUE_CONFIGS.kind)


def config_of(check: Json) -> str | None:
    """The name of its MultiKueueConfig. None if its parameters are of another kind or group."""
    return None if why_no_config(check) else _parameters_of(check).get("name", "")


def why_no_config(check: Json) -> str | None:
    """In MultiKueue's words."""
    parameters = _parameters_of(check)
    if not parameters:
        return "missing parameters reference"
    for label, found, wanted in (
        ("group", parameters.get("apiGroup", ""), api.GROUP),
        ("kind", parameters.get("kind", ""), api.MULTIKUEUE_CONFIGS.kind),
    ):
        if found != wanted:
            return f'wrong {label} "{found}", expecting "{wanted}": bad parameters reference'
    return None


def _parameters_of(check: Json) -> Json:
    return (check.get("spec") or {}).get("parameters") or {}
