"""Plays the workload controller's part between the Scheduler and the model workers.

The steps are the controller's: nominate and mirror, then claim and copy. Each takes time, and the
Scheduler learns of a worker only what its watches would show. Nothing here knows the strategy.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache

from dispatcher.kube.meta import timestamp
from dispatcher.kube.quantity import from_milli
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue.time_limits import time_to_stop
from dispatcher.placement import (
    Handle,
    Job,
    PodSet,
    Proposal,
    Prospect,
    Request,
    RunningJob,
    Scheduler,
)
from dispatcher.telemetry.text import sentence
from dispatcher.tools.simulate.fleet_file import DescribedFleet
from dispatcher.tools.simulate.replay.clock import VirtualClock
from dispatcher.tools.simulate.replay.jobs import ReplayResult, StartedJob, TraceJob, UnstartedJob
from dispatcher.tools.simulate.replay.worker import ModelWorker, ModelWorkload, why_never

STEP_SECONDS = 0.05
"""For each of a start's three steps: to mirror, to hear the worker's answer, and to copy."""

_EPOCH = 1_767_225_600  # the first job arrives as 2026 begins

# A plugin may say "not now" for ever. These limit how long a job is tried in vain.
_MAX_FAILED_CYCLES = 10
_IDLE_SECONDS, _MIN_IDLE_CYCLES, _MAX_IDLE_CYCLES = 24 * 3600.0, 100, 10_000


def replay(
    jobs: Sequence[TraceJob],
    fleet: DescribedFleet,
    handles: Sequence[Handle],
    *,
    profile: str | None = None,
    grow_only: bool = False,
    on_progress: Callable[[int], None] | None = None,
) -> ReplayResult:
    """The same input gives the same result. No two jobs may share a namespace and a name.

    `on_progress` is told how many jobs have started, or have been found never to.
    """
    return _ModelController(jobs, fleet, handles, profile, grow_only, on_progress).run()


@dataclass(slots=True, eq=False)
class _Dispatch:
    """What the controller knows of a job that has yet to start."""

    traced: TraceJob
    job: Job
    mirrors: dict[str, ModelWorkload] = field(default_factory=dict)
    """On each of its stored nominations."""
    is_writing: bool = False
    """Its mirrors are being changed, or the workers' answers are on their way."""
    is_claimed: bool = False
    bind_refusal: str | None = None
    """Why it was not sent to the last worker that admitted it."""
    failed_cycles: int = 0
    """In a row."""


class _ModelController:
    def __init__(
        self,
        jobs: Sequence[TraceJob],
        fleet: DescribedFleet,
        handles: Sequence[Handle],
        profile: str | None,
        grow_only: bool,
        on_progress: Callable[[int], None] | None,
    ) -> None:
        self._trace = {ObjectKey(each.namespace, each.name): each for each in jobs}
        self._profile = profile
        self._grow_only = grow_only
        self._on_progress = on_progress
        self._origin = min((each.submit_seconds for each in jobs), default=0.0)
        self._clock = VirtualClock()
        self._chance = random.Random(0)
        self._scheduler = Scheduler(handles, epoch=_EPOCH)
        queues = sorted({ObjectKey(each.namespace, each.queue) for each in jobs})
        self._workers = {
            each.name: ModelWorker(each, self._clock, self._scheduler, self._on_admitted)
            for each in fleet.workers(queues)
        }
        self._clusters = tuple(self._workers)
        self._outside_fence = cache(fleet.outside_fence)
        self._pod_sets: dict[tuple[tuple[str, int], ...], PodSet] = {}
        self._waiting: dict[ObjectKey, _Dispatch] = {}
        self._results: dict[ObjectKey, StartedJob | UnstartedJob] = {}
        self._ignored_plugins: dict[str, str] = {}
        self._worker_requests = 0
        self._running = 0
        self._idle_since = 0.0
        self._idle_cycles: dict[ObjectKey, int] = {}
        """How many each job has had since a job last ran anywhere."""

    def run(self) -> ReplayResult:
        clock, scheduler = self._clock, self._scheduler
        for key, each in self._trace.items():
            clock.after(each.submit_seconds - self._origin, self._arrive, key)
        while len(self._results) < len(self._trace):
            due = scheduler.next_due()
            if due is not None and due <= clock.now:
                if proposal := scheduler.next_proposal(clock.now):
                    self._on_proposal(proposal)
            elif (time := min(clock.next_time, math.inf if due is None else due)) < math.inf:
                clock.advance(time)
            else:
                break
        for dispatch in list(self._waiting.values()):
            self._give_up(dispatch)
        scheduler.hooks.call_all()
        return ReplayResult(
            tuple(self._results[key] for key in self._trace), self._worker_requests, self._notes()
        )

    def _arrive(self, key: ObjectKey) -> None:
        traced = self._trace[key]
        job = self._job_of(key, traced)
        if reason := why_never(job, self._workers.values()):
            self._conclude(key, UnstartedJob(traced, reason))
        else:
            dispatch = self._waiting[key] = _Dispatch(traced, job)
            self._reconcile(dispatch)

    def _job_of(self, key: ObjectKey, traced: TraceJob) -> Job:
        """Of one pod. It has nothing of how long the job will run."""
        amounts = tuple((name, amount) for name, amount in traced.requests.items() if amount)
        if amounts not in self._pod_sets:
            requests = {name: from_milli(amount) for name, amount in amounts}
            container = {"name": "main", "resources": {"requests": requests}}
            self._pod_sets[amounts] = PodSet("main", 1, {"spec": {"containers": [container]}})
        return Job(
            key=key,
            uid=str(key),
            name=traced.name,
            queue=traced.queue,
            priority=traced.priority,
            created=timestamp(_EPOCH + self._clock.now),
            time_limit=traced.limit_seconds,
            pod_sets=(self._pod_sets[amounts],),
            key_problem="",
        )

    def _on_admitted(self, job: Job) -> None:
        self._clock.batch(STEP_SECONDS, self._reconcile, self._waiting[job.key])

    def _on_proposal(self, proposal: Proposal) -> None:
        dispatch = self._waiting[proposal.key]
        for plugin, cause in proposal.record.ignored.items():
            self._ignored_plugins.setdefault(plugin, cause)
        if dispatch.is_claimed:
            return
        dispatch.failed_cycles = dispatch.failed_cycles + 1 if proposal.record.failure else 0
        # The fleet is never edited, so a job that gave its quota back would not return.
        is_evicted = proposal.prospect is not Prospect.SOMEWHERE
        if is_evicted or dispatch.failed_cycles >= _MAX_FAILED_CYCLES or self._is_stuck(dispatch):
            self._give_up(dispatch)
        else:
            self._follow(dispatch, proposal)

    def _is_stuck(self, dispatch: _Dispatch) -> bool:
        """Counts a cycle, and says whether the job has had too many while nothing ran."""
        if self._running:
            return False
        key = dispatch.job.key
        cycles = self._idle_cycles[key] = self._idle_cycles.get(key, 0) + 1
        since = max(self._idle_since, dispatch.traced.submit_seconds - self._origin)
        is_long = self._clock.now - since >= _IDLE_SECONDS
        return cycles >= (_MIN_IDLE_CYCLES if is_long else _MAX_IDLE_CYCLES)

    def _reconcile(self, dispatch: _Dispatch) -> None:
        job, now = dispatch.job, self._clock.now
        if dispatch.is_writing or dispatch.is_claimed or job.key not in self._waiting:
            return
        request = Request(
            job=job,
            clusters=self._clusters,
            profile=self._profile,
            excluded=self._outside_fence(job.namespace),
            nominations={name: mirror.status for name, mirror in dispatch.mirrors.items()},
            grow_only=self._grow_only,
            queued_at=job.created_at,
        )
        admitted = [name for name, mirror in dispatch.mirrors.items() if mirror.admission]
        if admitted:
            winner = self._chance.choice(admitted)  # whichever answer comes first
            if not self._grow_only:
                dispatch.bind_refusal = self._scheduler.pre_bind(request, winner, now)
            if not dispatch.bind_refusal:
                dispatch.is_claimed = True
                self._clock.after(STEP_SECONDS, self._start, dispatch, winner)
                return
        self._scheduler.submit(request, now)
        if proposal := self._scheduler.proposal_for(job.key):
            self._follow(dispatch, proposal)

    def _follow(self, dispatch: _Dispatch, proposal: Proposal) -> None:
        if not dispatch.is_writing and set(proposal.nominations) != dispatch.mirrors.keys():
            dispatch.is_writing = True
            self._clock.after(STEP_SECONDS, self._nominate, dispatch, proposal.nominations)

    def _nominate(self, dispatch: _Dispatch, names: Sequence[str]) -> None:
        if dispatch.job.key in self._waiting:
            self._keep_mirrors(dispatch, names)
            self._clock.after(STEP_SECONDS, self._hear_answers, dispatch)

    def _hear_answers(self, dispatch: _Dispatch) -> None:
        dispatch.is_writing = False
        self._reconcile(dispatch)

    def _keep_mirrors(self, dispatch: _Dispatch, names: Sequence[str]) -> None:
        """Creates those that are missing, and deletes all others."""
        for name in [name for name in dispatch.mirrors if name not in names]:
            self._workers[name].remove(dispatch.mirrors.pop(name))
            self._worker_requests += 1
        for name in names:
            if name not in dispatch.mirrors:
                dispatch.mirrors[name] = self._workers[name].create(dispatch.job)
                self._worker_requests += 1

    def _start(self, dispatch: _Dispatch, cluster: str) -> None:
        key, now = dispatch.job.key, self._clock.now
        self._keep_mirrors(dispatch, (cluster,))
        self._worker_requests += 1
        self._scheduler.bound(key, cluster, {}, now)
        self._scheduler.set_running(key, _running(dispatch, cluster, _EPOCH + now))
        self._running += 1
        self._idle_cycles.clear()
        self._clock.after(dispatch.traced.held_seconds, self._end, dispatch, cluster)
        self._conclude(key, StartedJob(dispatch.traced, cluster, self._origin + now))

    def _end(self, dispatch: _Dispatch, cluster: str) -> None:
        self._workers[cluster].remove(dispatch.mirrors[cluster])
        self._scheduler.withdraw(dispatch.job.key)
        self._running -= 1
        self._idle_since = self._clock.now

    def _give_up(self, dispatch: _Dispatch) -> None:
        key = dispatch.job.key
        proposal = self._scheduler.proposal_for(key)
        assert proposal
        self._keep_mirrors(dispatch, ())
        self._scheduler.withdraw(key)
        refused = dispatch.bind_refusal and sentence(
            f"Admitted, but not sent: {dispatch.bind_refusal}"
        )
        self._conclude(key, UnstartedJob(dispatch.traced, refused or proposal.message))

    def _conclude(self, key: ObjectKey, result: StartedJob | UnstartedJob) -> None:
        self._waiting.pop(key, None)
        self._results[key] = result
        if self._on_progress:
            self._on_progress(len(self._results))

    def _notes(self) -> tuple[str, ...]:
        of_workers = (note for worker in self._workers.values() for note in worker.notes())
        of_plugins = (
            f"Plugin {plugin} failed and was left out: {cause}"
            for plugin, cause in self._ignored_plugins.items()
        )
        return (*of_workers, *of_plugins)


def _running(dispatch: _Dispatch, cluster: str, started: float) -> RunningJob:
    job, admission = dispatch.job, dispatch.mirrors[cluster].admission
    assert admission
    stopping = time_to_stop(each.spec for each in job.pod_sets)
    ends_by = None if job.time_limit is None else started + job.time_limit + stopping
    return RunningJob(
        cluster, admission.cluster_queue, admission.usage, job.priority, started, ends_by
    )
