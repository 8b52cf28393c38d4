import random

import pytest

from dispatcher.tools.simulate.replay import TraceJob

ALL_AT_ONCE = {"strategy": "AllAtOnce"}


def job(name, cpu=1, *, at=0, runs=100, **fields):
    requests = {"cpu": 1000 * cpu}
    return TraceJob(name=name, submit_seconds=at, run_seconds=runs, requests=requests, **fields)


def random_jobs(seed, count, *, within):
    chance = random.Random(seed)
    return [
        job(
            f"job-{n}",
            chance.choice([1, 1, 2, 4]),
            at=chance.randrange(within),
            runs=chance.randrange(300),
            namespace=chance.choice("xyz"),
            priority=chance.choice([0, 0, 5]),
            limit_seconds=chance.choice([None, 200]),
        )
        for n in range(count)
    ]


def starts(result):
    return [each.start_seconds for each in result.jobs]


def clusters(result):
    return [each.cluster for each in result.jobs]


def about(*seconds):
    """But for the time that the requests take."""
    return pytest.approx(list(seconds), abs=0.5)
