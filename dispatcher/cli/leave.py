"""`dispatcher leave`"""

from typing import Annotated

import typer

from dispatcher.cli.commands.membership import (
    DryRun,
    Worker,
    WorkerContext,
    WorkerKubeconfig,
    carry_out,
    find_worker,
)
from dispatcher.cli.flags import Config, Context, Kubeconfig, options_of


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
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Remove all that `join` and the dispatcher made for a worker. Drain it first."""
    from dispatcher.kube.client import Client
    from dispatcher.tools.membership.changes import Progress, Side
    from dispatcher.tools.membership.leave import Leave

    options = options_of(config, kubeconfig, context)
    leaving = Leave(name, options.configuration, force)

    async def work(manager: Side, progress: Progress) -> None:
        if manager_only:
            await leaving.run(manager, None, progress)
            return
        rest_config = find_worker(options, name, worker_kubeconfig, worker_context)
        async with Client(rest_config) as worker:
            await leaving.run(manager, Side("worker", worker), progress)

    carry_out(options, work, dry_run)
