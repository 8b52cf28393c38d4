"""Where settings came from."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, ValidationInfo, field_validator

from dispatcher.settings.custom_adapter import CustomAdapter
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.files import TlsFiles
from dispatcher.settings.placement import PlacementSettings
from dispatcher.settings.section import Section
from dispatcher.settings.values import (
    Address,
    BindAddress,
    ControllerName,
    Count,
    Duration,
    File,
    Folder,
    LabelSelector,
    LabelValue,
    Name,
    NamespaceName,
    ObjectName,
    at_least,
    beside_the_file,
    none_if_empty,
    require_unique,
)


@dataclass(frozen=True, slots=True)
class FilePosition:
    file: Path
    line: int
    is_kueues: bool = False

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True, slots=True)
class Sources:
    """The files applied, in order, and the place of each key (`a.b`) that a file set last."""

    files: tuple[Path, ...] = ()
    places: Mapping[str, FilePosition] = field(default_factory=dict)
    kueues_origin: str | None = None
    """`multiKueue.origin`, unless `origin` was set after it. It names stock's objects."""

    def is_kueues(self, key: str) -> bool:
        return key in self.places and self.places[key].is_kueues

    def describe(self, key: str) -> str:
        """The start of a message about that key."""
        return f"{self.places[key]}: {key}" if key in self.places else key


# MERGED: Every setting, with its default. Durations are in seconds.


API_VERSION = "multicluster-dispatcher.dev/v1alpha1"
KIND = "DispatcherConfiguration"
DEFAULT_CONTROLLER_NAME = "kueue.x-k8s.io/multikueue"
DEFAULT_ORIGIN = "multikueue"
DEFAULT_LEASE_NAME = "multicluster-dispatcher"
LEAST_GC_INTERVAL = "1s"
LEAST_WORKER_LOST_TIMEOUT = "1s"

_EMPTY_IS_NONE = BeforeValidator(none_if_empty)


class LeaderElectionSettings(Section):
    leader_elect: bool = True
    lease_duration: Annotated[Duration, at_least("1s")] = 15.0
    renew_deadline: Annotated[Duration, at_least("500ms")] = 10.0
    retry_period: Annotated[Duration, at_least("100ms")] = 2.0
    resource_name: Annotated[ObjectName | None, _EMPTY_IS_NONE] = None
    resource_namespace: Annotated[NamespaceName | None, _EMPTY_IS_NONE] = None


class HealthSettings(Section):
    health_probe_bind_address: BindAddress = Address("", 8081)


class MetricsSettings(Section):
    bind_address: BindAddress = Address("", 8080)


class WebhookSettings(Section):
    bind_address: BindAddress = None
    cert_dir: Annotated[Folder | None, _EMPTY_IS_NONE] = None

    @property
    def tls_files(self) -> TlsFiles:
        if not (folder := self.cert_dir):
            raise ConfigurationError("the webhook needs a certificate; set webhook.certDir")
        return TlsFiles(
            folder / "tls.crt", folder / "tls.key", certificate_setting="webhook.certDir"
        )


class AdapterSettings(Section):
    enabled: tuple[Name, ...] | None = None
    custom: tuple[CustomAdapter, ...] = ()

    @field_validator("custom")
    @classmethod
    def _check_names(cls, entries: tuple[CustomAdapter, ...]) -> tuple[CustomAdapter, ...]:
        require_unique(entry.name for entry in entries)
        return entries


class DependencySettings(Section):
    config_maps: Literal["Never", "OptIn", "Always"] = "OptIn"
    secrets: Literal["Never", "OptIn", "Always"] = "Never"


class Variable(Section):
    name: Name
    value: str = Field(default="", repr=False)


class ExecSettings(Section):
    """A credential plugin, as in a kubeconfig. It is never given a terminal."""

    api_version: Literal["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"]
    command: Name
    args: tuple[str, ...] = Field(default=(), repr=False)
    env: tuple[Variable, ...] = ()
    provide_cluster_info: bool = False
    install_hint: str = ""
    interactive_mode: Literal["Never", "IfAvailable"] = "Never"

    @field_validator("command")
    @classmethod
    def _resolve_path(cls, command: str, info: ValidationInfo) -> str:
        is_path = info.context and os.sep in command
        return str(beside_the_file(command, info)) if is_path else command


class AccessProvider(Section):
    name: Name
    exec_config: ExecSettings


class ClusterProfileSettings(Section):
    access_providers: tuple[AccessProvider, ...] = ()

    @field_validator("access_providers")
    @classmethod
    def _check_names(cls, providers: tuple[AccessProvider, ...]) -> tuple[AccessProvider, ...]:
        require_unique(provider.name for provider in providers)
        return providers


class EstimatorSettings(Section):
    enabled: bool = False
    service_namespace: NamespaceName = "karmada-system"
    service_prefix: ObjectName = "karmada-scheduler-estimator"
    port: Annotated[Count, Field(le=65535)] = 10352
    timeout: Annotated[Duration, at_least("10ms")] = 3.0
    ca_file: Annotated[File | None, _EMPTY_IS_NONE] = None
    cert_file: Annotated[File | None, _EMPTY_IS_NONE] = None
    key_file: Annotated[File | None, _EMPTY_IS_NONE] = None
    insecure_skip_verify: bool = False

    @property
    def files(self) -> list[Path]:
        return [file for file in (self.ca_file, self.cert_file, self.key_file) if file]

    @property
    def tls_files(self) -> TlsFiles:
        return TlsFiles(
            self.cert_file,
            self.key_file,
            self.ca_file,
            certificate_setting="estimator.certFile and estimator.keyFile",
            authority_setting="estimator.caFile",
        )

    @property
    def uses_tls(self) -> bool:
        return self.ca_file is not None or self.insecure_skip_verify


class DeschedulerSettings(Section):
    enabled: bool = False
    interval: Annotated[Duration, at_least("100ms")] = 120.0
    unschedulable_threshold: Annotated[Duration, at_least("1s", or_zero=True)] = 300.0
    dry_run: bool = False
    max_moves: Count = 10  # in each interval


class Configuration(Section):
    mode: Literal["Mirror", "Nominate"] = "Mirror"
    controller_name: ControllerName = DEFAULT_CONTROLLER_NAME
    namespace: NamespaceName = "kueue-system"
    origin: Annotated[LabelValue | None, _EMPTY_IS_NONE] = None  # read `effective_origin`
    gc_interval: Annotated[Duration, at_least(LEAST_GC_INTERVAL, or_zero=True)] = 60.0
    worker_lost_timeout: Annotated[Duration, at_least(LEAST_WORKER_LOST_TIMEOUT)] = 900.0
    kubeconfig_dir: Folder = Path("/etc/multikueue/kubeconfigs")
    cluster_profile: ClusterProfileSettings = ClusterProfileSettings()
    leader_election: LeaderElectionSettings = LeaderElectionSettings()
    health: HealthSettings = HealthSettings()
    metrics: MetricsSettings = MetricsSettings()
    webhook: WebhookSettings = WebhookSettings()
    adapters: AdapterSettings = AdapterSettings()
    retain_finished: Annotated[Duration, at_least("1s", or_zero=True)] = 24 * 3600.0
    dependencies: DependencySettings = DependencySettings()
    namespace_selector: LabelSelector = LabelSelector()
    placement: PlacementSettings = PlacementSettings()
    estimator: EstimatorSettings = EstimatorSettings()
    descheduler: DeschedulerSettings = DeschedulerSettings()
    orchestrated_preemption: bool = True
    quota_automation: bool = False

    _sources: Sources = PrivateAttr(default_factory=Sources)

    @property
    def sources(self) -> Sources:
        return self._sources

    def with_sources(self, sources: Sources) -> Self:
        copy = self.model_copy()
        copy._sources = sources
        return copy

    @property
    def has_own_name(self) -> bool:
        """Whether this instance works beside MultiKueue, and not under its name."""
        return self.controller_name != DEFAULT_CONTROLLER_NAME

    @property
    def effective_origin(self) -> str:
        """Instances with different names never share one by default, nor take Kueue's."""
        if self.has_own_name and self.mode == "Mirror":
            return self.origin or _derive_name(self.controller_name)
        return self.sources.kueues_origin or self.origin or DEFAULT_ORIGIN

    @property
    def lease_name(self) -> str:
        default = _derive_name(self.controller_name) if self.has_own_name else DEFAULT_LEASE_NAME
        return self.leader_election.resource_name or default

    @property
    def lease_namespace(self) -> str:
        return self.leader_election.resource_namespace or self.namespace

    @property
    def tolerates_missing_adapters(self) -> bool:
        """Whether `adapters.enabled` is Kueue's list, which also has kinds that stay local."""
        return self.sources.is_kueues("adapters.enabled")


def _derive_name(controller_name: str) -> str:
    """Valid as a label's value and as an object's name. Objects carry it, so it never changes."""
    readable = re.sub(r"[^a-z0-9]+", "-", controller_name.lower())[:50].strip("-")
    return f"{readable}-{hashlib.sha256(controller_name.encode()).hexdigest()[:12]}"
