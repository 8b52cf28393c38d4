"""Warns the owner of a job that was meant for a worker, and never reaches our admission check.

The workload controller does not see such a job, so nothing else would say why it does not start.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from dispatcher.controllers.monitoring.events import Reason
from dispatcher.controllers.workload.observer import Observer
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.bases import ManagedByAdapter
from dispatcher.kube.meta import (
    controller_of,
    is_terminating,
    labels_of,
    status_of,
    true_condition,
    uid_of,
)
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import api, messages
from dispatcher.kueue.checks import bypass_of, dispatches, has_flavor
from dispatcher.kueue.workload import Workload

WORKLOAD_DUE_SECONDS = 30

_NO_WORKLOAD = (
    "Kueue has made no Workload for it, so it is not dispatched. Check that Kueue runs and manages "
    "this kind and namespace, and that what the job refers to exists on the manager, such as its "
    "runtime or priority class. Kueue's log has the cause."
)
_NOTHING_QUEUES_IT = (
    f"Nothing has made a Workload for it, so it is not dispatched. {messages.MAY_NEED_POD_SETS}"
)
_NEVER_QUEUED = (
    "It is suspended and Kueue has made no Workload for it, so it is not dispatched. A job that "
    "uses pods which already exist, such as a RayJob with a clusterSelector, is never queued: "
    "create it on the cluster that runs them, without the queue's label. For any other, check that "
    "Kueue manages its kind and namespace."
)


class StrandedJobs:
    def __init__(
        self, observer: Observer, controller_name: str, warn: Callable[[Json, Reason, str], None]
    ) -> None:
        self._observer = observer
        self._manager = observer.manager
        self._controller_names = {controller_name, api.MULTIKUEUE}
        self._warn = warn
        self._queue: WorkQueue[tuple[JobAdapter, ObjectKey]] = WorkQueue("job", self._reconcile)

    async def run(self) -> None:
        workloads = self._manager.workloads.cache
        with ExitStack() as stack:
            stack.enter_context(workloads.changed.connected(self._on_workload))
            for adapter in self._observer.adapters:
                jobs = self._manager.jobs[adapter.resource].cache
                stack.enter_context(jobs.changed.connected(partial(self._on_job, adapter)))
                for key in jobs:
                    self._queue.add_after((adapter, key), WORKLOAD_DUE_SECONDS)
            await self._queue.run()

    def _on_job(self, adapter: JobAdapter, old: Json | None, new: Json | None) -> None:
        if new and not old and api.QUEUE_NAME in labels_of(new):
            self._queue.add_after((adapter, ObjectKey.of(new)), WORKLOAD_DUE_SECONDS)
        elif old and not new:
            self._queue.add_low_priority((adapter, ObjectKey.of(old)))  # which ends its timer

    def _on_workload(self, old: Json | None, new: Json | None) -> None:
        if not (new and true_condition(new, "Admitted")):
            return
        workload = Workload(new)
        if workload.cluster_name or not (owner := workload.owner):
            return
        adapter = self._observer.adapters.find(owner.api_version, owner.kind)
        key = workload.key._replace(name=owner.name)
        # A job that the cache has yet to get is looked at when its Workload is due.
        if adapter and key in self._manager.jobs[adapter.resource].cache:
            self._queue.add_low_priority((adapter, key))

    async def _reconcile(self, item: tuple[JobAdapter, ObjectKey]) -> None:
        adapter, key = item
        job = self._manager.jobs[adapter.resource].cache.get(key)
        if not job or is_terminating(job) or adapter.outcome(job):
            return
        if message := await self._why_stranded(adapter, job):
            self._warn(job, Reason.NOT_DISPATCHED, message)

    async def _why_stranded(self, adapter: JobAdapter, job: Json) -> str | None:
        is_held = not adapter.why_not_held(job, self._controller_names)
        keys = self._observer.workloads_of(job)
        if not keys:
            is_untouched = adapter.is_declarative and is_held and not status_of(job)
            is_waiting = adapter.is_suspended(job) or is_untouched
            if not (is_waiting and self._lacks_workload(adapter, job)):
                return None
            if is_held:
                return _NOTHING_QUEUES_IT if adapter.is_declarative else _NO_WORKLOAD
            return _NEVER_QUEUED if await self._observer.routes.of_job(job) else None
        workloads = [Workload(self._manager.workloads.cache[key]) for key in keys]
        if not (workload := next(filter(self._has_bypassed_dispatch, workloads), None)):
            return None
        cause, remedy = bypass_of(workload)
        if is_held:
            return f"No controller will start it. {cause} {remedy}"
        if not has_flavor(workload) and await self._observer.routes.of_job(job):
            return f"It runs on the manager, although its queue is dispatched. {cause} {remedy}"
        return None

    def _lacks_workload(self, adapter: JobAdapter, job: Json) -> bool:
        """A child job has no Workload. Nor may a gated object, such as a Pod of a partial group.

        The queueing controller answers for the kinds whose Workloads it makes.
        """
        owner = controller_of(job)
        is_child = owner and self._observer.adapters.find(owner["apiVersion"], owner["kind"])
        return (
            isinstance(adapter, ManagedByAdapter)
            and not is_child
            and api.QUEUE_NAME in labels_of(job)
            and self._manager.workloads.healthy
            and not self._observer.active_job_without_workload(uid_of(job))
        )

    def _has_bypassed_dispatch(self, workload: Workload) -> bool:
        if not workload.is_admitted or workload.finish or workload.cluster_name:
            return False
        checks = (
            self._manager.checks.cache.get(ObjectKey("", each.name)) for each in workload.checks
        )
        return all(check and not dispatches(check) for check in checks)
