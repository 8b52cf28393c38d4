from dispatcher.kube.errors import Unreachable
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import names
from dispatcher.sandbox.kueue_standin import status
from dispatcher.tools.status import model as models
from dispatcher.tools.status.model import FleetModel
from dispatcher.tools.status.workers import QuotaUsage
from tests.support.fleet_model import (
    FORBIDDEN,
    cluster,
    put,
    queued,
    running,
    small_fleet,
    watch_worker,
)
from tests.unit.placement.objects import cluster_queue, local_queue

TRAIN = ObjectKey("team", "train")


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
