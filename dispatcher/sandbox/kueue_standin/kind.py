"""What the stand-in needs to know of a kind of job. Each method is a pure function."""

from collections.abc import Sequence
from typing import Protocol

from dispatcher.kube.resources import Json, Resource


class JobKind(Protocol):
    @property
    def resource(self) -> Resource: ...

    def pod_sets(self, job: Json) -> list[Json]: ...

    def is_suspended(self, job: Json) -> bool: ...

    def is_active(self, job: Json) -> bool:
        """Whether its status shows Pods at work, for which it keeps its quota."""

    def outcome(self, job: Json) -> tuple[str, str] | None:
        """The reason and the message with which its Workload finishes, once it has ended."""

    def with_suspension(self, job: Json, suspended: bool) -> Json: ...

    def with_templates(self, job: Json, pod_sets: Sequence[Json]) -> Json:
        """The job with the labels and node selectors of those pod sets."""

    def status_once_stopped(self, job: Json) -> Json: ...
