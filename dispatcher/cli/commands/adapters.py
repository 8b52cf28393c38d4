"""`dispatcher adapters`"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import anyio
import typer

from dispatcher import yamltree
from dispatcher.app.adapters import FoundAdapter, find_adapters
from dispatcher.app.options import Options
from dispatcher.app.permissions import UnknownPlural, find_plurals, helm_values
from dispatcher.cli import flags
from dispatcher.cli.output import note, print_document, table_lines
from dispatcher.cli.runner import ExitCode, on_manager
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.conformance.checks import CHECKS
from dispatcher.kube.crd import UnservedVersion
from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.resources import Json
from dispatcher.settings.errors import ConfigurationError, advice_on
from dispatcher.settings.shipped_adapters import shipped_names

if TYPE_CHECKING:
    from dispatcher.tools.adapters.served import ServedKinds


app = typer.Typer(rich_markup_mode=None)

Sample = Annotated[
    Path,
    typer.Argument(metavar="SAMPLE", help="A file with jobs of the kind, as users write them."),
]
Crd = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The kind's CRD. The default is the one on the manager."),
]


def _status_flag(state: str) -> Any:
    return typer.Option(metavar="FILE", help=f"A job that {state}, with its operator's status.")


@app.callback(invoke_without_command=True)
def adapters(
    ctx: typer.Context,
    config: flags.Config = None,
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
    output: Annotated[Literal["table", "json", "yaml", "helm-values"], flags.OUTPUT] = "table",
) -> None:
    """List the job kinds, or draft or check an adapter."""
    if command := ctx.invoked_subcommand:
        if config or kubeconfig or context or output != "table":
            raise typer.BadParameter(f"put the flags after `{command}`")
        return
    options = flags.options_of(config, kubeconfig, context)
    found = find_adapters(options)
    if output == "helm-values":
        values = _helm_values(options, [each.adapter for each in found])
        typer.echo(yamltree.dump(values, default_flow_style=None), nl=False)
        return
    served = _served_kinds(options, found)
    entries = [_entry(each, served) for each in found]
    used = {each.use for each in options.configuration.adapters.custom}
    available = [name for name in shipped_names() if name not in used]
    if output != "table":
        print_document({"adapters": entries, "available": available}, output)
        return
    typer.echo("\n".join(_table(entries)))
    if available:
        example = f"adapters.custom: [{{use: {available[0]}}}]"
        note(f"also available: {', '.join(available)}. Turn one on with {example}")


@app.command()
def check(
    sample: Sample,
    crd: Crd = None,
    adapter: Annotated[
        str | None,
        typer.Option(metavar="MODULE:CLASS", help="A Python adapter that is not installed."),
    ] = None,
    running: Annotated[Path | None, _status_flag("runs")] = None,
    succeeded: Annotated[Path | None, _status_flag("has succeeded")] = None,
    failed: Annotated[Path | None, _status_flag("has failed")] = None,
    skip: Annotated[
        list[str] | None,
        typer.Option(metavar="CHECK", help="A check of the conformance kit. May be repeated."),
    ] = None,
    config: flags.Config = None,
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
    output: flags.Output = "table",
) -> None:
    """Try an adapter with its kind's CRD and a sample job."""
    from dispatcher.cli.printers.adapters import print_report
    from dispatcher.tools.adapters import check as checking
    from dispatcher.tools.adapters.files import SampleFile, read_crd, read_status

    for name in set(skip or ()) - CHECKS.keys():
        raise typer.BadParameter(f"{name!r}: {advice_on(name, CHECKS)}", param_hint="--skip")
    options, samples = flags.options_of(config, kubeconfig, context), SampleFile(sample)
    found = checking.adapter_to_check(options, samples, adapter)
    kind = found.adapter.resource
    files = {"running": running, "succeeded": succeeded, "failed": failed}
    statuses = {state: read_status(file) for state, file in files.items() if file}
    trial = checking.Trial(found, samples.jobs(kind), statuses, skip or ())
    if crd:
        report = trial.report(read_crd(crd, [kind])[1].version_for(kind))
    else:
        _require_manager(options)
        namespace = flags.namespace_of(options, None)
        report = on_manager(options, partial(trial.report_from, namespace=namespace))
    if output == "table":
        print_report(report)
    else:
        print_document(report.as_json(), output)
    if report.has_faults:
        raise typer.Exit(ExitCode.FAILED)


@app.command()
def new(
    sample: Sample,
    crd: Crd = None,
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
) -> None:
    """Draft a declarative adapter from a CRD and a sample job."""
    from dispatcher.tools.adapters.check import shipped_adapters
    from dispatcher.tools.adapters.draft import draft
    from dispatcher.tools.adapters.files import SampleFile, read_crd

    options, samples = flags.options_of(None, kubeconfig, context), SampleFile(sample)
    kinds = samples.custom_kinds()
    if crd:
        kind, definition = read_crd(crd, kinds)
        version = definition.version_for(kind)
    else:
        _require_manager(options)
        kind = kinds[0]
        version = on_manager(options, lambda manager: manager.discovery.crd_version(kind))
    if isinstance(version, UnservedVersion):
        served = ", ".join(version.served) or "none"
        raise ConfigurationError(
            f"{sample} has version {kind.version}, but the CRD serves {served}"
        )
    known = *find_adapters(options), *shipped_adapters()
    typer.echo(draft(version, samples.jobs(kind), known), nl=False)


def _require_manager(options: Options) -> None:
    try:
        flags.rest_config_of("manager", options.kubeconfig, options.context)
    except BadCredentials as error:
        raise ConfigurationError(f"{error}, or give the CRD's file with --crd") from None


def _helm_values(options: Options, adapters: Sequence[JobAdapter]) -> Json:
    """It asks the manager only for plurals that the adapters lack."""
    try:
        return helm_values(adapters)
    except UnknownPlural as unknown:
        try:
            plurals = on_manager(options, lambda manager: find_plurals(manager, adapters))
        except BadCredentials as error:
            raise ConfigurationError(f"{unknown} ({error})") from None
    return helm_values(adapters, plurals)


def _served_kinds(options: Options, found: Sequence[FoundAdapter]) -> "ServedKinds | None":
    from dispatcher.kube.kubeconfig import find_rest_config
    from dispatcher.tools.adapters.served import find_served_kinds

    try:
        rest_config = find_rest_config(options.kubeconfig, options.context)
    except BadCredentials as error:
        if options.kubeconfig or options.context:
            raise ConfigurationError(str(error)) from None
        note(f"{error}. With --kubeconfig, this also shows where each kind is served")
        return None
    kinds = [each.adapter.resource for each in found]
    served = anyio.run(find_served_kinds, rest_config, options.configuration, kinds)
    for name, cluster in ("manager", served.manager), *served.workers.items():
        if cluster.problem:
            note(f"{name}: {cluster.problem}")
    return served


def _entry(found: FoundAdapter, served: "ServedKinds | None") -> Json:
    kind = found.adapter.resource
    entry: Json = {"name": found.adapter.name, "apiVersion": kind.api_version, "kind": kind.kind}
    entry["source"] = found.source
    if served:
        workers = {name: cluster.serves(kind) for name, cluster in served.workers.items()}
        entry["served"] = {"manager": served.manager.serves(kind), "workers": workers}
    return entry


def _table(entries: Sequence[Json]) -> Iterator[str]:
    rows = [["NAME", "KIND", "SOURCE"]]
    if any("served" in entry for entry in entries):
        rows[0] += ["MANAGER", "WORKERS"]
    for entry in entries:
        rows.append([entry["name"], entry["kind"], entry["source"], *_where(entry.get("served"))])
    return table_lines(rows)


def _where(served: Json | None) -> list[str]:
    if not served:
        return []
    marks = {True: "", None: "?"}
    workers = [name + marks[it] for name, it in served["workers"].items() if it in marks]
    return [{True: "yes", False: "no", None: "?"}[served["manager"]], ", ".join(workers) or "-"]
