"""`dispatcher declare-dead`"""

from functools import partial
from typing import Annotated

import typer

from dispatcher.cli.habits import Context, Kubeconfig, blueprint_of
from dispatcher.cli.membership import DryRun, Worker, carry_out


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
    from dispatcher.app.membership import dead

    act = dead.undo_declare_dead if undo else partial(dead.declare_dead, force=force)
    blueprint = blueprint_of(None, kubeconfig, context)
    carry_out(blueprint, lambda manager, progress: act(manager, name, progress), dry_run)
