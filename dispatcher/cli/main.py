"""The `dispatcher` command."""

import typer

from dispatcher.cli import adapters, demo, plugin, run, sandbox, simulate
from dispatcher.cli.exits import ReportingGroup

app = typer.Typer(
    cls=ReportingGroup,
    help="Dispatch Kueue's jobs from a manager cluster to worker clusters.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they would show local variables, credentials among them
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run.run)
app.command()(simulate.simulate)
app.command()(adapters.adapters)
app.command()(demo.demo)
app.add_typer(sandbox.app, name="sandbox")
app.add_typer(plugin.app, name="plugin")


def main() -> None:
    app()
