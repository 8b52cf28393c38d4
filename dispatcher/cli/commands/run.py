"""`dispatcher run`

The flags for estimators and the descheduler have Karmada's names. Each overrides one key of the
configuration, and its parameter is named `<section>_<key>`.
"""

import gc
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any

import structlog
import typer
from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from dispatcher.app.dispatcher import Dispatcher
from dispatcher.app.options import Option, with_config, with_kubeconfig, with_settings
from dispatcher.cli import flags
from dispatcher.cli.runner import run_until_signalled
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import first_problem
from dispatcher.telemetry.logs import configure_logging

log = structlog.get_logger()

# With Python's default of 700, decoding a few objects triggers a collection that frees nothing.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000
_SECTIONS = ("estimator", "descheduler", "remote_pods")


def _flag(name: str, metavar: str | None, meaning: str) -> Any:
    return typer.Option(name, metavar=metavar, help=meaning)


def _switch(name: str, meaning: str) -> Any:
    return _flag(f"--{name}/--no-{name}", None, meaning)


def run(
    ctx: typer.Context,
    config: flags.Config = None,
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
    webhook_only: Annotated[
        bool,
        typer.Option("--webhook-only", help="Serve the admission webhook, and dispatch nothing."),
    ] = False,
    log_level: flags.LogLevel = "info",
    log_format: flags.LogFormat = "auto",
    estimator_enabled: Annotated[
        bool | None, _switch("enable-scheduler-estimator", "Ask estimators where a job's pods fit.")
    ] = None,
    estimator_service_namespace: Annotated[
        str | None,
        _flag(
            "--scheduler-estimator-service-namespace", "NAME", "The namespace of their Services."
        ),
    ] = None,
    estimator_service_prefix: Annotated[
        str | None,
        _flag("--scheduler-estimator-service-prefix", "PREFIX", "A Service is PREFIX-CLUSTER."),
    ] = None,
    estimator_port: Annotated[
        int | None, _flag("--scheduler-estimator-port", "PORT", "The Services' port.")
    ] = None,
    estimator_timeout: Annotated[
        str | None,
        _flag("--scheduler-estimator-timeout", "DURATION", "How long an answer may take."),
    ] = None,
    estimator_ca_file: Annotated[
        str | None,
        _flag("--scheduler-estimator-ca-file", "FILE", "Use TLS, with these authorities."),
    ] = None,
    estimator_cert_file: Annotated[
        str | None, _flag("--scheduler-estimator-cert-file", "FILE", "A client certificate.")
    ] = None,
    estimator_key_file: Annotated[
        str | None, _flag("--scheduler-estimator-key-file", "FILE", "Its key.")
    ] = None,
    estimator_insecure_skip_verify: Annotated[
        bool | None,
        _switch("insecure-skip-estimator-verify", "Use TLS, and accept any certificate."),
    ] = None,
    descheduler_interval: Annotated[
        str | None,
        _flag("--descheduling-interval", "DURATION", "How often to look for stuck jobs."),
    ] = None,
    descheduler_unschedulable_threshold: Annotated[
        str | None,
        _flag("--unschedulable-threshold", "DURATION", "How long a pod must be unschedulable."),
    ] = None,
    remote_pods_advertise_address: Annotated[
        str | None,
        _flag("--advertise-address", "IP", "Where the API server reaches the kubelet endpoint."),
    ] = None,
) -> None:
    """Run the dispatcher against a manager cluster.

    The flags for estimators, the descheduler and remote Pods override --config.
    """
    configure_logging(log_level, log_format)
    files = map(with_config, config or ())
    manager = with_kubeconfig(kubeconfig, context=context)
    dispatcher = Dispatcher(*files, *_overrides_of(ctx), manager)
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    if stopped_by := run_until_signalled(partial(dispatcher.run, webhook_only=webhook_only)):
        log.info("Stopped", signal=stopped_by.name)


def _overrides_of(ctx: typer.Context) -> Iterator[Option]:
    """An option for each flag that overrides a key, if the flag was given."""
    for param in ctx.command.params:
        name = str(param.name)
        section = next((each for each in _SECTIONS if name.startswith(f"{each}_")), None)
        if section and (value := ctx.params[name]) is not None:
            patch = {to_camel(section): {to_camel(name.removeprefix(f"{section}_")): value}}
            try:
                Configuration.model_validate(patch)
            except ValidationError as error:
                cause = first_problem(error).cause
                raise typer.BadParameter(cause, param_hint=param.opts[0]) from None
            yield with_settings(**patch)
