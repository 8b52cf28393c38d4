import pytest

from dispatcher.kube.resources import JOBS, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.tools.membership.account import ClusterPair
from dispatcher.tools.membership.leave import RemoteObjects

ON_OSLO = RemoteObjects(
    ClusterPair("oslo", "us", "worker"),
    frozenset({"known"}),
    frozenset({ObjectKey("team", "adopted")}),
)


@pytest.mark.parametrize(
    ("annotations", "is_ours"),
    [
        ({names.CLUSTER: "oslo", names.MANAGER_UID: "us", names.WORKLOAD_UID: "gone"}, True),
        ({names.CLUSTER: "oslo", names.MANAGER_UID: "them", names.WORKLOAD_UID: "known"}, False),
        ({names.CLUSTER: "alias", names.MANAGER_UID: "us"}, False),
        ({names.CLUSTER: "oslo", names.WORKLOAD_UID: "known"}, True),
        ({names.CLUSTER: "oslo", names.WORKLOAD_UID: "unknown"}, False),
        ({api.PREBUILT_WORKLOAD: "adopted"}, True),
        ({api.PREBUILT_WORKLOAD: "stocks"}, False),
        ({}, False),
    ],
)
def test_only_what_this_manager_made_for_this_worker_is_removed(annotations, is_ours):
    copy = {"metadata": {"namespace": "team", "name": "job", "annotations": annotations}}

    assert ON_OSLO.includes(JOBS, copy) is is_ours
