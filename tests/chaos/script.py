"""Which jobs are submitted and which faults strike, all drawn from one seed.

A run is a series of rounds, and each round has every kind of fault. It begins with those that may
cost a job its work. The harmless ones have phases of their own, where nothing excuses a loss.
A phase's lanes run side by side; within a lane, one fault follows another.
"""

import math
import random
from dataclasses import dataclass
from enum import StrEnum

WORKER_LOST_SECONDS = 6
LEASE_SECONDS = 4
GC_SECONDS = 5
JOBS_PER_ROUND = 50
EVICTIONS_PER_SIDE = 4

# The dispatcher retries at doubling intervals, so to it an outage may seem twice as long.
_SHORT = (0.5, WORKER_LOST_SECONDS / 4)
_LONG = (WORKER_LOST_SECONDS + 3, WORKER_LOST_SECONDS + 5)
# Long enough for jobs to be moved, though another worker's short outage does not count.
_PARTITION = (WORKER_LOST_SECONDS + 6, WORKER_LOST_SECONDS + 8)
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
    UNAUTHORIZED = "401 from a worker, past the timeout"
    SWAP = "kubeconfig swapped for another's"
    ALL_CUT = "all workers cut off, past the timeout"
    SECOND_MANAGER = "second manager on a worker"
    LATE_CREATE = "create unanswered, landed late"


@dataclass(frozen=True)
class Job:
    name: str
    pods: int = 1
    seconds: float | str = 1
    exit_code: int = 0
    waits: bool = False
    """Whether it carries `on-worker-lost: Wait`."""
    prefers: str | None = None
    """The name of a MultiKueueCluster."""


@dataclass(frozen=True)
class Fault:
    kind: Kind
    after: float
    """The calm before it, in seconds."""
    seconds: float = 0
    worker: str | None = None
    other: str | None = None
    """The worker whose kubeconfig is swapped in, or whose cluster is the second manager."""


@dataclass(frozen=True)
class Phase:
    jobs: list[Job]
    submitting_seconds: float
    lanes: list[list[Fault]]


@dataclass(frozen=True)
class Round:
    disruptive: Phase
    harmless: list[Phase]

    @property
    def jobs(self):
        return [job for phase in (self.disruptive, *self.harmless) for job in phase.jobs]


def write_script(job_count, workers, seed):
    dice = random.Random(seed)
    jobs = [_job(number, dice) for number in range(job_count)]
    count = math.ceil(job_count / JOBS_PER_ROUND)
    shares = (jobs[n * job_count // count : (n + 1) * job_count // count] for n in range(count))
    return [_round(share, workers, dice, is_hard=n % 2 == 1) for n, share in enumerate(shares)]


def _round(jobs, workers, dice, is_hard):
    """A hard round has what would make the tests' single round too slow."""
    first, second = len(jobs) * 7 // 10, len(jobs) * 9 // 10
    restarted, *others = dice.sample(workers, 3)
    all_cut = Fault(Kind.ALL_CUT, after=0, seconds=dice.uniform(*_LONG))
    return Round(
        Phase(jobs[:first], 22, _disruptive_lanes(restarted, others, dice, is_hard)),
        [
            Phase(jobs[first:second], 6, _harmless_lanes(restarted, others, dice, is_hard)),
            Phase(jobs[second:], 3, [[all_cut]]),
        ],
    )


def _job(number, dice):
    """The periods share no factor, so that every combination occurs."""
    return Job(
        f"chaos-{number:03}",
        pods=dice.randint(2, 3) if number % 4 == 1 else 1,
        seconds=round(dice.uniform(0, 8), 1),
        exit_code=3 if number % 7 == 2 else 0,
        waits=number % 3 == 0,
    )


def _disruptive_lanes(restarted, others, dice, is_hard):
    def fault(kind, after, seconds=(0, 0), worker=None):
        return Fault(kind, dice.uniform(*after), dice.uniform(*seconds), worker)

    def shuffled(kinds, after, seconds=(0, 0)):
        return [fault(kind, after, seconds) for kind in dice.sample(kinds, len(kinds))]

    cut, hung = dice.sample(others, 2)
    manager_errors = [Kind.MANAGER_429, Kind.MANAGER_500, Kind.MANAGER_500_LANDED]
    worker_errors = [Kind.WORKER_429, Kind.WORKER_500, Kind.WORKER_500_LANDED]
    partition = fault(Kind.LONG_CUT, (2, 4), _PARTITION, cut)
    healed = partition.after + partition.seconds  # all workers away at once is another fault
    down = (WORKER_LOST_SECONDS, WORKER_LOST_SECONDS + 1)
    return [
        [partition],
        [fault(Kind.RESTART, (healed, healed + 1), down, restarted)],
        [
            fault(Kind.SHORT_HANG, (1, 3), _SHORT, hung),
            fault(Kind.SHORT_CUT, (1, 3), _SHORT, hung),
            fault(Kind.LONG_HANG, (4, 6), _NOTICEABLE_HANG if is_hard else _LONG, hung),
        ],
        shuffled([Kind.KILL, Kind.PAUSE], after=(3, 7)),
        shuffled(manager_errors, after=(0, 3), seconds=(2, 3)),
        shuffled(worker_errors, after=(0, 1), seconds=(2, 3)),
        shuffled([Kind.MANAGER_EVICTION] * EVICTIONS_PER_SIDE, after=(1, 5)),
        shuffled([Kind.WORKER_EVICTION] * EVICTIONS_PER_SIDE, after=(1, 5)),
        shuffled([Kind.COMPACTION] * 2, after=(2, 7)),
    ]


def _harmless_lanes(restarted, others, dice, is_hard):
    """One worker stays in sight, so that the others' jobs have somewhere to go.

    The second manager avoids the restarted cluster, whose Kueue may not see new Namespaces yet.
    """
    swapped, in_sight = dice.sample(others, 2)
    return [
        [Fault(Kind.UNAUTHORIZED, 0, dice.uniform(*_LONG), restarted)],
        [Fault(Kind.SWAP, 0, dice.uniform(*_LONG), swapped, in_sight)],
        [Fault(Kind.SECOND_MANAGER, 0, GC_SECONDS + 1, in_sight, swapped)],
        [Fault(Kind.LATE_CREATE, 0, dice.uniform(3, 5))],
        [Fault(Kind.KILL, dice.uniform(0, 2))] if is_hard else [],
    ]
