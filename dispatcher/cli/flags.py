"""kubectl's flags, and the way from them to the manager.

`--help` and completion import every command's module, so what is slow to import waits here until
it is needed.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from dispatcher.app.options import Options, with_config, with_kubeconfig
from dispatcher.cli.output import Format
from dispatcher.cli.runner import SIGNALLED, run_until_signalled
from dispatcher.kube.errors import BadCredentials
from dispatcher.telemetry.logs import Format as LogStyle
from dispatcher.telemetry.logs import Level, configure_logging

if TYPE_CHECKING:
    from dispatcher.kube.client import Client
    from dispatcher.kube.credentials import RestConfig

T = TypeVar("T")


def complete_context(ctx: typer.Context, incomplete: str) -> list[str]:
    from dispatcher.kube.kubeconfig import find_contexts

    with suppress(BadCredentials):
        given = ctx.params.get("kubeconfig")
        names = find_contexts(Path(given) if given else None)
        return [name for name in names if name.startswith(incomplete)]
    return []


Kubeconfig = Annotated[
    Path | None,
    typer.Option(
        "--kubeconfig", metavar="FILE", help="The manager's kubeconfig. Found as kubectl finds it."
    ),
]
Context = Annotated[
    str | None,
    typer.Option(
        "--context",
        metavar="NAME",
        help="The kubeconfig's context to use.",
        autocompletion=complete_context,
    ),
]
Config = Annotated[
    list[Path] | None,
    typer.Option(
        "--config", metavar="FILE", help="A configuration file. May be repeated; later ones win."
    ),
]
Namespace = Annotated[
    str | None,
    typer.Option("--namespace", "-n", metavar="NAME", help="The default is the context's."),
]
AllNamespaces = Annotated[
    bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")
]
Output = Annotated[Format, typer.Option("--output", "-o", help="The form of the result.")]
LogLevel = Annotated[Level, typer.Option(help="The least that is logged.")]
LogFormat = Annotated[LogStyle, typer.Option(help="auto is JSON, except on a terminal.")]


def options_of(
    config: Sequence[Path] | None,
    kubeconfig: Path | None = None,
    context: str | None = None,
    *,
    log_level: Level = "warning",
) -> Options:
    """What the flags add up to. From here on, logs go to stderr."""
    configure_logging(log_level, "console")
    manager = with_kubeconfig(kubeconfig, context=context)
    return Options.of([*map(with_config, config or ()), manager])


def namespace_of(options: Options, namespace: str | None, all_namespaces: bool = False) -> str:
    """Empty for all, as in a `Scope`. As with kubectl, `-A` wins over `-n`."""
    from dispatcher.kube.kubeconfig import find_namespace

    if all_namespaces:
        return ""
    return namespace or find_namespace(options.kubeconfig, options.context)


def rest_config_of(
    role: str, kubeconfig: Path | None, context: str | None, *, attended: bool = True
) -> "RestConfig":
    """Where `--kubeconfig` and `--context` lead. `role` is what that cluster is to the command."""
    from dispatcher.kube.kubeconfig import NoContext, NoKubeconfig, find_rest_config

    try:
        return find_rest_config(kubeconfig, context, attended=attended)
    except NoKubeconfig as error:
        raise BadCredentials(f"{error}. Name the {role}'s with --kubeconfig") from None
    except NoContext as error:
        choices = ", ".join(error.choices) or "it has none"
        raise BadCredentials(f"{error}. Name the {role}'s with --context: {choices}") from None


def on_manager(options: Options, work: Callable[["Client"], Awaitable[T]]) -> T:
    """The result of `work`. A signal cancels it, and ends the command once it has cleaned up."""
    from dispatcher.kube.client import Client

    rest_config = rest_config_of("manager", options.kubeconfig, options.context)
    results: list[T] = []

    async def connected() -> None:
        await rest_config.credential_cache.get()  # signing in must not count against a deadline
        async with Client(rest_config) as manager:
            results.append(await work(manager))

    if stopped_by := run_until_signalled(connected):
        raise typer.Exit(SIGNALLED + stopped_by)
    return results[0]
