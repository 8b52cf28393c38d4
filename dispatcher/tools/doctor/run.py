"""Runs the doctor on the dispatcher that the user describes, or on one that the chart installed."""

from dataclasses import replace
from importlib.metadata import entry_points

from dispatcher.app.adapters import ENTRY_POINT_GROUP, build_registry
from dispatcher.app.crd_checks import BUILT_IN_PACKAGE
from dispatcher.app.installation import find_config_maps, settings_in, valid_settings
from dispatcher.app.options import Options
from dispatcher.kube.client import Client
from dispatcher.kube.resources import CONFIG_MAPS, ObjectKey
from dispatcher.settings import loader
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
    found = await find_config_maps(manager)
    config_maps = dict(found or {})
    if config_map and config_map not in config_maps:
        config_maps[config_map] = await manager.get(CONFIG_MAPS, config_map)
    installed = valid_settings(config_maps)
    if given:
        same_name = (k for k, c in installed.items() if c.controller_name == given.controller_name)
        config_map = config_map or next(same_name, None)
        adapters = list(build_registry(Options(given)))
        installation = Installation(given, adapters, listed(given.sources.files), is_trusted=True)
    elif config_map := config_map or next(iter(config_maps), None):
        others = config_maps.keys() - {config_map}
        hint = f" (--installation chooses another: {listed(others)})" if others else ""
        configuration = settings_in(config_maps[config_map])
        installation = _with_local_adapters(configuration, f"ConfigMap {config_map}{hint}")
    else:
        why = "you may not list ConfigMaps" if found is None else "no chart is installed"
        source = f"the defaults, as {why}; --config gives others"
        installation = replace(_with_local_adapters(Configuration(), source), is_assumed=True)
    hidden = Unread("you may not list ConfigMaps, so a second installation cannot be ruled out")
    return replace(
        installation,
        chosen=_chosen(installation.configuration),
        service_account=service_account or config_map,  # the chart gives both the same name
        installed=hidden if found is None else installed,
    )


def _with_local_adapters(configuration: Configuration, source: str) -> Installation:
    """The dispatcher's image may have adapters that this machine lacks."""
    local = {*entry_points(group=ENTRY_POINT_GROUP).names, "deployment"}
    enabled = configuration.adapters.enabled or ()
    absent = [name for name in enabled if name not in local]
    if absent:
        rest = [name for name in enabled if name in local]
        configuration = loader.override(configuration, {"adapters": {"enabled": rest}})
    adapters = list(build_registry(Options(configuration)))
    return Installation(configuration, adapters, source, absent_adapters=absent)


def _chosen(configuration: Configuration) -> set[str]:
    """Adapters that someone asked for, unlike the defaults of the chart and of Kueue."""
    enabled = set(configuration.adapters.enabled or ())
    built_in = entry_points(group=ENTRY_POINT_GROUP, module=BUILT_IN_PACKAGE).names
    if configuration.tolerates_missing_adapters or built_in <= enabled:
        enabled -= built_in
    return enabled | {each.name for each in configuration.adapters.custom}
