"""Seeded traces against model workers, for each strategy."""

from random import Random

import pytest

from dispatcher.kueue import names
from tests.unit.placement.objects import job
from tests.unit.placement.world import TICK, World

SIZES = {"a": 2, "b": 3, "c": 4, "d": 6, "e": 9}
QUOTAS = {name: {"cpu": cpu} for name, cpu in SIZES.items()}


def run_trace(world):
    """Yields after each tick."""
    random = world.random
    for n in range(60):
        group = random.choice([None, "x", "y"])
        world.add(
            f"j{n}",
            seconds=random.choice([0.25, 3, 10, 20]),
            needs={"cpu": random.choice([1, 1, 2] if group else [1, 1, 2, 3, 5])},
            priority=random.randrange(3),
            annotations={names.GROUP: group} if group else {},
        )
        if n % 17 == 16:
            world.restart()
        if random.random() < 0.4:
            yield world.tick()
    while world.waiting or world.running:
        assert world.now < 600, f"{world.waiting} never ran"
        yield world.tick()


@pytest.mark.parametrize("strategy", ["BestFit", "AllAtOnce", "Incremental"])
@pytest.mark.parametrize("hidden", ["", "bd", "abcde"])
def test_every_job_runs_with_its_group_and_leaves_nothing_behind(strategy, hidden):
    world = World(Random(len(hidden)), QUOTAS, hidden, strategy=strategy, stepSize=4)
    for _ in run_trace(world):
        homes = {(each.job.group, each.cluster) for each in world.running if each.job.group}
        assert len(homes) == len(dict(homes))
    for _ in range(16):
        world.tick()

    assert world.scheduler.next_due() is None
    for cluster in world.scheduler.snapshot.clusters(job()):
        assert cluster.backlog == 0
        assert cluster.queue is None or cluster.queue.totals["cpu"].used == 0
    assert world.leftovers() == []


@pytest.mark.parametrize("hidden", ["", "abcde"])
def test_a_burst_that_exactly_fills_the_fleet_is_all_admitted(hidden):
    world = World(Random(0), QUOTAS, hidden)
    total = sum(SIZES.values())
    for n in range(total):
        world.add(f"j{n}", seconds=3600, needs={"cpu": 1})
    while world.now < (5 if hidden else 2 * TICK):
        world.tick()
    assert len(world.running) == total
    assert hidden or world.mirrors_made == total
