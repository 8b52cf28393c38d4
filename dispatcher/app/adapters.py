"""Finds the adapters that a dispatcher will use."""

from collections.abc import Iterable, Iterator
from importlib.metadata import EntryPoint, entry_points
from typing import NamedTuple

import structlog

from dispatcher.app.options import Options
from dispatcher.jobs.adapter import AdapterRegistry, JobAdapter
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.jobs.declarative import adapter_for
from dispatcher.kube.resources import Resource
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError, advice_on, spell
from dispatcher.settings.shipped_adapters import shipped_names

log = structlog.get_logger()

ENTRY_POINT_GROUP = "dispatcher.adapters"

# Kueue's frameworks that have no adapter of their own: a Deployment's Pods are dispatched singly.
_SERVED_BY = {"deployment": "pod"}


class FoundAdapter(NamedTuple):
    adapter: JobAdapter
    source: str
    """A package, a place in a file, or an option."""

    @property
    def kind(self) -> tuple[str, str]:
        return self.adapter.resource.api_version, self.adapter.resource.kind

    def __str__(self) -> str:
        return f"{self.adapter.name} (from {self.source})"


def build_registry(options: Options) -> AdapterRegistry:
    return AdapterRegistry(found.adapter for found in find_adapters(options))


def find_adapters(options: Options) -> list[FoundAdapter]:
    """One adapter for each kind, with where it came from."""
    configuration = options.configuration
    by_kind = {found.kind: found for found in map(_given, options.adapters or ())}
    installed = _enabled_entry_points(configuration) if options.adapters is None else []
    for found in (*map(_load, installed), *_declared(configuration)):
        if other := by_kind.get(found.kind):
            remedy = "Remove one"
            if options.adapters is None:
                remedy += f", or leave {other.adapter.name} out of adapters.enabled"
            raise ConfigurationError(f"{found} and {other} are adapters for one kind. {remedy}")
        by_kind[found.kind] = found
    for found in by_kind.values():
        if isinstance(found.adapter, PodSetsAdapter) and configuration.mode != "Mirror":
            raise ConfigurationError(
                f"{found} is for a kind that the dispatcher queues, which needs mode Mirror: in "
                "Nominate mode, MultiKueue owns the copies"
            )
    return list(by_kind.values())


def _given(adapter: JobAdapter) -> FoundAdapter:
    if not _is_identified(adapter):
        raise ConfigurationError(
            f"with_adapters: {type(adapter).__name__} must have a `name`, "
            "and a Resource as `resource`"
        )
    return FoundAdapter(adapter, "with_adapters")


def _is_identified(adapter: JobAdapter) -> bool:
    return hasattr(adapter, "name") and isinstance(getattr(adapter, "resource", None), Resource)


def _declared(configuration: Configuration) -> Iterator[FoundAdapter]:
    places = configuration.sources.places
    for index, entry in enumerate(configuration.adapters.custom):
        place = "adapters.custom" in places and places.get(spell(("adapters", "custom", index)))
        yield FoundAdapter(adapter_for(entry), str(place or "with_custom_adapters"))


def _enabled_entry_points(configuration: Configuration) -> list[EntryPoint]:
    """An entry point has its adapter's name, so that one that is not enabled is never imported."""
    entries = entry_points(group=ENTRY_POINT_GROUP)
    installed = sorted(entries.names)
    if configuration.adapters.enabled is None:
        return [_only_one(entries.select(name=name)) for name in installed]
    enabled = dict.fromkeys(_SERVED_BY.get(name, name) for name in configuration.adapters.enabled)
    if missing := [name for name in enabled if name not in installed]:
        if not configuration.tolerates_missing_adapters:
            place, name = configuration.sources.describe("adapters.enabled"), missing[0]
            if name in shipped_names():
                raise ConfigurationError(
                    f"{place}: {name} is a declarative adapter; add {{use: {name}}} to "
                    "adapters.custom instead"
                )
            raise ConfigurationError(
                f"{place}: no adapter {name!r} is installed; {advice_on(name, installed)}"
            )
        log.info("Some of Kueue's frameworks have no adapter here", frameworks=missing)
    return [_only_one(entries.select(name=name)) for name in enabled if name in installed]


def _only_one(entries: Iterable[EntryPoint]) -> EntryPoint:
    """Two of one name are an error, or the order of `sys.path` would choose."""
    first, *others = entries
    if others:
        raise ConfigurationError(
            f"{_package_of(first)} and {_package_of(others[0])} both have an adapter "
            f"{first.name}. Rename or uninstall one"
        )
    return first


def _package_of(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module


def _load(entry: EntryPoint) -> FoundAdapter:
    """A broken adapter stops the start: going on without it would reject its jobs."""
    try:
        adapter = entry.load()()
    except Exception as error:
        raise ConfigurationError(
            f"cannot load adapter {entry.name} ({entry.value}): {error!r}. "
            "Fix or uninstall its package, or leave it out of adapters.enabled"
        ) from error
    if not isinstance(adapter, JobAdapter):
        raise ConfigurationError(f"adapter {entry.name} ({entry.value}) is not a JobAdapter")
    if not _is_identified(adapter) or adapter.name != entry.name:
        raise ConfigurationError(
            f"adapter {entry.name} ({entry.value}) must have its entry point's name as `name`, "
            "and a Resource as `resource`"
        )
    return FoundAdapter(adapter, _package_of(entry))
