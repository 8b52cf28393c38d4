"""`dispatcher sandbox`"""

from functools import partial
from typing import Annotated

import typer

from dispatcher.cli.runner import run_until_signalled

app = typer.Typer(help="A local fleet of real API servers.", no_args_is_help=True)


@app.command()
def up(
    dispatcher: Annotated[
        bool, typer.Option(help="Run the demo's dispatcher too. Leave it out to run your own.")
    ] = True,
) -> None:
    """Start the demo's fleet, and keep it running for kubectl until Ctrl-C."""
    from dispatcher.sandbox.demo.fleet import run_sandbox

    run_until_signalled(partial(run_sandbox, with_dispatcher=dispatcher))
