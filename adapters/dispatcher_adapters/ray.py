"""KubeRay's kinds. Each holds the spec of one Ray cluster."""

from collections.abc import Mapping

from dispatcher import Json, Outcome, Resource
from dispatcher_adapters.fields import (
    LABELS_AND_ANNOTATIONS,
    count_of,
    paths,
    pod_set,
    status_of,
    true_condition,
    without,
)
from dispatcher_adapters.operated import OperatedJob

# Kueue would wait for ever on the last of these, from which KubeRay never moves on.
_JOB_ENDS = ("Complete", "Failed", "ValidationFailed")
_DEFAULT_SUBMITTER_REQUESTS = {"cpu": "500m", "memory": "200Mi"}
_SIZE = ("replicas", "numOfHosts")
_SCALING = ("maxReplicas", "idleTimeoutSeconds")


class _RayKind(OperatedJob):
    native_manager = "ray.io/kuberay-operator"

    cluster_field = ""
    """Where in the spec the cluster's is, unless it is the spec itself."""

    def why_not_dispatchable(self, job: Json) -> str | None:
        """The worker's Kueue ends a mirror as out of sync once the copy's size differs from it."""
        if not self._cluster_of(job).get("enableInTreeAutoscaling"):
            return None
        return (
            "Ray's autoscaler would resize the job on its worker alone, and it would start again "
            "each time. Remove enableInTreeAutoscaling, and resize it by editing replicas"
        )

    def pod_specs(self, job: Json) -> list[Json]:
        """With what KubeRay adds to the pods from the cluster's options."""
        cluster = self._cluster_of(job)
        redis = cluster.get("gcsFaultToleranceOptions") or {}
        env = [
            {"name": key, **redis[key]}
            for key in ("redisUsername", "redisPassword")
            if key in redis
        ]
        token = (cluster.get("authOptions") or {}).get("secretName")
        ray = {"env": env, "envFrom": [{"secretRef": {"name": token}}] if token else []}
        added = [
            each for each in (ray, cluster.get("autoscalerOptions") or {}) if any(each.values())
        ]
        return super().pod_specs(job) + ([{"containers": added}] if added else [])

    def pod_sets(self, job: Json) -> list[Json] | None:
        cluster = self._cluster_of(job)
        annotations = job["metadata"].get("annotations") or {}
        if (
            cluster.get("enableInTreeAutoscaling")
            or cluster.get("gcsFaultToleranceOptions")
            or annotations.get("ray.io/ft-enabled", "").lower() == "true"
        ):
            return None  # Kueue then counts containers that are in no template
        workers = [
            pod_set(group["groupName"], _pods_in(group), group["template"])
            for group in cluster.get("workerGroupSpecs") or ()
        ]
        return [pod_set("head", 1, cluster["headGroupSpec"]["template"]), *workers]

    def resize(self, job: Json, copy: Json, counts: Mapping[str, int]) -> Json | None:
        wanted, groups = (self._cluster_of(e).get("workerGroupSpecs") or [] for e in (job, copy))
        wishes = {group["groupName"]: group for group in wanted}
        resized = [
            _resized(
                each, wishes.get(each["groupName"], each), counts.get(each["groupName"].lower())
            )
            for each in groups
        ]
        if resized == groups:
            return None
        # A merge patch replaces a list whole, so it carries the copy's own templates.
        cluster = {"workerGroupSpecs": resized}
        return {"spec": {self.cluster_field: cluster} if self.cluster_field else cluster}

    def _cluster_of(self, job: Json) -> Json:
        spec: Json = job["spec"]
        return spec.get(self.cluster_field) or {} if self.cluster_field else spec


class RayJob(_RayKind):
    name = "ray.io/rayjob"
    resource = Resource("ray.io", "v1", "RayJob", "rayjobs")
    cluster_field = "rayClusterSpec"
    forwarded_fields = (
        *LABELS_AND_ANNOTATIONS,
        *paths("spec", "activeDeadlineSeconds", "backoffLimit", "ttlSecondsAfterFinished"),
        *paths("spec.rayClusterSpec.workerGroupSpecs.*", *_SCALING),
    )
    size_fields = paths("spec.rayClusterSpec.workerGroupSpecs.*", *_SIZE)

    def held(self, job: Json) -> Json:
        """Kueue makes no Workload for a job that is submitted to an existing Ray cluster."""
        return job if job["spec"].get("clusterSelector") else super().held(job)

    def copy_of(self, job: Json) -> Json:
        """The TTL stays: here it delays the cluster's deletion, and its default is zero."""
        copy = super().copy_of(job)
        strategy = copy["spec"].get("deletionStrategy") or {}
        rules = (
            strategy.get("onSuccess"),
            strategy.get("onFailure"),
            *(strategy.get("deletionRules") or ()),
        )
        if any(rule and rule.get("policy") == "DeleteSelf" for rule in rules):
            # The cluster still goes, since Kueue insists on shutdownAfterJobFinishes.
            del copy["spec"]["deletionStrategy"]
        return copy

    def is_active(self, status: Json) -> bool:
        return status.get("jobDeploymentStatus", "") not in ("", "Suspended")

    def stopped(self, status: Json) -> Json:
        of_the_run = ("dashboardURL", "jobId", "jobStatus", "message", "rayJobInfo", "reason")
        idle = without(status, *of_the_run, "rayClusterName", "rayClusterStatus")
        return idle | {"jobDeploymentStatus": "Suspended"}

    def outcome(self, job: Json) -> Outcome | None:
        status = status_of(job)
        if status.get("jobDeploymentStatus") not in _JOB_ENDS:
            return None
        return Outcome(status.get("jobStatus") == "SUCCEEDED", status.get("message", ""))

    def pod_sets(self, job: Json) -> list[Json] | None:
        spec, pod_sets = job["spec"], super().pod_sets(job)
        mode = spec.get("submissionMode") or "K8sJobMode"
        if pod_sets is None or mode == "SidecarMode":
            return None
        if mode != "K8sJobMode":
            return pod_sets
        container = {"name": "submitter", "resources": {"requests": _DEFAULT_SUBMITTER_REQUESTS}}
        template = spec.get("submitterPodTemplate") or {"spec": {"containers": [container]}}
        return [*pod_sets, pod_set("submitter", 1, template)]


class RayCluster(_RayKind):
    """It never ends."""

    name = "ray.io/raycluster"
    resource = Resource("ray.io", "v1", "RayCluster", "rayclusters")
    forwarded_fields = (*LABELS_AND_ANNOTATIONS, *paths("spec.workerGroupSpecs.*", *_SCALING))
    size_fields = paths("spec.workerGroupSpecs.*", *_SIZE)

    def is_active(self, status: Json) -> bool:
        return status.get("state") == "ready"

    def stopped(self, status: Json) -> Json:
        of_the_pods = ("availableWorkerReplicas", "readyWorkerReplicas", "endpoints", "head")
        return without(status, *of_the_pods, "conditions") | {"state": "suspended"}


class RayService(_RayKind):
    """It never ends."""

    name = "ray.io/rayservice"
    resource = Resource("ray.io", "v1", "RayService", "rayservices")
    cluster_field = "rayClusterConfig"
    suspend_path = ("spec", "rayClusterConfig", "suspend")
    forwarded_fields = (
        *LABELS_AND_ANNOTATIONS,
        *paths("spec", "serveConfigV2", "excludeHeadPodFromServeSvc"),
        *paths("spec.rayClusterConfig.workerGroupSpecs.*", *_SCALING),
    )
    size_fields = paths("spec.rayClusterConfig.workerGroupSpecs.*", *_SIZE)

    def is_active(self, status: Json) -> bool:
        return true_condition(status, "Ready") is not None

    def stopped(self, status: Json) -> Json:
        of_the_clusters = ("activeServiceStatus", "pendingServiceStatus", "numServeEndpoints")
        return without(status, *of_the_clusters, "conditions", "serviceStatus")

    def edits_to_forward(self, job: Json, copy: Json) -> Json | None:
        """The Serve configuration is kept equal even in a copy that MultiKueue made."""
        wanted, found = (each["spec"].get("serveConfigV2") or None for each in (job, copy))
        difference = None if wanted == found else {"spec": {"serveConfigV2": wanted}}
        return super().edits_to_forward(job, copy) or difference


def _hosts_in(group: Json) -> int:
    return max(count_of(group, "numOfHosts"), 1)


def _pods_in(group: Json) -> int:
    return count_of(group, "replicas", 0) * _hosts_in(group)


def _resized(group: Json, wish: Json, pods: int | None) -> Json:
    """The copy's group with that many pods. `wish` is the job's, which may exceed its quota."""
    if pods is None or pods == _pods_in(group):
        return group
    keeps_shape = pods != _pods_in(wish) and pods % _hosts_in(group) == 0
    hosts = _hosts_in(group if keeps_shape else wish)
    size = {"replicas": pods // hosts, "numOfHosts": hosts}
    # KubeRay keeps the replicas within these bounds, so the lower must not exceed the quota.
    size["minReplicas"] = min(count_of(wish, "minReplicas", 0), size["replicas"])
    if "maxReplicas" in wish:
        size["maxReplicas"] = wish["maxReplicas"]
    return group | size
