"""`dispatcher run`"""

import gc
from functools import partial
from typing import Annotated

import structlog
import typer

from dispatcher.app.dispatcher import Dispatcher
from dispatcher.app.options import with_config, with_kubeconfig
from dispatcher.cli import run_flags as flags
from dispatcher.cli.flags import Config, Context, Kubeconfig, LogFormat, LogLevel
from dispatcher.cli.runner import run_until_signalled
from dispatcher.telemetry.logs import configure_logging

log = structlog.get_logger()

# At Python's 700, every few decoded objects set off a collection, which finds nothing.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


def run(
    ctx: typer.Context,
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    webhook_only: Annotated[
        bool,
        typer.Option("--webhook-only", help="Serve the admission webhook, and dispatch nothing."),
    ] = False,
    log_level: LogLevel = "info",
    log_format: LogFormat = "auto",
    estimator_enabled: flags.Enabled = None,
    estimator_service_namespace: flags.ServiceNamespace = None,
    estimator_service_prefix: flags.ServicePrefix = None,
    estimator_port: flags.Port = None,
    estimator_timeout: flags.Timeout = None,
    estimator_ca_file: flags.CaFile = None,
    estimator_cert_file: flags.CertFile = None,
    estimator_key_file: flags.KeyFile = None,
    estimator_insecure_skip_verify: flags.SkipVerify = None,
    descheduler_interval: flags.Interval = None,
    descheduler_unschedulable_threshold: flags.Threshold = None,
) -> None:
    """Run the dispatcher against a manager cluster, until it is stopped."""
    configure_logging(log_level, log_format)
    files = map(with_config, config or ())
    manager = with_kubeconfig(kubeconfig, context=context)
    dispatcher = Dispatcher(*files, *flags.overrides_of(ctx), manager)
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    if stopped_by := run_until_signalled(partial(dispatcher.run, webhook_only=webhook_only)):
        log.info("Stopped", signal=stopped_by.name)
