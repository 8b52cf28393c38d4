"""A check stays Rejected until the Workload is reactivated, although Kueue resets it."""

import pytest

from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.decision.plan import LiftRejection
from dispatcher.controllers.workload.decision.state import ForeignJob
from dispatcher.kueue import api
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s
from tests.unit.controllers.workload.decision.states import seen

RESET = o.deactivated_by_check(s.RESERVED)
REJECTED = o.with_check(RESET, "Rejected")
CAUSES = [
    {"has_adapter": False, "job": None},
    {"job": o.with_spec(s.NEW_JOB, managedBy=None)},
    {"job": None, "foreign_job": ForeignJob("the job has another Workload", is_controller=False)},
    {"namespace_refusal": "the namespace is not selected"},
    {"job_refusal": "it names too many Secrets"},
]


@pytest.mark.parametrize("cause", CAUSES)
def test_a_check_that_kueue_has_reset_is_rejected_again_and_only_once(cause):
    [rejection] = decide(seen(s.RESERVED, **cause)).steps

    assert rejection.state == "Rejected"
    assert decide(seen(RESET, **cause)).steps == (rejection,)
    assert decide(seen(REJECTED, **cause)).steps == ()


def test_the_check_of_a_later_replica_is_rejected_again_too():
    replica = o.with_metadata(RESET, annotations={api.REPLICA_INDEX: "1"})

    [rejection] = decide(seen(replica, job=o.with_spec(s.NEW_JOB, managedBy=None))).steps

    assert rejection.state == "Rejected"


@pytest.mark.parametrize("cause", CAUSES)
def test_reactivation_lifts_the_rejection_so_that_the_job_is_checked_again(cause):
    assert decide(seen(o.with_spec(REJECTED, active=True), **cause)).steps == (LiftRejection(),)
    assert decide(seen(o.with_spec(RESET, active=True), **cause)).steps == ()


def test_a_check_stays_rejected_when_its_cause_goes():
    assert decide(seen(REJECTED)).steps == ()


def test_a_reactivated_workload_that_kueue_keeps_out_of_its_queue_is_queued_again():
    kept_out = o.with_condition(RESET, "Requeued", False, "DeactivatedDueToAdmissionCheck")

    assert decide(seen(kept_out)).steps == ()
    assert decide(seen(o.with_spec(kept_out, active=True))).steps == (LiftRejection(),)


def test_a_workload_that_its_owner_deactivated_is_not_rejected():
    paused = o.with_condition(RESET, "Evicted", reason="Deactivated")

    assert decide(seen(paused, namespace_refusal="no")).steps == ()
