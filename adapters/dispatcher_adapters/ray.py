"""KubeRay's kinds. Each holds the spec of one Ray cluster."""

import json
from collections.abc import Mapping

from dispatcher import Autoscaler, Json, Outcome, Resource, needs_in
from dispatcher_adapters.fields import (
    LABELS_AND_ANNOTATIONS,
    annotations_of,
    count_of,
    deadline_in,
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
_RAY_CLUSTERS = Resource("ray.io", "v1", "RayCluster", "rayclusters")
_ELASTIC = "kueue.x-k8s.io/elastic-job"
_SIZES = "kueue.x-k8s.io/raycluster-podset-replica-sizes"
_REVISION = "kueue.x-k8s.io/raycluster-generation"


class _RayAutoscaler(Autoscaler):
    """It edits the `replicas` of a RayCluster, whose name is at `name_path` in the copy."""

    target = _RAY_CLUSTERS

    def __init__(self, cluster_field: str, name_path: str) -> None:
        self._cluster_field = cluster_field
        self._name_path = name_path.split(".")

    def is_enabled(self, job: Json) -> bool:
        is_on = _cluster_in(job, self._cluster_field).get("enableInTreeAutoscaling")
        return bool(is_on) and annotations_of(job).get(_ELASTIC) == "true"

    def target_name(self, copy: Json) -> str | None:
        *parents, field = self._name_path
        for parent in parents:
            copy = copy.get(parent) or {}
        return copy.get(field) or None

    def counts(self, target: Json) -> dict[str, int]:
        groups = target["spec"].get("workerGroupSpecs") or ()
        return {group["groupName"].lower(): _pods_made_for(group) for group in groups}

    def annotations_to_charge(self, job: Json, target: Json) -> dict[str, str] | None:
        """Kueue names the next slice after the revision, so no two sizes may share one."""
        sizes = [{"name": name, "count": n} for name, n in sorted(self.counts(target).items())]
        text = json.dumps(sizes, separators=(",", ":"))
        if annotations_of(job).get(_SIZES) == text:
            return None
        metadata = target["metadata"]
        return {_SIZES: text, _REVISION: f"{metadata['uid']}-{metadata['generation']}"}


class _RayKind(OperatedJob):
    native_manager = "ray.io/kuberay-operator"
    resizes = True

    cluster_field = ""
    """Where in the spec the cluster's is, unless it is the spec itself."""

    def why_not_dispatchable(self, job: Json) -> str | None:
        if not self._cluster_of(job).get("enableInTreeAutoscaling"):
            return None
        if not self.is_autoscaled(job):
            return (
                "Ray's autoscaler can resize only an elastic job. Add the annotation "
                f'{_ELASTIC}: "true", or remove enableInTreeAutoscaling'
            )
        # An older Kueue writes this before it makes the Workload, as it finds no Ray cluster.
        if annotations_of(job).get(_REVISION) == "":
            return (
                "The manager's Kueue cannot charge what Ray's autoscaler adds on a worker. That "
                "takes v0.20 with the feature gate MultiKueueRayInTreeAutoscaling. Upgrade it or "
                f"remove enableInTreeAutoscaling, and create the job again without {_REVISION}"
            )
        return None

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

    def needs(self, job: Json) -> set[tuple[str, str]]:
        """Not those of a group without pods, which may never get any."""
        cluster, name = self._cluster_of(job), job["metadata"]["name"]
        groups = cluster.get("workerGroupSpecs") or ()
        unused = [each["template"]["spec"] for each in groups if not _pods_made_for(each)]
        made = {
            ("ServiceAccount", name),  # for the autoscaler
            ("Secret", name),  # the token
            ("Secret", f"ray-head-secret-{name}"),
            ("Secret", f"ray-worker-secret-{name}"),
            ("PersistentVolumeClaim", f"{name}-gcs-pvc"),
        }
        needs = needs_in(s for s in self.pod_specs(job) if not any(s is each for each in unused))
        return needs if self.cluster_field else needs - made  # their cluster's name is generated

    def pod_sets(self, job: Json) -> list[Json] | None:
        cluster = self._cluster_of(job)
        if (
            cluster.get("enableInTreeAutoscaling")
            or cluster.get("gcsFaultToleranceOptions")
            or cluster.get("historyServerOptions")
            or annotations_of(job).get("ray.io/ft-enabled", "").lower() == "true"
        ):
            return None  # Kueue then counts containers that are in no template
        workers = [
            pod_set(group["groupName"], _pods_in(group), group["template"])
            for group in cluster.get("workerGroupSpecs") or ()
        ]
        return [pod_set("head", 1, cluster["headGroupSpec"]["template"]), *workers]

    def resize(self, job: Json, copy: Json, counts: Mapping[str, int]) -> Json | None:
        wanted, groups = (self._cluster_of(e).get("workerGroupSpecs") or [] for e in (job, copy))
        requested_groups = {group["groupName"]: group for group in wanted}
        resized = [
            _resized(
                each,
                requested_groups.get(each["groupName"], each),
                counts.get(each["groupName"].lower()),
            )
            for each in groups
        ]
        if resized == groups:
            return None
        # A merge patch replaces a list whole, so it carries the copy's own templates.
        cluster = {"workerGroupSpecs": resized}
        return {"spec": {self.cluster_field: cluster} if self.cluster_field else cluster}

    def _cluster_of(self, job: Json) -> Json:
        return _cluster_in(job, self.cluster_field)


class RayJob(_RayKind):
    name = "ray.io/rayjob"
    resource = Resource("ray.io", "v1", "RayJob", "rayjobs")
    cluster_field = "rayClusterSpec"
    autoscaler = _RayAutoscaler(cluster_field, "status.rayClusterName")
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

    def time_limit(self, job: Json) -> int | None:
        """Each retry has the whole deadline, and the wait for a user's submission has none.

        Its cluster may outlive it, but Kueue frees the quota when the job ends.
        """
        spec, deadline = job["spec"], deadline_in(job["spec"])
        if not deadline or spec.get("submissionMode") == "InteractiveMode":
            return None
        return deadline * (1 + count_of(spec, "backoffLimit", 0))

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
    resource = _RAY_CLUSTERS
    autoscaler = _RayAutoscaler("", "metadata.name")
    forwarded_fields = (*LABELS_AND_ANNOTATIONS, *paths("spec.workerGroupSpecs.*", *_SCALING))
    forwards_other_edits = False
    size_fields = paths("spec.workerGroupSpecs.*", *_SIZE)

    def is_active(self, status: Json) -> bool:
        return status.get("state") == "ready"

    def stopped(self, status: Json) -> Json:
        of_the_pods = ("availableWorkerReplicas", "readyWorkerReplicas", "endpoints", "head")
        return without(status, *of_the_pods, "conditions") | {"state": "suspended"}

    def edits_to_forward(self, job: Json, copy: Json) -> Json | None:
        """`minReplicas` goes only to an autoscaled copy, since what that adds is charged."""
        if (patch := super().edits_to_forward(job, copy)) or not self.is_autoscaled(copy):
            return patch
        wanted, groups = (each["spec"].get("workerGroupSpecs") or [] for each in (job, copy))
        least = {each["groupName"]: count_of(each, "minReplicas", 0) for each in wanted}
        edited = [_at_least(each, least.get(each["groupName"])) for each in groups]
        return None if edited == groups else {"spec": {"workerGroupSpecs": edited}}


class RayService(_RayKind):
    """It never ends."""

    name = "ray.io/rayservice"
    resource = Resource("ray.io", "v1", "RayService", "rayservices")
    cluster_field = "rayClusterConfig"
    autoscaler = _RayAutoscaler(cluster_field, "status.activeServiceStatus.rayClusterName")
    suspend_path = ("spec", "rayClusterConfig", "suspend")
    forwarded_fields = (
        *LABELS_AND_ANNOTATIONS,
        *paths("spec", "serveConfigV2", "excludeHeadPodFromServeSvc"),
        *paths("spec.rayClusterConfig.workerGroupSpecs.*", *_SCALING),
    )
    forwards_other_edits = False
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


def _cluster_in(job: Json, field: str) -> Json:
    spec: Json = job["spec"]
    return spec.get(field) or {} if field else spec


def _at_least(group: Json, replicas: int | None) -> Json:
    is_so = replicas in (None, count_of(group, "minReplicas", 0))
    return group if is_so else group | {"minReplicas": replicas}


def _hosts_in(group: Json) -> int:
    return max(count_of(group, "numOfHosts"), 1)


def _pods_in(group: Json) -> int:
    return count_of(group, "replicas", 0) * _hosts_in(group)


def _pods_made_for(group: Json) -> int:
    """KubeRay keeps the replicas within the group's bounds."""
    replicas = max(count_of(group, "replicas", 0), count_of(group, "minReplicas", 0))
    replicas = min(replicas, count_of(group, "maxReplicas", replicas))
    return 0 if group.get("suspend") else replicas * _hosts_in(group)


def _resized(group: Json, requested: Json, pods: int | None) -> Json:
    """The copy's group with that many pods. `requested` is the job's, and may exceed its quota."""
    if pods is None or pods == _pods_in(group):
        return group
    keeps_shape = pods != _pods_in(requested) and pods % _hosts_in(group) == 0
    hosts = _hosts_in(group if keeps_shape else requested)
    size = {"replicas": pods // hosts, "numOfHosts": hosts}
    # KubeRay keeps the replicas within these bounds, so the lower must not exceed the quota.
    size["minReplicas"] = min(count_of(requested, "minReplicas", 0), size["replicas"])
    if "maxReplicas" in requested:
        size["maxReplicas"] = requested["maxReplicas"]
    return group | size
