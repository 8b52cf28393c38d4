"""`dispatcher cordon` and `dispatcher uncordon`"""

from dispatcher.app.blueprint import Blueprint
from dispatcher.cli.habits import Context, Kubeconfig, blueprint_of
from dispatcher.cli.membership import DryRun, Worker, carry_out


def cordon(
    name: Worker, dry_run: DryRun = False, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Send no more jobs to a worker. Its running jobs stay."""
    _set(blueprint_of(None, kubeconfig, context), name, cordoned=True, dry_run=dry_run)


def uncordon(
    name: Worker, dry_run: DryRun = False, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Send jobs to a worker again."""
    _set(blueprint_of(None, kubeconfig, context), name, cordoned=False, dry_run=dry_run)


def _set(blueprint: Blueprint, name: str, *, cordoned: bool, dry_run: bool) -> None:
    from dispatcher.app.membership.cordon import set_cordon

    carry_out(
        blueprint, lambda manager, progress: set_cordon(manager, name, cordoned, progress), dry_run
    )
