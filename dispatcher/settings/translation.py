"""Turns a document of each accepted kind into a patch in our own keys."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from dispatcher.settings.configuration import (
    API_VERSION,
    KIND,
    MIN_GC_INTERVAL,
    MIN_WORKER_LOST_TIMEOUT,
)
from dispatcher.settings.documents import Document
from dispatcher.settings.errors import KeyPath, advice_on, spell
from dispatcher.settings.values import parse_duration

_HEADER = ("apiVersion", "kind")
_MISTAKEN_KINDS = {
    "Config": "this is a kubeconfig; pass it with --kubeconfig",
    "ConfigMap": "this is a ConfigMap; pass the file inside it, which in Kueue's is "
    "data.controller_manager_config.yaml",
}
_STRATEGIES = {
    "kueue.x-k8s.io/multikueue-dispatcher-all-at-once": "AllAtOnce",
    "kueue.x-k8s.io/multikueue-dispatcher-incremental": "Incremental",
}
_FROM_KUEUE = {
    "namespace": "namespace",
    "integrations.frameworks": "adapters.enabled",
    "multiKueue.gcInterval": "gcInterval",
    "multiKueue.origin": "origin",
    "multiKueue.workerLostTimeout": "workerLostTimeout",
    "multiKueue.externalFrameworks": "adapters.custom",
    "multiKueue.incrementalDispatcherConfig.stepSize": "placement.stepSize",
    "multiKueue.clusterProfile.accessProviders": "clusterProfile.accessProviders",
    "multiKueue.clusterProfile.credentialsProviders": "clusterProfile.accessProviders",
    "featureGates.MultiKueueOrchestratedPreemption": "orchestratedPreemption",
    "featureGates.MultiKueueManagerQuotaAutomation": "quotaAutomation",
}
# As in Kueue, a feature gate that is false turns its section off.
_GATED = {
    "MultiKueueAdaptersForCustomJobs": "multiKueue.externalFrameworks",
    "MultiKueueClusterProfile": "multiKueue.clusterProfile",
    "MultiKueueIncrementalDispatcherConfig": "multiKueue.incrementalDispatcherConfig",
}


@dataclass(slots=True)
class Translation:
    document: Document
    is_kueues: bool = False
    patch: dict[str, Any] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    raised: dict[str, str] = field(default_factory=dict)
    """The document's keys whose values are below our minimum, each with that minimum."""
    _source_paths: dict[KeyPath, KeyPath] = field(default_factory=dict)

    def find(self, key: str) -> Any:
        value, path = self.document.value, _path(key)
        for depth, step in enumerate(path):
            if value is not None and not isinstance(value, dict):
                raise self.document.error(path[:depth], "must be a mapping of keys to values")
            value = (value or {}).get(step)
        return value

    def put(self, target: str, value: object, *, source: str) -> None:
        if rival := self._source_paths.get(_path(target)):
            raise self.document.error(_path(source), f"cannot be set along with {spell(rival)}")
        *sections, key = target.split(".")
        mapping = self.patch
        for section in sections:
            mapping = mapping.setdefault(section, {})
        mapping[key] = value
        self._source_paths[_path(target)] = _path(source)

    def ignore_the_rest(self, *read: str) -> None:
        used = {*self._source_paths.values(), *map(_path, (*_HEADER, *read))}
        self.ignored += map(spell, _unused(self.document.value, (), used))

    def source_of(self, path: KeyPath) -> KeyPath:
        """Where in the document that part of the patch came from."""
        for target, source in self._source_paths.items():
            if path[: len(target)] == target:
                return (*source, *path[len(target) :])
        return path


def translate(document: Document) -> Translation:
    if not isinstance(document.value, dict):
        raise document.error((), f"expected a mapping with apiVersion: {API_VERSION}")
    kind, version = document.value.get("kind"), document.value.get("apiVersion")
    if not kind:
        raise document.error(("kind",), f"is required; our own is {KIND}")
    if advice := _MISTAKEN_KINDS.get(str(kind)):
        raise document.error(("kind",), advice)
    if not isinstance(kind, str) or kind not in _KINDS:
        raise document.error(("kind",), f"unknown value; {advice_on(str(kind), _KINDS)}")
    read, versions = _KINDS[kind]
    if version not in versions:
        raise document.error(("apiVersion",), f"must be {' or '.join(versions)} for a {kind}")
    return read(document)


def _from_dispatcher(document: Document) -> Translation:
    return Translation(document, patch=_without(document.value, *_HEADER))


def _from_scheduler(document: Document) -> Translation:
    translation = Translation(document)
    sampling = "percentageOfNodesToScore"
    profiles = translation.find("profiles")
    if isinstance(profiles, list):
        translation.ignored += (
            spell(("profiles", index, sampling))
            for index, profile in enumerate(profiles)
            if isinstance(profile, dict) and sampling in profile
        )
        profiles = [_without(profile, sampling) for profile in profiles]
    translation.put("placement.profiles", profiles, source="profiles")
    translation.ignore_the_rest()
    return translation


def _from_kueue(document: Document) -> Translation:
    translation = Translation(document, is_kueues=True)
    gates = {f"featureGates.{gate}": section for gate, section in _GATED.items()}
    off = tuple(section for gate, section in gates.items() if _is_off(translation, gate))
    for source, target in _FROM_KUEUE.items():
        value = translation.find(source)
        if value not in (None, "", []) and not source.startswith(off):
            translation.put(target, value, source=source)
    _raise_to_minimum(translation, "gcInterval", MIN_GC_INTERVAL, zero_is_off=True)
    _raise_to_minimum(translation, "workerLostTimeout", MIN_WORKER_LOST_TIMEOUT, zero_is_off=False)
    # Any other name means an external dispatcher, such as this one in Nominate mode.
    if strategy := _STRATEGIES.get(str(translation.find("multiKueue.dispatcherName"))):
        translation.put("placement.strategy", strategy, source="multiKueue.dispatcherName")
    translation.ignore_the_rest(*gates)
    return translation


def _raise_to_minimum(
    translation: Translation, key: str, minimum: str, *, zero_is_off: bool
) -> None:
    """Kueue takes any duration, and a file that it accepts must open here too."""
    try:
        seconds = parse_duration(str(translation.patch.get(key)))
    except ValueError:
        return  # it is absent, or validation will refuse it
    if seconds < parse_duration(minimum) and (seconds or not zero_is_off):
        translation.patch[key] = minimum
        translation.raised[spell(translation.source_of((key,)))] = minimum


def _is_off(translation: Translation, gate: str) -> bool:
    value = str(translation.find(gate)).lower()
    if value not in ("true", "false", "none"):
        raise translation.document.error(_path(gate), "must be true or false")
    return value == "false"


def _unused(mapping: dict[str, Any], at: KeyPath, used: set[KeyPath]) -> Iterator[KeyPath]:
    for key, value in mapping.items():
        path = (*at, key)
        if path in used or value in (None, "", [], {}):
            continue
        if isinstance(value, dict) and any(each[: len(path)] == path for each in used):
            yield from _unused(value, path, used)
        else:
            yield path


def _without(value: Any, *keys: str) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: each for key, each in value.items() if key not in keys}


def _path(key: str) -> KeyPath:
    return tuple(key.split("."))


_KINDS: dict[str, tuple[Callable[[Document], Translation], tuple[str, ...]]] = {
    KIND: (_from_dispatcher, (API_VERSION,)),
    "KubeSchedulerConfiguration": (_from_scheduler, ("kubescheduler.config.k8s.io/v1",)),
    "Configuration": (
        _from_kueue,
        ("config.kueue.x-k8s.io/v1beta2", "config.kueue.x-k8s.io/v1beta1"),
    ),
}
API_VERSIONS = {kind: versions for kind, (_, versions) in _KINDS.items()}
