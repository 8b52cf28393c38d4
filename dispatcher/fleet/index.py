"""Which workers hold a mirror or a copy of which Workload, so that nobody has to ask them all."""

from collections.abc import Callable, Collection
from functools import partial

from dispatcher.fleet.worker import Worker
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import controller_of
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.signal import Signal
from dispatcher.kueue.mirroring import workload_of_copy


class RemoteIndex:
    def __init__(self) -> None:
        self.changed: Signal[[ObjectKey, bool]] = Signal()
        """That Workload's mirror or copy has changed. True if a watch, not a list, showed it."""
        self._holders: dict[ObjectKey, tuple[str, ...]] = {}

    def holders(self, workload: ObjectKey) -> Collection[str]:
        return self._holders.get(workload, ())

    def workloads(self) -> list[ObjectKey]:
        return list(self._holders)

    def follow(self, worker: Worker) -> None:
        worker.mirrors.cache.changed.connect(
            partial(self._update, worker, worker.mirrors, ObjectKey.of)
        )
        for copies in worker.copies.values():
            copies.cache.changed.connect(partial(self._update, worker, copies, workload_of_copy))
            copies.cache.changed.connect(partial(self._note_child, worker, copies))

    def forget(self, worker: Worker) -> None:
        for key in worker.workloads():
            self._set(key, worker.name, holds=False)
            self.changed.emit(key, False)

    def _update(
        self,
        worker: Worker,
        source: Informer,
        workload_of: Callable[[Json], ObjectKey | None],
        old: Json | None,
        new: Json | None,
    ) -> None:
        for key in {workload_of(obj) for obj in (old, new) if obj}:
            if key:
                self._set(key, worker.name, holds=worker.holds(key))
                self.changed.emit(key, source.healthy)

    def _note_child(
        self, worker: Worker, source: Informer, old: Json | None, new: Json | None
    ) -> None:
        """An autoscaler may resize a copy's child, whose own labels name an outdated Workload."""
        if not (new and (owner := controller_of(new))):
            return
        if old and old["metadata"].get("generation") == new["metadata"].get("generation"):
            return
        place = ObjectKey(ObjectKey.of(new).namespace, owner["name"])
        for kind, copies in worker.copies.items():
            copy = copies.cache.get(place) if kind.kind == owner["kind"] else None
            if copy and (key := workload_of_copy(copy)):
                self.changed.emit(key, source.healthy)

    def _set(self, key: ObjectKey, cluster: str, *, holds: bool) -> None:
        holders = self._holders.get(key, ())
        if holds and cluster not in holders:
            self._holders[key] = (*holders, cluster)
        elif not holds and holders == (cluster,):
            del self._holders[key]
        elif not holds and cluster in holders:
            self._holders[key] = tuple(each for each in holders if each != cluster)
