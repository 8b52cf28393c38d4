from copy import deepcopy

import pytest

from dispatcher import Outcome
from dispatcher_adapters import BatchJob

adapter = BatchJob()

EARLY, LATE = "2020-01-01T00:00:00Z", "2020-01-01T00:05:00Z"


def job(suspend=False, **status):
    return {
        "metadata": {"creationTimestamp": EARLY},
        "spec": {"suspend": suspend},
        "status": status,
    }


def condition(kind):
    return {"type": kind, "status": "True", "message": f"is {kind}", "lastTransitionTime": LATE}


def test_a_copy_is_suspended_and_free_of_what_the_manager_generated():
    generated = {"batch.kubernetes.io/controller-uid": "u", "controller-uid": "u", "job-name": "j"}
    original = {
        "metadata": {"labels": {**generated, "team": "a"}},
        "spec": {
            "managedBy": "kueue.x-k8s.io/multikueue",
            "suspend": False,
            "ttlSecondsAfterFinished": 0,
            "selector": {"matchLabels": generated},
            "template": {"metadata": {"labels": {**generated, "app": "x"}}},
        },
    }
    before = deepcopy(original)

    assert adapter.copy_of(original) == {
        "metadata": {"labels": {"team": "a"}},
        "spec": {"suspend": True, "template": {"metadata": {"labels": {"app": "x"}}}},
    }
    assert original == before


def test_a_suspended_job_gets_no_start_time_and_stays_marked_suspended():
    status = adapter.status_from(job(suspend=True), job(active=1, startTime=EARLY))

    assert [(c["type"], c["status"]) for c in status.pop("conditions")] == [("Suspended", "True")]
    assert status == {}


def test_a_suspended_job_gets_the_final_status():
    reached = [condition("SuccessCriteriaMet"), condition("Complete")]
    final = job(succeeded=1, startTime=EARLY, completionTime=LATE, conditions=reached)

    assert (
        adapter.status_from(job(suspend=True, conditions=[condition("Suspended")]), final)
        == final["status"]
    )


def test_counters_never_fall_and_the_start_time_never_moves():
    ours, theirs = (
        job(succeeded=2, failed=1, startTime=EARLY),
        job(active=3, failed=2, startTime=LATE),
    )

    assert adapter.status_from(ours, theirs) == {
        "active": 3,
        "succeeded": 2,
        "failed": 2,
        "startTime": EARLY,
    }


def test_a_worker_whose_clock_is_behind_cannot_end_a_job_before_it_began():
    copy = job(startTime=EARLY, completionTime=EARLY, conditions=[condition("Complete")])

    status = adapter.status_from(job(startTime=LATE), copy)

    assert status["completionTime"] == LATE


def test_without_its_copy_a_job_keeps_its_counts_and_shows_no_activity():
    running = job(
        active=2, ready=2, terminating=1, succeeded=1, uncountedTerminatedPods={"failed": ["u"]}
    )

    assert adapter.status_without_copy(running) == {"succeeded": 1}


@pytest.mark.parametrize(
    "status", [{}, {"ready": 0}, {"ready": 0, "conditions": [condition("Failed")]}]
)
def test_an_idle_or_final_status_comes_back_unchanged(status):
    assert adapter.status_without_copy(job(**status)) == status


@pytest.mark.parametrize(
    ("verdict", "succeeded"), [("SuccessCriteriaMet", True), ("FailureTarget", False)]
)
def test_a_job_whose_fate_is_sealed_ends_when_its_copy_goes(verdict, succeeded):
    sealed = job(terminating=1, conditions=[condition(verdict)])
    assert adapter.outcome(sealed) is None

    status = adapter.status_without_copy(sealed)

    assert adapter.outcome(job(**status)) == Outcome(succeeded, f"is {verdict}")
    assert status["startTime"] == LATE
    assert ("completionTime" in status) == succeeded


def test_finished_indexes_are_not_taken_back_before_a_new_copy_has_as_many():
    ours = job(completedIndexes="0-2", failedIndexes="7")

    def indexes_given(**theirs):
        status = adapter.status_from(ours, job(active=1, **theirs))
        return status.get("completedIndexes"), status.get("failedIndexes")

    assert indexes_given() == indexes_given(completedIndexes="1,3-4") == ("0-2", "7")
    assert indexes_given(completedIndexes="1,3-5") == ("1,3-5", None)
    assert indexes_given(conditions=[condition("FailureTarget")]) == ("0-2", "7")
    assert indexes_given(conditions=[condition("Failed")]) == (None, None)


@pytest.mark.parametrize(
    ("ready", "succeeded", "shown"), [(1, 0, (2, 1)), (2, 0, (5, 5)), (1, 1, (5, 4))]
)
def test_a_copy_that_was_admitted_in_part_counts_in_full_once_it_is_ready(ready, succeeded, shown):
    ours, theirs = job(), job(active=2, ready=ready, succeeded=succeeded)
    ours["spec"]["parallelism"], theirs["spec"]["parallelism"] = 5, 2
    theirs["metadata"]["annotations"] = {"kueue.x-k8s.io/job-min-parallelism": "2"}

    status = adapter.status_from(ours, theirs)

    assert (status["active"], status["ready"]) == shown


def test_a_copy_is_resized_by_the_pods_that_kueue_counts():
    def patch_for(count, **spec):
        return adapter.resize({"spec": spec}, {"spec": spec}, {"main": count})

    assert patch_for(2, parallelism=5) == {"spec": {"parallelism": 2}}
    assert patch_for(2, parallelism=5, completions=2) is None
    assert patch_for(5, parallelism=2, completions=2, completionMode="Indexed") == {
        "spec": {"parallelism": 5, "completions": 5}
    }
    assert patch_for(5, parallelism=2, completions=9, completionMode="Indexed") == {
        "spec": {"parallelism": 5}
    }


def test_a_copy_that_completes_before_it_could_grow_does_not_complete_the_job():
    ours, theirs = job(), job(succeeded=3, completionTime=LATE, conditions=[condition("Complete")])
    ours["spec"]["completions"], theirs["spec"]["completions"] = 5, 3

    status = adapter.status_from(ours, theirs)

    outcome = adapter.outcome(job(**status))
    assert not outcome.succeeded
    assert "3 of 5 indexes" in outcome.message
    assert "completionTime" not in status
