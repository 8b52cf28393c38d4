import pytest

from dispatcher.app.membership.identity import Identity
from dispatcher.app.membership.leftovers import Leftovers
from dispatcher.kube.resources import JOBS, Key
from dispatcher.kueue import api, names

LEFTOVERS = Leftovers(
    Identity("oslo", "us", "worker"), frozenset({"known"}), frozenset({Key("team", "adopted")})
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

    assert LEFTOVERS.includes(JOBS, copy) is is_ours
