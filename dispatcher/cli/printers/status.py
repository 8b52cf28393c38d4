"""What `dispatcher status` prints."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from datetime import UTC, datetime

import anyio
import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from dispatcher.cli.output import Format, console, print_document, text
from dispatcher.kube.resources import Json
from dispatcher.tools.status.job_status import JobState
from dispatcher.tools.status.jobs import JobView
from dispatcher.tools.status.model import FleetModel
from dispatcher.tools.status.workers import QuotaUsage, WorkerHealth, WorkerView

STATE_STYLES = {
    JobState.WAITING: "yellow",
    JobState.STARTING: "cyan",
    JobState.RUNNING: "cyan",
    JobState.STOPPED: "red",
    JobState.SUCCEEDED: "green",
    JobState.FAILED: "red",
}

_IN_BYTES = ("memory", "ephemeral-storage", "hugepages-")
LISTED_JOBS = 50
_REFRESH_SECONDS = 0.5
_BAR = 10
_LONGEST_WHY = 120
_HEALTH_STYLES = {
    WorkerHealth.ACTIVE: "green",
    WorkerHealth.INACTIVE: "red",
    WorkerHealth.UNKNOWN: "dim",
}
_LISTED_STATES = (JobState.WAITING, JobState.STARTING, JobState.RUNNING, JobState.STOPPED)


def print_status(model: FleetModel, format: Format) -> None:
    if format == "table":
        print_all(_fleet(model, is_terminal=console().is_terminal))
    else:
        print_document(_document(model), format)


async def follow_status(model: FleetModel, format: Format) -> None:
    """Redraws a terminal in place. Anything else gets the whole report again after a change."""
    terminal = console()
    if format == "table" and terminal.is_terminal:
        with Live(console=terminal, auto_refresh=False) as live:
            while True:
                live.update(Group(*_fleet(model, is_terminal=True)), refresh=True)
                await anyio.sleep(_REFRESH_SECONDS)
    shown = None
    while True:
        current = model.revision, model.workers(), model.hidden(), model.staleness()
        if current != shown:
            if shown and format != "json":
                terminal.print("---" if format == "yaml" else "")
            print_status(model, format)
            shown = current
        await anyio.sleep(_REFRESH_SECONDS)


def _document(model: FleetModel) -> Json:
    return {
        "workers": [asdict(worker) for worker in model.workers()],
        "jobs": [asdict(model.jobs[key]) for key in sorted(model.jobs)],
        "hidden": model.hidden(),
        "stale": model.staleness(),
    }


def _fleet(model: FleetModel, *, is_terminal: bool) -> Iterator[RenderableType]:
    if cause := model.staleness():
        yield text(f"This may be out of date: {cause}", "bold red")
        yield ""
    if workers := model.workers():
        yield _workers(workers, with_bars=is_terminal)
        for worker in workers:
            if worker.problem:
                yield text(f"{worker.name}: {worker.problem}", "red")
        yield ""
    elif model.clusters.healthy:
        yield "The fleet has no workers. Add one with: dispatcher join"
        yield ""
    for note in model.hidden():
        yield text(note, "dim")
    if model.hidden():
        yield ""
    if model.jobs or model.workloads.healthy:
        yield from _jobs(list(model.jobs.values()), model.namespace, is_terminal=is_terminal)


def _workers(workers: Sequence[WorkerView], *, with_bars: bool) -> Table:
    resources = sorted({resource for worker in workers for resource in worker.quota})
    table = _table("WORKER", "STATUS", "RUNNING", "WAITING", *map(str.upper, resources))
    table.add_column("LABELS,TAINTS", overflow="fold")
    for worker in workers:
        status = Text(worker.health, _HEALTH_STYLES[worker.health])
        if worker.cordoned:
            status.append(",Cordoned", "yellow")
        quotas = (
            # More bars would not fit beside the labels.
            _quota(name, worker.quota.get(name), with_bar=with_bars and name != "memory")
            for name in resources
        )
        marks = [*(f"{key}={value}" for key, value in worker.labels.items()), *worker.taints]
        counts = str(worker.running), str(worker.waiting)
        table.add_row(text(worker.name), status, *counts, *quotas, text(" ".join(marks), "dim"))
    return table


def _quota(resource: str, quota: QuotaUsage | None, *, with_bar: bool) -> Text:
    if quota is None:
        return Text("-")
    capacity = "?" if quota.capacity is None else amount(resource, quota.capacity)
    figures = f"{amount(resource, quota.used)}/{capacity}"
    if not (with_bar and quota.capacity):
        return Text(figures)
    filled = min(round(_BAR * quota.used / quota.capacity), _BAR)
    return Text.assemble(("█" * filled, "cyan"), ("░" * (_BAR - filled), "dim"), f" {figures}")


def _jobs(jobs: list[JobView], namespace: str, *, is_terminal: bool) -> Iterator[RenderableType]:
    counts = Counter(job.state for job in jobs)
    totals = ", ".join(f"{counts[state]} {state.lower()}" for state in JobState if counts[state])
    where = f"namespace {namespace}" if namespace else "all namespaces"
    hint = ". Use -A for all namespaces" if namespace and not jobs else ""
    yield text(f"Jobs in {where}: {totals or 'none'}{hint}", "bold")
    live = sorted((job for job in jobs if job.state in _LISTED_STATES), key=_listing_order)
    listed = live[:LISTED_JOBS] if is_terminal else live
    if not listed:
        return
    headers = "JOB", "KIND", "STATE", "WORKER", "AGE"
    table = _table(*(headers if namespace else ("NAMESPACE", *headers)))
    table.add_column("WHY", overflow="fold")
    for job in listed:
        why = text("" if job.reason == "Running" else job.message)
        if is_terminal:
            why.truncate(_LONGEST_WHY, overflow="ellipsis")
        cells = (
            text(name_of(job)),
            text(job.kind),
            Text(job.state, STATE_STYLES[job.state]),
            text(job.worker or "-"),
            age(job.created),
            why,
        )
        table.add_row(*(cells if namespace else (text(job.namespace), *cells)))
    yield table
    if rest := len(live) - len(listed):
        yield Text(f"and {rest} more. To see all, pipe this to a pager, or use -o json", "dim")


def _listing_order(job: JobView) -> tuple[int, int, str, str, str]:
    return _LISTED_STATES.index(job.state), -job.priority, job.created, job.name, job.part


def _table(*headers: str) -> Table:
    columns = (Column(text(header), no_wrap=True) for header in headers)
    return Table(*columns, box=None, pad_edge=False, header_style="bold")


def print_all(parts: Iterable[RenderableType]) -> None:
    """Strips the spaces that pad a table's last column."""
    terminal = console()
    with terminal.capture() as captured:
        for part in parts:
            terminal.print(part)
    typer.echo("\n".join(line.rstrip() for line in captured.get().splitlines()), color=True)


def name_of(job: JobView) -> str:
    return f"{job.name} ({job.part})" if job.part else job.name


def amount(resource: str, value: float) -> str:
    """Rounded, as in `1.5Gi`."""
    if resource.startswith(_IN_BYTES):
        for power, suffix in (5, "Pi"), (4, "Ti"), (3, "Gi"), (2, "Mi"), (1, "Ki"):
            if value >= 1024**power:
                return f"{value / 1024**power:.1f}".removesuffix(".0") + suffix
    return f"{value:.3f}".rstrip("0").rstrip(".")


def age(time: str) -> str:
    seconds = max(int((datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds()), 0)
    for unit, length in ("d", 86400), ("h", 3600), ("m", 60):
        if seconds >= 2 * length:
            return f"{seconds // length}{unit}"
    return f"{seconds}s"
