"""A LeaderWorkerSet's further replicas, which go where the first went."""

from dataclasses import replace

import pytest

from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.decision.nomination import decide_nominations
from dispatcher.controllers.workload.decision.plan import Plan
from dispatcher.kueue import api
from dispatcher.kueue.workload import Workload
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s
from tests.unit.controllers.workload.decision.states import names, on, worker_actions

JOINED = o.admitted(o.committed(s.NOMINATED, "a"))


def replica(workload, index):
    return o.with_metadata(workload, annotations={api.REPLICA_INDEX: str(index)})


def seen(follower, first=s.COMMITTED, mirror=None, **more):
    observed = s.seen(replica(follower, 1), on("a", mirror, **more))
    return replace(observed, siblings=[Workload(replica(first, 0))])


def test_it_waits_for_the_first_replica_and_is_never_placed_by_itself():
    observed = seen(s.RESERVED, first=s.NOMINATED)
    plan = decide(observed)

    assert "Waiting for the first replica" in plan.steps[0].message
    assert not plan.awaits_placement
    assert decide_nominations(observed) == Plan()


def test_it_does_not_sit_on_the_quota_that_the_first_replica_needs():
    starved = o.without_quota(s.RESERVED)

    assert decide(seen(s.RESERVED, starved)).steps[0].state == "Retry"
    assert decide(seen(s.RESERVED, o.with_spec(starved, active=False))).steps[0].state == "Pending"


def test_it_keeps_its_quota_while_a_new_first_replica_awaits_evaluation():
    queued = o.with_condition(s.RESERVED, "QuotaReserved", False, "PendingEvaluation")
    requeued = o.with_condition(queued, "Evicted", reason="Preempted")

    assert decide(seen(s.RESERVED, queued)).steps[0].state == "Pending"
    assert decide(seen(s.RESERVED, requeued)).steps[0].state == "Retry"


def test_it_is_mirrored_and_committed_there_with_no_claim_and_no_copy():
    assert decide(seen(s.RESERVED)).steps[0].clusters == ("a",)
    assert worker_actions(decide(seen(s.NOMINATED))) == {"a": ["Create Workload on a"]}
    assert names(decide(seen(s.NOMINATED, mirror=s.admitted_on("a"))).steps) == ["Commit"]
    assert decide(seen(JOINED, mirror=s.admitted_on("a"))) == Plan()


@pytest.mark.parametrize(
    ("first", "mirror"),
    [
        (o.evicted(s.COMMITTED), s.admitted_on("a")),
        (o.committed(s.COMMITTED, "b"), s.admitted_on("a")),
        (s.COMMITTED, o.evicted(s.admitted_on("a"))),
    ],
    ids=["the first is evicted", "the first has moved", "it is preempted on the worker"],
)
def test_it_is_dispatched_again_when(first, mirror):
    assert decide(seen(JOINED, first, mirror)).steps[-1].state == "Retry"


def test_it_outlasts_an_outage_for_as_long_as_the_first_replica_does():
    assert decide(seen(JOINED, silent_for=2 * s.TIMEOUT)) == Plan()


def test_its_eviction_removes_its_own_mirror():
    plan = decide(seen(o.evicted(JOINED), mirror=s.admitted_on("a")))

    assert worker_actions(plan) == {"a": ["Delete Workload on a"]}
