"""The placement record that the scheduler answers with."""

import pytest

from dispatcher.kueue import names
from dispatcher.kueue.placement_record import NomineeState, PlacementRecord, RefusalCode
from dispatcher.placement import Mirror, MirrorState, Plugin, Status
from tests.unit.placement.driver import FULL, PENDING, PREEMPTING, ROOMY, Driver
from tests.unit.placement.objects import cluster_queue, job

RECLAIMING = cluster_queue(used=4, preemption={"reclaimWithinCohort": "Any"})
NO_CPU = "couldn't assign flavors to pod set main: insufficient unused quota for cpu in flavor f"


def notes(record):
    return [(each.cluster, each.note) for each in record.scores]


def test_a_job_that_waited_shows_the_scores_of_the_cycle_that_found_it_room():
    driver = Driver({"a": FULL, "b": FULL})
    driver.submit()
    driver.refuse_all()
    assert dict(notes(driver.record())) == dict.fromkeys("ab", "no room for cpu")

    driver.set_queue("b", ROOMY)

    best, other = driver.record().scores
    assert notes(driver.record()) == [("b", ""), ("a", "no room for cpu")]
    assert best.plugins["LeastAllocated"] > other.plugins["LeastAllocated"]


def test_a_cluster_that_is_ruled_out_later_loses_its_score():
    driver = Driver({"a": ROOMY, "b": FULL})
    driver.submit()
    assert [each.cluster for each in driver.record().scores] == ["a", "b"]

    driver.set_cluster("b", annotations={names.TAINTS: "spot:NoSchedule"})
    driver.answer(a=PREEMPTING)
    driver.wait(120)

    record = driver.record()
    assert [each.clusters for each in record.refusals] == [("b",)]
    assert [each.cluster for each in record.scores] == ["a"]


def test_the_scores_stay_when_the_jobs_own_usage_shows():
    driver = Driver({"a": ROOMY})
    driver.submit()
    scores = driver.record().scores

    driver.set_queue("a", FULL)
    driver.set_cluster("a", labels={"causes": "a cycle"})

    assert driver.record().scores == scores


def test_the_scores_stay_when_another_nominee_is_dropped():
    driver = Driver({"a": FULL, "b": FULL})
    driver.submit(job(cpu=4))
    driver.refuse_all()
    driver.set_queue("b", ROOMY)  # the job's own reservation now fills it

    driver.set_cluster("a", reachable=False)

    assert (driver.nominations(), notes(driver.record())[0]) == (("b",), ("b", ""))


def test_the_last_of_many_nominees_has_its_scores_if_it_admits_the_job_unannounced():
    driver = Driver(dict.fromkeys("abcde", FULL), strategy="AllAtOnce")
    driver.submit()
    driver.refuse_all()

    record = driver.record().admitted_on("e")

    assert notes(record)[:2] == [("e", ""), ("a", "no room for cpu")]
    assert [each.state for each in record.nominees[:2]] == ["Admitted", "Refused"]


@pytest.mark.parametrize(
    ("queue", "mirror", "state", "lacking"),
    [
        (ROOMY, PENDING, NomineeState.HAS_ROOM, ()),
        (None, PENDING, NomineeState.PENDING, ()),
        (FULL, PENDING, NomineeState.NO_ROOM, ("cpu",)),
        (RECLAIMING, PENDING, NomineeState.PENDING, ()),
        (FULL, Mirror(MirrorState.REFUSED, NO_CPU), NomineeState.REFUSED, ("cpu",)),
        (FULL, Mirror(MirrorState.BLOCKED), NomineeState.AWAITS_TURN, ()),
        (FULL, Mirror(MirrorState.UNBLOCKED), NomineeState.PREEMPTING, ()),
        (FULL, PREEMPTING, NomineeState.PREEMPTING, ()),
        (
            FULL,
            Mirror(MirrorState.REFUSED, "in other words", "WaitingForPreemptedWorkloads"),
            NomineeState.PREEMPTING,
            (),
        ),
        (FULL, Mirror(MirrorState.AWAITS_CHECKS, "nodes"), NomineeState.AWAITS_CHECKS, ()),
    ],
)
def test_a_nominee_has_a_state(queue, mirror, state, lacking):
    driver = Driver({"a": queue})
    driver.submit()
    driver.report(mirror)

    (nominee,) = driver.record().nominees
    assert (nominee.state, nominee.lacking) == (state, lacking)


class Picky(Plugin):
    def filter(self, state, job, cluster):
        return Status.unschedulable("Busy: now") if cluster.name in "ab" else None

    def reserve(self, state, job, cluster):
        return Status.unresolvable("no licence")


def test_a_refusal_has_a_code_its_plugin_and_its_clusters():
    driver = Driver(dict.fromkeys("abcdef", ROOMY), Picky())
    driver.set_cluster("d", reachable=False)
    driver.set_cluster("e", annotations={names.TAINTS: f"{names.CORDONED}:NoSchedule"})
    driver.submit(excluded={"f": "not open"})
    first = driver.record()
    driver.wait(1)  # a later cycle, in which c is in back-off

    assert driver.record() == first
    assert {each.clusters: (each.code, each.plugin, each.message) for each in first.refusals} == {
        ("a", "b"): (RefusalCode.UNSCHEDULABLE, "Picky", "Busy: now"),
        ("c",): (RefusalCode.UNRESOLVABLE, "Picky", "no licence"),
        ("d",): (RefusalCode.UNREACHABLE, "", "unreachable"),
        ("e",): (RefusalCode.CORDONED, "", "cordoned for maintenance"),
        ("f",): (RefusalCode.EXCLUDED, "", "not open"),
    }


@pytest.mark.parametrize("keeps_ranking", [False, True])
def test_a_decision_has_the_whole_ranking_only_on_request(keeps_ranking):
    driver = Driver(dict.fromkeys("abcde", ROOMY))
    driver.submit(keeps_ranking=keeps_ranking)

    ranking = driver.scheduler.proposal_for(job().key).ranking
    assert (ranking and len(ranking.candidates)) == (5 if keeps_ranking else None)


@pytest.mark.parametrize(
    ("mirror", "state"),
    [
        (PREEMPTING, NomineeState.PREEMPTING),
        (Mirror(MirrorState.BLOCKED), NomineeState.AWAITS_TURN),
        (Mirror(MirrorState.AWAITS_CHECKS, "nodes"), NomineeState.AWAITS_CHECKS),
    ],
)
def test_refusals_do_not_push_a_slow_nominee_out_of_the_stored_record(mirror, state):
    driver = Driver(dict.fromkeys("abcd", FULL), strategy="AllAtOnce")
    driver.submit()
    driver.refuse_all()
    driver.answer(d=mirror)

    driver.wait(120)

    first = PlacementRecord.from_json(driver.record().to_json()).nominees[0]
    assert (first.cluster, first.state) == ("d", state)
