"""The adapter that an entry of `adapters.custom` describes."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from dispatcher.jobs.adapter import Outcome
from dispatcher.jobs.bases import ManagedByAdapter
from dispatcher.jobs.edits import digests_on
from dispatcher.jobs.fields import put, remove_where, value_at, values_at
from dispatcher.kube.meta import merge_patch, status_of, true_condition
from dispatcher.kube.resources import Json, Resource
from dispatcher.settings.custom_adapter import ALWAYS_COPIED, CustomAdapter, FieldPath, StatusTest


class DeclarativeAdapter(ManagedByAdapter):
    is_declarative = True
    forwards_other_edits = False

    def __init__(self, entry: CustomAdapter) -> None:
        kind, version, group = entry.name.split(".", 2)
        self.name = entry.name
        self.resource = Resource(group, version, kind, plural="")  # discovery tells
        self.managed_by_path = entry.managed_by
        self.native_manager = entry.native_manager
        self.reports_status = entry.copy_status != ()
        self.forwarded_fields = entry.forward
        self.tells_outcome = bool(entry.succeeded_when or entry.failed_when)
        self._entry = entry

    def copy_of(self, job: Json) -> Json:
        kept = (*ALWAYS_COPIED, *self._entry.keep)
        copy = super().copy_of({field: value for field, value in job.items() if field in kept})
        for path in self._entry.drop:
            put(copy, path, None)
        if self._entry.suspend:
            put(copy, self._entry.suspend, True)
        return copy

    def status_from(self, job: Json, copy: Json) -> Json:
        if not status_of(copy):
            return status_of(job)
        taken = {"status": self._with_copied_fields(status_of(copy), job)}
        for path in () if self.outcome(copy) else self._entry.never_lowered:
            ours, theirs = value_at(job, path), value_at(taken, path)
            if isinstance(ours, int) and ours > (theirs if isinstance(theirs, int) else 0):
                taken = _with_fields_of(job, taken, [path])
        return status_of(taken)

    def status_without_copy(self, job: Json) -> Json:
        """It changes only an active status, so a CRD's defaults cannot cause endless writes."""
        status, test = status_of(job), self._entry.active_when
        if self.outcome(job) or (test and not _matches(job, test)):
            return status
        idle = _without_matches(status, test) if test else _without_usual_activity(status)
        idle = self._with_copied_fields(idle, job)
        if idle == status:
            return status
        stopped = {"status": deepcopy(idle)}
        for path, value in self._entry.status_without_copy.items():
            put(stopped, path, value)
        return stopped["status"]

    def outcome(self, job: Json) -> Outcome | None:
        for test, succeeded in (self._entry.succeeded_when, True), (self._entry.failed_when, False):
            if test and _matches(job, test):
                condition = true_condition(job, test.condition) if test.condition else None
                return Outcome(succeeded, (condition or {}).get("message", ""))
        return None

    def is_suspended(self, copy: Json) -> bool:
        path = self._entry.suspend
        return value_at(copy, path) is True if path else False

    def time_limit(self, job: Json) -> float | None:
        seconds = value_at(job, path) if (path := self._entry.time_limit) else None
        return seconds if type(seconds) is int and seconds > 0 else None

    def edits_to_forward(self, job: Json, copy: Json) -> Json | None:
        if digests_on(copy) or not self.forwarded_fields:
            return super().edits_to_forward(job, copy)
        found = {"spec": copy.get("spec", {})}
        wanted = _with_fields_of(self.copy_of(job), found, self._entry.forward)
        return merge_patch(found, wanted) or None

    def pod_specs(self, job: Json) -> list[Json]:
        if self._entry.pod_templates is None:
            return super().pod_specs(job)
        specs = (s for path in self._entry.pod_templates for s in values_at(job, (*path, "spec")))
        return [spec for spec in specs if isinstance(spec, dict)]

    def _with_copied_fields(self, status: Json, job: Json) -> Json:
        """The job's status, with the fields that we write from another. The rest is not ours."""
        if (paths := self._entry.copy_status) is None:
            return status
        return status_of(_with_fields_of({"status": status}, {"status": status_of(job)}, paths))


def _with_fields_of(source: Json, target: Json, paths: Iterable[FieldPath]) -> Json:
    result = deepcopy(target)
    for path in paths:
        put(result, path, value_at(source, path))
    return result


def _matches(job: Json, test: StatusTest) -> bool:
    if test.condition:
        return true_condition(job, test.condition) is not None
    return any(map(test.is_shown_by, values_at(job, test.field or ())))


def _without_matches(status: Json, test: StatusTest) -> Json:
    if test.condition:
        return _without_conditions(status, test.condition)
    idle = {"status": deepcopy(status)}
    remove_where(idle, test.field or (), test.is_shown_by)
    return idle["status"]


def _without_usual_activity(status: Json) -> Json:
    """For an entry without `activeWhen`, such as one from MultiKueue's `externalFrameworks`."""
    phases = [field for field in ("phase", "state") if str(status.get(field)).lower() == "running"]
    idle = {field: _zeroed(field, value) for field, value in status.items() if field not in phases}
    return _without_conditions(idle, "Running", "Ready")


def _zeroed(field: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _zeroed(name, each) for name, each in value.items()}
    if isinstance(value, list):
        return [_zeroed("", each) for each in value]
    return 0 if field == "active" and type(value) is int else value


def _without_conditions(status: Json, *types: str) -> Json:
    def holds(each: object) -> bool:
        return value_at(each, ("type",)) in types and value_at(each, ("status",)) == "True"

    conditions = status.get("conditions")
    if not isinstance(conditions, list):  # the usual shape is only a convention
        return status
    kept = [each for each in conditions if not holds(each)]
    return status if kept == conditions else status | {"conditions": kept}
