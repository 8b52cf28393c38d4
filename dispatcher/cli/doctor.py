"""`dispatcher doctor`"""

import re
from typing import TYPE_CHECKING, Annotated

import typer

from dispatcher.cli import habits
from dispatcher.cli.exits import ExitCode
from dispatcher.cli.output import print_document
from dispatcher.kube.resources import Key
from dispatcher.settings.errors import ConfigurationError

if TYPE_CHECKING:
    from dispatcher.app.doctor.findings import Report
    from dispatcher.kube.client import Client

_NAMESPACED = re.compile(r"([a-z0-9-]+)/([a-z0-9.-]+)")


def doctor(
    installation: Annotated[
        str | None,
        typer.Option(
            metavar="NAMESPACE/NAME",
            help="The chart's ConfigMap, if several dispatchers are installed.",
        ),
    ] = None,
    config: habits.Config = None,
    service_account: Annotated[
        str | None,
        typer.Option(
            metavar="NAMESPACE/NAME", help="The dispatcher's. The default is the chart's."
        ),
    ] = None,
    back_to_multikueue: Annotated[
        bool,
        typer.Option("--back-to-multikueue", help="Also list what to drain before switching back."),
    ] = False,
    timeout: Annotated[
        int, typer.Option(metavar="SECONDS", min=1, max=3600, help="For each answer of a cluster.")
    ] = 10,
    kubeconfig: habits.Kubeconfig = None,
    context: habits.Context = None,
    output: habits.Output = "table",
) -> None:
    """Check the manager and its workers, and give the remedy for each fault. Changes nothing."""
    from dispatcher.app.doctor.examination import examine
    from dispatcher.app.doctor.patient import identify
    from dispatcher.app.doctor.rules import diagnose
    from dispatcher.cli.doctor_output import print_report

    chosen = _key("--installation", installation)
    account = _key("--service-account", service_account)
    blueprint = habits.blueprint_of(config, kubeconfig, context)

    async def consult(manager: "Client") -> "Report":
        given = blueprint.configuration if config else None
        patient = await identify(manager, given, installation=chosen, service_account=account)
        facts = await examine(manager, patient, timeout=timeout)
        return diagnose(facts, back_to_multikueue=back_to_multikueue)

    report = habits.on_manager(blueprint, consult)
    if output == "table":
        print_report(report)
    else:
        print_document(report.as_json(), output)
    if report.has_faults:
        raise typer.Exit(ExitCode.FAILED)


def _key(flag: str, value: str | None) -> Key | None:
    if value is None:
        return None
    if match := _NAMESPACED.fullmatch(value):
        return Key(*match.groups())
    raise ConfigurationError(f"{flag} must be of the form NAMESPACE/NAME, not {value!r}")
