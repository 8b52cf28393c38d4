"""The way from a ClusterQueue to its AdmissionChecks, and from a check to its MultiKueueConfig."""

from dispatcher.kube.resources import Json
from dispatcher.kueue import api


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
    groups = cluster_queue["spec"].get("resourceGroups") or ()
    return {each["name"] for group in groups for each in group["flavors"]} - set(rule["onFlavors"])


def dispatches(check: Json) -> bool:
    """Whether it is MultiKueue's or any dispatcher's, going by the kind of its parameters."""
    return bool(_parameters_of(check).get("kind") == api.MULTIKUEUE_CONFIGS.kind)


def config_of(check: Json) -> str | None:
    """The name of its MultiKueueConfig. None if its parameters are of another kind or group."""
    parameters = _parameters_of(check)
    is_config = dispatches(check) and parameters.get("apiGroup") == api.GROUP
    return parameters.get("name", "") if is_config else None


def _parameters_of(check: Json) -> Json:
    return (check.get("spec") or {}).get("parameters") or {}
