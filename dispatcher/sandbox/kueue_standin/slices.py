"""The Workloads of an elastic job. It shrinks in place, and grows by a slice that replaces one."""

from collections.abc import Iterable, Sequence

from dispatcher.kube.cache import Index
from dispatcher.kube.meta import annotations_of, labels_of, status_of
from dispatcher.kube.resources import PODS, Json, ObjectKey
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue.api import WORKLOADS
from dispatcher.sandbox.kueue_standin import names, pairing, status, templates
from dispatcher.sandbox.kueue_standin.pods import has_ended
from dispatcher.sandbox.kueue_standin.quota import counts_of
from dispatcher.sandbox.kueue_standin.store import Store


def is_elastic(job: Json) -> bool:
    return annotations_of(job).get(names.ELASTIC) == "true"


def is_replacement(workload: Json) -> bool:
    return names.REPLACEMENT_FOR in annotations_of(workload)


def revision_of(job: Json) -> str:
    """Part of its next slice's name. An autoscaler on a worker does not change the generation."""
    generation, reported = (
        job["metadata"]["generation"],
        annotations_of(job).get(names.RAY_REVISION),
    )
    return f"{generation}_{reported}" if reported else str(generation)


def predecessor_of(workload: Json, among: Iterable[Json]) -> Json | None:
    if not (key := annotations_of(workload).get(names.REPLACEMENT_FOR)):
        return None
    return next((each for each in among if str(ObjectKey.of(each)) == key), None)


def as_slice(workload: Json, predecessor: Json | None) -> Json:
    annotations = {names.ELASTIC: "true", names.FIRST_SLICE: workload["metadata"]["name"]}
    if predecessor:
        annotations[names.FIRST_SLICE] = annotations_of(predecessor)[names.FIRST_SLICE]
        annotations[names.REPLACEMENT_FOR] = str(ObjectKey.of(predecessor))
    return pairing.with_metadata(workload, annotations=annotations)


def placed_like(predecessor: Json | None, workload: Json) -> Json:
    if not predecessor:
        return workload
    return status.with_fields(workload, clusterName=status_of(predecessor).get("clusterName"))


def newest(slices: Sequence[Json]) -> Json:
    """The one that no other replaces. An evicted one counts only if all are."""
    candidates = [each for each in slices if not status.has(each, "Evicted")] or slices
    older = [predecessor_of(each, candidates) for each in candidates]
    return next(each for each in candidates if each not in older)


def replaced_among(holders: Sequence[Json]) -> list[Json]:
    """Those whose replacement holds quota too, as they should be written."""
    older = [old for each in holders if (old := predecessor_of(each, holders))]
    return [*map(_replaced, _oldest_first(older))]


def outdated_among(slices: Sequence[Json]) -> list[Json]:
    """All but the newest and the one that runs meanwhile, as they should be written."""
    current = newest(slices)
    previous = predecessor_of(current, slices)
    kept = [current, previous] if previous and _holds_quota(previous) else [current]
    successors = [current, *(each for each in slices if not status.has(each, "Evicted"))]
    older = [predecessor_of(each, slices) for each in successors]
    return [
        _replaced(each) if each in older else _out_of_sync(each)
        for each in _oldest_first(slices)
        if each not in kept
    ]


def _oldest_first(slices: Sequence[Json]) -> list[Json]:
    """The order to finish them in. A gap would leave two that nothing replaces."""

    def predecessors(workload: Json) -> int:
        older = predecessor_of(workload, slices)
        return 1 + predecessors(older) if older else 0

    return sorted(slices, key=predecessors)


def resized(workload: Json, counts: dict[str, int]) -> Json | None:
    """None if it would need more quota than it holds."""
    pod_sets = workload["spec"]["podSets"]
    grows = any(counts[name] > count for name, count in counts_of(pod_sets).items())
    if grows and status.has(workload, "QuotaReserved"):
        return None
    pod_sets = [{**each, "count": counts[each["name"]]} for each in pod_sets]
    return {**workload, "spec": {**workload["spec"], "podSets": pod_sets}}


class ElasticUngater:
    """Lets as many of an elastic job's Pods run as its admitted slice has quota for."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._slices = Index(store.workloads, _first_slice_of)
        self._pods = Index(store[PODS], _first_slice_of)
        self._queue = WorkQueue("first_slice", self._reconcile)
        self.run = self._queue.run
        store.watch(WORKLOADS, _first_slice_of, self._queue.add)
        store.watch(PODS, _first_slice_of, self._queue.add)

    async def _reconcile(self, key: ObjectKey) -> None:
        if not (admitted := [each for each in self._slices[key] if _may_run(each)]):
            return
        alive = [pod for pod in self._pods[key] if not has_ended(pod)]
        for role, count in counts_of(newest(admitted)["spec"]["podSets"]).items():
            pods = [pod for pod in alive if labels_of(pod).get(names.POD_SET) == role]
            gated = [pod for pod in pods if templates.has_gate(pod, names.ELASTIC)]
            room = max(count - (len(pods) - len(gated)), 0)
            for pod in gated[:room]:
                await self._store.update(PODS, templates.without_gates(pod, names.ELASTIC))


def _first_slice_of(obj: Json) -> Iterable[ObjectKey]:
    if name := annotations_of(obj).get(names.FIRST_SLICE):
        yield ObjectKey(obj["metadata"]["namespace"], name)


def _may_run(workload: Json) -> bool:
    over = status.has(workload, "Evicted") or status.has(workload, "Finished")
    return status.has(workload, "Admitted") and not over


def _holds_quota(workload: Json) -> bool:
    return status.has(workload, "QuotaReserved") and not status.has(workload, "Evicted")


def _out_of_sync(workload: Json) -> Json:
    return status.finished(workload, "OutOfSync", "Its job has a newer slice")


def _replaced(workload: Json) -> Json:
    return status.finished(workload, "WorkloadSliceReplaced", "A newer slice takes its place")
