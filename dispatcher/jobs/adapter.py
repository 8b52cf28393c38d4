"""The part of an adapter that is for an autoscaler which resizes the job on its worker."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from dispatcher.jobs.edits import Edits, digests_on
from dispatcher.kube.meta import status_of
from dispatcher.kube.resources import Json, Resource
from dispatcher.kueue.podsets import pod_specs_in
from dispatcher.settings.custom_adapter import FieldPath


class Autoscaler(ABC):
    """While it is enabled, the worker decides the job's size and the manager charges it.

    What it resizes is its *target*: the copy, or an object that the copy controls and that has the
    copy's labels. The methods are pure, as an adapter's are.
    """

    target: Resource
    """An enabled adapter must be for this kind, or it is not watched."""

    @abstractmethod
    def is_enabled(self, job: Json) -> bool:
        """For a job or a copy. It can only be for an elastic one."""

    @abstractmethod
    def target_name(self, copy: Json) -> str | None:
        """None until the copy has a target."""

    @abstractmethod
    def counts(self, target: Json) -> dict[str, int]:
        """The pods that it wants in each pod set that it resizes."""

    @abstractmethod
    def annotations_to_charge(self, job: Json, target: Json) -> dict[str, str] | None:
        """Those that make the manager's Kueue charge the counts. None if the job has them."""


# MERGED: The interface between the dispatcher and a kind of job.


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a job ended."""

    succeeded: bool
    message: str = ""


class JobAdapter(ABC):
    """Pure functions of JSON; the dispatcher does all the I/O.

    `job` is the object on the manager and `copy` its counterpart on a worker. Each method speaks
    of one such object and never of a Workload, so it holds as well where a Workload has many
    objects (a pod group) or an object many Workloads. Arguments are shared: never change them.
    """

    name: str
    """The kind's name in Kueue's `integrations.frameworks`, such as `batch/job`."""

    resource: Resource

    selector: str = ""
    """A label selector that every queued job matches, if the manager has many that are not."""

    reports_status: bool = True
    """False if the manager's own controller writes the status, so that none is copied back."""

    forwarded_fields: tuple[FieldPath, ...] = ()
    """The fields whose edits reach a running copy. A step `*` stands for each item of a list."""

    size_fields: tuple[FieldPath, ...] = ()
    """The fields that Kueue counts pods by. It answers an edit of one with a new Workload."""

    autoscaler: Autoscaler | None = None
    """For a kind that can be resized on its worker."""

    needs_every_field: bool = False
    """Whether a worker whose CRD lacks a field of the copy must refuse it, and not prune the field.

    Not for a kind whose newer CRDs add defaults, as no older worker could then run any job.
    """

    advice_if_refused: str = ""
    """A few words for the job's owner, which follow the worker's when it refuses the copy."""

    _unedited_generation = 2  # Kueue changes the spec once, to start the job

    @abstractmethod
    def why_not_held(self, job: Json, controller_names: Collection[str]) -> str | None:
        """None if nothing on the manager will run the job. Otherwise the cause and the remedy."""

    @abstractmethod
    def held(self, job: Json) -> Json:
        """A new job as the admission webhook leaves it, so that the manager will not run it."""

    def is_ignored_by_kueue(self, job: Json) -> bool:
        """Whether Kueue's webhook let a new job pass as one that it does not manage.

        Ours then leaves it alone too. False if that cannot be told.
        """
        return False

    def why_not_dispatchable(self, job: Json) -> str | None:
        """If the job could not run properly on any worker, the cause and the remedy."""
        return None

    @abstractmethod
    def copy_of(self, job: Json) -> Json:
        """The job as a worker should get it. Of the metadata, only labels and annotations count."""

    def status_from(self, job: Json, copy: Json) -> Json:
        """The status that the job should have, given its copy's."""
        return status_of(copy) or status_of(job)

    @abstractmethod
    def status_without_copy(self, job: Json) -> Json:
        """The status once the copy is gone.

        It must show no activity, or Kueue never frees an evicted job's quota. A status that
        shows none, or is final, must come back unchanged.
        """

    def outcome(self, job: Json) -> Outcome | None:
        """How a job or a copy ended, if it has. Without this, the worker's Workload must tell."""
        return None

    def is_suspended(self, copy: Json) -> bool:
        """Whether the worker's Kueue has yet to start the copy. False if that cannot be told."""
        return (copy.get("spec") or {}).get("suspend") is True

    def runs_at_most_once(self, job: Json) -> bool:
        """Whether one cluster would wait for a lost node's pods to stop before it replaced them.

        Such a job waits for a lost worker too, unless its owner says otherwise.
        """
        return False

    def edits_to_forward(self, job: Json, copy: Json) -> Json | None:
        """A JSON merge patch that brings a running copy up to date, if it needs one."""
        if not (self.forwarded_fields and digests_on(copy)):
            return None
        return self._edits_of(job).patch_for(copy)

    def edits_not_forwarded(self, job: Json, copy: Json) -> list[str]:
        """The paths of the fields that were edited since the copy was made, and cannot reach it."""
        if self.is_suspended(copy) or not self._names_what_it_forwards():
            return []
        if digests_on(copy):
            return self._edits_of(job).not_forwarded_to(copy)
        generation = job["metadata"].get("generation")
        if generation is None:  # a Pod has none before Kubernetes 1.34
            return self._edits_of(job).images_that_differ_from(copy, exactly=False)
        if generation <= self._unedited_generation or self.edits_to_forward(job, copy):
            return []
        edits = self._edits_of(job)
        return edits.values_that_differ_from(copy) + edits.images_that_differ_from(copy)

    def resize(self, job: Json, copy: Json, counts: Mapping[str, int]) -> Json | None:
        """A JSON merge patch that gives the copy so many pods in each named pod set.

        None if it has them. It is asked of a job that is elastic or was admitted in part. The
        counts are those that hold quota, which the job's may exceed.
        """
        return None

    def is_autoscaled(self, job: Json) -> bool:
        """Of a job or a copy. This follows from `autoscaler`."""
        return self.autoscaler is not None and self.autoscaler.is_enabled(job)

    def pod_specs(self, job: Json) -> list[Json]:
        """The specs of the job's pods, which name the ConfigMaps and Secrets that it needs."""
        return pod_specs_in(job)

    def pod_sets(self, job: Json) -> list[Json] | None:
        """The `spec.podSets` of the Workload that Kueue would make, or None if that is not known.

        Only `dispatcher simulate` asks. Its job comes from a file, so no server has defaulted it.
        """
        return None

    def _edits_of(self, job: Json) -> Edits:
        return Edits(self.copy_of(job), self.forwarded_fields, self.size_fields)

    def _names_what_it_forwards(self) -> bool:
        """Not if it overrides `edits_to_forward` alone, whose patch may stand for any edit."""
        scopes = (vars(each) for each in (self, *type(self).__mro__))
        nearest = next(s for s in scopes if "forwarded_fields" in s or "edits_to_forward" in s)
        return "forwarded_fields" in nearest


# MERGED: The adapters that one dispatcher uses.


class AdapterRegistry:
    """Keyed by group, version and kind. Of two adapters for one kind, the later wins."""

    def __init__(self, adapters: Iterable[JobAdapter] = ()) -> None:
        self._adapters = {(a.resource.api_version, a.resource.kind): a for a in adapters}

    def __iter__(self) -> Iterator[JobAdapter]:
        return iter(self._adapters.values())

    def find(self, api_version: str, kind: str) -> JobAdapter | None:
        return self._adapters.get((api_version, kind))
