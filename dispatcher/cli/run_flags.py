"""The flags of `run` that have the names of Karmada's scheduler and descheduler.

Each stands for a key of the configuration, and its parameter is named `<section>_<key>`.
"""

from collections.abc import Iterator
from typing import Annotated, Any

import typer
from pydantic.alias_generators import to_camel

from dispatcher.app.options import Option, with_settings
from dispatcher.settings import loader
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError

_SECTIONS = ("estimator", "descheduler")


def _flag(name: str, metavar: str | None, meaning: str) -> Any:
    panel = "Estimators and the descheduler. These win over --config"
    return typer.Option(name, metavar=metavar, help=meaning, rich_help_panel=panel)


def _switch(name: str, meaning: str) -> Any:
    return _flag(f"--{name}/--no-{name}", None, meaning)


Enabled = Annotated[
    bool | None, _switch("enable-scheduler-estimator", "Ask estimators where a job's pods fit.")
]
ServiceNamespace = Annotated[
    str | None,
    _flag("--scheduler-estimator-service-namespace", "NAME", "Where their Services are."),
]
ServicePrefix = Annotated[
    str | None,
    _flag("--scheduler-estimator-service-prefix", "PREFIX", "A Service is PREFIX-CLUSTER."),
]
Port = Annotated[int | None, _flag("--scheduler-estimator-port", "PORT", "The Services' port.")]
Timeout = Annotated[
    str | None, _flag("--scheduler-estimator-timeout", "DURATION", "How long an answer may take.")
]
CaFile = Annotated[
    str | None, _flag("--scheduler-estimator-ca-file", "FILE", "Use TLS, with these authorities.")
]
CertFile = Annotated[
    str | None, _flag("--scheduler-estimator-cert-file", "FILE", "A client certificate.")
]
KeyFile = Annotated[str | None, _flag("--scheduler-estimator-key-file", "FILE", "Its key.")]
SkipVerify = Annotated[
    bool | None, _switch("insecure-skip-estimator-verify", "Use TLS, and accept any certificate.")
]
Interval = Annotated[
    str | None, _flag("--descheduling-interval", "DURATION", "How often to look for stuck jobs.")
]
Threshold = Annotated[
    str | None,
    _flag("--unschedulable-threshold", "DURATION", "How long a pod must have found no node."),
]


def overrides_of(ctx: typer.Context) -> Iterator[Option]:
    """One for each of these flags that was given."""
    for param in ctx.command.params:
        section, _, key = str(param.name).partition("_")
        if section in _SECTIONS and (value := ctx.params[str(param.name)]) is not None:
            patch = {section: {to_camel(key): value}}
            try:
                loader.override(Configuration(), patch)
            except ConfigurationError as error:
                cause = str(error).partition(": ")[2]
                raise typer.BadParameter(cause, param_hint=param.opts[0]) from None
            yield with_settings(**patch)
