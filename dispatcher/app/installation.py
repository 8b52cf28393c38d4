"""The dispatchers that the chart has installed on a manager, and their settings.

Any team can make a ConfigMap with the chart's label. Its settings could widen a worker's role, or
have a worker's token stored in the team's namespace. So a ConfigMap counts only if a
ClusterRoleBinding of the chart names the ServiceAccount of the same namespace and name.
"""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path

from dispatcher.app.adapters import ENTRY_POINT_GROUP
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.errors import Forbidden
from dispatcher.kube.resources import (
    CLUSTER_ROLE_BINDINGS,
    CONFIG_MAPS,
    SERVICE_ACCOUNTS,
    Json,
    ObjectKey,
)
from dispatcher.settings import loader
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError

CHART_LABEL = "app.kubernetes.io/name=multicluster-dispatcher"
SETTINGS_KEY = "dispatcher.yaml"


@dataclass(frozen=True, slots=True)
class ToolSettings:
    """The settings that a tool goes by."""

    configuration: Configuration
    source: str
    """Where they came from."""
    absent_adapters: Sequence[str] = ()
    """Enabled in the dispatcher's image, but left out here, as this machine lacks them."""
    is_assumed: bool = False
    """Whether none were found, so that the dispatcher may have more features on."""


@dataclass(frozen=True, slots=True)
class Releases:
    config_maps: Mapping[ObjectKey, Json]
    """Those in the default namespace come first."""
    hidden: str = ""
    """Why there may be more."""

    @classmethod
    async def find(cls, manager: Client, chosen: ObjectKey | None = None) -> "Releases":
        """The user vouches for `chosen`.

        For a user who cannot check the bindings, only Kueue's namespace counts: no team owns that.
        """
        default, hidden = Configuration().namespace, ""
        try:
            found = await _vouched_for(manager)
        except Forbidden:
            found, hidden = [], "you may not list ClusterRoleBindings, or get ConfigMaps"
            with suppress(Forbidden):
                found = (await manager.list(CONFIG_MAPS, Scope(default, labels=CHART_LABEL))).items
        found.sort(key=lambda each: (ObjectKey.of(each).namespace != default, ObjectKey.of(each)))
        config_maps = {ObjectKey.of(c): c for c in found if SETTINGS_KEY in (c.get("data") or {})}
        if chosen and chosen not in config_maps:
            config_maps[chosen] = await manager.get(CONFIG_MAPS, chosen)
        return cls(config_maps, hidden)

    @property
    def first(self) -> ObjectKey | None:
        return next(iter(self.config_maps), None)

    def valid_settings(self) -> dict[ObjectKey, Configuration]:
        """Settings that do not load are left out, since no dispatcher can be running with them."""
        loaded = {}
        for key, config_map in self.config_maps.items():
            with suppress(ConfigurationError):
                loaded[key] = _settings_in(config_map)
        return loaded

    def settings(self, chosen: ObjectKey | None = None) -> ToolSettings:
        """Those of `chosen`, or else of the first release, or else the defaults."""
        if not (key := chosen or self.first):
            why = self.hidden or "no chart is installed"
            flags = "--installation or --config" if self.hidden else "--config"
            source = f"the defaults, as {why}; {flags} gives others"
            return ToolSettings(Configuration(), source, is_assumed=True)
        others = ", ".join(str(each) for each in self.config_maps if each != key)
        hint = f" (--installation chooses another: {others})" if others else ""
        configuration = _settings_in(self.config_maps[key])
        local = {*entry_points(group=ENTRY_POINT_GROUP).names, "deployment"}
        enabled = configuration.adapters.enabled or ()
        if absent := [name for name in enabled if name not in local]:
            rest = [name for name in enabled if name in local]
            configuration = loader.override(configuration, {"adapters": {"enabled": rest}})
        return ToolSettings(configuration, f"ConfigMap {key}{hint}", absent)


async def _vouched_for(manager: Client) -> list[Json]:
    bindings = (await manager.list(CLUSTER_ROLE_BINDINGS, Scope(labels=CHART_LABEL))).items
    accounts = {
        ObjectKey(subject["namespace"], subject["name"])
        for binding in bindings
        for subject in binding.get("subjects") or ()
        if subject["kind"] == SERVICE_ACCOUNTS.kind
    }
    found = [await manager.find(CONFIG_MAPS, key) for key in accounts]
    return [each for each in found if each]


def _settings_in(config_map: Json) -> Configuration:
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
