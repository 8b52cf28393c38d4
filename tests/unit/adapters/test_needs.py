"""No kind needs what its operator or an earlier step makes. The names are from their sources."""

import pytest

import dispatcher_adapters as built_in
from dispatcher.jobs.declarative import adapter_for
from dispatcher.jobs.dependencies import DependencyRules
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.custom_adapter import CustomAdapter
from tests.unit.adapters.test_declarative import job_of, shipped


def claim(name, volume="v"):
    return {"name": volume, "persistentVolumeClaim": {"claimName": name}}


def secret(name):
    return {"name": "s", "secret": {"secretName": name}}


def using(*volumes, **fields):
    container = {"name": "main", "volumeMounts": [{"name": each["name"]} for each in volumes]}
    return {"spec": {"containers": [container], "volumes": list(volumes), **fields}}


def names_needed(adapter, **spec):
    return {name for _, name in adapter.needs({"metadata": {"name": "job"}, "spec": spec})}


DATA = claim("job-data", "data")
"""Its name has the job's, and yet nothing makes it."""
CLAIM_TEMPLATES = [{"metadata": {"name": "v"}}]
STATEFUL = {"template": using(DATA, claim("unused")), "volumeClaimTemplates": CLAIM_TEMPLATES}
MOUNTS = {"volumeMounts": [{"name": "data"}, {"name": "s"}]}


def replicated(template, **fields):
    return {"name": "a", "template": {"spec": {"template": template}}, **fields}


def component(api_version, kind, name, **spec):
    metadata = {"name": name}
    return {
        "template": {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
    }


KINDS = {
    "Job": (built_in.BatchJob(), {"template": using(DATA)}),
    "StatefulSet": (built_in.StatefulSet(), STATEFUL),
    "LeaderWorkerSet": (
        built_in.LeaderWorkerSet(),
        {
            "leaderWorkerTemplate": {
                "leaderTemplate": using(claim("unused")),
                "workerTemplate": using(DATA, claim("v-job-0", "leaders")),
                "volumeClaimTemplates": CLAIM_TEMPLATES,
            }
        },
    ),
    "JobSet": (
        built_in.JobSet(),
        {
            "replicatedJobs": [
                replicated(using(DATA, claim("v-job"))),
                replicated(using(claim("unused")), replicas=0),
            ],
            "volumeClaimPolicies": [{"templates": CLAIM_TEMPLATES}],
        },
    ),
    "TrainJob": (
        built_in.TrainJob(),
        {
            "runtimePatches": [
                {
                    "trainingRuntimeSpec": {
                        "template": {
                            "spec": {
                                "replicatedJobs": [
                                    replicated(
                                        using(DATA, claim("v-job"), secret("job-mpi-ssh-auth"))
                                    )
                                ]
                            }
                        }
                    }
                }
            ]
        },
    ),
    "MPIJob": (
        built_in.MPIJob(),
        {"mpiReplicaSpecs": {"Worker": {"template": using(DATA, secret("job-ssh"))}}},
    ),
    "RayCluster": (
        built_in.RayCluster(),
        {
            "headGroupSpec": {"template": using(DATA, secret("job"), serviceAccountName="job")},
            "workerGroupSpecs": [{"replicas": 0, "template": using(runtimeClassName="nvidia")}],
        },
    ),
    "AppWrapper": (
        built_in.AppWrapper(),
        {
            "components": [
                component("v1", "PersistentVolumeClaim", "made"),
                component("cert-manager.io/v1", "Certificate", "tls"),
                component("batch/v1", "Job", "a", template=using(claim("made"), secret("tls-key"))),
                component("apps/v1", "StatefulSet", "b", **STATEFUL),
            ]
        },
    ),
    "Workflow": (
        shipped("argo"),
        {
            "templates": [{"container": MOUNTS}, {"container": MOUNTS}],
            "volumes": [DATA, secret("made"), claim("{{steps.make.outputs.name}}")],
        },
    ),
    "PipelineRun": (
        shipped("tekton"),
        {"pipelineRef": {"name": "build"}, "workspaces": [DATA, secret("made")]},
    ),
    "SparkApplication": (
        shipped("spark"),
        {
            "driver": MOUNTS | {"configMaps": [{"name": "job-prom-conf"}]},
            "executor": {"volumeMounts": [{"name": "v"}]},
            "volumes": [DATA, claim("OnDemand"), claim("unused", "other")],
        },
    ),
    "Volcano": (
        shipped("volcano"),
        {
            "tasks": [{"replicas": 1, "template": using(secret("job-ssh"))}],
            "volumes": [{"volumeClaimName": "job-data"}, {"volumeClaim": {}}],
        },
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_needs_its_data_and_nothing_that_is_made_for_it(kind):
    adapter, spec = KINDS[kind]
    assert names_needed(adapter, **spec) == {"job-data"}


def test_a_workflow_needs_more_if_it_has_one_step_and_less_if_one_makes_resources():
    spec = {"volumes": [DATA, secret("key")], "serviceAccountName": "runner"}
    step, argo = {"container": MOUNTS}, shipped("argo")
    assert names_needed(argo, templates=[step], **spec) == {"job-data", "key", "runner"}
    assert names_needed(argo, templates=[{"resource": {}}, step], **spec) == {"runner"}
    inline = {"steps": [[{"inline": {"resource": {}}}], [{"inline": step}]]}
    assert names_needed(argo, templates=[inline], **spec) == {"runner"}


@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize(
    "step",
    [
        {"container": MOUNTS},
        {"script": MOUNTS},
        {"containerSet": MOUNTS},
        {"container": {}, "sidecars": [{"name": "a", **MOUNTS}]},
        {"container": {}, "initContainers": [{"name": "a", **MOUNTS}]},
    ],
)
def test_a_workflow_needs_only_the_claims_that_a_step_mounts(step, steps):
    spec = {"templates": [step] * steps, "volumes": [DATA, claim("unused")]}
    assert names_needed(shipped("argo"), **spec) == {"job-data"}


@pytest.mark.parametrize(
    ("spec", "may_be_mounted"),
    [
        ({"templates": [{"steps": [[{"template": "a"}]]}, {"dag": {"tasks": [{}]}}]}, False),
        ({"workflowTemplateRef": {"name": "shared"}}, True),
        ({"templateDefaults": {"container": MOUNTS}}, True),
        ({"hooks": {"exit": {"templateRef": {"name": "shared"}}}}, True),
        ({"templates": [{"container": {}, "podSpecPatch": "{}"}]}, True),
        ({"templates": [{"steps": [[{"templateRef": {"name": "shared"}}]]}]}, True),
        ({"templates": [{"steps": [[{"inline": {"container": MOUNTS}}]]}]}, True),
        ({"templates": [{"dag": {"tasks": [{"inline": {"container": MOUNTS}}]}}]}, True),
        ({"templates": [{"container": {"volumeMounts": [{"name": "{{inputs.v}}"}]}}]}, True),
    ],
)
def test_a_workflow_needs_all_its_claims_if_some_mounts_are_elsewhere(spec, may_be_mounted):
    needed = names_needed(shipped("argo"), volumes=[DATA], **spec)
    assert needed == ({"job-data"} if may_be_mounted else set())


@pytest.mark.parametrize(
    "spec",
    [
        {"templates": [{"steps": [[{"inline": {"container": MOUNTS, "volumes": [DATA]}}]]}]},
        {"templates": [{"dag": {"tasks": [{"inline": {"script": MOUNTS, "volumes": [DATA]}}]}}]},
        {"templates": [{"container": MOUNTS}], "templateDefaults": {"volumes": [DATA]}},
    ],
)
def test_a_workflow_needs_the_claims_of_inline_steps_and_of_its_defaults(spec):
    assert names_needed(shipped("argo"), **spec) == {"job-data"}


@pytest.mark.parametrize("step", [{"template": "step"}, {"templateRef": {"name": "shared"}}])
def test_the_needs_of_a_large_workflow_are_within_the_limit_on_expressions(step):
    tasks = [{"name": f"t{n}", **step} for n in range(2000)]
    templates = [{"dag": {"tasks": tasks}}, *[{"container": MOUNTS}] * 200]
    assert names_needed(shipped("argo"), templates=templates, volumes=[DATA]) == {"job-data"}


@pytest.mark.parametrize(
    ("of_set", "of_second", "needed"),
    [
        ({}, {}, {"made"}),
        ({}, {"dependsOn": [{"name": "a", "status": "Complete"}]}, set()),
        ({"startupPolicy": {"startupPolicyOrder": "InOrder"}}, {}, set()),
    ],
)
def test_a_job_of_a_set_may_make_a_secret_for_a_later_one(of_set, of_second, needed):
    first = replicated(using(secret("key")))
    second = replicated(using(DATA, secret("made")), **of_second)
    found = names_needed(built_in.JobSet(), replicatedJobs=[first, second], **of_set)
    assert found == {"key", "job-data", *needed}


def test_spark_needs_its_drivers_account_which_can_be_sent():
    spec = {"driver": {"serviceAccount": "spark"}, "executor": {}}
    assert names_needed(shipped("spark"), **spec) == {"spark"}

    rules = DependencyRules(
        Configuration.model_validate({"dependencies": {"serviceAccounts": "Always"}})
    )
    sent = rules.wanted_by(shipped("spark"), job_of("spark", **spec))
    assert list(map(str, sent)) == ["ServiceAccount team/spark"]


def test_a_custom_kind_needs_what_the_templates_of_its_copy_name_unless_after_the_job():
    entry = {"name": "Render.v1.render.example", "drop": ["spec.template.spec.serviceAccountName"]}
    adapter = adapter_for(CustomAdapter.model_validate(entry))
    template = using(DATA, claim("scenes"), serviceAccountName="dropped")
    assert names_needed(adapter, template=template) == {"scenes"}
