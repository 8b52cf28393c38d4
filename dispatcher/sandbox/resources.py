"""The resources that only the sandbox needs."""

from dispatcher.kube.resources import DEPLOYMENTS, JOBS, PODS, STATEFUL_SETS, Json, Resource

BINDINGS = Resource("", "v1", "Binding", "bindings")
RULES_REVIEWS = Resource(
    "authorization.k8s.io", "v1", "SelfSubjectRulesReview", "selfsubjectrulesreviews"
)
CRDS = Resource(
    "apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions"
)

JOB_SETS = Resource("jobset.x-k8s.io", "v1alpha2", "JobSet", "jobsets")
TF_JOBS = Resource("kubeflow.org", "v1", "TFJob", "tfjobs")
PYTORCH_JOBS = Resource("kubeflow.org", "v1", "PyTorchJob", "pytorchjobs")
XGBOOST_JOBS = Resource("kubeflow.org", "v1", "XGBoostJob", "xgboostjobs")
PADDLE_JOBS = Resource("kubeflow.org", "v1", "PaddleJob", "paddlejobs")
JAX_JOBS = Resource("kubeflow.org", "v1", "JAXJob", "jaxjobs")
MPI_JOBS = Resource("kubeflow.org", "v2beta1", "MPIJob", "mpijobs")
TRAIN_JOBS = Resource("trainer.kubeflow.org", "v1alpha1", "TrainJob", "trainjobs")
APP_WRAPPERS = Resource("workload.codeflare.dev", "v1beta2", "AppWrapper", "appwrappers")
RAY_JOBS = Resource("ray.io", "v1", "RayJob", "rayjobs")
RAY_CLUSTERS = Resource("ray.io", "v1", "RayCluster", "rayclusters")
RAY_SERVICES = Resource("ray.io", "v1", "RayService", "rayservices")
LEADER_WORKER_SETS = Resource(
    "leaderworkerset.x-k8s.io", "v1", "LeaderWorkerSet", "leaderworkersets"
)

BUILT_IN_JOB_KINDS = (JOBS, PODS, DEPLOYMENTS, STATEFUL_SETS)
CUSTOM_JOB_KINDS = (
    JOB_SETS,
    TF_JOBS,
    PYTORCH_JOBS,
    XGBOOST_JOBS,
    PADDLE_JOBS,
    JAX_JOBS,
    MPI_JOBS,
    TRAIN_JOBS,
    APP_WRAPPERS,
    RAY_JOBS,
    RAY_CLUSTERS,
    RAY_SERVICES,
    LEADER_WORKER_SETS,
)
"""Those that Kueue knows."""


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
