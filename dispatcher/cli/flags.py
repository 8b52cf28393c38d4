"""The flags that several commands share, mostly kubectl's, and what they resolve to."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic import TypeAdapter, ValidationError
from typer.core import TyperCommand

from dispatcher.app.options import Options, with_config, with_kubeconfig
from dispatcher.cli.output import Format
from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.resources import ObjectKey
from dispatcher.settings.errors import ConfigurationError, first_problem
from dispatcher.settings.values import ObjectName
from dispatcher.telemetry.logs import Format as LogStyle
from dispatcher.telemetry.logs import Level, configure_logging

if TYPE_CHECKING:
    from dispatcher.kube.credentials import RestConfig

_NAMESPACED = re.compile(r"([a-z0-9-]+)/([a-z0-9.-]+)")
_TRUE = ("1", "t", "T", "true", "TRUE", "True")
_FALSE = ("0", "f", "F", "false", "FALSE", "False")


class GoSwitches(TyperCommand):
    """`--flag=true` stands for `--flag`, and `--flag=false` for `--no-flag`, where both exist.

    Go programs take switches in this way, so arguments that were written for Karmada still work.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spellings = {
            f"{param.opts[0]}={word}": flag
            for param in self.params
            if param.secondary_opts
            for words, flag in ((_TRUE, param.opts[0]), (_FALSE, param.secondary_opts[0]))
            for word in words
        }
        return super().parse_args(ctx, [spellings.get(each, each) for each in args])


def complete_context(ctx: typer.Context, incomplete: str) -> list[str]:
    from dispatcher.kube.kubeconfig import find_contexts

    with suppress(BadCredentials):
        given = ctx.params.get("kubeconfig")
        names = find_contexts(Path(given) if given else None)
        return [name for name in names if name.startswith(incomplete)]
    return []


def _object_name(name: str) -> str:
    """Refuses an empty name or a dot, which in a URL would address the whole list."""
    if not name:  # usually an unset shell variable
        raise typer.BadParameter("must not be empty")
    return validated(ObjectName, name, "WORKER")


KubeconfigFlag = Annotated[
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
Installation = Annotated[
    str | None,
    typer.Option(
        metavar="NAMESPACE/NAME",
        help="The chart's ConfigMap, if several dispatchers are installed.",
    ),
]
Worker = Annotated[
    str,
    typer.Argument(
        metavar="WORKER", help="The name of its MultiKueueCluster.", callback=_object_name
    ),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would change; change nothing.")]
Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace", "-n", metavar="NAME", help="The default is the context's namespace."
    ),
]
AllNamespaces = Annotated[
    bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")
]
JobName = Annotated[str, typer.Argument(metavar="JOB", help="NAME or KIND/NAME, on the manager.")]
OUTPUT = typer.Option("--output", "-o", help="The output format.")
Output = Annotated[Format, OUTPUT]
LogLevel = Annotated[Level, typer.Option(help="The lowest level to log.")]
LogFormat = Annotated[LogStyle, typer.Option(help="auto is JSON, except on a terminal.")]


def options_of(
    config: Sequence[Path] | None,
    kubeconfig: Path | None = None,
    context: str | None = None,
    *,
    log_level: Level = "warning",
) -> Options:
    """Loads the configuration files, and sends logs to stderr."""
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
    """The cluster that `--kubeconfig` and `--context` select. `role` names it in errors."""
    from dispatcher.kube.kubeconfig import NoContext, NoKubeconfig, find_rest_config

    try:
        return find_rest_config(kubeconfig, context, attended=attended)
    except NoKubeconfig as error:
        raise BadCredentials(f"{error}. Name the {role}'s with --kubeconfig") from None
    except NoContext as error:
        choices = ", ".join(error.choices) or "it has none"
        raise BadCredentials(f"{error}. Name the {role}'s with --context: {choices}") from None


def validated(rule: Any, text: str, flag: str) -> str:
    """Raises a usage error unless the text is valid. `rule` is a type from `settings.values`."""
    try:
        return TypeAdapter[str](rule).validate_python(text)
    except ValidationError as error:
        cause = first_problem(error).cause
        raise typer.BadParameter(f"{text!r} {cause}", param_hint=flag) from None


def key_of(flag: str, value: str | None) -> ObjectKey | None:
    if value is None:
        return None
    if match := _NAMESPACED.fullmatch(value):
        return ObjectKey(*match.groups())
    raise ConfigurationError(f"{flag} must be of the form NAMESPACE/NAME, not {value!r}")
