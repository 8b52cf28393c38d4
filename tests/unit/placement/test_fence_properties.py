"""Seeded traces, in which jobs and plugins do all they can to get outside a fence that moves."""

from dataclasses import replace
from random import Random

import pytest

from dispatcher.kueue import names
from dispatcher.placement import Plugin, PostFilterResult, PreFilterResult, Status
from tests.support.fences import FencedFleet
from tests.unit.placement.objects import handles
from tests.unit.placement.world import World

REGIONS = {"oslo": "eu", "paris": "eu", "ohio": "us", "texas": "us", "new": None}
SELECTORS = {"region=eu": {"eu"}, "region!=us": {"eu"}, "region in (us)": {"us"}, "": set()}


class Hostile(Plugin):
    """Asks for a random worker at each point, whether or not it was offered."""

    def __init__(self, random):
        self._random = random

    def pre_filter(self, state, job, clusters):
        return PreFilterResult(self._random.sample(list(REGIONS), 4))

    def filter(self, state, job, cluster):
        return Status.unschedulable("not there") if self._random.random() < 0.3 else None

    def post_filter(self, state, job, refusals):
        return PostFilterResult(self._random.choice(list(REGIONS)))

    def normalize_score(self, state, job, scores):
        return {**scores, "ohio": 100} if self._random.random() < 0.05 else None

    def score(self, state, job, cluster):
        return self._random.randrange(101)


class FencedWorld(World):
    def __init__(self, random, hidden, **profile):
        self.regions, self.selector = dict(REGIONS), "region=eu"
        self.fleet = FencedFleet(self.selector, **REGIONS)
        super().__init__(random, {name: {"cpu": 3} for name in REGIONS}, hidden, **profile)

    def restart(self):
        super().restart()
        self.scheduler.set_handles(handles(Hostile(self.random), **self.profile))

    def move_fence(self):
        if self.random.random() < 0.5:
            self.selector = self.random.choice(list(SELECTORS))
            self.fleet.fence(self.selector)
        else:
            name = self.random.choice(list(REGIONS))
            self.regions[name] = self.random.choice(["eu", "us", None])
            self.fleet.label(name, self.regions[name])

    def is_inside(self, name):
        return self.regions[name] in SELECTORS[self.selector]

    def _reconcile(self, job):
        """As the decision does, it removes the mirrors on closed workers, and claims none."""
        closed = self.fleet.fences.closed("team", job.request.clusters)
        job.request = replace(job.request, excluded=closed)
        for name in closed:
            self.workers[name].remove(job)
        return super()._reconcile(job)


def some_annotations(random):
    workers = ",".join(random.sample(list(REGIONS), 3))
    choices = {
        names.CLUSTERS: workers,
        names.PREFERRED_CLUSTERS: workers,
        names.CLUSTER_SELECTOR: random.choice(["!region", "region!=eu"]),
        names.TOLERATIONS: names.CORDONED,
        names.GROUP: random.choice("xy"),
    }
    return {key: value for key, value in choices.items() if random.random() < 0.3}


@pytest.mark.parametrize("strategy", ["BestFit", "AllAtOnce", "Incremental"])
def test_no_job_is_nominated_or_has_room_reserved_outside(strategy):
    started = nominations = 0
    for seed in range(6):
        random = Random(seed)
        world = FencedWorld(random, random.sample(list(REGIONS), seed % 3), strategy=strategy)
        for n in range(60):
            if n < 25:
                needs, annotations = {"cpu": random.choice([1, 2, 3])}, some_annotations(random)
                world.add(f"j{n}", 1, needs, priority=random.randrange(3), annotations=annotations)
            if random.random() < 0.15:
                world.move_fence()
            if n == 30:
                world.restart()
            started += len(world.tick())
            for job in world.waiting:
                chosen = [*world.scheduler.proposal_for(job.job.key).nominations]
                chosen += [job.reservation.cluster] if job.reservation else []
                assert all(map(world.is_inside, chosen)), (seed, n, job, chosen)
                nominations += len(chosen)

    assert started > 50
    assert nominations > 100
