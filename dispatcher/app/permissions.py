"""The one definition of what the dispatcher must be allowed to do, on the manager and on workers.

The start-up check, `doctor` and `join` all read it. The chart cannot, so a test holds its roles
equal to these.

RBAC names a kind by its plural, and only a server knows the plural of a declarative adapter's kind.
Ask one with `find_plurals` and pass the answer on; a plural is never guessed.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.jobs.needs import checked_kinds
from dispatcher.kube import resources as kube
from dispatcher.kube.resources import Json, Resource
from dispatcher.kueue import api
from dispatcher.kueue.node_names import role_name
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError

if TYPE_CHECKING:
    from dispatcher.kube.client import Client

Plurals: TypeAlias = Mapping[Resource, str]
"""By an adapter's `resource`."""

_VERBS = ("get", "list", "watch", "create", "delete", "patch", "update")  # in the order of a rule
_WATCH = ("list", "watch")
_READ = ("get", *_WATCH)
_MANAGE = (*_READ, "create", "delete")
_PATCH = ("patch",)

_TO_SEE_ROOM = "let placement see the worker's room"
_TO_SEND_CONFIG_MAPS = "send the ConfigMaps of jobs that opt in"
_TO_SHOW_READINESS = "show which Pods of a StatefulSet or LeaderWorkerSet are ready"
_BETWEEN_JOB_AND_PODS = (
    kube.DEPLOYMENTS,
    kube.REPLICA_SETS,
    kube.STATEFUL_SETS,
    kube.JOBS,
    Resource("jobset.x-k8s.io", "v1alpha2", "JobSet", "jobsets"),
    Resource("ray.io", "v1", "RayCluster", "rayclusters"),
)


class Permission(NamedTuple):
    verb: str
    group: str
    resource: str
    """With its subresource, as in a rule."""
    namespace: str = ""
    name: str = ""
    """The one object that it is for, if it is not for all."""


Permissions: TypeAlias = dict[Permission, str]
"""Each with the `feature` of its grant, which is empty if the permission is required."""


class Grant(NamedTuple):
    resource: Resource
    verbs: tuple[str, ...]
    feature: str = ""
    """What is lost without an optional grant, to follow "needed to". Empty if it is required."""
    subresource: str = ""
    namespace: str = ""
    name: str = ""


class UnknownPlural(ConfigurationError):
    def __init__(self, adapter: JobAdapter) -> None:
        super().__init__(
            f"cannot write rules for {adapter.name}: only a cluster that serves the kind knows "
            "its plural. Give it in the adapter, or install its CRD on the manager and give the "
            "manager's kubeconfig"
        )


class KindInfo(NamedTuple):
    adapter: JobAdapter
    resource: Resource
    """The adapter's, with its plural."""

    @classmethod
    def of(cls, adapter: JobAdapter, plurals: Plurals | None = None) -> "KindInfo":
        plural = adapter.resource.plural or (plurals or {}).get(adapter.resource)
        if not plural:
            raise UnknownPlural(adapter)
        return cls(adapter, replace(adapter.resource, plural=plural))

    @property
    def webhook_operations(self) -> list[str]:
        """Those that always reach the webhook. The chart selects some of the other updates.

        An update can take the gate off a template, but cannot change `managedBy` or a Pod.
        """
        has_gated_template = not (self.adapter.controls_workload or self.resource == kube.PODS)
        return ["CREATE", "UPDATE"] if has_gated_template else ["CREATE"]


async def find_plurals(client: "Client", adapters: Iterable[JobAdapter]) -> Plurals:
    """The plurals that the adapters lack, for the kinds that this server serves."""
    unnamed = [adapter.resource for adapter in adapters if not adapter.resource.plural]
    return {r: (await client.resolve(r)).plural for r in unnamed if await client.serves(r)}


def webhook_grants() -> list[Grant]:
    """All that `run --webhook-only` needs in order to start."""
    watched = api.LOCAL_QUEUES, api.CLUSTER_QUEUES, api.ADMISSION_CHECKS
    return [Grant(resource, _READ) for resource in watched]


def manager_grants(configuration: Configuration) -> Iterator[Grant]:
    """What the dispatcher needs on the manager, whichever adapters it has."""
    own, estimator = configuration.namespace, configuration.estimator
    watched = api.WORKLOADS, api.ADMISSION_CHECKS, api.MULTIKUEUE_CONFIGS, api.MULTIKUEUE_CLUSTERS
    yield from (Grant(resource, _READ) for resource in watched)
    yield Grant(api.WORKLOADS, _PATCH, subresource="status")
    yield Grant(kube.SECRETS, _READ, namespace=own)
    yield Grant(kube.EVENTS, ("create",), "record events on jobs and Workloads")
    yield Grant(kube.NAMESPACES, _READ)
    yield Grant(
        api.RESOURCE_FLAVORS, _READ, "keep a job off flavors that contradict the one it was charged"
    )
    if configuration.cluster_profile.access_providers:
        yield Grant(kube.CLUSTER_PROFILES, _READ, namespace=own)
    if configuration.leader_election.leader_elect:
        verbs = (*_READ, "create", "update")
        yield Grant(kube.LEASES, verbs, namespace=configuration.lease_namespace)
    if configuration.webhook.bind_address:
        yield from webhook_grants()
    if configuration.placement.dra:
        yield Grant(kube.RESOURCE_CLAIM_TEMPLATES, _READ)
    if estimator.enabled:
        yield Grant(kube.SERVICES, _READ, namespace=estimator.service_namespace)
    if configuration.mode == "Mirror":
        yield from _mirroring_grants(configuration)
    else:
        feature = "let status and explain tell whether the dispatcher runs"
        yield Grant(api.ADMISSION_CHECKS, _PATCH, feature, subresource="status")
    if configuration.remote_pods.enabled:
        yield from virtual_node_grants(configuration)


def virtual_node_policies(configuration: Configuration) -> dict[str, str]:
    """The chart's ValidatingAdmissionPolicies by name, each with what happens without it."""
    name = role_name(configuration.effective_origin)
    return {
        name: "the dispatcher may write any Node and any Pod",
        f"{name}-not-real": "the dispatcher may put Pods on a real Node that is named as ours are",
        f"{name}-evictions": "`kubectl drain` of a virtual Node ends dispatched Pods",
        f"{name}-pod-status": "dispatched Pods turn unready while the dispatcher is down",
    }


def virtual_node_grants(configuration: Configuration) -> Iterator[Grant]:
    """RBAC cannot confine these to our Nodes and their Pods. The chart's admission policy does."""
    for resource in kube.NODES, kube.PODS:
        yield Grant(resource, (*_WATCH, "create", "delete", "patch"))
        yield Grant(resource, _PATCH, subresource="status")
    yield Grant(kube.PODS, ("create",), subresource="binding")
    yield Grant(kube.LEASES, ("create", "patch"), namespace=kube.NODE_LEASE_NAMESPACE)
    yield Grant(kube.SUBJECT_ACCESS_REVIEWS, ("create",))
    if not configuration.remote_pods.client_ca_file:
        name = "extension-apiserver-authentication"
        yield Grant(kube.CONFIG_MAPS, _WATCH, namespace="kube-system", name=name)
    feature = "have the virtual Nodes deleted with the chart's role"
    owner = role_name(configuration.effective_origin)
    yield Grant(kube.CLUSTER_ROLES, ("get",), feature, name=owner)


def _mirroring_grants(configuration: Configuration) -> Iterator[Grant]:
    queues = api.LOCAL_QUEUES, api.CLUSTER_QUEUES
    yield Grant(api.ADMISSION_CHECKS, _PATCH, subresource="status")
    yield Grant(api.MULTIKUEUE_CLUSTERS, _PATCH, subresource="status")
    feature = "record each worker's identity, and keep a MultiKueueCluster that has jobs"
    yield Grant(api.MULTIKUEUE_CLUSTERS, _PATCH, feature)
    feature = "keep a worker's kubeconfig while the worker has jobs"
    yield Grant(kube.SECRETS, _PATCH, feature, namespace=configuration.namespace)
    feature = "dispatch a job again whose Workload was deleted"
    yield from (Grant(queue, ("get",), feature) for queue in queues)
    yield Grant(api.CLUSTER_QUEUES, _WATCH, "report multikueue_cluster_status")
    yield Grant(kube.MUTATING_WEBHOOKS, ("list",), "warn if the webhook is not registered")
    yield from _dependency_grants(configuration, _READ)
    if configuration.sends_namespaces:
        yield from (Grant(queue, _READ) for queue in queues)
    if configuration.quota_automation:
        yield from (Grant(queue, _READ) for queue in queues)
        yield Grant(api.CLUSTER_QUEUES, _PATCH)
        yield Grant(api.CLUSTER_QUEUES, _PATCH, subresource="status")


def job_kind_grants(kind: KindInfo, configuration: Configuration) -> Iterator[Grant]:
    """What one adapter adds on the manager."""
    yield Grant(kind.resource, _READ)
    if configuration.mode != "Mirror":
        return
    if kind.adapter.reports_status:
        yield Grant(kind.resource, _PATCH, subresource="status")
    if kind.adapter.autoscaler:
        feature = "charge the size that a job's autoscaler chose on its worker"
        yield Grant(kind.resource, _PATCH, feature)
    if kind.adapter.shows_readiness:
        yield Grant(kube.PODS, _READ, _TO_SHOW_READINESS)
        yield Grant(kube.PODS, _PATCH, _TO_SHOW_READINESS, subresource="status")
    if isinstance(kind.adapter, PodSetsAdapter):
        yield from _queueing_grants(kind)


def _queueing_grants(kind: KindInfo) -> Iterator[Grant]:
    """For Kueue's part on the manager."""
    yield Grant(api.WORKLOADS, ("create", "delete", "patch"))
    for resource in api.LOCAL_QUEUES, api.CLUSTER_QUEUES, api.WORKLOAD_PRIORITY_CLASSES:
        yield Grant(resource, _READ)
    yield Grant(kube.PRIORITY_CLASSES, _READ)
    yield Grant(kind.resource, _PATCH)  # for the status, if it is not a subresource
    feature = "make a job the owner of its Workload where that permission is enforced"
    yield Grant(kind.resource, ("update",), feature, subresource="finalizers")


def _worker_grants(kinds: Sequence[KindInfo], configuration: Configuration) -> Iterator[Grant]:
    mirrors = configuration.mode == "Mirror"
    yield Grant(api.WORKLOADS, (*_MANAGE, "patch"))
    for resource in api.LOCAL_QUEUES, api.CLUSTER_QUEUES, api.RESOURCE_FLAVORS, api.COHORTS:
        yield Grant(resource, _WATCH, _TO_SEE_ROOM)
    feature = "notice when a kubeconfig leads to another cluster than before"
    yield Grant(kube.NAMESPACES, ("get",), feature, name=kube.KUBE_SYSTEM.name)
    for kind in kinds:
        yield from _copy_grants(kind, mirrors=mirrors)
    if mirrors:
        yield from _dependency_grants(configuration, (*_MANAGE, "update"))
        yield from _namespace_grants(configuration)
        yield from _remote_pod_grants(_pod_owners(kinds), configuration)
    else:  # MultiKueue mirrors with the same kubeconfig
        yield Grant(api.WORKLOADS, ("update",))
        yield Grant(api.WORKLOADS, ("patch", "update"), subresource="status")
    if mirrors and configuration.orchestrated_preemption:
        feature = "open a preemption gate, which is otherwise removed"
        yield Grant(api.WORKLOADS, _PATCH, feature, subresource="status")
    feature = "send a job to a worker that has what it needs"
    yield from (Grant(each, ("get",), feature) for each in checked_kinds(configuration))
    if configuration.placement.dra:
        yield Grant(kube.DEVICE_CLASSES, _WATCH, _TO_SEE_ROOM)
    if configuration.estimator.enabled:  # the chart gives `dispatcher estimator` this kubeconfig
        for resource in kube.NODES, kube.PODS:
            yield Grant(resource, _WATCH, "let an estimator see the worker's nodes and Pods")
    if configuration.descheduler.enabled:
        for resource in kube.PODS, *_pod_owners(kinds):
            yield Grant(resource, ("list",), "let the descheduler find a job's Pods")


def _pod_owners(kinds: Iterable[KindInfo]) -> Iterator[Resource]:
    """The kinds between a job and its Pods. A Pod may be one, as Spark's driver is."""
    yield from _BETWEEN_JOB_AND_PODS
    for adapter, _ in kinds:
        if isinstance(adapter, PodSetsAdapter):
            yield from (kube.PODS, *adapter.pod_owners)


def _remote_pod_grants(owners: Iterable[Resource], configuration: Configuration) -> Iterator[Grant]:
    """All are optional, since a worker whose role is older must still get jobs."""
    yield Grant(kube.PODS, _WATCH, "tell a job's owner what its Pods are doing")
    for resource in owners:
        yield Grant(resource, ("get",), "find the job of a Pod that another object made for it")
    yield Grant(kube.EVENTS, ("list",), "say why a job's Pods cannot be created")
    if configuration.remote_pods.enabled:
        for subresource in "", "log":
            yield Grant(kube.PODS, ("get",), "relay kubectl logs", subresource=subresource)
        feature = "relay kubectl exec, attach and port-forward"
        for subresource in "exec", "attach", "portforward":  # a WebSocket opens with a GET
            yield Grant(kube.PODS, ("get", "create"), feature, subresource=subresource)


def _copy_grants(kind: KindInfo, *, mirrors: bool) -> Iterator[Grant]:
    yield Grant(kind.resource, _MANAGE)
    if kind.adapter.resizes or kind.resource == kube.PODS:  # a Pod has Kueue's finalizer
        yield Grant(kind.resource, _PATCH)
    if kind.adapter.forwards_edits:
        yield Grant(kind.resource, _PATCH, "pass a job's edits on to its copy")
    if mirrors and kind.adapter.shows_readiness:
        yield Grant(kube.PODS, _WATCH, _TO_SHOW_READINESS)
    if mirrors and isinstance(kind.adapter, PodSetsAdapter):  # Kueue's part on the worker
        yield Grant(api.WORKLOADS, _PATCH, subresource="status")
        yield from (Grant(each, _WATCH) for each in (api.LOCAL_QUEUES, api.RESOURCE_FLAVORS))
        if kind.adapter.suspend:
            yield Grant(kind.resource, _PATCH)


def _dependency_grants(configuration: Configuration, verbs: tuple[str, ...]) -> Iterator[Grant]:
    """Only what the operator turned on is required: the default must work with an older role."""
    settings = configuration.dependencies
    if settings.config_maps != "Never":
        feature = _TO_SEND_CONFIG_MAPS if settings.config_maps == "OptIn" else ""
        yield Grant(kube.CONFIG_MAPS, verbs, feature)
    if settings.secrets != "Never":
        yield Grant(kube.SECRETS, verbs)
    if settings.service_accounts != "Never":
        yield Grant(kube.SERVICE_ACCOUNTS, verbs)


def _namespace_grants(configuration: Configuration) -> Iterator[Grant]:
    """On a worker. The dispatcher can delete no Namespace."""
    if configuration.sends_namespaces:
        yield Grant(kube.NAMESPACES, (*_READ, "create", "patch"))
        yield Grant(api.LOCAL_QUEUES, _MANAGE)
        yield Grant(api.CLUSTER_QUEUES, _WATCH)


def manager_permissions(
    adapters: Iterable[JobAdapter], configuration: Configuration, plurals: Plurals | None = None
) -> Permissions:
    grants = list(manager_grants(configuration))
    for adapter in adapters:
        grants += job_kind_grants(KindInfo.of(adapter, plurals), configuration)
    return permissions_of(grants)


def worker_permissions(
    adapters: Iterable[JobAdapter], configuration: Configuration, plurals: Plurals | None = None
) -> Permissions:
    kinds = [KindInfo.of(adapter, plurals) for adapter in adapters]
    return permissions_of(_worker_grants(kinds, configuration))


def worker_rules(
    adapters: Iterable[JobAdapter], configuration: Configuration, plurals: Plurals | None = None
) -> list[Json]:
    """For the ClusterRole of the identity in a worker's kubeconfig."""
    return rules_for(worker_permissions(adapters, configuration, plurals))


def helm_values(adapters: Iterable[JobAdapter], plurals: Plurals | None = None) -> Json:
    """What the chart needs to know about each adapter, to write its roles and webhook rules."""
    return {"kinds": [_helm_entry(KindInfo.of(adapter, plurals)) for adapter in adapters]}


def _helm_entry(kind: KindInfo) -> Json:
    adapter, resource = kind
    flags = {
        "showsReadiness": adapter.shows_readiness,
        "autoscales": adapter.autoscaler,
        "makesWorkload": isinstance(adapter, PodSetsAdapter),
        "declarative": adapter.is_declarative,
    }
    return {
        "adapter": adapter.name,
        "group": resource.group,
        "version": resource.version,
        "resource": resource.plural,
        "reportsStatus": adapter.reports_status,
        "operations": kind.webhook_operations,
        **{flag: True for flag, value in flags.items() if value},
    }


def permissions_of(grants: Iterable[Grant]) -> Permissions:
    """A permission is required if any grant requires it."""
    permissions: Permissions = {}
    for grant in sorted(grants, key=lambda grant: bool(grant.feature)):
        resource = "/".join(filter(None, (grant.resource.plural, grant.subresource)))
        for verb in grant.verbs:
            each = Permission(verb, grant.resource.group, resource, grant.namespace, grant.name)
            permissions.setdefault(each, grant.feature)
    return permissions


def rules_for(permissions: Iterable[Permission], namespace: str = "") -> list[Json]:
    """The rules of the Role in `namespace`, or of the ClusterRole."""
    resources: dict[tuple[str, str, tuple[str, ...]], list[str]] = {}
    for target, verbs in _verbs_by_target(permissions).items():
        if target.namespace == namespace:
            resources.setdefault((target.group, target.name, verbs), []).append(target.resource)
    return [
        {"apiGroups": [group], "resources": sorted(plurals), "verbs": list(verbs)}
        | ({"resourceNames": [name]} if name else {})
        for (group, name, verbs), plurals in resources.items()
    ]


def spelled(permissions: Iterable[Permission]) -> str:
    """Such as "get, list jobs.batch and pods; patch jobs.batch/status"."""
    alike: dict[tuple[str, str], list[str]] = {}
    for target, verbs in _verbs_by_target(permissions).items():
        resource, slash, subresource = target.resource.partition("/")
        what = ".".join(filter(None, (resource, target.group))) + slash + subresource
        where = f" in namespace {target.namespace}" if target.namespace else ""
        alike.setdefault((", ".join(verbs), where), []).append(f"{what} {target.name}".rstrip())
    return "; ".join(f"{do} {' and '.join(what)}{where}" for (do, where), what in alike.items())


def _verbs_by_target(permissions: Iterable[Permission]) -> dict[Permission, tuple[str, ...]]:
    """A target is a permission without its verb."""
    verbs: dict[Permission, list[str]] = {}
    for each in permissions:
        verbs.setdefault(each._replace(verb=""), []).append(each.verb)
    return {target: tuple(sorted(them, key=_VERBS.index)) for target, them in verbs.items()}
