"""StatefulSets and LeaderWorkerSets, whose Pods Kueue queues as groups that never finish.

The controller here builds their Workloads, and marks their Pods as groups for the Pod controller.
A copy on a worker gets no Workloads, because it has mirrors.
"""

from collections.abc import Iterable
from typing import Protocol

from dispatcher.kube.cache import Index
from dispatcher.kube.meta import annotations_of, is_terminating, labels_of, uid_of
from dispatcher.kube.resources import PODS, STATEFUL_SETS, Json, ObjectKey, Resource
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import api
from dispatcher.sandbox.kueue_standin import names, pairing, pods, status
from dispatcher.sandbox.kueue_standin.kind import Role
from dispatcher.sandbox.kueue_standin.store import Store
from dispatcher.sandbox.manifests import SUSPENDING_PARENT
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


class StatefulSetKind:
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


class LeaderWorkerSetKind:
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


SERVING_KINDS: tuple[ServingKind, ...] = (StatefulSetKind(), LeaderWorkerSetKind())


class ServingController:
    def __init__(self, store: Store, kind: ServingKind) -> None:
        self._store = store
        self._kind = kind
        self._gvk = f"{kind.resource.api_version}, Kind={kind.resource.kind}"
        self._workloads = Index(store.workloads, self._parent_of_workload)
        self._ungrouped_pods = Index(store[PODS], self._parent_of_ungrouped_pod)
        self._queue = WorkQueue("parent", self._reconcile)
        self.run = self._queue.run
        store.watch(kind.resource, lambda parent: [ObjectKey.of(parent)], self._queue.add)
        store.watch(api.WORKLOADS, self._parent_of_workload, self._queue.add)
        store.watch(PODS, self._parent_of_ungrouped_pod, self._queue.add)

    def _parent_of_workload(self, workload: Json) -> Iterable[ObjectKey]:
        annotations = annotations_of(workload)
        if annotations.get(names.OWNER_GVK) == self._gvk:
            yield ObjectKey(
                workload["metadata"]["namespace"], annotations.get(api.JOB_OWNER_NAME, "")
            )

    def _parent_of_ungrouped_pod(self, pod: Json) -> Iterable[ObjectKey]:
        held = annotations_of(pod).get(SUSPENDING_PARENT) == self._kind.resource.kind.lower()
        if held and not pods.group_of(pod) and (name := self._kind.parent_name_of(pod)):
            yield ObjectKey(pod["metadata"]["namespace"], name)

    async def _reconcile(self, key: ObjectKey) -> None:
        store = self._store
        parent = store[self._kind.resource].get(key)
        if not parent or is_terminating(parent) or api.QUEUE_NAME not in labels_of(parent):
            return
        groups = self._kind.groups(parent)
        for name, annotations in groups.items():
            if workload := store.workloads.get(ObjectKey(key.namespace, name)):
                await self._sync_workload(parent, workload)
            elif parent["spec"]["replicas"] and api.ORIGIN not in labels_of(parent):
                await store.create(api.WORKLOADS, self._new_workload(parent, name, annotations))
        for workload in self._workloads[key]:
            unwanted = ObjectKey.of(workload).name not in groups and not is_terminating(workload)
            if unwanted and pairing.is_owned_by(parent, workload):
                await store.delete(workload)
        for pod in self._ungrouped_pods[key]:
            await store.update(PODS, self._as_member(pod, parent))

    async def _sync_workload(self, parent: Json, workload: Json) -> None:
        store = self._store
        if not parent["spec"]["replicas"]:
            if status.has(workload, "QuotaReserved"):
                await store.apply_status(status.without_quota(workload, "OnHold", "No replicas"))
        elif status.is_on_hold(workload):
            await store.apply_status(status.without_quota(workload, "Pending", "Has replicas"))
        elif not pairing.is_owned_by(parent, workload):
            if self._kind.owns_prebuilt_workloads:
                await store.update(api.WORKLOADS, self._owned(workload, parent))
        elif edits := pairing.edits_for(parent, workload, store):
            await store.update(api.WORKLOADS, {**workload, "spec": workload["spec"] | edits})

    def _new_workload(self, parent: Json, name: str, annotations: dict[str, str]) -> Json:
        pod_sets = [role.as_pod_set() for role in self._kind.roles(parent)]
        workload = pairing.with_metadata(
            pairing.unowned_workload(name, parent, pod_sets, self._store),
            labels={api.JOB_UID: uid_of(parent)},
            annotations={names.IS_GROUP_WORKLOAD: "true", **annotations},
        )
        return self._owned(workload, parent)

    def _owned(self, workload: Json, parent: Json) -> Json:
        annotations = {names.OWNER_GVK: self._gvk, api.JOB_OWNER_NAME: parent["metadata"]["name"]}
        return pairing.with_owners(pairing.with_metadata(workload, annotations=annotations), parent)

    def _as_member(self, pod: Json, parent: Json) -> Json:
        group, role = self._kind.place_of(pod, parent)
        return pairing.with_metadata(
            pod,
            labels={names.MANAGED: "true", api.QUEUE_NAME: labels_of(parent)[api.QUEUE_NAME]},
            annotations={
                api.PREBUILT_WORKLOAD: group,
                names.GROUP_NAME: group,
                names.GROUP_SIZE: str(sum(each.pods for each in self._kind.roles(parent))),
                names.GROUP_SERVES: "true",
                names.ROLE: role,
            },
        )


def _workload_name(parent: Json, *index: str) -> str:
    """A copy on a worker gets the same names as the job on the manager."""
    original = annotations_of(parent).get(names.ORIGIN_UID)
    uid = original if original and api.ORIGIN in labels_of(parent) else uid_of(parent)
    name = "-".join([parent["metadata"]["name"], *index])
    return pairing.workload_name(resource_of(parent), name, uid)
