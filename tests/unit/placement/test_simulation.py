"""Seeded traces against model workers, whose status lags as Kueue's does."""

import gc
import random
from dataclasses import dataclass, field, replace

import pytest

from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api, names
from dispatcher.placement import Mirror, Request, Scheduler
from tests.unit.placement.driver import ADMITTED, PENDING, REFUSED
from tests.unit.placement.objects import add_worker, cluster_queue, handles, job

TICK = 0.25
SIZES = {"a": 2, "b": 3, "c": 4, "d": 6, "e": 9}


@dataclass
class ModelWorker:
    cpu: int
    mirrors: dict[str, Mirror] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)

    @property
    def free(self):
        held = (name for name, mirror in self.mirrors.items() if mirror == ADMITTED)
        return self.cpu - sum(self.sizes[name] for name in held)

    def admit(self):
        for name, mirror in self.mirrors.items():
            if mirror != ADMITTED:
                self.mirrors[name] = ADMITTED if self.sizes[name] <= self.free else REFUSED


class World:
    def __init__(self, seed, hidden="", **profile):
        self.random = random.Random(seed)
        self.hidden, self.profile = hidden, profile
        self.workers = {name: ModelWorker(cpu) for name, cpu in SIZES.items()}
        self.waiting, self.running, self.durations, self.idle_since = {}, {}, {}, {}
        self.now = self.longest_needless_wait = self.mirrors_made = 0
        self.restart()

    def restart(self):
        self.scheduler = Scheduler(handles(**self.profile))
        for name in self.workers:
            add_worker(
                self.scheduler.snapshot, name, *([] if name in self.hidden else [self.queue(name)])
            )
        for of, cluster, _ in self.running.values():
            self.scheduler.bound(of.key, cluster, of.annotations, self.now)

    def queue(self, name):
        worker = self.workers[name]
        return cluster_queue(worker.cpu, worker.cpu - worker.free)

    def add(self, name, seconds, **details):
        self.waiting[name] = Request(job=job(name, **details), clusters=tuple(self.workers))
        self.durations[name] = seconds

    def tick(self):
        self.now += TICK
        for name, (of, cluster, end) in list(self.running.items()):
            if end <= self.now:
                del self.running[name], self.workers[cluster].mirrors[name]
                self.scheduler.withdraw(of.key)
        for n, (name, worker) in enumerate(self.workers.items()):
            worker.admit()
            if (self.now + n * TICK) % 1 == 0:
                self.scheduler.set_object(
                    name, api.CLUSTER_QUEUES, ObjectKey("", "main"), self.queue(name)
                )
        for name in list(self.waiting):
            self.reconcile(name)
        while self.scheduler.next_proposal(self.now):
            pass
        for name, request in self.waiting.items():
            self.mirror(name, self.scheduler.proposal_for(request.job.key).nominations)
        self.measure_waits()

    def reconcile(self, name):
        stored = {c: w.mirrors[name] for c, w in self.workers.items() if name in w.mirrors}
        request = self.waiting[name] = replace(self.waiting[name], nominations=stored)
        self.scheduler.submit(request, self.now)
        for cluster, mirror in stored.items():
            if mirror == ADMITTED and not self.scheduler.pre_bind(request, cluster, self.now):
                self.mirror(name, [cluster])
                self.scheduler.bound(request.job.key, cluster, request.job.annotations, self.now)
                self.running[name] = request.job, cluster, self.now + self.durations[name]
                del self.waiting[name]
                return

    def mirror(self, name, clusters):
        for cluster, worker in self.workers.items():
            if cluster not in clusters:
                worker.mirrors.pop(name, None)
            elif name not in worker.mirrors:
                worker.mirrors[name] = PENDING
                worker.sizes[name] = self.waiting[name].job.requests["cpu"] // 1000
                self.mirrors_made += 1

    def measure_waits(self):
        """For how long on end has some job fitted on some worker?"""
        self.idle_since = {
            (name, cluster): self.idle_since.get((name, cluster), self.now)
            for name, request in self.waiting.items()
            for cluster, worker in self.workers.items()
            if request.job.requests["cpu"] <= 1000 * worker.free
        }
        waited = self.now - min(self.idle_since.values(), default=self.now)
        self.longest_needless_wait = max(self.longest_needless_wait, waited)

    def run_trace(self, groups=(), restarts=False):
        for n in range(60):
            group = self.random.choice([None, *groups])
            self.add(
                f"j{n}",
                seconds=self.random.choice([0.25, 3, 10, 20]),
                cpu=self.random.choice([1, 1, 2] if group else [1, 1, 2, 3, 5]),
                priority=self.random.randrange(3),
                annotations={names.GROUP: group} if group else {},
            )
            if restarts and n % 17 == 16:
                self.restart()
            if self.random.random() < 0.4:
                self.tick()
                yield
        while self.waiting or self.running:
            assert self.now < 600, f"{list(self.waiting)} never ran"
            self.tick()
            yield


@pytest.mark.parametrize("seed", range(8))
def test_no_job_waits_for_long_while_a_worker_could_admit_it(seed):
    world = World(seed, maxNominations=1 + seed % 3)
    for _ in world.run_trace(restarts=seed % 2):
        assert world.longest_needless_wait <= 3


@pytest.mark.parametrize("strategy", ["BestFit", "AllAtOnce", "Incremental"])
@pytest.mark.parametrize("hidden", ["", "bd", "abcde"])
def test_every_job_runs_with_its_group_and_leaves_nothing_behind(strategy, hidden):
    world = World(len(hidden), hidden, strategy=strategy, stepSize=4)
    for _ in world.run_trace(groups=["x", "y"], restarts=True):
        homes = {(of.group, cluster) for of, cluster, _ in world.running.values() if of.group}
        assert len(homes) == len(dict(homes))
    for _ in range(8):
        world.tick()

    assert world.scheduler.next_due() is None
    for cluster in world.scheduler.snapshot.clusters(job()):
        assert cluster.backlog == 0
        assert cluster.queue is None or cluster.queue.totals["cpu"].used == 0
    assert not [each for each in reachable_from(world.scheduler) if is_of_a_job(each)]


@pytest.mark.parametrize("hidden", ["", "abcde"])
def test_a_burst_that_exactly_fills_the_fleet_is_all_admitted(hidden):
    world = World(0, hidden)
    total = sum(SIZES.values())
    for n in range(total):
        world.add(f"j{n}", seconds=3600)
    while world.now < (5 if hidden else 2 * TICK):
        world.tick()
    assert len(world.running) == total
    assert hidden or world.mirrors_made == total


def is_of_a_job(obj):
    return isinstance(obj, ObjectKey) and obj.namespace == "team" and obj.name != "queue"


def reachable_from(root):
    found, pending = {}, [root]
    while pending:
        obj = pending.pop()
        if id(obj) not in found and not callable(obj):
            found[id(obj)] = obj
            pending += gc.get_referents(obj)
    return found.values()
