"""Every setting, with its default and its description. Durations are in seconds."""

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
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
    IpAddress,
    LabelSelector,
    LabelValue,
    Name,
    NamespaceName,
    ObjectName,
    at_least,
    beside_the_file,
    connectable_ip,
    none_if_empty,
    unique,
)

API_VERSION = "multicluster-dispatcher.dev/v1alpha1"
KIND = "DispatcherConfiguration"
DEFAULT_CONTROLLER_NAME = "kueue.x-k8s.io/multikueue"
DEFAULT_ORIGIN = "multikueue"
DEFAULT_LEASE_NAME = "multicluster-dispatcher"
MIN_GC_INTERVAL = "1s"
MIN_WORKER_LOST_TIMEOUT = "1s"

_EMPTY_IS_NONE = BeforeValidator(none_if_empty)


@dataclass(frozen=True, slots=True)
class FilePosition:
    file: Path
    line: int
    is_kueues: bool = False

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True, slots=True)
class Sources:
    """Where settings came from: the files in order, and the position of each key (`a.b`)."""

    files: tuple[Path, ...] = ()
    places: Mapping[str, FilePosition] = field(default_factory=dict)
    kueues_origin: str | None = None
    """`multiKueue.origin`, unless `origin` was set after it. Stock MultiKueue's objects have it."""

    def is_kueues(self, key: str) -> bool:
        return key in self.places and self.places[key].is_kueues

    def describe(self, key: str) -> str:
        """The start of a message about that key."""
        return f"{self.places[key]}: {key}" if key in self.places else key


class LeaderElectionSettings(Section):
    leader_elect: bool = True
    """Whether replicas elect one leader through a Lease. Only the leader dispatches."""
    lease_duration: Annotated[Duration, at_least("1s")] = 15.0
    """How long standbys wait after the last renewal. Rounded up to seconds; at least 1s."""
    renew_deadline: Annotated[Duration, at_least("500ms")] = 10.0
    """How long a leader works without a renewal. At least 500ms, and under leaseDuration."""
    retry_period: Annotated[Duration, at_least("100ms")] = 2.0
    """The time between renewals. At least 100ms, and under renewDeadline."""
    resource_name: Annotated[ObjectName | None, _EMPTY_IS_NONE] = None
    """The Lease. Unset, it is multicluster-dispatcher, or derived from your controllerName."""
    resource_namespace: Annotated[NamespaceName | None, _EMPTY_IS_NONE] = None
    """The Lease's namespace. Unset, it is the top-level namespace."""


class HealthSettings(Section):
    health_probe_bind_address: BindAddress = Address("", 8081)
    """Where /healthz and /readyz are served, such as ":8081". "0" turns them off."""


class MetricsSettings(Section):
    bind_address: BindAddress = Address("", 8080)
    """Where /metrics is served, such as "127.0.0.1:8080". "0" turns it off."""


class WebhookSettings(Section):
    bind_address: BindAddress = None
    """Where the admission webhook is served, such as ":9443". "0" turns it off."""
    cert_dir: Annotated[Folder | None, _EMPTY_IS_NONE] = None
    """The folder with the webhook's tls.crt and tls.key. They are reloaded when they change."""

    @property
    def tls_files(self) -> TlsFiles:
        if not (folder := self.cert_dir):
            raise ConfigurationError("the webhook needs a certificate; set webhook.certDir")
        return TlsFiles(
            folder / "tls.crt", folder / "tls.key", certificate_setting="webhook.certDir"
        )


class AdapterSettings(Section):
    enabled: tuple[Name, ...] | None = None
    """Job kinds to dispatch, by Kueue's names, such as batch/job. Unset, all that are installed."""
    custom: Annotated[tuple[CustomAdapter, ...], unique("name")] = ()
    """Declarative adapters for more job kinds. The shortest is {name: Kind.version.group}."""


class DependencySettings(Section):
    config_maps: Literal["Never", "OptIn", "Always"] = "OptIn"
    """Whether the ConfigMaps that a job names are sent to its worker. OptIn sends them for a job
    annotated multicluster-dispatcher.dev/propagate: true."""
    secrets: Literal["Never", "OptIn", "Always"] = "Never"
    """Whether the Secrets that a job names are sent to its worker, as for configMaps."""
    namespaces: Literal["Never", "OptIn", "Always"] = "Never"
    """Whether a job's Namespace and LocalQueue are created on a worker that lacks them, and has a
    ClusterQueue of the same name. OptIn does so for a Namespace annotated
    multicluster-dispatcher.dev/propagate: true."""
    service_accounts: Literal["Never", "OptIn", "Always"] = "Never"
    """Whether the ServiceAccount that a job names is created on a worker that lacks it, without
    tokens, roles or annotations. OptIn does so in a Namespace annotated as for namespaces."""


class Variable(Section):
    name: Name
    """The variable's name."""
    value: str = Field(default="", repr=False)
    """The variable's value."""


class ExecSettings(Section):
    api_version: Literal["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"]
    """The version of ExecCredential that the command reads and prints."""
    command: Name
    """The program to run. A relative path with a slash starts at this file's folder."""
    args: tuple[str, ...] = Field(default=(), repr=False)
    """The command's arguments."""
    env: tuple[Variable, ...] = ()
    """Environment variables to add for the command."""
    provide_cluster_info: bool = False
    """Whether the command is told the cluster's address in KUBERNETES_EXEC_INFO."""
    install_hint: str = ""
    """Shown if the command cannot be run."""
    interactive_mode: Literal["Never", "IfAvailable"] = "Never"
    """The command never gets a terminal, so Always is not allowed."""

    @field_validator("command")
    @classmethod
    def _resolve_path(cls, command: str, info: ValidationInfo) -> str:
        is_path = info.context and os.sep in command
        return str(beside_the_file(command, info)) if is_path else command


class AccessProvider(Section):
    name: Name
    """The name of an access provider in a ClusterProfile's status."""
    exec_config: ExecSettings
    """Its credential plugin, like exec in a kubeconfig."""


class ClusterProfileSettings(Section):
    access_providers: Annotated[tuple[AccessProvider, ...], unique("name")] = ()
    """Credential plugins for the workers that are reached through a ClusterProfile."""


class EstimatorSettings(Section):
    enabled: bool = False
    """Whether to ask each worker's estimator if a job's Pods fit on its nodes."""
    service_namespace: NamespaceName = "karmada-system"
    """The namespace of the estimators' Services on the manager."""
    service_prefix: ObjectName = "karmada-scheduler-estimator"
    """The Service of a worker's estimator is named PREFIX-WORKER."""
    port: Annotated[Count, Field(le=65535)] = 10352
    """The Services' port."""
    timeout: Annotated[Duration, at_least("10ms")] = 3.0
    """How long an estimate may take, connecting included. At least 10ms."""
    ca_file: Annotated[File | None, _EMPTY_IS_NONE] = None
    """The authorities that sign the estimators' certificates. Setting it turns TLS on."""
    cert_file: Annotated[File | None, _EMPTY_IS_NONE] = None
    """A client certificate. It needs keyFile, and either caFile or insecureSkipVerify."""
    key_file: Annotated[File | None, _EMPTY_IS_NONE] = None
    """The client certificate's key."""
    insecure_skip_verify: bool = False
    """Turns TLS on and accepts any certificate, whatever caFile says."""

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
    """Whether to move a job whose Pods find no node on its worker. It needs mode Mirror."""
    interval: Annotated[Duration, at_least("100ms")] = 120.0
    """How often to look for such jobs. At least 100ms."""
    unschedulable_threshold: Annotated[Duration, at_least("1s", or_zero=True)] = 300.0
    """How long a Pod must have been unschedulable before its job moves. 0s, or at least 1s."""
    dry_run: bool = False
    """Whether to only report the jobs that would be moved."""
    max_moves: Count = 10
    """The most jobs that are moved in one interval."""


class RemotePodSettings(Section):
    enabled: bool = False
    """Whether kubectl get pods, logs, exec and port-forward work on the manager for jobs that run
    on workers. It needs mode Mirror."""
    namespace_selector: LabelSelector = LabelSelector()
    """Only the Pods of matching namespaces are shown. Empty, it matches all."""
    bind_address: BindAddress = Address("", 10250)
    """Where the kubelet endpoint is served."""
    advertise_address: Annotated[IpAddress | None, _EMPTY_IS_NONE] = None
    """The IP address at which the manager's API server reaches this replica. Unset, it is the one
    in bindAddress."""
    cert_dir: Annotated[Folder | None, _EMPTY_IS_NONE] = None
    """The folder with the endpoint's tls.crt and tls.key. Unset, it signs its own certificate."""
    client_ca_file: Annotated[File | None, _EMPTY_IS_NONE] = None
    """The authority of the API server's client certificate for kubelets. Unset, it is the
    manager's own client authority."""
    max_streams: Count = 1000
    """The most logs, shells and port-forwards that may be open at once."""
    max_streams_per_namespace: Count = 250
    """The same, for the Pods of one namespace."""

    @property
    def tls_files(self) -> TlsFiles:
        folder = self.cert_dir
        return TlsFiles(
            folder / "tls.crt" if folder else None,
            folder / "tls.key" if folder else None,
            self.client_ca_file,
            certificate_setting="remotePods.certDir",
            authority_setting="remotePods.clientCaFile",
        )

    @property
    def node_address(self) -> str | None:
        """The virtual Nodes' address. None if the settings give none that can be connected to."""
        bound = self.bind_address.host if self.bind_address else ""
        with suppress(ValueError):
            return self.advertise_address or connectable_ip(bound)
        return None


class Configuration(Section):
    mode: Literal["Mirror", "Nominate"] = "Mirror"
    """Mirror places jobs and runs them on workers. Nominate only places them, for MultiKueue."""
    controller_name: ControllerName = DEFAULT_CONTROLLER_NAME
    """The controllerName of the AdmissionChecks to serve: a domain and a path, 63 characters at
    most."""
    namespace: NamespaceName = "kueue-system"
    """The namespace of the workers' kubeconfig Secrets and ClusterProfiles."""
    origin: Annotated[LabelValue | None, _EMPTY_IS_NONE] = None
    """The value of the label kueue.x-k8s.io/multikueue-origin that marks this dispatcher's objects
    on workers. Unset, it is multikueue, or derived from your controllerName."""
    gc_interval: Annotated[Duration, at_least(MIN_GC_INTERVAL, or_zero=True)] = 60.0
    """How often workers are searched for orphans. At least 1s. 0s turns that off, and also leaves
    alone any mirror or copy whose Workload this process never saw on the manager."""
    worker_lost_timeout: Annotated[Duration, at_least(MIN_WORKER_LOST_TIMEOUT)] = 900.0
    """How long a worker may be unreachable before its jobs are dispatched again. At least 1s."""
    kubeconfig_dir: Folder = Path("/etc/multikueue/kubeconfigs")
    """The folder that a MultiKueueCluster's kubeconfig with locationType Path must be in."""
    cluster_profile: ClusterProfileSettings = ClusterProfileSettings()
    leader_election: LeaderElectionSettings = LeaderElectionSettings()
    health: HealthSettings = HealthSettings()
    metrics: MetricsSettings = MetricsSettings()
    webhook: WebhookSettings = WebhookSettings()
    adapters: AdapterSettings = AdapterSettings()
    retain_finished: Annotated[Duration, at_least("1s", or_zero=True)] = 24 * 3600.0
    """How long a finished job's copy and Pods stay on its worker, so that its logs can be read. At
    least 1s. With 0s, or when the job is deleted, they are removed at once."""
    dependencies: DependencySettings = DependencySettings()
    namespace_selector: LabelSelector = LabelSelector()
    """Only jobs in matching namespaces are dispatched. Empty, it matches all."""
    placement: PlacementSettings = PlacementSettings()
    estimator: EstimatorSettings = EstimatorSettings()
    descheduler: DeschedulerSettings = DeschedulerSettings()
    remote_pods: RemotePodSettings = RemotePodSettings()
    orchestrated_preemption: bool = True
    """Whether a job may preempt on only one worker at a time. A worker on Kueue v0.19 needs the
    feature gate MultiKueueOrchestratedPreemption. It has no effect in mode Nominate."""
    quota_automation: bool = False
    """Whether to keep a ClusterQueue's quota at the sum of its workers', if its MultiKueueConfig
    has quotaManagement: Automated. It has no effect in mode Nominate."""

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
        """Read this, not `origin`. By default, instances with different names never share one."""
        if self.has_own_name and self.mode == "Mirror":
            return self.origin or _derive_name(self.controller_name)
        return self.sources.kueues_origin or self.origin or DEFAULT_ORIGIN

    @property
    def sends_namespaces(self) -> bool:
        return self.mode == "Mirror" and self.dependencies.namespaces != "Never"

    def is_system_namespace(self, name: str) -> bool:
        """Whether it is Kubernetes' or the dispatcher's, and so no team's."""
        return name.startswith("kube-") or name == self.namespace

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
