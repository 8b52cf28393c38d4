"""`dispatcher cordon` and `dispatcher uncordon`"""

from dispatcher.app.options import Options
from dispatcher.cli.commands.membership import DryRun, Worker, carry_out
from dispatcher.cli.flags import Context, Kubeconfig, options_of


def cordon(
    name: Worker, dry_run: DryRun = False, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Send no more jobs to a worker. Its running jobs stay."""
    _set(options_of(None, kubeconfig, context), name, cordoned=True, dry_run=dry_run)


def uncordon(
    name: Worker, dry_run: DryRun = False, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Send jobs to a worker again."""
    _set(options_of(None, kubeconfig, context), name, cordoned=False, dry_run=dry_run)


def _set(options: Options, name: str, *, cordoned: bool, dry_run: bool) -> None:
    from dispatcher.tools.membership.cordon import set_cordon

    carry_out(
        options, lambda manager, progress: set_cordon(manager, name, cordoned, progress), dry_run
    )
