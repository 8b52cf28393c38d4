"""What one dispatcher process sees of one server: real caches, fed by watches that may lag."""

import math

from dispatcher.kube.cache import Cache
from dispatcher.kube.meta import version_of
from dispatcher.kueue import mirroring
from tests.model.server import JOB, WORKLOAD
from tests.unit.decision import objects

KEYS = {WORKLOAD: objects.WORKLOAD, JOB: objects.JOB}


class Watch:
    """Delivers one event a step, so that it can fall behind on its own."""

    def __init__(self, view, kind):
        self.name = f"{view.name} {kind} watch"
        self.cache = Cache()
        self._view = view
        self._kind = kind
        self._events = view.server.events[kind]
        self._delivered = 0

    def is_ready(self):
        return self._delivered < len(self._events) and self._view.is_fed

    def step(self):
        obj, deleted = self._events[self._delivered]
        self._delivered += 1
        if self._view.selects(obj):
            self.cache.observe(obj, deleted=deleted)
        return f"delivers version {version_of(obj)}"

    def relist(self):
        server = self._view.server
        found = server.objects[self._kind]
        self._delivered = len(self._events)
        listed = [found] if found and self._view.selects(found) else []
        self.cache.finish_listing(listed, str(server.revision))


class View:
    """Its steps are to connect and to notice a cut. In an outage the caches stay as they are."""

    def __init__(self, process_name, server, clock, on_health):
        self.name = f"{process_name} {server.name}"
        self.server = server
        self.watches = {kind: Watch(self, kind) for kind in KEYS}
        self.is_settled = False
        self._clock = clock
        self._on_health = on_health
        self._blind_since = clock()

    @property
    def is_fed(self):
        return self._blind_since is None and not self.server.is_cut_off

    @property
    def unreachable_since(self):
        return self._blind_since if self.is_settled else math.inf

    def cache(self, kind):
        return self.watches[kind].cache

    def get(self, kind):
        return self.cache(kind).get(KEYS[kind])

    def selects(self, obj):
        return self.server.name == "manager" or mirroring.has_origin(obj, objects.ORIGIN)

    def is_ready(self):
        return not self.is_settled or self.server.is_cut_off == (self._blind_since is None)

    def step(self):
        if self.server.is_cut_off:
            self.lose_sight()
            return "is out of sight"
        self._blind_since, self.is_settled = None, True
        for watch in self.watches.values():
            watch.relist()
        self._on_health(self.server.name)
        return "is listed"

    def lose_sight(self):
        if self._blind_since is None:
            self._blind_since = self._clock()
        self.is_settled = True
        self._on_health(self.server.name)
