"""What the stand-in needs to know of a kind of job that can be suspended."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

from dispatcher.kube.meta import status_of
from dispatcher.kube.resources import Json, Resource
from dispatcher.sandbox.kueue_standin import names, templates


class Role(NamedTuple):
    """Pods that are alike. `template` is the very one in the job, where it has one."""

    name: str
    pods: int
    template: Json
    min_pods: int | None = None
    """The fewest with which it may be admitted in part."""

    def as_pod_set(self) -> Json:
        template = deepcopy(self.template)
        for label in templates.LEFT_OUT_OF_POD_SETS:
            template.get("metadata", {}).get("labels", {}).pop(label, None)
        least = {} if self.min_pods is None else {"minCount": self.min_pods}
        return {"name": self.name.lower(), "count": self.pods, "template": template, **least}


class FinishReason(NamedTuple):
    """What a Workload finishes with."""

    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class JobKind:
    resource: Resource
    roles: Callable[[Json], Iterable[Role]]
    is_active: Callable[[Json], bool]
    """Whether its status shows Pods at work, for which it keeps its quota."""
    is_ready: Callable[[Json], bool]
    outcome: Callable[[Json], FinishReason | None] = lambda _: None
    reclaimable: Callable[[Json], dict[str, int]] = lambda _: {}
    """How many Pods of each pod set need no quota any more."""
    is_skipped: Callable[[Json], bool] = lambda _: False
    """Whether it gets no Workload, though it is in a queue."""
    is_child: Callable[[Json], bool] = lambda _: False
    """Whether it runs on the quota of the job that controls it."""
    resize: Callable[[Json, int], None] = lambda _job, _pods: None
    """Sets the size of a job that may be admitted in part, in place."""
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

    def started(self, job: Json, infos: Iterable[templates.PodSetInfo]) -> Json:
        """Raises a `TemplateConflict` if it cannot start."""
        job = deepcopy(job)
        for role, info in zip(self.roles(job), infos, strict=False):
            info.merge_into(role.template)
            if role.min_pods is not None:
                self.resize(job, info.pods)
        return self.with_suspension(job, False)

    def restored(self, job: Json, pod_sets: Sequence[Json]) -> Json:
        """The job without what admission has changed, and at the size that its spec gives."""
        job = deepcopy(job)
        for key in names.RAY_SIZES, names.RAY_REVISION:
            job["metadata"].get("annotations", {}).pop(key, None)
        for role, pod_set in zip(self.roles(job), pod_sets, strict=False):
            templates.restore(role.template, pod_set["template"])
            if role.min_pods is not None:
                self.resize(job, pod_set["count"])
        return job

    def status_once_stopped(self, job: Json) -> Json:
        return {k: value for k, value in status_of(job).items() if k != self.cleared_once_stopped}
