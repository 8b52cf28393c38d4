"""Stock MultiKueue, as far as starting a job goes. The dispatcher takes over at any point."""

from dispatcher.kube.meta import status_of, uid_of
from dispatcher.kueue.mirroring import copy_of, mirror_of
from dispatcher.kueue.workload import Workload
from dispatcher_adapters import BatchJob
from tests.model.job_rules import is_active
from tests.model.server import JOB, WORKLOAD
from tests.unit.controllers.workload.decision import objects as edit


class Stock:
    name = "stock"

    def __init__(self, world):
        self._manager = world.manager
        self._workers = list(world.workers.values())

    def step(self):
        found = self._manager.workload
        workload = Workload(found) if found else None
        if not (workload and workload.has_quota):
            return None
        if not (workload.nominations or workload.cluster_name):
            self._manager.update(WORKLOAD, edit.nominated(found, *(w.name for w in self._workers)))
            return "nominates all"
        for worker in self._workers:
            if worker.workload and Workload(worker.workload).is_admitted:
                return self._run_on(worker, workload)
        for worker in self._workers:
            if not worker.workload:
                mirror = mirror_of(workload, worker.name, edit.ORIGIN)
                worker.create(WORKLOAD, edit.as_stock_makes_it(mirror))
                return f"creates a mirror on {worker.name}"
        return None

    def _run_on(self, winner, workload):
        job = self._manager.job
        for loser in self._workers:
            if loser is not winner and loser.workload:
                loser.delete(WORKLOAD, loser.workload)
                return f"deletes the mirror on {loser.name}"
        if not winner.job:
            copy = copy_of(BatchJob().copy_of(job), uid_of(job), workload, winner.name, edit.ORIGIN)
            winner.create(JOB, edit.as_stock_makes_it(copy))
            return f"creates the copy on {winner.name}"
        if not workload.cluster_name:
            self._manager.update(WORKLOAD, edit.committed(workload.json, winner.name))
            return "commits"
        if is_active(winner.job) and not (job["spec"]["suspend"] or is_active(job)):
            self._manager.update(JOB, {**job, "status": status_of(winner.job)})
            return "copies the status"
        return None
