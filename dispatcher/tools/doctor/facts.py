"""What was read from the clusters. What could not be read is `Unread`, and never just empty."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeAlias, TypeVar

from dispatcher.app.crd_checks import needs_crd_check
from dispatcher.app.permissions import Permission
from dispatcher.fleet.access import Unusable
from dispatcher.fleet.fences import Fences
from dispatcher.fleet.routes import Route
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.kube.errors import KubeError
from dispatcher.kube.meta import status_of
from dispatcher.kube.resources import Json, ObjectKey, Resource
from dispatcher.kueue import api
from dispatcher.kueue.namespaces import QueueSource
from dispatcher.kueue.workload import Workload
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.values import Address
from dispatcher.telemetry.findings import Finding

T = TypeVar("T")

KUEUE_ON_WORKERS = (api.WORKLOADS, api.LOCAL_QUEUES, api.CLUSTER_QUEUES)
KUEUE_ON_MANAGER = (
    *KUEUE_ON_WORKERS,
    api.ADMISSION_CHECKS,
    api.MULTIKUEUE_CONFIGS,
    api.MULTIKUEUE_CLUSTERS,
)


class Unread(Exception):
    """Takes the place of a fact that could not be read. A rule that needs it is not checked."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause)
        self.remedy = remedy


Fact: TypeAlias = T | Unread
CrdFindings: TypeAlias = Mapping[str, Fact[Sequence[Finding]]]
"""By adapter, how it fits its CRD. The schemas of a whole fleet would be too large to keep."""


def known(fact: Fact[T]) -> T:
    if isinstance(fact, Unread):
        raise fact
    return fact


@dataclass(frozen=True, slots=True)
class Installation:
    """The dispatcher that is being checked."""

    configuration: Configuration
    adapters: Sequence[JobAdapter]
    source: str
    """Where the configuration came from."""
    is_trusted: bool = False
    """Whether the user supplied it, so that its commands may be run and its files read."""
    is_assumed: bool = False
    """Whether no settings were found, so that the dispatcher may have more features on."""
    chosen: Collection[str] = ()
    """The adapters that someone asked for, and whose kinds are therefore expected."""
    absent_adapters: Sequence[str] = ()
    """Adapters that it enables, and that are not installed on this machine."""
    service_account: ObjectKey | None = None
    installed: Fact[Mapping[ObjectKey, Configuration]] = field(default_factory=dict)
    """The settings of each dispatcher that the chart installed, by ConfigMap."""

    @property
    def mirrors(self) -> bool:
        return self.configuration.mode == "Mirror"

    @property
    def adapters_to_check(self) -> list[JobAdapter]:
        """Those that the dispatcher compares with their CRDs as it starts."""
        return list(filter(needs_crd_check, self.adapters)) if self.mirrors else []


@dataclass(frozen=True, slots=True)
class Routing:
    checks: Mapping[str, Json]
    routes: Mapping[str, Route]
    """By name, for our own checks."""
    clusters: Mapping[str, Json]


@dataclass(frozen=True, slots=True)
class QueueFacts:
    cluster_queues: Sequence[Json]
    dispatched: Collection[ObjectKey]
    """The LocalQueues that lead to our checks."""
    by_worker: Fact[Mapping[str, Collection[ObjectKey]]]
    """By worker, the LocalQueues whose jobs it may get."""
    routes: Mapping[ObjectKey, Route] = field(default_factory=dict)
    """Of the `dispatched` LocalQueues."""
    fences: Fact[Fences | None] = None
    sources: Mapping[ObjectKey, QueueSource] = field(default_factory=dict)
    """The LocalQueues that are created on a worker which lacks them."""


@dataclass(frozen=True, slots=True)
class KueueSettings:
    config_map: ObjectKey
    runs_multikueue: bool
    dispatcher_name: str = ""
    orchestrates_preemption: bool = False
    frameworks: Collection[str] = ()


@dataclass(frozen=True, slots=True)
class ManagerFacts:
    served: Collection[Resource]
    """Which of Kueue's kinds and the adapters' kinds it serves."""
    plurals: Mapping[Resource, str]
    denied: Fact[Sequence[Permission]]
    routing: Fact[Routing]
    queues: Fact[QueueFacts]
    webhooks: Fact[Sequence[Json]]
    kueue: Fact[KueueSettings]
    lease: Fact[Json | None]
    similar_leases: Fact[Sequence[Json]]
    """The Leases in any namespace that have the default name for our `controllerName`."""
    workloads: Fact[Sequence[Workload]]
    gated: Fact[Sequence[Json]]
    """The queued objects of the kinds that only a scheduling gate can hold back."""
    managed: Fact[Sequence[Json]] = ()
    """The queued objects of the other kinds."""
    related: Fact[Sequence[Json]] = ()
    """Queues and queued Deployments, on which our annotations have no effect."""
    crd_findings: CrdFindings = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class WorkerFacts:
    served: Fact[Collection[Resource]]
    denied: Fact[Sequence[Permission]]
    local_queues: Fact[Mapping[ObjectKey, Json]]
    absent_namespaces: Collection[str] = ()
    """Namespaces that its jobs need, and that it is known to lack."""
    failure: KubeError | Unusable | Unread | None = None
    """Why there was no connection."""
    has_needless_exec: bool = False
    """Whether a narrow role still lets the dispatcher exec, though `remotePods` is off."""
    crd_findings: Fact[CrdFindings] = field(default_factory=dict)
    queues_to_send: Mapping[ObjectKey, str | None] = field(default_factory=dict)
    """Those that it lacks and is meant to be sent, each with why it cannot be, if so."""

    @classmethod
    def without_connection(cls, failure: KubeError | Unusable | Unread) -> "WorkerFacts":
        unread = Unread("there is no connection")
        return cls(unread, unread, unread, failure=failure)


@dataclass(frozen=True, slots=True)
class RemotePodFacts:
    nodes: Fact[Sequence[Json]] = ()
    """Our virtual Nodes."""
    other_nodes: Fact[Sequence[Json]] = ()
    enforced_policies: Fact[Collection[str]] = ()
    probes: Fact[Mapping[str, Fact[KubeError | None]]] = field(default_factory=dict)
    """By address, what went wrong when the API server called the kubelet endpoint."""
    stand_ins: Fact[Sequence[Json]] = ()
    """Read only while the feature is off, as `role` is."""
    role: Fact[Json | None] = None


def endpoint_of(node: Json) -> Address | None:
    status = status_of(node)
    port = status.get("daemonEndpoints", {}).get("kubeletEndpoint", {}).get("Port")
    addresses = status.get("addresses")
    return Address(addresses[0]["address"], port) if addresses and port else None


@dataclass(frozen=True, slots=True)
class Facts:
    now: datetime
    installation: Installation
    manager: ManagerFacts
    workers: Mapping[str, WorkerFacts]
    estimators: Mapping[str, Fact[str]] = field(default_factory=dict)
    """By worker, what is wrong with its estimator. That is empty if it answers."""
    remote_pods: RemotePodFacts = field(default_factory=RemotePodFacts)

    @property
    def adapters(self) -> list[JobAdapter]:
        """Those whose kinds the manager serves, since no other job can exist."""
        return [each for each in self.installation.adapters if each.resource in self.manager.served]
