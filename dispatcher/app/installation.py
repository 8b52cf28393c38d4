"""Which dispatcher to examine: the one that the user describes, or one that the chart installed."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import entry_points
from pathlib import Path

from dispatcher.app.adapters import ENTRY_POINT_GROUP, build_registry
from dispatcher.app.options import Options
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.errors import Forbidden
from dispatcher.kube.resources import CONFIG_MAPS, Json, ObjectKey
from dispatcher.settings import loader
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError
from dispatcher.tools.doctor.facts import Fact, Installation, Unread
from dispatcher.tools.doctor.findings import listed

CHART_LABEL = "app.kubernetes.io/name=multicluster-dispatcher"
SETTINGS_KEY = "dispatcher.yaml"
_BUILT_IN = "dispatcher_adapters"


async def identify(
    manager: Client,
    given: Configuration | None,
    *,
    installation: ObjectKey | None = None,
    service_account: ObjectKey | None = None,
) -> Installation:
    """The chart's service account has the name of its ConfigMap."""
    found = await _config_maps(manager)
    config_maps = {} if isinstance(found, Unread) else found
    if installation and installation not in config_maps:
        config_maps = {**config_maps, installation: await manager.get(CONFIG_MAPS, installation)}
    installed = _loadable(config_maps)
    if given:
        namesakes = (k for k, c in installed.items() if c.controller_name == given.controller_name)
        installation = installation or next(namesakes, None)
        adapters = list(build_registry(Options(given)))
        patient = Installation(given, adapters, listed(given.sources.files), is_trusted=True)
    elif installation := installation or next(iter(config_maps), None):
        others = config_maps.keys() - {installation}
        hint = f" (--installation chooses another: {listed(others)})" if others else ""
        configuration = _load(config_maps[installation])
        patient = _with_adapters_at_hand(configuration, f"ConfigMap {installation}{hint}")
    else:
        why = (
            "you may not list ConfigMaps" if isinstance(found, Unread) else "no chart is installed"
        )
        source = f"the defaults, as {why}; --config gives others"
        patient = _with_adapters_at_hand(Configuration(), source)
    return replace(
        patient,
        chosen=_chosen(patient.configuration),
        service_account=service_account or installation,
        installations=found if isinstance(found, Unread) else installed,
    )


async def _config_maps(manager: Client) -> Fact[dict[ObjectKey, Json]]:
    """Those in the usual namespace come first."""
    try:
        items = (await manager.list(CONFIG_MAPS, Scope(labels=CHART_LABEL))).items
    except Forbidden:
        return Unread("you may not list ConfigMaps, where a second installation would show")
    usual = Configuration().namespace
    items.sort(key=lambda each: (ObjectKey.of(each).namespace != usual, ObjectKey.of(each)))
    return {ObjectKey.of(each): each for each in items if SETTINGS_KEY in (each.get("data") or {})}


def _loadable(config_maps: Mapping[ObjectKey, Json]) -> dict[ObjectKey, Configuration]:
    loaded = {}
    for key, config_map in config_maps.items():
        try:
            loaded[key] = _load(config_map)
        except ConfigurationError:
            continue  # a dispatcher could not start with it, and so claims nothing
    return loaded


def _load(config_map: Json) -> Configuration:
    name = f"ConfigMap {ObjectKey.of(config_map)}"
    content = (config_map.get("data") or {}).get(SETTINGS_KEY)
    if content is None:
        raise ConfigurationError(f"{name} has no key {SETTINGS_KEY}")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, SETTINGS_KEY)
        file.write_text(content, encoding="utf-8")
        try:
            return loader.apply_file(Configuration(), file)
        except ConfigurationError as error:
            raise ConfigurationError(str(error).replace(f"{folder}/", f"{name}, ")) from None


def _with_adapters_at_hand(configuration: Configuration, source: str) -> Installation:
    """The dispatcher's image may have adapters that this machine lacks."""
    at_hand = {*entry_points(group=ENTRY_POINT_GROUP).names, "deployment"}
    enabled = configuration.adapters.enabled or ()
    absent = [name for name in enabled if name not in at_hand]
    if absent:
        rest = [name for name in enabled if name in at_hand]
        configuration = loader.override(configuration, {"adapters": {"enabled": rest}})
    adapters = list(build_registry(Options(configuration)))
    return Installation(configuration, adapters, source, absent_adapters=absent)


def _chosen(configuration: Configuration) -> set[str]:
    """The chart names every built-in adapter by default, and Kueue most. That is no choice."""
    enabled = set(configuration.adapters.enabled or ())
    built_in = entry_points(group=ENTRY_POINT_GROUP, module=_BUILT_IN).names
    if configuration.tolerates_missing_adapters or built_in <= enabled:
        enabled -= built_in
    return enabled | {each.name for each in configuration.adapters.custom}


# MERGED: Keeps a forgotten `--config` from narrowing a role, or evicting another controller's jobs.


async def require_defaults_in_force(manager: Client) -> None:
    """A chart's settings are not taken as given: whoever may make a ConfigMap can forge them."""
    defaults = Configuration()
    installed = (await identify(manager, defaults)).installations
    if isinstance(installed, Unread) or not installed:
        return
    if _essence(defaults) not in map(_essence, installed.values()):
        key = next(iter(installed))
        raise ConfigurationError(
            f"the dispatcher in ConfigMap {key} does not have the default settings. Give them with "
            f"--config; this prints them: kubectl -n {key.namespace} get configmap {key.name} "
            r"-o jsonpath='{.data.dispatcher\.yaml}'"
        )


def _essence(settings: Configuration) -> tuple[object, ...]:
    """What decides whose a job is, where a worker's Secret goes, and what its role allows."""
    enabled = settings.adapters.enabled
    return (
        settings.mode,
        settings.controller_name,
        settings.effective_origin,
        settings.namespace,
        settings.dependencies,
        settings.placement.dra,
        settings.estimator.enabled,
        settings.descheduler.enabled,
        settings.orchestrated_preemption,
        settings.adapters.custom,
        {each.name for each in build_registry(Options())} if enabled is None else set(enabled),
    )
