"""Observe, decide, act: once for each change to a job, its Workload, or what it waits for."""

import time
from contextlib import ExitStack
from functools import partial
from typing import assert_never

from dispatcher.controllers.monitoring.events import REMIND_SECONDS
from dispatcher.controllers.queueing.decision import (
    CreateWorkload,
    DeleteWorkload,
    NotQueued,
    PatchWorkload,
    QueueingState,
    Step,
    decide,
)
from dispatcher.controllers.workload.observer import Observer
from dispatcher.fleet.routes import QueueKind
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.kube.errors import AlreadyExists, ApiError, Conflict, NotFound
from dispatcher.kube.meta import labels_of
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.signal import Signal
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import api, messages
from dispatcher.kueue.new_workload import PriorityClasses, workload_name
from dispatcher.kueue.status import StatusApply
from dispatcher.kueue.workload import Workload


class QueueingController:
    """For one kind. Its keys are those of jobs."""

    def __init__(self, adapter: PodSetsAdapter, observer: Observer) -> None:
        self.refused: Signal[[Json, str]] = Signal()
        """A job, and why it cannot be queued."""
        self._adapter = adapter
        self._observer = observer
        self._manager = observer.manager
        self._jobs = observer.manager.jobs[adapter.resource].cache
        self._queue = WorkQueue("job", self._reconcile)
        self._blocked: set[ObjectKey] = set()
        """The jobs that an edit of a queue, a check or a priority class may let in."""

    async def run(self) -> None:
        manager = self._manager
        settings = manager.local_queues, manager.cluster_queues, manager.checks
        with ExitStack() as listening:
            listen = listening.enter_context
            listen(self._jobs.changed.connected(self._on_job))
            listen(manager.workloads.cache.changed.connected(self._on_workload))
            for informer in (*settings, manager.priority_classes, manager.workload_classes):
                listen(informer.cache.changed.connected(self._on_setting))
            for key in self._jobs:
                self._queue.add_low_priority(key)
            await self._queue.run()

    def observe(self, job: Json) -> QueueingState:
        manager, namespace = self._manager, ObjectKey.of(job).namespace
        target_of = partial(self._observer.routes.target_of, namespace)
        workload = self._workload_of(job)
        stored_queue = target_of(workload.spec.get("queueName", "") if workload else "")
        return QueueingState(
            adapter=self._adapter,
            job=job,
            is_held=not self._adapter.why_not_held(job, self._observer.policy.controller_names),
            workload=workload,
            queue=target_of(labels_of(job).get(api.QUEUE_NAME, "")),
            is_anothers=stored_queue.kind is QueueKind.ANOTHERS,
            priority_classes=PriorityClasses(
                manager.workload_classes.cache, manager.priority_classes.cache
            ),
            unix_time=time.time(),
        )

    async def perform(self, job: Json, step: Step) -> None:
        client, cache = self._manager.client, self._manager.workloads.cache
        match step:
            case CreateWorkload(workload):
                cache.record(await client.create(api.WORKLOADS, workload))
            case PatchWorkload(workload, patch):
                cache.record(await client.patch_unchanged(api.WORKLOADS, workload, patch))
            case DeleteWorkload(workload):
                if lingering := await client.delete(api.WORKLOADS, workload, if_unchanged=True):
                    cache.record(lingering)
                else:
                    cache.record_deletion(workload)
            case StatusApply():
                await self._manager.write_workload(step)
            case NotQueued(cause):
                self.refused.emit(job, messages.not_queued(cause))
            case _:
                assert_never(step)

    async def _reconcile(self, key: ObjectKey) -> None:
        self._blocked.discard(key)
        if not (job := self._jobs.get(key)):
            return
        observed = self.observe(job)
        try:
            step = decide(observed)
        except Exception as error:  # an adapter's fault affects this job alone
            self.refused.emit(job, f"The job cannot be queued, since its adapter failed: {error!r}")
            raise
        is_elsewhere = observed.queue.kind not in (QueueKind.OURS, QueueKind.NONE)
        if is_elsewhere or isinstance(step, NotQueued):
            self._blocked.add(key)
        if isinstance(step, NotQueued):  # `explain` reads the cause from the event
            self._queue.add_after(key, REMIND_SECONDS)
        try:
            if step:
                await self.perform(job, step)
        except NotFound:
            return  # the cache is behind, and its event is on the way
        except ApiError as error:
            # A race is retried: a new list shows nothing of a Workload that came and went.
            if error.is_refusal and not isinstance(error, Conflict | AlreadyExists):
                self.refused.emit(job, f"The manager refused the job's Workload: {error}")
            raise

    def _workload_of(self, job: Json) -> Workload | None:
        """Ours, or else one that another controller made for the job."""
        cache = self._manager.workloads.cache
        ours = ObjectKey.of(job)._replace(name=workload_name(job))
        others = (k for k in self._observer.workloads_of(job) if k.namespace == ours.namespace)
        return next((Workload(cache[key]) for key in (ours, *others) if key in cache), None)

    def _on_job(self, old: Json | None, new: Json | None) -> None:
        self._queue.add(ObjectKey.of(new or old or {}))

    def _on_workload(self, old: Json | None, new: Json | None) -> None:
        for workload in map(Workload, filter(None, (old, new))):
            if (owner := workload.owner) and owner.kind == self._adapter.resource.kind:
                self._queue.add(workload.key._replace(name=owner.name))

    def _on_setting(self, old: Json | None, new: Json | None) -> None:
        if not (old and new) or old.get("spec") != new.get("spec"):
            for key in self._blocked:
                self._queue.add_low_priority(key)
