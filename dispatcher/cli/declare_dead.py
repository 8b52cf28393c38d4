"""`dispatcher declare-dead`"""

from functools import partial
from typing import Annotated

import typer

from dispatcher.cli.commands.membership import DryRun, Worker, carry_out
from dispatcher.cli.flags import Context, Kubeconfig, options_of


def declare_dead(
    name: Worker,
    undo: Annotated[bool, typer.Option("--undo", help="Withdraw the declaration.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Even if its MultiKueueCluster is active.")
    ] = False,
    dry_run: DryRun = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say that nothing runs on a lost worker, so that its jobs start elsewhere at once."""
    from dispatcher.tools.membership import cordon

    act = cordon.undo_declare_dead if undo else partial(cordon.declare_dead, force=force)
    options = options_of(None, kubeconfig, context)
    carry_out(options, lambda manager, progress: act(manager, name, progress), dry_run)
