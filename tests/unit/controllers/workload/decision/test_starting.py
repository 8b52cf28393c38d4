"""The decision for a kind that a worker's Kueue neither starts, stops nor finishes."""

from dataclasses import replace

import pytest

from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.decision.state import Copy, KindPause
from dispatcher.kube.meta import labels_of, merged, true_condition
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api, names
from tests.unit.controllers.queueing.kind import BAKE, DONE, RUNNING, Bake, PausedBake, workload_of
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s

TOLERATION = {"key": "gpu", "operator": "Exists"}
FLAVORS = {
    ObjectKey("", "gpu"): {"spec": {"nodeLabels": {"gpu": "a"}, "tolerations": [TOLERATION]}}
}
RESERVED = o.reserved(workload_of(BAKE))
NOMINATED = o.nominated(RESERVED, "a")
CLAIMED = o.with_claim(NOMINATED, s.CLAIM)
COMMITTED = o.admitted(o.committed(CLAIMED, "a"))
ASSIGNMENT = {"name": "main", "flavors": {"cpu": "gpu"}}
MIRROR = o.with_status(s.admitted_on("a", RESERVED), admission={"podSetAssignments": [ASSIGNMENT]})
READY_MIRROR = o.with_condition(MIRROR, api.PODS_READY)
LATER = s.NOW + 100


def on_a(mirror=MIRROR, copy=None, **more):
    copies = (Copy(Bake.resource, copy),) if copy else ()
    return replace(s.on("a", mirror), **{"copies": copies, "flavors": FLAVORS} | more)


def seen(workload, remote, job=BAKE, adapter=Bake, **more):
    return s.seen(workload, remote, job=job, adapter=adapter(), **more)


def new_copy(job=BAKE, adapter=Bake, **remote):
    create = decide(seen(NOMINATED, on_a(**remote), job, adapter)).steps[-1]
    return o.with_metadata(create.obj, uid="copy", creationTimestamp=o.LONG_AGO)


COPY = new_copy()


def test_the_copy_runs_on_the_nodes_of_its_mirrors_flavor():
    template = COPY["spec"]["template"]

    assert template["spec"]["nodeSelector"] == {"gpu": "a"}
    assert template["spec"]["tolerations"] == [TOLERATION]
    assert labels_of(template) == {api.POD_SET: "main", api.MIRRORS_POD: "true"}


def test_a_worker_whose_flavor_cannot_be_read_is_avoided():
    [avoid] = decide(seen(NOMINATED, on_a(flavors={}))).steps

    assert "ResourceFlavor gpu cannot be read" in avoid.reason


def test_the_copy_names_a_queue_only_where_its_pods_would_get_one_anyway():
    assert api.QUEUE_NAME not in labels_of(COPY)
    assert labels_of(new_copy(has_default_queue=True))[api.QUEUE_NAME] == "queue"


@pytest.mark.parametrize("own", [None, False, True])
def test_a_copy_is_created_suspended_and_gets_its_owners_value_after_the_commit(own):
    job = o.with_spec(BAKE, paused=own)
    copy = new_copy(job, PausedBake)
    assert copy["spec"]["paused"] is True
    assert s.names(decide(seen(CLAIMED, on_a(copy=copy), job, PausedBake)).steps) == ["Commit"]

    steps = decide(seen(COMMITTED, on_a(copy=copy), job, PausedBake)).steps

    assert s.names(steps) == ["ConfirmManager", "Patch Bake on a"]
    started = merged(copy, steps[1].patch)
    assert started["spec"].get("paused") == own
    assert names.NOT_STARTED not in started["metadata"]["annotations"]


def test_the_hold_is_confirmed_before_a_copy_that_starts_at_once_is_created():
    def steps_for(adapter):
        return s.names(decide(seen(NOMINATED, on_a(), adapter=adapter)).steps)

    assert steps_for(Bake) == ["PreBind", "ConfirmManager", "SetClaim", "Create Bake on a"]
    assert steps_for(PausedBake) == ["PreBind", "SetClaim", "Create Bake on a"]


def test_a_copy_that_starts_at_once_is_sent_again_only_if_the_worker_has_none():
    steps = decide(seen(CLAIMED, on_a())).steps

    assert s.names(steps) == ["ConfirmWorker", "ConfirmManager", "Create Bake on a"]


def test_a_job_that_has_outgrown_its_workload_gets_no_copy():
    larger = o.with_spec(BAKE, loaves=3)

    unclaimed = decide(seen(NOMINATED, on_a(), larger))
    claimed = decide(seen(CLAIMED, on_a(), larger))

    assert s.names(unclaimed.steps) == ["SetCheck"]
    assert s.names(claimed.steps) == ["ConfirmManager", "ConfirmWorker", "Delete Workload on a"]


def test_an_edit_is_forwarded_unless_it_changes_the_size():
    remote = on_a(READY_MIRROR, COPY)

    noted = decide(seen(COMMITTED, remote, o.with_spec(BAKE, note="rye")))
    larger = decide(seen(COMMITTED, remote, o.with_spec(BAKE, loaves=3)))

    assert s.worker_actions(noted) == {"a": ["Patch Bake on a"]}
    assert (s.names(larger.steps), larger.worker_actions) == (["ReportEdits"], {})


def test_the_mirror_shows_ready_pods_so_that_the_worker_does_not_evict_it():
    [patch] = decide(seen(COMMITTED, on_a(copy=COPY))).worker_actions["a"]

    assert true_condition(merged(MIRROR, patch.patch), api.PODS_READY)
    assert not decide(seen(COMMITTED, on_a(READY_MIRROR, COPY))).worker_actions


def test_an_evicted_jobs_copy_goes_before_either_cluster_frees_its_quota():
    plan = decide(seen(o.evicted(COMMITTED), on_a(copy=COPY), BAKE | {"status": RUNNING}))

    assert s.names(plan.steps)[2:] == ["Delete Bake on a", "SetJobStatus", "Delete Workload on a"]


def test_a_deleted_workloads_mirror_goes_only_once_the_worker_shows_no_copy():
    plan = decide(seen(None, on_a()))

    assert s.worker_actions(plan) == {
        "a": ["ConfirmManager", "ConfirmWorker", "Delete Workload on a"]
    }


def test_the_workload_finishes_with_the_copy_even_if_its_status_is_not_copied():
    class Silent(Bake):
        def status_from(self, job, copy):
            return {}

    plan = decide(seen(COMMITTED, on_a(copy=COPY | {"status": DONE}), adapter=Silent))

    assert (plan.steps[-1].reason, plan.steps[-1].message) == ("Succeeded", "baked")


@pytest.mark.parametrize(
    "workload",
    [CLAIMED, o.evicted(CLAIMED), None, o.with_metadata(NOMINATED, uid="a later workload")],
)
@pytest.mark.parametrize("mirror", [MIRROR, None])
def test_nothing_moves_while_a_create_may_still_land(workload, mirror):
    plan = decide(seen(workload, on_a(mirror, late_create_until=LATER), proposal=s.proposing("b")))

    assert {*s.names(plan.steps)} <= {"SetCheck"}
    assert (plan.worker_actions, plan.wake_at) == ({}, LATER)


def test_a_job_that_loses_its_hold_is_stopped_and_its_status_left_to_the_managers_operator():
    def decided(workload):
        observed = seen(workload, on_a(copy=COPY), BAKE | {"status": RUNNING})
        observed.job.has_lost_hold = True
        return decide(observed).steps

    assert [each.state for each in decided(COMMITTED)] == ["Retry"]
    assert s.names(decided(o.evicted(COMMITTED)))[2:] == [
        "Delete Bake on a",
        "Delete Workload on a",
    ]


@pytest.mark.parametrize("cause", [None, "an operator runs here"])
def test_no_job_of_a_paused_kind_is_dispatched(cause):
    plan = decide(seen(NOMINATED, on_a(), kind_pause=KindPause(s.NOW + 1, cause)))

    assert [cause in each.message for each in plan.steps] == ([True] if cause else [])
    assert plan.wake_at == s.NOW + 1
    assert bool(plan.worker_actions) == bool(cause), "a mirror stays unless an operator was seen"


def test_an_edit_is_forwarded_though_a_workers_defaults_hide_the_copys_size():
    unsized = merged(COPY, {"spec": {"template": {"spec": {"containers": None}}}})
    remote = on_a(READY_MIRROR, unsized)

    noted = decide(seen(COMMITTED, remote, o.with_spec(BAKE, note="rye")))
    larger = decide(seen(COMMITTED, remote, o.with_spec(BAKE, loaves=3)))

    assert s.worker_actions(noted) == {"a": ["Patch Bake on a"]}
    assert (s.names(larger.steps), larger.worker_actions) == (["ReportEdits"], {})


def test_a_mirror_of_the_jobs_former_size_is_replaced():
    """Kueue takes quota back without an eviction if a queue is stopped, so the attempt stays."""
    larger = o.with_spec(BAKE, loaves=3)
    resized = o.nominated(o.reserved(workload_of(larger)), "a")

    unclaimed = decide(seen(resized, on_a(), larger))
    claimed = decide(seen(o.with_claim(resized, s.CLAIM), on_a(copy=COPY), larger))

    assert s.worker_actions(unclaimed) == {"a": ["Delete Workload on a"]}
    assert "Delete Bake on a" in s.names(claimed.steps)


def test_once_its_adapter_is_off_a_waiting_job_keeps_no_quota():
    def steps_for(workload):
        return s.names(decide(s.seen(workload, on_a(), job=None, has_adapter=False)).steps)

    assert steps_for(NOMINATED) == ["SetCheck", "Delete Workload on a"]
    assert steps_for(o.evicted(NOMINATED)) == ["ReleaseQuota", "Delete Workload on a"]
    assert steps_for(o.evicted(COMMITTED)) == []  # its copy may run
    assert steps_for(o.evicted(s.NOMINATED)) == []  # Kueue frees that of a Job


def test_a_copy_that_a_finalizer_keeps_running_keeps_its_mirror():
    def steps_for(copy):
        return s.names(decide(seen(o.evicted(COMMITTED), on_a(copy=copy))).steps)

    kept = o.with_metadata(COPY, finalizers=["oven.example/cool"])

    assert steps_for(kept) == ["ConfirmManager", "ConfirmWorker", "Delete Bake on a"]
    assert steps_for(o.with_metadata(kept, deletionTimestamp=o.LONG_AGO)) == []
    assert steps_for(None)[-1] == "Delete Workload on a"


def test_a_workload_that_another_controller_made_gives_its_quota_back():
    foreign = o.with_metadata(RESERVED, annotations={})

    [evict] = decide(seen(foreign, s.on("a"), unix_time=2e9)).steps

    assert s.names([evict]) == ["Evict"]
    assert "another controller" in evict.message
