import pytest

from dispatcher.placement import Job, Room, Snapshot
from tests.unit.placement.objects import (
    add_worker,
    cluster_queue,
    job,
    named,
    pod_set,
    resource_group,
    workload,
)

TWO_FLAVORS = [resource_group({"default": {"cpu": 4}, "spot": {"cpu": 8}})]
SPOT_TAINT = {"key": "spot", "effect": "NoSchedule"}


def view(*queues, **details):
    snapshot = Snapshot()
    add_worker(snapshot, "a", *queues, **details)
    return snapshot.cluster(job(), "a")


def requiring(*terms):
    required = {"nodeSelectorTerms": [{"matchExpressions": [term]} for term in terms]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}


def one_of(key, *values):
    return {"key": key, "operator": "In", "values": values}


@pytest.mark.parametrize(("cpu", "room"), [(3, Room.FREE), (4, Room.FULL), (5, Room.NEVER)])
def test_no_room_now_is_told_from_never(cpu, room):
    assert view(cluster_queue(cpu=4, used=1)).fit(job(cpu=cpu)).room is room


def test_hidden_or_unreadable_quota_is_unknown():
    assert view().fit(job()).room is Room.UNKNOWN
    assert view(cluster_queue(cpu="lots")).fit(job()).room is Room.UNKNOWN


def test_a_resource_without_quota_never_fits():
    fit = view(cluster_queue()).fit(job(pod_sets=[pod_set({"cpu": 1, "acme/gpu": 1})]))
    assert fit[:2] == (Room.NEVER, "no quota for acme/gpu")


def test_a_resource_that_the_manager_ignores_needs_no_quota():
    admitted = workload(pod_sets=[pod_set({"cpu": 1, "ephemeral-storage": "1Gi"})])
    admitted["status"] = {"admission": {"podSetAssignments": [{"resourceUsage": {"cpu": "1"}}]}}
    assert view(cluster_queue()).fit(Job.from_workload(admitted)).room is Room.FREE


def test_pods_are_counted_where_they_have_a_quota():
    queue = cluster_queue(groups=[resource_group({"default": {"cpu": 9, "pods": 2}})])
    assert view(queue).fit(job(pod_sets=[pod_set(count=3)])).room is Room.NEVER


def test_partial_admission_needs_room_for_the_minimum():
    fit = view(cluster_queue(cpu=4)).fit(job(pod_sets=[pod_set(count=9, min_count=2)]))
    assert fit.usage == {("default", "cpu"): 2000}


def test_a_pod_set_may_shrink_to_no_pods():
    pod_sets = [pod_set(count=4), pod_set(count=9, min_count=0)]
    assert view(cluster_queue(cpu=4)).fit(job(pod_sets=pod_sets)).room is Room.FREE


def test_each_pod_set_takes_the_first_flavor_with_room():
    fit = view(cluster_queue(groups=TWO_FLAVORS)).fit(job(pod_sets=[pod_set(count=3)] * 2))
    assert fit.usage == {("default", "cpu"): 3000, ("spot", "cpu"): 3000}


def test_one_pod_set_cannot_span_flavors():
    assert view(cluster_queue(groups=TWO_FLAVORS)).fit(job(cpu=9)).room is Room.NEVER


def test_pod_sets_that_fit_only_one_at_a_time_never_fit():
    assert view(cluster_queue(cpu=4)).fit(job(pod_sets=[pod_set(count=3)] * 2)).room is Room.NEVER


@pytest.mark.parametrize(
    ("spec", "flavor"),
    [
        ({}, "default"),
        ({"nodeSelector": {"other": "x"}}, "default"),
        ({"nodeSelector": {"tier": "spot"}}, None),
        ({"nodeSelector": {"tier": "spot"}, "tolerations": [{"key": "spot"}]}, "spot"),
        ({"affinity": requiring(one_of("tier", "spot")), "tolerations": [SPOT_TAINT]}, "spot"),
        ({"affinity": requiring(one_of("tier", "gold"))}, None),
        ({"affinity": requiring(one_of("tier", "gold"), one_of("other", "x"))}, "default"),
    ],
)
def test_a_flavor_must_suit_the_pods(spec, flavor):
    flavors = [
        named("default", nodeLabels={"tier": "reserved"}),
        named("spot", nodeLabels={"tier": "spot"}, nodeTaints=[SPOT_TAINT]),
    ]
    cluster = view(cluster_queue(groups=TWO_FLAVORS), flavors=flavors)
    fit = cluster.fit(job(pod_sets=[pod_set(**spec)]))
    assert fit.room is (Room.FREE if flavor else Room.NEVER)
    assert [name for name, _ in fit.usage] == ([flavor] if flavor else [])


def test_a_flavor_may_tolerate_its_own_taint():
    flavors = [named("default", nodeTaints=[SPOT_TAINT], tolerations=[SPOT_TAINT])]
    assert view(cluster_queue(), flavors=flavors).fit(job()).room is Room.FREE


def reach(cluster):
    quota = cluster.queue.totals["cpu"]
    return quota.available / 1000, quota.capacity / 1000


@pytest.mark.parametrize(
    ("own", "neighbours", "neighbour_uses", "expected"),
    [
        ({}, {}, 2, (11, 14)),
        ({}, {}, 12, (1, 14)),
        ({"borrowingLimit": 2}, {}, 2, (5, 6)),
        ({}, {"lendingLimit": 3}, 2, (6, 7)),
        ({}, {"lendingLimit": 3}, 9, (4, 7)),
        ({"lendingLimit": 1}, {}, 11, (2, 14)),
    ],
)
def test_borrowing_keeps_to_both_sides_limits(own, neighbours, neighbour_uses, expected):
    cluster = view(
        cluster_queue(4, 1, cohortName="all", limits=own),
        cluster_queue(10, neighbour_uses, name="neighbour", cohortName="all", limits=neighbours),
        cluster_queue(100, name="outsider"),
    )
    assert reach(cluster) == expected


def test_quota_is_borrowed_through_a_tree_of_cohorts():
    cohorts = [
        named("team", parentName="org"),
        named("org", resourceGroups=[resource_group({"default": {"cpu": 20}})]),
    ]
    cousin = cluster_queue(1, 6, name="cousin", cohortName="org")
    assert reach(view(cluster_queue(4, cohortName="team"), cousin, cohorts=cohorts)) == (19, 25)


def test_a_cycle_of_cohorts_is_survived():
    cohorts = [named("x", parentName="y"), named("y", parentName="x")]
    assert reach(view(cluster_queue(4, cohortName="x"), cohorts=cohorts)) == (4, 4)


def test_hidden_cohorts_rule_nothing_out():
    cluster = view(cluster_queue(4, cohortName="all"), cohorts=None)
    assert [cluster.fit(job(cpu=n)).room for n in (4, 5)] == [Room.FREE, Room.UNKNOWN]
