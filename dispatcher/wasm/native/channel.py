"""Requests to one instance. A job is sent once in each cycle, and a cluster whenever it changes.

The JSON's keys are part of the ABI: add to them, but never change or remove one.
"""

from collections.abc import Mapping, Sequence

import orjson

from dispatcher.kube.resources import Json
from dispatcher.placement import Cluster, Flavor, Job, PodSet, Quota
from dispatcher.wasm.instance import Instance
from dispatcher.wasm.native.messages import GuestResponse, Hook, Tag, i64s, request, section, u32s
from dispatcher.wasm.plugin import visible_annotations

_LARGEST = 2**63 - 1
_MAX_SLOTS = 2048  # past this, numbering starts again, so that departed clusters are overwritten
_SMALLEST_BUFFER = 4096


class GuestChannel:
    def __init__(self, guest: Instance) -> None:
        self._guest = guest
        self._buffer = self._buffer_size = 0
        self._unsent: list[bytes] = []
        # A cluster has a view for each ClusterQueue. Giving each its own slot saves resending
        # them all whenever consecutive jobs use different queues.
        self._slots: dict[tuple[str, str], int] = {}
        self._occupants: dict[int, Cluster] = {}
        self._sent: dict[Cluster, int] = {}

    def set_job(self, job: Job, waited: float) -> None:
        self._unsent.append(section(Tag.JOB, job_document(job)))
        self._unsent.append(section(Tag.WAITED, i64s(_milliseconds(waited))))

    def call(self, hook: Hook, clusters: Sequence[Cluster], *sections: bytes) -> GuestResponse:
        candidates = section(Tag.CANDIDATES, u32s(*self._slots_of(clusters)))
        message = request(hook, [*self._unsent, candidates, *sections])
        self._unsent.clear()
        guest = self._guest
        if len(message) > self._buffer_size:
            self._buffer_size = max(len(message), _SMALLEST_BUFFER)
            self._buffer = guest.call("dispatcher_buffer", self._buffer_size)
        guest.write(self._buffer, message)
        response = guest.call("dispatcher_call")
        length = int.from_bytes(guest.read(response, 4), "little")
        return GuestResponse(guest.read(response + 4, length), len(clusters))

    def _slots_of(self, clusters: Sequence[Cluster]) -> list[int]:
        if len(self._slots) > _MAX_SLOTS:
            self._slots.clear()
            self._occupants.clear()
            self._sent.clear()
        sent = self._sent  # by identity: a cluster that changes is a new object
        return [sent[each] if each in sent else self._send(each) for each in clusters]

    def _send(self, cluster: Cluster) -> int:
        key = cluster.name, cluster.queue.name if cluster.queue else ""
        slot = self._slots.setdefault(key, len(self._slots))
        if stale := self._occupants.get(slot):
            del self._sent[stale]
        self._occupants[slot], self._sent[cluster] = cluster, slot
        self._unsent.append(section(Tag.CLUSTER, u32s(slot) + cluster_document(cluster)))
        return slot


def job_document(job: Job) -> bytes:
    return orjson.dumps(
        {
            "uid": job.uid,
            "namespace": job.namespace,
            "name": job.name,
            "kind": job.kind,
            "labels": dict(job.labels),
            "annotations": visible_annotations(job.annotations),
            "queue": job.queue,
            "priority": job.priority,
            "created": job.created,
            "createdAt": _milliseconds(job.created_at),
            "timeLimit": None if job.time_limit is None else _milliseconds(job.time_limit),
            "turn": job.turn,
            "requests": _amounts(job.requests),
            "podSets": [_pod_set(each) for each in job.pod_sets],
            "deviceClasses": sorted(job.device_classes),
            "failedOn": job.failed_on,
        }
    )


def cluster_document(cluster: Cluster) -> bytes:
    queue, classes = cluster.queue, cluster.device_classes
    return orjson.dumps(
        {
            "name": cluster.name,
            "labels": dict(cluster.labels),
            "annotations": visible_annotations(cluster.annotations),
            "taints": [
                {"key": t.key, "value": t.value, "effect": t.effect} for t in cluster.taints
            ],
            "deviceClasses": None if classes is None else sorted(classes),
            "backlog": cluster.backlog,
            "queue": queue and {"name": queue.name, "flavors": list(map(_flavor, queue.flavors))},
        }
    )


def _pod_set(pod_set: PodSet) -> Json:
    return {
        "name": pod_set.name,
        "count": pod_set.count,
        "requests": _amounts(pod_set.requests),
        "nodeSelector": pod_set.node_selector,
        "images": pod_set.images,
    }


def _flavor(flavor: Flavor) -> Json:
    return {
        "name": flavor.name,
        "nodeLabels": dict(flavor.node_labels),
        "quotas": {resource: _quota(quota) for resource, quota in flavor.quotas.items()},
    }


def _quota(quota: Quota) -> Json:
    return {
        "nominal": _int64(quota.nominal),
        "used": _int64(quota.used),
        "available": _int64(quota.available),
        "capacity": _int64(quota.capacity),
    }


def _amounts(amounts: Mapping[str, int]) -> Json:
    return {resource: _int64(amount) for resource, amount in amounts.items()}


def _milliseconds(seconds: float) -> int:
    return round(min(seconds * 1000, _LARGEST))


def _int64(amount: int) -> int:
    return max(-_LARGEST, min(amount, _LARGEST))
