"""StatefulSets and LeaderWorkerSets, whose Pods Kueue queues as groups that never finish."""

from typing import Protocol

from dispatcher.kube.meta import annotations_of, labels_of, uid_of
from dispatcher.kube.resources import STATEFUL_SETS, Json, Resource
from dispatcher.kueue import api
from dispatcher.sandbox.kueue_standin import names, pairing
from dispatcher.sandbox.kueue_standin.kind import Role
from dispatcher.sandbox.resources import LEADER_WORKER_SETS, resource_of

_LWS = "leaderworkerset.sigs.k8s.io"


class ServingKind(Protocol):
    resource: Resource
    owns_prebuilt_workloads: bool

    def roles(self, parent: Json) -> list[Role]:
        """Those of each of its groups."""

    def groups(self, parent: Json) -> dict[str, dict[str, str]]:
        """The names of its Workloads, each with the annotations that only it has."""

    def parent_name_of(self, pod: Json) -> str | None: ...

    def place_of(self, pod: Json, parent: Json) -> tuple[str, str]:
        """The names of the Pod's group and of its role."""


class StatefulSet:
    resource = STATEFUL_SETS
    owns_prebuilt_workloads = True

    def roles(self, parent: Json) -> list[Role]:
        return [Role("main", parent["spec"]["replicas"], parent["spec"]["template"])]

    def groups(self, parent: Json) -> dict[str, dict[str, str]]:
        return {_workload_name(parent): {}}

    def parent_name_of(self, pod: Json) -> str | None:
        return (pairing.controller_of(pod, self.resource) or {}).get("name")

    def place_of(self, pod: Json, parent: Json) -> tuple[str, str]:
        return _workload_name(parent), "main"


class LeaderWorkerSet:
    resource = LEADER_WORKER_SETS
    owns_prebuilt_workloads = False

    def roles(self, parent: Json) -> list[Role]:
        group = parent["spec"]["leaderWorkerTemplate"]
        size, worker = group.get("size", 1), group["workerTemplate"]
        if leader := group.get("leaderTemplate"):
            return [Role("leader", 1, leader), Role("worker", size - 1, worker)]
        return [Role("main", size, worker)]

    def groups(self, parent: Json) -> dict[str, dict[str, str]]:
        indexes = map(str, range(parent["spec"]["replicas"]))
        return {_workload_name(parent, each): {names.COMPONENT_INDEX: each} for each in indexes}

    def parent_name_of(self, pod: Json) -> str | None:
        labels = labels_of(pod)
        return labels.get(f"{_LWS}/name") if f"{_LWS}/group-index" in labels else None

    def place_of(self, pod: Json, parent: Json) -> tuple[str, str]:
        role = self.roles(parent)[-1 if f"{_LWS}/leader-name" in annotations_of(pod) else 0]
        return _workload_name(parent, labels_of(pod)[f"{_LWS}/group-index"]), role.name


def _workload_name(parent: Json, *index: str) -> str:
    """A copy on a worker arrives at the names that its original has on the manager."""
    original = annotations_of(parent).get(names.ORIGIN_UID)
    uid = original if original and api.ORIGIN in labels_of(parent) else uid_of(parent)
    name = "-".join([parent["metadata"]["name"], *index])
    return pairing.workload_name(resource_of(parent), name, uid)


SERVING_KINDS: tuple[ServingKind, ...] = (StatefulSet(), LeaderWorkerSet())
