"""The webhook's rules for the kinds that nothing else queues: ours, and those of Kueue's webhook.

Nothing suspends such a job, and its hold can be edited. So only these rules keep the manager's
operator from running a job that a worker runs, or a worker from running one that the manager does.
"""

from collections.abc import Sequence
from typing import NamedTuple

from dispatcher.jobs.adapter import BadJob, shows_activity
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.jobs.holds import AbsentOperator
from dispatcher.jobs.queueing import execution_time_of
from dispatcher.jobs.sizing import size_of
from dispatcher.kube.meta import labels_of, merged
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.new_workload import workload_name
from dispatcher.kueue.workload import Workload
from dispatcher.serve.queues import Destination, QueueLookup, queue_of


class RequestDenied(Exception):
    """The message is for whoever sent the request."""


class ReviewedJob(NamedTuple):
    job: Json
    """As it is to be stored."""
    warnings: Sequence[str]


class QueueingReview:
    """For one request. Its methods raise `RequestDenied`."""

    def __init__(self, adapter: PodSetsAdapter, queues: QueueLookup, namespace: str) -> None:
        self._adapter = adapter
        self._queues = queues
        self._namespace = namespace
        self._has_no_operator = isinstance(adapter.held_by, AbsentOperator)

    async def of_create(self, job: Json) -> ReviewedJob:
        queue = await self._destination_of(job)
        if not _may_be_ours(queue):
            warning = (
                f"queue {queue_of(job)} is not dispatched, and the manager has no operator for "
                "this kind, so nothing will run this job"
            )
            return ReviewedJob(job, [warning] if self._has_no_operator and queue.is_local else [])
        held = self._adapter.held(job)
        if problem := (queue.is_ours and queue.problem) or self._fault_of(held):
            raise RequestDenied(problem)
        waits = [f"{queue.missing} does not exist, so this job waits"] if queue.missing else []
        return ReviewedJob(held, waits or queue.warnings)

    async def of_update(self, old: Json, new: Json) -> ReviewedJob:
        source, target = await self._destination_of(old), await self._destination_of(new)
        workload = await self._workload_of(old)
        if not (self._is_held(old) and (workload or _may_be_ours(source))):
            self._check_entry(old, new, target)
            return ReviewedJob(new, [])
        _check_labels(labels_of(old), labels_of(new), workload)
        if queue_of(old) != queue_of(new) and (target.is_local or not queue_of(new)):
            if source.missing and not workload:
                return ReviewedJob(new, [])  # it never was in a dispatched queue
            raise RequestDenied(
                f"this job was created for the dispatched queue {queue_of(old)}. Move it to "
                "another dispatched queue, or create it again"
            )
        held = self._adapter.held(new)
        if not (self._has_no_operator or self._is_held(held)):
            raise RequestDenied(
                "this job is dispatched, and this edit would let the manager run it too"
            )
        self._check_fault(old, held)
        kept = "this job is dispatched, so what keeps the manager from running it was put back"
        return ReviewedJob(held, [kept] if held != new else [])

    def _check_entry(self, old: Json, new: Json, target: Destination) -> None:
        """For a job that is not dispatched, and which the manager's operator may be running."""
        if not _may_be_ours(target):
            return
        has_moved = queue_of(old) != queue_of(new)
        is_active = shows_activity(self._adapter, old)
        if (has_moved and not self._is_held(old)) or (is_active and self._is_held(new)):
            raise RequestDenied(
                f"the manager may be running this job, and queue {queue_of(new)} would start it "
                f"on a worker too. Create it again with the label {api.QUEUE_NAME}: "
                f"{queue_of(new)}"
            )
        if has_moved and (problem := self._fault_of(new)):
            raise RequestDenied(problem)

    def _check_fault(self, old: Json, new: Json) -> None:
        """Only a new one is refused, so that a job with several can be fixed step by step."""
        if (problem := self._fault_of(new)) and not self._fault_of(old):
            raise RequestDenied(problem)

    def _fault_of(self, job: Json) -> str | None:
        if "name" not in job["metadata"]:  # the server generates it later
            job = merged(job, {"metadata": {"name": job["metadata"].get("generateName", "")}})
        try:
            size_of(self._adapter, job)
            execution_time_of(job)
        except BadJob as error:
            return f"the job cannot be queued: {error}"
        return self._adapter.why_not_dispatchable(job)

    def _is_held(self, job: Json) -> bool:
        return not self._adapter.why_not_held(job, (api.MULTIKUEUE, self._queues.controller_name))

    async def _destination_of(self, job: Json) -> Destination:
        """Nowhere, in a namespace that is not served."""
        if not (queue_of(job) and await self._queues.serves(self._namespace)):
            return Destination()
        return await self._queues.destination_of(ObjectKey(self._namespace, queue_of(job)))

    async def _workload_of(self, job: Json) -> Workload | None:
        """The one that we made. It outlasts the queue's deletion, and so does a running copy."""
        key = ObjectKey(self._namespace, workload_name(job))
        found = await self._queues.client.find(api.WORKLOADS, key)
        return Workload(found) if found and Workload(found).pod_sets_digest else None


def _may_be_ours(queue: Destination) -> bool:
    """A job whose queue is missing is held, as Kueue would suspend it. It could not be later."""
    return bool(queue.ours or queue.missing)


def _check_labels(old: dict[str, str], new: dict[str, str], workload: Workload | None) -> None:
    """As Kueue does for a Job."""
    had_class, has_class = (bool(each.get(api.PRIORITY_CLASS)) for each in (old, new))
    if had_class and not has_class:
        raise RequestDenied(f"label {api.PRIORITY_CLASS} cannot be removed")
    if not (workload and (workload.is_admitted or workload.is_claimed)):
        return
    if has_class and not had_class:
        raise RequestDenied(f"label {api.PRIORITY_CLASS} cannot be added once the job has started")
    for label in api.QUEUE_NAME, api.MAX_EXECUTION_TIME:
        if old.get(label) != new.get(label):
            raise RequestDenied(f"label {label} cannot be changed once the job has started")
