import pytest

from dispatcher.controllers.workload.decision.nomination import MAX_NOMINATIONS, decide_nominations
from dispatcher.controllers.workload.decision.plan import Nominate, Plan, SetCheck
from dispatcher.kueue.workload import CheckState
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s
from tests.unit.controllers.workload.decision.states import seen

B = s.proposing("b")


def test_nominations_only_grow_and_no_worker_is_touched():
    plan = decide_nominations(seen(s.NOMINATED, proposal=B))

    assert plan == Plan((Nominate(("a", "b"), B.message, s.wait_with(B)),), awaits_placement=True)


def test_they_stop_growing_at_kueues_limit():
    full = s.waiting_with(o.nominated(s.RESERVED, *(f"c{n}" for n in range(MAX_NOMINATIONS))), B)

    assert decide_nominations(seen(full, proposal=B)).steps == ()


@pytest.mark.parametrize(
    "workload",
    [
        pytest.param(None, id="deleted"),
        pytest.param(o.with_metadata(s.RESERVED, deletionTimestamp=o.LONG_AGO), id="terminating"),
        pytest.param(o.without_quota(s.RESERVED), id="without quota"),
        pytest.param(o.evicted(s.RESERVED), id="evicted"),
        pytest.param(o.finished(s.RESERVED), id="finished"),
        pytest.param(o.with_status(s.RESERVED, clusterName="a"), id="placed"),
        pytest.param(o.with_check(s.RESERVED, "Pending", name="budget"), id="another check"),
    ],
)
def test_only_a_workload_that_waits_for_a_worker_is_nominated(workload):
    assert decide_nominations(seen(workload, proposal=B)) == Plan()


def test_the_job_is_waited_for_only_if_we_watch_its_kind():
    assert decide_nominations(seen(s.RESERVED, proposal=B, job=None)) == Plan()
    assert decide_nominations(seen(s.RESERVED, proposal=B, job=None, has_adapter=False)).steps


def test_a_namespace_is_refused_only_before_stock_may_have_started_the_job():
    fresh = decide_nominations(seen(s.RESERVED, namespace_refusal="no"))
    under_way = decide_nominations(seen(s.NOMINATED, namespace_refusal="no"))

    assert fresh.steps == (SetCheck(CheckState.REJECTED, "no"),)
    assert under_way.steps == ()
