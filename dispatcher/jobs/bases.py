"""Base classes for the two ways to keep a job from running on the manager."""

from abc import abstractmethod
from collections.abc import Collection

from dispatcher.jobs.adapter import JobAdapter
from dispatcher.kube.meta import cloned
from dispatcher.kube.resources import Json
from dispatcher.kueue.api import MULTIKUEUE


class ManagedByAdapter(JobAdapter):
    """For a kind whose operator ignores a job when its `managedBy` names another controller.

    A subclass gives `name`, `resource` and `status_without_copy`.
    """

    has_managed_by = True
    managed_by_path: tuple[str, ...] = ("spec", "managedBy")

    native_manager: str | None = None
    """The value by which the kind's own operator knows its jobs. The webhook replaces it."""

    def why_not_held(self, job: Json, controller_names: Collection[str]) -> str | None:
        manager = self._managed_by(job)
        if manager in controller_names:
            return None
        field = ".".join(self.managed_by_path)
        found = f"is {manager!r}" if manager else "is not set"
        return (
            f"{field} {found}, so the job would also run on the manager. Create it again with "
            f"{field}: {MULTIKUEUE}, or register the dispatcher's webhook, which sets that"
        )

    def held(self, job: Json) -> Json:
        if self._managed_by(job) not in (None, self.native_manager):
            return job
        held = cloned(job)
        # Not our own name: several CRDs allow no other, and MultiKueue can take the job over.
        self._parent_in(held)[self.managed_by_path[-1]] = MULTIKUEUE
        return held

    def copy_of(self, job: Json) -> Json:
        """The result is the caller's own, so a subclass may go on to change it."""
        copy = cloned(job)
        self._parent_in(copy).pop(self.managed_by_path[-1], None)
        return copy

    def _managed_by(self, job: Json) -> str | None:
        *parents, field = self.managed_by_path
        for parent in parents:
            job = job.get(parent) or {}
        return job.get(field) or None

    def _parent_in(self, job: Json) -> Json:
        for parent in self.managed_by_path[:-1]:
            job[parent] = job.get(parent) or {}
            job = job[parent]
        return job


class ServingAdapter(JobAdapter):
    """For a kind without `managedBy`, whose controller makes Pods on the manager too.

    Those stay gated. Kueue reads the job's readiness from them, so each is given the readiness of
    the worker's Pod of the same name. The controller writes the job's status from them.
    """

    reports_status = False
    shows_readiness = True
    _unedited_generation = 1  # Kueue starts its Pods, and leaves it as it is

    @abstractmethod
    def parent_of(self, pod: Json) -> str | None:
        """The name of the job of this kind that the Pod belongs to, if there is one."""

    @abstractmethod
    def is_ready(self, copy: Json) -> bool:
        """Whether all of its Pods are, by its status. For a worker that does not show its Pods."""
