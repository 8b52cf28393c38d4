"""What the real observer and executor need of the manager, the fleet and the rest."""

from contextlib import nullcontext
from types import SimpleNamespace

from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.ownership import Ownership
from dispatcher.fleet.pods import FleetPods
from dispatcher.fleet.routes import QueueKind, QueueTarget, Route
from dispatcher.kueue import mirroring
from tests.model.caches import NO_OBJECTS
from tests.model.server import JOB, WORKLOAD
from tests.unit.controllers.workload.decision.objects import ORIGIN


class Manager:
    uid = "our manager"
    unlisted = ()
    flavors = priority_classes = workload_classes = NO_OBJECTS
    write_workload = ManagerCluster.write_workload

    def __init__(self, view, fences):
        self.client = view.client
        self.workloads = view.watches[WORKLOAD]
        self.jobs = view.copies
        self.fences = fences


class Fleet:
    def __init__(self, manager, views):
        self.workers = views
        self.index = SimpleNamespace(holders=self._holders)
        self.ownership = Ownership(manager)
        self.pods = FleetPods(self.is_ours, keeps_details=False)  # the model has no Pods
        for view in views.values():
            for watch in view.watches.values():
                watch.cache.changed.connect(
                    lambda old, new, view=view: self.ownership.note_change(view, old, new)
                )

    def is_ours(self, obj, cluster):
        is_marked_ours = self.ownership.is_ours(obj, self.workers[cluster])
        return mirroring.has_origin(obj, ORIGIN) and is_marked_ours

    @property
    def is_settled(self):
        return all(view.is_settled for view in self.workers.values())

    def outage(self, cluster, kind):
        return self.workers[cluster].outage

    def is_leaving(self, cluster):
        return False

    def _holders(self, workload):
        return [
            cluster
            for cluster, view in self.workers.items()
            if any(
                self.is_ours(obj, cluster) for kind in (WORKLOAD, JOB) if (obj := view.get(kind))
            )
        ]


class Routes:
    def __init__(self, world):
        self._world = world

    def of(self, check):
        return Route(self._world.candidates)

    def target_of(self, namespace, local_queue):
        return QueueTarget(QueueKind.OURS if local_queue else QueueKind.NONE)

    def closed_to(self, namespace, route):
        return self._world.fenced.fences.closed(namespace, route.clusters)

    def namespace_refusal(self, namespace):
        return None


class NoDependencies:
    @property
    def namespaces(self):
        return self

    async def check(self, *_):
        pass

    send_ahead = check

    def advice_if_missing(self, *_):
        return ""

    def sent_ahead(self, *_):
        return nullcontext()
