"""An elastic job: one copy, handed from each Workload to the next."""

from dataclasses import replace

from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.decision.plan import Plan, SetClaim
from dispatcher.kube.meta import merged
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.mirroring import workload_of_copy
from dispatcher.kueue.workload import Workload
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s
from tests.unit.controllers.workload.decision.states import names, on, worker_actions


def sliced(workload, count, name=o.WORKLOAD.name, replaces=None):
    annotations = {api.ELASTIC_JOB: "true"}
    if replaces:
        annotations[api.REPLACEMENT_FOR] = str(ObjectKey.of(replaces))
    uid = name if replaces else "workload"
    metadata = {"name": name, "uid": uid, "creationTimestamp": o.LONG_AGO}
    pod_sets = [{"name": "main", "count": count}]
    workload = merged(workload, {"metadata": {**metadata, "annotations": annotations}})
    return o.with_spec(workload, podSets=pod_sets)


def replaced(workload):
    return o.finished(workload, "WorkloadSliceReplaced")


FIRST = sliced(s.COMMITTED, 2)
SECOND = o.with_status(sliced(s.RESERVED, 5, "second", replaces=FIRST), clusterName="a")
SUCCESSOR = o.with_claim(SECOND, s.CLAIM)
JOB = o.with_spec(s.RUNNING_JOB, parallelism=9)
COPY = o.with_spec(s.RUNNING_COPY, parallelism=2)
MIRROR = o.owned_by(s.admitted_on("a", FIRST), COPY)


def decided(workload, siblings=(), mirror=None, copy=COPY, job=JOB, former=MIRROR):
    remote = replace(on("a", mirror, copy), former_mirror=former and Workload(former))
    observed = s.seen(workload, remote, job=job)
    key = ObjectKey.of(workload) if workload else o.WORKLOAD
    return decide(replace(observed, key=key, siblings=[*map(Workload, siblings)]))


def test_a_lost_workers_result_counts_only_if_it_ran_all_that_the_job_now_asks_for():
    def steps(ran, claim):
        job = o.with_spec(s.NEW_JOB, completionMode="Indexed", parallelism=5, completions=5)
        finished = {**s.copy_on("b", FIRST), "status": s.FINISHED_COPY["status"]}
        workload = o.with_claim(sliced(s.NOMINATED, 5, "second", replaces=FIRST), claim)
        returned = on("b", None, o.with_spec(finished, completions=ran))
        remotes = on("a", s.admitted_on("a", workload)), returned
        return decide(s.seen(workload, *remotes, job=job, key=ObjectKey.of(workload))).steps

    released = replace(s.CLAIM, stands=False)

    assert names(steps(2, s.CLAIM))[-1] == "Create Job on a"
    assert names(steps(5, s.CLAIM))[-1] == "Delete Workload on a"
    assert names(steps(2, released)) == ["SetCheck"]
    assert [step.claim.cluster for step in steps(5, released)] == ["b"]


def test_growth_that_has_no_quota_yet_reaches_neither_a_running_copy_nor_a_new_one():
    assert decided(FIRST, [o.without_quota(SECOND)], MIRROR) == Plan()

    starting = decided(sliced(s.NOMINATED, 2), (), s.admitted_on("a", FIRST), None, s.NEW_JOB)
    assert starting.steps[-1].obj["spec"]["parallelism"] == 2


def test_a_successor_waits_until_its_predecessor_is_finished():
    assert decided(SECOND, [FIRST]) == Plan(defers_to=o.WORKLOAD)


def test_of_slices_made_in_one_second_the_last_is_in_charge_once_all_have_finished():
    last = o.finished(sliced(s.COMMITTED, 6, "a-last", replaces=SECOND), "Succeeded")

    plan = decided(o.finished(FIRST, "OutOfSync"), [replaced(SECOND), last])

    assert plan.defers_to == ObjectKey.of(last)


def test_a_replaced_slice_keeps_its_mirror_for_as_long_as_the_copy_runs_under_it():
    moved = merged(COPY, {"metadata": {"labels": {api.PREBUILT_WORKLOAD: "second"}}})

    for first in (replaced(FIRST), None):
        assert decided(first, [SUCCESSOR], MIRROR) == Plan(defers_to=ObjectKey.of(SUCCESSOR))
        assert worker_actions(decided(first, [SUCCESSOR], MIRROR, moved)) == {
            "a": ["ConfirmManager", "ConfirmWorker", "Delete Workload on a"]
        }


def test_the_claim_is_inherited_across_a_slice_that_never_made_one():
    third = sliced(s.RESERVED, 6, "third", replaces=SECOND)

    assert decided(third, [replaced(FIRST), replaced(SECOND)]) == Plan.of(SetClaim(s.CLAIM))


def test_a_released_claim_is_not_inherited():
    released = o.with_claim(FIRST, replace(s.CLAIM, stands=False))

    assert decided(SECOND, [replaced(released)], copy=None, job=s.NEW_JOB).awaits_placement


def test_the_new_mirror_replaces_the_one_that_the_copy_runs_under():
    third = o.with_claim(sliced(s.RESERVED, 6, "third", replaces=SECOND), s.CLAIM)

    [create] = decided(third, [replaced(FIRST), replaced(SUCCESSOR)]).steps

    assert Workload(create.obj).replaces == o.WORKLOAD


def test_the_copy_grows_once_the_worker_has_admitted_the_slice_and_then_comes_the_commit():
    past, mirror = [replaced(FIRST)], s.admitted_on("a", SUCCESSOR)

    [waiting] = decided(SUCCESSOR, past, s.mirror_on("a", SUCCESSOR)).steps
    _, handover = decided(SUCCESSOR, past, mirror).steps
    grown = merged(COPY, handover.patch)

    assert waiting.message == 'Waiting to grow on "a"'
    assert (grown["spec"]["parallelism"], workload_of_copy(grown)) == (5, ObjectKey.of(SUCCESSOR))
    assert names(decided(SUCCESSOR, past, mirror, grown).steps) == ["Commit"]


def test_an_evicted_successor_stops_the_copy_that_it_inherited():
    assert names(decided(o.evicted(SUCCESSOR), [replaced(FIRST)]).steps)[-1] == "Delete Job on a"


def test_a_copy_that_was_stopped_while_growth_waited_is_removed_so_that_the_job_can_move():
    for former in (o.evicted(MIRROR), None):
        plan = decided(SUCCESSOR, [replaced(FIRST)], s.mirror_on("a", SUCCESSOR), former=former)

        assert names(plan.steps)[-1] == "Delete Job on a"


def test_once_the_job_has_ended_its_copy_is_the_last_slices_to_keep_or_remove():
    last = o.finished(SUCCESSOR)

    assert decided(replaced(FIRST), [last], copy=s.FINISHED_COPY) == Plan(
        defers_to=ObjectKey.of(last)
    )
    saving = decided(o.finished(SECOND), [replaced(FIRST)], copy=s.FINISHED_COPY)
    assert names(saving.steps) == ["SetJobStatus"]


def test_shrinking_marks_the_mirror_as_a_replacement_before_it_touches_the_copy():
    of_mirror, of_copy = decided(sliced(s.COMMITTED, 1), (), MIRROR).worker_actions["a"]

    shrunk = Workload(merged(MIRROR, of_mirror.patch))
    assert (shrunk.counts, shrunk.replaces) == ({"main": 1}, ObjectKey(o.JOB.namespace, "-"))
    assert of_copy.patch == {"spec": {"parallelism": 1}}


def test_a_successor_that_has_quota_before_it_has_our_check_leaves_the_copy_running():
    unchecked = o.with_status(SECOND, admissionChecks=None)

    assert decided(unchecked, [replaced(FIRST)]) == Plan()


def test_a_mirror_that_took_the_copys_quota_stays_though_its_slice_was_replaced_too():
    third = sliced(s.RESERVED, 6, "third", replaces=SECOND)
    others, mirror = [replaced(FIRST), third], s.admitted_on("a", SUCCESSOR)

    for former in (MIRROR, replaced(MIRROR)):
        assert not decided(replaced(SUCCESSOR), others, mirror, former=former).worker_actions
    assert decided(replaced(SUCCESSOR), others, s.mirror_on("a", SUCCESSOR)).worker_actions


def test_a_waiting_mirror_comes_to_replace_whichever_has_the_copys_quota():
    third = o.with_claim(sliced(s.RESERVED, 6, "third", replaces=SECOND), s.CLAIM)
    past = [replaced(FIRST), replaced(SUCCESSOR)]
    [create] = decided(third, past).steps
    mirror = o.with_metadata(create.obj, uid="third mirror")

    [patch] = decided(third, past, mirror, former=s.admitted_on("a", SUCCESSOR)).steps

    assert Workload(merged(mirror, patch.patch)).replaces == ObjectKey.of(SUCCESSOR)
