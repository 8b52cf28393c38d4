"""The base for kinds whose controller cannot be told to stand aside."""

from abc import abstractmethod

from dispatcher.jobs.adapter import JobAdapter
from dispatcher.kube.resources import Json


class ServingAdapter(JobAdapter):
    """Its controller makes Pods on the manager too, which stay gated.

    Kueue asks those whether the job is ready, so each shows the readiness of the worker's Pod that
    has its name. The controller writes the job's status from them.
    """

    reports_status = False
    _unedited_generation = 1  # Kueue starts its Pods, and leaves it as it is

    @abstractmethod
    def parent_of(self, pod: Json) -> str | None:
        """The name of the job of this kind that the Pod belongs to, if there is one."""

    @abstractmethod
    def pod_labels(self, copy: Json) -> dict[str, str]:
        """Labels that all of the copy's Pods have."""

    @abstractmethod
    def is_ready(self, copy: Json) -> bool:
        """Whether all of its Pods are, by its status. For a worker that does not show its Pods."""
