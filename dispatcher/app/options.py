"""The options of a `Dispatcher`. They apply in order, over the defaults.

Each setting has one, which takes what its key in a file takes. A duration may also be a number of
seconds or a `timedelta`, and a keyword is the key in snake_case.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, TypeAlias

from dispatcher.jobs.adapter import JobAdapter
from dispatcher.placement import Plugin
from dispatcher.settings import loader
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError


@dataclass(frozen=True, slots=True)
class Options:
    """The result of applying each `Option` in order."""

    configuration: Configuration = field(default_factory=Configuration)
    adapters: tuple[JobAdapter, ...] | None = None
    """None means those that are installed."""
    plugins: tuple[Plugin, ...] = ()
    kubeconfig: Path | None = None
    context: str | None = None
    applied: tuple["Option", ...] = ()
    """Kept so that a reload can read their files again."""

    @classmethod
    def of(cls, given: Iterable["Option"]) -> "Options":
        options = cls(applied=tuple(given))
        for option in options.applied:
            options = option(options)
        loader.check(options.configuration)
        return options


Option: TypeAlias = Callable[[Options], Options]
Duration: TypeAlias = str | float | timedelta


def with_config(path: str | Path) -> Option:
    """Applies a DispatcherConfiguration, a KubeSchedulerConfiguration or Kueue's Configuration."""
    return lambda so_far: replace(
        so_far, configuration=loader.apply_file(so_far.configuration, path)
    )


def with_kubeconfig(path: str | Path | None, *, context: str | None = None) -> Option:
    """The manager's kubeconfig. Without a path, it is found as kubectl finds it."""
    return lambda so_far: replace(so_far, kubeconfig=Path(path) if path else None, context=context)


def with_adapters(*adapters: JobAdapter) -> Option:
    """The first use replaces the installed adapters. Later uses add to the list, or update it."""
    _require_instances(adapters, JobAdapter, "with_adapters")
    return lambda so_far: replace(so_far, adapters=(*(so_far.adapters or ()), *adapters))


def with_plugins(*plugins: Plugin) -> Option:
    """Enables each at weight 1, in every profile that does not disable it by its name."""
    _require_instances(plugins, Plugin, "with_plugins")

    def add(so_far: Options) -> Options:
        by_name = {plugin.name: plugin for plugin in (*so_far.plugins, *plugins)}
        return replace(so_far, plugins=tuple(by_name.values()))

    return add


def with_enabled_adapters(*names: str) -> Option:
    """Chooses among the installed adapters, by names such as `batch/job`."""
    return with_settings(adapters={"enabled": names})


def with_custom_adapters(*adapters: Mapping[str, Any]) -> Option:
    """Declarative adapters, each an entry of `adapters.custom`. They add to all the others."""
    return with_settings(adapters={"custom": adapters})


def with_retain_finished(duration: Duration) -> Option:
    return with_settings(retainFinished=duration)


def with_dependencies(**settings: Literal["Never", "OptIn", "Always"]) -> Option:
    return with_settings(dependencies=settings)


def with_mode(mode: Literal["Mirror", "Nominate"]) -> Option:
    return with_settings(mode=mode)


def with_controller_name(name: str) -> Option:
    return with_settings(controllerName=name)


def with_namespace(namespace: str) -> Option:
    return with_settings(namespace=namespace)


def with_origin(origin: str) -> Option:
    return with_settings(origin=origin)


def with_gc_interval(interval: Duration) -> Option:
    return with_settings(gcInterval=interval)


def with_worker_lost_timeout(timeout: Duration) -> Option:
    return with_settings(workerLostTimeout=timeout)


def with_kubeconfig_dir(folder: str | Path) -> Option:
    return with_settings(kubeconfigDir=folder)


def with_access_providers(*providers: Mapping[str, Any]) -> Option:
    return with_settings(clusterProfile={"accessProviders": providers})


def with_namespace_selector(selector: Mapping[str, Any]) -> Option:
    return with_settings(namespaceSelector=selector)


def with_health_probe_address(address: str) -> Option:
    return with_settings(health={"healthProbeBindAddress": address})


def with_metrics_address(address: str) -> Option:
    return with_settings(metrics={"bindAddress": address})


def with_webhook(bind_address: str, cert_dir: str | Path) -> Option:
    return with_settings(webhook={"bindAddress": bind_address, "certDir": cert_dir})


def with_leader_election(leader_elect: bool = True, **settings: Any) -> Option:
    return with_settings(leaderElection={"leaderElect": leader_elect, **settings})


def with_placement(**settings: Any) -> Option:
    return with_settings(placement=settings)


def with_estimator(enabled: bool = True, **settings: Any) -> Option:
    return with_settings(estimator={"enabled": enabled, **settings})


def with_descheduler(enabled: bool = True, **settings: Any) -> Option:
    return with_settings(descheduler={"enabled": enabled, **settings})


def with_remote_pods(enabled: bool = True, **settings: Any) -> Option:
    return with_settings(remotePods={"enabled": enabled, **settings})


def with_orchestrated_preemption(enabled: bool = True) -> Option:
    return with_settings(orchestratedPreemption=enabled)


def with_quota_automation(enabled: bool = True) -> Option:
    return with_settings(quotaAutomation=enabled)


def with_settings(**patch: Any) -> Option:
    """Any keys at all. It is not part of the public API."""
    return lambda so_far: replace(
        so_far, configuration=loader.override(so_far.configuration, patch)
    )


def _require_instances(values: tuple[object, ...], expected: type, option: str) -> None:
    for value in values:
        if not isinstance(value, expected):
            raise ConfigurationError(
                f"{option} takes instances of {expected.__name__}, not {value!r}"
            )
