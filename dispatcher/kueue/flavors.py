"""Keeping a mirror off the flavors whose node labels contradict those that the manager charged.

The worker's Kueue chooses the flavor, and passes over those that a pod set's node affinity
excludes. It does not compare a mirror's affinity with the copy's, so the job stays as written.
"""

import hashlib
from collections.abc import Mapping
from itertools import product
from typing import TypeAlias

from dispatcher.kube.meta import annotations_of, merged
from dispatcher.kube.quantity import to_milli
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import names
from dispatcher.kueue.workload import Workload

NodeLabels: TypeAlias = Mapping[str, Mapping[str, str]]
"""By pod set."""

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_MAX_OPTIONAL_LABELS = 5  # each doubles the number of terms


def charged_node_labels(workload: Workload, flavors: Mapping[ObjectKey, Json]) -> NodeLabels:
    """Of the flavors in which the manager reserved quota, except for amounts of zero."""
    found: dict[str, dict[str, str]] = {}
    for assignment in workload.pod_set_assignments:
        usage = assignment.get("resourceUsage") or {}
        for resource, name in (assignment.get("flavors") or {}).items():
            spec = (flavors.get(ObjectKey("", name)) or {}).get("spec") or {}
            if (labels := spec.get("nodeLabels")) and to_milli(usage.get(resource, 1)):
                found.setdefault(assignment["name"], {}).update(labels)
    return found


def restricted_to(labels: NodeLabels, mirror: Json) -> Json:
    if not labels:
        return mirror
    pod_sets = [
        _restricted(each, labels[each["name"]]) if each["name"] in labels else each
        for each in mirror["spec"]["podSets"]
    ]
    metadata = {"annotations": {names.NODE_LABELS_DIGEST: _digest(labels)}}
    return merged(mirror, {"metadata": metadata, "spec": {"podSets": pod_sets}})


def is_restricted_to(labels: NodeLabels, mirror: Workload) -> bool:
    """By an annotation, since a webhook on the worker may have edited the affinity."""
    stored = annotations_of(mirror.json).get(names.NODE_LABELS_DIGEST)
    return not labels or stored == _digest(labels)


def _restricted(pod_set: Json, labels: Mapping[str, str]) -> Json:
    """A label must have the value or be absent.

    A node selector would do for flavors. But topology-aware scheduling and provisioning apply it
    to nodes too, and the worker's may not have that label at all.
    """
    choices = []
    for position, (key, value) in enumerate(sorted(labels.items())):
        equal = {"key": key, "operator": "In", "values": [value]}
        absent = {"key": key, "operator": "DoesNotExist"}
        choices.append([equal, absent] if position < _MAX_OPTIONAL_LABELS else [equal])
    affinity = (pod_set["template"].get("spec") or {}).get("affinity") or {}
    required = (affinity.get("nodeAffinity") or {}).get(_REQUIRED) or {}
    terms = [
        {**term, "matchExpressions": [*(term.get("matchExpressions") or ()), *choice]}
        for term in required.get("nodeSelectorTerms") or [{}]
        for choice in product(*choices)
    ]
    spec = {"affinity": {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": terms}}}}
    return merged(pod_set, {"template": {"spec": spec}})


def _digest(labels: NodeLabels) -> str:
    ordered = sorted((name, sorted(each.items())) for name, each in labels.items())
    return hashlib.sha256(repr(ordered).encode()).hexdigest()[:16]
