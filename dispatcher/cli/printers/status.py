"""What `dispatcher status` prints."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import compress

import anyio
import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from dispatcher.cli.output import Format, console, print_document, text
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.tools.status.heartbeats import DispatcherState
from dispatcher.tools.status.job_status import JobState
from dispatcher.tools.status.jobs import FenceView, JobView, PlaceView
from dispatcher.tools.status.model import FleetModel
from dispatcher.tools.status.queues import QueueState, QuotaUsage
from dispatcher.tools.status.workers import WorkerHealth, WorkerView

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
LISTED_FAILURES = 5
_REFRESH_SECONDS = 0.5
_BAR = 10
_LONGEST_WHY = 230
_NARROWEST_LAST_COLUMN = 50
_GAP = 2
_HEALTH_STYLES = {
    WorkerHealth.ACTIVE: "green",
    WorkerHealth.INACTIVE: "red",
    WorkerHealth.UNKNOWN: "dim",
}
_QUEUE_STYLES = {
    QueueState.ACTIVE: "green",
    QueueState.FULL: "yellow",
    QueueState.STOPPED: "red",
    QueueState.INACTIVE: "red",
}
_JOB_HEADERS = ("NAMESPACE", "JOB", "KIND", "STATE", "PLACE", "WORKER", "AGE", "WHY")
_CLOSED = (QueueState.STOPPED, QueueState.INACTIVE)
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
        notes = model.hidden(), model.staleness(), model.dispatcher(), model.fences.views()
        current = dict(model.jobs), _places(model), model.workers(), notes
        if current != shown:
            if shown and format != "json":
                terminal.print("---" if format == "yaml" else "")
            print_status(model, format)
            shown = current
        await anyio.sleep(_REFRESH_SECONDS)


def _places(model: FleetModel) -> dict[ObjectKey, PlaceView]:
    queue = model.queue()
    return {key: place for key in model.jobs if (place := queue.place_of(key))}


def _document(model: FleetModel) -> Json:
    places = {key: asdict(place) for key, place in _places(model).items()}
    return {
        "workers": [asdict(worker) for worker in model.workers()],
        "fences": [asdict(fence) for fence in model.fences.views()],
        "jobs": [
            asdict(model.jobs[key]) | {"place": places.get(key)} for key in sorted(model.jobs)
        ],
        "hidden": model.hidden(),
        "dispatcher": asdict(model.dispatcher()),
        "stale": model.staleness(),
    }


def _fleet(model: FleetModel, *, is_terminal: bool) -> Iterator[RenderableType]:
    dispatcher, notes = model.dispatcher(), model.hidden()
    if dispatcher.state is DispatcherState.DOWN:
        yield from (text(dispatcher.message, "bold red"), "")
    elif cause := model.staleness():
        yield from (text(f"This may be out of date: {cause}", "bold red"), "")
    elif dispatcher.state is DispatcherState.UNKNOWN:
        notes.append(dispatcher.message)
    if workers := model.workers():
        yield from _workers(workers, with_bars=is_terminal)
        yield ""
    elif model.clusters.healthy:
        yield "The fleet has no workers. Add one with: dispatcher join"
        yield ""
    yield from _fences(model.fences.views())
    if model.jobs or model.workloads.healthy:
        yield from _jobs(model, is_terminal=is_terminal)
    if notes:
        yield ""
        yield from (text(note, "dim") for note in notes)


def _workers(workers: Sequence[WorkerView], *, with_bars: bool) -> Iterator[RenderableType]:
    resources = sorted({resource for worker in workers for resource in worker.quota})

    def quotas(quota: Mapping[str, QuotaUsage]) -> Iterator[Text]:
        # More bars would not fit beside the labels.
        for name in resources:
            yield _quota(name, quota.get(name), with_bar=with_bars and name != "memory")

    rows, problems, blank = [], [], Text()
    for worker in workers:
        status = Text(worker.health, _HEALTH_STYLES[worker.health])
        if cordon := worker.cordon:
            status.append(",Draining" if cordon.drain_deadline else ",Cordoned", "yellow")
        marks = [*(f"{key}={value}" for key, value in worker.labels.items()), *worker.taints]
        counts = Text(str(worker.running)), Text(str(worker.waiting))
        closed = [each for each in worker.queues if each.state in _CLOSED]
        queues = worker.queues if closed or len(worker.queues) > 1 else []
        totals = [blank] * len(resources) if queues else quotas(worker.quota)
        rows.append([text(worker.name), status, *counts, *totals, text(" ".join(marks), "dim")])
        for queue in queues:
            state = Text(queue.state, _QUEUE_STYLES[queue.state])
            name = text(f"  queue {queue.name}")
            rows.append([name, state, blank, blank, *quotas(queue.quota), blank])
        causes = filter(None, (worker.problem, *(each.message for each in closed)))
        problems += [text(f"{worker.name}: {cause}", "red") for cause in causes]
        if cordon and cordon.message:
            problems.append(text(f"{worker.name}: {cordon.message}", "yellow"))
    headers = "WORKER", "STATUS", "RUNNING", "WAITING", *map(str.upper, resources), "LABELS,TAINTS"
    yield from _table(headers, rows)
    yield from problems
    for each in (each for worker in workers for each in worker.reservations):
        yield text(f"{each.worker} reserves {each.message}", "yellow")


def _fences(fences: Sequence[FenceView]) -> Iterator[RenderableType]:
    for each in fences:
        style = "red" if each.problem or each.workers == [] else ""
        yield text(f"Fence of {each.namespace}: {each.message}", style)
    if fences:
        yield ""


def _quota(resource: str, quota: QuotaUsage | None, *, with_bar: bool) -> Text:
    if quota is None:
        return Text("-")
    capacity = "?" if quota.capacity is None else amount(resource, quota.capacity)
    figures = f"{amount(resource, quota.used)}/{capacity}"
    if not (with_bar and quota.capacity):
        return Text(figures)
    filled = min(round(_BAR * quota.used / quota.capacity), _BAR)
    return Text.assemble(("█" * filled, "cyan"), ("░" * (_BAR - filled), "dim"), f" {figures}")


def _jobs(model: FleetModel, *, is_terminal: bool) -> Iterator[RenderableType]:
    jobs, namespace, places = model.jobs.values(), model.namespace, _places(model)

    def place_of(job: JobView) -> PlaceView | None:
        return places.get(ObjectKey(job.namespace, job.workload))

    counts = Counter(job.state for job in jobs)
    totals = ", ".join(f"{counts[state]} {state.lower()}" for state in JobState if counts[state])
    where = f"namespace {namespace}" if namespace else "all namespaces"
    hint = ". Use -A for all namespaces" if namespace and not jobs else ""
    yield text(f"Jobs in {where}: {totals or 'none'}{hint}", "bold")
    live = [job for job in jobs if job.state in _LISTED_STATES]
    live.sort(key=lambda job: _listing_order(job, place_of(job)))
    failed = [job for job in jobs if job.state is JobState.FAILED]
    failed.sort(key=lambda job: job.created, reverse=True)
    listed = [*live[:LISTED_JOBS], *failed[:LISTED_FAILURES]] if is_terminal else [*live, *failed]
    if not listed:
        return
    is_left_out = {"NAMESPACE": bool(namespace), "PLACE": not places}
    shown = [not is_left_out.get(header) for header in _JOB_HEADERS]
    rows = (_job_row(job, place_of(job), is_terminal=is_terminal) for job in listed)
    yield from _table([*compress(_JOB_HEADERS, shown)], [[*compress(row, shown)] for row in rows])
    if rest := len(live) + len(failed) - len(listed):
        yield Text(f"and {rest} more. To see all, pipe this to a pager, or use -o json", "dim")


def _job_row(job: JobView, place: PlaceView | None, *, is_terminal: bool) -> list[Text]:
    why = text("" if job.reason == "Running" else job.message)
    if is_terminal:
        why.truncate(_LONGEST_WHY, overflow="ellipsis")
    state = Text(job.state, "red" if job.warning else STATE_STYLES[job.state])
    names = job.namespace, name_of(job), job.display_kind
    position = str(place.position or f">={place.ahead + 1}") if place else "-"
    facts = position, job.worker or "-", age(job.created)
    return [*map(text, names), state, *map(text, facts), why]


def _listing_order(job: JobView, place: PlaceView | None) -> tuple[float | str, ...]:
    """Jobs in trouble first, so that a terminal shows them however many others there are."""
    return (
        not job.warning,
        _LISTED_STATES.index(job.state),
        place.ahead if place else math.inf,
        -job.priority,
        job.created,
        job.name,
        job.part,
    )


def _table(headers: Sequence[str], rows: Sequence[Sequence[Text]]) -> Iterator[RenderableType]:
    """Where the last column would be too narrow to read, it goes under each row instead."""
    rows = [[text(header, "bold") for header in headers], *rows]
    *widths, last = (max(cell.cell_len for cell in column) for column in zip(*rows, strict=True))
    room = console().width - sum(width + _GAP for width in widths)
    if room >= min(last, _NARROWEST_LAST_COLUMN):
        columns = (*(Column(no_wrap=True) for _ in widths), Column(overflow="fold"))
        table = Table.grid(*columns, padding=(0, _GAP))
        for row in rows:
            table.add_row(*row)
        yield table
        return
    for number, (*cells, rest) in enumerate(rows):
        line = Text()
        for cell, width in zip(cells, widths, strict=True):
            line.append_text(cell).append(" " * (width + _GAP - cell.cell_len))
        line.rstrip()
        yield line
        if number and rest:
            yield Padding(rest, (0, 0, 0, _GAP), expand=False)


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
