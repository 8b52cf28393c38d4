"""When a job whose Pods its worker refuses is moved."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from dispatcher.controllers.descheduler.refused import (
    PASSING_REFUSAL_SECONDS,
    RefusedPodsController,
)
from dispatcher.controllers.descheduler.rules import why_refused_job_stays
from dispatcher.controllers.descheduler.stuck import placed_job
from dispatcher.kueue import api, names, status
from dispatcher.kueue.pod_state import PodState
from dispatcher.kueue.pods_record import PodsRecord, PodTrouble, TroubleCode
from dispatcher.kueue.workload import Workload
from dispatcher_adapters import BatchJob
from tests.support.workflows import Flow
from tests.unit.controllers.descheduler.objects import BEGINNING, COPY, observed, with_record
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s

REFUSAL = PodTrouble(TroubleCode.NOT_CREATED, message="no", since=int(BEGINNING), is_lasting=True)
IDLE = {**COPY, "status": {}}


class CustomJob(BatchJob):
    is_declarative = True


def cause(refusal=REFUSAL, pods=(), copy=IDLE, **more):
    return why_refused_job_stays(placed_job(observed(copy=copy, **more), "a"), refusal, pods)


def test_it_moves_although_some_pods_wait_or_an_earlier_attempt_did_work():
    assert cause() is None
    assert cause(pods=[PodState()]) is None
    assert cause(job=o.with_status(s.RUNNING_JOB, succeeded=3)) is None


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ({"pods": [PodState(), PodState("Running")]}, "Pods run or have run"),
        ({"pods": [PodState(has_run=True)]}, "Pods run or have run"),
        ({"copy": o.with_status(IDLE, succeeded=1)}, "going by succeeded"),
        ({"refusal": replace(REFUSAL, since=REFUSAL.since + 121)}, "earlier Pods may have run"),
        (
            {"job": o.with_metadata(s.RUNNING_JOB, annotations={names.DESCHEDULE: "false"})},
            names.DESCHEDULE,
        ),
    ],
)
def test_it_stays_if_it_may_have_done_work_or_its_owner_says_so(case, words):
    assert words in cause(**case)


def test_a_custom_kind_moves_only_if_its_pods_can_be_seen():
    placed = placed_job(observed(copy=IDLE), "a")
    custom = replace(placed, job=replace(placed.job, adapter=CustomJob()))

    assert "cannot see" in why_refused_job_stays(custom, REFUSAL, [])
    assert why_refused_job_stays(custom, REFUSAL, [PodState()]) is None


class FlowThatTellsReadiness(Flow):
    def pods_ready(self, job):
        return job["status"].get("phase") == "Going"


def test_a_kind_that_nothing_queues_moves_if_its_pods_would_be_seen_and_were_never_ready():
    def cause_for(adapter, copy):
        placed = placed_job(
            observed(copy=copy, mirror=o.with_condition(s.ADOPTED, "PodsReady")), "a"
        )
        job = replace(placed.job, adapter=adapter)
        return why_refused_job_stays(replace(placed, job=job), REFUSAL, [])

    labelled = o.with_spec(IDLE, podLabels={api.MIRRORS_POD: "true"})

    assert cause_for(Flow(), labelled) is None
    assert "cannot see" in cause_for(Flow(), IDLE)
    assert "going by PodsReady" in cause_for(FlowThatTellsReadiness(), labelled)


class World:
    """It stands for the observer, the cache of Pods, the history and the Workload controller."""

    def __init__(self, refusal=REFUSAL):
        workload = o.with_metadata(s.COMMITTED, resourceVersion="1")
        record = status.record_pods(Workload(workload), PodsRecord("a", troubles=(refusal,)))
        self.seen = observed(with_record(workload, record), copy=IDLE)
        cache = {self.seen.key: self.seen.workload.json}
        self.manager = SimpleNamespace(workloads=SimpleNamespace(cache=cache))
        self.fleet = SimpleNamespace(pods=self)
        self.room = None
        self.states, self.are_current, self.done = [], True, []

    async def reconcile(self):
        controller = RefusedPodsController(self, self, self)
        controller.reported.connect(lambda report: self.done.append(report.message))
        await controller._reconcile(self.seen.key)
        return self.done

    def observe(self, *_):
        return self.seen

    def is_current(self, _):
        return self.are_current

    def of_workload(self, *_):
        return [SimpleNamespace(state=each) for each in self.states]

    def moved_from(self, _):
        return ()

    async def could_hold_elsewhere(self, *_):
        return True

    async def room_elsewhere(self, *_):
        return self.room

    def back_off(self, _key, cluster, _reason):
        self.done.append(f"back off {cluster}")

    async def move(self, *_):
        self.done.append("move")


MOVED = ["back off a", "move", 'Dispatching again: on "a", 1 Pod cannot be created: no']


async def test_a_refusal_that_may_pass_is_given_time_and_needs_room_elsewhere():
    world = World(replace(REFUSAL, is_lasting=False))
    world.seen.unix_time = world.seen.workload.admitted_at + PASSING_REFUSAL_SECONDS - 1
    assert await world.reconcile() == []

    world.seen.unix_time += 1
    [stays] = await world.reconcile()
    assert stays.endswith("there is no room on a worker that it has yet to try")

    world.room, world.done = "b", []
    assert await world.reconcile() == MOVED


async def test_nothing_moves_while_the_workers_pods_cannot_be_seen():
    world = World()
    world.are_current = False
    assert await world.reconcile() == []

    world.are_current = True
    assert await world.reconcile() == MOVED


async def test_a_job_that_starts_while_another_worker_is_sought_stays():
    world = World()

    async def could_hold_elsewhere(*_):
        world.states.append(PodState("Running"))
        return True

    world.could_hold_elsewhere = could_hold_elsewhere

    assert await world.reconcile() == [
        'Not moved: on "a", 1 Pod cannot be created, but some of its Pods run or have run'
    ]
