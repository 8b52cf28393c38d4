"""`dispatcher demo`"""

import typer

from dispatcher.cli.runner import SIGNALLED, run_until_signalled


def demo() -> None:
    """Start a local fleet, send a dozen Jobs through it, and show where each goes and why."""
    from dispatcher.sandbox.demo.jobs import run_demo

    if stopped_by := run_until_signalled(run_demo):
        raise typer.Exit(SIGNALLED + stopped_by)
