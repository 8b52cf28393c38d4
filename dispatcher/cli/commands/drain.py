"""`dispatcher cordon`, `uncordon` and `drain`"""

from typing import TYPE_CHECKING, Annotated

import typer

from dispatcher.app.options import Options
from dispatcher.cli import flags
from dispatcher.cli.runner import TimedOut, change_manager
from dispatcher.kueue.cordon import MAX_REASON_LENGTH
from dispatcher.settings.values import parse_duration

if TYPE_CHECKING:
    from dispatcher.tools.membership.changes import Progress, Side

_LONGEST_GRACE_DAYS = 365


def _reason(text: str | None) -> str | None:
    if text and len(text) > MAX_REASON_LENGTH:
        raise typer.BadParameter(f"may have at most {MAX_REASON_LENGTH} characters")
    if text and not text.isprintable():
        raise typer.BadParameter("must be one line, without control characters")
    return text and text.strip()


Reason = Annotated[
    str | None,
    typer.Option(metavar="TEXT", help="Why. The owners of jobs see this.", callback=_reason),
]


def cordon(
    name: flags.Worker,
    reason: Reason = None,
    dry_run: flags.DryRun = False,
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
) -> None:
    """Send no more jobs to a worker. Its running jobs stay."""
    options = flags.options_of(None, kubeconfig, context)
    _set_cordon(options, name, cordoned=True, dry_run=dry_run, reason=reason)


def uncordon(
    name: flags.Worker,
    dry_run: flags.DryRun = False,
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
) -> None:
    """Send jobs to a worker again. This calls off a drain that has a grace period."""
    _set_cordon(flags.options_of(None, kubeconfig, context), name, cordoned=False, dry_run=dry_run)


def drain(
    name: flags.Worker,
    grace: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help="How long jobs get to end. Their owners are told, and the dispatcher evicts the "
            "rest, even if this command has stopped. Without it, an earlier deadline stands.",
        ),
    ] = None,
    reason: Reason = None,
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Also evict bare Pods, pod groups, and jobs that may not be moved."
        ),
    ] = False,
    timeout: Annotated[
        str,
        typer.Option(metavar="DURATION", help="How long to wait after any grace. 0 is for ever."),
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

    seconds = _seconds(timeout, "--timeout")
    grace_seconds = None if grace is None else _grace(grace)
    options = flags.options_of(config, kubeconfig, context)

    async def work(manager: "Side", progress: "Progress") -> None:
        settings = await settings_for_changes(manager.client, options, installation)
        workloads = WorkerWorkloads(name, settings.configuration)
        draining = Drain(
            manager, workloads, progress, force=force, grace=grace_seconds, reason=reason
        )
        if left := await draining.run(seconds):
            raise TimedOut(
                f"after {timeout}, {name} still has {summary_of(left)}. It stays cordoned"
            )

    change_manager(options, work, dry_run)


def _seconds(duration: str, flag: str) -> float:
    try:
        return parse_duration(duration)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None


def _grace(duration: str) -> float:
    if (seconds := _seconds(duration, "--grace")) > _LONGEST_GRACE_DAYS * 24 * 3600:
        raise typer.BadParameter(f"may be {_LONGEST_GRACE_DAYS} days at most", param_hint="--grace")
    return seconds


def _set_cordon(
    options: Options, name: str, *, cordoned: bool, dry_run: bool, reason: str | None = None
) -> None:
    from dispatcher.tools.membership.cordon import set_cordon

    async def work(manager: "Side", progress: "Progress") -> None:
        await set_cordon(manager, name, cordoned, progress, reason=reason)

    change_manager(options, work, dry_run)
