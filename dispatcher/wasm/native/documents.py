"""A job and a cluster as JSON. Keys are kept for good: add, but never change or remove."""

from collections.abc import Mapping

import orjson

from dispatcher.kube.resources import Json
from dispatcher.placement import Cluster, Flavor, Job, PodSet, Quota
from dispatcher.wasm.annotations import visible

_LARGEST = 2**63 - 1


def job_document(job: Job) -> bytes:
    return orjson.dumps(
        {
            "uid": job.uid,
            "namespace": job.namespace,
            "name": job.name,
            "kind": job.kind,
            "labels": dict(job.labels),
            "annotations": visible(job.annotations),
            "queue": job.queue,
            "priority": job.priority,
            "created": job.created,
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
            "annotations": visible(cluster.annotations),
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


def _int64(amount: int) -> int:
    return max(-_LARGEST, min(amount, _LARGEST))
