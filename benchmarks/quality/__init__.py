"""How long jobs wait under the default settings and under AllAtOnce, in `simulate`'s replay.

`traces` has the jobs and the fleets. Each trace is replayed as it is, and then with time limits.
"""

import sys
from itertools import product
from pathlib import Path

from benchmarks.quality.replays import figures_of
from benchmarks.quality.summary import BASELINE, DEFAULT, report
from benchmarks.quality.traces import LOADS, philly_trace, seeded_trace
from benchmarks.report.flags import count

__all__ = ["add_arguments", "measure", "report"]

PHILLY_FILE = Path(__file__).parents[3] / "shared/traces/trace_job_Philly_SLO.csv"
PLACEMENTS = {DEFAULT: {}, BASELINE: {"profiles": [{"strategy": BASELINE}]}}


def add_arguments(parser):
    parser.add_argument(
        "--philly",
        type=Path,
        metavar="FILE",
        help=f"ChronusArtifact's {PHILLY_FILE.name}; by default in ../shared/traces",
    )
    number = {"type": count, "metavar": "N"}
    parser.add_argument("--seeds", default=8, help="seeded runs for each load", **number)
    parser.add_argument("--trace-jobs", default=1500, help="in a seeded run", **number)


def measure(options, journal):
    traces = [seeded_trace(load, options.seeds, options.trace_jobs) for load in LOADS]
    if options.philly or PHILLY_FILE.exists():
        with journal.step("reading the Philly trace"):
            traces.insert(0, philly_trace(options.philly or PHILLY_FILE))
    variants = (variant for each in traces for variant in (each, each.with_limits()))
    cases = []
    for trace, (strategy, placement) in product(variants, PLACEMENTS.items()):
        name = f"{trace.name}{', with time limits,' * trace.has_limits} under {strategy}"
        print(f"Replaying {name}", file=sys.stderr)
        with journal.step(name):
            case = {"trace": trace.name, "limits": trace.has_limits, "strategy": strategy}
            cases.append(case | figures_of(trace, placement))
            journal.keep(cases)
