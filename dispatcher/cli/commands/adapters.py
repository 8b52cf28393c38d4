"""`dispatcher adapters`"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Literal

import anyio
import typer

from dispatcher import yamltree
from dispatcher.app.adapters import FoundAdapter, find_adapters
from dispatcher.app.options import Options
from dispatcher.app.permissions import UnknownPlural, find_plurals, helm_values
from dispatcher.cli import flags
from dispatcher.cli.output import note, print_document, table_lines
from dispatcher.cli.runner import on_manager
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.resources import Json
from dispatcher.settings.errors import ConfigurationError

if TYPE_CHECKING:
    from dispatcher.tools.adapters import ServedKinds


def adapters(
    config: flags.Config = None,
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
    output: Annotated[Literal["table", "json", "yaml", "helm-values"], flags.OUTPUT] = "table",
) -> None:
    """List the job kinds, and the clusters that serve them."""
    options = flags.options_of(config, kubeconfig, context)
    found = find_adapters(options)
    if output == "helm-values":
        values = _helm_values(options, [each.adapter for each in found])
        typer.echo(yamltree.dump(values, default_flow_style=None), nl=False)
        return
    served = _served_kinds(options, found)
    entries = [_entry(each, served) for each in found]
    if output == "table":
        typer.echo("\n".join(_table(entries)))
    else:
        print_document({"adapters": entries}, output)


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
    from dispatcher.tools.adapters import find_served_kinds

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
