"""Nodes, and Pods bound to them, on a cluster of the sandbox; and our estimator for it.

Nodes belong to no namespace, so every estimator of that cluster sees them until the test ends.
"""

from contextlib import asynccontextmanager
from functools import partial

import anyio

from dispatcher.app.estimating import run_estimator
from dispatcher.estimator.server.worker import NODES
from dispatcher.kube.resources import PODS, Key
from dispatcher.sandbox.host import LOOPBACK
from dispatcher.sandbox.manifests import FOREVER, RUN_SECONDS
from dispatcher.sandbox.resources import new, resource_of
from dispatcher.settings.values import Address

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
    """Bound to the node named `on`. It runs until it is deleted, and then goes at once."""
    usual = {"containers": [container(requests)], "terminationGracePeriodSeconds": 0}
    made = new(PODS, name, namespace, spec={"nodeName": on, **usual, **spec})
    made["metadata"]["annotations"] = {RUN_SECONDS: FOREVER}
    return made


class Machines:
    def __init__(self, client):
        self._client = client
        self._made = {}

    async def add(self, *objects):
        for obj in objects:
            self._made[obj["kind"], Key.of(obj)] = await self._client.create(resource_of(obj), obj)
            if obj["kind"] == "Node":  # the server taints a new one as not ready
                await self.change(obj, {"spec": {"taints": obj["spec"]["taints"]}})

    async def change(self, obj, patch, subresource=""):
        await self._client.patch(resource_of(obj), Key.of(obj), patch, subresource=subresource)

    async def remove(self, *objects):
        for obj in objects:
            await self._client.delete(resource_of(obj), self._made.pop((obj["kind"], Key.of(obj))))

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

    `cluster` is whatever has an `endpoint`. The options are those of `run_estimator`.
    """
    run = partial(run_estimator, name, cluster.endpoint, Address(LOOPBACK, 0), **options)
    async with anyio.create_task_group() as tasks:
        yield await tasks.start(run)
        tasks.cancel_scope.cancel()
