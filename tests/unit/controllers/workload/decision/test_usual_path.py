import pytest

from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.decision.plan import (
    Commit,
    Finish,
    Nominate,
    Plan,
    SetClaim,
    SetJobStatus,
)
from dispatcher.kueue.mirroring import Stamp
from dispatcher_adapters import BatchJob
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s
from tests.unit.controllers.workload.decision.states import names, on, running, seen, worker_actions

PROPOSAL = s.proposing("a")


def test_it_takes_three_workload_writes_two_worker_requests_and_no_read():
    stages = [
        seen(s.RESERVED, proposal=PROPOSAL),
        seen(s.NOMINATED),
        seen(s.NOMINATED, on("a", s.mirror_on("a"))),
        seen(s.NOMINATED, on("a", s.admitted_on("a"))),
        seen(s.CLAIMED, on("a", s.admitted_on("a"), s.copy_on("a"))),
        seen(s.COMMITTED, on("a", s.admitted_on("a"), s.copy_on("a"))),
    ]

    assert [(names(plan.steps), worker_actions(plan)) for plan in map(decide, stages)] == [
        (["Nominate"], {}),
        ([], {"a": ["Create Workload on a"]}),
        ([], {}),
        (["PreBind", "SetClaim", "Create Job on a"], {}),
        (["Commit"], {}),
        ([], {}),
    ]


@pytest.mark.parametrize(("is_copy_tested", "copies"), [(False, 1), (True, 0)])
def test_the_adapter_is_tested_once_before_the_mirror_is_made(is_copy_tested, copies):
    made = []

    class Counting(BatchJob):
        def copy_of(self, job):
            made.append(job)
            return super().copy_of(job)

    plan = decide(seen(s.NOMINATED, adapter=Counting(), is_copy_tested=is_copy_tested))

    assert (worker_actions(plan), len(made)) == ({"a": ["Create Workload on a"]}, copies)


def test_a_workload_with_quota_awaits_placement():
    assert decide(seen(s.RESERVED)) == Plan(awaits_placement=True)


def test_a_workload_without_quota_is_left_alone():
    assert decide(seen(o.without_quota(s.RESERVED), proposal=PROPOSAL)) == Plan()


def test_the_nomination_carries_the_placement_record():
    [step] = decide(seen(s.RESERVED, proposal=PROPOSAL)).steps

    assert step == Nominate(("a",), "Nominated a (has room).", s.wait_with(PROPOSAL))


def test_the_claim_and_the_suspended_copy_name_the_cluster_and_the_attempt():
    second = o.nominated(o.reserved(o.evicted(s.RESERVED)), "a", "b")

    _, claim, create = decide(seen(second, on("b", s.admitted_on("b", second)))).steps

    assert claim == SetClaim(s.Claim("b", 1, o.ORIGIN))
    assert Stamp.on(create.obj) == Stamp("b", "job", "workload", "1")
    assert create.obj["spec"] == {"suspend": True, "template": {}}


def test_quota_on_a_worker_is_not_admission():
    assert decide(seen(s.NOMINATED, on("a", o.reserved(s.mirror_on("a"))))).steps == ()


@pytest.mark.parametrize("is_restarted", [False, True])
def test_the_claim_has_the_placement_record_with_the_winner_first(is_restarted):
    full = s.proposing("a", "b", why="no room for cpu")
    workload = s.waiting_with(o.nominated(s.RESERVED, "a", "b"), full)
    proposal = None if is_restarted else full

    _, claim, _ = decide(seen(workload, on("b", s.admitted_on("b")), proposal=proposal)).steps

    assert claim.record.message == "Nominated b (has room), a (no room for cpu)."


def test_after_the_commit_the_losers_mirror_goes():
    workload = o.with_claim(o.nominated(s.RESERVED, "a", "b", message="a fits best."), s.CLAIM)

    plan = decide(running(workload, s.ADOPTED, s.RUNNING_COPY, on("b", s.admitted_on("b"))))

    assert plan.steps == (Commit("a"),)
    assert worker_actions(plan) == {"b": ["Delete Workload on b"]}


def test_the_commit_names_the_pod_sets_that_have_a_topology():
    assignments = [{"name": "leader"}, {"name": "workers", "topologyAssignment": {"levels": []}}]
    mirror = o.with_status(s.ADOPTED, admission={"podSetAssignments": assignments})

    (commit,) = decide(running(s.CLAIMED, mirror)).steps

    assert commit.placed_pod_sets == {"workers"}


def test_status_is_copied_back_when_it_differs():
    assert decide(running()) == Plan()
    copy = o.with_status(s.RUNNING_COPY, failed=1)
    assert decide(running(copy=copy)).steps == (SetJobStatus(s.RUNNING_JOB, copy["status"]),)


def test_the_last_status_comes_first_then_finished_then_removal():
    mirror, ended = o.finished(s.ADOPTED), {**s.RUNNING_JOB, "status": s.FINISHED_COPY["status"]}

    saving = decide(running(s.COMMITTED, mirror, s.FINISHED_COPY))
    finishing = decide(running(s.COMMITTED, mirror, s.FINISHED_COPY, job=ended))
    removing = decide(running(o.finished(s.COMMITTED), mirror, s.FINISHED_COPY, job=ended))

    assert saving == Plan.of(SetJobStatus(s.RUNNING_JOB, ended["status"]))
    assert finishing == Plan.of(Finish("Succeeded", ""))
    assert removing.steps == ()
    assert worker_actions(removing) == {"a": ["Delete Workload on a", "Delete Job on a"]}
