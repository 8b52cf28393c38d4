"""What one leader counts and logs."""

import pytest

from dispatcher.controllers.accounting.controller import SETTLE_SECONDS, UNSCRAPED_SECONDS
from dispatcher.controllers.accounting.counters import IDLE_SECONDS
from dispatcher.kube.meta import unix_time
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.records import MoveCause, moves_condition
from dispatcher.kueue.workload import Workload
from tests.unit.controllers.accounting.replica import COST, GPU, SECONDS, Job, Replica
from tests.unit.controllers.workload.decision import objects as o

pytestmark = pytest.mark.usefixtures("ended")

ON_A, ON_B = ("team", "a", GPU), ("team", "b", GPU)


@pytest.fixture
async def leader(servers):
    await (replica := Replica(servers)).lead()
    return replica


def settled(replica, family=SECONDS):
    replica.scrape()
    replica.servers.wait(SETTLE_SECONDS)
    return replica.scrape(family)


def outcomes(lines):
    return [
        (each["cause"], each["reason"], unix_time(each["end"]) - unix_time(each["start"]))
        for each in lines
    ]


async def test_a_series_shows_0_first_and_then_grows_while_the_job_runs(servers, leader, ended):
    leader.scrape()
    job = Job(servers, gpus=4, pods=2).start()
    servers.wait(100)
    assert leader.scrape() == {ON_A: 0}
    assert settled(leader) == {ON_A: 800}
    servers.wait(48)

    job.finish()

    assert settled(leader) == {ON_A: 1200}
    assert ended() == [
        {
            "event": "An attempt ended",
            "log_level": "info",
            "id": "train/1",
            "namespace": "team",
            "kind": "Job",
            "job": "train",
            "workload": "train",
            "clusterQueue": "gpus",
            "cluster": "a",
            "requests": {GPU: 8},
            "start": "2027-01-15T08:00:00.000Z",
            "end": "2027-01-15T08:02:30.000Z",
            "cause": "Succeeded",
            "reason": "Succeeded",
        }
    ]


@pytest.mark.parametrize("stock", [False, True], ids=["Mirror", "Nominate"])
async def test_each_attempt_counts_until_its_worker_has_let_go(servers, leader, ended, stock):
    job = Job(servers, stock=stock).start()
    job.mirror_to("b")  # admitted too, but not chosen
    servers.wait(10)
    servers.delete("b", job.key)
    job.evict_on_manager()
    servers.wait(5)
    job.remove_mirror()
    job.release()
    servers.wait(100)
    job.start("b")
    servers.wait(20)
    job.evict_on_worker()
    servers.wait(3)
    job.evict("AdmissionCheck")
    job.start("b")
    servers.wait(30)
    job.finish("Failed")
    job.remove_mirror()
    job.on_manager(lambda w: o.with_metadata(w, labels={"edited": "later"}))

    assert settled(leader) == {ON_A: 15, ON_B: 50}
    assert outcomes(ended()) == [
        ("Evicted", "Preempted", 15),
        ("EvictedByWorker", "Preempted", 20),
        ("Failed", "Failed", 30),
    ]
    assert [(each["id"], each["clusterQueue"]) for each in ended()] == [
        (f"train/{number}", "gpus") for number in (1, 2, 3)
    ]


async def test_a_move_and_a_deletion_are_causes_of_their_own(servers, leader, ended):
    job = Job(servers).start()
    servers.wait(10)
    move = moves_condition(Workload(job.workload), (), "a", MoveCause.UNSCHEDULABLE)
    job.on_manager(lambda w: o.with_status(w, conditions=[*w["status"]["conditions"], move]))
    job.evict("AdmissionCheck")
    job.start("b")
    servers.wait(20)
    servers.delete("workloads", job.key)
    servers.wait(1)
    job.remove_mirror()

    assert outcomes(ended()) == [("Moved", "", 10), ("Deleted", "", 21)]


async def test_only_the_checks_eviction_from_a_cordoned_worker_is_a_drain(servers, leader, ended):
    drained, preempted, preempted_there = (Job(servers, name).start() for name in "xyz")
    elsewhere = Job(servers).start("b")
    cordon = {names.TAINTS: f"{names.CORDONED}:NoSchedule"}
    servers.put("clusters", {"metadata": {"name": "a", "uid": "a", "annotations": cordon}})
    servers.wait(10)

    drained.evict("AdmissionCheck")
    preempted.evict("Preempted")
    preempted_there.evict_on_worker()
    preempted_there.evict("AdmissionCheck")
    elsewhere.evict("AdmissionCheck")

    assert outcomes(ended()) == [
        ("Drained", "", 10),
        ("Evicted", "Preempted", 10),
        ("EvictedByWorker", "Preempted", 10),
        ("Evicted", "AdmissionCheck", 10),
    ]


async def test_a_job_that_finished_just_before_its_eviction_has_succeeded(servers, leader, ended):
    job = Job(servers).start()
    servers.wait(10)
    job.finish_on_worker()
    job.evict_on_manager()
    job.finish_on_manager()

    assert outcomes(ended()) == [("Succeeded", "Succeeded", 10)]


async def test_only_pods_that_were_admitted_and_are_still_needed_count(servers, leader, ended):
    job = Job(servers, pods=10).start(count=6)
    servers.wait(10)
    job.on_worker(lambda m: o.with_status(m, reclaimablePods=[{"name": "main", "count": 8}]))
    servers.wait(10)
    job.finish()

    assert settled(leader) == {ON_A: 6 * 10 + 2 * 10}
    assert ended()[0]["requests"] == {GPU: 6}


@pytest.mark.parametrize("restarts", [False, True])
async def test_an_elastic_job_counts_at_its_old_size_until_its_worker_lets_it_grow(
    servers, leader, ended, restarts
):
    first = Job(servers, "first", pods=2).start()
    first.finish_on_manager(api.SLICE_REPLACED)
    second = Job(servers, "second", pods=5)
    second.on_manager(lambda w: o.with_status(w, clusterName="a"))
    if restarts:
        await leader.exit()
        await (leader := Replica(servers)).lead()
    servers.wait(100)
    second.start()
    first.finish_on_worker(api.SLICE_REPLACED)
    servers.wait(10)
    second.on_worker(lambda m: o.with_spec(m, podSets=[m["spec"]["podSets"][0] | {"count": 1}]))
    servers.wait(10)
    second.finish()

    assert settled(leader) == {ON_A: 2 * 100 + 5 * 10 + 10}
    assert outcomes(ended()) == [("Resized", "", 100), ("Succeeded", "Succeeded", 20)]


@pytest.mark.parametrize("claims", [False, True])
async def test_kueues_transformations_change_nothing_but_its_defaults_and_devices_count(
    servers, leader, claims
):
    job = Job(servers, pods=2)
    if claims:
        [pod_set] = job.workload["spec"]["podSets"]
        pod_set["template"]["spec"]["resourceClaims"] = [{"name": "device"}]
    job.start(count=2, resourceUsage={"example.com/other": "6", "cpu": "1", "pods": "2"})
    servers.wait(10)

    devices = {("team", "a", "example.com/other"): 60} if claims else {}
    assert settled(leader) == {ON_A: 20, ("team", "a", "cpu"): 10, **devices}


async def test_another_dispatchers_job_is_not_counted(servers, leader):
    job = Job(servers, stock=True)
    job.mirror_to("a")
    job.on_manager(lambda w: o.with_status(o.reserved(w), clusterName="a", admissionChecks=[]))

    assert settled(leader) == {}


async def test_an_outage_is_counted_once_the_worker_tells_what_ran(servers, leader, ended):
    short, _ = Job(servers, "short").start(), Job(servers, "long", gpus=10).start()
    servers.wait(10)
    servers.cut("a")
    servers.wait(19.5)
    short.finish_on_worker()
    servers.wait(70.5)
    assert settled(leader) == {ON_A: 11 * 10}

    servers.heal("a")
    short.finish_on_manager()

    assert settled(leader) == {ON_A: 30 + 10 * 102}
    assert outcomes(ended()) == [("Succeeded", "Succeeded", 30)]


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_lost_attempt_ends_when_its_worker_was_last_seen(servers, leader, ended, restarts):
    job = Job(servers).start()
    servers.wait(10)
    servers.cut("a")
    assert settled(leader) == {ON_A: 10}
    if restarts:
        stored = leader.accounting.lease_annotations()
        await leader.exit()
        (leader := Replica(servers)).accounting.follow_lease(stored)
        await leader.lead()
    servers.wait(900)
    job.evict_on_manager("AdmissionCheck")
    job.release()
    job.start("b")
    servers.heal("a")
    servers.wait(5)

    assert settled(leader) == {ON_A: 0 if restarts else 10, ON_B: 5}
    assert outcomes(ended()) == [("WorkerLost", "", 9 if restarts else 10)]


@pytest.mark.parametrize("old_goes_first", [False, True])
async def test_a_renamed_workers_job_counts_once_under_either_name(
    servers, leader, ended, old_goes_first
):
    job = Job(servers).start()
    servers.wait(10)
    if old_goes_first:
        servers.cut("a")
    servers.put("b", servers.objects["a"][job.key])
    servers.wait(5)
    servers.cut("a")
    servers.wait(5)
    job.cluster = "b"
    job.finish()

    on_a = 10 if old_goes_first else 15
    assert settled(leader) == {ON_A: on_a, ON_B: 20 - on_a}
    assert outcomes(ended()) == [("Succeeded", "Succeeded", 20)]


async def test_a_price_applies_from_when_it_is_set_and_a_wrong_one_is_reported(servers, leader):
    invalid = "dispatcher_invalid_prices"
    servers.set_prices("a", f"{GPU}=36")
    Job(servers, gpus=2).start()
    Job(servers, "unpriced").start("b")
    servers.wait(100)
    servers.set_prices("a", f"{GPU}=72")
    servers.wait(50)
    servers.set_prices("a", f"{GPU}=7,2")
    servers.wait(50)

    assert settled(leader, COST) == {ON_A: pytest.approx(2 * (1 + 1))}
    assert leader.scrape(invalid) == {(None, "a", None): 1}
    [warning] = leader.warnings
    assert "'2' is not a price" in warning
    await (successor := Replica(servers)).lead()
    assert successor.warnings == [warning]

    servers.set_prices("a", "")
    servers.set_prices("b", f"{GPU}=36")
    servers.wait(100)

    assert leader.scrape(COST)[ON_B] == 0
    assert settled(leader, COST)[ON_B] == pytest.approx(1)
    assert leader.scrape(invalid) == {}


async def test_series_go_once_idle_or_once_a_removed_workers_last_value_is_out(servers, leader):
    Job(servers, "runs", "busy").start()
    jobs = Job(servers).start(), Job(servers, "other").start("b")
    servers.wait(10)
    for job in jobs:
        job.finish()
    servers.delete("clusters", ObjectKey("", "b"))

    assert settled(leader)[ON_B] == 10
    assert leader.scrape().keys() == {("busy", "a", GPU), ON_A}
    servers.wait(IDLE_SECONDS + UNSCRAPED_SECONDS + 60)
    assert leader.scrape().keys() == {("busy", "a", GPU)}


async def test_a_worker_whose_clock_is_behind_loses_no_usage(servers, leader, ended):
    servers.workers_behind_by = 120
    job = Job(servers).start()
    servers.wait(88)
    settled(leader)
    servers.wait(25)
    job.finish()

    assert settled(leader) == {ON_A: 115}
    assert outcomes(ended()) == [("Succeeded", "Succeeded", 115)]


async def test_a_later_job_shows_a_new_process_that_a_clock_is_behind(servers, ended):
    servers.workers_behind_by = 120
    job = Job(servers).start()
    await Replica(servers).lead()
    Job(servers, "later").start()
    servers.wait(500)
    job.finish()

    assert outcomes(ended()) == [("Succeeded", "Succeeded", pytest.approx(500, abs=1))]


@pytest.mark.parametrize("restarts", [False, True])
async def test_an_end_that_a_slow_watch_delivers_late_keeps_its_time(
    servers, leader, ended, restarts
):
    job = Job(servers).start()
    servers.wait(100)
    if restarts:
        await leader.exit()
        await Replica(servers).lead()
    servers.unreachable.add("a")  # and no replica notices
    job.finish()
    servers.wait(20)
    servers.heal("a")

    assert outcomes(ended()) == [("Succeeded", "Succeeded", pytest.approx(100, abs=1))]


async def test_a_renaming_does_not_pass_a_jobs_age_off_as_clock_skew(servers, leader, ended):
    job = Job(servers).start()
    servers.wait(1000)
    servers.cut("a")
    servers.put("b", servers.objects["a"][job.key])
    job.cluster = "b"
    servers.unreachable.add("b")  # and no replica notices
    job.finish()
    servers.wait(20)
    servers.heal("b")

    assert outcomes(ended()) == [("Succeeded", "Succeeded", pytest.approx(1000, abs=1))]
