"""An adapter under test, and the objects that are made from its sample."""

import json
import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from dispatcher.jobs.adapter import BadJob, JobAdapter, Outcome
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.jobs.sizing import size_of
from dispatcher.kube.meta import annotations_of, merged
from dispatcher.kube.resources import Json
from dispatcher.kueue import names

_TIME_STAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")
_SERVERS_METADATA = {
    "name": "sample",
    "namespace": "default",
    "uid": "00000000-0000-4000-8000-000000000000",
    "resourceVersion": "1",
    "generation": 1,
    "creationTimestamp": "2020-01-01T00:00:00Z",
}


class Violation(Exception):
    """A promise that the adapter breaks."""

    def __init__(self, fault: str, by_key: str = "") -> None:
        super().__init__(fault)
        self.by_key = by_key or fault
        """The same for the author of a declarative adapter, who has keys and no methods."""


def require(holds: object, fault: str, by_key: str = "") -> None:
    if not holds:
        raise Violation(fault, by_key)


@dataclass(frozen=True, slots=True)
class AdapterUnderTest:
    adapter: JobAdapter
    sample: Json
    running: Json | None
    succeeded: Json | None
    failed: Json | None
    reclaimed: Json | None

    @property
    def submitted(self) -> Json:
        """The sample as an API server would have stored it."""
        job = {field: value for field, value in self.sample.items() if field != "status"}
        return job | {"metadata": _SERVERS_METADATA | (job.get("metadata") or {})}

    @property
    def job(self) -> Json:
        """On the manager: held, and started by Kueue."""
        return self._started(self.ask_for_mapping("held", self.submitted))

    @property
    def new_copy(self) -> Json:
        return self.ask_for_mapping("copy_of", self.job)

    @property
    def copy(self) -> Json:
        """On the worker, once its Kueue has started it."""
        return self._started(self.new_copy)

    @property
    def ends(self) -> dict[str, Json]:
        given = {"succeeded": self.succeeded, "failed": self.failed}
        return {name: status for name, status in given.items() if status}

    @property
    def statuses(self) -> dict[str, Json]:
        return ({"running": self.running} if self.running else {}) | self.ends

    def result_of(self, status: Json) -> bool | None:
        """Whether a job with that status has succeeded, or None if it has not ended."""
        end = self.ask("outcome", with_status(self.job, status))
        require(isinstance(end, Outcome | None), "outcome must return an Outcome or None")
        return bool(end.succeeded) if end else None

    def pod_sets_of(self, job: Json) -> list[Json]:
        """As the dispatcher would put them in a Workload. The sample need not state its size."""
        require(isinstance(self.ask("pod_sets", job), list), "pod_sets must return a list")
        if names.SIZE not in annotations_of(job):
            job = merged(job, {"metadata": {"annotations": {names.SIZE: "cpu=1"}}})
        try:
            return size_of(self.adapter, job).pod_sets
        except BadJob as error:
            raise Violation(f"the sample would not be queued: {error}") from None

    def ask(self, method: str, *arguments: Any) -> Any:
        """Calls a method, and holds it to the rules that all of them share."""
        answer = self._call(method, arguments)
        try:
            text = json.dumps(None if isinstance(answer, Outcome | set) else answer)
        except (TypeError, ValueError) as error:
            raise Violation(f"{method} must return plain JSON: {error}") from None
        require(
            set(_TIME_STAMP.findall(text)) <= set(_TIME_STAMP.findall(repr(arguments))),
            f"{method} makes up a time stamp, so its answer would be written again and again. "
            "Reuse one from the object, or drop the condition instead of turning it False",
            "set or statusWithoutCopy makes up a time stamp. Leave it out",
        )
        require(
            self._call(method, arguments) == answer,
            f"{method} gives two answers to one question. Keep no state, and use no randomness",
        )
        return answer

    def ask_for_mapping(self, method: str, *arguments: Any) -> Json:
        answer = self.ask(method, *arguments)
        if not isinstance(answer, dict):
            raise Violation(f"{method} must return a dict, not {type(answer).__name__}")
        return answer

    def _started(self, job: Json) -> Json:
        """Kueue leaves a job alone if the dispatcher does its part."""
        return job if isinstance(self.adapter, PodSetsAdapter) else suspended(job, False)

    def _call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        given = deepcopy(arguments)
        try:
            answer = attrgetter(method)(self.adapter)(*given)
        except BadJob as error:
            raise Violation(f"the sample would not be queued: {error}") from None
        except Exception as error:
            raise Violation(
                f"{method} raises {error!r}. Expect optional fields, and the status, to be absent"
            ) from error
        require(
            given == arguments,
            f"{method} changes its argument, which belongs to a shared cache. Copy it first",
        )
        return answer


def with_status(job: Json, status: Json) -> Json:
    return job | {"status": status}


def suspended(job: Json, is_suspended: bool) -> Json:
    """With that value in each `suspend` that the job has."""
    result = deepcopy(job)
    for mapping in mappings_in(result.get("spec")):
        if isinstance(mapping.get("suspend"), bool):
            mapping["suspend"] = is_suspended
    return result


def mappings_in(value: object) -> Iterator[Json]:
    """It stays out of lists, whose items are parts of the job and do not speak for all of it."""
    if isinstance(value, dict):
        yield value
        for child in value.values():
            yield from mappings_in(child)


def counters_in(value: object, path: str = "status") -> dict[str, int]:
    """Each whole number, by its path."""
    if isinstance(value, dict | list):
        children = value.items() if isinstance(value, dict) else enumerate(value)
        found = (counters_in(child, f"{path}.{step}") for step, child in children)
        return {name: count for each in found for name, count in each.items()}
    return {path: value} if type(value) is int else {}


def edits_of(value: Any) -> Iterator[Any]:
    """The value with one number or text changed, for each in turn."""
    if isinstance(value, dict):
        for field, child in value.items():
            yield from (value | {field: each} for each in edits_of(child))
    elif isinstance(value, list):
        for at, child in enumerate(value):
            yield from ([*value[:at], each, *value[at + 1 :]] for each in edits_of(child))
    elif isinstance(value, str):
        yield f"{value}0"
    elif not isinstance(value, bool) and isinstance(value, int | float):
        yield value + 1
