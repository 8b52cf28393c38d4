"""Plays the workload controller's part between the production Scheduler and model workers.

The steps are the controller's: nominate, mirror, claim, copy, commit. Each is a request that takes
time, and the Scheduler learns of a worker only through watches. Nothing here knows the strategy.
"""

import random
from dataclasses import dataclass, field

from benchmarks.quality.clock import Clock
from benchmarks.quality.trace import Arrival
from benchmarks.quality.worker import Worker, Workload
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api
from dispatcher.placement import (
    ClusterFacts,
    Job,
    Mirror,
    MirrorState,
    PluginRegistry,
    PodSet,
    Request,
    Scheduler,
    build_handles,
)
from dispatcher.settings.placement import PlacementSettings

REQUEST_SECONDS = (0.01, 0.05)  # drawn evenly, so no worker always wins a race
WATCH_SECONDS = 0.01
_NAMESPACE, _QUEUE = "team", "main"


@dataclass(frozen=True)
class Outcome:
    waits: list[float]
    """For each job, the seconds from its arrival to its start."""
    utilisation: float
    """The share of the fleet's quota that ran jobs, up to the last arrival."""
    worker_requests: int
    """To start the jobs and to remove their other mirrors."""


@dataclass(eq=False)
class _Dispatch:
    """What the controller knows of one job. Workers go by name."""

    job: Job
    arrival: Arrival
    nominations: tuple[str, ...] = ()
    mirrors: dict[str, Workload] = field(default_factory=dict)
    seen: dict[str, MirrorState] = field(default_factory=dict)
    requests_out: set[str] = field(default_factory=set)
    is_writing: bool = False
    claimed: str | None = None
    started: float | None = None


def simulate(trace, quotas, profile, seed):
    """`profile` is as in the configuration's `placement.profiles`."""
    return _Simulation(trace, quotas, profile, seed).run()


class _Simulation:
    def __init__(self, trace, quotas, profile, seed):
        placement = PlacementSettings.model_validate({"profiles": [profile]})
        self._scheduler = Scheduler(build_handles(placement, PluginRegistry()))
        self._clock = Clock()
        self._chance = random.Random(seed)
        self._workers = {name: self._join(name, quota) for name, quota in quotas.items()}
        self._worker_requests = 0
        self._dispatches = {}
        for number, arrival in enumerate(trace):
            dispatch = _Dispatch(_job(f"job-{number}", arrival.cpu), arrival)
            self._dispatches[dispatch.job.name] = dispatch
            self._clock.after(arrival.at, self._reconcile, dispatch)

    def run(self):
        clock, scheduler = self._clock, self._scheduler
        while True:
            while proposal := scheduler.next_proposal(clock.now):
                self._reconcile(self._dispatches[proposal.key.name])
            due, event = scheduler.next_due(), clock.next_time
            if due is not None and (event is None or due < event):
                clock.now = max(clock.now, due)
            elif event is not None:
                clock.step()
            else:
                return self._outcome()

    def _join(self, name, quota):
        worker = Worker(
            name, quota, self._clock, on_verdict=self._send_verdict, on_status=self._send_status
        )
        metadata = {"namespace": _NAMESPACE, "name": _QUEUE}
        local_queue = {"metadata": metadata, "spec": {"clusterQueue": _QUEUE}}
        self._scheduler.set_cluster(name, ClusterFacts())
        self._scheduler.set_objects(name, api.LOCAL_QUEUES, [local_queue])
        self._scheduler.set_objects(name, api.CLUSTER_QUEUES, [worker.cluster_queue()])
        return worker

    def _reconcile(self, dispatch):
        if not dispatch.claimed:
            self._place(dispatch)
        wanted = (dispatch.claimed,) if dispatch.claimed else dispatch.nominations
        for name in self._workers:
            if name in dispatch.requests_out or (name in wanted) == (name in dispatch.mirrors):
                continue
            dispatch.requests_out.add(name)
            dispatch.seen.pop(name, None)  # a mirror that is being deleted must not win
            self._ask_worker(self._create if name in wanted else self._delete, dispatch, name)

    def _place(self, dispatch):
        now, scheduler = self._clock.now, self._scheduler
        states = {n: dispatch.seen.get(n, MirrorState.ABSENT) for n in dispatch.nominations}
        stored = {name: Mirror(state) for name, state in states.items()}
        request = Request(job=dispatch.job, clusters=tuple(self._workers), nominations=stored)
        scheduler.submit(request, now)
        if dispatch.is_writing:
            return
        winner = next((n for n in states if states[n] is MirrorState.ADMITTED), None)
        if winner and not scheduler.pre_bind(request, winner, now):
            dispatch.is_writing = True
            self._ask(self._claim, dispatch, winner)
        elif (decided := scheduler.proposal_for(dispatch.job.key)) and (
            set(decided.nominations) != set(dispatch.nominations)
        ):
            dispatch.is_writing = True
            self._ask(self._nominate, dispatch, decided.nominations)

    def _ask(self, effect, *arguments):
        self._clock.after(self._chance.uniform(*REQUEST_SECONDS), effect, *arguments)

    def _ask_worker(self, effect, dispatch, name):
        self._worker_requests += 1
        self._ask(effect, dispatch, name)

    def _nominate(self, dispatch, names):
        dispatch.nominations, dispatch.is_writing = names, False
        self._reconcile(dispatch)

    def _create(self, dispatch, name):
        mirror = dispatch.mirrors[name] = Workload(dispatch.job.name, dispatch.arrival.cpu)
        dispatch.seen[name] = mirror.state
        self._workers[name].create(mirror)
        dispatch.requests_out.remove(name)
        self._reconcile(dispatch)

    def _delete(self, dispatch, name):
        self._workers[name].remove(dispatch.mirrors.pop(name))
        dispatch.requests_out.remove(name)
        self._reconcile(dispatch)

    def _claim(self, dispatch, name):
        dispatch.claimed = name
        self._ask_worker(self._start, dispatch, name)
        self._reconcile(dispatch)

    def _start(self, dispatch, name):
        dispatch.started = self._clock.now
        self._ask(self._commit, dispatch)
        self._clock.after(dispatch.arrival.seconds, self._finish, dispatch)

    def _commit(self, dispatch):
        self._scheduler.bound(dispatch.job.key, dispatch.claimed, {}, self._clock.now)

    def _finish(self, dispatch):
        self._workers[dispatch.claimed].remove(dispatch.mirrors[dispatch.claimed])
        self._ask(self._scheduler.withdraw, dispatch.job.key)

    def _send_verdict(self, worker, mirror):
        self._clock.after(WATCH_SECONDS, self._see, worker.name, mirror, mirror.state)

    def _see(self, name, mirror, state):
        dispatch = self._dispatches[mirror.job]
        if name in dispatch.seen and dispatch.mirrors[name] is mirror:
            dispatch.seen[name] = state
            self._reconcile(dispatch)

    def _send_status(self, worker):
        change = worker.name, api.CLUSTER_QUEUES, ObjectKey("", _QUEUE), worker.cluster_queue()
        self._clock.after(WATCH_SECONDS, self._scheduler.set_object, *change)

    def _outcome(self):
        dispatches = self._dispatches.values()
        if stuck := [each.job.name for each in dispatches if each.started is None]:
            raise RuntimeError(f"{len(stuck)} jobs never started, such as {stuck[0]}")
        end = max(each.arrival.at for each in dispatches)
        work = sum(
            each.arrival.cpu * min(each.arrival.seconds, max(end - each.started, 0))
            for each in dispatches
        )
        return Outcome(
            waits=[each.started - each.arrival.at for each in dispatches],
            utilisation=work / (end * sum(each.quota for each in self._workers.values())),
            worker_requests=self._worker_requests,
        )


def _job(name, cpu):
    container = {"name": "main", "resources": {"requests": {"cpu": cpu}}}
    pod_set = PodSet("main", 1, {"spec": {"containers": [container]}})
    return Job(
        key=ObjectKey(_NAMESPACE, name), uid=name, name=name, queue=_QUEUE, pod_sets=(pod_set,)
    )
