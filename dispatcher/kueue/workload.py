"""A Workload, on the manager or as a mirror on a worker."""

from dataclasses import dataclass
from enum import StrEnum

from dispatcher.kube.meta import annotations_of, condition_of, status_of, true_condition, uid_of
from dispatcher.kube.resources import Json, Key
from dispatcher.kueue import api


class CheckState(StrEnum):
    PENDING = "Pending"
    READY = "Ready"
    RETRY = "Retry"
    REJECTED = "Rejected"


@dataclass(frozen=True, slots=True)
class Check:
    """An entry of `status.admissionChecks`."""

    name: str
    state: str
    message: str


@dataclass(frozen=True, slots=True)
class Owner:
    api_version: str
    kind: str
    name: str
    uid: str


@dataclass(frozen=True, slots=True)
class Workload:
    json: Json

    @property
    def key(self) -> Key:
        return Key.of(self.json)

    @property
    def uid(self) -> str:
        return uid_of(self.json)

    @property
    def spec(self) -> Json:
        return self.json.get("spec") or {}

    @property
    def status(self) -> Json:
        return status_of(self.json)

    @property
    def owner(self) -> Owner | None:
        """The job. An annotation may choose among the owner references, but never add to them."""
        references: list[Json] = self.json["metadata"].get("ownerReferences") or []
        named = annotations_of(self.json).get(api.JOB_OWNER_NAME)
        if not references:
            return None
        best = max(references, key=lambda r: (r["name"] == named, r.get("controller", False)))
        return Owner(best["apiVersion"], best["kind"], best["name"], best["uid"])

    @property
    def attempt(self) -> int:
        """How often it has been evicted. This tells of an eviction that we did not see."""
        evictions = self.status.get("schedulingStats", {}).get("evictions") or ()
        return sum(eviction["count"] for eviction in evictions)

    @property
    def checks(self) -> list[Check]:
        entries = self.status.get("admissionChecks") or ()
        return [Check(each["name"], each["state"], each.get("message", "")) for each in entries]

    @property
    def nominations(self) -> tuple[str, ...]:
        return tuple(self.status.get("nominatedClusterNames") or ())

    @property
    def cluster_name(self) -> str | None:
        return self.status.get("clusterName")

    @property
    def is_active(self) -> bool:
        return bool(self.spec.get("active", True))

    @property
    def has_quota(self) -> bool:
        return true_condition(self.json, "QuotaReserved") is not None

    @property
    def why_no_quota(self) -> str | None:
        """Kueue's own words, once it has tried and failed to find quota."""
        condition = condition_of(self.json, "QuotaReserved")
        return condition["message"] if condition and condition["status"] == "False" else None

    @property
    def is_admitted(self) -> bool:
        return true_condition(self.json, "Admitted") is not None

    @property
    def eviction(self) -> Json | None:
        return true_condition(self.json, "Evicted")

    @property
    def finish(self) -> Json | None:
        return true_condition(self.json, "Finished")

    @property
    def pod_set_assignments(self) -> list[Json]:
        return self.status.get("admission", {}).get("podSetAssignments") or []
