"""What Kueue adds to a Pod template when it starts a job, and takes out when it stops it."""

from collections.abc import Iterable
from typing import NamedTuple

from dispatcher.kube.meta import annotations_of, labels_of
from dispatcher.kube.resources import Json
from dispatcher.kueue import api
from dispatcher.sandbox.kueue_standin import names
from dispatcher.sandbox.kueue_standin.quota import granted_counts_of

_GENERATED_LABELS = frozenset(
    prefix + name
    for prefix in ("", "batch.kubernetes.io/")
    for name in ("job-name", "controller-uid")
)
LEFT_OUT_OF_POD_SETS = _GENERATED_LABELS - {"batch.kubernetes.io/job-name"}


class TemplateConflict(Exception):
    """The template has another value for a key that Kueue would add, so the job cannot start."""


class PodSetInfo(NamedTuple):
    """What admission has decided for one pod set."""

    pods: int
    labels: dict[str, str]
    annotations: dict[str, str]
    node_selector: dict[str, str]
    tolerations: list[Json]

    def merge_into(self, template: Json) -> None:
        """Edits a template, or a Pod, in place."""
        metadata, spec = template.setdefault("metadata", {}), template["spec"]
        if names.FIRST_SLICE in self.annotations:  # each slice may name itself
            for key in (names.FIRST_SLICE, names.WORKLOAD):
                metadata.get("annotations", {}).pop(key, None)
        _merge(metadata, "annotations", self.annotations)
        _merge(metadata, "labels", self.labels)
        _merge(spec, "nodeSelector", self.node_selector)
        own = spec.get("tolerations") or []
        _put(spec, "tolerations", own + [each for each in self.tolerations if each not in own])


def info_for(workload: Json, pod_set: str, flavors: Iterable[Json]) -> PodSetInfo:
    """`flavors` are the ResourceFlavors that the admitted Workload's pod set was given."""
    name, specs = workload["metadata"]["name"], [each.get("spec", {}) for each in flavors]
    labels = {names.POD_SET: pod_set, names.LOCAL_QUEUE: workload["spec"]["queueName"]}
    queue = workload["status"]["admission"]["clusterQueue"]
    if len(queue) <= 63 and "." not in queue:  # a DNS label
        labels[names.CLUSTER_QUEUE] = queue
    if api.ORIGIN in labels_of(workload):
        labels[names.WORKER_POD] = "true"
    annotations = {names.WORKLOAD: name}
    if annotations_of(workload).get(names.ELASTIC) == "true":
        annotations[names.FIRST_SLICE] = annotations_of(workload).get(names.FIRST_SLICE, name)
    return PodSetInfo(
        granted_counts_of(workload)[pod_set],
        labels,
        annotations,
        {key: value for each in specs for key, value in each.get("nodeLabels", {}).items()},
        [toleration for each in specs for toleration in each.get("tolerations", ())],
    )


def restore(template: Json, original: Json) -> None:
    """Edits `template` in place. `original` is that of its pod set."""
    own, wanted = template.get("metadata", {}), original.get("metadata", {})
    generated = {k: v for k, v in own.get("labels", {}).items() if k in _GENERATED_LABELS}
    _put(own, "labels", wanted.get("labels", {}) | generated)
    _put(own, "annotations", wanted.get("annotations"))
    _put(template, "metadata", own)
    for field in ("nodeSelector", "tolerations"):
        _put(template["spec"], field, original["spec"].get(field))


def has_gate(pod: Json, gate: str) -> bool:
    return {"name": gate} in pod["spec"].get("schedulingGates", ())


def add_gates(pod: Json, *gates: str) -> None:
    missing = [{"name": gate} for gate in gates if not has_gate(pod, gate)]
    pod["spec"].setdefault("schedulingGates", []).extend(missing)


def without_gates(pod: Json, *gates: str) -> Json:
    others = [each for each in pod["spec"]["schedulingGates"] if each["name"] not in gates]
    return {**pod, "spec": {**pod["spec"], "schedulingGates": others}}


def _merge(holder: Json, field: str, additions: dict[str, str]) -> None:
    own = holder.get(field) or {}
    for key, value in additions.items():
        if own.get(key, value) != value:
            raise TemplateConflict(f"{field}: conflict for key={key}: {own[key]} is not {value}")
    _put(holder, field, own | additions)


def _put(holder: Json, field: str, value: object) -> None:
    """Leaves an empty field as it is, so that it does not count as a change."""
    if value:
        holder[field] = value
    elif holder.get(field):
        del holder[field]
