"""Which jobs are stuck, and which of those must stay."""

from dataclasses import replace

import pytest

from dispatcher.controllers.descheduler import MoveOutcome, MoveReport
from dispatcher.controllers.descheduler.rules import (
    sign_in_status,
    why_it_stays,
    why_its_pods_keep_it,
)
from dispatcher.controllers.workload.decision.state import ManagerJob
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Shape, Workload
from dispatcher_adapters import Pod
from tests.support.kinds import KINDS
from tests.unit.controllers.descheduler.objects import (
    CAUSE,
    COPY,
    observed,
    pod,
    stuck,
    unschedulable,
)
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s


def test_only_pods_past_the_threshold_count_and_the_first_is_quoted():
    pods = [unschedulable(since=299), unschedulable(since=60), unschedulable(since=301), pod()]

    assert MoveReport(stuck(pods=pods), MoveOutcome.MOVED, "b").message == (
        'Dispatching again: on "a", 2 Pods have been unschedulable for 9 min, and "b" has room. '
        f"The scheduler says: {CAUSE}"
    )


@pytest.mark.parametrize(
    "waiting",
    [
        pod(),
        unschedulable(since=301),
        unschedulable(reason="SchedulingGated"),
        unschedulable(nominatedNodeName="node1"),
        o.with_metadata(unschedulable(), deletionTimestamp=o.LONG_AGO),
    ],
)
def test_a_pod_that_waits_for_another_reason_is_not_stuck(waiting):
    assert stuck(pods=[waiting]) is None


UNSETTLED = {
    "not committed": observed(s.CLAIMED),
    "handed back": observed(o.with_check(s.COMMITTED, "Retry")),
    "evicted": observed(o.evicted(s.COMMITTED)),
    "finished": observed(o.finished(s.COMMITTED)),
    "another's": observed(o.with_claim(s.COMMITTED, replace(s.CLAIM, origin="theirs"))),
    "bad claim": observed(o.with_condition(s.COMMITTED, names.CLAIMED, message="?")),
    "preempted there": observed(mirror=o.evicted(s.ADOPTED)),
    "ended there": observed(copy=s.FINISHED_COPY),
    "out of reach": observed(remotes={"a": s.on("a", s.ADOPTED, COPY, silent_for=1)}),
}


@pytest.mark.parametrize("case", UNSETTLED)
def test_a_job_that_is_not_settled_on_its_worker_is_left_to_the_workload_controller(case):
    assert stuck(UNSETTLED[case]) is None


def annotated(value):
    return observed(job=o.with_metadata(s.RUNNING_JOB, annotations={names.DESCHEDULE: value}))


def as_pod(owner=None, *, shape=Shape.SINGLE):
    owners = [{"kind": owner, "uid": "owner", "controller": True}] if owner else []
    job = ManagerJob(Pod(), (o.with_metadata(pod(), ownerReferences=owners),), shape)
    return replace(stuck(), placed=replace(stuck().placed, job=job))


SLICE = o.with_metadata(s.RESERVED, annotations={api.ELASTIC_JOB: "true"})
RECOVERING = o.with_condition(s.ADOPTED, "PodsReady", False, "WaitForRecovery")
STAYING = {
    "annotated": stuck(annotated("false")),
    "'Flase'": stuck(annotated("Flase")),
    "Pods of a group": as_pod("ReplicaSet", shape=Shape.POD_GROUP),
    "deletes a Pod": as_pod(),
    "only a Deployment": as_pod("Workflow"),
    "resized": stuck(observed(siblings=[Workload(SLICE)])),
    "succeeded": stuck(observed(copy=o.with_status(COPY, succeeded=1))),
    "completedIndexes": stuck(observed(job=o.with_status(s.RUNNING_JOB, completedIndexes="0"))),
    "PodsReady": stuck(observed(mirror=RECOVERING)),
    "reclaimable": stuck(observed(mirror=o.with_status(s.ADOPTED, reclaimablePods=[{"count": 1}]))),
}


@pytest.mark.parametrize("words", STAYING)
def test_a_job_stays_for_a_cause_that_is_named(words):
    assert words in why_it_stays(STAYING[words], ())


def test_any_other_job_may_go_but_only_once_from_each_worker():
    grown = stuck(observed(siblings=[Workload(o.finished(SLICE, api.SLICE_REPLACED))]))

    for each in stuck(), stuck(annotated("true")), as_pod("ReplicaSet"), grown:
        assert why_it_stays(each, ["b"]) is None
        assert "once already" in why_it_stays(each, ["a"])


@pytest.mark.parametrize(
    "status",
    [
        *({"phase": phase} for phase in ("Running", "Succeeded", "Failed", "Unknown")),
        {"initContainerStatuses": [{"name": "c", "state": {"running": {}}}]},
        {
            "initContainerStatuses": [
                {"name": "c", "state": {"waiting": {}}, "lastState": {"terminated": {}}}
            ]
        },
        {"containerStatuses": [{"name": "c", "state": {"waiting": {}}, "restartCount": 1}]},
    ],
)
def test_one_pod_that_has_started_keeps_the_job(status):
    assert "have run" in why_its_pods_keep_it(stuck(pods=[unschedulable(), pod(**status)]))


def test_a_pod_that_only_has_a_node_does_not():
    pulling = pod(
        containerStatuses=[
            {"name": "c", "state": {"waiting": {}}, "lastState": {}, "restartCount": 0}
        ]
    )

    assert why_its_pods_keep_it(stuck(pods=[unschedulable(), pulling])) is None


def test_pods_that_may_replace_some_that_ran_keep_the_job():
    late = unschedulable(made=200, since=200)

    assert "younger" in why_its_pods_keep_it(stuck(pods=[late]))
    assert why_its_pods_keep_it(stuck(pods=[late, unschedulable()])) is None


def test_an_owner_that_is_hidden_matters_only_if_pods_are_missing():
    seen = observed(o.with_spec(s.COMMITTED, podSets=[{"name": "main", "count": 2}]))
    pods = [unschedulable(), unschedulable()]

    assert "Workflow" in why_its_pods_keep_it(stuck(seen, pods[:1], hidden=["Workflow"]))
    assert why_its_pods_keep_it(stuck(seen, pods, hidden=["Workflow"])) is None


def holding(*kinds):
    return {"conditions": [{"type": kind, "status": "True"} for kind in kinds]}


@pytest.mark.parametrize(
    "status",
    [
        {"active": 2, "ready": 0, "terminating": 0, "uncountedTerminatedPods": {}},
        {"active": 1, "startTime": o.LONG_AGO, "completedIndexes": "", "failedIndexes": ""},
        {"restarts": 0, "replicatedJobsStatus": [{"name": "ready", "active": 1, "ready": 0}]},
        holding("StartupPolicyInProgress", "Progressing", "Created"),
        {"conditions": [{"type": "Running", "status": "False"}], "replicaStatuses": {"Worker": {}}},
        {"jobDeploymentStatus": "Initializing", "failed": 0, "rayClusterStatus": {"head": {}}},
        {"phase": "Running", **holding("QuotaReserved", "ResourcesDeployed")},
        {"replicas": 3, "currentReplicas": 3, "availableReplicas": 0, "unavailableReplicas": 3},
        {"state": {"phase": "Pending"}, "minAvailable": 3, "pending": 3},
        {"phase": "Running", "progress": "0/1"},
        {"pipelineSpec": {"tasks": [{"retries": 2}]}},
        {"provenance": {"featureFlags": {"runningInEnvWithInjectedSidecars": True}}},
        {"conditions": "of no usual shape", "type": 1, "status": "True"},
    ],
)
def test_a_status_that_only_waits_is_no_sign_of_progress(status):
    assert sign_in_status({"status": status}) is None


@pytest.mark.parametrize(
    "status",
    [
        {"uncountedTerminatedPods": {"succeeded": ["uid"]}},
        {"restarts": 1},
        {"jobsStatus": [{"active": 1}, {"succeeded": 1}]},
        {"trainerStatus": {"progressPercentage": 3}},
        {"replicaStatuses": {"Worker": {"failed": 1}}},
        {"rayClusterStatus": holding("RayClusterProvisioned")},
        {"stateTransitionTimes": {"ready": o.LONG_AGO}},
        {"resettingCount": 1},
        {"frames_done": 12},
        {"phase": "Running", "progress": "10/20"},
        {"minAvailable": 3, "running": 1},
        holding("Restarting"),
        KINDS["leaderworkerset"].statuses["running"],
        KINDS["pytorchjob"].statuses["running"],
    ],
)
def test_a_status_tells_of_work_whose_pods_may_be_gone(status):
    assert sign_in_status({"status": status})
