"""A job's history is in order, and has each step once. The events are those of Kueue v0.19."""

import pytest

from dispatcher.kueue import messages, names
from dispatcher.kueue.placement_record import NomineeState, NomineeStatus, PlacementRecord
from dispatcher.kueue.records import MoveCause, PreemptionTurn, moves_condition, placement_condition
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.kueue_standin import status
from dispatcher.tools.status.evictions import cause_in, evictions_of
from dispatcher.tools.status.history import history_of
from tests.support.fleet_model import CREATED, checked, claimed, event, queued, running, with_record

NEW = queued()
SECOND = "2020-01-01T00:00:05"
PREEMPTED = "Preempted for a workload (UID: 1, JobUID: 2) by priority; preemptor path: /q"
OURS = f'{messages.DISPATCHING_AGAIN}on "east", the job was evicted: {PREEMPTED}'
MULTIKUEUES = messages.evicted_on("east").message
KUEUES = f'Evicted due to AdmissionCheck in Retry state: "demo" ({MULTIKUEUES}. {OURS})'
CAUSE = "Preempted for a workload by priority. Its next run starts from the beginning."

START = [
    ("QuotaReserved", "Quota reserved"),
    ("Dispatched", 'The workload was admitted on "east". Scores: east 7 (Cost 7).'),
    ("MultiKueue", 'The workload was admitted on "east"'),
    ("Admitted", "Admitted by ClusterQueue q"),
]
ON_THE_WORKER = [
    ("Redispatching", OURS),
    ("MultiKueue", MULTIKUEUES),
    ("EvictedDueToAdmissionCheck", KUEUES),
]
ON_THE_MANAGER = [("EvictedDueToPreempted", PREEMPTED), ("Preempted", f"{PREEMPTED}; more")]
NO_QUOTA = [("Pending", "2 more needed"), *[("WaitingForQuota", "1 more needed")] * 2]
RUN = ["QuotaReserved", "Admitted"]


def evicted(workload, message=KUEUES):
    workload = status.preempted(workload, message)
    return claimed(status.released(workload, Workload(workload).eviction), stands=False)


def history(workload, reports, reporter=names.REPORTING_CONTROLLER):
    """All of it happens within one second, and the events are listed in no useful order."""
    conditions = [
        c | {"lastTransitionTime": f"{SECOND}Z"} for c in workload["status"]["conditions"]
    ]
    events = [
        event(
            NEW,
            reason,
            note,
            f"{SECOND}.{n:06}Z",
            reportingController=reporter if reason in ("MultiKueue", "Waiting") else "kueue",
        )
        for n, (reason, note) in enumerate(reports)
    ]
    return history_of(Workload(status.with_fields(workload, conditions=conditions)), events[::-1])


def reasons(steps):
    return [each.reason for each in steps]


def test_events_and_conditions_are_merged():
    steps = history(
        running(NEW), [*NO_QUOTA, ("Waiting", "None"), ("Nominated", "To east"), *START[1:]]
    )

    assert reasons(steps) == [
        "Created",
        "Pending",
        "QuotaReserved",
        "Nominated",
        "Admitted",
        "PodsReady",
    ]
    assert (steps[1].message, steps[1].count) == ("1 more needed", 2)
    assert (steps[0].time, steps[-2].message) == (CREATED, "Admitted on east")


@pytest.mark.parametrize("eviction", [ON_THE_WORKER, ON_THE_MANAGER])
def test_each_preemption_is_one_step_that_says_that_the_job_starts_again(eviction):
    workload = running(evicted(running(evicted(running(NEW)))), "west")

    steps = history(workload, [*START, *eviction, *START, *eviction, *NO_QUOTA, *START])

    assert reasons(steps) == [
        "Created",
        *RUN,
        "Evicted",
        *RUN,
        "Evicted",
        "Pending",
        *RUN,
        "PodsReady",
    ]
    assert all(each.message.endswith(CAUSE) for each in steps if each.reason == "Evicted")
    assert steps[2].message == 'The workload was admitted on "east". Scores: east 7 (Cost 7).'
    assert evictions_of(Workload(workload)) == {"Preempted": 2}


def test_the_new_attempt_comes_last_even_before_it_has_events():
    steps = history(checked(evicted(running(NEW))), [*START, *ON_THE_WORKER])

    assert reasons(steps)[:5] == ["Created", *RUN, "Evicted", "QuotaReserved"]


def test_an_attempt_that_kueue_has_yet_to_end_is_not_repeated():
    steps = history(checked(running(NEW), OURS, "Retry"), [*START, ON_THE_WORKER[0]])

    assert reasons(steps) == ["Created", *RUN, "PodsReady", "Evicted"]


def test_without_events_the_last_eviction_is_still_told_plainly():
    workload = running(evicted(running(NEW)))

    steps = history(status.with_fields(workload, accumulatedPastExecutionTimeSeconds=0), [])

    assert reasons(steps) == ["Created", "Evicted", *RUN, "PodsReady"]
    assert steps[1].message == f'Dispatching again: on "east", the job was evicted: {CAUSE}'


def test_an_eviction_whose_events_are_lost_comes_between_the_attempts():
    earlier = [event(NEW, *each, "2020-01-01T00:00:01.000000Z") for each in START[:2]]

    steps = history_of(Workload(running(evicted(running(NEW)), "west")), earlier)

    assert reasons(steps) == ["Created", *RUN, "Evicted", *RUN, "PodsReady"]
    assert "east" in steps[2].message
    assert steps[3].message.endswith(CAUSE)


def test_a_job_that_never_ran_has_nothing_to_start_again():
    rejection = [
        START[0],
        ("Rejected", "No adapter"),
        ("AdmissionCheckRejected", "Deactivated"),
        ("EvictedDueToDeactivatedDueToAdmissionCheck", "Deactivated"),
    ]

    steps = history(checked(NEW, "No adapter", "Rejected"), rejection)

    assert reasons(steps) == ["Created", "QuotaReserved", "Rejected"]
    assert steps[-1].message == "No adapter"


def test_a_job_that_multikueue_runs_has_each_step_once_too():
    reports = [each for each in (*START, *ON_THE_WORKER[1:]) if each[0] != "Dispatched"]

    steps = history(running(evicted(running(NEW))), reports, reporter="kueue")

    assert reasons(steps) == ["Created", *RUN, "Evicted", *RUN, "PodsReady"]
    assert steps[2].message == 'The workload was admitted on "east"'


def test_only_the_latest_word_on_reserved_room_is_kept_with_its_own_time():
    reports = ("Waiting", "Queued"), ("RoomReserved", "On east"), ("RoomReleased", "No longer")
    events = [
        event(
            NEW,
            *each,
            f"2020-01-01T00:00:0{second}.000000Z",
            reportingController=names.REPORTING_CONTROLLER,
        )
        for second, each in enumerate([*reports, reports[1]], start=1)
    ]

    steps = history_of(Workload(NEW), events)

    assert reasons(steps) == ["Created", "Waiting", "RoomReserved"]
    assert (steps[-1].time, steps[-1].count) == ("2020-01-01T00:00:04Z", 1)


PREEMPTOR = NomineeStatus("east", NomineeState.ADMITTED, "", has_preempted=True)


@pytest.mark.parametrize(
    "record",
    [
        PreemptionTurn("east", 0).as_condition(Workload(NEW)),
        placement_condition(Workload(NEW), PlacementRecord((PREEMPTOR,))),
    ],
)
def test_a_preemptor_says_so_with_or_without_a_turn(record):
    steps = history(with_record(running(NEW), record), START)

    assert reasons(steps) == ["Created", "QuotaReserved", "Preempting", "Admitted", "PodsReady"]
    assert steps[2].message == "east began to preempt other jobs for it"


def test_a_move_keeps_its_cause_and_is_not_also_told_as_an_eviction():
    move = moves_condition(Workload(NEW), (), "east", MoveCause.NOT_CREATED)

    steps = history(evicted(with_record(running(NEW), move)), [])

    assert (steps[1].reason, steps[1].message) == (
        "Descheduled",
        "Moved from east, where Pods could not be created",
    )
    assert "Evicted" not in reasons(steps)


@pytest.mark.parametrize(
    "interruption",
    [
        messages.WORKER_LOST,
        messages.MIRROR_GONE,
        messages.evicted_on("east"),
        messages.out_of_sync_on("east"),
    ],
)
def test_multikueues_text_is_left_out_only_before_a_cause_and_ours_stays_whole(interruption):
    ours = f'Any words: on "east", {messages.WORKER_LOST.message}. {messages.DISPATCHING_AGAIN}x'

    assert cause_in(f"{interruption.message}. {ours}") == ours
    assert cause_in(ours) == ours
    assert cause_in(interruption.message) == interruption.message
