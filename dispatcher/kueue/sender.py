"""The marks that tell what a dispatcher has sent to a worker from what is the worker's own."""

from typing import NamedTuple

from dispatcher.kube.meta import annotations_of, labels_of
from dispatcher.kube.resources import Json
from dispatcher.kueue import names


class Sender(NamedTuple):
    """Managers with default settings share one origin, so it takes both to name one."""

    origin: str
    manager_uid: str | None

    @classmethod
    def of(cls, obj: Json) -> "Sender | None":
        """None for a worker's own object."""
        origin = labels_of(obj).get(names.SENT_BY)
        return cls(origin, annotations_of(obj).get(names.MANAGER_UID)) if origin else None

    @property
    def labels(self) -> dict[str, str]:
        return {names.SENT_BY: self.origin}

    def annotations(self, cluster: str) -> dict[str, str]:
        mark = {names.MANAGER_UID: self.manager_uid} if self.manager_uid else {}
        return {names.CLUSTER: cluster, **mark}
