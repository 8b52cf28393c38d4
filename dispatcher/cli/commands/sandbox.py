"""`dispatcher demo` and `dispatcher sandbox`"""

from functools import partial
from typing import Annotated

import typer

from dispatcher.cli.flags import GoSwitches
from dispatcher.cli.runner import SIGNALLED, run_until_signalled

app = typer.Typer(help="Run a local fleet of real API servers.", no_args_is_help=True)


def demo() -> None:
    """Send a dozen Jobs through a local fleet. It shows where each goes, and why."""
    from dispatcher.sandbox.demo.jobs import run_demo

    if stopped_by := run_until_signalled(run_demo):
        raise typer.Exit(SIGNALLED + stopped_by)


@app.command(cls=GoSwitches)
def up(
    dispatcher: Annotated[
        bool, typer.Option(help="Run the demo's dispatcher too. Turn it off to run your own.")
    ] = True,
) -> None:
    """Run the demo's fleet until Ctrl-C, for use with kubectl."""
    from dispatcher.sandbox.demo.fleet import run_sandbox

    run_until_signalled(partial(run_sandbox, with_dispatcher=dispatcher))
