"""Keeps a forgotten `--config` from narrowing a role, or evicting another controller's jobs."""

from dispatcher.app.adapters import build_registry
from dispatcher.app.blueprint import Blueprint
from dispatcher.app.doctor.facts import Unread
from dispatcher.app.doctor.patient import identify
from dispatcher.kube.client import Client
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError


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
        {each.name for each in build_registry(Blueprint())} if enabled is None else set(enabled),
    )
