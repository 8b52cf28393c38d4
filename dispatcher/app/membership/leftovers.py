"""What dispatchers of this manager have put on a worker: mirrors, copies and dependencies."""

from collections.abc import Iterable
from dataclasses import dataclass

from dispatcher.app.membership.changes import Change, Side
from dispatcher.app.membership.identity import Identity
from dispatcher.controllers.dependencies.rules import SENT_BY
from dispatcher.kube.client import Scope
from dispatcher.kube.meta import annotations_of, controller_of
from dispatcher.kube.resources import CONFIG_MAPS, SECRETS, Json, Key, Resource
from dispatcher.kueue import api, names
from dispatcher.kueue.mirroring import Stamp, workload_of_copy
from dispatcher.kueue.workload import Workload


@dataclass(frozen=True, slots=True)
class Leftovers:
    """Another manager may use the same origin and the same name for the worker."""

    identity: Identity
    workload_uids: frozenset[str]
    placed_here: frozenset[Key]

    @classmethod
    def of(cls, identity: Identity, workloads: list[Workload]) -> "Leftovers":
        """`workloads` are the manager's."""
        ours = [each for each in workloads if each.condition(names.CLAIMED)]
        placed_here = (each.key for each in ours if each.cluster_name == identity.name)
        return cls(identity, frozenset(each.uid for each in workloads), frozenset(placed_here))

    async def removal(self, worker: Side, job_kinds: Iterable[Resource]) -> list[Change]:
        """Mirrors go first, which stops their copies."""
        labels = dict.fromkeys((api.WORKLOADS, *job_kinds), api.ORIGIN)
        changes = []
        for kind, label in (labels | {CONFIG_MAPS: SENT_BY, SECRETS: SENT_BY}).items():
            if await worker.client.serves(kind):
                listing = await worker.client.list(kind, Scope(labels=label, metadata_only=True))
                changes += [
                    worker.delete(kind, obj, releasing=tuple(api.FINALIZERS))
                    for obj in listing.items
                    if self.includes(kind, obj)
                ]
        return changes

    def includes(self, kind: Resource, obj: Json) -> bool:
        annotations, identity = annotations_of(obj), self.identity
        is_child = kind != api.WORKLOADS and controller_of(obj)  # it goes with its owner
        if is_child or annotations.get(names.CLUSTER, identity.name) != identity.name:
            return False
        if manager_uid := annotations.get(names.MANAGER_UID):
            return manager_uid == identity.manager_uid
        if stamp := Stamp.on(obj):
            return stamp.workload_uid in self.workload_uids
        # Stock MultiKueue made it, and we may have taken it over.
        return (Key.of(obj) if kind == api.WORKLOADS else workload_of_copy(obj)) in self.placed_here
