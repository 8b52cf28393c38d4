"""`dispatcher run`"""

from functools import partial
from typing import Annotated

import structlog
import typer

from dispatcher.app.dispatcher import Dispatcher
from dispatcher.app.options import with_config, with_kubeconfig
from dispatcher.cli.habits import Config, Context, Kubeconfig
from dispatcher.cli.signals import run_until_signalled
from dispatcher.telemetry.logs import Format, Level, configure_logging

log = structlog.get_logger()


def run(
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    webhook_only: Annotated[
        bool,
        typer.Option("--webhook-only", help="Serve the admission webhook, and dispatch nothing."),
    ] = False,
    log_level: Annotated[Level, typer.Option(help="The least that is logged.")] = "info",
    log_format: Annotated[
        Format, typer.Option(help="auto is JSON, except on a terminal.")
    ] = "auto",
) -> None:
    """Run the dispatcher against a manager cluster, until it is stopped."""
    configure_logging(log_level, log_format)
    files = map(with_config, config or ())
    dispatcher = Dispatcher(*files, with_kubeconfig(kubeconfig, context=context))
    if stopped_by := run_until_signalled(partial(dispatcher.run, webhook_only=webhook_only)):
        log.info("Stopped", signal=stopped_by.name)
