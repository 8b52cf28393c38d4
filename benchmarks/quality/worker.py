"""A worker's Kueue, with one BestEffortFIFO ClusterQueue.

It tries a new mirror at once. Those that it has refused it tries again, oldest first, a second
after quota is freed. Its status is published a second after a change.
"""

from dataclasses import dataclass

from dispatcher.placement import MirrorState

ADMISSION_SECONDS = 0.03
BATCH_SECONDS = 1.0


@dataclass(eq=False)
class Workload:
    job: str
    cpu: int
    state: MirrorState = MirrorState.PENDING


class Worker:
    def __init__(self, name, quota, clock, *, on_verdict, on_status):
        self.name = name
        self.quota = quota
        self.used = 0
        self._clock = clock
        self._on_verdict = on_verdict
        self._on_status = on_status
        self._waiting = {}  # a set, in order of creation
        self._batched = set()

    def create(self, workload):
        self._waiting[workload] = None
        self._clock.after(ADMISSION_SECONDS, self._try, workload)
        self._batch(self._publish)

    def remove(self, workload):
        """It was deleted, or its job has finished."""
        self._waiting.pop(workload, None)
        if workload.state is MirrorState.ADMITTED:
            self.used -= workload.cpu
            self._batch(self._requeue)
        self._batch(self._publish)

    def cluster_queue(self):
        quota = {"name": "default", "resources": [{"name": "cpu", "nominalQuota": self.quota}]}
        usage = {"name": "default", "resources": [{"name": "cpu", "total": self.used}]}
        return {
            "metadata": {"name": "main"},
            "spec": {"resourceGroups": [{"coveredResources": ["cpu"], "flavors": [quota]}]},
            "status": {"flavorsReservation": [usage], "pendingWorkloads": len(self._waiting)},
        }

    def _try(self, workload):
        if workload not in self._waiting:
            return
        if self.used + workload.cpu <= self.quota:
            del self._waiting[workload]
            self.used += workload.cpu
            workload.state = MirrorState.ADMITTED
            self._batch(self._publish)
        elif workload.state is MirrorState.PENDING:
            workload.state = MirrorState.REFUSED
        else:
            return
        self._on_verdict(self, workload)

    def _requeue(self):
        for workload in list(self._waiting):
            self._try(workload)

    def _publish(self):
        self._on_status(self)

    def _batch(self, act):
        def run():
            self._batched.remove(act)
            act()

        if act not in self._batched:
            self._batched.add(act)
            self._clock.after(BATCH_SECONDS, run)
