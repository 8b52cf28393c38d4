"""What the real executor needs of the manager, the fleet and the dependencies, over the views."""

from contextlib import nullcontext

from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.ownership import Ownership
from dispatcher.kube.resources import JOBS
from dispatcher.kueue import mirroring
from tests.model.server import JOB, WORKLOAD
from tests.unit.controllers.workload.decision.objects import ORIGIN


class Manager:
    uid = "our manager"
    write_workload = ManagerCluster.write_workload

    def __init__(self, view):
        self.client = view.client
        self.workloads = view.watches[WORKLOAD]
        self.jobs = {JOBS: view.watches[JOB]}


class Fleet:
    def __init__(self, manager, views):
        self.workers = views
        self.ownership = Ownership(manager)
        for view in views.values():
            for watch in view.watches.values():
                watch.cache.changed.connect(
                    lambda old, new, view=view: self.ownership.note_change(view, old, new)
                )

    def is_ours(self, obj, cluster):
        is_marked_ours = self.ownership.is_ours(obj, self.workers[cluster])
        return mirroring.has_origin(obj, ORIGIN) and is_marked_ours


class NoDependencies:
    async def check(self, *_):
        pass

    def sent_ahead(self, *_):
        return nullcontext()
