"""What `join`, `leave`, `cordon` and `drain` have in common."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic import TypeAdapter, ValidationError

from dispatcher.app.options import Options
from dispatcher.cli.flags import complete_context, on_manager
from dispatcher.cli.output import note, say
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import BadCredentials
from dispatcher.settings.errors import first_problem
from dispatcher.settings.values import ObjectName

if TYPE_CHECKING:
    from dispatcher.tools.membership.changes import Progress, Side


def _object_name(name: str) -> str:
    """In a URL, an empty name or a dot would stand for the whole list."""
    if not name:  # an unset variable, as a rule
        raise typer.BadParameter("must not be empty")
    return require(ObjectName, name, "WORKER")


Worker = Annotated[
    str,
    typer.Argument(
        metavar="WORKER", help="The name of its MultiKueueCluster.", callback=_object_name
    ),
]
WorkerKubeconfig = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The default is the manager's kubeconfig.")
]
WorkerContext = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The default is WORKER, or the current one of --worker-kubeconfig.",
        autocompletion=complete_context,
    ),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would change; change nothing.")]


def require(rule: Any, text: str, flag: str) -> str:
    """`rule` is one of the types in `settings.names`."""
    try:
        return TypeAdapter[str](rule).validate_python(text)
    except ValidationError as error:
        raise typer.BadParameter(
            f"{text!r} {first_problem(error).cause}", param_hint=flag
        ) from None


def find_worker(
    options: Options, name: str, kubeconfig: Path | None, context: str | None
) -> RestConfig:
    from dispatcher.kube.kubeconfig import NoContext, find_rest_config

    try:
        if kubeconfig:
            return find_rest_config(kubeconfig, context)
        return find_rest_config(options.kubeconfig, context or name)
    except NoContext as error:
        choices = ", ".join(error.choices) or "it has none"
        raise BadCredentials(
            f"{error}. Name the worker's with --worker-context: {choices}"
        ) from None


def carry_out(
    options: Options, work: Callable[["Side", "Progress"], Awaitable[None]], dry_run: bool
) -> None:
    from dispatcher.tools.membership.changes import Progress, Side

    progress = Progress(say, note, dry_run)
    on_manager(options, lambda client: work(Side("manager", client), progress))
