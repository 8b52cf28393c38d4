"""`dispatcher drain`"""

from typing import Annotated

import typer

from dispatcher.cli.commands.membership import DryRun, Worker, carry_out
from dispatcher.cli.flags import Config, Context, Kubeconfig, options_of
from dispatcher.cli.runner import TimedOut
from dispatcher.settings.values import parse_duration


def drain(
    name: Worker,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Also evict bare Pods, pod groups, and jobs that ask or have to stay.",
        ),
    ] = False,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to wait. 0 is for ever.")
    ] = "5m",
    dry_run: DryRun = False,
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Cordon a worker, restart its jobs elsewhere, and wait until it has none."""
    from dispatcher.app.installation import require_defaults_in_force
    from dispatcher.tools.membership.changes import Progress, Side
    from dispatcher.tools.membership.drain import Drain
    from dispatcher.tools.membership.workloads import WorkerWorkloads, summary_of

    try:
        seconds = parse_duration(timeout)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--timeout") from None
    options = options_of(config, kubeconfig, context)
    tenancy = WorkerWorkloads(name, options.configuration)

    async def work(manager: Side, progress: Progress) -> None:
        if not config:
            await require_defaults_in_force(manager.client)
        if left := await Drain(manager, tenancy, progress, force=force).run(seconds):
            raise TimedOut(
                f"after {timeout}, {name} still has {summary_of(left)}. It stays cordoned"
            )

    carry_out(options, work, dry_run)
