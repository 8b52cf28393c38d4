"""The placement record that the scheduler answers with."""

import pytest

from dispatcher.kueue import names
from dispatcher.kueue.placement_record import NomineeState, PlacementRecord, RefusalCode
from dispatcher.placement import Mirror, MirrorState, Plugin, Status
from tests.unit.placement.driver import ADMITTED, FULL, PENDING, PREEMPTING, REFUSED, ROOMY, Driver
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


def preferring(cluster):
    return job(annotations={names.PREFERRED_CLUSTERS: cluster})


def stored_with_claim(driver, cluster):
    return PlacementRecord.from_json(driver.record().admitted_on(cluster).to_json())


def test_a_full_worker_with_the_highest_score_is_shown_however_many_have_room():
    driver = Driver({**dict.fromkeys("abcd", ROOMY), "home": FULL})

    driver.submit(preferring("home"))

    assert notes(stored_with_claim(driver, "a")) == [
        ("a", ""),
        ("home", "no room for cpu"),
        ("b", ""),
    ]


@pytest.mark.parametrize(
    ("mirror", "note"),
    [
        (PENDING, "showed room, but did not admit the job"),
        (
            Mirror(MirrorState.REFUSED, "its nodes are full"),
            "showed room, but did not admit the job: its nodes are full",
        ),
    ],
)
def test_a_better_worker_that_did_not_admit_the_job_says_so(mirror, note):
    driver = Driver({"a": ROOMY, "b": ROOMY})
    driver.submit(preferring("a"))
    driver.report(mirror)

    while "b" not in driver.nominations():
        driver.wait(1)

    assert notes(stored_with_claim(driver, "b")) == [("b", ""), ("a", note)]


@pytest.mark.parametrize(
    ("strategy", "note"),
    [("AllAtOnce", "was asked too, and was slower"), ("Incremental", "had not been asked yet")],
)
def test_a_better_worker_that_lost_by_the_strategy_says_so(strategy, note):
    driver = Driver(dict.fromkeys("abcd", ROOMY), strategy=strategy)
    driver.submit(preferring("d"))
    driver.report(PENDING)

    assert notes(stored_with_claim(driver, "a"))[:2] == [("a", ""), ("d", note)]


@pytest.mark.parametrize(
    ("before", "has_preempted"),
    [(PREEMPTING, True), (Mirror(MirrorState.UNBLOCKED), True), (REFUSED, False)],
)
def test_a_preemption_is_remembered_once_the_mirror_is_admitted(before, has_preempted):
    driver = Driver({"a": FULL})
    driver.submit()
    driver.report(before)
    driver.report(ADMITTED)

    record = stored_with_claim(driver, "a")

    assert record.nominees[0].has_preempted is has_preempted
    assert ("Nominated a (preempted other jobs)" in record.message) is has_preempted


SIZES = {"small": cluster_queue(8), "large": cluster_queue(16), "down": ROOMY}
CORDONED = "cordoned for maintenance (1 cluster: down)"


@pytest.mark.parametrize(
    ("details", "cause", "remedy"),
    [
        (
            {"cpu": 20},
            "QuotaFit: too little cpu quota: the job needs 20, and the most is 16",
            "Ask for less cpu, or have a worker's quota raised.",
        ),
        (
            {"annotations": {names.CLUSTER_SELECTOR: "region=mars"}},
            'ClusterAffinity: does not match the job\'s cluster-selector "region=mars"',
            f"Change the annotation {names.CLUSTER_SELECTOR}, or a worker's labels.",
        ),
        (
            {"annotations": {names.CLUSTERS: "lagre"}},
            'ClusterAffinity: the job asks for "lagre", which is no worker of its queue',
            f"Change the annotation {names.CLUSTERS}: did you mean large?",
        ),
        (
            {"annotations": {names.CLUSTERS: "down"}},
            "ClusterAffinity: the job asks only for down",
            f"Change the annotation {names.CLUSTERS}.",
        ),
    ],
)
def test_a_job_that_no_worker_can_take_is_told_each_cause_and_what_to_change(
    details, cause, remedy
):
    driver = Driver(SIZES)
    driver.set_cluster("down", annotations={names.TAINTS: f"{names.CORDONED}:NoSchedule"})

    driver.submit(job(**details), trusts_quota=True)

    causes = f"{cause} (2 clusters: large, small); {CORDONED}"
    assert driver.message() == f"No eligible cluster: {causes}. {remedy}"


def test_a_worker_of_another_queue_is_neither_accepted_nor_suggested():
    driver = Driver({"east": ROOMY, "secret1": ROOMY, "secret2": ROOMY})

    driver.submit(job(annotations={names.CLUSTERS: "secret1"}), clusters=("east",))

    assert '"secret1", which is no worker of its queue' in driver.message()
    assert "did you mean" not in driver.message()


def test_a_worker_that_answers_is_not_called_unreachable():
    driver = Driver({"a": ROOMY})
    driver.set_cluster("a", reachable=False, outage="answers with errors")

    driver.submit()

    assert driver.message() == "No eligible cluster: answers with errors (1 cluster: a)."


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
