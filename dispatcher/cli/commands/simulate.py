"""`dispatcher simulate`"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dispatcher.app.options import Options
from dispatcher.cli import flags
from dispatcher.cli.output import note, print_document, progress_bar
from dispatcher.cli.runner import on_manager
from dispatcher.settings.errors import ConfigurationError

if TYPE_CHECKING:
    from dispatcher.tools.simulate.simulation import Simulation
    from dispatcher.tools.simulate.trace_simulation import TraceReport


def simulate(
    ctx: typer.Context,
    job_files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="FILE", help="Manifests of jobs or Workloads, in the order to place them."
        ),
    ] = None,
    trace: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Replay a CSV file of jobs instead, and show their waits. Its columns are name, "
            "submitSeconds, runSeconds and one for each resource, and optionally namespace, "
            "queue, priority and limitSeconds. Needs --fleet.",
        ),
    ] = None,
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
    installation: flags.Installation = None,
    config: flags.Config = None,
    compare: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A second configuration to try. May be repeated."),
    ] = None,
    profile: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Use this profile for every job."),
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw the waits of --trace, as .png, .svg or .pdf."),
    ] = None,
    output: Annotated[Literal["table", "json"], flags.OUTPUT] = "table",
) -> None:
    """Show where jobs would go and why, or how long they would wait. It changes no cluster."""
    from dispatcher.cli.printers.wait_plot import check_plot_file, draw
    from dispatcher.tools.simulate.simulation import Simulation
    from dispatcher.tools.simulate.trace_simulation import TraceSimulation

    if mistake := _usage_mistake(job_files or [], trace, fleet, plot):
        ctx.fail(mistake)
    if fleet and (kubeconfig or context):
        raise ConfigurationError("--fleet replaces the manager; drop --kubeconfig and --context")
    if fleet and installation is not None:
        raise ConfigurationError("--fleet replaces the manager; give its settings with --config")
    if plot:
        check_plot_file(plot)
    options = flags.options_of(config, kubeconfig, context)
    if not fleet and (installation is not None or not config):
        options = _as_installed(options, installation)
    compared = flags.options_of(compare) if compare else None
    note_once = cache(note)
    if not (trace and fleet):
        simulation = Simulation(
            job_files=job_files or [],
            fleet_file=fleet,
            options=options,
            compared=compared,
            namespace=namespace,
            profile=profile,
            note=note_once,
        )
        _print_placements(simulation, output)
        return
    replays = TraceSimulation(
        trace_file=trace,
        fleet_file=fleet,
        options=options,
        compared=compared,
        namespace=namespace,
        profile=profile,
        note=note_once,
    )
    with progress_bar("Replaying", replays.total) as on_progress:
        report = replays.run(on_progress)
    if plot:
        draw(report, plot, trace.name, [_name_of(config), _name_of(compare)])
    _print_waits(report, output)


def _usage_mistake(
    job_files: Sequence[Path], trace: Path | None, fleet: Path | None, plot: Path | None
) -> str:
    if trace and job_files:
        return "Give either job files or --trace, not both."
    if trace:
        return "" if fleet else "--trace needs --fleet: a live fleet cannot be replayed."
    if tables := [file for file in job_files if file.suffix.lower() in (".csv", ".tsv")]:
        return f"Job files are YAML or JSON. To replay a trace, use --trace {str(tables[0])!r}."
    if plot:
        return "--plot needs --trace."
    return "" if job_files else "Give job files, or a trace with --trace."


def _as_installed(options: Options, installation: str | None) -> Options:
    from dispatcher.cli.settings import options_for_reading
    from dispatcher.tools.simulate.simulation import find_context

    find_context(options.kubeconfig, options.context)  # for its error, which offers --fleet
    found = on_manager(options, lambda manager: options_for_reading(manager, options, installation))
    if found.configuration.sources.files:  # or an error about a plugin of the pod's would puzzle
        note("The installed settings are used. --config gives others")
    return found


def _print_placements(simulation: "Simulation", output: Literal["table", "json"]) -> None:
    from dispatcher.cli.printers.simulate import as_tables

    results = simulation.run()
    if output == "json":
        print_document({"jobs": [result.as_json() for result in results]}, output)
    else:
        typer.echo(as_tables(results))


def _print_waits(report: "TraceReport", output: Literal["table", "json"]) -> None:
    from dispatcher.cli.printers.waits import as_tables

    if output == "json":
        print_document(report.as_json(), output)
    else:
        typer.echo(as_tables(report))


def _name_of(config: Sequence[Path] | None) -> str:
    return ", ".join(map(str, config or ())) or "default settings"
