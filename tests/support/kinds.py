"""Every kind of job that Kueue knows: a sample of it, and what its operator would report."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from dispatcher.kube.meta import uid_of
from dispatcher.kube.resources import DEPLOYMENTS, JOBS, PODS, STATEFUL_SETS, Resource
from dispatcher.kueue import api
from dispatcher.sandbox import resources
from dispatcher.sandbox.kueue_standin import names
from dispatcher.sandbox.kueue_standin.pairing import with_metadata
from dispatcher.sandbox.manifests import FOREVER, RUN_SECONDS
from dispatcher.sandbox.resources import new
from tests.support.sample_jobs import REQUESTS, SAMPLES
from tests.support.waiting import eventually

SHARED = Path(__file__).parents[3] / "shared"
_MOMENT = "2025-01-01T00:00:00Z"
_LWS = "leaderworkerset.sigs.k8s.io"


@dataclass(frozen=True)
class Kind:
    """`upstream_file` is one of Kueue's samples, which a checkout may have beside it.

    `statuses` are by state: running, suspended, succeeded and failed, as far as the kind has
    them. A kind that Kubernetes itself runs has none.
    """

    name: str
    resource: Resource
    upstream_file: str | None
    statuses: Mapping[str, dict] = field(default_factory=dict)
    defaults: Mapping[str, object] = field(default_factory=dict)
    """What its operator's webhook would add to the spec, where a real Kueue relies on that."""

    @property
    def is_custom(self):
        """Whether it needs the fixture `job_kinds`."""
        return self.resource in resources.CUSTOM_JOB_KINDS

    def sample(self, site, *, prefer_upstream=False):
        """Its objects, for the site's queue. Containers ask for `REQUESTS`, and never end."""
        objects = deepcopy(SAMPLES[self.name])
        if prefer_upstream and self.upstream_file and SHARED.is_dir():
            text = (SHARED / "sample-jobs" / self.upstream_file).read_text()
            objects = [*filter(None, yaml.safe_load_all(text))]
        for obj in objects:
            obj["spec"] |= deepcopy(self.defaults)
            metadata = obj["metadata"]
            metadata.setdefault("name", metadata.pop("generateName", "").rstrip("-"))
            metadata["namespace"] = site.namespace
            metadata.setdefault("labels", {})[api.QUEUE_NAME] = site.queue
            for template in _templates_in(obj):
                template |= with_metadata(template, annotations={RUN_SECONDS: FOREVER})
                for container in template["spec"]["containers"]:
                    container["resources"] = {"requests": dict(REQUESTS)}
        return objects


def write_loose_crds(folder):
    """CRDs that keep any field, for a checkout without upstream's."""
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    for kind in resources.CUSTOM_JOB_KINDS:
        version = {
            "name": kind.version,
            "served": True,
            "storage": True,
            "schema": {"openAPIV3Schema": schema},
            "subresources": {"status": {}},
        }
        spec = {
            "group": kind.group,
            "names": {"kind": kind.kind, "plural": kind.plural},
            "scope": "Namespaced",
            "versions": [version],
        }
        crd = new(resources.CRDS, str(kind), spec=spec)
        (folder / f"{kind.plural}.yaml").write_text(yaml.safe_dump(crd))
    return folder


def elastic(job):
    return with_metadata(job, annotations={names.ELASTIC: "true"})


async def operate_leader_worker_set(site, parent):
    """Returns the Pods that its operator would bring about, given the object on that server.

    Kueue ungates a Pod unless its controller is named like one of the set's StatefulSets.
    """
    name, namespace = parent["metadata"]["name"], parent["metadata"]["namespace"]
    group = parent["spec"]["leaderWorkerTemplate"]
    nobody = {"app": "nobody"}
    template = {"metadata": {"labels": nobody}, "spec": group["workerTemplate"]["spec"]}
    spec = {"replicas": 0, "selector": {"matchLabels": nobody}, "template": template}
    leaders = new(STATEFUL_SETS, name, namespace, spec=spec)
    leaders["metadata"] |= {"labels": {f"{_LWS}/name": name}, "ownerReferences": owned_by(parent)}
    await eventually(lambda: site.find(STATEFUL_SETS, leaders), lambda old: not old)
    [leaders] = await site.create(leaders)
    await site.wait_for(
        STATEFUL_SETS, leaders, lambda found: found["status"].get("currentRevision")
    )
    return await site.create(*pods_of_leader_worker_set(parent))


def pods_of_leader_worker_set(parent):
    name, namespace = parent["metadata"]["name"], parent["metadata"]["namespace"]
    group = parent["spec"]["leaderWorkerTemplate"]

    def pod(index, rank):
        leader = f"{name}-{index}"
        template = group.get(
            "workerTemplate" if rank else "leaderTemplate", group["workerTemplate"]
        )
        made = new(PODS, f"{leader}-{rank}" if rank else leader, namespace, spec=template["spec"])
        made["metadata"] |= template.get("metadata", {})
        made["metadata"]["ownerReferences"] = owned_by(parent)
        labels = {"name": name, "group-index": index, "worker-index": rank}
        return with_metadata(
            made,
            labels={f"{_LWS}/{key}": str(value) for key, value in labels.items()},
            annotations={f"{_LWS}/leader-name": leader} if rank else {},
        )

    replicas = range(parent["spec"]["replicas"])
    return [pod(index, rank) for index in replicas for rank in range(group["size"])]


def owned_by(parent):
    kind = {field: parent[field] for field in ("apiVersion", "kind")}
    return [{**kind, "name": parent["metadata"]["name"], "uid": uid_of(parent), "controller": True}]


def _templates_in(value):
    if isinstance(value, list):
        return [template for each in value for template in _templates_in(each)]
    if not isinstance(value, dict):
        return []
    return [value] if "containers" in value.get("spec", ()) else _templates_in([*value.values()])


def _conditions(**holds):
    common = {"message": "As a test reports", "lastTransitionTime": _MOMENT}
    return [
        {"type": kind, "status": str(value), "reason": kind, **common}
        for kind, value in holds.items()
    ]


def _of_child_jobs(list_field, name, success):
    def status(counted, **conditions):
        zeros = dict.fromkeys(("active", "ready", "succeeded", "failed", "suspended"), 0)
        entry = {"name": name, **zeros, counted: 1}
        return {list_field: [entry], "conditions": _conditions(**conditions)}

    return {
        "running": status("active", Suspended=False),
        "suspended": status("suspended", Suspended=True),
        "succeeded": status("succeeded", **{success: True}),
        "failed": status("failed", Failed=True),
    }


def _of_kubeflow():
    def status(counts, **conditions):
        return {
            "startTime": _MOMENT,
            "replicaStatuses": {"Worker": counts},
            "conditions": _conditions(Created=True, **conditions),
        }

    ended = {"completionTime": _MOMENT}
    return {
        "running": status({"active": 1}, Running=True),
        "suspended": status({}, Running=False, Suspended=True),
        "succeeded": status({"succeeded": 1}, Running=False, Succeeded=True) | ended,
        "failed": status({"failed": 1}, Running=False, Failed=True) | ended,
    }


def _of_app_wrapper(phase, *, deployed=False):
    conditions = _conditions(QuotaReserved=deployed, ResourcesDeployed=deployed)
    return {"phase": phase, "conditions": conditions}


def _of_ray_job(deployment, job, **counts):
    return {
        "jobDeploymentStatus": deployment,
        "jobStatus": job,
        "succeeded": 0,
        "failed": 0,
    } | counts


_KINDS = (
    Kind("job", JOBS, "sample-job.yaml"),
    Kind("elastic-job", JOBS, "sample-scalable-job.yaml"),
    Kind("pod", PODS, "kueue-pod.yaml"),
    Kind("pod-group", PODS, "kueue-pod-group.yaml"),
    Kind("deployment", DEPLOYMENTS, "sample-deployment.yaml"),
    Kind("statefulset", STATEFUL_SETS, "sample-statefulset.yaml"),
    Kind(
        "leaderworkerset",
        resources.LEADER_WORKER_SETS,
        "sample-leaderworkerset.yaml",
        {"running": {"replicas": 2, "readyReplicas": 2, "conditions": _conditions(Available=True)}},
        defaults={"rolloutStrategy": {"type": "RollingUpdate"}, "startupPolicy": "LeaderCreated"},
    ),
    Kind(
        "jobset",
        resources.JOB_SETS,
        "sample-jobset.yaml",
        _of_child_jobs("replicatedJobsStatus", "workers", "Completed"),
    ),
    Kind("tfjob", resources.TF_JOBS, "sample-tfjob.yaml", _of_kubeflow()),
    Kind("pytorchjob", resources.PYTORCH_JOBS, "sample-pytorchjob.yaml", _of_kubeflow()),
    Kind("xgboostjob", resources.XGBOOST_JOBS, "sample-xgboostjob.yaml", _of_kubeflow()),
    Kind("paddlejob", resources.PADDLE_JOBS, "sample-paddlejob.yaml", _of_kubeflow()),
    Kind("jaxjob", resources.JAX_JOBS, "sample-jaxjob.yaml", _of_kubeflow()),
    Kind("mpijob", resources.MPI_JOBS, "sample-mpijob.yaml", _of_kubeflow()),
    Kind("trainjob", resources.TRAIN_JOBS, None, _of_child_jobs("jobsStatus", "node", "Complete")),
    Kind(
        "appwrapper",
        resources.APP_WRAPPERS,
        "appwrapper-pytorch-sample.yaml",
        {
            "running": _of_app_wrapper("Running", deployed=True),
            "suspended": _of_app_wrapper("Suspended"),
            "succeeded": _of_app_wrapper("Succeeded"),
            "failed": _of_app_wrapper("Failed"),
        },
    ),
    Kind(
        "rayjob",
        resources.RAY_JOBS,
        "ray-job-sample.yaml",
        {
            "running": _of_ray_job("Running", "RUNNING"),
            "suspended": _of_ray_job("Suspended", "STOPPED"),
            "succeeded": _of_ray_job("Complete", "SUCCEEDED", succeeded=1),
            "failed": _of_ray_job("Failed", "FAILED", failed=1),
        },
    ),
    Kind(
        "raycluster",
        resources.RAY_CLUSTERS,
        "ray-cluster-sample.yaml",
        {
            "running": {"state": "ready", "readyWorkerReplicas": 1},
            "suspended": {"state": "suspended"},
        },
    ),
    Kind(
        "rayservice",
        resources.RAY_SERVICES,
        "ray-service-sample.yaml",
        {
            "running": {"serviceStatus": "Running", "conditions": _conditions(Ready=True)},
            "suspended": {"conditions": _conditions(Ready=False)},
        },
    ),
)
KINDS = {kind.name: kind for kind in _KINDS}
