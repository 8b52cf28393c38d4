"""Lets as many of an elastic job's Pods run as its admitted slice has quota for."""

from collections.abc import Iterable

from dispatcher.kube.cache import Index
from dispatcher.kube.meta import annotations_of, labels_of
from dispatcher.kube.resources import PODS, Json, Key
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.sandbox.kueue_standin import gates, names, slices, status
from dispatcher.sandbox.kueue_standin.pods import has_ended
from dispatcher.sandbox.kueue_standin.quota import counts_of
from dispatcher.sandbox.kueue_standin.store import Store


class ElasticUngater:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._slices = Index(store.workloads, _first_slice_of)
        self._pods = Index(store[PODS], _first_slice_of)
        self._queue = WorkQueue("first_slice", self._reconcile)
        self.run = self._queue.run
        store.workloads.changed.connect(self._changed)
        store[PODS].changed.connect(self._changed)

    def _changed(self, old: Json | None, new: Json | None) -> None:
        for obj in filter(None, (old, new)):
            for key in _first_slice_of(obj):
                self._queue.add(key)

    async def _reconcile(self, key: Key) -> None:
        if not (admitted := [each for each in self._slices[key] if _may_run(each)]):
            return
        alive = [pod for pod in self._pods[key] if not has_ended(pod)]
        for role, count in counts_of(slices.newest(admitted)["spec"]["podSets"]).items():
            pods = [pod for pod in alive if labels_of(pod).get(names.POD_SET) == role]
            gated = [pod for pod in pods if gates.has(pod, names.ELASTIC)]
            room = max(count - (len(pods) - len(gated)), 0)
            for pod in gated[:room]:
                await self._store.update(PODS, gates.without(pod, names.ELASTIC))


def _first_slice_of(obj: Json) -> Iterable[Key]:
    if name := annotations_of(obj).get(names.FIRST_SLICE):
        yield Key(obj["metadata"]["namespace"], name)


def _may_run(workload: Json) -> bool:
    over = status.has(workload, "Evicted") or status.has(workload, "Finished")
    return status.has(workload, "Admitted") and not over
