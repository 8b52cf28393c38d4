"""The servers, and all who act on them."""

import math
from functools import partial
from itertools import count

from dispatcher.kube.errors import KubeError
from dispatcher.kueue.new_workload import workload_name
from tests.model.controllers import Controller, controllers_of, operator
from tests.model.depth import states_in
from tests.model.history import History
from tests.model.invariants import Judge
from tests.model.job_rules import is_running
from tests.model.kinds import BATCH_JOB, WITHOUT_SUSPEND, new_job
from tests.model.process import Process
from tests.model.server import JOB, Server, is_foreign
from tests.support.fences import FencedFleet
from tests.unit.controllers.workload.decision import objects


class World:
    def __init__(self, random, decide, *, kind, clusters, job_waits):
        self.random = random
        self.kind = kind
        """The job's adapter."""
        self._decide = decide
        self.job_waits = job_waits
        self.now = 0.0
        self.steps = 0
        self.stalled_until = {}
        new_server = partial(Server, has_status_subresource=kind is not WITHOUT_SUSPEND)
        self.manager = new_server("manager", self._on_change)
        self.workers = {name: new_server(name, self._on_change) for name in clusters}
        self.manager_has_operator = kind not in (BATCH_JOB, WITHOUT_SUSPEND)
        self.candidates = tuple(clusters)
        self.fenced = FencedFleet(**{name: name for name in clusters})
        """All processes hear of a fence at once."""
        self.outside_fence = set()
        self.history = History()
        self.judge = Judge(self)
        self.processes = []
        self.in_flight = []
        """Requests that have got no answer, and may land yet."""
        self.reached = set()
        servers = self.manager, *self.workers.values()
        self._controllers = [each for server in servers for each in controllers_of(server, kind)]
        self.actors = self._controllers
        self._process_numbers = count(1)
        self._landing = None
        self._writers = set()
        job = self.manager.create(JOB, new_job(kind, waits=job_waits))
        name = objects.WORKLOAD.name if kind is BATCH_JOB else workload_name(job)
        self.workload_key = objects.WORKLOAD._replace(name=name)

    def clock(self):
        return self.now

    @property
    def runs_on_manager(self):
        job = self.manager.job
        return self.manager_has_operator and job is not None and is_running(job)

    def workers_that_run_it(self):
        workers = self.workers.values()
        return [w for w in workers if w.job and not is_foreign(w.job) and is_running(w.job)]

    def install_operator_on_manager(self):
        self.manager_has_operator = True
        self._controllers = [*self._controllers, Controller(operator, self.manager)]
        self._use(self.processes)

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
