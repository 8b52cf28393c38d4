import pytest

from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.mirroring import Stamp, copy_of, mirror_of, workload_of_copy
from dispatcher.kueue.workload import Workload

OWNER = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "job-uid", "controller": True}
LOCAL_METADATA = {"resourceVersion": "5", "finalizers": ["f"], "ownerReferences": [OWNER]}
STAMP = {
    "multicluster-dispatcher.dev/cluster": "a",
    "multicluster-dispatcher.dev/job-uid": "job-uid",
    "multicluster-dispatcher.dev/workload-uid": "workload-uid",
    "multicluster-dispatcher.dev/attempt": "3",
}


def workload(name="w", **metadata):
    return Workload(
        {
            "metadata": {
                "namespace": "ns",
                "name": name,
                "uid": "workload-uid",
                "labels": {api.JOB_UID: "job-uid", "team": "a"},
                **LOCAL_METADATA,
                **metadata,
            },
            "spec": {"queueName": "q", "preemptionGates": [{"name": "g"}], "unknown": 1},
            "status": {"schedulingStats": {"evictions": [{"count": 1}, {"count": 2}]}},
        }
    )


def job(**metadata):
    return {
        "kind": "Job",
        "metadata": {
            "namespace": "ns",
            "name": "j",
            "uid": "job-uid",
            **LOCAL_METADATA,
            **metadata,
        },
        "spec": {"size": 2},
        "status": {"active": 2},
    }


def test_a_mirror_has_the_spec_our_origin_and_a_stamp_and_nothing_that_ties_it_to_the_manager():
    mirror = mirror_of(workload(), "a", "acme")

    assert mirror["metadata"] == {
        "namespace": "ns",
        "name": "w",
        "labels": {"team": "a", api.ORIGIN: "acme"},
        "annotations": STAMP,
    }
    assert mirror["spec"] == {"queueName": "q", "unknown": 1}
    assert Stamp.on(mirror) == Stamp("a", "job-uid", "workload-uid", "3")


def test_a_copy_keeps_no_owner_finalizer_or_status():
    assert copy_of(job(), "job-uid", workload(), "a", "acme") == {
        "kind": "Job",
        "metadata": {
            "namespace": "ns",
            "name": "j",
            "labels": {api.ORIGIN: "acme", api.PREBUILT_WORKLOAD: "w"},
            "annotations": STAMP,
        },
        "spec": {"size": 2},
    }


def test_a_job_cannot_forge_its_copys_origin_stamp_or_workload():
    forged = job(
        labels={api.ORIGIN: "theirs"},
        annotations={**dict.fromkeys(STAMP, "forged"), api.PREBUILT_WORKLOAD: "victim"},
    )

    assert copy_of(forged, "job-uid", workload(), "a", "acme") == copy_of(
        job(), "job-uid", workload(), "a", "acme"
    )


@pytest.mark.parametrize(("length", "place"), [(63, "labels"), (64, "annotations")])
def test_a_workload_name_too_long_for_a_label_goes_in_an_annotation(length, place):
    copy = copy_of(job(), "job-uid", workload("w" * length), "a", "acme")

    assert [
        p for p in ("labels", "annotations") if api.PREBUILT_WORKLOAD in copy["metadata"][p]
    ] == [place]
    assert workload_of_copy(copy) == ObjectKey("ns", "w" * length)


def test_what_an_operator_makes_from_a_copy_is_no_copy():
    assert workload_of_copy(job(labels={api.PREBUILT_WORKLOAD: "w"})) is None


def test_an_annotation_chooses_among_owners_but_cannot_add_one():
    owners = [OWNER, {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "set", "uid": "u"}]

    def owner_given(name):
        annotations = {api.JOB_OWNER_NAME: name, api.JOB_OWNER_KIND: "apps/v1, Kind=StatefulSet"}
        owner = workload(ownerReferences=owners, annotations=annotations).owner
        return owner and owner.name

    assert [owner_given(name) for name in ("set", "j", "unrelated")] == ["set", None, None]


def test_a_pod_set_that_was_admitted_with_no_pods_asks_for_none():
    pod_set = {"name": "workers", "count": 9, "minCount": 0}
    admission = {"podSetAssignments": [{"name": "workers", "count": 0}]}
    metadata = {"namespace": "team", "name": "a", "uid": "a"}
    found = {
        "metadata": metadata,
        "spec": {"podSets": [pod_set]},
        "status": {"admission": admission},
    }

    assert mirror_of(Workload(found), "a", "ours")["spec"]["podSets"] == [
        {"name": "workers", "count": 0}
    ]
