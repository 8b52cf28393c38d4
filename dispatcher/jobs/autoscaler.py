"""The part of an adapter that is for an autoscaler which resizes the job on its worker."""

from abc import ABC, abstractmethod

from dispatcher.kube.resources import Json, Resource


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
