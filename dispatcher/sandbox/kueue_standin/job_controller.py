"""Gives each queued job a Workload, and runs the job only while that is admitted.

A reconcile makes one write, whose echo brings the next.
"""

from collections.abc import Iterable

from dispatcher.kube.cache import Index
from dispatcher.kube.meta import is_terminating, labels_of, status_of, true_condition, uid_of
from dispatcher.kube.resources import Json, Key
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import api
from dispatcher.sandbox.kueue_standin import pairing, status
from dispatcher.sandbox.kueue_standin.kind import JobKind
from dispatcher.sandbox.kueue_standin.store import Store


class JobController:
    def __init__(self, store: Store, kind: JobKind) -> None:
        self._store = store
        self._kind = kind
        self._jobs = store[kind.resource]
        self._by_owner = Index(store.workloads, self._owner_of)
        self._by_prebuilt_workload = Index(self._jobs, _prebuilt_workload_of)
        self._queue = WorkQueue("job", self._reconcile)
        self.run = self._queue.run
        self._jobs.changed.connect(self._job_changed)
        store.workloads.changed.connect(self._workload_changed)

    def _owner_of(self, workload: Json) -> Iterable[Key]:
        owner, resource = pairing.controller_of(workload), self._kind.resource
        if owner and (owner["apiVersion"], owner["kind"]) == (resource.api_version, resource.kind):
            yield Key(workload["metadata"]["namespace"], owner["name"])

    def _job_changed(self, old: Json | None, new: Json | None) -> None:
        for job in filter(None, (old, new)):
            self._queue.add(Key.of(job))

    def _workload_changed(self, old: Json | None, new: Json | None) -> None:
        for workload in filter(None, (old, new)):
            waiting = map(Key.of, self._by_prebuilt_workload[Key.of(workload)])
            for key in (*self._owner_of(workload), *waiting):
                self._queue.add(key)

    async def _reconcile(self, key: Key) -> None:
        job = self._jobs.get(key)
        if job and is_terminating(job):
            job = None
        own = None
        for workload in self._by_owner[key]:
            if job and _controls(job, workload):
                own = workload
            else:
                await self._store.remove_finalizer(workload)
        if not job or api.QUEUE_NAME not in labels_of(job):
            return
        if not own:
            await self._find_workload(job)
        elif status.has(own, "Finished") and pairing.in_sync(job, self._kind, own):
            await self._store.remove_finalizer(own)
        elif is_terminating(own):
            if await self._stop(job, own):
                await self._store.remove_finalizer(own)
        elif not pairing.in_sync(job, self._kind, own):
            await self._resolve_mismatch(job, own)
        else:
            await self._follow(job, own)

    async def _find_workload(self, job: Json) -> None:
        store, kind = self._store, self._kind
        prebuilt = next(iter(_prebuilt_workload_of(job)), None)
        unowned = store.workloads.get(prebuilt) if prebuilt else None
        if unowned and not pairing.controller_of(unowned):
            await store.update(api.WORKLOADS, pairing.adopted(unowned, job))
        elif kind.outcome(job) or not await self._stop(job):
            return
        elif not prebuilt and not kind.is_active(job):
            await store.create(api.WORKLOADS, pairing.new_workload(job, kind, store))

    async def _resolve_mismatch(self, job: Json, workload: Json) -> None:
        if not (self._kind.outcome(job) or await self._stop(job)):
            return
        if pairing.prebuilt_name_of(job):
            if not status.has(workload, "Finished"):
                message = "The job differs from its prebuilt Workload"
                await self._store.apply_status(status.finished(workload, "OutOfSync", message))
        elif status.has(workload, "QuotaReserved"):
            await self._store.delete(workload)
        else:
            spec = pairing.spec_for(job, self._kind, self._store)
            spec["active"] = status.is_active(workload)
            await self._store.update(api.WORKLOADS, {**workload, "spec": spec})

    async def _follow(self, job: Json, workload: Json) -> None:
        store, kind = self._store, self._kind
        if outcome := kind.outcome(job):
            await store.apply_status(status.finished(workload, *outcome))
        elif edits := self._edits_for(job, workload):
            await store.update(api.WORKLOADS, {**workload, "spec": workload["spec"] | edits})
        elif eviction := true_condition(workload, "Evicted"):
            stopped = await self._stop(job, workload) and not kind.is_active(job)
            if stopped and status.has(workload, "QuotaReserved"):
                await store.apply_status(_released(workload, eviction))
        elif not status.has(workload, "Admitted"):
            if not kind.is_suspended(job):
                await self._stop(job, workload)
        elif kind.is_suspended(job):
            placed = kind.with_templates(job, pairing.pod_sets_as_admitted(workload, store))
            await store.update(kind.resource, kind.with_suspension(placed, False))

    def _edits_for(self, job: Json, workload: Json) -> Json:
        """What follows from a change of the job's queue or priority class, if it is allowed."""
        if pairing.prebuilt_name_of(job):
            return {}
        spec, holding = workload["spec"], status.has(workload, "QuotaReserved")
        if not holding and spec["queueName"] != labels_of(job)[api.QUEUE_NAME]:
            return {"queueName": labels_of(job)[api.QUEUE_NAME]}
        old = spec.get("priorityClassRef")
        if pairing.priority_class_of(job, self._kind) == old or (holding and not old):
            return {}
        return {"priorityClassRef": None, **pairing.priority_for(job, self._kind, self._store)}

    async def _stop(self, job: Json, workload: Json | None = None) -> bool:
        """Takes the next step in stopping the job. True if there was none left to take."""
        kind = self._kind
        restored = kind.with_templates(job, workload["spec"]["podSets"]) if workload else job
        if not kind.is_suspended(job):
            await self._store.update(kind.resource, kind.with_suspension(job, True))
        elif (reset := kind.status_once_stopped(job)) != status_of(job):
            await self._store.replace_status(kind.resource, job, reset)
        elif restored != job:
            await self._store.update(kind.resource, restored)
        else:
            return True
        return False


def _prebuilt_workload_of(job: Json) -> Iterable[Key]:
    if name := pairing.prebuilt_name_of(job):
        yield Key(job["metadata"]["namespace"], name)


def _controls(job: Json, workload: Json) -> bool:
    owner = pairing.controller_of(workload)
    return owner is not None and owner["uid"] == uid_of(job)


def _released(workload: Json, eviction: Json) -> Json:
    """A preempted Workload is in line again at once. Others wait for their own controller."""
    reason, message = eviction["reason"], eviction["message"]
    workload = status.with_condition(workload, "Requeued", reason == "Preempted", reason, message)
    return status.without_quota(workload, "Pending", message)
