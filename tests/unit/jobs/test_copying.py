"""A copy is the job as it was written and admitted, and follows its owner's edits alone."""

from copy import deepcopy

import pytest

import dispatcher_adapters
from dispatcher.jobs.conformance.subject import suspended
from dispatcher.jobs.copying import copy_for, dropped_fields
from dispatcher.kube.meta import cloned, merged
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue.names import FIELD_DIGESTS
from dispatcher.kueue.podsets import (
    added_by_kueue,
    admitted_pod_sets,
    as_written,
    templates_in,
    tolerations_to_forward,
)
from dispatcher.kueue.workload import Workload
from tests.unit.jobs.samples import RAY_CLUSTER, TEMPLATE, sample_of
from tests.unit.jobs.test_declarative import declared

K = "kueue.x-k8s.io"
SERVING = {"StatefulSet", "LeaderWorkerSet"}
UPDATE = {"name": "main", "annotations": {"acme.example/booking": "7"}}


def workload(template=TEMPLATE, created="1", admitted=None, **pod_set):
    pod_sets = [{"name": "main", "count": 4, "template": template, **pod_set}]
    status = {
        "admission": {"podSetAssignments": [{"name": "main", "count": admitted or 4}]},
        "admissionChecks": [{"name": "booking", "podSetUpdates": [UPDATE]}],
    }
    metadata = {"creationTimestamp": created}
    return Workload({"metadata": metadata, "spec": {"podSets": pod_sets}, "status": status})


def held(name, **changes):
    adapter, job = sample_of(name, **changes)
    return adapter, adapter.held(cloned(merged(job, {"metadata": {"uid": "u"}})))


def started(job, cluster):
    """As that cluster's Kueue leaves it."""
    job = suspended(cloned(job), False)
    labels = {f"{K}/podset": "main", f"{K}/cluster-queue-name": cluster}
    annotations = {f"{K}/workload": "w", **UPDATE["annotations"]}
    for _, template in templates_in(job):
        spec = template["spec"]
        gates = [g for g in spec.get("schedulingGates", ()) if g["name"] != f"{K}/admission"]
        added = {
            "nodeSelector": {"pool": cluster},
            "tolerations": [{"key": cluster}],
            "schedulingGates": [*gates, {"name": f"{K}/topology"}],
        }
        template |= merged(
            template, {"metadata": {"labels": labels, "annotations": annotations}, "spec": added}
        )
    return job


def running(name, **changes):
    adapter, job = held(name, **changes)
    copy = copy_for(adapter, job, workload())
    if name in SERVING:
        return adapter, job, copy
    return adapter, started(job, "manager"), started(copy, "worker")


def edits(adapter, job, copy):
    job = as_written(job, workload())
    return adapter.edits_to_forward(job, copy), adapter.edits_not_forwarded(job, copy)


def spec_after(adapter, job, copy):
    """Once the one patch is applied that it takes."""
    patch, left = edits(adapter, job, copy)
    patched = merged(copy, patch)
    assert (left, edits(adapter, job, patched)) == ([], (None, []))
    return patched["spec"]


@pytest.mark.parametrize("name", sorted({*dispatcher_adapters.__all__} - SERVING))
def test_no_copy_carries_what_the_managers_kueue_put_in_the_job(name):
    adapter, job = held(name)

    copy = copy_for(adapter, started(job, "the-managers"), workload())

    for trace in "the-managers", "booking", f"{K}/podset", f"{K}/workload", f"{K}/topology":
        assert trace not in str(copy)
    assert len(adapter.pod_specs(copy)) == len(adapter.pod_specs(job))


def test_a_grown_elastic_job_is_copied_as_its_first_slice_has_it():
    own = {"metadata": {"labels": {"app": "a"}}, "spec": {"nodeSelector": {"disk": "ssd"}}}
    template = merged(TEMPLATE, own)
    adapter, job = held("BatchJob", template=template)
    grown = started(job, "manager")
    later = workload(grown["spec"]["template"], created="2")

    copy = copy_for(adapter, grown, later, [workload(template)])

    assert copy["spec"]["template"] == template
    assert "cluster-queue-name" not in str(copy_for(adapter, grown, later))


def test_a_selector_that_was_added_while_the_job_waited_is_kept():
    template = merged(TEMPLATE, {"spec": {"nodeSelector": {"disk": "ssd"}}})

    copy = copy_for(*held("BatchJob", template=template), workload())

    assert copy["spec"]["template"] == template


@pytest.mark.parametrize(("admitted", "fewest"), [(4, 2), (3, 2), (2, None)])
def test_copy_and_mirror_are_no_larger_than_the_manager_admitted(admitted, fewest):
    adapter, job = held("BatchJob", parallelism=4, completions=4, completionMode="Indexed")
    job["metadata"]["annotations"] = {f"{K}/job-min-parallelism": "2"}
    partial = workload(admitted=admitted, minCount=2)

    copy = copy_for(adapter, job, partial)

    for [pod_set] in adapter.pod_sets(copy), admitted_pod_sets(partial):
        assert (pod_set["count"], pod_set.get("minCount")) == (admitted, fewest)
    assert copy["spec"]["completions"] == 4


def test_pods_that_were_reclaimed_do_not_shrink_the_next_copy():
    assert admitted_pod_sets(workload(admitted=1))[0]["count"] == 4


@pytest.mark.parametrize("name", dispatcher_adapters.__all__)
def test_what_either_kueue_or_the_worker_changes_is_no_edit(name):
    adapter, job, copy = running(name)
    copy = merged(copy, {"metadata": {"labels": {"a": "b"}}, "spec": {"activeDeadlineSeconds": 9}})
    for spec in adapter.pod_specs(copy):
        spec["containers"] = [{"name": "main", "image": "mirror.example/busybox"}]

    assert edits(adapter, job, copy) == (None, [])


@pytest.mark.parametrize("name", dispatcher_adapters.__all__)
def test_a_label_is_forwarded_and_an_unknown_field_is_reported(name):
    adapter, job, copy = running(name)
    labels = {"team": "a", f"{K}/priority-class": "high"}

    patch, left = edits(
        adapter, merged(job, {"metadata": {"labels": labels}, "spec": {"x": 1}}), copy
    )

    assert (patch["metadata"]["labels"], "spec" in patch, left) == (
        {"team": "a"},
        False,
        ["spec.x"],
    )


@pytest.mark.parametrize("name", ["BatchJob", "Pod", "RayJob", "TrainJob"])
def test_a_deadline_is_raised_taken_back_and_removed(name):
    adapter, job, copy = running(name, activeDeadlineSeconds=45)

    for seconds in 86400, 45, None:
        job = merged(job, {"spec": {"activeDeadlineSeconds": seconds}})

        assert spec_after(adapter, job, copy).get("activeDeadlineSeconds") == seconds
        copy = merged(copy, edits(adapter, job, copy)[0])


def test_a_training_jobs_run_policy_is_forwarded():
    adapter, job, copy = running("PyTorchJob")
    job["spec"]["runPolicy"]["backoffLimit"] = 0

    assert spec_after(adapter, job, copy)["runPolicy"] == {"suspend": False, "backoffLimit": 0}


def test_a_size_is_left_to_kueue():
    adapter, job, copy = running("BatchJob", parallelism=2)
    job["spec"]["parallelism"] = 3

    assert edits(adapter, job, copy) == (None, [])


@pytest.mark.parametrize("name", ["Pod", "StatefulSet", "LeaderWorkerSet"])
def test_a_new_image_leaves_the_workers_sidecar_alone(name):
    adapter, job, copy = running(name)
    sidecar = {"name": "proxy", "image": "proxy"}
    next(templates_in(copy))[1]["spec"]["containers"].insert(0, sidecar)
    next(templates_in(job))[1]["spec"]["containers"][0]["image"] = "new"

    [(_, template)] = templates_in({"spec": spec_after(adapter, job, copy)})

    assert template["spec"]["containers"] == [sidecar, {"name": "main", "image": "new"}]
    assert "remote" not in str(template)


def test_a_stateful_set_is_restarted_by_an_annotation_in_its_template():
    adapter, job, copy = running("StatefulSet")
    restart = {"annotations": {"kubectl.kubernetes.io/restartedAt": "now"}}
    job["spec"]["template"]["metadata"] = restart

    assert spec_after(adapter, job, copy)["template"] == TEMPLATE | {"metadata": restart}


def test_a_pods_own_gate_is_removed_from_its_copy_and_kueues_is_not():
    gates = [{"name": "acme.example/data"}, {"name": f"{K}/admission"}]
    adapter, job, copy = running("Pod", schedulingGates=gates)
    del job["spec"]["schedulingGates"][0]

    assert spec_after(adapter, job, copy)["schedulingGates"] == [{"name": f"{K}/topology"}]


def test_a_ray_groups_ceiling_is_forwarded_with_the_copys_own_template():
    adapter, job, copy = running("RayCluster")
    job["spec"]["workerGroupSpecs"][0]["maxReplicas"] = 9

    [group] = spec_after(adapter, job, copy)["workerGroupSpecs"]

    assert group == copy["spec"]["workerGroupSpecs"][0] | {"maxReplicas": 9}


def test_a_list_that_both_kueues_respell_is_no_edit():
    adapter, job, copy = running("RayCluster", **deepcopy(RAY_CLUSTER))
    for each in job, copy:
        each["spec"]["workerGroupSpecs"][0]["template"]["spec"]["containers"][0]["resources"] = {}

    assert edits(adapter, job, copy) == (None, [])


def test_a_declared_field_is_forwarded_only_when_it_is_edited():
    adapter = declared(forward=["spec.limits"])
    job = {"metadata": {}, "spec": {"limits": {"a": 1}, "size": 1}}
    copy = merged(copy_for(adapter, job, workload()), {"spec": {"limits": {"default": 5}}})
    assert edits(adapter, job, copy) == (None, [])

    patch, left = edits(adapter, {"metadata": {}, "spec": {"limits": {"a": 2}, "size": 2}}, copy)

    assert (patch["spec"], left) == ({"limits": {"a": 2}}, ["spec.size"])


@pytest.mark.parametrize("digests", [None, "not JSON", "[]"])
def test_a_copy_without_digests_is_not_disturbed_but_an_edit_is_reported(digests):
    adapter, job, copy = running("BatchJob", activeDeadlineSeconds=45)
    copy = merged(copy, {"metadata": {"annotations": {FIELD_DIGESTS: digests}}})
    job["spec"]["activeDeadlineSeconds"] = 86400

    for generation, left in (2, []), (3, ["spec.activeDeadlineSeconds"]):
        job["metadata"]["generation"] = generation
        assert edits(adapter, job, copy) == (None, left)


def test_a_huge_job_has_few_digests_and_never_loses_the_copys_own_labels():
    adapter, job = held("BatchJob")
    job["metadata"]["labels"] |= {f"label-{n}": "a" for n in range(2000)}
    copy = started(copy_for(adapter, job, workload()), "worker")
    job["metadata"]["labels"]["label-0"] = "b"

    assert len(copy["metadata"]["annotations"][FIELD_DIGESTS]) < 1000
    assert edits(adapter, job, copy) == (None, ["metadata.labels"])


def with_image(job, image):
    job = cloned(job)
    next(templates_in(job))[1]["spec"]["containers"][0]["image"] = image
    return job


def without_digests(copy):
    return merged(copy, {"metadata": {"annotations": {FIELD_DIGESTS: None}}})


@pytest.mark.parametrize(
    ("name", "unedited"), [("StatefulSet", 1), ("LeaderWorkerSet", 1), ("Pod", 2)]
)
def test_a_new_image_is_reported_if_the_copy_has_no_digests(name, unedited):
    adapter, job, copy = running(name)
    copy = without_digests(copy)

    def reported(job, generation):
        return edits(adapter, merged(job, {"metadata": {"generation": generation}}), copy)[1]

    [path] = reported(with_image(job, "new"), unedited + 1)
    assert path.endswith("spec.containers.main.image")
    assert reported(job, unedited + 1) == []
    assert reported(with_image(job, "rewritten-by-the-worker"), unedited) == []


@pytest.mark.parametrize(
    ("ours", "theirs", "is_reported"),
    [
        ("app:2", "app:1", True),
        ("app:2", "app:1@sha256:0", True),
        ("app@sha256:1", "app@sha256:0", True),
        ("app:1", "mirror.example:5000/library/app:1", False),
        ("app:1", "app:1@sha256:0", False),
        ("app:1", "app@sha256:0", False),
        ("app", "docker.io/library/app:latest", False),
    ],
)
def test_a_pod_without_a_generation_may_have_its_image_respelled(ours, theirs, is_reported):
    adapter, job, copy = running("Pod")

    _, left = edits(adapter, with_image(job, ours), with_image(without_digests(copy), theirs))

    assert bool(left) == is_reported


@pytest.mark.parametrize("fields", [(), dispatcher_adapters.BatchJob.forwarded_fields])
def test_an_edit_that_an_adapter_forwards_in_its_own_way_is_never_reported(fields):
    class Base(dispatcher_adapters.BatchJob):
        forwarded_fields = fields

    class InSeconds(Base):
        def edits_to_forward(self, job, copy):
            wanted = {"seconds": job["spec"]["minutes"] * 60}
            return None if wanted.items() <= copy["spec"].items() else {"spec": wanted}

    _, job, copy = running("BatchJob", minutes=1)
    job["spec"]["minutes"] = 2
    patch, left = edits(InSeconds(), job, copy)

    assert (patch, left) == ({"spec": {"seconds": 120}}, [])
    assert edits(InSeconds(), job, merged(copy, patch)) == (None, [])
    assert Base().edits_not_forwarded(job, copy) == ["spec.minutes"]


def test_only_the_tolerations_that_a_pods_owner_adds_are_forwarded():
    _, pod, copy = running("Pod")
    admitted = workload()
    admitted.pod_set_assignments[0]["flavors"] = {"cpu": "spot"}
    flavors = {ObjectKey("", "spot"): {"spec": {"tolerations": [{"key": "manager"}]}}}
    written = as_written(pod, admitted)

    def patch(flavors=flavors):
        return tolerations_to_forward(pod, written, copy, added_by_kueue(admitted, flavors))

    assert patch() is None
    for seconds in 60, 600:
        own = {"key": "unreachable", "tolerationSeconds": seconds}
        pod["spec"]["tolerations"] = [{"key": "manager"}, own]
        assert patch(flavors={}) is None

        copy = merged(copy, patch())

        assert (copy["spec"]["tolerations"], patch()) == ([{"key": "worker"}, own], None)


def test_fields_that_the_worker_dropped_are_named_at_any_depth():
    sent = {"spec": {"new": {"a": 1}, "groups": [{"name": "a"}, {"name": "b", "priority": 2}]}}
    stored = {"spec": {"groups": [{"name": "a"}, {"name": "b"}]}}

    assert dropped_fields(sent, stored) == ["spec.new", "spec.groups[1].priority"]


def test_what_defaults_and_webhooks_do_is_not_taken_for_that():
    sent = {"spec": {"off": False, "none": {}, "cpu": 0.5, "containers": [{"args": ["a"]}]}}
    stored = {"spec": {"added": 1, "cpu": "500m", "containers": [{}, {"args": ["a"]}]}}

    assert dropped_fields(sent, stored) == []
