import pytest

from dispatcher.kube.resources import DEVICE_CLASSES
from dispatcher.kueue import api, names
from dispatcher.placement import Job, Plugin, Snapshot
from tests.unit.placement.objects import (
    add_worker,
    cluster_queue,
    fleet,
    job,
    local_queue,
    named,
    order,
    pod_set,
    rank,
    reasons,
    workload,
)


def only(name):
    return {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": name}]}}


def zones():
    snapshot = Snapshot()
    for name, zone in {"a": "east", "b": "west", "c": "west"}.items():
        add_worker(snapshot, name, labels={"zone": zone})
    return snapshot


def tainted(taints):
    snapshot = Snapshot()
    add_worker(snapshot, "tainted", annotations={names.TAINTS: taints})
    add_worker(snapshot, "plain")
    return snapshot


def test_room_comes_before_any_score_and_unknown_lies_between():
    class Cheap(Plugin):
        def score(self, state, job, cluster):
            return {"full": 100, "hidden": 50, "dear": 0, "fair": 10}[cluster.name]

    snapshot = fleet(
        full=cluster_queue(used=4), hidden=None, dear=cluster_queue(), fair=cluster_queue()
    )
    assert order(rank(snapshot, Cheap())) == ["fair", "dear", "hidden", "full"]


def test_a_queue_that_could_never_hold_the_job_is_ruled_out():
    ranking = rank(fleet(small=cluster_queue(2), big=cluster_queue(8)), of=job(cpu=4))
    assert reasons(ranking) == {
        "small": "QuotaFit: too little cpu quota: the job needs 4, and the most is 2"
    }


def test_without_quota_fit_scores_alone_decide():
    plugins = only("ConfigOrder") | {"multiPoint": {"disabled": [{"name": "QuotaFit"}]}}
    snapshot = fleet(small=cluster_queue(2), big=cluster_queue(8))
    assert order(rank(snapshot, of=job(cpu=4), plugins=plugins)) == ["small", "big"]


@pytest.mark.parametrize(
    ("plugin", "expected"),
    [
        ("LeastAllocated", "cab"),
        ("MostAllocated", "bac"),
        ("Backlog", "bca"),
        ("ConfigOrder", "abc"),
    ],
)
def test_each_score_orders_the_clusters_its_own_way(plugin, expected):
    snapshot = fleet(
        a=cluster_queue(10, 5, pending=9), b=cluster_queue(10, 8), c=cluster_queue(10, pending=2)
    )
    ranking = rank(snapshot, plugins=only(plugin))
    assert order(ranking) == list(expected)
    assert len({each.total for each in ranking.candidates}) == 3


def test_smallest_quota_prefers_small_workers_however_busy_but_not_unknown_ones():
    snapshot = fleet(
        large=cluster_queue(40), hidden=None, busy=cluster_queue(10, 8), idle=cluster_queue(10)
    )
    ranking = rank(snapshot, plugins=only("SmallestQuota"))
    totals = {each.name: each.total for each in ranking.candidates}
    assert totals == {"busy": 75, "idle": 75, "large": 0, "hidden": 0}
    assert order(rank(snapshot)) == ["idle", "large", "busy", "hidden"]
    assert "SmallestQuota" not in rank(fleet(a=cluster_queue(10, 8), b=cluster_queue(10))).scores


@pytest.mark.parametrize(
    ("plugin", "best"), [("LeastAllocated", "b"), ("MostAllocated", "c"), ("SmallestQuota", "c")]
)
def test_scores_do_not_tie_on_large_quotas(plugin, best):
    snapshot = fleet(
        a=cluster_queue(100_000, 2), b=cluster_queue(100_000, 1), c=cluster_queue(99_999, 3)
    )
    first, second, _ = rank(snapshot, plugins=only(plugin)).candidates
    assert (first.name, first.total > second.total) == (best, True)


def test_a_worker_must_serve_the_kind():
    snapshot = Snapshot()
    add_worker(snapshot, "ray", kinds=frozenset({"ray.io/rayjob"}))
    add_worker(snapshot, "batch", kinds=frozenset({"batch/job"}))
    add_worker(snapshot, "unknown")
    assert reasons(rank(snapshot)) == {"ray": "KindServed: does not serve batch/job"}


INACTIVE = {"status": {"conditions": [{"type": "Active", "status": "False"}]}}


@pytest.mark.parametrize(
    ("resource", "objects", "reason"),
    [
        (api.LOCAL_QUEUES, [], "no LocalQueue team/queue"),
        (api.LOCAL_QUEUES, [local_queue(stopPolicy="Hold")], "LocalQueue team/queue is inactive"),
        (api.CLUSTER_QUEUES, [], "no ClusterQueue main"),
        (api.CLUSTER_QUEUES, [cluster_queue() | INACTIVE], "ClusterQueue main is inactive"),
        (api.LOCAL_QUEUES, None, None),
        (api.CLUSTER_QUEUES, None, None),
    ],
)
def test_the_queue_must_be_active_as_far_as_we_may_know(resource, objects, reason):
    snapshot = fleet(a=cluster_queue())
    snapshot.worker("a").set_objects(resource, objects)
    assert reasons(rank(snapshot)) == ({"a": f"QueueActive: {reason}"} if reason else {})


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({names.CLUSTERS: "c, a, not-in-the-config"}, "ac"),
        ({names.CLUSTER_SELECTOR: "zone=west"}, "bc"),
        ({names.CLUSTERS: "a,b", names.CLUSTER_SELECTOR: "zone=west"}, "b"),
        ({names.PREFERRED_CLUSTERS: "c"}, "cab"),
        ({names.PREFERRED_CLUSTER_SELECTOR: "zone=west"}, "bca"),
        ({names.CLUSTERS: "a", names.PREFERRED_CLUSTERS: "c"}, "a"),
    ],
)
def test_a_job_narrows_and_orders_its_clusters(annotations, expected):
    assert order(rank(zones(), of=job(annotations=annotations))) == list(expected)


@pytest.mark.parametrize(
    "key", [names.CLUSTER_SELECTOR, names.PREFERRED_CLUSTER_SELECTOR, names.TOLERATIONS]
)
def test_a_malformed_annotation_on_a_job_is_named(key):
    ranking = rank(zones(), of=job(annotations={key: "zone in ("}))
    assert not ranking.candidates
    assert f"invalid annotation {key}: 'zone in ('" in reasons(ranking)["a"]


@pytest.mark.parametrize(
    ("effect", "tolerations", "expected"),
    [
        ("NoSchedule", "", ["plain"]),
        ("NoSchedule", "gpu", ["tainted", "plain"]),
        ("PreferNoSchedule", "", ["plain", "tainted"]),
        ("PreferNoSchedule", "gpu", ["tainted", "plain"]),
    ],
)
def test_taints_keep_jobs_away(effect, tolerations, expected):
    tolerant = job(annotations={names.TOLERATIONS: tolerations})
    assert order(rank(tainted(f"gpu:{effect}"), of=tolerant)) == expected


def test_malformed_taints_rule_out_that_cluster_alone():
    ranking = rank(tainted("gpu"))
    assert order(ranking) == ["plain"]
    assert reasons(ranking)["tainted"].startswith(f"invalid annotation {names.TAINTS}")


def test_the_cluster_that_failed_the_job_last_comes_last():
    retried = job(failed_on=["b", "a"], annotations={names.PREFERRED_CLUSTERS: "a"})
    assert order(rank(zones(), of=retried)) == ["c", "b", "a"]


@pytest.mark.parametrize(("dra", "expected"), [(True, "bc"), (False, "abc")])
def test_device_classes_count_only_with_dra(dra, expected):
    snapshot = zones()
    snapshot.worker("a").set_objects(DEVICE_CLASSES, [named("fpga")])
    snapshot.worker("b").set_objects(DEVICE_CLASSES, [named("gpu")])
    templates = [
        named(name, spec={"devices": {"requests": [{"exactly": {"deviceClassName": name}}]}})
        for name in ("gpu", "unused")
    ]
    pods = pod_set(resourceClaims=[{"name": "x", "resourceClaimTemplateName": "gpu"}])
    needy = Job.from_workload(workload(pod_sets=[pods]), claim_templates=templates)
    assert order(rank(snapshot, of=needy, dra=dra)) == list(expected)
