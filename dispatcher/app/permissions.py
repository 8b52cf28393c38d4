"""The RBAC rules that follow from the adapters and the settings, and each kind's webhook rule.

RBAC names a kind by its plural, and only a server knows that of a declarative adapter's kind. Ask
one with `find_plurals`, and pass the answer on; a plural is never guessed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.bases import ManagedByAdapter, ServingAdapter
from dispatcher.jobs.declarative import DeclarativeAdapter
from dispatcher.kube.resources import (
    CONFIG_MAPS,
    KUBE_SYSTEM,
    LEASES,
    NAMESPACES,
    PODS,
    SECRETS,
    SERVICES,
    Json,
    Resource,
)
from dispatcher.kueue import api
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError

if TYPE_CHECKING:
    from dispatcher.kube.client import Client

Plurals: TypeAlias = Mapping[Resource, str]
"""By an adapter's `resource`."""

_Grant: TypeAlias = tuple[str, str, tuple[str, ...]]
"""A group, a resource in it, and verbs."""

_WATCH = ("list", "watch")
_READ = ("get", *_WATCH)
_KEEP = (*_READ, "create", "delete")
_PATCH = ("patch",)

_TO_SEND_CONFIG_MAPS = "send the ConfigMaps of jobs that opt in"
_TO_SHOW_READINESS = "show which Pods of a StatefulSet or LeaderWorkerSet are ready"

_BETWEEN_JOB_AND_PODS = (
    ("apps", "deployments"),
    ("apps", "replicasets"),
    ("apps", "statefulsets"),
    ("batch", "jobs"),
    ("jobset.x-k8s.io", "jobsets"),
    ("ray.io", "rayclusters"),
)


class UnknownPlural(ConfigurationError):
    def __init__(self, adapter: JobAdapter) -> None:
        super().__init__(
            f"cannot write rules for {adapter.name}: only a cluster that serves the kind knows "
            "its plural. Install its CRD on the manager, and give the manager's kubeconfig"
        )


@dataclass(frozen=True, slots=True)
class KindInfo:
    """All that the rules depend on, of one adapter."""

    resource: Resource
    reports_status: bool
    has_managed_by: bool
    needs_patch: bool
    """Whether a copy cannot be resized or removed without that verb."""
    forwards_edits: bool
    shows_readiness: bool
    """Whether its Pods on the manager are given the readiness of those on the worker."""
    autoscales: bool
    """Whether a job is annotated with the size that its autoscaler chose on the worker."""

    @classmethod
    def of(cls, adapter: JobAdapter, plurals: Plurals | None = None) -> "KindInfo":
        plural = adapter.resource.plural or (plurals or {}).get(adapter.resource)
        if not plural:
            raise UnknownPlural(adapter)
        resource = replace(adapter.resource, plural=plural)
        has_kueues_finalizer = resource == PODS
        return cls(
            resource,
            reports_status=adapter.reports_status,
            has_managed_by=isinstance(adapter, ManagedByAdapter),
            needs_patch=has_kueues_finalizer or _overrides(adapter, "resize"),
            forwards_edits=bool(adapter.forwarded_fields)
            or _overrides(adapter, "edits_to_forward"),
            shows_readiness=isinstance(adapter, ServingAdapter),
            autoscales=adapter.autoscaler is not None,
        )

    @property
    def webhook_operations(self) -> list[str]:
        """A template can lose its gate in an update. `managedBy` and a Pod cannot."""
        return ["CREATE"] if self.has_managed_by or self.resource == PODS else ["CREATE", "UPDATE"]


@dataclass(frozen=True, slots=True)
class OptionalRight:
    """One that the dispatcher runs without, so that an older role goes on working."""

    rule: Json
    feature: str
    """What it is for, to follow "needed to"."""


async def find_plurals(client: "Client", adapters: Iterable[JobAdapter]) -> Plurals:
    """Those that the adapters lack, as far as that server serves their kinds."""
    unnamed = [adapter.resource for adapter in adapters if not adapter.resource.plural]
    return {r: (await client.resolve(r)).plural for r in unnamed if await client.serves(r)}


def worker_rules(
    adapters: Iterable[JobAdapter], configuration: Configuration, plurals: Plurals | None = None
) -> list[Json]:
    """For the ClusterRole of the identity in a worker's kubeconfig.

    In Nominate mode MultiKueue mirrors with that same kubeconfig, so its needs are included.
    So are those of `dispatcher estimator`, which the chart gives it to.
    """
    adapters = list(adapters)
    required = _on_worker([KindInfo.of(each, plurals) for each in adapters], configuration)
    optional = optional_worker_rights(configuration, adapters, plurals)
    return [*_rules(required), *(each.rule for each in optional)]


def manager_cluster_rules(
    adapters: Iterable[JobAdapter], configuration: Configuration, plurals: Plurals | None = None
) -> list[Json]:
    adapters = list(adapters)
    required = _on_manager([KindInfo.of(each, plurals) for each in adapters], configuration)
    optional = optional_manager_rights(configuration, adapters, plurals)
    return [*_rules(required), *(each.rule for each in optional)]


def optional_worker_rights(
    configuration: Configuration,
    adapters: Iterable[JobAdapter] = (),
    plurals: Plurals | None = None,
) -> list[OptionalRight]:
    """Those among `worker_rules`."""
    kinds = [KindInfo.of(each, plurals) for each in adapters]
    [identity] = _rules([_grant(NAMESPACES, ("get",))])
    feature = "notice when a kubeconfig leads to another cluster than before"
    grants = {
        "pass a job's edits on to its copy": [
            _grant(kind.resource, _PATCH)
            for kind in kinds
            if kind.forwards_edits and not kind.needs_patch
        ]
    }
    if configuration.mode == "Mirror" and configuration.orchestrated_preemption:
        grants["open a preemption gate, which is otherwise removed"] = [
            _grant(api.WORKLOADS, _PATCH, "/status")
        ]
    if _jobs_may_opt_in(configuration):
        grants[_TO_SEND_CONFIG_MAPS] = [_grant(CONFIG_MAPS, (*_KEEP, "update"))]
    lists_pods = configuration.estimator.enabled or configuration.descheduler.enabled
    if _shows_readiness_alone(kinds, configuration) and not lists_pods:
        grants[_TO_SHOW_READINESS] = [_grant(PODS, ("list",))]
    return [
        OptionalRight(identity | {"resourceNames": [KUBE_SYSTEM.name]}, feature),
        *_rights(grants),
    ]


def optional_namespace_rights(configuration: Configuration) -> list[OptionalRight]:
    """Those among `manager_namespace_rules`, in the namespace of the workers' credentials."""
    grants = [_grant(SECRETS, _PATCH)] if configuration.mode == "Mirror" else []
    return _rights({"keep a worker's kubeconfig while the worker has jobs": grants})


def optional_manager_rights(
    configuration: Configuration,
    adapters: Iterable[JobAdapter] = (),
    plurals: Plurals | None = None,
) -> list[OptionalRight]:
    """Those among `manager_cluster_rules`."""
    grants = {
        "keep a job off flavors that contradict the one it was charged": [
            _grant(api.RESOURCE_FLAVORS, _READ)
        ]
    }
    if configuration.mode == "Mirror":
        grants["record each worker's identity, and keep a MultiKueueCluster that has jobs"] = [
            _grant(api.MULTIKUEUE_CLUSTERS, _PATCH)
        ]
    if configuration.mode == "Mirror" and not _watches_queues(configuration):
        grants["dispatch a job again whose Workload was deleted"] = [
            _grant(queue, ("get",)) for queue in (api.LOCAL_QUEUES, api.CLUSTER_QUEUES)
        ]
        grants["report multikueue_cluster_status"] = [_grant(api.CLUSTER_QUEUES, _WATCH)]
    if _jobs_may_opt_in(configuration):
        grants[_TO_SEND_CONFIG_MAPS] = [_grant(CONFIG_MAPS, _READ)]
    kinds = [KindInfo.of(each, plurals) for each in adapters]
    if configuration.mode == "Mirror":
        grants["charge the size that a job's autoscaler chose on its worker"] = [
            _grant(kind.resource, _PATCH) for kind in kinds if kind.autoscales
        ]
    if _shows_readiness_alone(kinds, configuration):
        grants[_TO_SHOW_READINESS] = [_grant(PODS, _READ), _grant(PODS, _PATCH, "/status")]
    return _rights(grants)


def manager_namespace_rules(configuration: Configuration) -> dict[str, list[Json]]:
    """By namespace: that of the workers' credentials, the Lease's and the estimators'."""
    grants = {configuration.namespace: [_grant(SECRETS, _READ)]}
    if configuration.cluster_profile.access_providers:
        grants[configuration.namespace].append(("multicluster.x-k8s.io", "clusterprofiles", _READ))
    if configuration.leader_election.leader_elect:
        lease = _grant(LEASES, (*_READ, "create", "update"))
        grants.setdefault(configuration.lease_namespace, []).append(lease)
    if (estimator := configuration.estimator).enabled:
        grants.setdefault(estimator.service_namespace, []).append(_grant(SERVICES, _READ))
    rules = {namespace: _rules(each) for namespace, each in grants.items()}
    optional = optional_namespace_rights(configuration)
    rules[configuration.namespace] += (each.rule for each in optional)
    return rules


def _on_worker(kinds: Iterable[KindInfo], configuration: Configuration) -> Iterator[_Grant]:
    if configuration.mode == "Mirror":
        yield _grant(api.WORKLOADS, (*_KEEP, "patch"))
    else:
        yield _grant(api.WORKLOADS, (*_KEEP, "patch", "update"))
        yield _grant(api.WORKLOADS, ("patch", "update"), "/status")
    for kind in kinds:
        yield _grant(kind.resource, (*_KEEP, "patch") if kind.needs_patch else _KEEP)
    for dependency in _dependencies(configuration):
        yield _grant(dependency, (*_KEEP, "update"))
    for fact in api.LOCAL_QUEUES, api.CLUSTER_QUEUES, api.RESOURCE_FLAVORS, api.COHORTS:
        yield _grant(fact, _WATCH)
    if configuration.placement.dra:
        yield "resource.k8s.io", "deviceclasses", _WATCH
    yield from _for_estimator(configuration)
    yield from _for_descheduler(configuration)


def _for_estimator(configuration: Configuration) -> Iterator[_Grant]:
    if configuration.estimator.enabled:
        yield "", "nodes", _WATCH
        yield _grant(PODS, _WATCH)


def _for_descheduler(configuration: Configuration) -> Iterator[_Grant]:
    if configuration.descheduler.enabled:
        yield _grant(PODS, ("list",))
        yield from ((group, plural, ("list",)) for group, plural in _BETWEEN_JOB_AND_PODS)


def _on_manager(kinds: Iterable[KindInfo], configuration: Configuration) -> Iterator[_Grant]:
    mirrors = configuration.mode == "Mirror"
    watched = api.WORKLOADS, api.ADMISSION_CHECKS, api.MULTIKUEUE_CONFIGS, api.MULTIKUEUE_CLUSTERS
    for resource in *watched, NAMESPACES, *_dependencies(configuration):
        yield _grant(resource, _READ)
    yield _grant(api.WORKLOADS, _PATCH, "/status")
    yield "events.k8s.io", "events", ("create",)
    if mirrors:
        yield _grant(api.ADMISSION_CHECKS, _PATCH, "/status")
        yield _grant(api.MULTIKUEUE_CLUSTERS, _PATCH, "/status")
        yield "admissionregistration.k8s.io", "mutatingwebhookconfigurations", ("list",)
    if _watches_queues(configuration):
        yield _grant(api.LOCAL_QUEUES, _READ)
        yield _grant(api.CLUSTER_QUEUES, _READ)
    if mirrors and configuration.quota_automation:
        yield _grant(api.CLUSTER_QUEUES, _PATCH)
        yield _grant(api.CLUSTER_QUEUES, _PATCH, "/status")
    if configuration.placement.dra:
        yield "resource.k8s.io", "resourceclaimtemplates", _READ
    for kind in kinds:
        yield _grant(kind.resource, _READ)
        if mirrors and kind.reports_status:
            yield _grant(kind.resource, _PATCH, "/status")


def _shows_readiness_alone(kinds: list[KindInfo], configuration: Configuration) -> bool:
    """The Pod adapter has the same rights, and requires them."""
    has_pods = any(kind.resource == PODS for kind in kinds)
    shows_readiness = any(kind.shows_readiness for kind in kinds)
    return configuration.mode == "Mirror" and shows_readiness and not has_pods


def _watches_queues(configuration: Configuration) -> bool:
    automates_quota = configuration.mode == "Mirror" and configuration.quota_automation
    return bool(configuration.webhook.bind_address) or automates_quota


def _dependencies(configuration: Configuration) -> list[Resource]:
    """Those that the operator asked for. The default must work with roles that lack it."""
    settings = configuration.dependencies
    asked_for = {
        CONFIG_MAPS: settings.config_maps == "Always",
        SECRETS: settings.secrets != "Never",
    }
    mirrors = configuration.mode == "Mirror"
    return [kind for kind, is_asked_for in asked_for.items() if mirrors and is_asked_for]


def _jobs_may_opt_in(configuration: Configuration) -> bool:
    return configuration.mode == "Mirror" and configuration.dependencies.config_maps == "OptIn"


def _overrides(adapter: JobAdapter, method: str) -> bool:
    """A declarative adapter has every method, whatever its entry says."""
    is_own = getattr(type(adapter), method) is not getattr(JobAdapter, method)
    return is_own and not isinstance(adapter, DeclarativeAdapter)


def _grant(resource: Resource, verbs: tuple[str, ...], subresource: str = "") -> _Grant:
    return resource.group, resource.plural + subresource, verbs


def _rights(by_feature: Mapping[str, Iterable[_Grant]]) -> list[OptionalRight]:
    return [
        OptionalRight(rule, feature)
        for feature, grants in by_feature.items()
        for rule in _rules(grants)
    ]


def _rules(grants: Iterable[_Grant]) -> list[Json]:
    """One for each group and set of verbs."""
    resources: defaultdict[tuple[str, tuple[str, ...]], set[str]] = defaultdict(set)
    for group, resource, verbs in grants:
        resources[group, verbs].add(resource)
    return [
        {"apiGroups": [group], "resources": sorted(names), "verbs": list(verbs)}
        for (group, verbs), names in resources.items()
    ]
