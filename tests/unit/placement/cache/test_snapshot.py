from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api
from tests.unit.placement.objects import cluster_queue, fleet, job, local_queue


def used(snapshot):
    return snapshot.cluster(job(), "a").queue.totals["cpu"].used


def test_only_a_cluster_that_changed_gets_a_new_view():
    snapshot = fleet(a=cluster_queue(), b=cluster_queue())
    a, b = snapshot.clusters(job())
    snapshot.worker("a").set_object(
        api.CLUSTER_QUEUES, ObjectKey("", "main"), cluster_queue(used=1)
    )
    snapshot.worker("b").set_object(api.CLUSTER_QUEUES, ObjectKey("", "main"), cluster_queue())
    assert snapshot.cluster(job(), "a") is not a
    assert snapshot.cluster(job(), "b") is b
    assert a.queue.totals["cpu"].used == 0


def test_local_queues_of_one_cluster_queue_share_a_view():
    snapshot = fleet(a=cluster_queue())
    snapshot.worker("a").set_object(
        api.LOCAL_QUEUES, ObjectKey("team", "other"), local_queue("other")
    )
    assert snapshot.cluster(job(), "a") is snapshot.cluster(job(queue="other"), "a")


def test_a_trial_is_undone():
    snapshot = fleet(a=cluster_queue(cpu=9))
    snapshot.assume(job("before"), "a")
    with snapshot.trial():
        snapshot.forget(job("before").key, "a")
        snapshot.assume(job(cpu=4), "a")
        snapshot.set_home(ObjectKey("team", "group"), "a")
        assert used(snapshot) == 4000
    assert used(snapshot) == 1000
    assert snapshot.home_of(ObjectKey("team", "group")) is None


def test_a_job_without_room_joins_the_backlog():
    snapshot = fleet(a=cluster_queue(used=4), hidden=None)
    snapshot.assume(job(), "a")
    snapshot.assume(job(), "hidden")
    assert [each.backlog for each in snapshot.clusters(job())] == [1, 1]
    assert used(snapshot) == 4000
