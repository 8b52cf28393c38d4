import pytest

from dispatcher.kube.resources import ObjectKey
from dispatcher.sandbox.kueue_standin import status
from dispatcher.tools.status.queues import QuotaUsage, capacity_of
from tests.unit.placement.objects import cluster_queue, local_queue


def capacity(local_queues, cluster_queues):
    return capacity_of(
        *({ObjectKey.of(q): q for q in each} for each in (local_queues, cluster_queues))
    )


@pytest.mark.parametrize(
    ("queue", "state", "words"),
    [
        (cluster_queue(4, 3), "Active", ""),
        (cluster_queue(0, 0), "Active", ""),
        (cluster_queue(4, 4), "Full", "has no free cpu"),
        (cluster_queue(4, 4, cohortName="all"), "Active", ""),
        (cluster_queue(4, 4, cohortName="all", limits={"borrowingLimit": 0}), "Full", "cpu"),
        (cluster_queue(stopPolicy="None"), "Active", ""),
        (cluster_queue(stopPolicy="Hold"), "Stopped", "has stopPolicy Hold"),
        (
            status.with_condition(cluster_queue(), "Active", False, "FlavorNotFound", "no flavor"),
            "Inactive",
            "is inactive: no flavor",
        ),
        (cluster_queue(name="other"), "Inactive", "ClusterQueue main does not exist"),
    ],
)
def test_a_queues_state(queue, state, words):
    [view] = capacity([local_queue()], [queue]).queues

    assert (view.state, bool(view.message)) == (state, bool(words))
    assert words in view.message


def test_each_cluster_queue_is_shown_once_and_a_stopped_local_queue_beside_it():
    local_queues = [
        local_queue("a"),
        local_queue("b"),
        local_queue("c", stopPolicy="Hold"),
        local_queue("d", "gpu"),
    ]
    total, queues = capacity(local_queues, [cluster_queue(8, 1), cluster_queue(4, 4, name="gpu")])

    assert total == {"cpu": QuotaUsage(5, 12)}
    assert [(each.name, each.local_queues, each.state, each.quota) for each in queues] == [
        ("gpu", ["team/d"], "Full", {"cpu": QuotaUsage(4, 4)}),
        ("main", ["team/a", "team/b"], "Active", {"cpu": QuotaUsage(1, 8)}),
        ("team/c", ["team/c"], "Stopped", {}),
    ]
