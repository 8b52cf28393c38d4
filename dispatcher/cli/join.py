"""`dispatcher join`"""

from pathlib import Path
from typing import Annotated

import typer

from dispatcher.app.adapters import build_registry
from dispatcher.cli.habits import Config, Context, Kubeconfig, blueprint_of
from dispatcher.cli.membership import (
    DryRun,
    Worker,
    WorkerContext,
    WorkerKubeconfig,
    carry_out,
    find_worker,
    require,
)
from dispatcher.kube.credentials import read_file
from dispatcher.settings.names import LabelKey, LabelValue, NamespaceName, ObjectName, WorkerName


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
    from dispatcher.app.membership.changes import Progress, Side
    from dispatcher.app.membership.installed import require_defaults_in_force
    from dispatcher.app.membership.join import Join
    from dispatcher.app.membership.kubeconfig import Directions
    from dispatcher.kube.client import Client

    require(WorkerName, name, "WORKER")
    labels = dict(map(_label, label or ()))
    if check is not None:
        require(ObjectName, check, "--check")
    if worker_namespace is not None:
        require(NamespaceName, worker_namespace, "--worker-namespace")
    ca = _authority(certificate_authority) if certificate_authority else None
    blueprint = blueprint_of(config, kubeconfig, context)
    endpoint = find_worker(blueprint, name, worker_kubeconfig, worker_context)
    joining = Join(
        name,
        blueprint.configuration,
        build_registry(blueprint),
        Directions(endpoint, server, ca),
        labels,
        check,
        worker_namespace,
    )

    async def work(manager: Side, progress: Progress) -> None:
        if not config:
            await require_defaults_in_force(manager.client)
        async with Client(endpoint) as worker:
            await joining.run(manager, Side("worker", worker), progress)

    carry_out(blueprint, work, dry_run)


def _label(text: str) -> tuple[str, str]:
    from dispatcher.app.membership.changes import MADE_BY_JOIN

    key, equals, value = text.partition("=")
    if not equals:
        raise typer.BadParameter(f"{text!r} is not of the form key=value", param_hint="--label")
    if key in MADE_BY_JOIN:
        raise typer.BadParameter(f"{key} marks what join has made", param_hint="--label")
    return require(LabelKey, key, "--label"), require(LabelValue, value, "--label")


def _authority(file: Path) -> bytes:
    content = read_file(file)
    if b"-----BEGIN CERTIFICATE-----" not in content or b"PRIVATE KEY-----" in content:
        raise typer.BadParameter(
            f"{file} must hold PEM certificates, and no key", param_hint="--certificate-authority"
        )
    return content
