"""A Workload, on the manager or as a mirror on a worker."""

from collections.abc import Mapping
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from dispatcher.kube.meta import owners_of, timestamp, true_condition, uid_of, unix_time
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import api, names


class CheckState(StrEnum):
    PENDING = "Pending"
    READY = "Ready"
    RETRY = "Retry"
    REJECTED = "Rejected"


class NoQuota(StrEnum):
    """The reasons of a QuotaReserved condition that is False, as far as we tell them apart.

    Kueue v0.19 gives `Pending` for most, unless its gate UnadmittedWorkloadsObservability is on.
    """

    PENDING = "Pending"
    PENDING_EVALUATION = "PendingEvaluation"
    WAITING_FOR_QUOTA = "WaitingForQuota"
    WAITING_FOR_PREEMPTED = "WaitingForPreemptedWorkloads"
    WAITING_FOR_PODS_READY = "WaitingForPodsReady"
    WAITING = "Waiting"
    """Kueue v0.19's name for WaitingForPodsReady."""
    EXCEEDS_MAX_QUOTA = "ExceedsMaxQuota"
    NO_MATCHING_FLAVOR = "NoMatchingFlavor"
    MISCONFIGURED = "Misconfigured"
    DRA_UNRESOLVED = "DRAResourcesUnresolved"


class Shape(Enum):
    """How a job maps to Workloads."""

    SINGLE = auto()
    """One object, with one Workload."""
    POD_GROUP = auto()
    """Many Pods with one Workload. They may end, leave and join one by one."""
    REPLICATED = auto()
    """A LeaderWorkerSet, which has a Workload for each replica."""
    ELASTIC = auto()
    """One object, with a new Workload (a slice) each time it grows."""

    @classmethod
    def from_annotations(cls, annotations: Mapping[str, str]) -> "Shape":
        """Those of a Workload. A job's own annotations tell only whether it is elastic."""
        # Kueue marks the Workloads of a StatefulSet and a LeaderWorkerSet as groups too.
        is_marked_group = annotations.get(api.IS_GROUP_WORKLOAD) == "true"
        if is_marked_group and api.JOB_OWNER_NAME not in annotations:
            return cls.POD_GROUP
        if annotations.get(api.ELASTIC_JOB) == "true":
            return cls.ELASTIC
        index = annotations.get(api.REPLICA_INDEX, "")
        return cls.REPLICATED if index.isdecimal() and len(index) < 10 else cls.SINGLE


class Check(NamedTuple):
    """An entry of `status.admissionChecks`."""

    name: str
    state: str
    message: str


class Owner(NamedTuple):
    api_version: str
    kind: str
    name: str
    uid: str

    @classmethod
    def from_reference(cls, found: Json) -> "Owner":
        return cls(found["apiVersion"], found["kind"], found["name"], found["uid"])

    def as_reference(self) -> Json:
        return dict(zip(("apiVersion", "kind", "name", "uid"), self, strict=True))


class Workload:
    """A read-only view. What every decision reads many times is looked up once."""

    __slots__ = (
        *("json", "spec", "status", "shape", "_annotations", "_conditions"),
        *("has_quota", "is_admitted", "eviction", "finish"),
    )

    def __init__(self, json: Json) -> None:
        self.json = json
        self.spec: Json = json.get("spec") or {}
        self.status: Json = json.get("status") or {}
        self._annotations: Json = json["metadata"].get("annotations") or {}
        self.shape = Shape.from_annotations(self._annotations)
        self._conditions: dict[str, Json] = {}
        holding = {}
        for condition in self.status.get("conditions") or ():
            self._conditions[condition["type"]] = condition
            if condition["status"] == "True":
                holding[condition["type"]] = condition
        self.has_quota = "QuotaReserved" in holding
        self.is_admitted = "Admitted" in holding
        self.eviction: Json | None = holding.get("Evicted")
        self.finish: Json | None = holding.get("Finished")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Workload) and self.json == other.json

    def __repr__(self) -> str:
        return f"Workload({self.json})"

    def condition(self, kind: str) -> Json | None:
        return self._conditions.get(kind)

    @property
    def key(self) -> ObjectKey:
        return ObjectKey.of(self.json)

    @property
    def uid(self) -> str:
        return uid_of(self.json)

    @property
    def is_owned(self) -> bool:
        return bool(owners_of(self.json))

    @property
    def owners(self) -> list[Owner]:
        """The job, or a group's Pods. Annotations choose among the references, but add none."""
        references = owners_of(self.json)
        annotations = self._annotations
        if name := annotations.get(api.JOB_OWNER_NAME):  # the job's Pods are owners too
            kind = annotations.get(api.JOB_OWNER_KIND, "")
            references = [r for r in references if r["name"] == name and kind.endswith(r["kind"])]
        if len(references) > 1 and self.shape is not Shape.POD_GROUP:
            references = sorted(references, key=lambda r: not r.get("controller"))[:1]
        return [Owner.from_reference(each) for each in references]

    @property
    def owner(self) -> Owner | None:
        return next(iter(self.owners), None)

    @property
    def replica(self) -> int | None:
        """Its index, if its job has a Workload for each replica."""
        return int(self._annotations[api.REPLICA_INDEX]) if self.shape is Shape.REPLICATED else None

    @property
    def is_follower(self) -> bool:
        """Whether it is a replica other than the first, which has the claim and the copy."""
        return bool(self.replica)

    @property
    def leads_siblings(self) -> bool:
        """Whether the job's other Workloads depend on this one."""
        return self.shape is Shape.ELASTIC or self.replica == 0

    @property
    def follows_siblings(self) -> bool:
        """Whether this one depends on the job's other Workloads."""
        return self.shape is Shape.ELASTIC or self.is_follower

    @property
    def replaces(self) -> ObjectKey | None:
        """The slice that this one succeeds."""
        name = self._annotations.get(api.REPLACEMENT_FOR, "").rpartition("/")[2]
        return ObjectKey(self.key.namespace, name) if name and self.shape is Shape.ELASTIC else None

    @property
    def was_replaced(self) -> bool:
        return self.finish is not None and self.finish["reason"] == api.SLICE_REPLACED

    @property
    def has_failed(self) -> bool:
        return self.finish is not None and self.finish["reason"] == "Failed"

    @property
    def may_have_failed_pods(self) -> bool:
        """Kueue says that a group has succeeded whenever all its Pods have ended."""
        return self.has_failed or (self.finish is not None and self.shape is Shape.POD_GROUP)

    @property
    def was_rejected(self) -> bool:
        """Whether a check got it deactivated. That is stored until it has quota again."""
        return self.eviction is not None and self.eviction["reason"] == api.DEACTIVATED_BY_CHECK

    @property
    def counts(self) -> dict[str, int]:
        return {each["name"]: each["count"] for each in self.spec.get("podSets") or ()}

    @property
    def pods_wanted(self) -> int:
        return sum(self.counts_wanted.values())

    @property
    def counts_admitted(self) -> dict[str, int]:
        admitted = {e["name"]: e["count"] for e in self.pod_set_assignments if "count" in e}
        return {name: min(admitted.get(name, count), count) for name, count in self.counts.items()}

    @property
    def counts_wanted(self) -> dict[str, int]:
        """How many Pods of each pod set were admitted and are still needed."""
        admitted = {e["name"]: e["count"] for e in self.pod_set_assignments if "count" in e}
        done = {each["name"]: each["count"] for each in self.status.get("reclaimablePods") or ()}
        return {
            name: min(admitted.get(name, count), count - done.get(name, 0))
            for name, count in self.counts.items()
        }

    @property
    def attempt(self) -> int:
        """How often it has been evicted. This also shows an eviction that we did not see."""
        evictions = self.status.get("schedulingStats", {}).get("evictions")
        return sum(eviction["count"] for eviction in evictions) if evictions else 0

    @property
    def checks(self) -> list[Check]:
        entries = self.status.get("admissionChecks") or ()
        return [Check(each["name"], each["state"], each.get("message", "")) for each in entries]

    def check(self, name: str) -> Check | None:
        return next((each for each in self.checks if each.name == name), None)

    @property
    def nominations(self) -> tuple[str, ...]:
        return tuple(self.status.get("nominatedClusterNames") or ())

    @property
    def cluster_name(self) -> str | None:
        return self.status.get("clusterName")

    def may_commit_to(self, cluster: str) -> bool:
        """Kueue accepts no other clusterName."""
        return cluster in (*self.nominations, self.cluster_name)

    @property
    def pod_sets_digest(self) -> str | None:
        """Only a Workload that we made has one, and so do its mirrors."""
        return self._annotations.get(names.POD_SETS_DIGEST)

    @property
    def has_ready_pods(self) -> bool:
        return true_condition(self.json, api.PODS_READY) is not None

    @property
    def is_claimed(self) -> bool:
        """Whether a claim stands. Unlike `Claim.on`, this works even if it is unreadable."""
        return true_condition(self.json, names.CLAIMED) is not None

    @property
    def is_active(self) -> bool:
        return bool(self.spec.get("active", True))

    @property
    def cluster_queue(self) -> str:
        """The one in which it holds quota, if it does."""
        name: str = self.status.get("admission", {}).get("clusterQueue", "")
        return name

    @property
    def why_no_quota(self) -> str | None:
        """Kueue's own words, once it has tried and failed to find quota."""
        is_refused = self.no_quota_reason not in (None, NoQuota.PENDING_EVALUATION)
        return self._conditions["QuotaReserved"]["message"] if is_refused else None

    @property
    def no_quota_reason(self) -> str | None:
        """One of `NoQuota`, or any other that Kueue gives."""
        condition = self.condition("QuotaReserved")
        return condition["reason"] if condition and condition["status"] == "False" else None

    @property
    def reserved_at(self) -> float:
        """As a Unix time. Only for a Workload that has quota."""
        return transition_time(self._conditions["QuotaReserved"])

    @property
    def admitted_at(self) -> float:
        """As a Unix time. Only for a Workload that is admitted."""
        return transition_time(self._conditions["Admitted"])

    @property
    def finished_at(self) -> float:
        """As a Unix time. Only for a Workload that has finished."""
        return transition_time(self._conditions["Finished"])

    @property
    def pod_set_assignments(self) -> list[Json]:
        return self.status.get("admission", {}).get("podSetAssignments") or []


def transition_time(entry: Json) -> float:
    """The `lastTransitionTime` of a condition or a gate, as a Unix time."""
    return unix_time(entry["lastTransitionTime"])


def transition_at(seconds: float) -> Json:
    """The reverse of `transition_time`."""
    return {"lastTransitionTime": timestamp(seconds)}
