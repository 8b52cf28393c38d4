"""Printing. Names and messages come from clusters, so their control characters are escaped."""

import json
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal, TypeAlias

import typer

from dispatcher import yamltree
from dispatcher.telemetry.text import escaped

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

Format: TypeAlias = Literal["table", "json", "yaml"]

_UNWRAPPED = 1 << 16
_NARROWEST_COLUMN = 24


def say(line: str) -> None:
    typer.echo(escaped(line))


def note(line: str) -> None:
    """On stderr, so that stdout stays valid JSON."""
    typer.echo(f"note: {escaped(line)}", err=True)


def print_document(document: object, format: Format) -> None:
    """As JSON, or else as YAML. Both escape control characters."""
    if format == "json":
        typer.echo(json.dumps(document, indent=2))
        return
    as_json = json.dumps(document, ensure_ascii=False)  # so that there are no anchors or tags
    as_yaml = yamltree.dump(
        json.loads(as_json), width=_UNWRAPPED, allow_unicode=as_json.isprintable()
    )
    typer.echo(as_yaml, nl=False)


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Drawn on stderr, if that is a terminal. Call what it yields with how much is done."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        bar.console.show_cursor()  # a signal that ends the process would leave it hidden
        task = bar.add_task(title, total=total)
        yield lambda done: bar.update(task, completed=done)


def terminal_width() -> int:
    """Only a terminal gets wrapped lines."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize


def table_lines(rows: Sequence[Sequence[str]], width: int = sys.maxsize) -> Iterator[str]:
    """Aligned columns of plain text. Only the last column wraps."""
    cells = [[escaped(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) + 2 for column in zip(*cells, strict=True)]
    for *first, last in cells:
        start = "".join(map(str.ljust, first, widths))
        for line in wrap(last, max(width - len(start), _NARROWEST_COLUMN), hanging="") or [""]:
            yield (start + line).rstrip()
            start = " " * len(start)


def wrap(text: str, width: int, hanging: str = "    ") -> list[str]:
    """Names are never split, so that they can be copied."""
    return textwrap.wrap(
        escaped(text),
        width,
        subsequent_indent=hanging,
        break_long_words=False,
        break_on_hyphens=False,
    )


def text(content: object, style: str = "") -> "Text":
    """Escapes text for a console. Use it for everything that we did not write ourselves."""
    from rich.text import Text

    return Text(escaped(str(content)), style)


def console() -> "Console":
    """It ignores markup. In a pipe it has no colour and does not wrap, so that grep works."""
    from rich.console import Console

    class Stdout(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError

    width = None if sys.stdout.isatty() else _UNWRAPPED
    return Stdout(markup=False, emoji=False, highlight=False, width=width)
