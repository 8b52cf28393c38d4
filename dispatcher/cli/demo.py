"""`dispatcher demo`"""

import typer

from dispatcher.cli.exits import SIGNALLED
from dispatcher.cli.signals import run_until_signalled


def demo() -> None:
    """Start a local fleet, send a dozen Jobs through it, and show where each goes and why."""
    from dispatcher.cli.tour.script import play

    if stopped_by := run_until_signalled(play):
        raise typer.Exit(SIGNALLED + stopped_by)
