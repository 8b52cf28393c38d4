from dispatcher.fleet.outage import report_type
from dispatcher.kube.errors import Unreachable
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import names
from dispatcher.sandbox.kueue_standin import status
from dispatcher.tools.status import model as models
from dispatcher.tools.status.heartbeats import Heartbeats
from dispatcher.tools.status.model import FleetModel
from dispatcher.tools.status.queues import QuotaUsage
from tests.support.fleet_model import (
    CREATED,
    FORBIDDEN,
    admission_check,
    admitted,
    checked,
    cluster,
    heartbeats,
    long_ago,
    put,
    queued,
    running,
    small_fleet,
    watch_worker,
)
from tests.unit.placement.objects import cluster_queue, local_queue

TRAIN = ObjectKey("team", "train")
ACME = "acme.example/dispatcher"
LATER = "2020-01-01T00:01:00Z"


def test_workers_have_their_marks_jobs_and_quota():
    east, west = small_fleet().workers()

    assert (east.health, east.labels, east.running, east.waiting) == (
        "Active",
        {"tier": "spot"},
        1,
        0,
    )
    assert (east.cordoned, east.quota) == (False, {"cpu": QuotaUsage(2, 8)})
    assert (west.cordoned, west.taints, west.waiting) == (True, ["gpu=a100:NoSchedule"], 1)


def test_capacity_is_that_of_the_queues_which_the_manager_feeds():
    model = small_fleet()
    local_queues, cluster_queues = model.worker_queues["east"].informers.values()
    put(local_queues, local_queue("twin"), local_queue("private", "other"))
    put(cluster_queues, cluster_queue(100, name="other"))
    assert model.workers()[0].quota["cpu"].capacity == 108

    put(model.local_queues, local_queue(), local_queue("twin"))

    assert model.workers()[0].quota["cpu"].capacity == 8


def test_capacity_is_shown_from_a_namespace_that_has_no_queue():
    model = small_fleet()
    put(model.local_queues)

    assert model.workers()[0].quota == {"cpu": QuotaUsage(2, 8)}


def test_without_a_workers_queues_usage_follows_from_the_workloads():
    model = small_fleet()
    watch_worker(model, "east", "you may not list secrets")
    put(model.workloads, running(queued("more", cpu="1500m")))

    assert model.workers()[0].quota == {"cpu": QuotaUsage(3.5, None)}
    [note] = model.hidden()
    assert "the capacity of east (you may not list secrets)" in note


def test_hidden_workers_are_known_by_their_jobs():
    model = FleetModel("team")
    model.clusters.error = FORBIDDEN
    put(model.workloads, running(queued()))

    [east] = model.workers()

    assert (east.name, east.health, east.running) == ("east", "Unknown", 1)
    assert "may not list multikueueclusters" in model.hidden()[0]
    assert model.staleness() == ""


def test_what_was_read_before_a_failure_is_stale_and_not_hidden():
    model = small_fleet()
    for error in Unreachable("no route"), FORBIDDEN:
        model.workloads.error = error
        assert (model.staleness(), model.hidden()) == (str(error), [])


def test_a_malformed_taint_is_the_workers_problem():
    model = FleetModel()
    put(model.clusters, cluster("east", annotations={names.TAINTS: "a b"}))

    assert "malformed" in model.workers()[0].problem


def test_a_job_follows_its_workers_health():
    model = small_fleet()

    put(model.clusters, cluster("east", False, "timed out"))
    assert model.jobs[TRAIN].reason == "WorkerUnreachable"
    assert model.workers()[0].problem == "timed out"

    put(model.clusters, cluster("east"))
    assert model.jobs[TRAIN].reason == "Running"


def test_only_what_shows_counts_as_a_change():
    model = small_fleet()
    before = model.revision

    put(model.workloads, running(queued(labels={"new": "label"})))
    assert model.changed_since(before) == set()

    put(model.workloads, status.finished(running(queued()), "WorkloadSliceReplaced", ""))
    assert model.changed_since(before) == {TRAIN}
    assert TRAIN not in model.jobs


def test_a_revision_that_is_forgotten_or_yet_to_come_is_refused(monkeypatch):
    monkeypatch.setattr(models, "REMEMBERED_CHANGES", 2)
    model = small_fleet()

    assert model.changed_since(1) == {ObjectKey("team", "tune"), ObjectKey("team", "done")}
    assert model.changed_since(0) is None
    assert model.changed_since(4) is None


def healths(model):
    return [worker.health for worker in model.workers()]


def reported(name, **reports):
    """Each report is whether it is active, and since when. `own` is that of ACME."""
    kinds = {"stock": "Active", "own": report_type(ACME)}
    conditions = [
        {"type": kinds[who], "status": str(active), "message": who, "lastTransitionTime": since}
        for who, (active, since) in reports.items()
    ]
    return {"metadata": {"name": name}, "status": {"conditions": conditions}}


def test_while_the_dispatcher_is_down_all_is_stale_and_no_worker_is_active():
    model = small_fleet()
    assert (model.staleness(), healths(model)) == ("", ["Active", "Active"])

    model.heartbeats = heartbeats(after=46)

    assert (model.staleness(), healths(model)) == ("the dispatcher is down", ["Unknown"] * 2)


def test_in_nominate_mode_multikueues_reports_outlast_the_dispatcher():
    model = small_fleet()
    model.heartbeats = heartbeats(admission_check(mode="Nominate"), after=46)

    assert (model.dispatcher().state, healths(model)) == ("Down", ["Active", "Active"])


def test_a_dispatcher_that_is_down_matters_only_while_it_has_jobs_here():
    model = small_fleet()
    retired = admission_check("old", ACME)
    model.heartbeats = heartbeats(admission_check(renewed=LATER), retired, after=60)
    assert (model.staleness(), healths(model)) == ("", ["Active", "Active"])

    job = checked(queued("other"), old="Pending")
    put(model.workloads, job)
    assert model.dispatcher().message.startswith(f"Dispatcher {ACME} has been down")

    put(model.workloads, status.finished(job, "Succeeded", ""))
    assert model.staleness() == ""


def test_a_manager_that_does_not_answer_is_not_a_dispatcher_that_is_down():
    model = small_fleet()
    model.heartbeats = Heartbeats(error=Unreachable("no route"))

    assert (model.staleness(), model.dispatcher().state) == ("no route", "Unknown")


def test_a_report_that_multikueue_left_behind_does_not_hide_the_dispatchers():
    model = FleetModel()
    put(model.clusters, reported("a", stock=(True, CREATED), own=(False, LATER)))
    put(model.clusters, reported("b", stock=(False, LATER), own=(True, CREATED)))
    assert healths(model) == ["Inactive", "Inactive"]  # with no heartbeat to go by, the latest

    model.heartbeats = heartbeats(admission_check(controller=ACME))
    assert healths(model) == ["Inactive", "Active"]

    model.heartbeats = heartbeats(admission_check(controller=ACME), after=46)
    assert healths(model) == ["Unknown", "Unknown"]


def test_a_job_of_whose_pods_nothing_is_reported_runs_after_a_while_by_the_servers_clock():
    model = small_fleet()
    put(model.workloads, long_ago(admitted(queued())))
    model.refresh()
    assert model.jobs[TRAIN].state == "Starting"

    model.heartbeats = heartbeats(after=30)
    model.refresh()

    assert model.jobs[TRAIN].state == "Running"
