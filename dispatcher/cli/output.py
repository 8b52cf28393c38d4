"""Printing. Names and messages come from clusters, so their control characters are escaped."""

import json
import sys
from typing import TYPE_CHECKING, Literal, TypeAlias

import typer

from dispatcher import yamltree
from dispatcher.telemetry.text import escaped

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

Format: TypeAlias = Literal["table", "json", "yaml"]

_UNWRAPPED = 1 << 16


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
