"""Finds the adapters that a dispatcher will use."""

from importlib.metadata import EntryPoint, entry_points

import structlog

from dispatcher.app.blueprint import Blueprint
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.registry import Registry
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.section import advice_on

log = structlog.get_logger()

ENTRY_POINT_GROUP = "dispatcher.adapters"

# Kueue's frameworks that another's adapter serves: a Deployment's Pods travel one by one.
_SERVED_BY = {"deployment": "pod"}


def build_registry(blueprint: Blueprint) -> Registry:
    if blueprint.adapters is not None:
        return Registry(blueprint.adapters)
    return Registry(map(_load, _enabled_entry_points(blueprint.configuration)))


def _enabled_entry_points(configuration: Configuration) -> list[EntryPoint]:
    """An entry point has its adapter's name, so that one that is not enabled is never imported."""
    installed = {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}
    if configuration.adapters.enabled is None:
        return [installed[name] for name in sorted(installed)]
    enabled = dict.fromkeys(_SERVED_BY.get(name, name) for name in configuration.adapters.enabled)
    if missing := [name for name in enabled if name not in installed]:
        if not configuration.tolerates_missing_adapters:
            raise ConfigurationError(
                f"{configuration.sources.describe('adapters.enabled')}: no adapter {missing[0]!r} "
                f"is installed; {advice_on(missing[0], installed)}"
            )
        log.info("Some of Kueue's frameworks have no adapter here", frameworks=missing)
    return [installed[name] for name in enabled if name in installed]


def _load(entry: EntryPoint) -> JobAdapter:
    """A broken adapter stops the start: going on without it would reject its jobs."""
    try:
        adapter = entry.load()()
    except Exception as error:
        raise ConfigurationError(
            f"cannot load adapter {entry.name} ({entry.value}): {error!r}. "
            "Mend or uninstall its package, or leave it out of adapters.enabled"
        ) from error
    if not isinstance(adapter, JobAdapter):
        raise ConfigurationError(f"adapter {entry.name} ({entry.value}) is not a JobAdapter")
    return adapter
