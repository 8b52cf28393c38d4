"""The traces that are replayed: a real one, and seeded ones so that nothing is fitted to it.

The real one is `trace_job_Philly_SLO.csv` from S-Lab-System-Group/ChronusArtifact (MIT), whose
authors derived it from Microsoft's Philly traces (msr-fiddle/philly-traces, CC BY 4.0). Its times
are taken to be minutes. It is one cluster's trace, so the fleet is ours.
"""

import csv
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dispatcher.tools.simulate.replay import TraceJob

GPU = "nvidia.com/gpu"
LARGE = 16  # GPUs, which is all of the smallest worker
LIMIT_FACTORS = (1, 3)  # a job's time limit over its running time, drawn evenly

PHILLY = "Philly"
PHILLY_QUOTAS = (64, 64, 48, 32, 32, 16)
PHILLY_RUNS = 5

SEEDED_QUOTAS = (32, 16, 96, 48, 16, 128, 32, 64)
SIZES = {1: 0.35, 2: 0.2, 4: 0.18, 8: 0.14, 16: 0.08, 32: 0.04, 64: 0.01}  # GPUs, and how often
MEDIAN_SECONDS, SIGMA = 2 * 3600, 1.0  # of the log-normal running time
LOADS = {"light": 0.5, "heavy": 0.9}  # the share of the fleet's quota that the jobs ask for


@dataclass(frozen=True)
class Trace:
    name: str
    quotas: Sequence[int]
    """Each worker's GPUs."""
    runs: Sequence[Sequence[TraceJob]]
    """Each is replayed on an empty fleet."""
    has_limits: bool = False

    def with_limits(self):
        chance = random.Random("limits")

        def limited(job):
            seconds = math.ceil(job.run_seconds * chance.uniform(*LIMIT_FACTORS))
            return replace(job, limit_seconds=max(seconds, 1))

        return replace(self, runs=[list(map(limited, run)) for run in self.runs], has_limits=True)


def philly_trace(file):
    """The jobs that ask for GPUs, each at a seeded second of its minute, dealt out by their id."""
    chance = random.Random("seconds")
    runs = [[] for _ in range(PHILLY_RUNS)]
    with file.open(newline="", encoding="utf-8") as lines:
        for row in csv.DictReader(lines):
            if gpus := int(row["num_gpu"]):
                job = TraceJob(
                    name=f"job-{row['job_id']}",
                    namespace=row["user"].replace("_", "-"),
                    submit_seconds=60 * int(row["submit_time"]) + chance.randrange(60),
                    run_seconds=60 * int(row["duration"]),
                    requests={GPU: 1000 * gpus},
                )
                runs[int(row["job_id"]) % PHILLY_RUNS].append(job)
    return Trace(PHILLY, PHILLY_QUOTAS, runs)


def seeded_trace(load, seeds, jobs):
    """Jobs of mixed sizes and one priority, which arrive at random."""
    runs = [_seeded_run(random.Random(seed), jobs, LOADS[load]) for seed in range(seeds)]
    return Trace(f"Seeded, {load} load", SEEDED_QUOTAS, runs)


def _seeded_run(chance, jobs, load):
    sizes = chance.choices(list(SIZES), list(SIZES.values()), k=jobs)
    durations = [chance.lognormvariate(math.log(MEDIAN_SECONDS), SIGMA) for _ in sizes]
    work = sum(gpus * seconds for gpus, seconds in zip(sizes, durations, strict=True))
    span = work / (load * sum(SEEDED_QUOTAS))
    times = sorted(chance.uniform(0, span) for _ in sizes)
    return [
        TraceJob(name=f"job-{n}", submit_seconds=at, run_seconds=run, requests={GPU: 1000 * gpus})
        for n, (at, run, gpus) in enumerate(zip(times, durations, sizes, strict=True))
    ]
