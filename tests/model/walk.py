"""One walk: perhaps a start under stock MultiKueue, then a storm, then calm until all is at rest.

A step is one write by a controller, one event from a watch, one decision or one request. Rather
than jitter all actors a little, the storm stalls a few for long, which is what makes caches stale.
"""

import math
from random import Random
from unittest.mock import patch

from structlog.testing import capture_logs

from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.kube import flowcontrol
from tests.model import faults, steady_state
from tests.model.fault_profiles import any_profile
from tests.model.invariants import Invariant, Violation
from tests.model.job_rules import end_of
from tests.model.kinds import BATCH_JOB, WITHOUT_SUSPEND
from tests.model.stock import Stock
from tests.model.world import World

STORM_STEPS = 350
CALM_STEPS = 3000
STALLS = (15, 50, 150)
LULLS_AFTER_THE_END = 4


class Walk:
    def __init__(self, seed, kind=BATCH_JOB, profile=None, decide=decide):
        self._random = random = Random(seed)
        self._profile = profile or any_profile(random, kind)
        clusters = "abc"[: random.choice((2, 2, 3))]
        job_waits = random.random() < 0.3
        self.world = World(random, decide, kind=kind, clusters=clusters, job_waits=job_waits)
        self.trace = []
        self._plot = list(self._profile.plot)
        self._pace = random.choice((0.1, 0.3, 1))

    def run(self):
        with capture_logs(), patch.object(flowcontrol, "random", self._random):  # for its jitter
            self._run()

    def story(self):
        return "\n".join(f"{who:32} {what}" for who, what in self.trace)

    def _run(self):
        if self.world.kind is BATCH_JOB and self._chance(self._profile.stock_rate):
            self._start_under_stock()
        self.world.start_process()
        for fault in self._profile.opening:
            self._inflict(fault)
        self._storm()
        self._calm_down()

    def _start_under_stock(self):
        stock = Stock(self.world)
        for _ in range(self._random.randint(20, 80)):
            self._step(self._random.choice([stock, stock, *self.world.ready_actors()]))
        if self.world.history.copies:
            self.world.reach("stock made the copy")

    def _storm(self):
        world, profile = self.world, self._profile
        lulls = 0
        while world.steps < STORM_STEPS and lulls < LULLS_AFTER_THE_END:
            world.steps += 1
            if world.in_flight:
                self._land_late()
            if not self._plot and self._chance(profile.end_rate):
                self._inflict(faults.job_ends)
            if not (ready := world.ready_actors()):
                lulls += self._is_over()
                self._lull()
            elif self._chance(profile.fault_rate * self._pace):
                self._inflict(self._random.choice(profile.faults))
            else:
                self._step_in_storm(self._random.choice(ready))

    def _land_late(self):
        if self._chance(self._profile.landing_rate):
            self._inflict(faults.request_lands_late)
        elif self._chance(0.2):
            self._inflict(faults.copy_lands_at_the_worst_time)

    def _is_over(self):
        world, job = self.world, self.world.manager.job
        is_stalled = max(world.stalled_until.values(), default=0) > world.steps
        return not is_stalled and (not job or end_of(job) is not None)

    def _lull(self):
        self.world.now += 5
        self.world.steps += 4
        if self.world.kind is WITHOUT_SUSPEND and self.world.now == 5:
            return  # its first job has only waited for signs of an operator
        self._inflict(
            self._plot.pop(0) if self._plot else self._random.choice(self._profile.faults)
        )

    def _step_in_storm(self, actor):
        world, profile = self.world, self._profile
        request = getattr(actor, "request", None)
        if self._chance(profile.stall_rate * self._pace):
            world.stall(actor, self._random.choice(STALLS))
        elif request and request.is_write and self._chance(profile.race_rate * self._pace):
            self._inflict(self._random.choice((faults.job_ends, *profile.faults)))
        elif request and self._chance(profile.hang_rate_of(request)):
            self._do(actor.name, lambda: faults.request_hangs(world, actor))
        else:
            self._step(actor)

    def _calm_down(self):
        world = self.world
        self.trace.append(("calm", "begins"))
        world.stalled_until.clear()
        while world.in_flight:
            self._inflict(faults.request_lands_late)
        if len(world.processes) > 1:
            world.stop_process(self._random.choice(world.processes))
        world.workers[faults.SPARED].fault = None
        if any(worker.fault for worker in world.workers.values()):
            world.reach("a worker stays away")
            self._come_to_rest()
            steady_state.check_despite_outage(world)
            self._inflict(faults.network_returns)
        self._come_to_rest()
        steady_state.check_all_is_done(world)

    def _come_to_rest(self):
        world = self.world
        for _ in range(CALM_STEPS):
            if ready := world.ready_actors():
                self._step(self._random.choice(ready))
            elif steady_state.objection_to_running(world) or not self._inflict(faults.job_ends):
                if world.next_timer == math.inf:
                    break
                world.now = world.next_timer
                self.trace.append(("time", f"passes until {world.now}"))
        if objection := steady_state.objection_to_running(world):
            raise objection
        if world.ready_actors() or world.next_timer < math.inf:
            raise Violation(Invariant.NOTHING_LEAKS_OR_STICKS, "it never comes to rest")

    def _chance(self, rate):
        return self._random.random() < rate

    def _step(self, actor):
        self._do(actor.name, actor.step)

    def _inflict(self, fault):
        return self._do(f"! {fault.__name__}", lambda: fault(self.world))

    def _do(self, who, act):
        try:
            what = act()
        except Violation as violation:
            self.trace.append((who, f"breaks {violation}"))
            raise
        if what:
            self.trace.append((who, what))
        return what
