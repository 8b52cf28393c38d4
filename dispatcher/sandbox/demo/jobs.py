"""The demo: submits a dozen Jobs, and shows them as the manager sees them until all complete."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import anyio
from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from dispatcher.kube.client import Scope
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import status_of, true_condition
from dispatcher.kube.pods import has_ended
from dispatcher.kube.resources import JOBS, PODS, Json, ObjectKey
from dispatcher.kueue.api import WORKLOADS
from dispatcher.kueue.records import placement_of
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox import Sandbox, SandboxError, manifests, programs
from dispatcher.sandbox.demo.fleet import StepPrinter, demo_fleet
from dispatcher.sandbox.layout import DEMO

# Name, pods, CPUs for each, and seconds. Together they want more than the fleet has.
_JOBS = (
    ("etl-1", 1, 2, 9),
    ("etl-2", 1, 2, 7),
    ("train-1", 2, 2, 8),
    ("render-1", 3, 4, 8),
    ("train-2", 2, 2, 10),
    ("index-1", 1, 2, 7),
    ("index-2", 1, 2, 6),
    ("etl-3", 1, 2, 4),
    ("train-3", 2, 2, 4),
    ("report-1", 1, 1, 3),
    ("render-2", 2, 4, 4),
    ("report-2", 1, 1, 3),
)
_SHOWN_JOB = _JOBS[-1][0]
_SHOWN_PODS = f"job-name={_SHOWN_JOB}"
_SECONDS_BETWEEN_JOBS = 0.5
_SECONDS_BETWEEN_FRAMES = 0.1
_TIMEOUT_SECONDS = 180
_STYLES = {"Waiting": "yellow", "Starting": "cyan", "Running": "cyan", "Complete": "green"}


@dataclass(frozen=True, slots=True)
class JobRow:
    job: str
    cpus: int
    state: str
    worker: str
    why: str


async def run_demo() -> None:
    steps = StepPrinter()
    async with demo_fleet(steps, with_dispatcher=True) as sandbox:
        kubectl = await programs.kubectl(steps.say)
        steps.say(f"Submitting {len(_JOBS)} Jobs. Each goes to the cheapest worker with room")
        with anyio.move_on_after(_TIMEOUT_SECONDS) as deadline:
            await _watch(sandbox, steps)
        if deadline.cancelled_caught:
            raise SandboxError(f"the Jobs did not complete within {_TIMEOUT_SECONDS} s")
        steps.say(f"All {len(_JOBS)} Jobs are complete on the manager")
        steps.say("Their Pods ran on the workers, and kubectl reads them on the manager:")
        for command in (f"get pods -l {_SHOWN_PODS} -o wide", f"logs job/{_SHOWN_JOB}"):
            await _show_kubectl(kubectl, sandbox, command, steps.console)
        steps.console.print()


async def _show_kubectl(program: Path, sandbox: Sandbox, command: str, console: Console) -> None:
    flags = f"--kubeconfig={sandbox.kubeconfig}", f"--cache-dir={sandbox.folder / 'kubectl'}"
    done = await anyio.run_process([program, *flags, *command.split()], check=False)
    if done.returncode:
        raise SandboxError(f"kubectl {command} failed: {done.stderr.decode().strip()}")
    console.print(f"\n$ kubectl {command}", style="bold")
    console.print(done.stdout.decode().rstrip(), no_wrap=True, overflow="crop")


async def _watch(sandbox: Sandbox, steps: StepPrinter) -> None:
    jobs, workloads = Informer(JOBS), Informer(WORKLOADS)
    pods = Informer(PODS, Scope(labels=_SHOWN_PODS))
    rows: list[JobRow] = []

    def is_over() -> bool:
        are_complete = sum(row.state == "Complete" for row in rows) == len(_JOBS)
        return are_complete and any(map(has_ended, pods.cache.values()))

    async with anyio.create_task_group() as tasks:
        for informer in jobs, workloads, pods:
            tasks.start_soon(informer.run, sandbox.manager.client)
        tasks.start_soon(_submit, sandbox)
        with Live(console=steps.console, auto_refresh=False) as live:
            while not is_over():
                await anyio.sleep(_SECONDS_BETWEEN_FRAMES)
                earlier = {row.job: row.state for row in rows}
                rows = rows_of(jobs.cache, workloads.cache.values())
                live.update(Group(_workers_table(rows), _jobs_table(rows)), refresh=True)
                if not steps.console.is_terminal:  # where the tables show only at the end
                    for row in rows:
                        if row.worker and row.state != earlier.get(row.job):
                            steps.say(f"{row.job}: {row.state} on {row.worker}")
        steps.console.print()
        tasks.cancel_scope.cancel()


async def _submit(sandbox: Sandbox) -> None:
    for name, pods, cpus, seconds in _JOBS:
        job = manifests.job(
            name, DEMO.namespace, DEMO.name, pods=pods, cpu=str(cpus), seconds=seconds
        )
        await sandbox.manager.client.create(JOBS, job)
        await anyio.sleep(_SECONDS_BETWEEN_JOBS)


def rows_of(jobs: Mapping[ObjectKey, Json], workloads: Iterable[Json]) -> list[JobRow]:
    """In the order of submission."""
    by_job = {each.owner.name: each for each in map(Workload, workloads) if each.owner}
    keys = (ObjectKey(DEMO.namespace, name) for name, *_ in _JOBS)
    return [_row(jobs[key], by_job.get(key.name)) for key in keys if key in jobs]


def _row(job: Json, workload: Workload | None) -> JobRow:
    spec = job["spec"]
    cpus = int(spec["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"])
    worker = (workload.cluster_name if workload else None) or ""
    name, why = ObjectKey.of(job).name, _why(workload) if workload else ""
    return JobRow(name, cpus * spec["parallelism"], _state(job, worker), worker, why)


def _why(workload: Workload) -> str:
    """The scores that placed the job, or else why it waits."""
    record = placement_of(workload)
    if workload.cluster_name and record and record.scores:
        return f"Scores: {', '.join(each.describe() for each in record.scores)}."
    return next((check.message for check in workload.checks), "")


def _state(job: Json, worker: str) -> str:
    if true_condition(job, "Complete"):
        return "Complete"
    if not worker:
        return "Waiting"
    return "Running" if status_of(job).get("startTime") else "Starting"


def _workers_table(rows: Sequence[JobRow]) -> Table:
    table = _table("WORKER", "TIER", "PRICE", "CPUS IN USE")
    for worker in DEMO.workers:
        used = sum(
            row.cpus for row in rows if row.worker == worker.name and row.state != "Complete"
        )
        free = max(int(worker.cpu) - used, 0)
        bar = Text.assemble(("█" * used, "cyan"), ("░" * free, "dim"), f" {used}/{worker.cpu}")
        table.add_row(worker.name, worker.labels["tier"], worker.labels["price"], bar)
    return table


def _jobs_table(rows: Sequence[JobRow]) -> Table:
    why = Column("WHY", no_wrap=True, overflow="ellipsis", ratio=1)
    table = _table("JOB", "CPUS", Column("STATE", width=8), "WORKER", why)
    table.expand = True
    for row in rows:
        state = Text(row.state, _STYLES[row.state])
        table.add_row(row.job, str(row.cpus), state, row.worker, Text(row.why))
    return table


def _table(*columns: str | Column) -> Table:
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, title=" ")
