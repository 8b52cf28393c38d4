"""A fleet of unequal workers, and jobs of mixed sizes that arrive at random."""

import math
import random
from typing import NamedTuple

QUOTAS = {"a": 32, "b": 16, "c": 96, "d": 48, "e": 16, "f": 128, "g": 32, "h": 64}  # in CPUs
SIZES = {1: 0.35, 2: 0.2, 4: 0.18, 8: 0.14, 16: 0.08, 32: 0.04, 64: 0.01}  # CPUs, and how often
MEDIAN_SECONDS, SIGMA = 120, 1.0  # of the log-normal running time
LOADS = {"light": 0.5, "heavy": 0.9}  # the share of the fleet's quota that the jobs ask for


class Arrival(NamedTuple):
    at: float
    cpu: int
    seconds: float


def make_trace(seed, jobs, load):
    chance = random.Random(seed)
    sizes = chance.choices(list(SIZES), list(SIZES.values()), k=jobs)
    durations = [chance.lognormvariate(math.log(MEDIAN_SECONDS), SIGMA) for _ in sizes]
    work = sum(cpu * seconds for cpu, seconds in zip(sizes, durations, strict=True))
    span = work / (load * sum(QUOTAS.values()))
    times = sorted(chance.uniform(0, span) for _ in sizes)
    return list(map(Arrival, times, sizes, durations))
