"""What Kueue makes of a Pod, and of the members of a pod group."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import deepcopy

import orjson

from dispatcher.kube.meta import (
    annotations_of,
    is_terminating,
    labels_of,
    status_of,
    true_condition,
)
from dispatcher.kube.resources import Json
from dispatcher.sandbox.kueue_standin import names, templates
from dispatcher.sandbox.kueue_standin.kind import FinishReason, Role
from dispatcher.sandbox.kueue_standin.quota import counts_of
from dispatcher.sandbox.kueue_standin.templates import PodSetInfo

_SHAPING_FIELDS = ("nodeSelector", "affinity", "tolerations", "priority", "runtimeClassName")


def group_of(pod: Json) -> str | None:
    return (labels_of(pod) | annotations_of(pod)).get(names.GROUP_NAME)


def group_size_of(pod: Json) -> int:
    return int(annotations_of(pod)[names.GROUP_SIZE])


def role_of(pod: Json) -> str:
    """Pods that would be scheduled alike share one."""
    if role := annotations_of(pod).get(names.ROLE):
        return role
    spec = pod["spec"]
    containers = [*spec.get("initContainers", ()), *spec["containers"]]
    needs = [(each.get("resources", {}).get("requests"), each.get("ports")) for each in containers]
    shape = orjson.dumps([needs, *map(spec.get, _SHAPING_FIELDS)], option=orjson.OPT_SORT_KEYS)
    return hashlib.sha256(shape).hexdigest()[:8]


def has_ended(pod: Json) -> bool:
    return _phase_of(pod) in ("Succeeded", "Failed")


def is_waiting(pod: Json) -> bool:
    return templates.has_gate(pod, names.ADMISSION_GATE)


def is_started(pod: Json) -> bool:
    """Whether Kueue's gate is lifted, whatever other gates it has."""
    return not is_waiting(pod) and not has_ended(pod)


def is_running(pod: Json) -> bool:
    """A terminating Pod counts as stopped once it has no grace period. Here that never expires."""
    return _phase_of(pod) == "Running" and pod["metadata"].get("deletionGracePeriodSeconds") != 0


def needs_replacement(pod: Json) -> bool:
    """A terminating Pod on a node keeps its place until its kubelet fails it."""
    return _phase_of(pod) == "Failed" or (is_terminating(pod) and not pod["spec"].get("nodeName"))


def as_pod_set(pod: Json, name: str = "main", count: int = 1) -> Json:
    return Role(name, count, {"spec": pod["spec"]}).as_pod_set()


def pod_sets_of_group(members: Sequence[Json]) -> list[Json] | None:
    """None while members are missing."""
    if not (usable := [pod for pod in members if not needs_replacement(pod)]):
        return None
    first, size = usable[0], group_size_of(usable[0])
    if annotations_of(first).get(names.FAST_ADMISSION) == "true":
        return [as_pod_set(first, role_of(first), size)]
    if len(usable) < size:
        return None
    counts = Counter(map(role_of, sorted(usable, key=_keep_order)[:size]))
    examples = {role_of(pod): pod for pod in usable}
    return [as_pod_set(examples[role], role, counts[role]) for role in sorted(counts)]


def fit_in(members: Sequence[Json], workload: Json) -> bool:
    needed = Counter(role_of(pod) for pod in members if not needs_replacement(pod))
    return needed <= Counter(counts_of(workload["spec"]["podSets"]))


def surplus_of(members: Sequence[Json], workload: Json) -> list[Json]:
    """The members beyond their role's count: replaced ones first, then the newest."""
    ranked = sorted(members, key=_keep_order)
    return [
        pod
        for role, count in counts_of(workload["spec"]["podSets"]).items()
        for pod in [each for each in ranked if role_of(each) == role][count:]
    ]


def outcome_of(members: Sequence[Json]) -> FinishReason | None:
    """A group never fails: it waits for replacements, unless a member says not to."""
    first = members[0]
    if not group_of(first):
        message = status_of(first).get("message", "")
        return FinishReason(_phase_of(first), message) if has_ended(first) else None
    if annotations_of(first).get(names.GROUP_SERVES) == "true":
        return None
    succeeded, size = sum(_phase_of(pod) == "Succeeded" for pod in members), group_size_of(first)
    final = any(annotations_of(pod).get(names.RETRIABLE) == "false" for pod in members)
    if succeeded == size or (final and all(map(has_ended, members))):
        return FinishReason("Succeeded", f"Pods succeeded: {succeeded}/{size}.")
    return None


def are_ready(members: Sequence[Json]) -> bool:
    size = group_size_of(members[0]) if group_of(members[0]) else 1
    return len(members) >= size and all(true_condition(pod, "Ready") for pod in members)


def reclaimable_of(members: Sequence[Json]) -> Counter[str]:
    first = members[0]
    if not group_of(first) or annotations_of(first).get(names.GROUP_SERVES) == "true":
        return Counter()
    return Counter(role_of(pod) for pod in members if _phase_of(pod) == "Succeeded")


def as_admitted(pod: Json, infos: Mapping[str, PodSetInfo]) -> Json:
    """Without Kueue's gates, and with what admission has added to its pod set."""
    [info] = [infos[role_of(pod)]] if group_of(pod) else infos.values()
    pod = deepcopy(templates.without_gates(pod, names.ADMISSION_GATE, names.TOPOLOGY_GATE))
    info.merge_into(pod)
    return pod


def _phase_of(pod: Json) -> str:
    phase: str = status_of(pod).get("phase", "")
    return phase


def _keep_order(pod: Json) -> tuple[bool, bool, bool, str]:
    metadata = pod["metadata"]
    is_released = names.MANAGED not in metadata.get("finalizers", ())
    return needs_replacement(pod), is_released, is_waiting(pod), metadata["creationTimestamp"]
