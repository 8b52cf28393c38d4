"""Base classes for adapters, by what queues a job and what keeps it from running on the manager."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress

from dispatcher.jobs.adapter import BadJob, JobAdapter, Outcome
from dispatcher.jobs.holds import FieldValue, Hold, ManagedBy
from dispatcher.kube.meta import annotations_of, cloned
from dispatcher.kube.resources import Json, Resource
from dispatcher.kueue import names
from dispatcher.kueue.pod_set_info import PodSetInfo
from dispatcher.kueue.podsets import templates_in


class ManagedByAdapter(JobAdapter):
    """For a kind whose operator ignores a job when its `managedBy` names another controller.

    A subclass gives `name`, `resource` and `status_without_copy`.
    """

    has_managed_by = True
    managed_by_path: tuple[str, ...] = ("spec", "managedBy")

    native_manager: str | None = None
    """The value by which the kind's own operator knows its jobs. The webhook replaces it."""

    def why_not_held(self, job: Json, controller_names: Collection[str]) -> str | None:
        return self._hold.why_not_held(job, controller_names)

    def held(self, job: Json) -> Json:
        return self._hold.held(job)

    def copy_of(self, job: Json) -> Json:
        """The result is the caller's own, so a subclass may go on to change it."""
        return self._hold.released(job)

    @property
    def _hold(self) -> ManagedBy:
        return ManagedBy(self.managed_by_path, self.native_manager)


class PodSetsAdapter(JobAdapter):
    """For a kind that neither Kueue nor its operator queues. The dispatcher does Kueue's part.

    A subclass gives `name`, `resource`, `pod_sets`, `outcome` and `status_without_copy`.
    """

    held_by: Hold = ManagedBy()

    suspend: FieldValue | None = None
    """What keeps the operator from starting a job until it is removed, if anything does.

    A copy is created with it, so that a create which reaches a worker late starts nothing.
    """

    pod_owners: tuple[Resource, ...] = ()
    """The kinds between a job and its Pods, such as Tekton's TaskRun. Workers let us read them."""

    @property
    def controls_workload(self) -> bool:
        return True

    @abstractmethod
    def pod_sets(self, job: Json) -> list[Json]:
        """The most Pods that the job runs at once. Each has a `name`, `count` and `template`.

        If the job cannot tell, return none: its owner must then give the size in an annotation.
        Raise `BadJob` if the job is at fault.
        """

    @abstractmethod
    def outcome(self, job: Json) -> Outcome | None:
        """How a job or a copy ended, if it has. Nothing else frees its quota."""

    def why_not_held(self, job: Json, controller_names: Collection[str]) -> str | None:
        return self.held_by.why_not_held(job, controller_names)

    def held(self, job: Json) -> Json:
        return self.held_by.held(job)

    def copy_of(self, job: Json) -> Json:
        """The copy as it should run. It is the caller's own, so a subclass may change it."""
        return self.held_by.released(job)

    def is_suspended(self, copy: Json) -> bool:
        """Whether the dispatcher has yet to start it. Its owner may have suspended it too."""
        return names.NOT_STARTED in annotations_of(copy)

    def with_pod_set_infos(self, copy: Json, infos: Mapping[str, PodSetInfo]) -> Json:
        """The copy, with what each pod set's Pods need to run on the worker's flavors.

        By default, each pod template gets that of the pod set which is named in its path, or has
        an equal template, or else is in the same position.
        """
        result = cloned(copy)
        templates = list(templates_in(result))
        unmatched = {}
        with suppress(BadJob):  # the copy may lack what its size was read from
            unmatched = {each.get("name", "").lower(): each for each in self.pod_sets(copy)}
        names_in_order = list(infos)
        uses = Counter(step for path, _ in templates for step in path)
        for position, (path, template) in enumerate(templates if infos else ()):
            candidates = [
                *(step.lower() for step in path if uses[step] == 1),
                *(name for name, each in unmatched.items() if each["template"] == template),
                names_in_order[position if len(templates) == len(infos) else 0],
            ]
            name = next(each for each in candidates if each in infos)
            unmatched.pop(name, None)
            template.update(infos[name].added_to(template))
        return result

    def pods_ready(self, job: Json) -> bool:
        """Whether a started job or copy has got its Pods. Kueue evicts one that is too slow."""
        return True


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
