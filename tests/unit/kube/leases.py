"""One Lease in memory, behind links that can be slow, hang or fail."""

import asyncio
from contextlib import asynccontextmanager

import anyio

from dispatcher.kube.errors import AlreadyExists, Conflict, NotFound, Unreachable
from dispatcher.kube.meta import version_of
from dispatcher.kube.watch import WatchSchedule


class Store:
    def __init__(self):
        self.lease = None
        self.history = []  # the nth event has version n
        self.written_at = None
        self.changed = asyncio.Event()

    @property
    def spec(self):
        return self.lease["spec"]

    def put(self, lease):
        version = str(len(self.history) + 1)
        uid = self.lease["metadata"]["uid"] if self.lease else f"uid-{version}"
        metadata = lease["metadata"] | {"uid": uid, "resourceVersion": version}
        self.lease = lease | {"metadata": metadata}
        self.written_at = anyio.current_time()
        self._announce("MODIFIED", self.lease)
        return self.lease

    def delete(self):
        metadata = self.lease["metadata"] | {"resourceVersion": str(len(self.history) + 1)}
        self._announce("DELETED", self.lease | {"metadata": metadata})
        self.lease = None

    def _announce(self, kind, lease):
        self.history.append({"type": kind, "object": lease})
        self.changed.set()
        self.changed = asyncio.Event()


class Link:
    """The part of `Client` that an election uses."""

    def __init__(self, store):
        self._store = store
        self.state = "up"  # or "down", or "hung"
        self.watching = True
        self.answer_delay = 0
        self.watch_schedule = WatchSchedule()

    async def _reach(self):
        await asyncio.sleep(0)
        if self.state == "down":
            raise Unreachable("down")
        if self.state == "hung":
            await asyncio.Event().wait()

    async def find(self, *_):
        await self._reach()
        return self._store.lease

    async def get(self, *_):
        if lease := await self.find():
            return lease
        raise NotFound(404, "absent")

    async def list_pages(self, _resource, _scope, begin, take, **_):
        begin()
        lease = await self.find()
        take([lease] if lease else [])
        return str(len(self._store.history))

    async def create(self, _, lease):
        if await self.find():
            raise AlreadyExists(409, "taken")
        return await asyncio.sleep(self.answer_delay, self._store.put(lease))

    async def update(self, _, lease):
        if version_of(await self.get()) != version_of(lease):
            raise Conflict(409, "changed")
        return await asyncio.sleep(self.answer_delay, self._store.put(lease))

    @asynccontextmanager
    async def watch(self, *_, since, **__):
        await self._reach()
        yield Events(self, self._store, int(since))


class Events:
    def __init__(self, link, store, seen):
        self._link, self._store, self._seen = link, store, seen

    def __aiter__(self):
        return self

    async def __anext__(self):
        while not self._can_deliver():
            await self._store.changed.wait()
        self._seen += 1
        return self._store.history[self._seen - 1]

    def _can_deliver(self):
        connected = self._link.state == "up" and self._link.watching
        return connected and self._seen < len(self._store.history)
