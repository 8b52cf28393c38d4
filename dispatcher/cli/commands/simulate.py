"""`dispatcher simulate`"""

from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import typer

from dispatcher.cli import flags
from dispatcher.cli.output import note, print_document
from dispatcher.settings.errors import ConfigurationError


def simulate(
    job_files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE", help="Manifests of jobs or Workloads, in the order to place them."
        ),
    ],
    fleet: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A SimulatedFleet. Without one, the fleet is read live."),
    ] = None,
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", metavar="NAME", help="For jobs that name none."),
    ] = None,
    config: flags.Config = None,
    compare: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A second configuration to try. May be repeated."),
    ] = None,
    profile: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Use this profile for every job."),
    ] = None,
    output: Annotated[Literal["table", "json"], flags.OUTPUT] = "table",
) -> None:
    """Show where jobs would go and why, and write nothing."""
    from dispatcher.cli.printers.simulate import as_tables
    from dispatcher.tools.simulate.simulation import Simulation

    if fleet and (kubeconfig or context):
        raise ConfigurationError("--fleet replaces the manager; drop --kubeconfig and --context")
    results = Simulation(
        job_files=job_files,
        options=flags.options_of(config, kubeconfig, context),
        compared=flags.options_of(compare) if compare else None,
        fleet_file=fleet,
        namespace=namespace,
        profile=profile,
        note=cache(note),  # prints each note only once
    ).run()
    if output == "json":
        print_document({"jobs": [result.as_json() for result in results]}, output)
    else:
        typer.echo(as_tables(results))
