"""Records every version of every Job, Pod and Workload, straight from the API servers.

An informer would not do: it skips versions when it lists again. A watch here only ever resumes.
That fails if etcd has forgotten the version, and then the watcher owns up to a gap.
"""

import secrets
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import anyio

from dispatcher.kube.client import Scope
from dispatcher.kube.errors import Expired, KubeError, error_from
from dispatcher.kube.flowcontrol import all_of
from dispatcher.kube.meta import version_of
from dispatcher.kube.resources import JOBS, PODS
from dispatcher.kueue.api import QUEUE_NAME, WORKLOADS
from dispatcher.sandbox import manifests
from dispatcher.sandbox.resources import new
from tests.chaos.history import MANAGER, sighting_of
from tests.support.manifests import workload_for
from tests.support.waiting import eventually

_MARKER = "marker"
_WATCH_SECONDS = 24 * 3600
_RETRY_SECONDS = 0.2


class Watcher:
    def __init__(self, clients, namespace):
        self.sightings = []
        self.gaps = []
        self.ended = set()
        """The names of the jobs that have a result on the manager."""
        self._streams = [
            _Stream(self, cluster, client, resource, marker)
            for cluster, client in clients.items()
            for resource, marker in _markers(namespace).items()
        ]

    @classmethod
    @asynccontextmanager
    async def start(cls, clients, namespace):
        """`clients` are by cluster's name."""
        watcher = cls(clients, namespace)
        await all_of(each.list() for each in watcher._streams)
        async with anyio.create_task_group() as tasks:
            for stream in watcher._streams:
                tasks.start_soon(stream.follow)
            await watcher.catch_up()
            yield watcher
            await all_of(each.remove_marker() for each in watcher._streams)
            tasks.cancel_scope.cancel()

    @property
    def version(self):
        """The newest that it has seen on any cluster."""
        return max(stream.version for stream in self._streams)

    async def catch_up(self, cluster=None):
        """Returns once all that has happened is on record, and each watch can resume from now."""
        streams = [each for each in self._streams if cluster in (None, each.cluster)]
        await all_of(each.catch_up() for each in streams)

    async def objects_on_workers(self):
        return [
            f"{stream.resource.kind} {obj['metadata']['name']} on {stream.cluster}"
            for stream in self._streams
            if stream.cluster != MANAGER
            for obj in (await stream.client.list(stream.resource, stream.scope)).items
            if obj["metadata"]["name"] != _MARKER
        ]

    def record(self, obj, cluster, *, gone=False):
        time = f"{datetime.now(UTC):%H:%M:%S.%f}"[:-3]
        if sighting := sighting_of(obj, cluster, gone=gone, time=time):
            self.sightings.append(sighting)
            if cluster == MANAGER and sighting.result:
                self.ended.add(sighting.job)


class _Stream:
    """One resource on one cluster."""

    def __init__(self, watcher, cluster, client, resource, marker):
        self.cluster = cluster
        self.client = client
        self.resource = resource
        self.scope = Scope(marker["metadata"]["namespace"])
        self.version = 0
        self._watcher = watcher
        self._marker = marker
        self._written = None

    async def list(self):
        items, version = await self.client.list(self.resource, self.scope)
        for obj in items:
            self._watcher.record(obj, self.cluster)
        self.version = int(version)

    async def follow(self):
        while True:
            try:
                await self._resume()
            except KubeError:
                await anyio.sleep(_RETRY_SECONDS)

    async def catch_up(self):
        """A quiet watch says nothing of how far it has come, so this gives it an event."""
        metadata = self._marker["metadata"] | {"annotations": {"nonce": secrets.token_hex(4)}}
        marker = self._marker | {"metadata": metadata}
        self._written = await self.client.apply(self.resource, marker, manager="chaos")
        version = int(version_of(self._written))
        await eventually(lambda: self.version >= version)

    async def remove_marker(self):
        if self._written:
            await self.client.delete(self.resource, self._written)

    async def _resume(self):
        since = str(self.version)
        watch = self.client.watch(self.resource, self.scope, since=since, seconds=_WATCH_SECONDS)
        try:
            async with watch as events:
                async for event in events:
                    self._take(event["type"], event["object"])
        except Expired:
            last = self.version
            await self.list()
            gap = f"{self.resource} on {self.cluster}, from version {last} to {self.version}"
            self._watcher.gaps.append(gap)

    def _take(self, change, obj):
        if change == "ERROR":
            raise error_from(obj)
        if change != "BOOKMARK":
            self._watcher.record(obj, self.cluster, gone=change == "DELETED")
        self.version = int(version_of(obj))


def _markers(namespace):
    """An object of each kind that no controller will start."""
    job = manifests.job(_MARKER, namespace, _MARKER, managed_by=None)
    workload = workload_for(job, _MARKER)
    workload["spec"]["active"] = False
    del job["metadata"]["labels"][QUEUE_NAME]
    job["spec"]["suspend"] = True
    gated = job["spec"]["template"]["spec"] | {"schedulingGates": [{"name": _MARKER}]}
    return {JOBS: job, WORKLOADS: workload, PODS: new(PODS, _MARKER, namespace, spec=gated)}
