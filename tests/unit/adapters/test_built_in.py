"""Every built-in adapter conforms, and each does what its kind alone needs."""

from pathlib import Path

import pytest
import yaml

import dispatcher_adapters
from dispatcher import Outcome, check_adapter
from dispatcher.kube.meta import merged
from dispatcher.kueue.api import ELASTIC_JOB
from dispatcher.kueue.podsets import templates_in
from tests.unit.jobs.samples import (
    KUEUES_GATE,
    RAY_CLUSTER,
    SAMPLES,
    TEMPLATE,
    conditions,
    sample_of,
)

UPSTREAM = Path(__file__).parents[4] / "shared" / "sample-jobs"


@pytest.mark.parametrize("name", dispatcher_adapters.__all__)
def test_it_conforms(name):
    check_adapter(*sample_of(name), **SAMPLES[name][1])


@pytest.mark.skipif(not UPSTREAM.is_dir(), reason="needs upstream's sample jobs")
@pytest.mark.parametrize("name", sorted({*dispatcher_adapters.__all__} - {"TrainJob"}))
def test_it_conforms_with_upstreams_samples(name):
    adapter, _ = sample_of(name)
    texts = (file.read_text() for file in UPSTREAM.glob("*.yaml"))
    kind = adapter.resource.kind
    documents = (d for text in texts if f"kind: {kind}\n" in text for d in yaml.safe_load_all(text))
    jobs = [each for each in documents if each and each["kind"] == kind]

    assert jobs
    for job in jobs:
        job["spec"] |= KUEUES_GATE if kind == "Pod" else {}  # Kueue's webhook goes first
        check_adapter(adapter, job, **SAMPLES[name][1])


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("JobSet", {"main": 6}),
        ("PyTorchJob", {"worker": 2}),
        ("RayCluster", {"head": 1, "small": 2}),
        ("RayJob", {"head": 1, "small": 2, "submitter": 1}),
    ],
)
def test_pod_sets_are_those_that_kueue_would_make(name, counts):
    adapter, job = sample_of(name)

    assert {each["name"]: each["count"] for each in adapter.pod_sets(job)} == counts


@pytest.mark.parametrize("name", ["RayCluster", "RayJob", "RayService"])
def test_an_autoscaled_ray_kind_conforms(name):
    adapter, job = sample_of(name)
    scaling = {"enableInTreeAutoscaling": True}
    spec = {adapter.cluster_field: scaling} if adapter.cluster_field else scaling
    job = merged(job, {"metadata": {"annotations": {ELASTIC_JOB: "true"}}, "spec": spec})

    assert adapter.is_autoscaled(job)
    check_adapter(adapter, job, **SAMPLES[name][1])


def test_an_autoscalers_counts_are_of_pods_and_go_by_pod_set():
    groups = [{"groupName": "TPU", "replicas": 3, "numOfHosts": 4}, {"groupName": "idle"}]
    adapter, cluster = sample_of("RayCluster", workerGroupSpecs=groups)

    assert adapter.autoscaler.counts(cluster) == {"tpu": 12, "idle": 0}


@pytest.mark.parametrize(
    ("bound", "pods"), [({"minReplicas": 7}, 7), ({"maxReplicas": 3}, 3), ({"suspend": True}, 0)]
)
def test_an_autoscalers_counts_are_what_kuberay_makes(bound, pods):
    group = {"groupName": "small", "replicas": 5, **bound}
    adapter, cluster = sample_of("RayCluster", workerGroupSpecs=[group])

    assert adapter.autoscaler.counts(cluster) == {"small": pods}


def test_an_app_wrapper_ends_with_kueues_messages():
    adapter, job = sample_of("AppWrapper")
    ends = (adapter.outcome(job | {"status": {"phase": p}}) for p in ("Succeeded", "Failed"))

    assert [e.message for e in ends] == ["AppWrapper finished successfully", "AppWrapper failed"]


@pytest.mark.parametrize("field", ["enableInTreeAutoscaling", "historyServerOptions"])
def test_pod_sets_are_unknown_where_kueue_adds_containers(field):
    adapter, job = sample_of("RayCluster", **{field: True})

    assert adapter.pod_sets(job) is None


@pytest.mark.parametrize(
    ("name", "idle"),
    [
        ("TFJob", {"replicaStatuses": {"Worker": {}}} | conditions("Created")),
        ("AppWrapper", {"phase": "Suspended"}),
        ("RayJob", {"jobDeploymentStatus": "Suspended", "failed": 0}),
        ("RayCluster", {"state": "suspended"}),
        ("RayService", {}),
    ],
)
def test_without_a_copy_nothing_shows_activity(name, idle):
    adapter, job = sample_of(name)

    assert adapter.status_without_copy(job | {"status": SAMPLES[name][1]["running"]}) == idle


@pytest.mark.parametrize(
    ("name", "almost"),
    [
        ("AppWrapper", {"phase": "Failed"} | conditions("QuotaReserved", "ResourcesDeployed")),
        ("RayJob", {"jobDeploymentStatus": "Running", "jobStatus": "SUCCEEDED"}),
    ],
)
def test_a_job_that_had_almost_ended_is_not_made_to(name, almost):
    adapter, job = sample_of(name)

    idle = adapter.status_without_copy(job | {"status": almost})

    assert not adapter.is_active(idle)
    assert adapter.outcome(job | {"status": idle}) is None


def test_a_train_jobs_copy_has_all_patches_but_kueues():
    theirs, kueues = {"manager": "acme.example/x"}, {"manager": "kueue.x-k8s.io/manager"}
    adapter, job = sample_of("TrainJob", runtimePatches=[theirs, kueues])

    assert adapter.copy_of(job)["spec"]["runtimePatches"] == [theirs]


def test_a_train_job_names_what_it_adds_to_its_runtimes_pods():
    volumes = {"volumes": [{"name": "v", "configMap": {"name": "settings"}}]}
    group = {"name": "node", "template": {"spec": {"template": {"spec": volumes}}}}
    patch = {"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [group]}}}}
    secret = {"secretRef": {"name": "hub"}}
    adapter, job = sample_of("TrainJob", initializer={"model": secret}, runtimePatches=[patch])

    assert adapter.pod_specs(job) == [
        {"containers": [{"name": "model", "env": [], "envFrom": [secret]}]},
        {"containers": [], **volumes},
    ]


def test_an_app_wrappers_copy_has_nothing_from_the_managers_flavors():
    component = {"template": TEMPLATE, "podSetInfos": [{"nodeSelector": {"pool": "manager"}}]}
    adapter, job = sample_of("AppWrapper", components=[component])

    assert adapter.copy_of(job)["spec"]["components"] == [{"template": TEMPLATE}]


@pytest.mark.parametrize(("policy", "is_kept"), [("DeleteSelf", False), ("DeleteWorkers", True)])
def test_a_ray_jobs_copy_does_not_delete_itself(policy, is_kept):
    strategy = {"onSuccess": {"policy": policy}, "onFailure": {"policy": "DeleteNone"}}
    adapter, job = sample_of("RayJob", deletionStrategy=strategy, ttlSecondsAfterFinished=60)

    spec = adapter.copy_of(job)["spec"]

    assert ("deletionStrategy" in spec, spec["ttlSecondsAfterFinished"]) == (is_kept, 60)


def test_a_ray_job_that_its_operator_refuses_has_failed():
    adapter, job = sample_of("RayJob")
    status = {"jobDeploymentStatus": "ValidationFailed", "message": "no entrypoint"}

    assert adapter.outcome(job | {"status": status}) == Outcome(False, "no entrypoint")


def test_a_ray_cluster_names_the_secrets_in_its_options():
    password = {"valueFrom": {"secretKeyRef": {"name": "redis", "key": "password"}}}
    options = {"gcsFaultToleranceOptions": {"redisPassword": password}}
    adapter, job = sample_of("RayCluster", authOptions={"secretName": "token"}, **options)

    [container] = adapter.pod_specs(job)[-1]["containers"]

    assert container["env"] == [{"name": "redisPassword", **password}]
    assert container["envFrom"] == [{"secretRef": {"name": "token"}}]


@pytest.mark.parametrize(
    ("wish", "pods", "expected"),
    [
        ({"replicas": 5}, 5, {"replicas": 5, "numOfHosts": 1}),
        ({"replicas": 9}, 5, {"replicas": 5, "numOfHosts": 1}),
        ({"replicas": 9, "minReplicas": 9}, 5, {"replicas": 5, "numOfHosts": 1, "minReplicas": 5}),
        ({"replicas": 3, "numOfHosts": 2}, 6, {"replicas": 3, "numOfHosts": 2}),
        ({"replicas": 3, "numOfHosts": 2}, 3, {"replicas": 3, "numOfHosts": 1}),
        ({"replicas": 0, "minReplicas": 0}, 0, {"replicas": 0, "numOfHosts": 1, "minReplicas": 0}),
    ],
)
def test_a_ray_cluster_is_resized_to_its_quota_and_keeps_its_own_templates(wish, pods, expected):
    [group] = RAY_CLUSTER["workerGroupSpecs"]
    on_worker = group | {"template": {"spec": TEMPLATE["spec"] | {"nodeSelector": {"a": "b"}}}}
    adapter, job = sample_of("RayCluster", workerGroupSpecs=[group | wish])
    _, copy = sample_of("RayCluster", workerGroupSpecs=[on_worker])

    patch = adapter.resize(job, copy, {"head": 1, "small": pods})

    assert patch == {"spec": {"workerGroupSpecs": [on_worker | expected]}}


@pytest.mark.parametrize("config", ["applications: [a]", None])
def test_a_ray_services_serve_config_is_forwarded(config):
    adapter, job = sample_of("RayService", serveConfigV2=config, excludeHeadPodFromServeSvc=True)
    _, copy = sample_of("RayService")

    assert adapter.edits_to_forward(job, copy) == {"spec": {"serveConfigV2": config}}


@pytest.mark.parametrize(
    ("policies", "expected"),
    [
        ({}, False),
        ({"podReplacementPolicy": "TerminatingOrFailed"}, False),
        ({"podReplacementPolicy": "Failed"}, True),
        ({"podFailurePolicy": {"rules": []}}, True),
    ],
)
def test_a_job_that_waits_for_its_pods_to_stop_runs_at_most_once(policies, expected):
    batch, job = sample_of("BatchJob", **policies)
    sets, job_set = sample_of("JobSet", replicatedJobs=[{"template": {"spec": job["spec"]}}])

    assert batch.runs_at_most_once(job) == sets.runs_at_most_once(job_set) == expected
    for wrapped in job, job_set:
        wrappers, wrapper = sample_of("AppWrapper", components=[{"template": wrapped}])
        assert wrappers.runs_at_most_once(wrapper) == expected


@pytest.mark.parametrize("name", dispatcher_adapters.__all__)
def test_only_stateful_kinds_always_run_at_most_once_and_never_show_suspension(name):
    adapter, job = sample_of(name)
    job["metadata"]["uid"] = "u"
    is_stateful = name in ("StatefulSet", "LeaderWorkerSet")

    assert adapter.runs_at_most_once(job) == is_stateful
    assert adapter.is_suspended(adapter.copy_of(job)) != is_stateful
    assert adapter.is_suspended(job) == (name == "Pod")  # which has Kueue's gate


def test_a_ray_job_for_an_existing_cluster_is_not_held_back():
    adapter, job = sample_of("RayJob", clusterSelector={"ray.io/cluster": "shared"})

    assert adapter.held(job) == job


@pytest.mark.parametrize("name", ["JobSet", "TrainJob"])
def test_child_jobs_that_succeeded_still_count_until_a_new_copy_ends(name):
    adapter, job = sample_of(name)

    def status(succeeded, ready):
        counts = {"name": "main", "succeeded": succeeded, "ready": ready, "active": ready}
        return {adapter.jobs_field: [counts]}

    def shown(theirs):
        taken = adapter.status_from(job | {"status": status(1, 0)}, job | {"status": theirs})
        [group] = taken[adapter.jobs_field]
        return group["succeeded"], group["ready"]

    assert shown(conditions("Suspended")) == shown(status(0, 0)) == (1, 0)
    assert shown(status(0, 3)) == (1, 2)  # Kueue needs them to add up to the replicas
    assert shown(status(2, 1)) == (2, 1)
    assert shown(status(0, 0) | conditions("Failed")) == (0, 0)


@pytest.mark.parametrize("name", dispatcher_adapters.__all__)
def test_kueue_ignores_a_job_that_its_webhook_has_not_suspended(name):
    adapter, job = sample_of(name)
    marked = adapter.copy_of(merged(job, {"metadata": {"uid": "u"}}))
    for _, template in templates_in(marked):
        template["metadata"] = {"annotations": {"kueue.x-k8s.io/pod-suspending-parent": name}}

    assert adapter.is_ignored_by_kueue(merged(job, {"spec": {"schedulingGates": None}}))
    assert not adapter.is_ignored_by_kueue(marked)


@pytest.mark.parametrize("name", ["RayJob", "RayService"])
def test_the_cluster_inside_a_ray_kind_is_resized(name):
    adapter, job = sample_of(name)

    resized = merged(job, adapter.resize(job, job, {"head": 1, "small": 5}))

    assert {each["name"]: each["count"] for each in adapter.pod_sets(resized)}["small"] == 5


MINUTE = {"activeDeadlineSeconds": 60}


def jobs_with(*deadlines, **fields):
    specs = ({"activeDeadlineSeconds": each} for each in deadlines)
    return {"replicatedJobs": [{"template": {"spec": spec}, **fields} for spec in specs]}


@pytest.mark.parametrize(
    ("name", "spec", "limit"),
    [
        *((name, {}, None) for name in dispatcher_adapters.__all__),
        *((name, MINUTE, 60) for name in ("BatchJob", "Pod", "TrainJob", "RayJob")),
        ("BatchJob", {"template": {"spec": MINUTE}}, None),
        ("PyTorchJob", {"runPolicy": MINUTE}, None),
        ("MPIJob", {"runPolicy": MINUTE}, 60),
        ("MPIJob", {"runPolicy": MINUTE, "launcherCreationPolicy": "WaitForWorkersReady"}, None),
        ("RayJob", MINUTE | {"backoffLimit": 2}, 180),
        ("RayJob", MINUTE | {"submissionMode": "InteractiveMode"}, None),
        ("JobSet", jobs_with(60, 90) | {"failurePolicy": {"maxRestarts": 0}}, 90),
        ("JobSet", jobs_with(60, None), None),
        ("JobSet", jobs_with(60) | {"failurePolicy": {"maxRestarts": 1}}, None),
        ("JobSet", jobs_with(60) | {"failurePolicy": {"rules": [{"name": "again"}]}}, None),
        ("JobSet", jobs_with(60) | {"startupPolicy": {"startupPolicyOrder": "InOrder"}}, None),
        ("JobSet", jobs_with(60, dependsOn=[{"name": "first"}]), None),
    ],
)
def test_a_deadline_is_a_time_limit_only_if_it_bounds_the_whole_job(name, spec, limit):
    adapter, job = sample_of(name, **spec)

    assert adapter.time_limit(job) == limit
