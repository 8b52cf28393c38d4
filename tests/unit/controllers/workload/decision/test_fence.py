"""Nothing is sent outside a fence, and no work is lost to one."""

from dataclasses import replace

import pytest

from dispatcher.controllers.workload.decision.copies import follow_edits
from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.decision.nomination import decide_nominations
from dispatcher.controllers.workload.decision.plan import Plan, ReportOutsideFence
from dispatcher.controllers.workload.decision.state import Copy, ManagerJob, Remote
from dispatcher.jobs.copying import copy_for
from dispatcher.kube.meta import merged
from dispatcher.kueue.mirroring import copy_of
from dispatcher.kueue.workload import Workload
from dispatcher_adapters import LeaderWorkerSet
from tests.unit.controllers.queueing.kind import PausedBake
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s
from tests.unit.controllers.workload.decision import test_follower as replicas
from tests.unit.controllers.workload.decision import test_groups as groups
from tests.unit.controllers.workload.decision import test_slices as slices
from tests.unit.controllers.workload.decision import test_starting as custom
from tests.unit.controllers.workload.decision.states import names, on, worker_actions
from tests.unit.controllers.workload.decision.test_running import Resizable

OUTSIDE = {"excluded": {"a": "outside"}, "outside_fence": {"a": "outside"}}
UNKNOWN = {"excluded": dict.fromkeys("ab", "not known"), "fence_unknown": "the watch is broken"}
either = pytest.mark.parametrize("fence", [OUTSIDE, UNKNOWN], ids=["outside", "unknown"])


def test_a_waiting_jobs_mirror_is_removed_even_if_it_was_admitted():
    plan = decide(s.seen(s.NOMINATED, on("a", s.admitted_on("a")), **OUTSIDE))

    assert (plan.steps, worker_actions(plan)) == ((), {"a": ["Delete Workload on a"]})


def test_a_claim_without_a_copy_is_given_up():
    plan = decide(s.seen(s.CLAIMED, on("a", s.admitted_on("a")), **OUTSIDE))

    assert names(plan.steps) == ["ConfirmManager", "ConfirmWorker", "Delete Workload on a"]


@pytest.mark.parametrize("workload", [s.RESERVED, s.NOMINATED, s.CLAIMED])
def test_while_the_fence_is_unknown_a_job_neither_goes_on_nor_loses_its_mirror(workload):
    mirror = s.admitted_on("a") if Workload(workload).nominations else None

    plan = decide(s.seen(workload, on("a", mirror), proposal=s.proposing("b"), **UNKNOWN))

    [check] = plan.steps
    assert (check.state, plan.worker_actions) == ("Pending", {})
    assert check.message.endswith("the watch is broken")


@pytest.mark.parametrize("decision", [decide, decide_nominations])
def test_a_job_is_held_for_a_fence_without_workers_and_then_gives_its_quota_back(decision):
    observed = s.seen(s.RESERVED, fence_problem="it matches no worker")
    reserved_at = Workload(s.RESERVED).reserved_at

    [held] = decision(replace(observed, unix_time=reserved_at)).steps
    assert held.message == "Held until this is corrected: it matches no worker"
    assert names(decision(replace(observed, unix_time=reserved_at + 30)).steps) == ["Evict"]


def test_a_running_job_is_left_alone_and_its_owner_is_told():
    for decision in decide, decide_nominations:
        assert decision(s.running(**OUTSIDE)) == Plan.of(ReportOutsideFence("a", "outside"))
        assert decision(s.running(**UNKNOWN)) == Plan()


@either
def test_an_edit_is_not_forwarded(fence):
    edited = {"job": o.with_spec(s.RUNNING_JOB, parallelism=7), "adapter": Resizable()}

    assert worker_actions(decide(s.running(**edited))) == {"a": ["Patch Job on a"]}
    plan = decide(s.running(**edited, **fence))
    assert plan.worker_actions == {}
    assert ("ReportEdits" in names(plan.steps)) == (fence is OUTSIDE)


@either
def test_a_new_pod_of_a_running_group_waits_and_the_group_runs_on(fence):
    members = [groups.RUNNING, groups.pod("two")]

    check = groups.decided(s.COMMITTED, members, [groups.copy("one")], **fence).steps[-1]

    assert check.state == "Ready"
    assert 'a new Pod is not sent to "a"' in check.message


@either
def test_a_further_replica_gets_no_mirror(fence):
    assert decide(replace(replicas.seen(s.NOMINATED), **fence)).worker_actions == {}

    plan = decide(replace(replicas.seen(s.NOMINATED, mirror=s.mirror_on("a")), **fence))
    assert worker_actions(plan) == ({"a": ["Delete Workload on a"]} if fence is OUTSIDE else {})


def steps_of_next_slice(count, mirror=None, former=slices.MIRROR):
    remote = replace(on("a", mirror, slices.COPY), former_mirror=Workload(former))
    successor = Workload(o.with_spec(slices.SUCCESSOR, podSets=[{"name": "main", "count": count}]))
    observed = s.seen(successor.json, remote, job=slices.JOB, key=successor.key, **OUTSIDE)
    return decide(replace(observed, siblings=[Workload(slices.replaced(slices.FIRST))])).steps


def test_an_elastic_job_does_not_grow():
    report, check = steps_of_next_slice(5)
    assert report == ReportOutsideFence("a", "outside")
    assert check.message == 'Waiting to grow on "a": outside'
    mirror = s.mirror_on("a", slices.SECOND)
    assert names(steps_of_next_slice(5, mirror)) == ["Delete Workload on a"]


def test_an_elastic_job_that_waits_to_grow_still_shrinks():
    [of_mirror] = steps_of_next_slice(1)
    assert (of_mirror.obj, of_mirror.patch["spec"]["podSets"][0]["count"]) == (slices.MIRROR, 1)

    [of_copy] = steps_of_next_slice(1, former=merged(slices.MIRROR, of_mirror.patch))
    assert (of_copy.patch, of_copy.edited) == ({"spec": {"parallelism": 1}}, None)


def test_an_elastic_job_still_shrinks_since_its_quota_is_gone():
    observed = s.running(slices.sliced(s.COMMITTED, 1), slices.MIRROR, slices.COPY, **OUTSIDE)

    _, of_copy = decide(observed).worker_actions["a"]

    assert (of_copy.patch, of_copy.edited) == ({"spec": {"parallelism": 1}}, None)


@pytest.mark.parametrize(
    ("edit", "forwarded", "is_reported"),
    [
        ({"replicas": 2}, [{"replicas": 2}], False),
        ({"replicas": 2, "startupPolicy": "LeaderReady"}, [{"replicas": 2}], True),
        ({"replicas": 5}, [], True),
    ],
)
def test_a_leader_worker_set_only_loses_replicas(edit, forwarded, is_reported):
    adapter, workload = LeaderWorkerSet(), Workload(replicas.replica(s.COMMITTED, 0))
    spec = {"replicas": 4, "leaderWorkerTemplate": {"workerTemplate": {"spec": {"containers": []}}}}
    job = {"metadata": {"namespace": "team", "name": "serve", "uid": "job"}, "spec": spec}
    copy = copy_of(copy_for(adapter, job, workload, []), "job", workload, "a", o.ORIGIN)

    def follow(copy):
        edited = ManagerJob(adapter, (o.with_spec(job, **edit),))
        remote = Remote("a", None, (Copy(adapter.resource, copy),))
        return follow_edits(s.seen(workload.json, **OUTSIDE), workload, edited, remote)

    patches, _ = follow(copy)
    assert [(each.patch["spec"], each.edited) for each in patches] == [(f, None) for f in forwarded]
    patches, reports = follow(merged(copy, patches[0].patch) if patches else copy)
    assert (patches, bool(reports)) == ((), is_reported)


def test_a_copy_that_we_have_yet_to_start_is_not_started():
    remote = custom.on_a(copy=custom.new_copy(adapter=PausedBake))

    def steps(**fence):
        return decide(custom.seen(custom.COMMITTED, remote, adapter=PausedBake, **fence)).steps

    assert "Patch Bake on a" in names(steps())
    assert [each.state for each in steps(**OUTSIDE)] == ["Retry"]
    assert steps(**UNKNOWN) == ()


def test_in_nominate_mode_a_proposal_from_before_the_fence_is_not_stored():
    observed = s.seen(s.RESERVED, proposal=s.proposing("a", "b"), excluded={"a": "outside"})

    [nomination] = decide_nominations(observed).steps

    assert nomination.clusters == ("b",)


def test_in_nominate_mode_a_nominee_outside_ends_the_attempt():
    [check] = decide_nominations(s.seen(s.NOMINATED, **OUTSIDE)).steps
    assert (check.state, check.message) == ("Retry", 'Dispatching again: on "a", outside')

    plan = decide_nominations(s.seen(s.RESERVED, proposal=s.proposing("a"), **UNKNOWN))
    assert names(plan.steps) == ["SetCheck"]
