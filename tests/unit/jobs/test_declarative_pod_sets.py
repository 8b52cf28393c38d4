"""Entries with `podSets`, and expressions."""

import pytest

from dispatcher import (
    AbsentOperator,
    BadJob,
    FieldValue,
    ManagedBy,
    Outcome,
    PodSetInfo,
    PodSetsAdapter,
    Resource,
)
from dispatcher.kueue.api import QUEUE_NAME
from tests.unit.jobs.test_declarative import declared

SPOT = {"key": "spot", "operator": "Exists"}


def queued(**keys):
    return declared(**{"podSets": "[]", "failedWhen": {"condition": "Failed"}, **keys})


def with_status(**status):
    return {"status": status}


def template(image):
    return {"spec": {"containers": [{"name": "main", "image": image}]}}


@pytest.mark.parametrize(
    ("keys", "hold"),
    [
        ({"managedBy": "spec.by", "nativeManager": "own"}, ManagedBy(("spec", "by"), "own")),
        ({"heldBy": "AbsentOperator"}, AbsentOperator()),
        ({"heldBy": {"field": "spec.paused", "value": True}}, FieldValue(("spec", "paused"), True)),
        (
            {"heldBy": {"field": r"metadata.labels.a\.b/id", "value": "1"}},
            FieldValue(("metadata", "labels", "a.b/id"), "1"),
        ),
    ],
)
def test_the_ways_to_hold(keys, hold):
    adapter = queued(**keys)

    assert isinstance(adapter, PodSetsAdapter)
    assert adapter.held_by == hold
    assert adapter.copy_of(adapter.held({"metadata": {"labels": {}}, "spec": {}})) == {
        "metadata": {"labels": {}},
        "spec": {},
    }


def test_the_owner_controls_the_field_that_suspends_a_new_copy():
    adapter = queued(
        suspend={"field": "spec.status", "value": "Pending"},
        forward=["spec.status"],
        podOwners=["steps.a.example"],
    )

    assert adapter.suspend == FieldValue(("spec", "status"), "Pending")
    assert adapter.copy_of({"spec": {"status": "Cancelled"}}) == {"spec": {"status": "Cancelled"}}
    assert adapter.pod_owners == (Resource("a.example", "", "", "steps"),)


def test_a_size_that_cannot_be_worked_out_is_the_jobs_fault():
    adapter = queued(podSets="job.spec.n > 9 ? fail('use at most 9') : [{'count': job.spec.n}]")

    assert adapter.pod_sets({"spec": {"n": 2}}) == [{"count": 2}]
    with pytest.raises(BadJob, match=r"^use at most 9$"):
        adapter.pod_sets({"spec": {"n": 10}})
    with pytest.raises(BadJob, match="podSets fails for this job: the job has no field 'n'"):
        adapter.pod_sets({"spec": {}})


def test_a_size_cannot_depend_on_the_status():
    assert queued(podSets="[has(job.status)]").pod_sets(with_status(phase="Running")) == [False]


def test_an_absent_field_is_no_fault_and_a_failure_is_reported():
    adapter = queued(
        succeededWhen={"cel": "job.status.done >= 3", "message": "status.note"},
        readyWhen={"cel": "job.status.done >= 1"},
    )
    odd = with_status(done="many")

    assert adapter.outcome(with_status(done=3, note="all")) == Outcome(True, "all")
    assert adapter.pods_ready(with_status(done=1))
    for job in {}, with_status(), with_status(done=0), odd:
        assert (adapter.outcome(job), adapter.pods_ready(job)) == (None, False)
        assert bool(adapter.why_status_unreadable(job)) == (job is odd)
    assert adapter.why_status_unreadable(odd).startswith("the adapter's readyWhen fails for this")


def test_a_condition_may_have_another_status():
    adapter = queued(
        activeWhen={"condition": "Succeeded", "status": "Unknown"},
        failedWhen={"condition": "Succeeded", "status": False},
    )
    running, failed = (
        with_status(conditions=[{"type": "Succeeded", "status": each, "message": "why"}])
        for each in ("Unknown", "False")
    )

    assert (adapter.outcome(running), adapter.outcome(failed)) == (None, Outcome(False, "why"))
    assert adapter.status_without_copy(running) == {"conditions": []}


@pytest.mark.parametrize(
    ("status", "without_copy"),
    [
        ({}, {}),
        ({"pods": 0, "note": "idle"}, {"pods": 0, "note": "idle"}),
        ({"pods": 2, "note": "busy"}, {"pods": 0, "note": "busy"}),
        ({"pods": "odd", "note": "unreadable"}, {"pods": 0, "note": "unreadable"}),
        ({"pods": 2, "stopping": 1}, {"pods": 0}),  # it would still show activity
        ({"pods": 2, "done": 1}, {"pods": 0}),  # it would show an end
        ({"pods": 0, "done": 1}, {"pods": 0, "done": 1}),  # it has ended
    ],
)
def test_after_an_eviction_a_status_shows_neither_activity_nor_an_end(status, without_copy):
    adapter = queued(
        activeWhen={"cel": "job.status.pods > 0 || job.status.stopping > 0"},
        succeededWhen={"cel": "job.status.pods == 0 && job.status.done > 0"},
        statusWithoutCopy={"status.pods": 0},
    )

    assert adapter.status_without_copy({"status": status}) == without_copy
    assert adapter.status_without_copy({"status": without_copy}) == without_copy


def test_fields_of_the_copy_are_computed_from_the_job():
    adapter = queued(
        drop=["spec.pool"], set={"spec.driver.pool": "job.spec.pool", "spec.ttl": "null"}
    )
    job, lacking = {"spec": {"pool": "a", "ttl": 1}}, {"spec": {}}

    assert adapter.copy_of(job) == {"spec": {"driver": {"pool": "a"}}}
    assert adapter.why_not_dispatchable(job) is None
    assert adapter.copy_of(lacking) == lacking
    assert "set fails for this job" in adapter.why_not_dispatchable(lacking)


@pytest.mark.parametrize(("timeout", "seconds"), [("1h", 3600), ("0s", None), ("soon", None)])
def test_a_time_limit_may_be_computed(timeout, seconds):
    adapter = queued(timeLimit={"cel": "duration(job.spec.timeout).getSeconds()"})

    assert adapter.time_limit({"spec": {"timeout": timeout}}) == seconds


def test_pod_fields_take_what_the_flavors_need():
    fields = {
        "nodeSelector": ["spec.nodes", "spec.steps.*.nodes"],
        "tolerations": ["spec.tolerations"],
        "labels": ["metadata.labels", "spec.labels"],
    }
    adapter = queued(podFields=[{"podSet": "a", **fields}, {"annotations": ["spec.notes"]}])
    steps = [{}, {"nodes": {"pool": "gpu"}}, {"nodes": {"zone": "1"}}]
    copy = {"metadata": {"labels": {QUEUE_NAME: "q"}}}
    copy["spec"] = {"steps": steps, "labels": {QUEUE_NAME: "q"}, "tolerations": [SPOT]}
    infos = {
        "a": PodSetInfo({"pool": "cpu"}, [SPOT, {"key": "b"}], {"set": "a"}),
        "b": PodSetInfo({"other": "b"}, annotations={"note": "b"}),
    }

    assert adapter.with_pod_set_infos(copy, infos) == {
        "metadata": {"labels": {QUEUE_NAME: "q", "set": "a"}},
        "spec": {
            "nodes": {"pool": "cpu"},
            "steps": [{}, {"nodes": {"pool": "gpu"}}, {"nodes": {"zone": "1", "pool": "cpu"}}],
            "tolerations": [SPOT, {"key": "b"}],
            "labels": {"set": "a"},
            "notes": {"note": "b"},
        },
    }


@pytest.mark.parametrize("order", [["a", "roles"], ["roles", "a"]])
def test_templates_find_their_pod_sets_in_whatever_order_those_come(order):
    by_key = queued(podSets="job.spec.roles.map(k, {'name': k, 'template': job.spec.roles[k]})")
    by_name = queued(podSets="job.spec.roles.map(r, {'name': r.name, 'template': r.template})")
    infos = {name: PodSetInfo({"pool": name}) for name in order}
    keyed = {"spec": {"roles": {"a": template("same"), "Roles": template("same")}}}
    listed = {"spec": {"roles": [{"name": n, "template": template(n)} for n in ("a", "roles")]}}

    for templates in (
        by_key.with_pod_set_infos(keyed, infos)["spec"]["roles"].values(),
        [each["template"] for each in by_name.with_pod_set_infos(listed, infos)["spec"]["roles"]],
    ):
        assert [each["spec"]["nodeSelector"]["pool"] for each in templates] == ["a", "roles"]
