"""Whether a replay's waits agree with those of the same jobs on real API servers.

Run it with `python -m benchmarks.agreement`. It draws 36 jobs of mixed sizes from the Philly trace,
and sends them to two small workers faster than those can run them. A GPU becomes a CPU, and twenty
minutes of running become a second.

A wait runs from quota reserved on the manager to the copy being unsuspended. The replay is given
what a trace of that run would hold: when each job began to wait, and for how long it then ran.
The replay assumes that a start takes 0.15 s, so run this on an idle machine.
"""

import argparse
import random
import sys
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from statistics import fmean, median

import anyio
import yaml

from benchmarks.end_to_end.observer import Observer
from benchmarks.quality import PHILLY_FILE
from benchmarks.quality.replays import fleet_of, worker_names
from benchmarks.quality.traces import GPU, philly_trace
from benchmarks.report import Report, Row, Table, at_most, tables
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import true_condition
from dispatcher.kube.resources import JOBS
from dispatcher.placement import build_handles
from dispatcher.sandbox import Sandbox
from dispatcher.settings.placement import PlacementSettings
from dispatcher.tools.simulate.replay import StartedJob, replay
from tests.support.dispatchers import run_command
from tests.support.fleet import Fleet, Worker
from tests.support.waiting import eventually

QUOTAS = (8, 4)
HOURS = (1, 5)
SIZES = {1: 19, 2: 8, 4: 6, 8: 3}  # GPUs, and how many such jobs
SPEED = 20 * 60
LOAD = 1.2
PATIENCE_SECONDS = 300


def choose_jobs(file, seed):
    chance, (shortest, longest) = random.Random(seed), HOURS
    everything = (job for run in philly_trace(file).runs for job in run)
    suitable = [job for job in everything if shortest <= job.run_seconds / 3600 <= longest]
    jobs = []
    for gpus, number in SIZES.items():
        jobs += chance.sample([job for job in suitable if job.requests[GPU] == 1000 * gpus], number)
    jobs.sort(key=lambda job: job.submit_seconds)
    work = sum(job.requests[GPU] / 1000 * job.run_seconds / SPEED for job in jobs)
    gaps = [after.submit_seconds - before.submit_seconds for before, after in pairwise(jobs)]
    scale = work / (LOAD * sum(QUOTAS)) / sum(gaps)
    return [
        replace(
            job, namespace="default", submit_seconds=at * scale, run_seconds=job.run_seconds / SPEED
        )
        for job, at in zip(jobs, accumulate(gaps, initial=0), strict=True)
    ]


async def run_on_servers(jobs, placement):
    """Each job as it really arrived and ran, with its worker and its start."""
    ends = {}

    def on_copy(worker, _old, new):
        if new and true_condition(new, "Complete"):
            ends.setdefault(new["metadata"]["name"], (worker, anyio.current_time()))

    async def submit(fleet, job, at):
        await anyio.sleep_until(at)
        await fleet.submit(job.name, cpu=f"{job.requests[GPU]}m", seconds=job.run_seconds)

    def unfinished():
        return [job.name for job in jobs if job.name not in ends]

    names = worker_names(QUOTAS)
    workers = [Worker(name, cpu=str(quota)) for name, quota in zip(names, QUOTAS, strict=True)]
    async with (
        Sandbox.start(names) as sandbox,
        Fleet.carve(sandbox, *workers) as fleet,
        run_command(fleet, placement=placement) as dispatcher,
        Observer.watching(sandbox) as observer,
        anyio.create_task_group() as tasks,
    ):
        await dispatcher.says("Ready")
        for name, site in fleet.workers.items():
            informer = Informer(JOBS)
            informer.cache.changed.connect(partial(on_copy, name))
            tasks.start_soon(informer.run, site.client)
            await informer.wait_until_healthy()
        await fleet.submit("warm-up", seconds=0)
        await eventually(lambda: "warm-up" in ends)
        began = anyio.current_time() + 2  # by when the worker's status shows that it has ended
        for job in jobs:
            tasks.start_soon(submit, fleet, job, began + job.submit_seconds)
        await eventually(unfinished, lambda left: not left, timeout=PATIENCE_SECONDS)
        tasks.cancel_scope.cancel()

    def as_it_ran(job):
        (worker, end), start = ends[job.name], observer.starts[job.name][0]
        arrival = observer.reserved[job.name] - began
        ran = replace(job, submit_seconds=arrival, run_seconds=end - start)
        return StartedJob(ran, worker, start - began)

    return list(map(as_it_ran, jobs))


def report(real, replayed):
    pairs = list(zip(real, replayed, strict=True))
    lines = [
        [
            one.job.name,
            one.job.requests[GPU] // 1000,
            one.job.submit_seconds,
            one.job.run_seconds,
            *(one.cluster, other.cluster, one.wait_seconds, other.wait_seconds),
        ]
        for one, other in pairs
    ]
    header = ["Job", "CPUs", "Arrived", "Ran", "Worker", "Replayed", "Wait", "Replayed"]
    waits = [[each.wait_seconds for each in jobs] for jobs in (real, replayed)]
    figures = {"Mean": fmean, "Longest": max}
    sums = [[name, *map(figure, waits)] for name, figure in figures.items()]
    rows = [
        Row(f"{name} wait: the replay's error", 100 * abs(other / one - 1), at_most(15), "%")
        for name, one, other in sums
    ]
    errors = [abs(one - other) for one, other in zip(*waits, strict=True)]
    rows.append(Row("One job's wait: the replay's median error", median(errors), at_most(1), "s"))
    by_job = Table("Jobs, in seconds", header, lines)
    return Report(rows, [by_job, Table("Waits, in seconds", ["", "Real", "Replayed"], sums)])


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.agreement", description=__doc__.splitlines()[0]
    )
    parser.add_argument("--philly", type=Path, default=PHILLY_FILE, metavar="FILE")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="chooses the jobs")
    parser.add_argument(
        "--placement", type=yaml.safe_load, default={}, metavar="YAML", help="those settings"
    )
    options = parser.parse_args()
    if not options.philly.is_file():
        parser.error(f"there is no {options.philly}; name the Philly trace with --philly")
    handles = build_handles(PlacementSettings.model_validate(options.placement))
    jobs = choose_jobs(options.philly, options.seed)
    real = anyio.run(run_on_servers, jobs, options.placement)
    result = report(real, replay([each.job for each in real], fleet_of(QUOTAS), handles).started)
    print(tables.render([("real servers", result)]))
    return all(row.verdict == "met" for row in result.rows)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
