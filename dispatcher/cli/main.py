"""The `dispatcher` command."""

from importlib.metadata import version
from typing import Annotated

import typer

from dispatcher.cli import cordon, dashboard, declare_dead, demo, drain, explain, join, leave
from dispatcher.cli.commands import (
    adapters,
    config,
    doctor,
    estimator,
    logs,
    plugin,
    run,
    sandbox,
    simulate,
    status,
)
from dispatcher.cli.runner import ReportingGroup
from dispatcher.cli.switches import GoSwitches

app = typer.Typer(
    cls=ReportingGroup,
    help="Dispatch Kueue's jobs from a manager cluster to worker clusters.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they would show local variables, credentials among them
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(cls=GoSwitches)(run.run)
app.command(cls=GoSwitches)(estimator.estimator)
app.command()(status.status)
app.command()(explain.explain)
app.command()(logs.logs)
app.command()(dashboard.dashboard)
app.command()(doctor.doctor)
app.command()(join.join)
app.command()(leave.leave)
app.command()(cordon.cordon)
app.command()(cordon.uncordon)
app.command()(drain.drain)
app.command()(declare_dead.declare_dead)
app.command()(simulate.simulate)
app.command()(adapters.adapters)
app.command()(demo.demo)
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
