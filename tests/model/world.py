"""The servers, and all who act on them."""

import math
from itertools import count

from dispatcher.kube.errors import KubeError
from dispatcher.kueue.api import QUEUE_NAME
from tests.model.controllers import controllers_of
from tests.model.depth import states_in
from tests.model.history import History
from tests.model.invariants import Judge
from tests.model.process import Process
from tests.model.server import JOB, Server
from tests.unit.controllers.workload.decision.objects import new_job, with_metadata


class World:
    def __init__(self, random, decide, *, clusters, job_waits):
        self.random = random
        self._decide = decide
        self.job_waits = job_waits
        self.now = 0.0
        self.steps = 0
        self.stalled_until = {}
        self.manager = Server("manager", self._on_change)
        self.workers = {name: Server(name, self._on_change) for name in clusters}
        self.candidates = tuple(clusters)
        self.history = History()
        self.judge = Judge(self)
        self.processes = []
        self.in_flight = []
        """Requests that have got no answer, and may land yet."""
        self.reached = set()
        servers = self.manager, *self.workers.values()
        self._controllers = [each for server in servers for each in controllers_of(server)]
        self.actors = self._controllers
        self._process_numbers = count(1)
        self._landing = None
        self._writers = set()
        self.manager.create(
            JOB, with_metadata(new_job(waits=job_waits), labels={QUEUE_NAME: "queue"})
        )

    def reach(self, state):
        """Notes that the walk got somewhere interesting."""
        self.reached.add(state)

    def start_process(self):
        self._use([*self.processes, Process(f"p{next(self._process_numbers)}", self)])

    def stop_process(self, process):
        self._use([each for each in self.processes if each is not process])

    def _use(self, processes):
        self.processes = processes
        self.actors = [*self._controllers, *(a for process in processes for a in process.actors)]

    def stall(self, actor, steps):
        self.stalled_until[actor] = self.steps + steps

    def ready_actors(self):
        stalled, now = self.stalled_until, self.steps
        return [each for each in self.actors if each.is_ready() and stalled.get(each, 0) <= now]

    @property
    def queues(self):
        return [queue for process in self.processes for queue in process.queues]

    @property
    def next_timer(self):
        return min((queue.wake_at for queue in self.queues), default=math.inf)

    def decide(self, process, observed):
        basis = self.judge.basis_of(process, observed)
        self.reached.update(states_in(basis))
        return self._decide(observed), basis

    def land(self, request):
        objection, revision = self.judge.objection_to(request), request.server.revision
        self._landing = request
        try:
            answer = request.effect()
        finally:
            self._landing = None
        if objection and request.server.revision != revision:
            raise objection
        return answer

    def land_unheard(self, request):
        try:
            self.land(request)
        except KubeError:
            return False
        return True

    def _on_change(self, server, kind, old, new):
        self.judge.on_change(server, kind, old, new, self._landing)
        if self._landing:
            self._writers.add(self._landing.basis.process)
            if sum(process.name in self._writers for process in self.processes) > 1:
                self.reach("both leaders write")
