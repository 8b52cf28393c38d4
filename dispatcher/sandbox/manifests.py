"""Builders for the objects that make clusters a fleet, and for Jobs to send through it."""

from base64 import b64encode
from collections.abc import Mapping, Sequence

from dispatcher.kube.resources import JOBS, SECRETS, Json
from dispatcher.kueue import api
from dispatcher.kueue.names import PREFIX
from dispatcher.sandbox.resources import new

KUEUE_NAMESPACE = "kueue-system"
NODE = "sandbox"
PRIORITY_CLASS = f"{api.GROUP}/priority-class"
SUSPENDING_PARENT = f"{api.GROUP}/pod-suspending-parent"

# What a Pod tells the kubelet's stand-in. docs/sandbox.md describes each.
UNSCHEDULABLE_ON = f"sandbox.{PREFIX}/unschedulable-on"
START_SECONDS = f"sandbox.{PREFIX}/start-seconds"
RUN_SECONDS = f"sandbox.{PREFIX}/run-seconds"
WAITING_REASON = f"sandbox.{PREFIX}/waiting-reason"
RESTARTS = f"sandbox.{PREFIX}/restarts"
EXIT_CODE = f"sandbox.{PREFIX}/exit-code"
EXIT_REASON = f"sandbox.{PREFIX}/exit-reason"
ONLY_ON = f"sandbox.{PREFIX}/only-on"
ONLY_CONTAINER = f"sandbox.{PREFIX}/only-container"
LOG = f"sandbox.{PREFIX}/log"
PREVIOUS_LOG = f"sandbox.{PREFIX}/previous-log"
LOG_RATE = f"sandbox.{PREFIX}/log-rate"
FOREVER = "forever"


def cluster_queue(name: str, quota: Mapping[str, str], checks: Sequence[str] = ()) -> Json:
    """Has one flavor, of its own name. Higher priority preempts lower."""
    resources = [{"name": resource, "nominalQuota": most} for resource, most in quota.items()]
    spec: Json = {
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [
            {"coveredResources": list(quota), "flavors": [{"name": name, "resources": resources}]}
        ],
    }
    if checks:
        spec["admissionChecksStrategy"] = {"admissionChecks": [{"name": each} for each in checks]}
    return new(api.CLUSTER_QUEUES, name, spec=spec)


def local_queue(name: str, namespace: str, cluster_queue: str) -> Json:
    return new(api.LOCAL_QUEUES, name, namespace, spec={"clusterQueue": cluster_queue})


def kubeconfig_secret(name: str, namespace: str, kubeconfig: str) -> Json:
    data = {"kubeconfig": b64encode(kubeconfig.encode()).decode()}
    return new(SECRETS, name, namespace, data=data)


def multikueue_cluster(
    name: str, secret: str, labels: Mapping[str, str], annotations: Mapping[str, str]
) -> Json:
    source = {"kubeConfig": {"locationType": "Secret", "location": secret}}
    cluster = new(api.MULTIKUEUE_CLUSTERS, name, spec={"clusterSource": source})
    cluster["metadata"] |= {"labels": dict(labels), "annotations": dict(annotations)}
    return cluster


def admission_check(name: str, controller_name: str, config: str | None = None) -> Json:
    spec: Json = {"controllerName": controller_name}
    if config:
        kind = api.MULTIKUEUE_CONFIGS.kind
        spec["parameters"] = {"apiGroup": api.GROUP, "kind": kind, "name": config}
    return new(api.ADMISSION_CHECKS, name, spec=spec)


def job(
    name: str,
    namespace: str,
    queue: str,
    *,
    pods: int = 1,
    cpu: str = "1",
    memory: str = "100Mi",
    seconds: float | str = 2,
    exit_code: int = 0,
    managed_by: str | None = api.MULTIKUEUE,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
) -> Json:
    """Each of its Pods asks for `cpu` and `memory`, and runs for `seconds` or `FOREVER`."""
    container = {
        "name": "main",
        "image": "registry.k8s.io/pause:3.10",
        "resources": {"requests": {"cpu": cpu, "memory": memory}},
    }
    spec = {
        "parallelism": pods,
        "completions": pods,
        "backoffLimit": 0,
        "template": {
            "metadata": {"annotations": {RUN_SECONDS: str(seconds), EXIT_CODE: str(exit_code)}},
            "spec": {"restartPolicy": "Never", "containers": [container]},
        },
    }
    result = new(
        JOBS, name, namespace, spec=spec | ({"managedBy": managed_by} if managed_by else {})
    )
    result["metadata"] |= {
        "labels": {api.QUEUE_NAME: queue, **(labels or {})},
        "annotations": dict(annotations or {}),
    }
    return result
