"""What `status` and `explain` have in common in how they print."""

from collections.abc import Iterable
from datetime import UTC, datetime

import typer
from rich.console import RenderableType

from dispatcher.cli.output import console
from dispatcher.survey.jobs import JobView
from dispatcher.survey.standing import State

STATE_STYLES = {
    State.WAITING: "yellow",
    State.STARTING: "cyan",
    State.RUNNING: "cyan",
    State.STOPPED: "red",
    State.SUCCEEDED: "green",
    State.FAILED: "red",
}

_IN_BYTES = ("memory", "ephemeral-storage", "hugepages-")


def print_all(parts: Iterable[RenderableType]) -> None:
    """Without the spaces with which a table fills its last column."""
    terminal = console()
    with terminal.capture() as captured:
        for part in parts:
            terminal.print(part)
    typer.echo("\n".join(line.rstrip() for line in captured.get().splitlines()), color=True)


def name_of(job: JobView) -> str:
    return f"{job.name} ({job.part})" if job.part else job.name


def amount(resource: str, value: float) -> str:
    """Rounded for the eye, as in `1.5Gi`."""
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
