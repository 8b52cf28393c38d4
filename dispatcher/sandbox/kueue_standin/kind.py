"""What the stand-in needs to know of a kind of job that can be suspended."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

from dispatcher.kube.meta import status_of
from dispatcher.kube.resources import Json, Resource
from dispatcher.sandbox.kueue_standin import names

_GENERATED_LABELS = frozenset(
    prefix + name
    for prefix in ("", "batch.kubernetes.io/")
    for name in ("job-name", "controller-uid")
)
_LEFT_OUT_OF_POD_SETS = _GENERATED_LABELS - {"batch.kubernetes.io/job-name"}


class Role(NamedTuple):
    """Pods that are alike. `template` is the very one in the job, where it has one."""

    name: str
    pods: int
    template: Json

    def as_pod_set(self) -> Json:
        template = deepcopy(self.template)
        for label in _LEFT_OUT_OF_POD_SETS:
            template.get("metadata", {}).get("labels", {}).pop(label, None)
        return {"name": self.name.lower(), "count": self.pods, "template": template}


class Outcome(NamedTuple):
    """What a Workload finishes with."""

    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class JobKind:
    resource: Resource
    roles: Callable[[Json], Iterable[Role]]
    is_active: Callable[[Json], bool]
    """Whether its status shows Pods at work, for which it keeps its quota."""
    outcome: Callable[[Json], Outcome | None] = lambda _: None
    suspend_under: str | None = None
    """The field of the spec that holds `suspend`, unless the spec itself does."""
    cleared_once_stopped: str | None = None
    """A field of the status."""

    def pod_sets(self, job: Json) -> list[Json]:
        return [role.as_pod_set() for role in self.roles(job)]

    def is_suspended(self, job: Json) -> bool:
        holder = job["spec"].get(self.suspend_under, {}) if self.suspend_under else job["spec"]
        return bool(holder.get("suspend"))

    def with_suspension(self, job: Json, suspended: bool) -> Json:
        change: Json = {"suspend": suspended}
        if self.suspend_under:
            change = {self.suspend_under: job["spec"].get(self.suspend_under, {}) | change}
        return {**job, "spec": job["spec"] | change}

    def with_templates(self, job: Json, pod_sets: Sequence[Json]) -> Json:
        """The job with what admission has added to those pod sets, and without what it has not."""
        job = deepcopy(job)
        for role, pod_set in zip(self.roles(job), pod_sets, strict=False):
            _follow(role.template, pod_set["template"])
        return job

    def status_once_stopped(self, job: Json) -> Json:
        return {k: value for k, value in status_of(job).items() if k != self.cleared_once_stopped}


def _follow(template: Json, source: Json) -> None:
    own, wanted = template.get("metadata", {}), source.get("metadata", {})
    generated = {k: v for k, v in own.get("labels", {}).items() if k in _GENERATED_LABELS}
    _put(own, "labels", wanted.get("labels", {}) | generated)
    annotations = dict(own.get("annotations", {}))
    _put(annotations, names.FIRST_SLICE, wanted.get("annotations", {}).get(names.FIRST_SLICE))
    _put(own, "annotations", annotations)
    _put(template, "metadata", own)
    _put(template["spec"], "nodeSelector", source["spec"].get("nodeSelector"))


def _put(holder: Json, field: str, value: object) -> None:
    """What is empty already stays as it is, so that it never counts as a change."""
    if value:
        holder[field] = value
    elif holder.get(field):
        del holder[field]
