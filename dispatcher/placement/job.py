"""The job that is being placed, as plugins see it.

Whatever takes work to derive is derived on first use, so a view is cheap to build and compare.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from dispatcher.kube.meta import status_of
from dispatcher.kube.quantity import BadQuantity
from dispatcher.kube.resources import Json, Key
from dispatcher.kube.selectors import BadSelector
from dispatcher.kueue import keys, names
from dispatcher.placement.pods import PodSet


@dataclass(frozen=True, kw_only=True)
class Job:
    key: Key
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
    pod_sets: tuple[PodSet, ...] = ()
    metered: frozenset[str] | None = None
    """The resources for which the manager charged quota, if known."""
    device_classes: frozenset[str] = frozenset()
    """The DRA classes that its resource claims name."""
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
    ) -> "Job":
        """`metadata` is the job's. Without it, the Workload's own stands in.

        Of the namespace's `claim_templates`, only those that its pods name are looked at.
        """
        own, spec = workload["metadata"], workload["spec"]
        metadata = metadata or own
        key = Key.of(workload)
        assignments = (status_of(workload).get("admission") or {}).get("podSetAssignments") or ()
        assigned, labels = {each.get("name"): each for each in assignments}, node_labels or {}
        pod_sets = tuple(
            PodSet.from_json(each, assigned.get(each.get("name")), labels.get(each.get("name")))
            for each in spec.get("podSets") or ()
        )
        claimed = {name for each in pod_sets for name in each.claim_templates}
        claims = [t for t in claim_templates if Key.of(t).name in claimed] if claimed else []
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
            pod_sets=pod_sets,
            metered=_metered(assignments),
            device_classes=frozenset().union(*map(_device_classes, claims)),
            failed_on=tuple(failed_on),
            has_foreign_mirrors=has_foreign_mirrors,
            key_problem=key_problem,
        )

    @property
    def namespace(self) -> str:
        return self.key.namespace

    @cached_property
    def queue_key(self) -> Key:
        return Key(self.namespace, self.queue)

    @property
    def group(self) -> Key | None:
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
    def shape(self) -> str:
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
        if problem is None:  # second best: Kueue does not refresh the metadata of these templates
            metadata = {"labels": self.labels, "annotations": self.annotations}
            templates = [each.template for each in self.pod_sets]
            problem = keys.problem_of_job({"metadata": metadata, "spec": templates})
        if problem:
            return problem
        try:
            _ = self.shape, [each.node_terms for each in self.pod_sets]
        except (BadQuantity, BadSelector) as error:
            return f"the job's pod template is invalid: {error}"
        return ""


def group_of(namespace: str, annotations: Mapping[str, str]) -> Key | None:
    name = annotations.get(names.GROUP)
    return Key(namespace, name) if name else None


def _metered(assignments: Iterable[Json]) -> frozenset[str] | None:
    resources = frozenset(name for each in assignments for name in each.get("resourceUsage") or ())
    return resources or None


def _device_classes(claim_template: Json) -> set[str]:
    """A request with alternatives (`firstAvailable`) needs no class in particular."""
    devices = claim_template["spec"]["spec"].get("devices") or {}
    requests = (each.get("exactly") or each for each in devices.get("requests") or ())
    return {each["deviceClassName"] for each in requests if each.get("deviceClassName")}
