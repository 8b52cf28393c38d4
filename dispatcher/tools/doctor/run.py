"""Runs the doctor on the dispatcher that the user describes, or on one that the chart installed."""

from importlib.metadata import entry_points

from dispatcher.app.adapters import ENTRY_POINT_GROUP, build_registry
from dispatcher.app.crd_checks import BUILT_IN_PACKAGE
from dispatcher.app.installation import Releases, ToolSettings
from dispatcher.app.options import Options
from dispatcher.kube.client import Client
from dispatcher.kube.resources import ObjectKey
from dispatcher.settings.configuration import Configuration
from dispatcher.telemetry.findings import listed
from dispatcher.tools.doctor.collect import collect
from dispatcher.tools.doctor.facts import Installation, Unread
from dispatcher.tools.doctor.findings import DoctorReport
from dispatcher.tools.doctor.rules import diagnose


async def run_doctor(
    manager: Client,
    given: Configuration | None,
    *,
    config_map: ObjectKey | None = None,
    service_account: ObjectKey | None = None,
    timeout: float,
    back_to_multikueue: bool = False,
) -> DoctorReport:
    installation = await identify(
        manager, given, config_map=config_map, service_account=service_account
    )
    facts = await collect(manager, installation, timeout=timeout)
    return diagnose(facts, back_to_multikueue=back_to_multikueue)


async def identify(
    manager: Client,
    given: Configuration | None,
    *,
    config_map: ObjectKey | None = None,
    service_account: ObjectKey | None = None,
) -> Installation:
    """The settings are those `given`, or else a chart's, or else the defaults."""
    releases = await Releases.find(manager, config_map)
    installed = releases.valid_settings()
    if given:
        same_name = (k for k, c in installed.items() if c.controller_name == given.controller_name)
        config_map = config_map or next(same_name, None)
        settings = ToolSettings(given, listed(given.sources.files))
    else:
        config_map = config_map or releases.first
        settings = releases.settings(config_map)
    hidden = Unread(f"{releases.hidden}, so a second installation cannot be ruled out")
    return Installation(
        settings.configuration,
        list(build_registry(Options(settings.configuration))),
        settings.source,
        is_trusted=given is not None,
        is_assumed=settings.is_assumed,
        chosen=_chosen(settings.configuration),
        absent_adapters=settings.absent_adapters,
        service_account=service_account or config_map,  # the chart gives both the same name
        installed=hidden if releases.hidden else installed,
    )


def _chosen(configuration: Configuration) -> set[str]:
    """Adapters that someone asked for, unlike the defaults of the chart and of Kueue."""
    enabled = set(configuration.adapters.enabled or ())
    built_in = entry_points(group=ENTRY_POINT_GROUP, module=BUILT_IN_PACKAGE).names
    if configuration.tolerates_missing_adapters or built_in <= enabled:
        enabled -= built_in
    return enabled | {each.name for each in configuration.adapters.custom}
