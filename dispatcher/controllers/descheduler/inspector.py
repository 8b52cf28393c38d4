"""Reads one worker's Pods, and finds the jobs that are stuck there.

No Pod is watched or kept. A worker on which all is well costs one request in each round.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from dispatcher.controllers.descheduler.stuck import StuckJob, confined_to, overdue, stuck_job
from dispatcher.controllers.workload.observer import Observer
from dispatcher.controllers.workload.retries import RetryState
from dispatcher.fleet.worker import Worker
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.meta import uid_of
from dispatcher.kube.owners import OwnedPods, pods_owned_by
from dispatcher.kube.resources import PODS, Json, ObjectKey
from dispatcher.kueue.mirroring import workload_of_copy

_UNSCHEDULED = Scope(fields="status.phase=Pending,spec.nodeName=")


@dataclass(frozen=True, slots=True)
class Inspector:
    observer: Observer
    worker: Worker
    client: Client
    threshold: float

    async def candidates(self) -> list[StuckJob]:
        """Only their unschedulable Pods have been read."""
        listed = (await self.client.list(PODS, _UNSCHEDULED)).items
        pods: dict[str, list[Json]] = defaultdict(list)
        for pod in overdue(listed, time.time() - self.threshold):
            pods[ObjectKey.of(pod).namespace].append(pod)
        found = []
        for namespace, keys in (_workloads_of(self._copies_in(pods)) if pods else {}).items():
            found += await self._stuck(namespace, keys, pods[namespace], are_all=False)
        return found

    async def recheck(self, candidates: Collection[StuckJob]) -> list[StuckJob]:
        """Those that are still stuck in the same attempt, as they are now and with all Pods."""
        attempts, found = {each.attempt for each in candidates}, []
        for namespace, keys in _workloads_of(each.placed.copy for each in candidates).items():
            pods = (await self.client.list(PODS, Scope(namespace))).items
            found += await self._stuck(namespace, keys, pods, are_all=True)
        return [each for each in found if each.attempt in attempts]

    def _copies_in(self, namespaces: Collection[str]) -> Iterator[Json]:
        """One at a time, and no others, as each must be unpacked."""
        for informer in self.worker.copies.values():
            yield from (informer.cache[k] for k in informer.cache if k.namespace in namespaces)

    async def _stuck(
        self, namespace: str, keys: Mapping[str, ObjectKey], pods: Sequence[Json], *, are_all: bool
    ) -> list[StuckJob]:
        by_copy = await pods_owned_by(self.client, namespace, keys, pods, are_all=are_all)
        # A pod group has many copies.
        by_workload: dict[ObjectKey, list[OwnedPods]] = defaultdict(list)
        for uid, owned in by_copy.items():
            if owned.pods:
                by_workload[keys[uid]].append(owned)
        found = []
        for key, parts in by_workload.items():
            owned = OwnedPods([pod for part in parts for pod in part.pods], parts[0].hidden)
            with confined_to(key):
                observed = self.observer.observe(key, RetryState(), lambda _: None)
                if stuck := stuck_job(observed, self.worker.name, owned, self.threshold):
                    found.append(stuck)
        return found


def _workloads_of(copies: Iterable[Json]) -> dict[str, dict[str, ObjectKey]]:
    """By namespace, and then by the copy's UID."""
    found: dict[str, dict[str, ObjectKey]] = defaultdict(dict)
    for copy in copies:
        if key := workload_of_copy(copy):
            found[key.namespace][uid_of(copy)] = key
    return found
