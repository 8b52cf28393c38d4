"""Our strategies and stock MultiKueue, in turn on one fleet of real API servers.

The contenders run three times each, in an order that rotates. Each run is a warm-up, five Jobs one
at a time, and a burst of 75. Every worker has room. A job's end and its clean-up are not measured.

- A job's time runs from quota reserved on the manager to its copy being unsuspended on a worker.
  The target is for jobs sent alone, since a burst's times are mostly queueing.
- The workers' API servers count the worker requests, until the job's status has come back. The
  count includes the watches that were renewed meanwhile.
- CPU is the dispatcher's, with its webhook. Stock's is that of the manager's Kueue with the
  MultiKueue gate on, less that with it off.
- All servers share the machine's cores, which favours the contender that asks less of them.
  Loopback has no latency, which favours the one that asks more.
"""

import sys
from dataclasses import asdict

import anyio

from benchmarks.end_to_end.contenders import CONTENDERS, choose
from benchmarks.end_to_end.summary import report
from benchmarks.end_to_end.testbed import Testbed
from benchmarks.end_to_end.trial import run_trial
from benchmarks.report.flags import count

__all__ = ["add_arguments", "measure", "report"]

MOST_FLEETS = 3  # of one size: a failed trial leaves its fleet unfit for the next


def add_arguments(parser):
    number = {"type": count, "metavar": "N"}
    parser.add_argument("--workers", nargs="+", default=[2, 5], help="fleet sizes", **number)
    parser.add_argument("--rounds", default=3, help="trials for each contender", **number)
    parser.add_argument("--jobs", default=75, help="in a burst", **number)
    parser.add_argument("--single-jobs", default=5, help="sent one at a time in a trial", **number)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, help="default: all at hand")


def measure(options, journal):
    contenders, trials = choose(options.contenders), []

    async def run_trials(workers, left):
        async with Testbed.start(workers, 1 + options.single_jobs + options.jobs) as testbed:
            while left:
                contender = left.pop(0)
                trial = await run_trial(testbed, contender, options.jobs, options.single_jobs)
                print(trial, file=sys.stderr)
                trials.append(asdict(trial))
                journal.keep(trials)

    for workers in options.workers:
        left = running_order(contenders, options.rounds)
        for _ in range(MOST_FLEETS):
            if left:
                with journal.step(f"a trial with {workers} workers"):
                    anyio.run(run_trials, workers, left, backend_options={"use_uvloop": True})


def running_order(contenders, rounds):
    """Each round begins one further on, so that no contender always meets the freshest fleet."""
    size = len(contenders)
    return [contenders[(first + n) % size] for first in range(rounds) for n in range(size)]
