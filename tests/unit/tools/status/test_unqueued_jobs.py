"""What is said of a job whose Workload the dispatcher has not made."""

import pytest

from dispatcher import AbsentOperator
from dispatcher.kube.meta import merged
from dispatcher.tools.status.heartbeats import DispatcherState, DispatcherStatus
from dispatcher.tools.status.unqueued_jobs import UnqueuedJob
from tests.support.workflows import PAUSED, Flow, flow

RUNS, DOWN = map(DispatcherStatus, (DispatcherState.RUNNING, DispatcherState.DOWN))
NO_OPERATOR = Flow(AbsentOperator())
EVENTS = [
    {"eventTime": "2020-01-01T00:00:09.000000Z", "note": "PriorityClass high does not exist"},
    {"eventTime": "2020-01-01T00:00:01.000000Z", "note": "LocalQueue fleet does not exist"},
]


def unqueued(job, adapter=NO_OPERATOR):
    stored = merged(job, {"metadata": {"uid": "u", "creationTimestamp": "2020-01-01T00:00:00Z"}})
    return UnqueuedJob.of(stored, adapter)


@pytest.mark.parametrize(
    ("job", "events", "dispatcher", "reason", "words"),
    [
        (flow(), [], RUNS, "NoWorkload", "The dispatcher has not made"),
        (flow(), EVENTS, RUNS, "NotQueued", "PriorityClass high"),
        (flow(), EVENTS, DOWN, "NoWorkload", "it is down"),
        (flow(size=""), EVENTS, DOWN, "NotQueued", "does not state its size"),
        (flow(queue=""), [], RUNS, "NoQueue", "names no queue"),
        (flow() | {"status": {"phase": "Going"}}, EVENTS, RUNS, "NoWorkload", "no activity"),
    ],
)
def test_the_true_cause_is_given_and_kueue_is_never_blamed(job, events, dispatcher, reason, words):
    view = unqueued(job).view(events, dispatcher)

    assert (view.reason, words in view.message) == (reason, True)
    assert "Kueue" not in view.message + view.advice
    assert unqueued(job).awaits_workload


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        (flow(), "NotDispatched"),
        (PAUSED.held(flow(queue="")), "NoQueue"),
        (PAUSED.held(flow()) | {"status": {"phase": "Done"}}, "Succeeded"),
    ],
)
def test_a_job_that_has_ended_or_is_the_managers_own_awaits_no_workload(job, reason):
    found = unqueued(job, Flow())

    assert (found.view(EVENTS, RUNS).reason, found.awaits_workload) == (reason, False)


def test_without_its_adapter_a_job_that_has_a_status_is_not_said_to_wait():
    assert unqueued(flow(), None).awaits_workload
    assert not unqueued(flow() | {"status": {"phase": "Done"}}, None).awaits_workload


def test_a_job_without_a_queue_looks_the_same_without_its_adapter():
    job = flow(queue="")

    assert unqueued(job, None).view(EVENTS, RUNS) == unqueued(job).view(EVENTS, RUNS)
