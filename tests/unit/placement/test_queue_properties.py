"""What the queue promises, checked at every tick of seeded traces. `QUEUE_TRACES=1000` soaks."""

import math
import os
from collections import Counter
from random import Random

import pytest

from dispatcher.kueue import names
from dispatcher.placement.queue.head import ON_UNCERTAIN_ROOM
from tests.unit.placement.driver import REFUSED
from tests.unit.placement.world import EPOCH, NAMESPACES, TICK, World

TRACES = int(os.environ.get("QUEUE_TRACES", "36"))
JOBS = 45
GPU = "nvidia.com/gpu"
LAG = 4
"""Seconds: a queue's status is a second late, and a promise outlasts a short job by 1.5."""


class Trace:
    """Jobs arrive faster than the fleet can run them, while things go wrong."""

    def __init__(self, seed):
        self.random = random = Random(seed)
        quotas = {
            name: {"cpu": random.choice([4, 6, 8, 12]), GPU: random.choice([0, 2, 4, 8])}
            for name in "abcd"[: random.randint(2, 4)]
        }
        hidden = random.choice(["", "", "", "b", "abcd"])
        reserve_after = random.choice(["5s", "30s", "6h"])
        most = (3, 1, 2)[seed % 3]
        self.world = World(random, quotas, hidden, reserveAfter=reserve_after, maxNominations=most)
        self.priorities = random.choice([[0], [0, 0, 0, 10], [-5, 0, 10, 1000]])
        self.share_with_limit = random.choice([0, 0.7, 1])
        self.reached = Counter()
        self.allowed = {}
        self.ran = []
        """The jobs that were running at the last cycle."""
        self.fits_since, self.reserved_since, self.mirror_since, self.start_by = {}, {}, {}, {}

    def run(self):
        world = self.world
        while len(self.allowed) < JOBS:
            self.disturb()
            self.tick()
        for name in world.workers:
            world.cordon(name, False)
        while world.waiting or world.running:
            assert world.now < 1000, f"{world.waiting} never ran"
            if self.random.random() < 0.01:
                self.restart()
            self.tick()
        for _ in range(4 * LAG):
            world.tick()
        assert world.scheduler.next_due() is None
        assert world.leftovers() == []

    def disturb(self):
        world, random, dice = self.world, self.random, self.random.random()
        if dice < 0.3:
            for _ in range(random.choice([1, 1, 1, 4])):
                self.add_job()
        elif dice < 0.33 and (jobs := world.waiting + world.running):
            world.remove(random.choice(jobs))
        elif dice < 0.35:
            name = random.choice([*world.workers])
            world.cordon(name, not world.workers[name].is_cordoned)
            self.start_by.clear()
        elif dice < 0.37:
            self.restart()

    def add_job(self):
        world, random = self.world, self.random
        home = random.choice([*world.workers])
        quota = world.workers[home].quota
        needs = {"cpu": random.choice([1, 1, 1, 2, 3, quota["cpu"]])}
        if quota[GPU] and random.random() < 0.4:
            needs[GPU] = random.choice([1, 1, 2, quota[GPU]])
        is_restricted, seconds = random.random() < 0.2, random.choice([0.25, 2, 6, 15])
        has_limit = random.random() < self.share_with_limit
        new = world.add(
            f"j{len(self.allowed)}",
            seconds,
            needs,
            namespace=random.choice(NAMESPACES),
            priority=random.choice(self.priorities),
            limit=max(seconds, 1) * random.choice([1, 1, 10]) if has_limit else None,
            annotations={names.CLUSTERS: home} if is_restricted else {},
        )
        self.allowed[new] = [home] if is_restricted else [*world.workers]
        self.start_by = {
            job: given
            for job, given in self.start_by.items()
            if _keeps_out(job, given.against_equals, new)
        }

    def restart(self):
        self.tick()
        before = self.queue()
        self.world.restart()
        self.tick()
        after = self.queue()
        assert [job for job in before if job in after] == [job for job in after if job in before]
        self.reached["a restart with a queue"] += len(after) > 3

    def queue(self):
        queued = (each for each in self.world.waiting if each.entry)
        return sorted(queued, key=lambda each: (each.entry.order, each.job.key))

    def tick(self):
        for started in self.world.tick():
            self.check_that_it_takes_no_reserved_room(started)
            # Room that other jobs keep taking is not idle.
            self.fits_since = {
                pair: since
                for pair, since in self.fits_since.items()
                if started.cluster not in pair
            }
        self.ran = [*self.world.running]
        holders = [each for each in self.world.waiting if each.reservation]
        rooms = ((job, job.reservation.cluster, job.reservation.against_equals) for job in holders)
        self.reserved_since = self.lasting(self.reserved_since, rooms)
        self.check_that_no_job_waits_beside_free_room(holders)
        self.check_that_no_job_is_late(holders)
        self.check_that_mirrors_are_few()

    def lasting(self, since, facts):
        """Since when each fact has held."""
        return {fact: since.get(fact, self.world.now) for fact in facts}

    def check_that_it_takes_no_reserved_room(self, started):
        world = self.world
        if started.reservation and started.reservation.cluster == started.cluster:
            return  # reservations on one worker are served in an order that records do not show
        for (holder, cluster, against_equals), since in self.reserved_since.items():
            was_on_its_way = since >= world.now - TICK
            if was_on_its_way or cluster != started.cluster:
                continue
            if holder not in world.waiting or not _keeps_out(holder, against_equals, started):
                continue
            free = world.workers[started.cluster].free
            if all(free[name] >= holder.needs[name] for name in started.needs):
                self.reached["a job starts beside a reservation"] += 1
                continue
            running = [each for each in {*self.ran, *world.running} if each.cluster == cluster]
            others = [each for each in running if each is not started]
            with_it, without = (self.has_room_by(holder, cluster, j) for j in (running, others))
            assert with_it < without + 2 * TICK, f"{started} took the room of {holder}"
            self.reached["backfill"] += 1

    def has_room_by(self, job, cluster, running):
        """By the time limits of those jobs."""
        ends = {each: each.started + (each.job.time_limit or math.inf) for each in running}
        for time in sorted([self.world.now, *ends.values()]):
            used = sum((each.needs for each in running if ends[each] > time), Counter())
            if used + job.needs <= self.world.workers[cluster].size:
                return time
        return math.inf

    def check_that_no_job_waits_beside_free_room(self, holders):
        world = self.world

        def has_room(job, name):
            worker = world.workers[name]
            if worker.is_cordoned or worker.is_hidden or not job.needs <= worker.free:
                return False
            room = worker.free.copy()
            for holder in holders:
                reservation = holder.reservation
                if holder is not job and reservation.cluster == name:
                    room -= (
                        holder.needs
                        if _keeps_out(holder, reservation.against_equals, job)
                        else Counter()
                    )
            self.reached["reserved room keeps a job out"] += not job.needs <= room
            return job.needs <= room

        pairs = ((job, name) for job in world.waiting for name in self.allowed[job])
        self.fits_since = self.lasting(self.fits_since, (p for p in pairs if has_room(*p)))
        for (job, name), since in self.fits_since.items():
            assert world.now - since <= LAG, f"{job} has had room on {name} since {since}"

    def check_that_no_job_is_late(self, holders):
        """The earliest time that a job was given counts, since its owner may have read it."""
        for job in holders:
            given, earlier = job.reservation, self.start_by.get(job)
            if given.start_by and not (earlier and earlier.start_by <= given.start_by):
                self.start_by[job] = given
                self.reached["a time to start by"] += 1
        for job, given in self.start_by.items():
            is_late = job in self.world.waiting and EPOCH + self.world.now > given.start_by
            assert not is_late, f"{job} was told of {given}"

    def check_that_mirrors_are_few(self):
        world = self.world
        mirrors = ((name, *each) for name, w in world.workers.items() for each in w.mirrors.items())
        self.mirror_since = self.lasting(self.mirror_since, mirrors)
        waiting = [
            (name, job)
            for (name, job, mirror), since in self.mirror_since.items()
            if mirror is REFUSED and since < world.now - LAG and job.entry and not job.reservation
        ]
        for name, count in Counter(name for name, _ in waiting).items():
            # Where quota is hidden, each line has mirrors, and a job's clusters choose its line.
            lines = {(job.job.namespace, job.entry.clusters) for n, job in waiting if n == name}
            most = ON_UNCERTAIN_ROOM * len(lines) if world.workers[name].is_hidden else 1
            assert count <= most, f"too many mirrors wait on {name}: {waiting}"


def _keeps_out(holder, against_equals, job):
    return job.job.priority < holder.job.priority + against_equals


@pytest.mark.timeout(0)  # a trace has a bounded number of ticks, and a soak may take long
def test_the_queue_keeps_its_promises_on_traces_that_put_them_to_the_test():
    reached = Counter()
    for seed in range(TRACES):
        trace = Trace(seed)
        try:
            trace.run()
        except AssertionError as error:
            error.add_note(f"With seed {seed}, at {trace.world.now} s")
            raise
        reached += trace.reached

    assert reached.keys() == {
        "a job starts beside a reservation",
        "a restart with a queue",
        "a time to start by",
        "backfill",
        "reserved room keeps a job out",
    }
