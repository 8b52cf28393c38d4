"""`dispatcher simulate`"""

from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import typer

from dispatcher.cli.flags import Config, Context, Kubeconfig, options_of
from dispatcher.cli.output import note, print_document
from dispatcher.settings.errors import ConfigurationError


def simulate(
    job_files: Annotated[
        list[Path],
        typer.Argument(help="Manifests of jobs or Workloads, in the order to place them."),
    ],
    fleet: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A SimulatedFleet. Without one, the fleet is read live."),
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", metavar="NAME", help="For jobs that name none."),
    ] = None,
    config: Config = None,
    compare: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A second configuration to try. May be repeated."),
    ] = None,
    profile: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The profile to use, whichever a job would have got."),
    ] = None,
    output: Annotated[
        Literal["table", "json"], typer.Option("--output", "-o", help="The form of the result.")
    ] = "table",
) -> None:
    """Show where jobs would go and why, and write nothing."""
    from dispatcher.cli.printers.simulate import as_tables
    from dispatcher.tools.simulate.simulation import Simulation

    if fleet and (kubeconfig or context):
        raise ConfigurationError(
            "--fleet stands in for the manager; drop --kubeconfig and --context"
        )
    results = Simulation(
        job_files=job_files,
        options=options_of(config, kubeconfig, context),
        compared=options_of(compare) if compare else None,
        fleet_file=fleet,
        namespace=namespace,
        profile=profile,
        note=cache(note),  # so that each is said once
    ).run()
    if output == "json":
        print_document({"jobs": [result.as_json() for result in results]}, output)
    else:
        typer.echo(as_tables(results))
