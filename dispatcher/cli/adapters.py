"""`dispatcher adapters`"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import anyio
import typer

from dispatcher.app.adapters import Found, find_adapters
from dispatcher.app.blueprint import Blueprint
from dispatcher.app.options import with_config, with_kubeconfig
from dispatcher.kube.resources import Json
from dispatcher.settings.errors import ConfigurationError

if TYPE_CHECKING:
    from dispatcher.app.survey import Survey


def adapters(
    config: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A configuration file. May be repeated; later ones win."),
    ] = None,
    kubeconfig: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The manager's kubeconfig. Found as kubectl finds it."),
    ] = None,
    context: Annotated[
        str | None, typer.Option(metavar="NAME", help="The kubeconfig's context to use.")
    ] = None,
    output: Annotated[
        Literal["table", "json"], typer.Option("--output", "-o", help="The form of the result.")
    ] = "table",
) -> None:
    """List the job kinds, where each adapter is from, and which clusters serve the kind."""
    from dispatcher.telemetry.logs import configure_logging

    configure_logging("warning", "console")
    manager = with_kubeconfig(kubeconfig, context=context)
    blueprint = Blueprint.of([*map(with_config, config or ()), manager])
    found = find_adapters(blueprint)
    survey = _survey(blueprint, found)
    entries = [_entry(each, survey) for each in found]
    if output == "json":
        typer.echo(json.dumps({"adapters": entries}, indent=2))
    else:
        typer.echo("\n".join(_table(entries)))


def _survey(blueprint: Blueprint, found: Sequence[Found]) -> "Survey | None":
    # The Kubernetes client is slow to import.
    from dispatcher.app.survey import take_survey
    from dispatcher.kube.errors import BadCredentials
    from dispatcher.kube.kubeconfig import find_endpoint

    try:
        endpoint = find_endpoint(blueprint.kubeconfig, blueprint.context)
    except BadCredentials as error:
        if blueprint.kubeconfig or blueprint.context:
            raise ConfigurationError(str(error)) from None
        _note(f"{error}. With --kubeconfig, this also shows where each kind is served")
        return None
    kinds = [each.adapter.resource for each in found]
    survey = anyio.run(take_survey, endpoint, blueprint.configuration, kinds)
    for name, site in ("manager", survey.manager), *survey.workers.items():
        if site.problem:
            _note(f"{name}: {site.problem}")
    return survey


def _note(text: str) -> None:
    from dispatcher.cli.simulate_output import printable

    typer.echo(f"note: {printable(text)}", err=True)


def _entry(found: Found, survey: "Survey | None") -> Json:
    kind = found.adapter.resource
    entry: Json = {"name": found.adapter.name, "apiVersion": kind.api_version, "kind": kind.kind}
    entry["source"] = found.source
    if survey:
        workers = {name: site.serves(kind) for name, site in survey.workers.items()}
        entry["served"] = {"manager": survey.manager.serves(kind), "workers": workers}
    return entry


def _table(entries: Sequence[Json]) -> Iterator[str]:
    rows = [["NAME", "KIND", "SOURCE"]]
    if any("served" in entry for entry in entries):
        rows[0] += ["MANAGER", "WORKERS"]
    for entry in entries:
        rows.append([entry["name"], entry["kind"], entry["source"], *_where(entry.get("served"))])
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    return ("".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _where(served: Json | None) -> list[str]:
    if not served:
        return []
    marks = {True: "", None: "?"}
    workers = [name + marks[it] for name, it in served["workers"].items() if it in marks]
    return [{True: "yes", False: "no", None: "?"}[served["manager"]], ", ".join(workers) or "-"]
