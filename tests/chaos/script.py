"""Which jobs are submitted and which faults strike, all drawn from one seed.

A run is a series of rounds, and each round has every kind of fault. A round's lanes run side by
side; within a lane, one fault follows another.
"""

import math
import random
from dataclasses import dataclass
from enum import StrEnum

WORKER_LOST_SECONDS = 6
LEASE_SECONDS = 4
SUBMITTING_SECONDS = 22
JOBS_PER_ROUND = 50
EVICTIONS_PER_SIDE = 4

# The dispatcher retries at doubling intervals, so to it an outage may seem twice as long.
_SHORT = (0.5, WORKER_LOST_SECONDS / 4)
_LONG = (WORKER_LOST_SECONDS + 3, WORKER_LOST_SECONDS + 5)
# A hang shows only once two requests in a row have timed out, which takes 20 s.
_NOTICEABLE_HANG = (26, 30)


class Kind(StrEnum):
    KILL = "leader killed"
    PAUSE = "leader paused past its lease"
    SHORT_CUT = "worker link cut, briefly"
    LONG_CUT = "worker link cut, past the timeout"
    SHORT_HANG = "worker link hung, briefly"
    LONG_HANG = "worker link hung, past the timeout"
    RESTART = "worker's API server restarted"
    COMPACTION = "etcd compacted"
    MANAGER_EVICTION = "job evicted on the manager"
    WORKER_EVICTION = "job evicted on a worker"
    MANAGER_429 = "429 from the manager"
    MANAGER_500 = "500 from the manager"
    MANAGER_500_LANDED = "500 from the manager, write landed"
    WORKER_429 = "429 from a worker"
    WORKER_500 = "500 from a worker"
    WORKER_500_LANDED = "500 from a worker, write landed"


@dataclass(frozen=True)
class Job:
    name: str
    pods: int = 1
    seconds: float = 1
    exit_code: int = 0
    waits: bool = False
    """Whether it carries `on-worker-lost: Wait`."""


@dataclass(frozen=True)
class Fault:
    kind: Kind
    after: float
    """The calm before it, in seconds."""
    seconds: float = 0
    worker: str | None = None


@dataclass(frozen=True)
class Round:
    jobs: list[Job]
    lanes: list[list[Fault]]


def write_script(job_count, workers, seed):
    dice = random.Random(seed)
    jobs = [_job(number, dice) for number in range(job_count)]
    count = math.ceil(job_count / JOBS_PER_ROUND)
    return [
        Round(
            jobs[number * job_count // count : (number + 1) * job_count // count],
            _lanes(workers, dice, long_hang=_NOTICEABLE_HANG if number % 2 else _LONG),
        )
        for number in range(count)
    ]


def _job(number, dice):
    """The periods share no factor, so that every combination occurs."""
    return Job(
        f"chaos-{number:03}",
        pods=dice.randint(2, 3) if number % 4 == 1 else 1,
        seconds=round(dice.uniform(0, 8), 1),
        exit_code=3 if number % 7 == 2 else 0,
        waits=number % 3 == 0,
    )


def _lanes(workers, dice, long_hang):
    def fault(kind, after, seconds=(0, 0), worker=None):
        return Fault(kind, dice.uniform(*after), dice.uniform(*seconds), worker)

    def shuffled(kinds, after, seconds=(0, 0)):
        return [fault(kind, after, seconds) for kind in dice.sample(kinds, len(kinds))]

    cut, restarted, hung = dice.sample(workers, 3)
    manager_errors = [Kind.MANAGER_429, Kind.MANAGER_500, Kind.MANAGER_500_LANDED]
    worker_errors = [Kind.WORKER_429, Kind.WORKER_500, Kind.WORKER_500_LANDED]
    return [
        [fault(Kind.LONG_CUT, (4, 7), _LONG, cut)],
        [fault(Kind.RESTART, (3, 5), (WORKER_LOST_SECONDS, WORKER_LOST_SECONDS + 1), restarted)],
        [
            fault(Kind.SHORT_HANG, (1, 3), _SHORT, hung),
            fault(Kind.SHORT_CUT, (1, 3), _SHORT, hung),
            fault(Kind.LONG_HANG, (4, 6), long_hang, hung),
        ],
        shuffled([Kind.KILL, Kind.PAUSE], after=(3, 7)),
        shuffled(manager_errors, after=(0, 3), seconds=(2, 3)),
        shuffled(worker_errors, after=(0, 1), seconds=(2, 3)),
        shuffled([Kind.MANAGER_EVICTION] * EVICTIONS_PER_SIDE, after=(1, 5)),
        shuffled([Kind.WORKER_EVICTION] * EVICTIONS_PER_SIDE, after=(1, 5)),
        shuffled([Kind.COMPACTION] * 2, after=(2, 7)),
    ]
