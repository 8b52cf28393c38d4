"""`dispatcher join`, `leave`, `cordon`, `uncordon`, `drain` and `declare-dead`"""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dispatcher.app.adapters import build_registry
from dispatcher.app.options import Options
from dispatcher.cli import flags
from dispatcher.cli.flags import validated
from dispatcher.cli.output import note, say
from dispatcher.cli.runner import TimedOut, on_manager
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
    parse_duration,
)

if TYPE_CHECKING:
    from dispatcher.kube.client import Client
    from dispatcher.tools.membership.changes import Progress, Side


def _object_name(name: str) -> str:
    """Refuses an empty name or a dot, which in a URL would address the whole list."""
    if not name:  # usually an unset shell variable
        raise typer.BadParameter("must not be empty")
    return validated(ObjectName, name, "WORKER")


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
        autocompletion=flags.complete_context,
    ),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would change; change nothing.")]


def join(
    name: Worker,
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
    check: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The AdmissionCheck to serve. It is made if absent."),
    ] = None,
    dry_run: DryRun = False,
    config: flags.Config = None,
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
) -> None:
    """Add a worker to the fleet. It gets a minimal role; run this again to update that."""
    from dispatcher.tools.membership.account import WorkerAddress
    from dispatcher.tools.membership.attributes import Attributes
    from dispatcher.tools.membership.join import Join

    validated(WorkerName, name, "WORKER")
    attributes = Attributes(
        labels=dict(map(_label, label or ())),
        annotations=dict(map(_annotation, annotation or ())),
        taints=[each for text in taint or () for each in _taints(text)],
        namespace_selector=None if namespace_selector is None else _selector(namespace_selector),
    )
    if check is not None:
        validated(ObjectName, check, "--check")
    if worker_namespace is not None:
        validated(NamespaceName, worker_namespace, "--worker-namespace")
    ca = _authority(certificate_authority) if certificate_authority else None
    options = flags.options_of(config, kubeconfig, context)
    rest_config = _find_worker(options, name, worker_kubeconfig, worker_context)
    joining = Join(
        name,
        options.configuration,
        build_registry(options),
        WorkerAddress(rest_config, server, ca),
        attributes,
        check,
        worker_namespace,
    )
    _run(options, joining.run, dry_run, assumes_defaults=not config)


def leave(
    name: Worker,
    worker_context: WorkerContext = None,
    worker_kubeconfig: WorkerKubeconfig = None,
    manager_only: Annotated[
        bool, typer.Option("--manager-only", help="For a worker that is gone: do not contact it.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Even if it has jobs, which start again elsewhere.")
    ] = False,
    dry_run: DryRun = False,
    config: flags.Config = None,
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
) -> None:
    """Remove a worker from the fleet. Drain it first.

    This deletes everything that `join` and the dispatcher made for the worker.
    """
    from dispatcher.tools.membership.leave import Leave

    options = flags.options_of(config, kubeconfig, context)
    leaving = Leave(name, options.configuration, force)

    async def work(manager: "Side", progress: "Progress") -> None:
        worker = (
            None if manager_only else _find_worker(options, name, worker_kubeconfig, worker_context)
        )
        await leaving.run(manager, worker, progress)

    _run(options, work, dry_run)


def cordon(
    name: Worker,
    dry_run: DryRun = False,
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
) -> None:
    """Send no more jobs to a worker. Its running jobs stay."""
    _set_cordon(flags.options_of(None, kubeconfig, context), name, cordoned=True, dry_run=dry_run)


def uncordon(
    name: Worker,
    dry_run: DryRun = False,
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
) -> None:
    """Send jobs to a worker again."""
    _set_cordon(flags.options_of(None, kubeconfig, context), name, cordoned=False, dry_run=dry_run)


def drain(
    name: Worker,
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Also evict bare Pods, pod groups, and jobs that may not be moved."
        ),
    ] = False,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to wait. 0 is for ever.")
    ] = "5m",
    dry_run: DryRun = False,
    config: flags.Config = None,
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
) -> None:
    """Cordon a worker, and restart its jobs elsewhere. It waits until the worker has none."""
    from dispatcher.tools.membership.drain import Drain
    from dispatcher.tools.membership.workloads import WorkerWorkloads, summary_of

    try:
        seconds = parse_duration(timeout)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--timeout") from None
    options = flags.options_of(config, kubeconfig, context)
    workloads = WorkerWorkloads(name, options.configuration)

    async def work(manager: "Side", progress: "Progress") -> None:
        if left := await Drain(manager, workloads, progress, force=force).run(seconds):
            raise TimedOut(
                f"after {timeout}, {name} still has {summary_of(left)}. It stays cordoned"
            )

    _run(options, work, dry_run, assumes_defaults=not config)


def declare_dead(
    name: Worker,
    undo: Annotated[bool, typer.Option("--undo", help="Withdraw the declaration.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Even if its MultiKueueCluster is active.")
    ] = False,
    dry_run: DryRun = False,
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
) -> None:
    """Declare that nothing runs on a lost worker. Its jobs then start elsewhere at once."""
    from dispatcher.tools.membership import cordon

    act = cordon.undo_declare_dead if undo else partial(cordon.declare_dead, force=force)
    options = flags.options_of(None, kubeconfig, context)
    _run(options, lambda manager, progress: act(manager, name, progress), dry_run)


def _set_cordon(options: Options, name: str, *, cordoned: bool, dry_run: bool) -> None:
    from dispatcher.tools.membership.cordon import set_cordon

    _run(options, lambda manager, progress: set_cordon(manager, name, cordoned, progress), dry_run)


def _find_worker(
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


def _run(
    options: Options,
    work: Callable[["Side", "Progress"], Awaitable[None]],
    dry_run: bool,
    *,
    assumes_defaults: bool = False,
) -> None:
    """A command that assumes the default settings first checks that the dispatcher has them."""
    from dispatcher.app.installation import require_defaults_in_force
    from dispatcher.tools.membership.changes import Progress, Side

    async def run(manager: "Client") -> None:
        if assumes_defaults:
            await require_defaults_in_force(manager)
        await work(Side("manager", manager), Progress(say, note, dry_run))

    on_manager(options, run)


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


def _authority(file: Path) -> bytes:
    content = read_file(file)
    if b"-----BEGIN CERTIFICATE-----" not in content or b"PRIVATE KEY-----" in content:
        raise typer.BadParameter(
            f"{file} must hold PEM certificates, and no key", param_hint="--certificate-authority"
        )
    return content
