"""What one dispatcher process sees of one cluster: real caches, fed by watches that may lag."""

import math
from contextlib import asynccontextmanager
from types import SimpleNamespace

from dispatcher.fleet.identity import Identity, IdentityVerifier, WrongCluster
from dispatcher.fleet.outage import Outage
from dispatcher.kube.cache import Cache
from dispatcher.kube.errors import Unreachable
from dispatcher.kube.meta import version_of
from dispatcher.kueue import api, mirroring, names
from dispatcher.kueue.status import KUEUE_FIELD_MANAGER
from tests.model.requests import Client
from tests.model.server import JOB, WORKLOAD, Fault
from tests.unit.controllers.workload.decision import objects

NO_OBJECTS = SimpleNamespace(cache={})


class Watch:
    """Delivers one event a step, so that it can fall behind on its own."""

    def __init__(self, view, kind):
        self.name = f"{view.process_name} {view.name} {kind} watch"
        self.cache = (
            Cache(keeps_status_managers=True)
            if kind == JOB
            else Cache(fields_managed_by=KUEUE_FIELD_MANAGER)
        )
        self._view = view
        self._kind = kind
        self._events = []
        self._delivered = 0

    def is_ready(self):
        return self._delivered < len(self._events) and self._view.is_fed

    def step(self):
        obj, deleted = self._events[self._delivered]
        self._delivered += 1
        if self._view.selects(obj):
            self.cache.observe(obj, deleted=deleted)
        return f"delivers version {version_of(obj)}"

    def relist(self, server):
        found, self._events = server.objects[self._kind], server.events[self._kind]
        self._delivered = len(self._events)
        listed = [found] if found and self._view.selects(found) else []
        self.cache.finish_listing(listed, str(server.revision))


class View:
    """Its steps are to connect and to notice a fault. In an outage the caches stay as they are.

    To the real observer and executor it is the fleet's `Worker`.
    """

    def __init__(self, process_name, server, resource, clock, on_health):
        self.name = server.name
        self.process_name = process_name
        self.server = server
        self.watches = {kind: Watch(self, kind) for kind in (WORKLOAD, JOB)}
        self.mirrors = self.watches[WORKLOAD]
        self.copies = {resource: self.watches[JOB]}
        self.capacity = dict.fromkeys((api.RESOURCE_FLAVORS, api.LOCAL_QUEUES), NO_OBJECTS)
        self.client = None
        self.is_settled = False
        self._clock = clock
        self._on_health = on_health
        self._recognizer = IdentityVerifier(server.name)
        self._recognizer.follow_annotation(
            {"metadata": {"annotations": {names.WORKER_UID: server.name}}}
        )
        self._noticed = None
        self._blind_since = clock()
        self._silent_since = math.inf

    @property
    def is_fed(self):
        return self.client is not None and self._noticed == self.server.fault

    @property
    def outage(self):
        if self.client:
            return None
        since = self._blind_since if self.is_settled else math.inf
        is_dead = self._noticed is Fault.DEAD
        return Outage("Outage", str(self._noticed), self._silent_since, is_dead, since)

    def cache(self, kind):
        return self.watches[kind].cache

    def get(self, kind):
        return next(iter(self.cache(kind).values()), None)

    def selects(self, obj):
        return self.server.name == "manager" or mirroring.has_origin(obj, objects.ORIGIN)

    def informer_of(self, resource):
        return self.watches[resource.kind]

    def copies_for(self, workload):
        return [(resource, copy) for resource in self.copies if (copy := self.get(JOB))]

    @asynccontextmanager
    async def requesting(self):
        if not self.client:
            raise Unreachable("there is no connection")
        yield self.client

    def is_ready(self):
        return not self.is_settled or self._noticed != self.server.fault

    def step(self):
        self._noticed, self.is_settled = self.server.fault, True
        self._silent_since = self._clock() if self._noticed is Fault.CUT_OFF else math.inf
        if server := self._connect():
            self.client = Client(server)
            for watch in self.watches.values():
                watch.relist(server)
        elif self.client:
            self.client, self._blind_since = None, self._clock()
        self._on_health(self.server.name)
        state = "is listed" if server else f"is out of sight ({self._noticed.value})"
        return f"{state} for {self.process_name}"

    def _connect(self):
        if self._noticed not in (None, Fault.SWAPPED):
            return None
        server = self.server.swapped_for if self._noticed else self.server
        try:
            self._recognizer.verify(Identity(server.name))
        except WrongCluster:
            return None
        return server
