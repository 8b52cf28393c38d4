from dataclasses import replace

import pytest

from dispatcher.controllers.queueing.decision import (
    CreateWorkload,
    DeleteWorkload,
    NotQueued,
    PatchWorkload,
    QueueingState,
    decide,
)
from dispatcher.fleet.routes import QueueKind, QueueTarget
from dispatcher.jobs.holds import AbsentOperator
from dispatcher.kube.meta import condition_of, merged, unix_time
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.new_workload import PriorityClasses
from dispatcher.kueue.workload import Workload
from tests.support.workflows import Flow
from tests.unit.controllers.queueing.kind import (
    BAKE,
    CLASSES,
    DONE,
    RUNNING,
    Bake,
    labelled,
    workload_of,
)
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision.states import CLAIM

OURS = QueueTarget(QueueKind.OURS)
LOCAL = QueueTarget(QueueKind.LOCAL, problem="it is not dispatched")
WAITING = workload_of(BAKE)
RESERVED = o.reserved(WAITING)
ADMITTED = o.admitted(o.with_claim(RESERVED, CLAIM))
STARTED = o.with_condition(ADMITTED, api.PODS_READY)
LARGER = o.with_spec(BAKE, loaves=3)
MOVED = labelled(BAKE, {api.QUEUE_NAME: "other"})


def decided(job=BAKE, workload=None, **more):
    view = workload and Workload(workload)
    observed = QueueingState(Bake(), job, True, view, OURS, False, CLASSES, unix_time=0)
    return decide(replace(observed, **more))


def patched(job, workload):
    step = decided(job, workload)
    assert isinstance(step, PatchWorkload)
    after = merged(workload, step.patch)
    assert decided(job, after) is None
    return Workload(after)


def of_class(name):
    return labelled(BAKE, {api.PRIORITY_CLASS: name})


def with_pod_class(job, name):
    return merged(job, {"spec": {"template": {"spec": {"priorityClassName": name}}}})


def test_a_new_job_gets_a_workload_that_it_controls():
    annotations = {"provreq.kueue.x-k8s.io/ttl": "5", "example.com/note": "private"}
    job = o.with_metadata(labelled(BAKE, {api.MAX_EXECUTION_TIME: "90"}), annotations=annotations)

    workload = Workload(decided(job).workload)

    assert workload.counts == {"main": 2}
    assert (workload.spec["queueName"], workload.spec["maximumExecutionTimeSeconds"]) == (
        "queue",
        90,
    )
    metadata = workload.json["metadata"]
    assert metadata["labels"] == {api.JOB_UID: "job"}
    assert [(each["uid"], each["controller"]) for each in metadata["ownerReferences"]] == [
        ("job", True)
    ]
    assert metadata["annotations"].keys() == {"provreq.kueue.x-k8s.io/ttl", names.POD_SETS_DIGEST}


@pytest.mark.parametrize("name", ["a" * 253, "a" * 51 + ".b"])
def test_a_workloads_name_is_valid_and_fits_a_label(name):
    made = Workload(decided(o.with_metadata(BAKE, name=name)).workload).key.name

    assert len(made) <= 63
    assert ".-" not in made


def test_a_job_that_requests_nothing_still_gets_a_flavor():
    job = o.with_spec(BAKE, template={"spec": {"containers": [{"name": "oven"}]}})
    queue = {"spec": {"resourceGroups": [{"coveredResources": ["cpu"], "flavors": []}]}}

    [pod_set] = decided(job, queue=QueueTarget(QueueKind.OURS, queue)).workload["spec"]["podSets"]

    assert pod_set["template"]["spec"]["overhead"] == {"cpu": "0"}


@pytest.mark.parametrize(
    ("job", "priority"),
    [
        (BAKE, 5),
        (with_pod_class(BAKE, "system"), 1000),
        (with_pod_class(of_class("high"), "system"), 9),
    ],
)
def test_priority_is_the_labels_then_the_pods_then_the_default(job, priority):
    usual = {"metadata": {"name": "usual"}, "value": 5, "globalDefault": True}
    classes = PriorityClasses(
        CLASSES.of_workloads, CLASSES.of_pods | {ObjectKey("", "usual"): usual}
    )

    assert decided(job, priority_classes=classes).workload["spec"]["priority"] == priority


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (of_class("absent"), "WorkloadPriorityClass absent does not exist"),
        (with_pod_class(BAKE, "absent"), "PriorityClass absent does not exist"),
        (labelled(BAKE, {api.MAX_EXECUTION_TIME: "1h"}), "must be a number of seconds"),
        (o.with_spec(BAKE, loaves=-1), "must be 0 or more"),
    ],
)
def test_a_job_at_fault_is_told_why(job, cause):
    assert cause in decided(job).cause


@pytest.mark.parametrize(
    "job",
    [
        BAKE | {"status": DONE},
        BAKE | {"status": RUNNING},
        o.with_metadata(BAKE, deletionTimestamp=o.LONG_AGO),
    ],
)
def test_a_job_that_ended_may_still_run_or_is_going_gets_no_workload(job):
    assert decided(job) is None


def test_only_a_held_job_is_told_that_its_queue_is_not_dispatched():
    assert decided(queue=LOCAL) == NotQueued("it is not dispatched")
    assert decided(queue=LOCAL, is_held=False) is None
    assert decided(queue=QueueTarget(QueueKind.ANOTHERS)) is None


def test_a_job_that_the_manager_runs_gets_a_workload_by_which_to_reject_it():
    assert isinstance(decided(BAKE | {"status": RUNNING}, is_held=False), CreateWorkload)


def test_the_workloads_of_others_are_left_alone():
    assert decided(LARGER, WAITING, is_anothers=True) is None
    assert "another controller" in decided(LARGER, o.with_metadata(WAITING, annotations={})).cause


def test_edits_change_a_workload_without_quota_in_place():
    assert patched(LARGER, WAITING).counts == {"main": 3}
    assert patched(MOVED, WAITING).spec["queueName"] == "other"
    assert patched(of_class("high"), WAITING).spec["priority"] == 9
    assert "priorityClassRef" not in patched(BAKE, workload_of(of_class("high"))).spec
    assert not patched(LARGER, o.with_spec(WAITING, active=False)).is_active


def test_an_admission_gate_is_lifted_with_the_jobs():
    gated = workload_of(o.with_metadata(BAKE, annotations={api.ADMISSION_GATED_BY: "a.example/b"}))

    assert api.ADMISSION_GATED_BY not in patched(BAKE, gated).json["metadata"]["annotations"]


def test_an_admission_gate_that_is_added_later_is_not_passed_on_since_kueue_refuses_it():
    def gated(gates):
        return o.with_metadata(BAKE, annotations={api.ADMISSION_GATED_BY: gates})

    assert decided(gated("a.example/b"), WAITING) is None
    swapped = patched(
        gated("a.example/c, a.example/d"), workload_of(gated("a.example/b,a.example/c"))
    )
    assert swapped.json["metadata"]["annotations"][api.ADMISSION_GATED_BY] == "a.example/c"


@pytest.mark.parametrize("job", [LARGER, MOVED])
def test_edits_replace_a_workload_that_has_quota_unless_it_was_claimed_or_deactivated(job):
    assert decided(job, RESERVED) == DeleteWorkload(RESERVED)
    assert decided(job, o.with_claim(RESERVED, CLAIM)) is None
    assert decided(job, STARTED) is None
    assert decided(job, o.with_spec(RESERVED, active=False)) is None


@pytest.mark.parametrize(
    "job", [with_pod_class(BAKE, "absent"), labelled(LARGER, {api.MAX_EXECUTION_TIME: "1h"})]
)
def test_a_resized_job_gives_its_quota_back_even_if_it_can_have_no_new_workload(job):
    assert decided(job, RESERVED) == DeleteWorkload(RESERVED)


def test_a_job_that_leaves_our_queues_loses_its_workload():
    assert decided(MOVED, WAITING, queue=LOCAL) == DeleteWorkload(WAITING)
    assert decided(BAKE, WAITING, queue=QueueTarget(QueueKind.MISSING)) is None


def test_an_evicted_job_that_leaves_our_queues_keeps_its_claim_until_its_copy_is_gone():
    claimed = o.with_claim(WAITING, CLAIM)
    released = o.with_claim(WAITING, replace(CLAIM, stands=False))

    assert decided(MOVED, claimed, queue=LOCAL) is None
    assert decided(MOVED, released, queue=LOCAL) == DeleteWorkload(released)


def test_with_quota_one_priority_class_can_only_be_swapped_for_another():
    low = o.reserved(workload_of(of_class("low")))

    assert patched(of_class("high"), low).spec["priority"] == 9
    assert decided(BAKE, low) is None
    assert decided(of_class("high"), RESERVED) is None


def test_pods_are_ready_from_the_start_of_an_attempt_to_its_eviction():
    class Slow(Bake):
        def pods_ready(self, job):
            return False

    assert condition_of(decided(BAKE, ADMITTED).body, api.PODS_READY)["status"] == "True"
    assert decided(BAKE, ADMITTED, adapter=Slow()) is None
    assert decided(BAKE, STARTED, adapter=Slow()) is None
    reset = condition_of(decided(BAKE, o.evicted(STARTED)).body, api.PODS_READY)
    assert (reset["status"], reset["reason"]) == ("False", "WaitForStart")


@pytest.mark.parametrize(
    ("reason", "is_requeued"), [("Preempted", "True"), ("Deactivated", "False")]
)
def test_an_evicted_job_gives_its_quota_back_once_it_shows_no_activity(reason, is_requeued):
    evicted = o.with_condition(o.evicted(ADMITTED), "Evicted", reason=reason)
    evicted = o.with_status(evicted, accumulatedPastExecutionTimeSeconds=7)
    admitted_at = unix_time(condition_of(evicted, "Admitted")["lastTransitionTime"])
    assert decided(BAKE | {"status": RUNNING}, evicted) is None

    status = decided(BAKE, evicted, unix_time=admitted_at + 60).body["status"]

    assert {each["type"]: each["status"] for each in status["conditions"]} == {
        "Requeued": is_requeued,
        "QuotaReserved": "False",
        "Admitted": "False",
    }
    assert status["accumulatedPastExecutionTimeSeconds"] == 67


def test_a_job_that_ends_without_a_claim_has_its_workload_finished():
    assert (
        condition_of(decided(BAKE | {"status": DONE}, WAITING).body, "Finished")["message"]
        == "baked"
    )
    assert decided(BAKE | {"status": DONE}, STARTED) is None


def test_a_job_without_a_queue_is_told_only_if_no_operator_here_would_run_it():
    without_operator, no_queue = Bake(), QueueTarget(QueueKind.NONE)
    without_operator.held_by = AbsentOperator()

    assert api.QUEUE_NAME in decided(adapter=without_operator, queue=no_queue).cause
    assert decided(adapter=Flow(), queue=no_queue) is None
