"""Where plugins come from."""

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TypeAlias

from dispatcher.kube.resources import Json
from dispatcher.placement.framework.interface import Plugin, PluginError, PluginFactory
from dispatcher.placement.plugins import BUILT_IN

MeterSource: TypeAlias = Callable[[str, str], AbstractContextManager[object]]
"""Gives a timer for a plugin's calls at an extension point, since placement has no clock."""


def unmetered(_plugin: str, _point: str) -> AbstractContextManager[object]:
    return nullcontext()


class BadProfile(ValueError):
    pass


class UnknownPlugin(BadProfile):
    pass


@dataclass(frozen=True, kw_only=True)
class PluginRegistry:
    """The plugins beyond the built-in ones."""

    enabled: Sequence[Plugin] = ()
    """On at weight 1 in each profile that does not disable them, and shared between these."""
    available: Mapping[str, Callable[..., Plugin]] = field(default_factory=dict)
    """Called once for each profile that enables them, with their args as keywords."""
    factories: Sequence[PluginFactory] = ()
    """Asked first about any plugin that has args."""
    meter_for: MeterSource = unmetered

    def __post_init__(self) -> None:
        for plugin in self.enabled:
            if not isinstance(plugin, Plugin):
                raise BadProfile(f"{plugin!r} is not an instance of a subclass of Plugin")

    @property
    def names(self) -> list[str]:
        return [*(plugin.name for plugin in self.enabled), *self._constructors]

    def make(self, name: str, args: Json) -> Plugin:
        try:
            plugin = self._make(name, args)
        except Exception as error:
            raise BadProfile(f"plugin {name}: {describe_error(error)}") from error
        if plugin is None:
            raise UnknownPlugin(
                f"{unknown_plugin_message(name, self.names)} "
                "A wasm plugin needs a guestURL in pluginConfig."
            )
        return plugin

    @property
    def _constructors(self) -> Mapping[str, Callable[..., Plugin]]:
        return {**self.available, **{each.name: each for each in BUILT_IN}}

    def _make(self, name: str, args: Json) -> Plugin | None:
        for factory in self.factories if args else ():
            if plugin := factory(name, args):
                return plugin
        for plugin in reversed(self.enabled):
            if plugin.name == name:
                if args:
                    raise PluginError("takes no args but failurePolicy, as it is made in code")
                return plugin
        if name not in self._constructors:
            return None
        if self.available.get(name) not in (None, self._constructors[name]):
            raise PluginError("an installed plugin has this built-in name; rename its entry point")
        plugin = self._constructors[name](**args)
        if not isinstance(plugin, Plugin):
            raise PluginError(f"its entry point made a {type(plugin).__name__}, not a Plugin")
        plugin.name = name
        return plugin


def nearest(name: str, known: Iterable[str]) -> str | None:
    by_lowercase = {each.lower(): each for each in known}
    matches = difflib.get_close_matches(name.lower(), by_lowercase, n=1, cutoff=0.75)
    return by_lowercase[matches[0]] if matches else None


def unknown_plugin_message(name: str, known: Sequence[str]) -> str:
    guess = nearest(name, known)
    hint = f"Did you mean {guess}?" if guess else f"There are {', '.join(sorted(set(known)))}."
    return f"no plugin is named {name}. {hint}"


def describe_error(error: Exception) -> str:
    return str(error) if isinstance(error, PluginError) else f"{type(error).__name__}: {error}"
