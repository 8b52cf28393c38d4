"""v1 Pod: alone, in a group, or of a Deployment."""

from collections.abc import Collection
from copy import deepcopy

from dispatcher import JobAdapter, Json, Outcome, Resource, needs_in
from dispatcher_adapters.fields import (
    LABELS_AND_ANNOTATIONS,
    deadline_in,
    paths,
    status_of,
    without,
)
from dispatcher_adapters.gates import NOT_GATED, REMOTE, add_gate, gates_of, remove_gates

_ADMISSION_GATE = "kueue.x-k8s.io/admission"
# Admission controllers work these out, and refuse a Pod that brings another cluster's answer.
_COMPUTED = ("priority", "preemptionPolicy", "overhead")
# These are true only in their own cluster, or would trigger the manager's autoscaler.
_NOT_COPIED = (
    "extendedResourceClaimStatus",
    "nominatedNodeName",
    "observedGeneration",
    "qosClass",
    "resourceClaimStatuses",
)
# With `remotePods`, a Pod gets a scheduler that does not exist, and then a virtual Node.
_NO_SCHEDULER = "multicluster-dispatcher.dev/"
_BOUND = "multicluster-dispatcher.dev/Bound"
# The manager's Services route to a Pod that has a Node, and its address may be another Pod's here.
_ADDRESSES = ("podIP", "podIPs")
_SCHEDULED = "PodScheduled"
_ENDS = ("Succeeded", "Failed")


class Pod(JobAdapter):
    name = "pod"
    resource = Resource("", "v1", "Pod", "pods")
    selector = "kueue.x-k8s.io/managed=true"
    forwarded_fields = (
        *LABELS_AND_ANNOTATIONS,
        *paths("spec", "activeDeadlineSeconds", "schedulingGates"),
        *paths("spec.containers.*", "image"),
        *paths("spec.initContainers.*", "image"),
    )

    def why_not_held(self, job: Json, controller_names: Collection[str]) -> str | None:
        return None if REMOTE in gates_of(job["spec"]) or _bound(status_of(job)) else NOT_GATED

    def held(self, job: Json) -> Json:
        if self.is_ignored_by_kueue(job):
            return job
        held = deepcopy(job)
        add_gate(held["spec"], REMOTE)
        return held

    def is_ignored_by_kueue(self, job: Json) -> bool:
        return not self.is_suspended(job)

    def copy_of(self, job: Json) -> Json:
        copy = deepcopy(job)
        remove_gates(copy["spec"], REMOTE)
        add_gate(copy["spec"], _ADMISSION_GATE)  # only the worker's Kueue may start it
        for field in _COMPUTED:
            copy["spec"].pop(field, None)
        return copy

    def needs(self, job: Json) -> set[tuple[str, str]]:
        """That includes the manager's default PriorityClass, which the copy names too."""
        return needs_in([job["spec"]])

    def is_suspended(self, copy: Json) -> bool:
        return _ADMISSION_GATE in gates_of(copy["spec"])

    def runs_at_most_once(self, job: Json) -> bool:
        owners = job["metadata"].get("ownerReferences") or ()
        return any(owner["kind"] == "StatefulSet" for owner in owners)

    def time_limit(self, job: Json) -> int | None:
        return deadline_in(job["spec"])

    def status_from(self, job: Json, copy: Json) -> Json:
        ours, theirs = status_of(job), status_of(copy)
        # Until Kueue lets it start, the Pod can still be sent elsewhere.
        is_spared = _ADMISSION_GATE in gates_of(job["spec"]) and _was_stopped(copy)
        if not theirs or is_spared or _is_terminating(job) or self.outcome(job):
            return ours
        is_bindable = job["spec"].get("schedulerName", "").startswith(_NO_SCHEDULER)
        status = without(theirs, *_NOT_COPIED, *(_ADDRESSES if is_bindable else ()))
        status |= {field: ours[field] for field in _NOT_COPIED if field in ours}
        # "Unschedulable" would make the manager's autoscaler add a node.
        scheduled = [c for c in _conditions(theirs) if c["type"] == _SCHEDULED]
        if not any(each["status"] == "True" for each in scheduled):
            scheduled = [c for c in _conditions(ours) if c["type"] == _SCHEDULED]
        others = [c for c in _conditions(theirs) if c["type"] not in (_SCHEDULED, _BOUND)]
        return _with_conditions(status, [*scheduled, *others, *_bound(ours)])

    def status_without_copy(self, job: Json) -> Json:
        status = status_of(job)
        has_begun = status.get("phase") in ("Running", "Unknown") or "containerStatuses" in status
        if status.get("phase") in _ENDS or not has_begun:
            return status
        kept = {field: status[field] for field in _NOT_COPIED if field in status}
        return _with_conditions({**kept, "phase": "Pending"}, _bound(status))

    def outcome(self, job: Json) -> Outcome | None:
        status = status_of(job)
        if status.get("phase") not in _ENDS or _was_stopped(job):
            return None
        return Outcome(status["phase"] == "Succeeded", status.get("message", ""))


def _conditions(status: Json) -> list[Json]:
    return status.get("conditions") or []


def _bound(status: Json) -> list[Json]:
    """The condition that holds a Pod in place of its gate, if it has that."""
    return [each for each in _conditions(status) if each["type"] == _BOUND]


def _with_conditions(status: Json, conditions: list[Json]) -> Json:
    others = without(status, "conditions")
    return {**others, "conditions": conditions} if conditions else others


def _is_terminating(pod: Json) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def _was_stopped(pod: Json) -> bool:
    """A Pod that is deleted ends as Failed, which is not the job's result."""
    return _is_terminating(pod) and status_of(pod).get("phase") != "Succeeded"
