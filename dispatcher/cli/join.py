"""`dispatcher join`"""

from pathlib import Path
from typing import Annotated

import typer

from dispatcher.app.adapters import build_registry
from dispatcher.cli.commands.membership import (
    DryRun,
    Worker,
    WorkerContext,
    WorkerKubeconfig,
    carry_out,
    find_worker,
    require,
)
from dispatcher.cli.flags import Config, Context, Kubeconfig, options_of
from dispatcher.kube.credentials import read_file
from dispatcher.kube.selectors import BadSelector, Selector
from dispatcher.kube.taints import BadTaint, Taint, parse_taints
from dispatcher.settings.values import LabelKey, LabelValue, NamespaceName, ObjectName, WorkerName


def join(
    name: Worker,
    worker_context: WorkerContext = None,
    worker_kubeconfig: WorkerKubeconfig = None,
    worker_namespace: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For the account. The default is Kueue's namespace."),
    ] = None,
    server: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The worker's address, if the manager needs another."),
    ] = None,
    certificate_authority: Annotated[
        Path | None, typer.Option(metavar="FILE", help="What the manager is to trust there.")
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="A label for placement. May be repeated."),
    ] = None,
    annotation: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="An annotation for plugins. May be repeated."),
    ] = None,
    taint: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY[=VALUE]:EFFECT",
            help="Keeps away jobs that do not tolerate it. May be repeated.",
        ),
    ] = None,
    namespace_selector: Annotated[
        str | None,
        typer.Option(metavar="SELECTOR", help="Only matching namespaces' jobs may go there."),
    ] = None,
    check: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The AdmissionCheck to serve. It is made if absent."),
    ] = None,
    dry_run: DryRun = False,
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Set a worker up with the least role that it needs. Repeat it to update the role."""
    from dispatcher.app.installation import require_defaults_in_force
    from dispatcher.kube.client import Client
    from dispatcher.tools.membership.account import WorkerAddress
    from dispatcher.tools.membership.attributes import Attributes
    from dispatcher.tools.membership.changes import Progress, Side
    from dispatcher.tools.membership.join import Join

    require(WorkerName, name, "WORKER")
    attributes = Attributes(
        labels=dict(map(_label, label or ())),
        annotations=dict(map(_annotation, annotation or ())),
        taints=[each for text in taint or () for each in _taints(text)],
        namespace_selector=None if namespace_selector is None else _selector(namespace_selector),
    )
    if check is not None:
        require(ObjectName, check, "--check")
    if worker_namespace is not None:
        require(NamespaceName, worker_namespace, "--worker-namespace")
    ca = _authority(certificate_authority) if certificate_authority else None
    options = options_of(config, kubeconfig, context)
    rest_config = find_worker(options, name, worker_kubeconfig, worker_context)
    joining = Join(
        name,
        options.configuration,
        build_registry(options),
        WorkerAddress(rest_config, server, ca),
        attributes,
        check,
        worker_namespace,
    )

    async def work(manager: Side, progress: Progress) -> None:
        if not config:
            await require_defaults_in_force(manager.client)
        async with Client(rest_config) as worker:
            await joining.run(manager, Side("worker", worker), progress)

    carry_out(options, work, dry_run)


def _label(text: str) -> tuple[str, str]:
    from dispatcher.tools.membership.changes import MADE_BY_JOIN

    key, value = _pair(text, "--label")
    if key in MADE_BY_JOIN:
        raise typer.BadParameter(f"{key} marks what join has made", param_hint="--label")
    return key, require(LabelValue, value, "--label")


def _annotation(text: str) -> tuple[str, str]:
    from dispatcher.tools.membership.attributes import RESERVED_ANNOTATIONS

    key, value = _pair(text, "--annotation")
    if advice := RESERVED_ANNOTATIONS.get(key):
        raise typer.BadParameter(f"{key} cannot be given here; {advice}", param_hint="--annotation")
    return key, value


def _pair(text: str, flag: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise typer.BadParameter(f"{text!r} is not of the form key=value", param_hint=flag)
    return require(LabelKey, key, flag), value


def _taints(text: str) -> tuple[Taint, ...]:
    try:
        taints = parse_taints(text)
    except BadTaint as error:
        raise typer.BadParameter(str(error), param_hint="--taint") from None
    if not taints:  # an unset variable, as a rule
        raise typer.BadParameter("must not be empty", param_hint="--taint")
    return taints


def _selector(text: str) -> str:
    if not text.strip():  # an unset variable must not open the worker to everyone
        raise typer.BadParameter("must not be empty", param_hint="--namespace-selector")
    try:
        Selector.parse(text)
    except BadSelector as error:
        raise typer.BadParameter(str(error), param_hint="--namespace-selector") from None
    return text.strip()


def _authority(file: Path) -> bytes:
    content = read_file(file)
    if b"-----BEGIN CERTIFICATE-----" not in content or b"PRIVATE KEY-----" in content:
        raise typer.BadParameter(
            f"{file} must hold PEM certificates, and no key", param_hint="--certificate-authority"
        )
    return content
