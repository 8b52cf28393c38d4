"""One dispatcher process. Like the real one, it decides only when an event or a timer says so."""

import math

from dispatcher.controllers.workload.decision.job import Job
from dispatcher.controllers.workload.decision.remote import Copy, Remote
from dispatcher.controllers.workload.decision.situation import Policy, Proposal, Situation
from dispatcher.kube.errors import KubeError, Unreachable
from dispatcher.kube.meta import uid_of
from dispatcher.kube.resources import JOBS
from dispatcher.kueue import api
from dispatcher.kueue.claim import Claim
from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.workload import Workload
from dispatcher_adapters import BatchJob
from tests.model.caches import View
from tests.model.executor import Executor
from tests.model.server import JOB, WORKLOAD
from tests.unit.decision import objects

WORKER_LOST_TIMEOUT = 900
POLICY = Policy(objects.ORIGIN, {api.MULTIKUEUE}, WORKER_LOST_TIMEOUT)
ADAPTER = BatchJob()
SHUN_SECONDS = MESSAGE_SECONDS = RETRY_SECONDS = 5


class Process:
    def __init__(self, name, world):
        self.name = name
        self.world = world
        self.views = {
            server.name: View(name, server, lambda: world.now, self._on_health)
            for server in (world.manager, *world.workers.values())
        }
        self.main = Queue(self, None)
        self.errands = {cluster: Queue(self, cluster) for cluster in world.workers}
        self.queues = [self.main, *self.errands.values()]
        self.placer = Placer(self)
        watches = [watch for view in self.views.values() for watch in view.watches.values()]
        self.actors = [*self.views.values(), *watches, *self.queues, self.placer]
        self.shunned_until = {}
        self._quiet_until = -math.inf
        self._manager = manager = self.views["manager"]
        for watch in watches:
            is_job = watch is manager.watches[JOB]
            watch.cache.changed.connect(self._on_job if is_job else self._on_change)
        manager.step()  # nothing runs before the manager's caches have synced

    def shun(self, cluster, reason):
        self.world.reach("a worker is shunned")
        if cluster not in self.shunned():
            self.shunned_until[cluster] = self.world.now + SHUN_SECONDS
            self.main.add()

    def shunned(self):
        return {c: "shunned" for c, until in self.shunned_until.items() if until > self.world.now}

    def note_message(self):
        self._quiet_until = self.world.now + MESSAGE_SECONDS

    def observe(self):
        workload, remotes = self._workload(), self._remotes()
        return Situation(
            key=objects.WORKLOAD,
            now=self.world.now,
            policy=POLICY,
            workload=workload,
            check=workload.checks[0] if workload else None,
            has_adapter=workload is not None,
            job=self._job(workload, remotes),
            remotes=remotes,
            fleet_is_settled=all(view.is_settled for view in self.views.values()),
            candidates=self.world.candidates if workload else (),
            excluded=self.shunned(),
            proposal=self.placer.proposal_for(workload),
            quiet_until=self._quiet_until,
        )

    def _workload(self):
        found = self._manager.get(WORKLOAD)
        return Workload(found) if found else None

    def _job(self, workload, remotes):
        stamps = (Stamp.on(obj) for remote in remotes.values() for obj in remote.objects)
        uids = [workload.owner.uid] if workload else [each.job_uid for each in stamps if each]
        job = self._manager.get(JOB)
        return Job(ADAPTER, (job,)) if job and uid_of(job) in uids else None

    def _remotes(self):
        named, remotes = _named_clusters(self._workload()), {}
        for cluster in self.world.workers:
            view = self.views[cluster]
            mirror, copy = view.get(WORKLOAD), view.get(JOB)
            if mirror or copy or cluster in named:
                held = mirror and Workload(mirror), (Copy(JOBS, copy),) if copy else ()
                remotes[cluster] = Remote(cluster, *held, view.unreachable_since)
        return remotes

    def _on_change(self, old, new):
        self.main.add()

    def _on_job(self, old, new):
        if self._workload():
            self.main.add()

    def _on_health(self, cluster):
        workload, view = self._workload(), self.views[cluster]
        named = () if workload and workload.finish else _named_clusters(workload)
        if cluster in named or view.get(WORKLOAD) or view.get(JOB):
            self.main.add()


def _named_clusters(workload):
    if not workload:
        return ()
    claim = Claim.on(workload)
    return (*workload.nominations, workload.cluster_name, claim and claim.cluster)


class Queue:
    """The work queue for a plan's steps, or for the errands on one worker. A step is a request."""

    def __init__(self, process, cluster):
        self.name = f"{process.name} {f'errand on {cluster}' if cluster else 'main'}"
        self.request = None
        """The one that it is about to send."""
        self.wake_at = math.inf
        self._process = process
        self._world = process.world
        self._cluster = cluster
        self._is_due = False
        self._running = None

    def add(self):
        self._is_due = True

    def is_ready(self):
        return self._is_due or self.request is not None or self.wake_at <= self._world.now

    def step(self):
        if not (request := self.request):
            return self._decide()
        if request.server.is_cut_off:
            return self.time_out()
        try:
            answer = self._world.land(request)
        except KubeError as error:
            self._resume(self._running.throw, error)
            return f"{request} fails: {error}"
        self._resume(self._running.send, answer)
        return str(request)

    def time_out(self):
        """No answer comes, which puts that worker's watches in doubt too."""
        request = self.request
        if request.server.name != "manager":
            self._process.views[request.server.name].lose_sight()
        self._resume(self._running.throw, Unreachable())
        return f"{request} gets no answer"

    def _decide(self):
        process = self._process
        self._is_due, self.wake_at = False, math.inf
        situation = process.observe()
        plan, basis = self._world.decide(process, situation)
        if self._cluster:
            steps = plan.errands.get(self._cluster, ())
        else:
            steps = plan.steps
            process.placer.track(situation, plan)
            for cluster in plan.errands:
                process.errands[cluster].add()
            pardons = (until for until in process.shunned_until.values() if until > situation.now)
            self.wake_at = min((plan.wake_at, *pardons))
        self._running = Executor(process, basis).run(steps)
        self._resume(self._running.send, None)
        return steps and f"decides on {', '.join(type(each).__name__ for each in steps)}"

    def _resume(self, resume, value):
        self.request = None
        try:
            self.request = resume(value)
        except StopIteration:
            pass
        except KubeError:
            self.wake_at = min(self.wake_at, self._world.now + RETRY_SECONDS)


class Placer:
    """Proposes some of the usable workers at random, whenever those or the attempt change."""

    def __init__(self, process):
        self.name = f"{process.name} placer"
        self._process = process
        self._waiting = None
        self._basis = None
        self._proposal = None

    def track(self, situation, plan):
        self._waiting = situation.workload if plan.awaits_placement else None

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
        self._proposal = Proposal(tuple(chosen), f"Trying {len(chosen)}")
        self._process.main.add()
        return f"proposes {chosen}"

    def _current_basis(self):
        process, shunned = self._process, self._process.shunned()
        open_to_it = (each for each in process.world.candidates if each not in shunned)
        usable = [each for each in open_to_it if process.views[each].unreachable_since is None]
        return _attempt(self._waiting), usable


def _attempt(workload):
    return workload.uid, objects.evictions_of(workload.json)
