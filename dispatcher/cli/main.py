"""Lists the commands, in the order in which `--help` shows them."""

from importlib.metadata import version
from typing import Annotated

import typer

from dispatcher.cli.commands import (
    adapters,
    config,
    doctor,
    drain,
    estimator,
    logs,
    membership,
    plugin,
    run,
    sandbox,
    simulate,
    status,
)
from dispatcher.cli.flags import GoSwitches
from dispatcher.cli.runner import ReportingGroup

app = typer.Typer(
    cls=ReportingGroup,
    help="Dispatch Kueue's jobs from a manager cluster to worker clusters.",
    no_args_is_help=True,
    rich_markup_mode=None,  # rich's help cuts long flags short, and shows a switch as <bool>
    pretty_exceptions_enable=False,  # they would show local variables, credentials among them
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(cls=GoSwitches)(run.run)
app.command(cls=GoSwitches)(estimator.estimator)
app.command()(status.status)
app.command()(status.explain)
app.command()(logs.logs)
app.command()(status.dashboard)
app.command()(doctor.doctor)
app.command()(membership.join)
app.command()(membership.leave)
app.command()(drain.cordon)
app.command()(drain.uncordon)
app.command()(drain.drain)
app.command()(membership.declare_dead)
app.command()(simulate.simulate)
app.command()(sandbox.demo)
app.add_typer(adapters.app, name="adapters")
app.add_typer(config.app, name="config")
app.add_typer(sandbox.app, name="sandbox")
app.add_typer(plugin.app, name="plugin")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"dispatcher {version('multicluster-dispatcher')}")
        raise typer.Exit


@app.callback()
def _global_flags(
    _version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    app()
