"""How long jobs wait under each strategy: seeded traces, in virtual time, through the Scheduler.

`trace` has the workers' quotas and the jobs' sizes, arrivals and running times. A model `worker`
neither borrows nor preempts. Utilisation is counted up to the last arrival.
"""

import sys
from dataclasses import asdict
from itertools import product

from benchmarks.quality.simulation import simulate
from benchmarks.quality.summary import report
from benchmarks.quality.trace import LOADS, QUOTAS, make_trace
from benchmarks.report.flags import count

__all__ = ["add_arguments", "measure", "report"]

STRATEGIES = ("BestFit", "AllAtOnce", "Incremental")
PROFILES = {name: {"strategy": name} for name in STRATEGIES} | {
    "BestFit with SmallestQuota": {"plugins": {"score": {"enabled": [{"name": "SmallestQuota"}]}}}
}


def add_arguments(parser):
    number = {"type": count, "metavar": "N"}
    parser.add_argument("--seeds", default=8, help="traces for each load", **number)
    parser.add_argument("--trace-jobs", default=1500, help="in a trace", **number)


def measure(options, journal):
    runs = []
    for (load, share), seed in product(LOADS.items(), range(options.seeds)):
        print(f"Simulating the {load} load, seed {seed}", file=sys.stderr)
        trace = make_trace(seed, options.trace_jobs, share)
        for name, profile in PROFILES.items():
            outcome = simulate(trace, QUOTAS, profile, seed)
            runs.append({"load": load, "seed": seed, "strategy": name, **asdict(outcome)})
    journal.keep(runs)
