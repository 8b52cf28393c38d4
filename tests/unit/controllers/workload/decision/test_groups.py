"""A pod group: many objects under one Workload."""

from dataclasses import replace

from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.decision.plan import Plan
from dispatcher.controllers.workload.decision.state import Copy, ManagerJob, Remote
from dispatcher.kube.resources import PODS
from dispatcher.kueue import api
from dispatcher.kueue.mirroring import copy_of
from dispatcher.kueue.workload import Shape, Workload
from dispatcher_adapters import Pod
from dispatcher_adapters.gates import REMOTE
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s
from tests.unit.controllers.workload.decision.states import names, worker_actions


def pod(name, phase="Pending", gates=(REMOTE,), **metadata):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": o.JOB.namespace, "name": name, "uid": name, **metadata},
        "spec": {"schedulingGates": [{"name": gate} for gate in gates]},
        "status": {"phase": phase},
    }


def copy(name, phase="Running", **metadata):
    made = copy_of(Pod().copy_of(pod(name)), name, Workload(s.RESERVED), "a", o.ORIGIN)
    metadata |= {"uid": f"copy of {name}", "creationTimestamp": o.LONG_AGO}
    started = made if phase == "Pending" else o.with_spec(made, schedulingGates=None)
    return o.with_status(o.with_metadata(started, **metadata), phase=phase)


def decided(workload, members, copies=(), mirror=s.ADOPTED, owners=None, others=(), **more):
    references = [
        {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": name}
        for name in owners or [member["metadata"]["name"] for member in members]
    ]
    marked = {api.IS_GROUP_WORKLOAD: "true"}
    workload = o.with_metadata(workload, ownerReferences=references, annotations=marked)
    remote = Remote("a", Workload(mirror), tuple(Copy(PODS, each) for each in copies))
    observed = s.seen(workload, remote, *others, **more)
    return decide(replace(observed, job=ManagerJob(Pod(), tuple(members), Shape.POD_GROUP)))


def targets(plan):
    objects = (getattr(step, "obj", None) or getattr(step, "member", None) for step in plan.steps)
    return [obj["metadata"]["name"] for obj in objects if obj]


RUNNING, GOING = pod("one", "Running"), {"deletionTimestamp": o.LONG_AGO}


def test_one_claim_covers_every_member_that_has_yet_to_end():
    members = [pod("one"), pod("done", "Succeeded"), pod("going", **GOING), pod("two")]

    plan = decided(s.NOMINATED, members, mirror=s.admitted_on("a"))

    assert names(plan.steps) == ["PreBind", "SetClaim", "Create Pod on a", "Create Pod on a"]
    assert targets(plan) == ["one", "two"]


def test_the_commit_waits_for_the_last_copy():
    members = [pod("one"), pod("two")]

    assert targets(decided(s.CLAIMED, members, [copy("one")])) == ["two"]
    assert names(decided(s.CLAIMED, members, [copy("one"), copy("two")]).steps) == ["Commit"]


def test_a_returned_result_stops_the_replacement_only_if_it_covers_every_member():
    def last_step(members, mirror):
        copies = tuple(Copy(PODS, copy(name, "Succeeded")) for name in ("one", "two"))
        returned = Remote("b", Workload(mirror), copies)
        plan = decided(s.CLAIMED, [*map(pod, members)], (), s.admitted_on("a"), others=[returned])
        return names(plan.steps)[-1]

    unfinished = s.admitted_on("b")
    finished = o.finished(unfinished, "Succeeded")

    assert last_step(["one", "two"], finished) == "Delete Workload on a"
    assert last_step(["one", "new"], finished) == "Create Pod on a"
    assert last_step(["one", "two"], unfinished) == "Create Pod on a"


def test_a_returned_result_is_adopted_only_if_it_covers_every_member():
    def steps(*members):
        copies = tuple(Copy(PODS, copy(name, "Succeeded")) for name in ("one", "two"))
        returned = Remote("b", Workload(o.finished(s.admitted_on("b"), "Succeeded")), copies)
        plan = decided(s.NOMINATED, [*map(pod, members)], (), s.admitted_on("a"), others=[returned])
        return names(plan.steps)

    assert steps("one", "two") == ["SetClaim"]
    assert steps("one", "new") == ["SetCheck"]


def test_one_member_without_the_gate_rejects_the_group():
    [rejection] = decided(s.RESERVED, [pod("one"), pod("loose", gates=())]).steps

    assert rejection.state == "Rejected"
    assert rejection.message.startswith("The owner is not managed by Kueue: Pod loose: it lacks")


def test_a_group_with_nothing_left_to_run_is_not_placed():
    assert not decided(s.RESERVED, [pod("one", "Failed")]).awaits_placement


def test_one_members_end_is_reported_and_is_not_the_groups():
    copies = [copy("one"), copy("two", "Failed")]

    assert targets(decided(s.COMMITTED, [RUNNING, pod("two", "Running")], copies)) == ["two"]
    assert decided(s.COMMITTED, [RUNNING, pod("two", "Failed")], copies) == Plan()


def test_a_newcomer_gets_a_copy_under_a_confirmed_claim():
    plan = decided(s.COMMITTED, [RUNNING, pod("new")], [copy("one")])

    assert names(plan.steps) == ["ConfirmManager", "Create Pod on a"]


def test_it_does_so_even_if_another_members_status_cannot_be_written():
    plan = decided(s.COMMITTED, [pod("one"), pod("new")], [copy("one")])

    assert names(plan.steps) == ["ConfirmManager", "Create Pod on a", "SetJobStatus"]


def test_a_member_that_ran_or_could_run_on_the_manager_never_gets_a_second_copy():
    for member in (pod("two", "Running"), pod("two", gates=())):
        plan = decided(s.COMMITTED, [RUNNING, member], [copy("one")])

        assert names(plan.steps) == ["ConfirmWorker", "SetCheck"]


def test_a_newcomer_waits_until_the_copy_of_the_member_that_left_has_gone():
    members = [RUNNING, pod("left", "Running", **GOING), pod("new")]

    leaving = decided(s.COMMITTED, members, [copy("one"), copy("left")])
    lingering = decided(s.COMMITTED, members, [copy("one"), copy("left", **GOING)])

    assert (names(leaving.steps), targets(leaving)) == (
        ["ConfirmManager", "Delete Pod on a"],
        ["left"],
    )
    assert lingering == Plan()


def test_a_member_that_our_cache_has_yet_to_show_keeps_its_copy():
    assert (
        decided(s.COMMITTED, [RUNNING], [copy("one"), copy("two")], owners=["one", "two"]) == Plan()
    )


def test_an_eviction_saves_each_result_before_it_removes_every_copy():
    evicted, copies = o.evicted(s.COMMITTED), [copy("one"), copy("two", "Succeeded")]

    assert targets(decided(evicted, [RUNNING, pod("two", "Running")], copies)) == ["two"]
    assert names(decided(evicted, [RUNNING, pod("two", "Succeeded")], copies).steps)[2:] == [
        "Delete Workload on a",
        "SetJobStatus",
        "Delete Pod on a",
        "Delete Pod on a",
    ]


def test_the_mirror_ends_the_group_though_the_member_that_it_names_is_long_gone():
    done = [pod("new", "Succeeded")], [copy("new", "Succeeded")]

    assert names(decided(s.COMMITTED, *done, o.finished(s.ADOPTED)).steps)[-1] == "Finish"


def test_a_deleted_copy_that_kueues_finalizer_holds_is_let_go():
    stuck = copy("one", "Failed", finalizers=[api.POD_FINALIZER], **GOING)

    plan = decided(o.finished(s.COMMITTED), [pod("one", "Failed")], [stuck])

    assert worker_actions(plan) == {"a": ["Delete Workload on a", "Delete Pod on a"]}


def test_a_newcomer_that_asks_for_another_worker_gets_no_copy_and_the_check_says_why():
    elsewhere = pod("two", annotations={"multicluster-dispatcher.dev/clusters": "b"})

    (write,) = decided(s.COMMITTED, [RUNNING, elsewhere], [copy("one")]).steps

    assert write.state == "Ready"
    assert "multicluster-dispatcher.dev/clusters" in write.message
