"""`dispatcher cordon`, `uncordon` and `drain`"""

from typing import TYPE_CHECKING, Annotated

import typer

from dispatcher.app.options import Options
from dispatcher.cli import flags
from dispatcher.cli.runner import TimedOut, change_manager
from dispatcher.settings.values import parse_duration

if TYPE_CHECKING:
    from dispatcher.tools.membership.changes import Progress, Side


def cordon(
    name: flags.Worker,
    dry_run: flags.DryRun = False,
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
) -> None:
    """Send no more jobs to a worker. Its running jobs stay."""
    _set_cordon(flags.options_of(None, kubeconfig, context), name, cordoned=True, dry_run=dry_run)


def uncordon(
    name: flags.Worker,
    dry_run: flags.DryRun = False,
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
) -> None:
    """Send jobs to a worker again."""
    _set_cordon(flags.options_of(None, kubeconfig, context), name, cordoned=False, dry_run=dry_run)


def drain(
    name: flags.Worker,
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Also evict bare Pods, pod groups, and jobs that may not be moved."
        ),
    ] = False,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to wait. 0 is for ever.")
    ] = "5m",
    dry_run: flags.DryRun = False,
    installation: flags.Installation = None,
    config: flags.Config = None,
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
) -> None:
    """Cordon a worker, and restart its jobs elsewhere. It waits until the worker has none."""
    from dispatcher.cli.settings import settings_for_changes
    from dispatcher.tools.membership.drain import Drain
    from dispatcher.tools.membership.workloads import WorkerWorkloads, summary_of

    try:
        seconds = parse_duration(timeout)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--timeout") from None
    options = flags.options_of(config, kubeconfig, context)

    async def work(manager: "Side", progress: "Progress") -> None:
        settings = await settings_for_changes(manager.client, options, installation)
        workloads = WorkerWorkloads(name, settings.configuration)
        if left := await Drain(manager, workloads, progress, force=force).run(seconds):
            raise TimedOut(
                f"after {timeout}, {name} still has {summary_of(left)}. It stays cordoned"
            )

    change_manager(options, work, dry_run)


def _set_cordon(options: Options, name: str, *, cordoned: bool, dry_run: bool) -> None:
    from dispatcher.tools.membership.cordon import set_cordon

    change_manager(
        options, lambda manager, progress: set_cordon(manager, name, cordoned, progress), dry_run
    )
