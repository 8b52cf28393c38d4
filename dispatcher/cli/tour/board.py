"""The demo's tables. All that they say of jobs is read from the manager."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rich import box
from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from dispatcher.kube.meta import status_of, true_condition
from dispatcher.kube.resources import Json, Key
from dispatcher.kueue.claim import placement_of
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.layout import DEMO

_STYLES = {"Waiting": "yellow", "Starting": "cyan", "Running": "cyan", "Complete": "green"}


@dataclass(frozen=True, slots=True)
class Row:
    job: str
    cpus: int
    state: str
    worker: str
    why: str


class Board:
    def __init__(
        self, names: Sequence[str], jobs: Mapping[Key, Json], workloads: Mapping[Key, Json]
    ) -> None:
        self._names = names
        self._jobs = jobs
        self._workloads = workloads

    @property
    def is_complete(self) -> bool:
        return sum(row.state == "Complete" for row in self.rows()) == len(self._names)

    def rows(self) -> list[Row]:
        workloads = {w.owner.name: w for w in map(Workload, self._workloads.values()) if w.owner}
        jobs = (self._jobs.get(Key(DEMO.namespace, name)) for name in self._names)
        return [_row(job, workloads.get(Key.of(job).name)) for job in jobs if job]

    def render(self) -> Group:
        rows = self.rows()
        return Group(_workers_table(rows), _jobs_table(rows))


def _row(job: Json, workload: Workload | None) -> Row:
    spec = job["spec"]
    cpus = int(spec["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"])
    worker = (workload.cluster_name if workload else None) or ""
    message = next((check.message for check in workload.checks), "") if workload else ""
    # Of the whole account, a running job shows the scores that won it its worker.
    _, found, scores = (placement_of(workload) if workload else "").partition("Scores: ")
    why = found + scores if worker and found else message
    return Row(Key.of(job).name, cpus * spec["parallelism"], _state(job, worker), worker, why)


def _state(job: Json, worker: str) -> str:
    if true_condition(job, "Complete"):
        return "Complete"
    if not worker:
        return "Waiting"
    return "Running" if status_of(job).get("startTime") else "Starting"


def _workers_table(rows: Sequence[Row]) -> Table:
    table = _table("WORKER", "TIER", "PRICE", "CPUS IN USE")
    for worker in DEMO.workers:
        used = sum(
            row.cpus for row in rows if row.worker == worker.name and row.state != "Complete"
        )
        free = max(int(worker.cpu) - used, 0)
        bar = Text.assemble(("█" * used, "cyan"), ("░" * free, "dim"), f" {used}/{worker.cpu}")
        table.add_row(worker.name, worker.labels["tier"], worker.labels["price"], bar)
    return table


def _jobs_table(rows: Sequence[Row]) -> Table:
    why = Column("WHY", no_wrap=True, overflow="ellipsis", ratio=1)
    table = _table("JOB", "CPUS", Column("STATE", width=8), "WORKER", why)
    table.expand = True
    for row in rows:
        state = Text(row.state, _STYLES[row.state])
        table.add_row(row.job, str(row.cpus), state, row.worker, Text(row.why))
    return table


def _table(*columns: str | Column) -> Table:
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, title=" ")
