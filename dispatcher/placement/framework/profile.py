"""Which plugins a profile runs at each extension point, by KubeSchedulerConfiguration's rules."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from inspect import iscoroutinefunction
from typing import NamedTuple, TypeAlias

import structlog
from pydantic.alias_generators import to_camel

from dispatcher.kube.resources import Json
from dispatcher.placement.framework.interface import Plugin, Point
from dispatcher.placement.framework.registry import (
    BadProfile,
    PluginRegistry,
    UnknownPlugin,
    nearest,
    unknown_plugin_message,
)
from dispatcher.placement.plugins import DEFAULT_WEIGHTS
from dispatcher.placement.plugins.capacity import DeviceClasses
from dispatcher.placement.plugins.order import FairOrder
from dispatcher.placement.plugins.pods_fit import PodsFit
from dispatcher.placement.plugins.tiers import Tiers
from dispatcher.settings.placement import PluginSet, Profile

log = structlog.get_logger()

_NODE_PLUGINS = frozenset(
    {
        *("DefaultBinder", "DefaultPreemption", "DynamicResources", "ImageLocality"),
        *("InterPodAffinity", "NodeAffinity", "NodeName", "NodePorts", "NodeUnschedulable"),
        *("NodeResourcesBalancedAllocation", "NodeResourcesFit", "NodeVolumeLimits"),
        *("PodTopologySpread", "PrioritySort", "SchedulingGates"),
        *("VolumeBinding", "VolumeRestrictions", "VolumeZone"),
    }
)
"""kube-scheduler's own, which an existing file may name, and which mean nothing for clusters."""


class EnabledPlugin(NamedTuple):
    name: str
    plugin: Plugin
    ignore_failure: bool
    meter: AbstractContextManager[object] = nullcontext()
    """Times each call at this point."""
    weight: int = 1


PluginsByPoint: TypeAlias = Mapping[Point, Sequence[EnabledPlugin]]


def enabled_plugins(
    profile: Profile, registry: PluginRegistry, *, dra: bool, estimator: bool
) -> PluginsByPoint:
    """Makes each enabled plugin once, whatever the number of points at which it runs."""
    sets_by_key: dict[str, PluginSet] = {to_camel(key): each for key, each in profile.plugins}
    args = {config.name: config.args for config in profile.plugin_config}
    everywhere = _multi_point(profile.plugins.multi_point, registry, dra, estimator)
    named = [*everywhere, *(p.name for each in sets_by_key.values() for p in each.enabled)]

    made: dict[str, EnabledPlugin] = {}
    for name in dict.fromkeys(named):
        if enabled := _make(name, args.get(name, {}), registry):
            made[name] = enabled
    _check_unused(profile, made, registry)
    for key, plugin_set in sets_by_key.items():
        for name in (each.name for each in plugin_set.enabled if each.name in made):
            if key != "multiPoint" and key not in made[name].plugin.extension_points():
                raise BadProfile(f"plugin {name} does not extend {key}; enable it in multiPoint")
    return {
        point: [
            each._replace(meter=registry.meter_for(each.name, point))
            for each in _at(point, sets_by_key[point], everywhere, made)
        ]
        for point in Point
    }


def _multi_point(
    plugin_set: PluginSet, registry: PluginRegistry, dra: bool, estimator: bool
) -> dict[str, int]:
    """Names and weights. A default that is enabled again keeps its place."""
    defaults = {plugin.name: weight for plugin, weight in DEFAULT_WEIGHTS.items()}
    if dra:
        defaults[DeviceClasses.name] = 1
    if estimator:
        defaults[PodsFit.name] = PodsFit.WEIGHT
    defaults |= {plugin.name: 1 for plugin in registry.enabled}
    weights = _without_disabled(defaults, plugin_set)
    return weights | _weights_in(plugin_set, weights)


def _at(
    point: Point,
    plugin_set: PluginSet,
    everywhere: Mapping[str, int],
    made: Mapping[str, EnabledPlugin],
) -> list[EnabledPlugin]:
    """First those that override multiPoint, then the rest of multiPoint, then the point's own."""
    inherited = _without_disabled(everywhere, plugin_set)
    own = _weights_in(plugin_set, inherited)
    weights = {name: own[name] for name in own if name in inherited} | inherited | own
    for name in (Tiers.name, PodsFit.name) if point is Point.FILTER else ():
        if name in weights:
            weights[name] = weights.pop(name)  # it must see what the others leave
    if point is Point.QUEUE_SORT and FairOrder.name in weights:
        weights[FairOrder.name] = weights.pop(FairOrder.name)  # it only breaks the others' ties
    return [
        made[name]._replace(weight=weight)
        for name, weight in weights.items()
        if name in made and point in made[name].plugin.extension_points()
    ]


def _weights_in(plugin_set: PluginSet, inherited: Mapping[str, int]) -> dict[str, int]:
    defaults = {Tiers.name: Tiers.WEIGHT, **inherited}
    return {each.name: each.weight or defaults.get(each.name, 1) for each in plugin_set.enabled}


def _without_disabled(weights: Mapping[str, int], plugin_set: PluginSet) -> dict[str, int]:
    disabled = {each.name for each in plugin_set.disabled}
    return {name: weight for name, weight in weights.items() if disabled.isdisjoint((name, "*"))}


def _make(name: str, config: Json, registry: PluginRegistry) -> EnabledPlugin | None:
    args = dict(config)
    policy = args.pop("failurePolicy", "Fail")
    if policy not in ("Fail", "Ignore"):
        raise BadProfile(f"plugin {name}: failurePolicy must be Fail or Ignore, not {policy!r}")
    try:
        plugin = registry.make(name, args)
    except UnknownPlugin:
        if name not in _NODE_PLUGINS:
            raise
        log.warning("Ignoring a kube-scheduler plugin that is about nodes", plugin=name)
        return None
    if not plugin.extension_points():
        raise BadProfile(f"plugin {name} extends nothing; give it a method such as filter or score")
    for method in vars(Plugin):
        if iscoroutinefunction(getattr(plugin, method, None)):
            raise BadProfile(f"plugin {name}: {method} is never awaited; make it a plain def")
    return EnabledPlugin(name, plugin, ignore_failure=policy == "Ignore")


def _check_unused(
    profile: Profile, made: Mapping[str, EnabledPlugin], registry: PluginRegistry
) -> None:
    """A misspelt name would otherwise disable or configure nothing, silently."""
    configured = [config.name for config in profile.plugin_config]
    known = {*registry.names, *made, *_NODE_PLUGINS, "*"}
    for _, plugin_set in profile.plugins:
        for each in plugin_set.disabled:
            if each.name not in known and each.name not in configured:
                raise BadProfile(unknown_plugin_message(each.name, [*registry.names, *configured]))
    for name in configured:
        if name not in known and nearest(name, registry.names):
            raise BadProfile(unknown_plugin_message(name, registry.names))
        if name not in made:
            log.warning("Ignoring the pluginConfig of a plugin that is not enabled", plugin=name)
