"""Reads and writes a job's status, as an entry of `adapters.custom` says to."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from dispatcher.cel.expression import AbsentField, EvaluationError
from dispatcher.jobs.adapter import Outcome
from dispatcher.jobs.fields import put, remove_where, value_at, values_at, with_fields_of
from dispatcher.kube.meta import status_of
from dispatcher.kube.resources import Json
from dispatcher.settings.custom_adapter import CustomAdapter, StatusTest


class DeclaredStatus:
    """An expression that fails for a job raises nothing here, since eviction must still work."""

    def __init__(self, entry: CustomAdapter) -> None:
        self._entry = entry
        sources = (test.cel for test in entry.status_tests.values())
        self._expressions = {each: entry.expression(each, "bool") for each in sources if each}

    def outcome(self, job: Json) -> Outcome | None:
        for test, succeeded in (self._entry.succeeded_when, True), (self._entry.failed_when, False):
            if test and self._holds(test, job):
                return Outcome(succeeded, _message(test, job))
        return None

    def is_ready(self, job: Json) -> bool:
        test = self._entry.ready_when
        return not test or self._holds(test, job)

    def why_unreadable(self, job: Json) -> str | None:
        for key, test in self._entry.status_tests.items():
            try:
                self._evaluate(test, job)
            except EvaluationError as error:
                return f"the adapter's {key} fails for this job: {error}"
        return None

    def taken_from(self, job: Json, copy: Json) -> Json:
        if not status_of(copy):
            return status_of(job)
        taken = {"status": self._with_copied_fields(status_of(copy), job)}
        for path in () if self.outcome(copy) else self._entry.never_lowered:
            ours, theirs = value_at(job, path), value_at(taken, path)
            if isinstance(ours, int) and ours > (theirs if isinstance(theirs, int) else 0):
                taken = with_fields_of(job, taken, [path])
        return status_of(taken)

    def without_copy(self, job: Json) -> Json:
        """It changes only an active status, so a CRD's defaults cannot cause endless writes."""
        status, test = status_of(job), self._entry.active_when
        if not status or self.outcome(job):
            return status
        # In doubt it is active, so that its quota is not freed before its copy is gone.
        if test and not self._holds(test, job, if_it_fails=True):
            return status
        idle = _without_matches(status, test) if test else _without_usual_activity(status)
        idle = self._with_copied_fields(idle, job)
        if idle == status and not (test and test.cel):
            return status
        stopped = job | {"status": self._marked_as_stopped(idle)}
        is_misleading = self.outcome(stopped) or (test and self._holds(test, stopped))
        if is_misleading and (self._entry.pod_sets or self._expressions):
            # What is left of this attempt would end the job, or keep its quota.
            return self._marked_as_stopped(self._with_copied_fields({}, job))
        return status_of(stopped)

    def _holds(self, test: StatusTest, job: Json, *, if_it_fails: bool = False) -> bool:
        try:
            return self._evaluate(test, job)
        except EvaluationError:
            return if_it_fails

    def _evaluate(self, test: StatusTest, job: Json) -> bool:
        if test.condition:
            return _condition(test, job) is not None
        if not test.cel:
            return any(map(test.is_shown_by, values_at(job, test.field or ())))
        try:
            return bool(self._expressions[test.cel].evaluate(job))
        except AbsentField:
            return False

    def _marked_as_stopped(self, status: Json) -> Json:
        stopped = {"status": deepcopy(status)}
        for path, value in self._entry.status_without_copy.items():
            put(stopped, path, value)
        return stopped["status"]

    def _with_copied_fields(self, status: Json, job: Json) -> Json:
        """The job's status, with the fields that we write from another. The rest is not ours."""
        if (paths := self._entry.copy_status) is None:
            return status
        return status_of(with_fields_of({"status": status}, {"status": status_of(job)}, paths))


def _condition(test: StatusTest, job: Json) -> Json | None:
    conditions = values_at(job, ("status", "conditions", "*"))
    return next((each for each in conditions if _is(each, [test.condition], test.status)), None)


def _is(condition: object, types: Iterable[str | None], status: str) -> bool:
    return value_at(condition, ("type",)) in types and value_at(condition, ("status",)) == status


def _message(test: StatusTest, job: Json) -> str:
    if test.message:
        found = value_at(job, test.message)
    else:
        found = test.condition and value_at(_condition(test, job), ("message",))
    return found if isinstance(found, str) else ""


def _without_matches(status: Json, test: StatusTest) -> Json:
    if test.condition:
        return _without_conditions(status, [test.condition], test.status)
    idle = {"status": deepcopy(status)}
    if test.field:
        remove_where(idle, test.field, test.is_shown_by)
    return idle["status"]


def _without_usual_activity(status: Json) -> Json:
    """For an entry without `activeWhen`, such as one from MultiKueue's `externalFrameworks`."""
    phases = [field for field in ("phase", "state") if str(status.get(field)).lower() == "running"]
    idle = {field: _zeroed(field, value) for field, value in status.items() if field not in phases}
    return _without_conditions(idle, ["Running", "Ready"], "True")


def _zeroed(field: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _zeroed(name, each) for name, each in value.items()}
    if isinstance(value, list):
        return [_zeroed("", each) for each in value]
    return 0 if field == "active" and type(value) is int else value


def _without_conditions(status: Json, types: list[str], state: str) -> Json:
    conditions = status.get("conditions")
    if not isinstance(conditions, list):  # the usual shape is only a convention
        return status
    kept = [each for each in conditions if not _is(each, types, state)]
    return status if kept == conditions else status | {"conditions": kept}
