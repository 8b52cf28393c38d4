"""The shipped declarative adapters. Expected values come from Spark's and the operators' source."""

from functools import cache

import pytest

from dispatcher import BadJob, Outcome, check_adapter
from dispatcher.jobs.dependencies import DependencyRules
from dispatcher.jobs.edits import Edits
from dispatcher.jobs.sizing import size_of
from dispatcher.kube.meta import merged
from dispatcher.kube.pods import pod_requests
from dispatcher.kube.quantity import to_milli
from dispatcher.kueue import names
from dispatcher.kueue.pod_set_info import PodSetInfo
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.shipped_adapters import shipped_names
from tests.support import third_party
from tests.support.third_party import STATUSES, spark_status

shipped = cache(third_party.shipped)

GPU = "nvidia.com/gpu"
SIZE = {names.SIZE: "pods=3,cpu=2"}
OWN_TOLERATION, FLAVORS_TOLERATION = {"key": "own"}, {"key": "spot"}
FLAVOR = PodSetInfo({"pool": "spot"}, [FLAVORS_TOLERATION], labels={"ours": "yes"})


def requesting(name="main", **requests):
    return {"name": name, "resources": {"requests": requests}}


def task(name="a", **task_spec):
    step = {"image": "i", "computeResources": {"requests": {"cpu": "1"}}}
    return {"name": name, "taskSpec": {"steps": [step], **task_spec}}


SPECS = {
    "spark": {"mainApplicationFile": "local:///pi.jar", "driver": {}, "executor": {}},
    "argo": {"entrypoint": "a", "templates": [{"name": "a", "container": requesting(cpu="1")}]},
    "tekton": {"pipelineSpec": {"tasks": [task()]}},
    "volcano": {
        "tasks": [
            {"name": "a", "replicas": 3, "template": {"spec": {"containers": [requesting()]}}}
        ]
    },
}


def job_of(kind, annotations=None, **spec):
    resource = shipped(kind).resource
    return {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {"name": "job", "namespace": "team", "annotations": annotations or {}},
        "spec": merged(SPECS[kind], spec),
    }


def pod_sets(kind, annotations=None, **spec):
    size = size_of(shipped(kind), job_of(kind, annotations, **spec))
    return {each["name"]: each for each in size.pod_sets}


def spec_of(pod_set):
    return pod_set["template"]["spec"]


def charge(pod_set):
    """The number of Pods, and the requests of each."""
    return pod_set["count"], pod_requests(spec_of(pod_set))


def amounts(**quantities):
    return {name: to_milli(each) for name, each in quantities.items()}


def on_flavor(kind, **spec):
    adapter, job = shipped(kind), job_of(kind, SIZE, **spec)
    infos = dict.fromkeys(pod_sets(kind, SIZE, **spec), FLAVOR)
    return adapter.with_pod_set_infos(adapter.copy_of(job), infos)


def dependencies(kind, **spec):
    configuration = Configuration.model_validate(
        {"dependencies": {"configMaps": "Always", "secrets": "Always"}}
    )
    found = DependencyRules(configuration).wanted_by(shipped(kind), job_of(kind, **spec))
    return {f"{each.kind.kind} {each.key.name}" for each in found}


def from_secret(name):
    return {"envFrom": [{"secretRef": {"name": name}}]}


@pytest.mark.parametrize("kind", shipped_names())
def test_it_conforms(kind):
    statuses = STATUSES[kind]
    ends = {"succeeded": statuses.succeeded, "failed": statuses.failed}
    check_adapter({"use": kind}, job_of(kind), running=statuses.running, **ends)


@pytest.mark.parametrize("kind", STATUSES)
def test_a_failure_has_the_operators_message_and_an_eviction_leaves_no_pod_in_the_status(kind):
    adapter, statuses = shipped(kind), STATUSES[kind]

    assert adapter.outcome(job_of(kind) | {"status": statuses.failed}) == Outcome(False, "It broke")
    running = job_of(kind) | {"status": statuses.running}
    assert adapter.status_without_copy(running) == statuses.evicted
    assert adapter.pods_ready(running)


def in_phase(phase, **counts):
    return {"state": {"phase": phase}, **counts}


@pytest.mark.parametrize(
    ("kind", "status", "state"),
    [
        *(
            ("spark", spark_status(each), "active")
            for each in ("SUBMITTED", "SUBMISSION_FAILED", "FAILING", "SUCCEEDING", "PENDING_RERUN")
        ),
        ("spark", spark_status("SUSPENDED"), "idle"),
        ("argo", {"phase": "Pending"}, "idle"),
        ("argo", {"phase": "Error"}, "failed"),
        ("tekton", {"conditions": [{"type": "Succeeded", "status": "Unknown"}]}, "idle"),
        ("volcano", in_phase("Pending"), "idle"),
        ("volcano", in_phase("Pending", running=1), "active"),
        *(
            ("volcano", in_phase(each), "active")
            for each in ("Restarting", "Completing", "Aborting", "Terminating")
        ),
        ("volcano", in_phase("Aborted"), "failed"),
        ("volcano", in_phase("Terminated"), "failed"),
    ],
)
def test_states(kind, status, state):
    adapter, job = shipped(kind), job_of(kind) | {"status": status}

    assert adapter.outcome(job) == (Outcome(False) if state == "failed" else None)
    assert (adapter.status_without_copy(job) != status) == (state == "active")


@pytest.mark.parametrize(
    ("kind", "status"),
    [("spark", spark_status("SUBMITTED")), ("volcano", in_phase("Pending", pending=3))],
)
def test_a_job_whose_pods_have_not_started_is_not_ready(kind, status):
    assert not shipped(kind).pods_ready(job_of(kind) | {"status": status})


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        ("spark", "timeToLiveSeconds", 0),
        ("spark", "suspend", True),
        ("argo", "ttlStrategy", {"secondsAfterCompletion": 0}),
        ("volcano", "ttlSecondsAfterFinished", 0),
    ],
)
def test_a_copy_lacks_what_would_delete_it_or_keep_it_from_starting(kind, field, value):
    assert field not in shipped(kind).copy_of(job_of(kind, **{field: value}))["spec"]


@pytest.mark.parametrize(
    ("kind", "edit"),
    [
        ("argo", {"shutdown": "Stop"}),
        ("argo", {"suspend": True}),
        ("tekton", {"status": "Cancelled"}),
    ],
)
def test_a_request_to_stop_reaches_the_copy(kind, edit):
    adapter = shipped(kind)
    copy = adapter.copy_of(job_of(kind))
    digests = Edits(copy, adapter.forwarded_fields, adapter.size_fields).digests()
    copy["metadata"]["annotations"][names.FIELD_DIGESTS] = digests

    assert adapter.edits_to_forward(job_of(kind, **edit), copy)["spec"] == edit


def conf(settings):
    return {"sparkConf": {f"spark.{key}": value for key, value in settings.items()}}


def both(**fields):
    return {"driver": fields, "executor": fields}


PYTHON = {"mainApplicationFile": "local:///pi.py"}


@pytest.mark.parametrize(
    ("spec", "driver", "executor"),
    [
        ({}, 1024 + 384, 1024 + 384),
        (both(memory="512m"), 896, 896),
        (both(memory="8G"), 8192 + 819, 8192 + 819),
        (both(memory="2048", memoryOverhead="100"), 2148, 2148),
        (both(memory="8g") | PYTHON, 8192 + 3276, 8192 + 3276),
        ({"mainApplicationFile": "a.R"}, 1024 + 409, 1024 + 409),
        ({"memoryOverheadFactor": "0.5"} | PYTHON, 1536, 1536),
        (
            {"memoryOverheadFactor": "0.5"} | conf({"kubernetes.memoryOverheadFactor": "1"}),
            2048,
            2048,
        ),
        (
            {"memoryOverheadFactor": "0.5"} | conf({"executor.memoryOverheadFactor": "2"}),
            1536,
            3072,
        ),
        (conf({"driver.memory": "2g", "executor.memoryOverhead": "1g"}), 2048 + 384, 2048),
        (both(memory="1g") | conf({"driver.memory": "9g"}), 1408, 1408),
        (conf({"driver.minMemoryOverhead": "1g"}), 2048, 1408),
        (conf({"memory.offHeap.enabled": "True", "memory.offHeap.size": "2097152"}), 1408, 1410),
        (conf({"memory.offHeap.size": "1g"}), 1408, 1408),
        (conf({"executor.pyspark.memory": "1g"}) | PYTHON, 1433, 1433 + 1024),
        (conf({"executor.pyspark.memory": "1g"}), 1408, 1408),
    ],
)
def test_sparks_memory_in_mebibytes(spec, driver, executor):
    charged = [charge(each)[1]["memory"] for each in pod_sets("spark", **spec).values()]

    assert charged == [to_milli(f"{driver}Mi"), to_milli(f"{executor}Mi")]


@pytest.mark.parametrize(
    ("spec", "resource", "driver", "executor"),
    [
        ({}, "cpu", "1", "1"),
        (both(cores=4, coreLimit="8"), "cpu", "4", "4"),
        ({"driver": {"cores": 4, "coreRequest": "500m"}}, "cpu", "500m", "1"),
        (
            conf({"driver.cores": "2", "kubernetes.executor.request.cores": "3.5"}),
            "cpu",
            "2",
            "3.5",
        ),
        ({"executor": {"gpu": {"name": GPU, "quantity": 2}}}, GPU, "0", "2"),
        (
            conf({"driver.resource.gpu.amount": "1", "driver.resource.gpu.vendor": "nvidia.com"}),
            GPU,
            "1",
            "0",
        ),
        ({"executor": {"sidecars": [requesting("proxy", cpu="250m")]}}, "cpu", "1", "1250m"),
        ({"driver": {"initContainers": [requesting("fetch", cpu="3")]}}, "cpu", "3", "1"),
    ],
)
def test_sparks_other_resources(spec, resource, driver, executor):
    charged = [charge(each)[1].get(resource, 0) for each in pod_sets("spark", **spec).values()]

    assert charged == [to_milli(driver), to_milli(executor)]


@pytest.mark.parametrize("name", ["spark-kubernetes-driver", "first"])
def test_spark_replaces_the_cpu_and_memory_of_one_container_of_a_template(name):
    own = requesting(name, cpu="9", memory="9Gi", **{"ephemeral-storage": "5Gi"})
    other = requesting("other", cpu="100m")
    containers = [own, other] if name == "first" else [other, own]
    template = {"spec": {"containers": containers, "priorityClassName": "high"}}

    driver = pod_sets("spark", driver={"template": template})["driver"]

    expected = amounts(cpu="1100m", memory="1408Mi", **{"ephemeral-storage": "5Gi"})
    assert charge(driver) == (1, expected)
    assert spec_of(driver)["priorityClassName"] == "high"


@pytest.mark.parametrize(
    ("spec", "count"),
    [
        ({}, 1),
        (conf({"executor.instances": "7"}), 7),
        (conf({"executor.instances": "7"}) | {"executor": {"instances": 3}}, 3),
        ({"dynamicAllocation": {"enabled": True, "initialExecutors": 2, "maxExecutors": 5}}, 5),
        ({"dynamicAllocation": {"maxExecutors": 5}}, 1),
        (conf({"dynamicAllocation.enabled": "true", "dynamicAllocation.maxExecutors": "9"}), 9),
        (
            conf(
                {
                    "streaming.dynamicAllocation.enabled": "true",
                    "streaming.dynamicAllocation.maxExecutors": "4",
                }
            ),
            4,
        ),
    ],
)
def test_spark_is_charged_for_the_most_executors_that_it_may_have(spec, count):
    assert pod_sets("spark", **spec)["executor"]["count"] == count


@pytest.mark.parametrize(
    ("spec", "advice"),
    [
        ({"dynamicAllocation": {"enabled": True}}, "Set spec.dynamicAllocation.maxExecutors"),
        ({"driver": {"memory": "1Gi"}}, "1Gi"),
    ],
)
def test_a_spark_job_without_a_size_is_told_why(spec, advice):
    with pytest.raises(BadJob, match=advice):
        pod_sets("spark", **spec)


def test_a_spark_copy_has_its_node_selector_and_flavor_in_each_role():
    spec = {"nodeSelector": {"zone": "a"}, "executor": {"tolerations": [OWN_TOLERATION]}}
    copy = on_flavor("spark", **spec)["spec"]

    assert "nodeSelector" not in copy
    placed = {"nodeSelector": {"zone": "a", "pool": "spot"}, "labels": FLAVOR.labels}
    assert copy["driver"] == placed | {"tolerations": [FLAVORS_TOLERATION]}
    assert copy["executor"] == placed | {"tolerations": [OWN_TOLERATION, FLAVORS_TOLERATION]}
    assert spec_of(pod_sets("spark", **spec)["driver"])["nodeSelector"] == {"zone": "a"}


def test_sparks_dependencies():
    executor = {
        "configMaps": [{"name": "mounted", "path": "/a"}],
        "secrets": [{"name": "mounted", "path": "/b"}],
        "envSecretKeyRefs": {"KEY": {"name": "key", "key": "k"}},
        "sidecars": [{"name": "proxy", **from_secret("sidecar")}],
    }
    assert dependencies(
        "spark",
        sparkConfigMap="spark",
        hadoopConfigMap="hadoop",
        imagePullSecrets=["pull"],
        volumes=[{"name": "v", "configMap": {"name": "volume"}}],
        driver=from_secret("env"),
        executor=executor,
    ) == {
        *(f"ConfigMap {each}" for each in ("spark", "hadoop", "volume", "mounted")),
        *(f"Secret {each}" for each in ("pull", "env", "mounted", "key", "sidecar")),
    }


def test_volcanos_tasks_are_its_pod_sets():
    def template(cpu, **more):
        return {"spec": {"containers": [requesting(cpu=cpu)], **more}}

    tasks = [
        {"name": "ps", "replicas": 2, "template": template("1", priorityClassName="own")},
        {"replicas": 6, "minAvailable": 1, "template": template("4")},
        {"name": "spare", "template": template("8")},
    ]
    found = pod_sets("volcano", tasks=tasks, minAvailable=3, priorityClassName="jobs")

    assert {name: charge(each) for name, each in found.items()} == {
        "ps": (2, amounts(cpu="1")),
        "default1": (6, amounts(cpu="4")),
        "spare": (0, amounts(cpu="8")),
    }
    assert [spec_of(each)["priorityClassName"] for each in found.values()] == [
        "own",
        "jobs",
        "jobs",
    ]


def test_a_workflow_of_one_template_is_charged_for_its_pod():
    template = {
        "name": "a",
        "script": requesting(cpu="1", memory="1Gi"),
        "sidecars": [requesting("proxy", cpu="500m")],
        "initContainers": [requesting("fetch", memory="2Gi")],
        "nodeSelector": {"own": "yes"},
    }
    [found] = pod_sets("argo", templates=[template], nodeSelector={"replaced": "yes"}).values()

    assert charge(found) == (1, amounts(cpu="1500m", memory="2Gi"))
    assert spec_of(found)["nodeSelector"] == {"own": "yes"}


def test_a_pipeline_of_one_task_is_charged_for_all_its_steps_and_sidecars():
    only = task(
        stepTemplate={"computeResources": {"requests": {"cpu": "2", "memory": "1Gi"}}},
        sidecars=[{"computeResources": {"requests": {"cpu": "500m"}}}],
    )
    only["taskSpec"]["steps"].append({"image": "i"})
    [found] = pod_sets("tekton", pipelineSpec={"tasks": [only]}).values()

    assert charge(found) == (1, amounts(cpu="3500m", memory="2Gi"))


def only_task(**fields):
    return {"pipelineSpec": {"tasks": [merged(task(), fields)]}}


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("argo", {"templates": [*SPECS["argo"]["templates"], {"name": "b", "steps": []}]}),
        ("argo", {"templates": [{"name": "a", "dag": {"tasks": []}}]}),
        ("argo", {"templates": [{"name": "a", "container": {}, "podSpecPatch": "{}"}]}),
        ("argo", {"templates": None, "workflowTemplateRef": {"name": "stored"}}),
        ("argo", {"templateDefaults": {"container": requesting(memory="1Gi")}}),
        ("argo", {"hooks": {"running": {"template": "a"}}}),
        ("tekton", {"pipelineSpec": {"tasks": [task("a"), task("b")]}}),
        ("tekton", {"pipelineSpec": {"finally": [task("b")]}}),
        ("tekton", {"pipelineSpec": None, "pipelineRef": {"name": "stored"}}),
        ("tekton", only_task(taskSpec=None, taskRef={"name": "stored"})),
        ("tekton", only_task(matrix={"params": []})),
        ("tekton", {"taskRunSpecs": [{"pipelineTaskName": "a"}]}),
        ("tekton", {"workspaces": [{"name": "w", "volumeClaimTemplate": {}}]}),
    ],
)
def test_a_job_that_may_have_other_pods_needs_the_annotation(kind, spec):
    with pytest.raises(BadJob, match=names.SIZE):
        pod_sets(kind, **spec)
    assert charge(pod_sets(kind, SIZE, **spec)["main"]) == (3, amounts(cpu="2"))


PLACEMENT = {"nodeSelector": {"zone": "a"}, "tolerations": [OWN_TOLERATION]}


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("argo", PLACEMENT | {"podPriorityClassName": "high"}),
        ("tekton", {"taskRunTemplate": {"podTemplate": PLACEMENT | {"priorityClassName": "high"}}}),
    ],
)
def test_the_annotation_gives_the_size_and_the_job_its_priority_and_nodes(kind, spec):
    [found] = pod_sets(kind, SIZE, **spec).values()

    assert charge(found) == (3, amounts(cpu="2"))
    assert spec_of(found).items() >= (PLACEMENT | {"priorityClassName": "high"}).items()


ON_DELETION = {"artifactGC": {"strategy": "OnWorkflowDeletion"}}


@pytest.mark.parametrize(
    "spec", [ON_DELETION, {"templates": [{"name": "a", "outputs": {"artifacts": [ON_DELETION]}}]}]
)
def test_a_workflow_whose_artifacts_would_go_with_its_copy_is_refused(spec):
    with pytest.raises(BadJob, match="Use OnWorkflowCompletion or Never"):
        pod_sets("argo", SIZE, **spec)


ON_FLAVOR = {"nodeSelector": {"pool": "spot"}, "tolerations": [FLAVORS_TOLERATION]}
PLACED_ON_FLAVOR = {
    "nodeSelector": {"zone": "a", "pool": "spot"},
    "tolerations": [OWN_TOLERATION, FLAVORS_TOLERATION],
}


def test_a_flavor_reaches_a_workflows_templates_that_place_themselves():
    def templates(placement):
        return [
            {"name": "plain"},
            {"name": "placed", **placement},
            {"name": "dag", "dag": {"tasks": [{"inline": placement}]}},
            {"name": "steps", "steps": [[{"inline": placement}]]},
        ]

    copy = on_flavor("argo", templates=templates(PLACEMENT), templateDefaults=PLACEMENT)

    assert copy["spec"] == ON_FLAVOR | {
        "entrypoint": "a",
        "templates": templates(PLACED_ON_FLAVOR),
        "templateDefaults": PLACED_ON_FLAVOR,
        "podMetadata": {"labels": FLAVOR.labels},
    }


def test_a_flavor_reaches_a_pipelines_tasks_that_place_themselves():
    copy = on_flavor("tekton", taskRunSpecs=[{"podTemplate": PLACEMENT}, {"podTemplate": {}}])

    assert copy["spec"]["taskRunTemplate"] == {"podTemplate": ON_FLAVOR}
    assert copy["spec"]["taskRunSpecs"] == [{"podTemplate": PLACED_ON_FLAVOR}, {"podTemplate": {}}]
    assert copy["metadata"]["labels"] == FLAVOR.labels


def test_a_step_that_asks_for_other_nodes_than_the_flavors_keeps_them():
    template = {"name": "a", "nodeSelector": {"pool": "gpu"}}

    assert on_flavor("argo", templates=[template])["spec"]["templates"] == [template]


def test_a_workflows_dependencies():
    keys = {"accessKeySecret": {"name": "access"}, "secretKeySecret": {"name": "key"}}
    template = {
        "name": "a",
        "script": from_secret("env"),
        "sidecars": [from_secret("sidecar")],
        "outputs": {"artifacts": [{"name": "out", "s3": keys}]},
    }
    assert dependencies(
        "argo",
        templates=[template],
        imagePullSecrets=[{"name": "pull"}],
        volumes=[{"name": "v", "configMap": {"name": "volume"}}],
    ) == {"ConfigMap volume", *(f"Secret {n}" for n in ("pull", "env", "sidecar", "access", "key"))}


def test_a_pipelines_dependencies():
    workspaces = [
        {"name": "a", "configMap": {"name": "workspace"}},
        {"name": "b", "secret": {"secretName": "workspace"}},
        {"name": "c", "projected": {"sources": [{"secret": {"name": "projected"}}]}},
    ]
    assert dependencies(
        "tekton",
        workspaces=workspaces,
        taskRunTemplate={"podTemplate": {"imagePullSecrets": [{"name": "pull"}]}},
        pipelineSpec={"finally": [task(steps=[from_secret("step")])]},
    ) == {
        "ConfigMap workspace",
        *(f"Secret {n}" for n in ("workspace", "projected", "pull", "step")),
    }


@pytest.mark.parametrize(
    ("spec", "seconds"),
    [
        ({"timeouts": {"pipeline": "1h30m0s"}}, 5400),
        ({"timeouts": {"pipeline": "0s", "tasks": "1h"}}, None),
        ({"timeouts": {"pipeline": "1h"}, "status": "PipelineRunPending"}, None),
        ({}, None),
    ],
)
def test_a_pipelines_timeout_is_its_time_limit(spec, seconds):
    assert shipped("tekton").time_limit(job_of("tekton", **spec)) == seconds
