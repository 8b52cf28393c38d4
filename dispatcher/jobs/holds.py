"""The ways to keep a job from running on the manager."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass

import orjson

from dispatcher.jobs.fields import put, value_at
from dispatcher.kube.meta import cloned, status_managers
from dispatcher.kube.resources import Json
from dispatcher.kueue.api import MULTIKUEUE
from dispatcher.kueue.names import REPORTING_CONTROLLER
from dispatcher.settings.field_paths import FieldPath


class Hold(ABC):
    @abstractmethod
    def why_not_held(self, job: Json, controller_names: Collection[str]) -> str | None:
        """None if nothing on the manager will run the job. Otherwise the cause and the remedy."""

    @abstractmethod
    def held(self, job: Json) -> Json:
        """A new job as the admission webhook leaves it."""

    @abstractmethod
    def released(self, job: Json) -> Json:
        """The job as an operator would run it. The result is the caller's own."""


@dataclass(frozen=True, slots=True)
class ManagedBy(Hold):
    """The operator ignores a job whose `managedBy` names another controller."""

    path: FieldPath = ("spec", "managedBy")
    native_manager: str | None = None
    """The value by which the operator knows its own jobs. The webhook replaces it."""

    def why_not_held(self, job: Json, controller_names: Collection[str]) -> str | None:
        manager = value_at(job, self.path) or None
        if isinstance(manager, str) and manager in controller_names:
            return None
        found = f"is {manager!r}" if manager else "is not set"
        return _why_it_would_run(self.path, found, MULTIKUEUE)

    def held(self, job: Json) -> Json:
        if (value_at(job, self.path) or None) not in (None, self.native_manager):
            return job
        # Not our own name: several CRDs allow no other, and MultiKueue can take the job over.
        return _with_field(job, self.path, MULTIKUEUE)

    def released(self, job: Json) -> Json:
        return _with_field(job, self.path, None)


@dataclass(frozen=True, slots=True)
class FieldValue(Hold):
    """The operator starts no Pod for a job that has this value, in a field or a label."""

    path: FieldPath
    value: str | int | bool

    def is_in(self, job: Json) -> bool:
        found = value_at(job, self.path)
        return type(found) is type(self.value) and found == self.value

    def why_not_held(self, job: Json, controller_names: Collection[str]) -> str | None:
        if self.is_in(job):
            return None
        found = value_at(job, self.path)
        shown = "is not set" if found is None else f"is {_as_yaml(found)[:64]}"
        return _why_it_would_run(self.path, shown, _as_yaml(self.value))

    def held(self, job: Json) -> Json:
        return job if self.is_in(job) else _with_field(job, self.path, self.value)

    def released(self, job: Json) -> Json:
        return _with_field(job, self.path, None)


@dataclass(frozen=True, slots=True)
class AbsentOperator(Hold):
    """The manager has the CRD, and no operator."""

    def why_not_held(self, job: Json, controller_names: Collection[str]) -> str | None:
        if not (operator := other_status_writer(job)):
            return None
        return (
            f"{operator} wrote its status on the manager, so an operator seems to run there. "
            "Remove that operator but not its CRD, and then create the job again"
        )

    def held(self, job: Json) -> Json:
        return job

    def released(self, job: Json) -> Json:
        return cloned(job)


def other_status_writer(job: Json) -> str | None:
    """The field manager of a program other than ours that has written the job's status."""
    # Without a status subresource, whoever creates an object owns the status that it came with.
    was_changed = job["metadata"].get("generation", 1) > 1
    for entry in status_managers(job):
        name: str = entry.get("manager", "")
        is_program = name != REPORTING_CONTROLLER and not name.startswith("kubectl")
        if is_program and (was_changed or entry.get("subresource")):
            return name or "a program without a name"
    return None


def _with_field(job: Json, path: FieldPath, value: object) -> Json:
    changed = parent = cloned(job)
    for step in path[:-1] if value is not None else ():  # a webhook may be shown a null
        parent[step] = parent.get(step) or {}
        parent = parent[step]
    put(changed, path, value)
    return changed


def _why_it_would_run(path: FieldPath, found: str, wanted: str) -> str:
    field = ".".join(path)
    return (
        f"{field} {found}, so the job would also run on the manager. Create it again with "
        f"{field}: {wanted}, or register the dispatcher's webhook, which sets that"
    )


def _as_yaml(value: object) -> str:
    return orjson.dumps(value).decode()
