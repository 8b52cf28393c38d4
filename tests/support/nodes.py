"""Nodes, and Pods bound to them, on a cluster of the sandbox; and our estimator for it.

Nodes belong to no namespace, so every estimator of that cluster sees them until the test ends.
"""

from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

import anyio

from dispatcher.estimator_server.run import run_estimator
from dispatcher.kube.client import Scope
from dispatcher.kube.resources import JOBS, NODES, PODS, ObjectKey
from dispatcher.sandbox.host import LOOPBACK
from dispatcher.sandbox.resources import new, resource_of
from dispatcher.settings.values import Address
from tests.support.waiting import eventually

GPU = "nvidia.com/gpu"


def node(name, allocatable=None, *, labels=None, taints=(), cordoned=False):
    """`allocatable` adds to, or overrides, 8 CPUs, 32Gi and 110 pods."""
    amounts = {"cpu": "8", "memory": "32Gi", "pods": "110", **(allocatable or {})}
    made = new(
        NODES,
        name,
        spec={"taints": list(taints), "unschedulable": cordoned},
        status={"capacity": amounts, "allocatable": amounts},
    )
    made["metadata"]["labels"] = {"kubernetes.io/hostname": name, **(labels or {})}
    return made


def container(requests=None, name="main", **fields):
    """Its limits are its requests, as extended resources and huge pages demand."""
    resources = {"requests": requests or {}, "limits": requests or {}}
    return {"name": name, "image": "none", "resources": resources, **fields}


def pod(name, namespace, on, requests=None, **spec):
    """Bound to the node named `on`. It stays until it is deleted, and then goes at once."""
    usual = {"containers": [container(requests)], "terminationGracePeriodSeconds": 0}
    return new(PODS, name, namespace, spec={"nodeName": on, **usual, **spec})


class Machines:
    def __init__(self, client):
        self._client = client
        self._made = {}

    async def add(self, *objects):
        for obj in objects:
            self._made[obj["kind"], ObjectKey.of(obj)] = await self._client.create(
                resource_of(obj), obj
            )
            if obj["kind"] == "Node":  # the server taints a new one as not ready
                await self.change(obj, {"spec": {"taints": obj["spec"]["taints"]}})

    async def change(self, obj, patch, subresource=""):
        await self._client.patch(
            resource_of(obj), ObjectKey.of(obj), patch, subresource=subresource
        )

    async def remove(self, *objects):
        for obj in objects:
            await self._client.delete(
                resource_of(obj), self._made.pop((obj["kind"], ObjectKey.of(obj)))
            )

    async def clear(self):
        await self.remove(*reversed(self._made.values()))


@asynccontextmanager
async def machines(cluster, *objects):
    """`await hold(machines(site.cluster, node("a"), pod("p", site.namespace, "a")))`"""
    made = Machines(cluster.client)
    try:
        await made.add(*objects)
        yield made
    finally:
        await made.clear()


@asynccontextmanager
async def estimator_of(cluster, name, **options):
    """Runs our server in this process, and gives its port on loopback once it has synced.

    `cluster` is whatever has a `rest_config`. The options are those of `run_estimator`.
    """
    run = partial(run_estimator, name, cluster.rest_config, Address(LOOPBACK, 0), **options)
    async with anyio.create_task_group() as tasks:
        yield await tasks.start(run)
        tasks.cancel_scope.cancel()


def pod_owner(resource, name, namespace, replicas):
    """A Deployment, StatefulSet or Job. Its Pods are gated, so only the test moves them along."""
    spec = {"containers": [container()], "schedulingGates": [{"name": "tests.example/held"}]}
    template = {"metadata": {"labels": {"app": name}}, "spec": spec}
    if resource == JOBS:
        spec["restartPolicy"] = "Never"
        return new(JOBS, name, namespace, spec={"parallelism": replicas, "template": template})
    counted = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}}
    if resource.kind == "StatefulSet":
        counted["podManagementPolicy"] = "Parallel"
    return new(resource, name, namespace, spec={**counted, "template": template})


async def leave_unschedulable(client, owner, *seconds):
    """Marks one of its Pods for each number, as having found no node for that long."""
    namespace, name = ObjectKey.of(owner)
    listing = await eventually(
        lambda: client.list(PODS, Scope(namespace, f"app={name}")),
        lambda found: len(found.items) >= len(seconds),
    )
    for stuck, age in zip(listing.items, seconds, strict=False):
        since = (datetime.now(UTC) - timedelta(seconds=age)).strftime("%Y-%m-%dT%H:%M:%SZ")
        refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        status = {"conditions": [{**refusal, "lastTransitionTime": since}]}
        await client.patch(PODS, ObjectKey.of(stuck), {"status": status}, subresource="status")
