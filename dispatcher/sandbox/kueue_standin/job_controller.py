"""Gives each queued job a Workload, and runs the job only while that is admitted.

A reconcile makes one write, and the watch event for that write triggers the next.
"""

from collections.abc import Iterable

from dispatcher.kube.cache import Index
from dispatcher.kube.meta import is_terminating, labels_of, status_of, true_condition
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import api
from dispatcher.sandbox.kueue_standin import pairing, progress, slices, status
from dispatcher.sandbox.kueue_standin.kind import JobKind
from dispatcher.sandbox.kueue_standin.quota import counts_of
from dispatcher.sandbox.kueue_standin.store import Store
from dispatcher.sandbox.kueue_standin.templates import TemplateConflict


class JobController:
    def __init__(self, store: Store, kind: JobKind) -> None:
        self._store = store
        self._kind = kind
        self._jobs = store[kind.resource]
        self._by_owner = Index(store.workloads, self._owner_of)
        self._by_prebuilt_workload = Index(self._jobs, _prebuilt_workload_of)
        self._queue = WorkQueue("job", self._reconcile)
        self.run = self._queue.run
        store.watch(kind.resource, lambda job: [ObjectKey.of(job)], self._queue.add)
        store.watch(api.WORKLOADS, self._jobs_of, self._queue.add)

    def _owner_of(self, workload: Json) -> Iterable[ObjectKey]:
        if owner := pairing.controller_of(workload, self._kind.resource):
            yield ObjectKey(workload["metadata"]["namespace"], owner["name"])

    def _jobs_of(self, workload: Json) -> Iterable[ObjectKey]:
        yield from self._owner_of(workload)
        yield from map(ObjectKey.of, self._by_prebuilt_workload[ObjectKey.of(workload)])

    async def _reconcile(self, key: ObjectKey) -> None:
        job = self._jobs.get(key)
        if job and is_terminating(job):
            job = None
        owned = []
        for workload in self._by_owner[key]:
            if job and _is_current(job, workload):
                owned.append(workload)
            else:
                await self._store.remove_finalizer(workload)
        if not job or api.QUEUE_NAME not in labels_of(job) or self._kind.is_skipped(job):
            return
        if self._kind.is_child(job):
            return
        if _makes_slices(job):
            await self._reconcile_slices(job, owned)
        elif owned:
            await self._reconcile_pair(job, owned[0])
        else:
            await self._find_workload(job)

    async def _reconcile_pair(self, job: Json, workload: Json) -> None:
        if status.has(workload, "Finished") and self._in_sync(job, workload):
            await self._store.remove_finalizer(workload)
        elif is_terminating(workload):
            if await self._stop(job, workload):
                await self._store.remove_finalizer(workload)
        elif not self._in_sync(job, workload):
            await self._resolve_mismatch(job, workload)
        else:
            await self._follow(job, workload)

    async def _reconcile_slices(self, job: Json, owned: list[Json]) -> None:
        if not owned:
            await self._add_slice(job, None)
            return
        current, counts = slices.newest(owned), counts_of(self._kind.pod_sets(job))
        earlier = counts_of(current["spec"]["podSets"])
        if outdated := slices.outdated_among(owned):
            await self._store.apply_status(outdated[0])
        elif counts == earlier or counts.keys() != earlier.keys() or self._kind.outcome(job):
            await self._reconcile_pair(job, current)
        elif resized := slices.resized(current, counts):
            await self._store.update(api.WORKLOADS, resized)
        else:
            await self._add_slice(job, current)

    async def _add_slice(self, job: Json, predecessor: Json | None) -> None:
        if not self._kind.outcome(job):
            revision = slices.revision_of(job)
            workload = pairing.new_workload(job, self._kind.pod_sets(job), self._store, revision)
            await self._store.create(api.WORKLOADS, slices.as_slice(workload, predecessor))

    def _in_sync(self, job: Json, workload: Json) -> bool:
        pod_sets = self._kind.pod_sets(job)
        if _makes_slices(job):
            return counts_of(pod_sets).keys() == counts_of(workload["spec"]["podSets"]).keys()
        exempt = slices.is_elastic(job) and slices.is_replacement(workload)
        return exempt or pairing.in_sync(job, pod_sets, workload)

    async def _find_workload(self, job: Json) -> None:
        store, kind = self._store, self._kind
        prebuilt = next(iter(_prebuilt_workload_of(job)), None)
        unowned = store.workloads.get(prebuilt) if prebuilt else None
        if unowned and not pairing.controller_of(unowned):
            await store.update(api.WORKLOADS, pairing.adopted(unowned, job))
        elif kind.outcome(job) or not await self._stop(job):
            return
        elif not prebuilt and not kind.is_active(job):
            await store.create(api.WORKLOADS, pairing.new_workload(job, kind.pod_sets(job), store))

    async def _resolve_mismatch(self, job: Json, workload: Json) -> None:
        if not (self._kind.outcome(job) or await self._stop(job)):
            return
        if pairing.prebuilt_name_of(job):
            if not status.has(workload, "Finished"):
                await self._store.apply_status(pairing.out_of_sync(workload))
        elif status.has(workload, "QuotaReserved"):
            await self._store.delete(workload)
        else:
            spec = pairing.spec_for(job, self._kind.pod_sets(job), self._store)
            spec["active"] = status.is_active(workload)
            await self._store.update(api.WORKLOADS, {**workload, "spec": spec})

    async def _follow(self, job: Json, workload: Json) -> None:
        store, kind = self._store, self._kind
        if outcome := kind.outcome(job):
            await store.apply_status(status.finished(workload, *outcome))
        elif edits := pairing.edits_for(job, workload, store):
            await store.update(api.WORKLOADS, {**workload, "spec": workload["spec"] | edits})
        elif await progress.report(store, workload, kind.reclaimable(job), kind.is_ready(job)):
            return
        elif eviction := true_condition(workload, "Evicted"):
            stopped = await self._stop(job, workload) and not kind.is_active(job)
            if stopped and status.has(workload, "QuotaReserved"):
                await store.apply_status(status.released(workload, eviction))
        elif not status.has(workload, "Admitted"):
            if not kind.is_suspended(job) and not slices.is_elastic(job):
                await self._stop(job, workload)
        elif kind.is_suspended(job):
            await self._start(job, workload)

    async def _start(self, job: Json, workload: Json) -> None:
        store, kind = self._store, self._kind
        try:
            started = kind.started(job, pairing.pod_set_infos_of(workload, store).values())
        except TemplateConflict as conflict:
            await store.apply_status(pairing.failed_to_start(workload, conflict))
        else:
            await store.update(kind.resource, started)

    async def _stop(self, job: Json, workload: Json | None = None) -> bool:
        """Takes the next step in stopping the job. True if there was none left to take."""
        kind = self._kind
        restored = kind.restored(job, workload["spec"]["podSets"]) if workload else job
        if not kind.is_suspended(job):
            await self._store.update(kind.resource, kind.with_suspension(job, True))
        elif (reset := kind.status_once_stopped(job)) != status_of(job):
            await self._store.replace_status(kind.resource, job, reset)
        elif restored != job:
            await self._store.update(kind.resource, restored)
        else:
            return True
        return False


def _prebuilt_workload_of(job: Json) -> Iterable[ObjectKey]:
    if name := pairing.prebuilt_name_of(job):
        yield ObjectKey(job["metadata"]["namespace"], name)


def _makes_slices(job: Json) -> bool:
    return slices.is_elastic(job) and not pairing.prebuilt_name_of(job)


def _is_current(job: Json, workload: Json) -> bool:
    """False for the Workload of an earlier job of that name, and for a finished slice."""
    if not pairing.is_owned_by(job, workload):
        return False
    if _makes_slices(job):
        return not status.has(workload, "Finished")
    return pairing.prebuilt_name_of(job) in (None, workload["metadata"]["name"])
