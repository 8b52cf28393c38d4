"""The interface between the dispatcher and a kind of job, and the registry of adapters."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from dispatcher.jobs.edits import Edits, digests_on
from dispatcher.kube.meta import status_of
from dispatcher.kube.needs import needs_in
from dispatcher.kube.resources import Json, Resource
from dispatcher.kueue.podsets import pod_specs_in
from dispatcher.settings.field_paths import FieldPath

# A class that defines one of these methods has the capability, unless it declares otherwise.
_IMPLIED_CAPABILITIES = {
    "edits_to_forward": "forwards_other_edits",
    "outcome": "tells_outcome",
    "resize": "resizes",
}


class BadJob(Exception):
    """An adapter cannot make sense of one job. The message tells the job's owner what to fix."""


class Autoscaler(ABC):
    """An adapter's view of an autoscaler that resizes the job on its worker.

    While it is enabled, the worker decides the job's size, and the manager charges quota for it.
    What it resizes is its *target*: the copy, or an object that the copy controls and that has the
    copy's labels. The methods are pure, as an adapter's are.
    """

    target: Resource
    """The target's kind. It is watched only if an enabled adapter is for that kind."""

    @abstractmethod
    def is_enabled(self, job: Json) -> bool:
        """Whether it is on for a job or a copy, which must then be elastic."""

    @abstractmethod
    def target_name(self, copy: Json) -> str | None:
        """None until the copy has a target."""

    @abstractmethod
    def counts(self, target: Json) -> dict[str, int]:
        """The pods that it wants in each pod set that it resizes."""

    @abstractmethod
    def annotations_to_charge(self, job: Json, target: Json) -> dict[str, str] | None:
        """Annotations that make the manager's Kueue charge the counts, if the job lacks them."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a job ended."""

    succeeded: bool
    message: str = ""

    @property
    def reason(self) -> str:
        """For a Workload's Finished condition."""
        return "Succeeded" if self.succeeded else "Failed"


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

    has_managed_by: bool = False
    """Whether a `managedBy` field holds the job on the manager, as opposed to a scheduling gate."""

    is_declarative: bool = False
    """Whether it comes from `adapters.custom`."""

    resizes: bool = False
    """Whether `resize` returns patches, for which a worker's role needs the verb `patch`."""

    tells_outcome: bool = False
    """Whether `outcome` can tell that a job has ended. If not, the worker's Workload tells."""

    shows_readiness: bool = False
    """Whether its Pods on the manager are given the readiness of those on the worker."""

    reports_status: bool = True
    """False if the manager's own controller writes the status, so that none is copied back."""

    forwarded_fields: tuple[FieldPath, ...] = ()
    """The fields whose edits reach a running copy. A step `*` stands for each item of a list."""

    forwards_other_edits: bool = False
    """Whether `edits_to_forward` goes beyond those fields. No edit is then reported as lost."""

    size_fields: tuple[FieldPath, ...] = ()
    """The fields that Kueue counts pods by. It answers an edit of one with a new Workload."""

    autoscaler: Autoscaler | None = None
    """For a kind that can be resized on its worker."""

    needs_every_field: bool = False
    """Whether a worker whose CRD lacks a field of the copy must refuse it, and not prune the field.

    Leave it off if the kind's newer CRDs add defaults, or older workers would refuse every job.
    """

    advice_if_refused: str = ""
    """Advice for the job's owner, added to the error of a worker that refuses the copy."""

    _unedited_generation = 2  # Kueue changes the spec once, to start the job

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        for method, capability in _IMPLIED_CAPABILITIES.items():
            scopes = map(vars, cls.__mro__)
            nearest = next(scope for scope in scopes if method in scope or capability in scope)
            if capability not in nearest:
                setattr(cls, capability, nearest[method] is not vars(JobAdapter)[method])

    @property
    def controls_workload(self) -> bool:
        """Whether a job is the controller of its Workload, as opposed to one of its owners."""
        return self.has_managed_by

    @property
    def forwards_edits(self) -> bool:
        return bool(self.forwarded_fields) or self.forwards_other_edits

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
        """The job as a worker should get it. Only labels and annotations of metadata are used."""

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

    def why_status_unreadable(self, job: Json) -> str | None:
        """Why the state of a job or a copy cannot be told, if so. It is reported on the job."""
        return None

    def is_suspended(self, copy: Json) -> bool:
        """Whether the worker's Kueue has yet to start the copy. False if that cannot be told."""
        return (copy.get("spec") or {}).get("suspend") is True

    def runs_at_most_once(self, job: Json) -> bool:
        """Whether one cluster would wait for a lost node's pods to stop before it replaced them.

        Such a job waits for a lost worker too, unless its owner says otherwise.
        """
        return False

    def time_limit(self, job: Json) -> float | None:
        """The seconds after which a job or a copy is sure to be stopped for good, if there are any.

        They count from `status.startTime`, or else from its admission. A job that has a limit may
        use room that is reserved for another, so give none that a retry or a late Pod could exceed.
        """
        return None

    def edits_to_forward(self, job: Json, copy: Json) -> Json | None:
        """A JSON merge patch that brings a running copy up to date, if it needs one."""
        if not (self.forwarded_fields and digests_on(copy)):
            return None
        return self._edits_of(job).patch_for(copy)

    def edits_not_forwarded(self, job: Json, copy: Json) -> list[str]:
        """The paths of the fields that were edited since the copy was made, and cannot reach it."""
        if self.is_suspended(copy) or self.forwards_other_edits:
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
        """Whether the autoscaler is enabled on a job or a copy."""
        return self.autoscaler is not None and self.autoscaler.is_enabled(job)

    def pod_specs(self, job: Json) -> list[Json]:
        """The specs of the job's pods, which name the ConfigMaps and Secrets that it needs."""
        return pod_specs_in(job)

    def dependencies(self, job: Json) -> list[Json]:
        """What a job or a copy names outside those specs, as `{"kind": "Secret", "name": ...}`.

        The other kind is ConfigMap. Each is sent to the worker as if a Pod had named it.
        """
        return []

    def needs(self, job: Json) -> set[tuple[str, str]]:
        """The kind and name of each object that the job cannot run without, and does not make.

        It goes only to a worker that has them, so leave out what is in doubt. By default they are
        what its pods require, but for names that contain the job's, which its operator may make.
        """
        own_name = job["metadata"]["name"]
        return {each for each in needs_in(self.pod_specs(job)) if own_name not in each[1]}

    def pod_sets(self, job: Json) -> list[Json] | None:
        """The `spec.podSets` of the Workload that Kueue would make, or None if that is not known.

        `dispatcher simulate` asks this of a job from a file, which no server has defaulted.
        """
        return None

    def _edits_of(self, job: Json) -> Edits:
        return Edits(self.copy_of(job), self.forwarded_fields, self.size_fields)


def shows_activity(adapter: JobAdapter, job: Json) -> bool:
    """Whether its status says that something of it runs."""
    return adapter.status_without_copy(job) != status_of(job)


class AdapterRegistry:
    """Keyed by group, version and kind. Of two adapters for one kind, the later wins."""

    def __init__(self, adapters: Iterable[JobAdapter] = ()) -> None:
        self._adapters = {(a.resource.api_version, a.resource.kind): a for a in adapters}

    def __iter__(self) -> Iterator[JobAdapter]:
        return iter(self._adapters.values())

    def find(self, api_version: str, kind: str) -> JobAdapter | None:
        return self._adapters.get((api_version, kind))
