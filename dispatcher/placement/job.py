"""The job that is being placed and its pod sets, as plugins see them.

Costly values are computed on first use, so a view is cheap to build and compare.
"""

import math
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property

from dispatcher.kube.codec import PackedIfLarge
from dispatcher.kube.meta import status_of, unix_time
from dispatcher.kube.needs import Need
from dispatcher.kube.pods import amounts_of, pod_requests
from dispatcher.kube.quantity import BadQuantity
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.selectors import BadSelector, Selector
from dispatcher.kube.taints import Toleration
from dispatcher.kueue import keys, names
from dispatcher.kueue.time_limits import time_to_stop


@dataclass(frozen=True)
class PodSet:
    name: str
    count: int
    template: PackedIfLarge = PackedIfLarge()  # noqa: RUF009 - a descriptor
    """The PodTemplateSpec, as the Workload has it."""
    min_count: int | None = None
    """Set if the job accepts partial admission."""
    charged: Mapping[str, int] = field(default_factory=dict)
    """What the manager charged for one pod, after its Kueue's defaults and transformations."""
    flavor_labels: Mapping[str, str] = field(default_factory=dict)
    """The node labels of the flavors in which it did."""

    @classmethod
    def from_json(
        cls,
        pod_set: Json,
        assignment: Json | None = None,
        flavor_labels: Mapping[str, str] | None = None,
    ) -> "PodSet":
        """`assignment` is its part of the admission on the manager."""
        return cls(
            name=pod_set.get("name", "main"),
            count=pod_set.get("count", 1),
            template=pod_set.get("template") or {},
            min_count=pod_set.get("minCount"),
            charged=_charged(assignment or {}, pod_set.get("count", 1)),
            flavor_labels=flavor_labels or {},
        )

    @property
    def least_count(self) -> int:
        return self.count if self.min_count is None else self.min_count

    @property
    def spec(self) -> Json:
        return self.template.get("spec") or {}

    @property
    def quota_usage(self) -> dict[str, int]:
        """`usage`, and the pod itself, which a queue may have a quota for."""
        return {**self.usage, "pods": 1000}

    @cached_property
    def requests(self) -> Mapping[str, int]:
        """Of one pod, in thousandths of each resource's unit."""
        return pod_requests(self.spec)

    @cached_property
    def usage(self) -> Mapping[str, int]:
        """What we expect a worker to charge for one pod."""
        return {**self.requests, **self.charged}

    @cached_property
    def node_selector(self) -> Mapping[str, str]:
        return self.spec.get("nodeSelector") or {}

    @cached_property
    def affinity(self) -> Json:
        return self.spec.get("affinity") or {}

    @property
    def node_affinity(self) -> Json:
        """The required part, as a NodeSelector."""
        node_affinity = self.affinity.get("nodeAffinity") or {}
        return node_affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}

    @cached_property
    def node_terms(self) -> tuple[Selector, ...]:
        """If there are any, a node's labels must match one."""
        return tuple(map(Selector.from_json, self.node_affinity.get("nodeSelectorTerms") or ()))

    @cached_property
    def tolerations(self) -> tuple[Toleration, ...]:
        return tuple(Toleration.from_json(each) for each in self.spec.get("tolerations") or ())

    @cached_property
    def claim_templates(self) -> tuple[str, ...]:
        """The names of its ResourceClaimTemplates."""
        claims = self.spec.get("resourceClaims") or ()
        return tuple(name for each in claims if (name := each.get("resourceClaimTemplateName")))

    @cached_property
    def images(self) -> tuple[str, ...]:
        containers = (*(self.spec.get("initContainers") or ()), *self.spec.get("containers", ()))
        return tuple(each["image"] for each in containers if each.get("image"))


def _charged(assignment: Json, asked_for: int) -> dict[str, int]:
    count = assignment.get("count", asked_for)
    totals = amounts_of(assignment.get("resourceUsage")) if count else {}
    return {name: total // count for name, total in totals.items() if total and name != "pods"}


@dataclass(frozen=True, kw_only=True)
class Job:
    key: ObjectKey
    """The Workload's namespace and name."""
    uid: str
    """The Workload's."""
    name: str
    """The job's own, as are its kind, labels and annotations."""
    kind: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    queue: str = ""
    """The LocalQueue's name, which is the same on the manager and the workers."""
    priority: int = 0
    created: str = ""
    """An RFC 3339 time."""
    time_limit: float | None = None
    """The most seconds for which it can run, if it states that."""
    turn: int = field(default=0, compare=False)
    """Its namespace's jobs have one turn after another, from the turn of the head of the queue.

    Set only for `queue_sort`. To order by it lets namespaces take turns.
    """
    pod_sets: tuple[PodSet, ...] = ()
    metered: frozenset[str] | None = None
    """The resources for which the manager charged quota, if known."""
    device_classes: frozenset[str] = frozenset()
    """The DRA classes that its resource claims name."""
    needs: tuple[Need, ...] = ()
    """The objects that a worker must have, since the job does not bring them."""
    failed_on: tuple[str, ...] = ()
    """The clusters that it was moved from, then those that evicted or lost it, the latest last."""
    has_foreign_mirrors: bool = False
    """Stock MultiKueue makes them, so we cannot restrict their flavors."""
    key_problem: str | None = None
    """What is wrong with our keys on the job, or empty. None if the job itself was not seen."""

    @classmethod
    def from_workload(
        cls,
        workload: Json,
        *,
        kind: str = "",
        metadata: Json | None = None,
        failed_on: Iterable[str] = (),
        claim_templates: Iterable[Json] = (),
        node_labels: Mapping[str, Mapping[str, str]] | None = None,
        has_foreign_mirrors: bool = False,
        key_problem: str | None = None,
        time_limit: float | None = None,
        needs: tuple[Need, ...] = (),
    ) -> "Job":
        """`metadata` is the job's. Without it, the Workload's own is used.

        Of the namespace's `claim_templates`, only those that its pods name are read.
        """
        own, spec = workload["metadata"], workload["spec"]
        metadata = metadata or own
        key = ObjectKey.of(workload)
        assignments = (status_of(workload).get("admission") or {}).get("podSetAssignments") or ()
        assigned, labels = {each.get("name"): each for each in assignments}, node_labels or {}
        pod_sets = tuple(
            PodSet.from_json(each, assigned.get(each.get("name")), labels.get(each.get("name")))
            for each in spec.get("podSets") or ()
        )
        claimed = {name for each in pod_sets for name in each.claim_templates}
        claims = [t for t in claim_templates if ObjectKey.of(t).name in claimed] if claimed else []
        return cls(
            key=key,
            uid=own.get("uid") or str(key),
            name=metadata.get("name", key.name),
            kind=kind,
            labels=metadata.get("labels") or {},
            annotations=metadata.get("annotations") or {},
            queue=spec.get("queueName", ""),
            priority=spec.get("priority") or 0,
            created=own.get("creationTimestamp") or "",
            time_limit=time_limit,
            pod_sets=pod_sets,
            metered=_metered(assignments),
            device_classes=frozenset().union(*map(_device_classes, claims)),
            needs=needs,
            failed_on=tuple(failed_on),
            has_foreign_mirrors=has_foreign_mirrors,
            key_problem=key_problem,
        )

    def with_turn(self, turn: int) -> "Job":
        """Unlike `replace`, this keeps what has been computed."""
        copied = copy(self)
        vars(copied)["turn"] = turn
        return copied

    @property
    def namespace(self) -> str:
        return self.key.namespace

    @cached_property
    def created_at(self) -> float:
        """`created` as a Unix time, or 0."""
        return unix_time(self.created) if self.created else 0.0

    @cached_property
    def longest_stay(self) -> float:
        """For how many seconds it can hold quota: its time limit, and its Pods' time to stop."""
        if self.time_limit is None:
            return math.inf
        return self.time_limit + time_to_stop(each.spec for each in self.pod_sets)

    @cached_property
    def queue_key(self) -> ObjectKey:
        return ObjectKey(self.namespace, self.queue)

    @property
    def group(self) -> ObjectKey | None:
        return group_of(self.namespace, self.annotations)

    @cached_property
    def requests(self) -> Mapping[str, int]:
        """Of all its pods together, in thousandths of each resource's unit."""
        total: dict[str, int] = {}
        for pod_set in self.pod_sets:
            for resource, amount in pod_set.requests.items():
                total[resource] = total.get(resource, 0) + amount * pod_set.count
        return total

    @cached_property
    def in_any_flavor(self) -> "Job":
        """As a worker's Kueue sees it if its mirror is not restricted."""
        return replace(self, pod_sets=tuple(replace(p, flavor_labels={}) for p in self.pod_sets))

    @cached_property
    def signature(self) -> str:
        """Equal for jobs that any quota, and any node, treats alike."""
        pod_sets = [
            (p.count, p.min_count, p.requests, p.node_selector, p.node_affinity, p.tolerations)
            for p in self.pod_sets
        ]
        charges = [(p.charged, p.flavor_labels) for p in self.pod_sets]
        return repr((pod_sets, charges, self.metered and sorted(self.metered)))

    @cached_property
    def problem(self) -> str:
        """Why it cannot be placed as it is written. Plugins never see a job that has a problem."""
        problem = self.key_problem
        if problem is None:  # a fallback, as Kueue does not refresh these templates' metadata
            metadata = {"labels": self.labels, "annotations": self.annotations}
            templates = [each.template for each in self.pod_sets]
            problem = keys.problem_of_job({"metadata": metadata, "spec": templates})
        if problem:
            return problem
        try:
            _ = self.signature, [each.node_terms for each in self.pod_sets]
        except (BadQuantity, BadSelector) as error:
            return f"the job's pod template is invalid: {error}"
        return ""


def group_of(namespace: str, annotations: Mapping[str, str]) -> ObjectKey | None:
    name = annotations.get(names.GROUP)
    return ObjectKey(namespace, name) if name else None


def _metered(assignments: Iterable[Json]) -> frozenset[str] | None:
    resources = frozenset(name for each in assignments for name in each.get("resourceUsage") or ())
    return resources or None


def _device_classes(claim_template: Json) -> set[str]:
    """A request with alternatives (`firstAvailable`) needs no class in particular."""
    devices = claim_template["spec"]["spec"].get("devices") or {}
    requests = (each.get("exactly") or each for each in devices.get("requests") or ())
    return {each["deviceClassName"] for each in requests if each.get("deviceClassName")}
