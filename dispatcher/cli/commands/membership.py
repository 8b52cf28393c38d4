"""`dispatcher join`, `leave` and `declare-dead`"""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dispatcher.app.options import Options
from dispatcher.cli import flags
from dispatcher.cli.flags import validated
from dispatcher.cli.runner import change_manager
from dispatcher.kube.credentials import RestConfig, read_file
from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.selectors import BadSelector, Selector
from dispatcher.kube.taints import BadTaint, Taint, parse_taints
from dispatcher.settings.values import (
    LabelKey,
    LabelValue,
    NamespaceName,
    ObjectName,
    WorkerName,
)

if TYPE_CHECKING:
    from dispatcher.tools.membership.changes import Progress, Side


_UPDATE_PARAMETERS = {
    *("name", "all_workers", "rotate", "worker_kubeconfig", "dry_run"),
    *("installation", "config", "kubeconfig", "context"),
}

WorkerKubeconfig = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The default is the manager's kubeconfig.")
]
WorkerContext = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The default is WORKER, or the current one of --worker-kubeconfig.",
        autocompletion=flags.complete_context,
    ),
]


def join(
    ctx: typer.Context,
    name: Annotated[
        str | None, typer.Argument(metavar="WORKER", help="The name of its MultiKueueCluster.")
    ] = None,
    all_workers: Annotated[
        bool, typer.Option("--all", help="Update the role of every worker that has joined.")
    ] = False,
    rotate: Annotated[
        bool, typer.Option("--rotate", help="Replace its token, and then revoke the old one.")
    ] = False,
    worker_context: WorkerContext = None,
    worker_kubeconfig: WorkerKubeconfig = None,
    worker_namespace: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For the service account. The default is Kueue's."),
    ] = None,
    server: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The worker's address, if the manager needs another."),
    ] = None,
    certificate_authority: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The CA that signs --server.")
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
    prices: Annotated[
        str | None,
        typer.Option(
            metavar="RESOURCE=PRICE,...",
            help="What one of each resource costs there for an hour, as in "
            "cpu=0.04,memory=0.005/Gi. Empty removes them.",
        ),
    ] = None,
    check: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The AdmissionCheck to serve. It is made if absent."),
    ] = None,
    dry_run: flags.DryRun = False,
    installation: flags.Installation = None,
    config: flags.Config = None,
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
) -> None:
    """Add a worker to the fleet. It gets a minimal role; run this again to update that."""
    from dispatcher.cli.settings import settings_for_changes
    from dispatcher.tools.membership.attributes import Attributes
    from dispatcher.tools.membership.join import Join
    from dispatcher.tools.membership.kubeconfig import WorkerAddress
    from dispatcher.tools.membership.update import Update

    if all_workers == (name is not None):
        ctx.fail("Give either WORKER or --all.")
    if name is not None:
        validated(WorkerName, name, "WORKER")
    if name is None or rotate:
        _refuse_other_flags(ctx)
        options = flags.options_of(config, kubeconfig, context)
        contexts = partial(_find_context, worker_kubeconfig or options.kubeconfig)

        async def update(manager: "Side", progress: "Progress") -> None:
            settings = await settings_for_changes(manager.client, options, installation)
            updating = Update(manager, settings, contexts, progress, rotate=rotate)
            if name is None:
                await updating.all()
            else:
                await updating.one(name, _chosen_context(worker_kubeconfig, worker_context))

        change_manager(options, update, dry_run)
        return
    attributes = Attributes(
        labels=dict(map(_label, label or ())),
        annotations=dict(map(_annotation, annotation or ())),
        taints=[each for text in taint or () for each in _taints(text)],
        namespace_selector=None if namespace_selector is None else _selector(namespace_selector),
        prices=None if prices is None else _prices(prices),
    )
    if check is not None:
        validated(ObjectName, check, "--check")
    if worker_namespace is not None:
        validated(NamespaceName, worker_namespace, "--worker-namespace")
    ca = _authority(certificate_authority) if certificate_authority else None
    options = flags.options_of(config, kubeconfig, context)
    rest_config = _find_worker(options, name, worker_kubeconfig, worker_context)
    address = WorkerAddress(rest_config, server, ca)

    async def work(manager: "Side", progress: "Progress") -> None:
        settings = await settings_for_changes(manager.client, options, installation)
        used = _chosen_context(worker_kubeconfig, worker_context) or name
        joining = Join(name, settings, address, attributes, check, worker_namespace, used)
        await joining.run(manager, progress)

    change_manager(options, work, dry_run)


def leave(
    name: flags.Worker,
    worker_context: WorkerContext = None,
    worker_kubeconfig: WorkerKubeconfig = None,
    manager_only: Annotated[
        bool, typer.Option("--manager-only", help="For a worker that is gone: do not contact it.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Even if it has jobs, which start again elsewhere.")
    ] = False,
    dry_run: flags.DryRun = False,
    installation: flags.Installation = None,
    config: flags.Config = None,
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
) -> None:
    """Remove a worker from the fleet. Drain it first.

    This deletes everything that `join` and the dispatcher made for the worker.
    """
    from dispatcher.cli.settings import settings_for_changes
    from dispatcher.tools.membership.leave import Leave

    options = flags.options_of(config, kubeconfig, context)

    async def work(manager: "Side", progress: "Progress") -> None:
        worker = (
            None if manager_only else _find_worker(options, name, worker_kubeconfig, worker_context)
        )
        settings = await settings_for_changes(manager.client, options, installation)
        await Leave(name, settings.configuration, force).run(manager, worker, progress)

    change_manager(options, work, dry_run)


def declare_dead(
    name: flags.Worker,
    undo: Annotated[bool, typer.Option("--undo", help="Withdraw the declaration.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Even if its MultiKueueCluster is active.")
    ] = False,
    dry_run: flags.DryRun = False,
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
) -> None:
    """Declare that nothing runs on a lost worker. Its jobs then start elsewhere at once."""
    from dispatcher.tools.membership import cordon

    act = cordon.undo_declare_dead if undo else partial(cordon.declare_dead, force=force)
    options = flags.options_of(None, kubeconfig, context)
    change_manager(options, lambda manager, progress: act(manager, name, progress), dry_run)


def _refuse_other_flags(ctx: typer.Context) -> None:
    """An update would ignore them."""
    mode = "--all" if ctx.params["all_workers"] else "--rotate"
    allowed = _UPDATE_PARAMETERS if mode == "--all" else {*_UPDATE_PARAMETERS, "worker_context"}
    for param in ctx.command.params:
        if param.name not in allowed and ctx.params.get(param.name or "") not in (None, (), []):
            ctx.fail(f"{mode} cannot be combined with {param.opts[0]}.")


def _chosen_context(kubeconfig: Path | None, context: str | None) -> str | None:
    """The one that `--worker-context` or `--worker-kubeconfig` selects."""
    from dispatcher.kube.kubeconfig import Kubeconfig

    return context or (Kubeconfig.read([kubeconfig]).current_context if kubeconfig else None)


def _find_worker(
    options: Options, name: str, kubeconfig: Path | None, context: str | None
) -> RestConfig:
    if kubeconfig:
        return _find_context(kubeconfig, context)
    return _find_context(options.kubeconfig, context or name)


def _find_context(kubeconfig: Path | None, context: str | None) -> RestConfig:
    from dispatcher.kube.kubeconfig import NoContext, find_rest_config

    try:
        return find_rest_config(kubeconfig, context)
    except NoContext as error:
        choices = ", ".join(error.choices) or "it has none"
        raise BadCredentials(
            f"{error}. Name the worker's with --worker-context: {choices}"
        ) from None


def _label(text: str) -> tuple[str, str]:
    from dispatcher.tools.membership.changes import MADE_BY_JOIN

    key, value = _pair(text, "--label")
    if key in MADE_BY_JOIN:
        raise typer.BadParameter(f"{key} marks what join has made", param_hint="--label")
    return key, validated(LabelValue, value, "--label")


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
    return validated(LabelKey, key, flag), value


def _taints(text: str) -> tuple[Taint, ...]:
    try:
        taints = parse_taints(text)
    except BadTaint as error:
        raise typer.BadParameter(str(error), param_hint="--taint") from None
    if not taints:  # usually an unset shell variable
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


def _prices(text: str) -> str:
    from dispatcher.kueue.prices import BadPrices, parse_prices

    try:
        parse_prices(text)
    except BadPrices as error:
        raise typer.BadParameter(str(error), param_hint="--prices") from None
    return text.strip()


def _authority(file: Path) -> bytes:
    content = read_file(file)
    if b"-----BEGIN CERTIFICATE-----" not in content or b"PRIVATE KEY-----" in content:
        raise typer.BadParameter(
            f"{file} must hold PEM certificates, and no key", param_hint="--certificate-authority"
        )
    return content
