"""The resources that only the sandbox needs."""

from dispatcher.kube.resources import Json, Resource
from dispatcher.kueue.api import GROUP, VERSION

_RBAC = "rbac.authorization.k8s.io"
_ADMISSION = "admissionregistration.k8s.io"

CONFIG_MAPS = Resource("", "v1", "ConfigMap", "configmaps")
SERVICE_ACCOUNTS = Resource("", "v1", "ServiceAccount", "serviceaccounts")
CLUSTER_ROLES = Resource(_RBAC, "v1", "ClusterRole", "clusterroles")
CLUSTER_ROLE_BINDINGS = Resource(_RBAC, "v1", "ClusterRoleBinding", "clusterrolebindings")
RULES_REVIEWS = Resource(
    "authorization.k8s.io", "v1", "SelfSubjectRulesReview", "selfsubjectrulesreviews"
)
CRDS = Resource(
    "apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions"
)
MUTATING_WEBHOOKS = Resource(
    _ADMISSION, "v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"
)
VALIDATING_WEBHOOKS = Resource(
    _ADMISSION, "v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"
)
PRIORITY_CLASSES = Resource("scheduling.k8s.io", "v1", "PriorityClass", "priorityclasses")
WORKLOAD_PRIORITY_CLASSES = Resource(
    GROUP, VERSION, "WorkloadPriorityClass", "workloadpriorityclasses"
)
CLUSTER_PROFILES = Resource(
    "multicluster.x-k8s.io", "v1alpha1", "ClusterProfile", "clusterprofiles"
)


def new(resource: Resource, name: str, namespace: str = "", **fields: object) -> Json:
    """An object of the resource, with `fields` at its top level."""
    metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
    return {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": metadata,
        **fields,
    }


def resource_of(obj: Json) -> Resource:
    """Guesses the plural from the kind, by the rules that hold for Kubernetes and Kueue."""
    group, _, version = obj["apiVersion"].rpartition("/")
    singular = obj["kind"].lower()
    if singular.endswith("y"):
        plural = f"{singular[:-1]}ies"
    else:
        plural = f"{singular}es" if singular.endswith("s") else f"{singular}s"
    return Resource(group, version, obj["kind"], plural)
