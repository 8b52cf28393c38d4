"""Schedules each ClusterQueue, and keeps its status and that of its LocalQueues."""

from collections.abc import Iterator
from contextlib import suppress

from dispatcher.kube.errors import Conflict, NotFound
from dispatcher.kube.flowcontrol import all_of
from dispatcher.kube.meta import condition_of, is_terminating, labels_of, status_of
from dispatcher.kube.resources import NAMESPACES, Json, ObjectKey, Resource
from dispatcher.kube.selectors import Selector
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import api
from dispatcher.sandbox.kueue_standin import queues, slices, status
from dispatcher.sandbox.kueue_standin.quota import flavors_of
from dispatcher.sandbox.kueue_standin.scheduler import FlavorAssigner, schedule
from dispatcher.sandbox.kueue_standin.store import QUEUE_SETTINGS, Store, local_queue_of


class QueueController:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._scheduling = WorkQueue("cluster_queue", self._schedule)
        self._reporting = WorkQueue("cluster_queue", self._report)
        store.watch(api.WORKLOADS, self._cluster_queues_of, self._enqueue)
        for resource in QUEUE_SETTINGS:
            store[resource].changed.connect(lambda _old, _new: self.enqueue_all())
        self.loops = self._scheduling.run, self._reporting.run

    def _cluster_queues_of(self, workload: Json) -> Iterator[str]:
        if admission := status_of(workload).get("admission"):
            yield admission["clusterQueue"]
        if local := self._store[api.LOCAL_QUEUES].get(local_queue_of(workload)):
            yield local["spec"]["clusterQueue"]

    def enqueue_all(self) -> None:
        existing = (key.name for key in self._store[api.CLUSTER_QUEUES])
        for name in {*existing, *self._store.local_queues_by_cluster_queue}:
            self._enqueue(name)

    def _enqueue(self, name: str) -> None:
        self._scheduling.add(name)
        self._reporting.add(name)

    async def _schedule(self, name: str) -> None:
        queue = self._store.named(api.CLUSTER_QUEUES, name)
        if not queue or queues.why_cluster_queue_is_inactive(queue, self._store):
            return
        for replaced in slices.replaced_among(self._store.holders_by_cluster_queue[name]):
            await self._store.apply_status(replaced)
        gates = self._store.configuration.feature_gates
        candidates, waiting = [], []
        for local in self._store.local_queues_by_cluster_queue[name]:
            pending = [each for each in self._pending_in(local) if _is_due(each, queue)]
            if self._selects_namespace_of(queue, local):
                candidates += pending
            else:
                message = f"ClusterQueue {name} does not select this namespace"
                reason = gates.reason("Misconfigured")
                waiting += [status.without_quota(each, reason, message) for each in pending]
        holders = self._store.holders_by_cluster_queue[name]
        cycle = schedule(self._assigner_for(queue), candidates, holders, gates)
        # Kueue's scheduler sends no resourceVersion, so these can undo others' writes.
        for workload in filter(None, (cycle.reserved, *cycle.preempted)):
            await self._store.apply_status(workload, conditional=False)
        changed = [
            w for w in (*waiting, *cycle.waiting) if w != self._store.workloads.get(ObjectKey.of(w))
        ]
        await all_of(map(self._write_reason, changed))

    def _assigner_for(self, queue: Json) -> FlavorAssigner:
        node_labels = {}
        for name in (each["name"] for each in flavors_of(queue)):
            flavor = self._store.named(api.RESOURCE_FLAVORS, name) or {}
            node_labels[name] = flavor.get("spec", {}).get("nodeLabels", {})
        return FlavorAssigner(queue, node_labels, self._store.configuration.resources)

    async def _write_reason(self, workload: Json) -> None:
        with suppress(Conflict, NotFound):  # that change triggers another cycle
            await self._store.apply_status(workload)

    def _pending_in(self, local: Json) -> Iterator[Json]:
        if queues.stop_policy_of(local) == "None":
            for workload in self._store.unfinished_by_local_queue[ObjectKey.of(local)]:
                if status.is_active(workload) and not status.has(workload, "QuotaReserved"):
                    yield workload

    def _selects_namespace_of(self, queue: Json, local: Json) -> bool:
        selector = queue["spec"].get("namespaceSelector")
        namespace = self._store.named(NAMESPACES, local["metadata"]["namespace"])
        labels = labels_of(namespace) if namespace else {}
        return selector is not None and Selector.from_json(selector).matches(labels)

    async def _report(self, name: str) -> None:
        store = self._store
        queue = store.named(api.CLUSTER_QUEUES, name)
        flavors = flavors_of(queue) if queue else []
        holders = store.holders_by_cluster_queue[name]
        local_queues = store.local_queues_by_cluster_queue[name]
        pending = {ObjectKey.of(local): len([*self._pending_in(local)]) for local in local_queues}
        if queue:
            inactive = queues.why_cluster_queue_is_inactive(queue, store)
            new = queues.status_for(queue, inactive, flavors, holders, sum(pending.values()))
            await self._write(api.CLUSTER_QUEUES, queue, new)
        for local in local_queues:
            inactive = queues.why_local_queue_is_inactive(local, store)
            own = [each for each in holders if local_queue_of(each) == ObjectKey.of(local)]
            new = queues.status_for(local, inactive, flavors, own, pending[ObjectKey.of(local)])
            await self._write(api.LOCAL_QUEUES, local, new)

    async def _write(self, resource: Resource, queue: Json, new: Json) -> None:
        """Conditions and effective quotas that others wrote stay."""
        new = status_of(queue) | new
        conditions = status_of(queue).get("conditions", ())
        new["conditions"] += [each for each in conditions if each["type"] != "Active"]
        if new != status_of(queue):
            with suppress(NotFound):
                await self._store.replace_status(resource, queue, new)


def _is_due(workload: Json, queue: Json) -> bool:
    """Whether the Workload's own controller has queued it."""
    checks = status.checks_of(workload)
    return (
        not is_terminating(workload)
        and not status.is_on_hold(workload)
        and not status.requeue_time_of(workload)
        and (condition_of(workload, "Requeued") or {}).get("status") != "False"
        and {check["name"] for check in checks} == queues.checks_for(queue, None)
        and not any(check["state"] in ("Retry", "Rejected") for check in checks)
    )
