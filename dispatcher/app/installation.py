"""The dispatchers that the chart has installed on a manager, found by their ConfigMaps."""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from dispatcher.app.adapters import build_registry
from dispatcher.app.options import Options
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.errors import Forbidden
from dispatcher.kube.resources import CONFIG_MAPS, Json, ObjectKey
from dispatcher.settings import loader
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError

CHART_LABEL = "app.kubernetes.io/name=multicluster-dispatcher"
SETTINGS_KEY = "dispatcher.yaml"


async def find_config_maps(manager: Client) -> dict[ObjectKey, Json] | None:
    """Those in the default namespace come first. None if the user may not list ConfigMaps."""
    try:
        items = (await manager.list(CONFIG_MAPS, Scope(labels=CHART_LABEL))).items
    except Forbidden:
        return None
    default = Configuration().namespace
    items.sort(key=lambda each: (ObjectKey.of(each).namespace != default, ObjectKey.of(each)))
    return {ObjectKey.of(each): each for each in items if SETTINGS_KEY in (each.get("data") or {})}


def valid_settings(config_maps: Mapping[ObjectKey, Json]) -> dict[ObjectKey, Configuration]:
    """Settings that do not load are left out, since no dispatcher can be running with them."""
    loaded = {}
    for key, config_map in config_maps.items():
        with suppress(ConfigurationError):
            loaded[key] = settings_in(config_map)
    return loaded


def settings_in(config_map: Json) -> Configuration:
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


async def require_defaults_in_force(manager: Client) -> None:
    """Stops a user who forgot `--config` from narrowing a role or evicting another's jobs.

    The installed settings are not used instead, since anyone who may create a ConfigMap can forge
    them.
    """
    installed = valid_settings(await find_config_maps(manager) or {})
    if installed and _significant(Configuration()) not in map(_significant, installed.values()):
        key = next(iter(installed))
        raise ConfigurationError(
            f"the dispatcher in ConfigMap {key} does not have the default settings. Give them with "
            f"--config; this prints them: kubectl -n {key.namespace} get configmap {key.name} "
            r"-o jsonpath='{.data.dispatcher\.yaml}'"
        )


def _significant(settings: Configuration) -> tuple[object, ...]:
    """What decides who owns a job, where a worker's Secret goes, and what its role allows."""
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
        settings.remote_pods.enabled,
        settings.orchestrated_preemption,
        settings.adapters.custom,
        {each.name for each in build_registry(Options())} if enabled is None else set(enabled),
    )
