"""Reading job files."""

import json
import re
from contextlib import suppress

import pytest

from dispatcher import with_adapters, with_plugins
from dispatcher.cli.printers.simulate import as_tables
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.kueue import api
from dispatcher.placement import Plugin
from dispatcher.settings.errors import ConfigurationError
from dispatcher_adapters import BatchJob
from tests.support.workflows import Flow, flow
from tests.unit.tools.simulate.files import fleet, job, kueue_object, pod_spec
from tests.unit.tools.simulate.mangling import manglings

BAD_QUANTITY = """\
apiVersion: v1
kind: List
items:
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: a}
    spec:
      template:
        spec:
          containers:
            - resources:
                requests:
                  memory: 4GB
"""


def workload(**spec):
    pod_sets = [
        {"name": "leader", "template": job(cpu="500m")["spec"]["template"]},
        {"name": "workers", "count": 3, "template": job()["spec"]["template"]},
    ]
    return kueue_object("Workload", "w", spec={"queueName": "q", "podSets": pod_sets, **spec})


def pod_priority_class(name, value, **fields):
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return {**kind, "metadata": {"name": name}, "value": value, **fields}


@pytest.mark.parametrize(
    ("spec", "count"),
    [
        ({}, 1),
        ({"parallelism": 3}, 3),
        ({"parallelism": 0}, 0),
        ({"completions": 5}, 1),
        ({"parallelism": 3, "completions": 2}, 2),
    ],
)
def test_a_job_has_as_many_pods_as_run_at_once(spec, count):
    assert BatchJob().pod_sets({"metadata": {}, "spec": {**spec, "template": {}}}) == [
        {"name": "main", "count": count, "template": {}}
    ]


def test_a_job_that_accepts_partial_admission_fits_with_fewer_pods(simulate):
    partial = job("b", pods=9, annotations={f"{api.GROUP}/job-min-parallelism": "4"})
    results = simulate([job("a", pods=9), partial])
    assert [result.placement.cluster for result in results] == [None, "only"]


def test_documents_lists_and_json_keep_their_order(simulate):
    listed = {"apiVersion": "v1", "kind": "List", "items": [job("c"), job("a")]}

    assert [each.job.name for each in simulate([job("b"), listed])] == ["b", "c", "a"]
    assert [each.job.name for each in simulate(json.dumps(listed["items"]))] == ["c", "a"]


def test_generated_names_are_numbered_and_a_repeated_name_is_refused(simulate):
    unnamed = job(None)
    unnamed["metadata"]["generateName"] = "run-"

    assert [each.job.name for each in simulate([unnamed, unnamed])] == ["run-1", "run-2"]
    assert len(simulate([job(namespace="x"), job(namespace="y")])) == 2
    with pytest.raises(ConfigurationError, match="an earlier job has this name"):
        simulate([job(), job()])


def test_a_namespace_and_a_queue_are_filled_in_only_where_there_is_none(simulate):
    bare = job("b")
    del bare["metadata"]["labels"]

    results = simulate([job(namespace="own"), bare], namespace="team")

    assert [str(each.job.queue_key) for each in results] == ["own/batch", "team/default"]


def test_a_workload_is_placed_with_all_its_pod_sets(simulate):
    [result] = simulate(workload(priority=7))
    assert (result.requests["cpu"], result.job.priority, result.job.queue) == ("3500m", 7, "q")


def test_priority_comes_from_where_kueue_takes_it(simulate, notes):
    labelled = job("labelled", labels={f"{api.GROUP}/priority-class": "high"})
    by_pods, unknown = job("by-pods"), job("unknown")
    pod_spec(labelled)["priorityClassName"] = pod_spec(by_pods)["priorityClassName"] = "high"
    pod_spec(unknown)["priorityClassName"] = "nowhere"
    referring = workload(priorityClassRef={"kind": "PriorityClass", "name": "high"})
    classes = [
        kueue_object("WorkloadPriorityClass", "high", value=100),
        pod_priority_class("high", 10),
        pod_priority_class("usual", 1, globalDefault=True),
    ]

    results = simulate([labelled, by_pods, referring, job("plain"), unknown, *classes])

    assert [each.job.priority for each in results] == [100, 10, 10, 1, 0]
    [note] = notes
    assert "PriorityClass nowhere is not known" in note


def test_a_time_limit_is_the_least_of_the_jobs_and_kueues(simulate):
    label = f"{api.GROUP}/max-exec-time-seconds"
    jobs = [job(f"a{n}", labels={label: value}) for n, value in enumerate(("30", "90", "soon"))]
    for each in jobs:
        each["spec"]["activeDeadlineSeconds"] = 60

    results = simulate([*jobs, workload(maximumExecutionTimeSeconds=5), job()])

    assert [each.job.time_limit for each in results] == [30, 60, 60, 5, None]


def test_a_claim_template_gives_its_device_class_to_jobs_of_its_namespace(simulate):
    jobs = [job("a"), job("b", namespace="other")]
    for each in jobs:
        pod_spec(each)["resourceClaims"] = [{"name": "c", "resourceClaimTemplateName": "gpu"}]
    template = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaimTemplate",
        "metadata": {"name": "gpu"},
        "spec": {"spec": {"devices": {"requests": [{"exactly": {"deviceClassName": "a100"}}]}}},
    }
    assert [each.job.device_classes for each in simulate([*jobs, template])] == [{"a100"}, set()]


def test_another_kind_is_skipped_with_a_note_unless_it_names_a_queue(simulate, notes):
    other = {"apiVersion": "acme.example/v1", "kind": "Render", "metadata": {"name": "r"}}

    assert len(simulate([other, job()])) == 1
    assert re.search(r"\.yaml:1: skipped, since no adapter is enabled for Render", notes[0])
    with pytest.raises(ConfigurationError, match="hold no job"):
        simulate(other)
    other["metadata"]["labels"] = {api.QUEUE_NAME: "q"}
    unsized, placed = (each.placement for each in simulate([other, job()]))
    assert (unsized.outcome, placed.outcome) == ("NotSized", "Placed")
    assert re.search(r"\.yaml:1: no adapter .* Give its Workload instead", unsized.reason)


def test_an_adapter_without_pod_sets_is_named_with_the_remedy(simulate):
    class Silent(BatchJob):
        pod_sets = JobAdapter.pod_sets

    results = simulate([job(), workload()], None, with_adapters(Silent()))

    unsized, placed = (each.as_json()["placement"] for each in results)
    assert (unsized["outcome"], unsized["cluster"], placed["cluster"]) == ("NotSized", None, "only")
    assert re.search(r"batch/job cannot tell .* Give its Workload", unsized["reason"])
    assert f"default/a: not sized: {unsized['reason']}" in as_tables(results)
    assert as_tables(results).endswith("Total: 1 on only, 1 not sized")


def test_a_kind_that_nothing_queues_is_sized_as_the_dispatcher_would(simulate):
    jobs = [flow("a", "default", queue="", size="pods=3,cpu=500m"), flow("b", size="")]

    sized, unsized = simulate(jobs, None, with_adapters(Flow()))

    assert [(pods.count, pods.requests) for pods in sized.job.pod_sets] == [(3, {"cpu": 500})]
    assert (sized.placement.outcome, unsized.placement.outcome) == ("Placed", "NotSized")
    assert re.search(r"\.yaml:\d+: it does not state its size\. Add", unsized.placement.reason)


def test_a_bad_value_in_a_pod_template_is_named_with_its_line(simulate):
    with pytest.raises(ConfigurationError, match=r":13: spec\.template.*memory: '4GB' is not a"):
        simulate(BAD_QUANTITY)


def test_a_workload_of_an_older_version_is_refused(simulate):
    with pytest.raises(ConfigurationError, match=r"apiVersion: must be kueue\.x-k8s\.io/v1beta2"):
        simulate(workload() | {"apiVersion": f"{api.GROUP}/v1beta1"})


@pytest.mark.parametrize("kind", ["Job", "Workload"])
def test_no_wrong_value_anywhere_gets_as_far_as_a_plugin(simulate, kind):
    class Reader(Plugin):
        def score(self, state, job, cluster):
            return len([image for each in job.pod_sets for image in each.images])

    manifest = job(annotations={"a": "b"})
    term = {"matchExpressions": [{"key": "k", "operator": "In", "values": ["v"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    pod_spec(manifest).update(
        nodeSelector={"k": "v"}, tolerations=[{"key": "k"}], affinity={"nodeAffinity": required}
    )
    if kind == "Workload":
        manifest = workload(podSets=[{"count": 1, "template": job()["spec"]["template"]}])

    for mangled in manglings(manifest):
        with suppress(ConfigurationError):
            [result] = simulate(json.dumps(mangled), fleet({"name": "x"}), with_plugins(Reader()))
            assert "failed" not in result.placement.reason, mangled
            json.dumps(result.as_json())
