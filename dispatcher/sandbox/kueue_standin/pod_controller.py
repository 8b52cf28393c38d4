"""Gives each queued Pod or pod group a Workload, and lifts Kueue's gates once that is admitted.

A gate cannot be put back, so to stop a Pod is to delete it.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dispatcher.kube.cache import Index
from dispatcher.kube.meta import (
    annotations_of,
    is_terminating,
    labels_of,
    owners_of,
    true_condition,
)
from dispatcher.kube.resources import PODS, Json, ObjectKey
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import api
from dispatcher.sandbox.kueue_standin import names, pairing, pods, progress, status
from dispatcher.sandbox.kueue_standin.store import Store
from dispatcher.sandbox.kueue_standin.templates import TemplateConflict


class AdmissionUnit(NamedTuple):
    """What is admitted as one: a lone Pod, or a group, which is named as its Workload is."""

    key: ObjectKey
    is_group: bool


class PodController:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._members = Index(store[PODS], _unit_of_pod)
        self._by_prebuilt_workload = Index(store[PODS], _prebuilt_workload_of)
        self._workloads = Index(store.workloads, _unit_of_workload)
        self._queue = WorkQueue("pods", self._reconcile)
        self.run = self._queue.run
        store.watch(PODS, _unit_of_pod, self._queue.add)
        store.watch(api.WORKLOADS, self._units_of, self._queue.add)

    def _units_of(self, workload: Json) -> Iterable[AdmissionUnit]:
        yield from _unit_of_workload(workload)
        for pod in self._by_prebuilt_workload[ObjectKey.of(workload)]:
            yield from _unit_of_pod(pod)

    async def _reconcile(self, unit: AdmissionUnit) -> None:
        members = self._members[unit]
        if not unit.is_group:
            await self._reconcile_lone(unit, members[0] if members else None)
        elif not members:
            for workload in filter(owners_of, self._workloads[unit]):
                await self._reconcile_empty_group(workload)
        elif pairing.prebuilt_name_of(members[0]):
            await self._reconcile_prebuilt_group(members, self._store.workloads.get(unit.key))
        elif workloads := self._workloads[unit]:
            await self._reconcile_group(members, workloads[0])
        else:
            await self._form_group(unit.key.name, members)

    async def _reconcile_lone(self, unit: AdmissionUnit, pod: Json | None) -> None:
        store, own = self._store, None
        for workload in self._workloads[unit]:
            if pod and not is_terminating(pod) and pairing.is_owned_by(pod, workload):
                own = workload
            elif status.has(workload, "Finished") or is_terminating(workload):
                await store.remove_finalizer(workload)
            else:
                await store.apply_status(status.finished(workload, "OwnerNotFound", "No Pod"))
        if not pod:
            return
        if is_terminating(pod):
            await store.remove_finalizer(pod)
        elif not own:
            if api.QUEUE_NAME in labels_of(pod):  # Kueue ignores any other
                await self._find_workload(pod)
        elif pairing.prebuilt_name_of(pod) and not pairing.in_sync(
            pod, [pods.as_pod_set(pod)], own
        ):
            await self._resolve_mismatch([pod], own)
        else:
            await self._follow([pod], own)

    async def _find_workload(self, pod: Json) -> None:
        store = self._store
        prebuilt = next(iter(_prebuilt_workload_of(pod)), None)
        unowned = store.workloads.get(prebuilt) if prebuilt else None
        if unowned and not pairing.controller_of(unowned):
            await store.update(api.WORKLOADS, pairing.adopted(unowned, pod))
        elif prebuilt or not pods.is_waiting(pod) or pods.has_ended(pod):
            await self._handle_missing_workload([pod])
        else:
            workload = pairing.new_workload(pod, [pods.as_pod_set(pod)], store)
            await store.create(api.WORKLOADS, workload)

    async def _form_group(self, name: str, members: Sequence[Json]) -> None:
        await self._remove_finalizers(filter(pods.needs_replacement, members))
        if pods.outcome_of(members) or all(map(pods.is_started, members)):
            await self._handle_missing_workload(members)
        elif (pod_sets := pods.pod_sets_of_group(members)) and not any(
            map(pods.is_running, members)
        ):
            workload = pairing.unowned_workload(name, members[0], pod_sets, self._store)
            marked = pairing.with_metadata(workload, annotations={names.IS_GROUP_WORKLOAD: "true"})
            await self._store.create(api.WORKLOADS, pairing.with_owners(marked, *members))

    async def _reconcile_group(self, members: Sequence[Json], workload: Json) -> None:
        roles = {each["name"] for each in workload["spec"]["podSets"]}
        surplus = pods.surplus_of(members, workload)
        kept = [pod for pod in members if pods.role_of(pod) in roles and pod not in surplus]
        if not kept:
            await self._store.remove_finalizer(workload)
            await self._store.delete(workload)
        elif not await self._add_owners(kept, workload):  # first, or it is collected as garbage
            await self._remove_finalizers(surplus)
            await self._delete(pod for pod in surplus if not pods.needs_replacement(pod))
            await self._follow(kept, workload)

    async def _reconcile_prebuilt_group(
        self, members: Sequence[Json], workload: Json | None
    ) -> None:
        """Kueue looks for neither surplus nor replaced members here."""
        if not workload or pairing.controller_of(workload):
            await self._handle_missing_workload(members)
        elif await self._add_owners(members, workload):
            return
        elif status.has(workload, "Finished") or pods.fit_in(members, workload):
            await self._follow(members, workload)
        else:
            await self._resolve_mismatch(members, workload)

    async def _add_owners(self, members: Sequence[Json], workload: Json) -> bool:
        """True if some were missing."""
        if missing := [pod for pod in members if not pairing.is_owned_by(pod, workload)]:
            await self._store.update(api.WORKLOADS, pairing.with_owners(workload, *missing))
        return bool(missing)

    async def _follow(self, members: Sequence[Json], workload: Json) -> None:
        store = self._store
        if status.has(workload, "Finished"):
            await self._remove_finalizers(members)
            await store.remove_finalizer(workload)
        elif is_terminating(workload):
            await self._remove_finalizers(members)
            await self._delete(members)
            await store.remove_finalizer(workload)
        elif outcome := pods.outcome_of(members):
            await store.apply_status(status.finished(workload, *outcome))
        elif edits := pairing.edits_for(members[0], workload, store):
            await store.update(api.WORKLOADS, {**workload, "spec": workload["spec"] | edits})
        elif await progress.report(
            store, workload, pods.reclaimable_of(members), pods.are_ready(members)
        ):
            return
        elif status.has(workload, "Evicted"):
            await self._delete(filter(pods.is_started, members))
            await self._release(members, workload)
        elif status.has(workload, "Admitted"):
            await self._start(members, workload)
        elif all(map(pods.is_started, members)):
            await self._delete(members)

    async def _start(self, members: Sequence[Json], workload: Json) -> None:
        infos = pairing.pod_set_infos_of(workload, self._store)
        try:
            for pod in members:
                if pods.is_waiting(pod) and not is_terminating(pod):
                    await self._store.update(PODS, pods.as_admitted(pod, infos))
        except TemplateConflict as conflict:
            await self._store.apply_status(pairing.failed_to_start(workload, conflict))

    async def _release(self, members: Sequence[Json], workload: Json) -> None:
        """Gives an evicted Workload's quota up. Only a group waits for its Pods to stop."""
        eviction, is_group = true_condition(workload, "Evicted"), _is_of_group(workload)
        busy = is_group and any(map(pods.is_running, members))
        if eviction and status.has(workload, "QuotaReserved") and not busy:
            await self._store.apply_status(status.released(workload, eviction, requeues=is_group))

    async def _reconcile_empty_group(self, workload: Json) -> None:
        """Kueue would wait for new members, but no operator here makes a LeaderWorkerSet's."""
        if api.IN_USE_FINALIZER in workload["metadata"].get("finalizers", ()):
            await self._store.remove_finalizer(workload)
        else:
            await self._release([], workload)

    async def _resolve_mismatch(self, members: Sequence[Json], workload: Json) -> None:
        if not status.has(workload, "Finished"):
            await self._store.apply_status(pairing.out_of_sync(workload))
        await self._handle_missing_workload(members)

    async def _handle_missing_workload(self, members: Sequence[Json]) -> None:
        if pods.outcome_of(members):
            await self._remove_finalizers(members)
        else:
            await self._delete(filter(pods.is_started, members))

    async def _remove_finalizers(self, members: Iterable[Json]) -> None:
        for pod in members:
            await self._store.remove_finalizer(pod)

    async def _delete(self, members: Iterable[Json]) -> None:
        for pod in members:
            if not is_terminating(pod):
                await self._store.delete(pod)


def _is_managed(pod: Json) -> bool:
    return labels_of(pod).get(names.MANAGED) == "true"


def _is_of_group(workload: Json) -> bool:
    return annotations_of(workload).get(names.IS_GROUP_WORKLOAD) == "true"


def _unit_of_pod(pod: Json) -> Iterable[AdmissionUnit]:
    if _is_managed(pod):
        key, group = ObjectKey.of(pod), pods.group_of(pod)
        yield AdmissionUnit(ObjectKey(key.namespace, group or key.name), is_group=bool(group))


def _unit_of_workload(workload: Json) -> Iterable[AdmissionUnit]:
    if _is_of_group(workload):
        yield AdmissionUnit(ObjectKey.of(workload), is_group=True)
    elif owner := pairing.controller_of(workload, PODS):
        yield AdmissionUnit(
            ObjectKey(workload["metadata"]["namespace"], owner["name"]), is_group=False
        )


def _prebuilt_workload_of(pod: Json) -> Iterable[ObjectKey]:
    if _is_managed(pod) and (name := pairing.prebuilt_name_of(pod)):
        yield ObjectKey(pod["metadata"]["namespace"], name)
