"""One dispatcher process. Like the real one, it decides only when an event or a timer says so."""

import math
from functools import partial

from dispatcher.controllers.queueing import QueueingController
from dispatcher.controllers.workload.decision.ended import decide_without_workload
from dispatcher.controllers.workload.decision.plan import AvoidWorker
from dispatcher.controllers.workload.decision.state import (
    Policy,
)
from dispatcher.controllers.workload.executor import Executor
from dispatcher.controllers.workload.observer import Observer
from dispatcher.controllers.workload.retries import RetryState
from dispatcher.controllers.workload.worker_executor import WorkerExecutor
from dispatcher.jobs.adapter import AdapterRegistry
from dispatcher.kube.errors import KubeError, Unreachable
from dispatcher.kube.meta import uid_of
from dispatcher.kueue import api
from tests.model.caches import View
from tests.model.kinds import BATCH_JOB
from tests.model.parts import Fleet, Manager, NoDependencies, Routes
from tests.model.server import JOB, WORKLOAD
from tests.unit.controllers.workload.decision import objects
from tests.unit.controllers.workload.decision.states import proposing

WORKER_LOST_TIMEOUT = 900
POLICY = Policy(objects.ORIGIN, {api.MULTIKUEUE}, WORKER_LOST_TIMEOUT)
RETRY_SECONDS = 5


class Process:
    def __init__(self, name, world):
        self.name = name
        self.world = world
        self.views = {
            server.name: View(name, server, world.kind.resource, world.clock, self._on_health)
            for server in (world.manager, *world.workers.values())
        }
        self.main, self.missing = Queue(self, "main"), MissingWorkloadQueue(self, "missing")
        self.worker_queues = {cluster: WorkerQueue(self, cluster) for cluster in world.workers}
        self.queues = [self.main, self.missing, *self.worker_queues.values()]
        self.placer = Placer(self)
        self.retries = RetryState()
        watches = [watch for view in self.views.values() for watch in view.watches.values()]
        self._manager = manager = self.views["manager"]
        manager.step()  # nothing runs before the manager's caches have synced
        self._parts, self._routes = Manager(manager, world.fenced.fences), Routes(world)
        self._fleet = Fleet(
            self._parts, {cluster: self.views[cluster] for cluster in world.workers}
        )
        adapters = AdapterRegistry([world.kind])
        self._observer = Observer(
            self._parts, self._fleet, self._routes, adapters, POLICY, clock=world.clock
        )
        self._observer.late_creates.begin_term(world.now)
        if world.kind is not BATCH_JOB:
            self.queues.append(QueueingQueue(self, self._observer))
        self.actors = [*self.views.values(), *watches, *self.queues, self.placer]
        for watch in watches:
            is_job = watch is manager.watches[JOB]
            watch.cache.changed.connect(self._on_job if is_job else self._on_change)

    def backing_off(self):
        return self.retries.backing_off(self.world.now)

    def usable_workers(self):
        closed = {*self.backing_off(), *self.world.outside_fence}
        return [c for c in self.world.candidates if c not in closed and not self.views[c].outage]

    def execute(self, observed, steps, on_done):
        """The real executor's coroutine."""

        async def no_objection(_):
            return None

        retries, clock = self.retries, self.world.clock
        shared = self._fleet, self._parts.fences, NoDependencies(), self._observer.late_creates
        on_worker = partial(WorkerExecutor, *shared, observed, retries, clock=clock)
        executor = Executor(self._parts, on_worker, observed, retries, no_objection, on_done, clock)
        return executor.run(steps)

    def observe(self):
        key = self.world.workload_key
        observed = self._observer.observe(key, self.retries, self.placer.proposal_for)
        # Objects have fixed timestamps, so no deadline that is measured from one ever passes.
        observed.unix_time = 0
        observed.has_alternative = bool(self.usable_workers())
        return observed

    def observe_without_workload(self):
        """None unless the job shows activity, and has no Workload."""
        found = self._manager.get(JOB)
        job = found and self._observer.active_job_without_workload(uid_of(found))
        return job and self._observer.observe_without_workload(job, self._routes.of(objects.CHECK))

    def _on_change(self, old, new):
        self.main.add()
        self._look_for_missing_workload()

    def _on_job(self, old, new):
        if self._manager.get(WORKLOAD):
            self.main.add()
        self._look_for_missing_workload()

    def _on_health(self, cluster):
        """A worker's return has the others tried afresh before anything is concluded from it."""
        if self.views[cluster].client:
            for view in self.views.values():
                if view.is_settled and view.is_ready():
                    view.step()
        self.main.add()
        self._look_for_missing_workload()

    def _look_for_missing_workload(self):
        if not self._manager.get(WORKLOAD):
            self.missing.add()


class Queue:
    """The work queue for a plan's steps. One step of the walk is a decision or a request."""

    def __init__(self, process, name):
        self.name = f"{process.name} {name}"
        self.request = None
        """The one that it is about to send."""
        self.wake_at = math.inf
        self._process = process
        self._world = process.world
        self._is_due = False
        self._running = None
        self._basis = None
        self._steps = []
        """Those that are left of the plan."""

    def add(self):
        self._is_due = True

    def is_ready(self):
        return self._is_due or self.request is not None or self.wake_at <= self._world.now

    def step(self):
        if not (request := self.request):
            return self._start()
        if request.server.fault or (request.verb == "create" and request.server.creates_time_out):
            return self.time_out()
        try:
            answer = self._world.land(request)
        except KubeError as error:
            self._resume(self._running.throw, error)
            return f"{request} fails: {error}"
        self._resume(self._running.send, answer)
        return str(request)

    def time_out(self):
        request = self.request
        self._resume(self._running.throw, Unreachable("no answer"))
        return f"{request} gets no answer"

    def _decide(self):
        """Returns the steps and their basis."""
        process = self._process
        observed = process.observe()
        plan, basis = self._world.decide(process, observed)
        process.retries.given_up = observed.lost_workers()
        process.placer.track(observed, plan)
        for cluster in plan.worker_actions:
            process.worker_queues[cluster].add()
        self.wake_at = min(plan.wake_at, process.retries.next_expiry(observed.now))
        return plan.steps, basis

    def _start(self):
        self._is_due, self.wake_at = False, math.inf
        steps, self._basis = self._decide()
        if not steps:
            return None
        self._steps = list(steps)
        self._running = self._process.execute(self._basis.observed, steps, self._on_done)
        self._resume(self._running.send, None)
        return f"decides on {', '.join(type(each).__name__ for each in steps)}"

    def _on_done(self, action):
        self._steps.pop(0)
        if isinstance(action, AvoidWorker):
            self._world.reach("a job backs off from a worker")
            if action.cluster not in self._basis.observed.excluded:
                self._process.main.add()

    def _resume(self, resume, value):
        self.request = None
        try:
            self.request = resume(value)
        except StopIteration:
            pass
        except KubeError:
            self.wake_at = min(self.wake_at, self._world.now + RETRY_SECONDS)
        else:
            request, world = self.request, self._world
            request.action, request.basis = self._steps[0], self._basis
            request.sent_at, request.has_rival = world.now, len(world.processes) > 1
            world.judge.on_send(request)


class WorkerQueue(Queue):
    def __init__(self, process, cluster):
        super().__init__(process, f"queue of {cluster}")
        self._cluster = cluster

    def _decide(self):
        plan, basis = self._world.decide(self._process, self._process.observe())
        return plan.worker_actions.get(self._cluster, ()), basis


class MissingWorkloadQueue(Queue):
    def _decide(self):
        if not (observed := self._process.observe_without_workload()):
            return (), None
        plan = decide_without_workload(observed, observed.job)
        self.wake_at = plan.wake_at
        return plan.steps, self._world.judge.basis_of(self._process, observed)


class QueueingQueue(Queue):
    """Runs the real controller that makes the job's Workload and frees its quota."""

    def __init__(self, process, observer):
        super().__init__(process, "queueing")
        self._controller = controller = QueueingController(self._world.kind, observer)
        controller.perform = partial(self._perform, controller.perform)
        for watch in process.views["manager"].watches.values():
            watch.cache.changed.connect(lambda old, new: self.add())
        self.add()

    def _start(self):
        self._is_due, self.wake_at = False, math.inf
        self._running = self._controller._reconcile(objects.JOB)
        self._resume(self._running.send, None)
        return self.request and f"decides on {type(self.request.action).__name__}"

    def _perform(self, perform, job, step):
        self._steps = [step]
        self._basis = self._world.judge.basis_of(self._process, self._process.observe())
        return perform(job, step)


class Placer:
    """Proposes some of the usable workers at random, whenever those or the attempt change."""

    def __init__(self, process):
        self.name = f"{process.name} placer"
        self._process = process
        self._waiting = None
        self._basis = None
        self._proposal = None

    def track(self, observed, plan):
        self._waiting = observed.workload if plan.awaits_placement else None

    def proposal_for(self, workload):
        is_for_it = workload and self._basis and self._basis[0] == _attempt(workload)
        return self._proposal if is_for_it else None

    def think_again(self):
        self._basis = self._basis and (self._basis[0], None)

    def is_ready(self):
        return self._waiting is not None and self._basis != self._current_basis()

    def step(self):
        self._basis = _, usable = self._current_basis()
        random = self._process.world.random
        chosen = random.sample(usable, random.randint(1, len(usable))) if usable else ()
        self._proposal = proposing(*chosen)
        self._process.main.add()
        return f"proposes {chosen}"

    def _current_basis(self):
        return _attempt(self._waiting), self._process.usable_workers()


def _attempt(workload):
    return workload.uid, objects.evictions_of(workload.json)
