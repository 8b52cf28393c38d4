"""How objects and their types are named."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import quote

Json: TypeAlias = dict[str, Any]
"""A Kubernetes object, or a part of one. What comes from a cache is shared: never change it."""

_ADMISSION = "admissionregistration.k8s.io"
_RBAC = "rbac.authorization.k8s.io"
_PLAIN = re.compile(r"[a-z0-9.-]+")


class ObjectKey(NamedTuple):
    """Names one object of a known resource. The namespace is empty if it is cluster-scoped."""

    namespace: str
    name: str

    @classmethod
    def of(cls, obj: Json) -> "ObjectKey":
        metadata = obj["metadata"]
        return cls(metadata.get("namespace", ""), metadata["name"])

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@dataclass(frozen=True, slots=True)
class Resource:
    """A type of object that an API server serves. The core group's name is empty.

    If `plural` is empty, a client finds it through discovery.
    """

    group: str
    version: str
    kind: str
    plural: str

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def root(self) -> str:
        """The path of the group and version, which is also where discovery describes them."""
        return f"/apis/{self.api_version}" if self.group else f"/api/{self.version}"

    @property
    def may_be_custom(self) -> bool:
        """Whether a CRD may define it. A CRD's group must have a dot."""
        return "." in self.group

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        scope = ("namespaces", namespace) if namespace else ()
        segments = (*scope, self.plural, name, subresource)
        return "/".join([self.root, *(_quoted(part) for part in segments if part)])

    def __str__(self) -> str:
        """The name by which kubectl and RBAC errors know it, such as `jobs.batch`."""
        name = self.plural or self.kind
        return f"{name}.{self.group}" if self.group else name


def _quoted(segment: str) -> str:
    return segment if _PLAIN.fullmatch(segment) else quote(segment, safe="")


NAMESPACES = Resource("", "v1", "Namespace", "namespaces")
CONFIG_MAPS = Resource("", "v1", "ConfigMap", "configmaps")
SECRETS = Resource("", "v1", "Secret", "secrets")
PODS = Resource("", "v1", "Pod", "pods")
SERVICES = Resource("", "v1", "Service", "services")
NODES = Resource("", "v1", "Node", "nodes")
SERVICE_ACCOUNTS = Resource("", "v1", "ServiceAccount", "serviceaccounts")
PERSISTENT_VOLUME_CLAIMS = Resource("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims")
DEPLOYMENTS = Resource("apps", "v1", "Deployment", "deployments")
REPLICA_SETS = Resource("apps", "v1", "ReplicaSet", "replicasets")
STATEFUL_SETS = Resource("apps", "v1", "StatefulSet", "statefulsets")
JOBS = Resource("batch", "v1", "Job", "jobs")
LEASES = Resource("coordination.k8s.io", "v1", "Lease", "leases")
EVENTS = Resource("events.k8s.io", "v1", "Event", "events")
PRIORITY_CLASSES = Resource("scheduling.k8s.io", "v1", "PriorityClass", "priorityclasses")
RUNTIME_CLASSES = Resource("node.k8s.io", "v1", "RuntimeClass", "runtimeclasses")
CLUSTER_ROLES = Resource(_RBAC, "v1", "ClusterRole", "clusterroles")
CLUSTER_ROLE_BINDINGS = Resource(_RBAC, "v1", "ClusterRoleBinding", "clusterrolebindings")
SELF_SUBJECT_REVIEWS = Resource(
    "authentication.k8s.io", "v1", "SelfSubjectReview", "selfsubjectreviews"
)
SUBJECT_ACCESS_REVIEWS = Resource(
    "authorization.k8s.io", "v1", "SubjectAccessReview", "subjectaccessreviews"
)
MUTATING_WEBHOOKS = Resource(
    _ADMISSION, "v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"
)
VALIDATING_WEBHOOKS = Resource(
    _ADMISSION, "v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"
)
DEVICE_CLASSES = Resource("resource.k8s.io", "v1", "DeviceClass", "deviceclasses")
RESOURCE_CLAIM_TEMPLATES = Resource(
    "resource.k8s.io", "v1", "ResourceClaimTemplate", "resourceclaimtemplates"
)
CLUSTER_PROFILES = Resource(
    "multicluster.x-k8s.io", "v1alpha1", "ClusterProfile", "clusterprofiles"
)

NODE_LEASE_NAMESPACE = "kube-node-lease"
KUBE_SYSTEM = ObjectKey("", "kube-system")
"""The Namespace whose UID tells one cluster from another."""
