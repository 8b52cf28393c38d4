"""What the kinds with an operator of their own have in common."""

from abc import abstractmethod

from dispatcher import Json, ManagedByAdapter
from dispatcher_adapters.fields import LABELS_AND_ANNOTATIONS, status_of


class OperatedJob(ManagedByAdapter):
    """A custom resource that Kueue suspends, and whose status only its operator writes.

    No server checks such a status against the one before, so the copy's is taken as it is, even
    while the job is still suspended on the manager.
    """

    suspend_path: tuple[str, ...] = ("spec", "suspend")
    forwarded_fields: tuple[tuple[str, ...], ...] = LABELS_AND_ANNOTATIONS

    def is_ignored_by_kueue(self, job: Json) -> bool:
        return not self.is_suspended(job)

    def copy_of(self, job: Json) -> Json:
        copy = parent = super().copy_of(job)
        for step in self.suspend_path[:-1]:
            parent = parent.setdefault(step, {})
        parent[self.suspend_path[-1]] = True  # only the worker's Kueue may start it
        return copy

    def is_suspended(self, copy: Json) -> bool:
        *parents, field = self.suspend_path
        for parent in parents:
            copy = copy.get(parent) or {}
        return copy.get(field) is True

    def status_without_copy(self, job: Json) -> Json:
        status = status_of(job)
        return self.stopped(status) if self.is_active(status) and not self.outcome(job) else status

    @abstractmethod
    def is_active(self, status: Json) -> bool:
        """Whether Kueue would hold on to an evicted job's quota."""

    @abstractmethod
    def stopped(self, status: Json) -> Json:
        """An active status, less its activity.

        Conditions that no longer hold are dropped. To turn them False would take a time stamp.
        """
