"""The base for kinds whose operator stands aside when `managedBy` names someone else."""

from abc import abstractmethod
from collections.abc import Collection

from dispatcher.jobs.adapter import JobAdapter
from dispatcher.kube.meta import cloned
from dispatcher.kube.resources import Json
from dispatcher.kueue.api import MULTIKUEUE


class ManagedByAdapter(JobAdapter):
    """A subclass gives `name`, `resource` and `status_without_copy`."""

    managed_by_path: tuple[str, ...] = ("spec", "managedBy")

    native_manager: str | None = None
    """The value by which the kind's own operator knows its jobs. The webhook replaces it."""

    def why_not_held(self, job: Json, controller_names: Collection[str]) -> str | None:
        manager = self._manager_of(job)
        if manager in controller_names:
            return None
        field = ".".join(self.managed_by_path)
        found = f"is {manager!r}" if manager else "is not set"
        return (
            f"{field} {found}, so the job would also run on the manager. Create it again with "
            f"{field}: {MULTIKUEUE}, or register the dispatcher's webhook, which sets that"
        )

    def held(self, job: Json) -> Json:
        if self._manager_of(job) not in (None, self.native_manager):
            return job
        held = cloned(job)
        # Not our own name: several CRDs allow no other, and it keeps the way back to stock open.
        self._parent_in(held)[self.managed_by_path[-1]] = MULTIKUEUE
        return held

    def copy_of(self, job: Json) -> Json:
        """The result is the caller's own, so a subclass may go on to change it."""
        copy = cloned(job)
        self._parent_in(copy).pop(self.managed_by_path[-1], None)
        return copy

    def _manager_of(self, job: Json) -> str | None:
        *parents, field = self.managed_by_path
        for parent in parents:
            job = job.get(parent) or {}
        return job.get(field) or None

    def _parent_in(self, job: Json) -> Json:
        for parent in self.managed_by_path[:-1]:
            job[parent] = job.get(parent) or {}
            job = job[parent]
        return job


# MERGED: The base for kinds whose controller cannot be told to stand aside.


class ServingAdapter(JobAdapter):
    """Its controller makes Pods on the manager too, which stay gated.

    Kueue asks those whether the job is ready, so each shows the readiness of the worker's Pod that
    has its name. The controller writes the job's status from them.
    """

    reports_status = False
    _unedited_generation = 1  # Kueue starts its Pods, and leaves it as it is

    @abstractmethod
    def parent_of(self, pod: Json) -> str | None:
        """The name of the job of this kind that the Pod belongs to, if there is one."""

    @abstractmethod
    def pod_labels(self, copy: Json) -> dict[str, str]:
        """Labels that all of the copy's Pods have."""

    @abstractmethod
    def is_ready(self, copy: Json) -> bool:
        """Whether all of its Pods are, by its status. For a worker that does not show its Pods."""
