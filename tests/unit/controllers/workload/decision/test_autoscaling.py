"""A Ray cluster whose autoscaler decides its size on the worker."""

from dataclasses import replace

from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.decision.plan import Plan
from dispatcher.controllers.workload.decision.state import Copy, Remote
from dispatcher.fleet.outage import Outage
from dispatcher.kube.meta import merged
from dispatcher.kueue import api
from dispatcher.kueue.mirroring import allowing_resize, copy_of
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.kueue_standin.names import RAY_REVISION, RAY_SIZES
from dispatcher_adapters import RayCluster
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s
from tests.unit.controllers.workload.decision.states import names
from tests.unit.controllers.workload.decision.test_slices import sliced
from tests.unit.jobs.samples import TEMPLATE

ADAPTER = RayCluster()


def annotated(obj, annotations):
    return merged(obj, {"metadata": {"annotations": annotations}})


def sized(cluster, replicas):
    group = {"groupName": "main", "replicas": replicas, "template": TEMPLATE}
    return o.with_spec(cluster, workerGroupSpecs=[group])


SPEC = {"managedBy": api.MULTIKUEUE, "enableInTreeAutoscaling": True, "suspend": False}
JOB = sized(
    annotated({"metadata": s.NEW_JOB["metadata"], "spec": SPEC}, {api.ELASTIC_JOB: "true"}), 2
)
REPORTED = annotated(JOB, {RAY_SIZES: '[{"name":"main","count":5}]'})
SLICE = sliced(s.COMMITTED, 2)
NEW_COPY = copy_of(ADAPTER.copy_of(JOB), "job", Workload(SLICE), "a", o.ORIGIN)
COPY = merged(sized(NEW_COPY, 5), {"metadata": {"uid": "copy", "generation": 7}})
COPY["spec"]["suspend"] = False
UNMARKED = s.admitted_on("a", SLICE)
MIRROR = merged(UNMARKED, allowing_resize(Workload(UNMARKED)))


def decided(job, *, mirror=MIRROR, outage=None, **more):
    remote = Remote("a", Workload(mirror), (Copy(ADAPTER.resource, COPY),))
    remote = replace(remote, scale_target=COPY, scale_target_outage=outage)
    return decide(s.seen(SLICE, remote, job=job, adapter=ADAPTER, **more))


def test_the_size_goes_to_the_manager_and_the_copy_is_left_alone():
    plan = decided(JOB)

    [write] = plan.steps
    assert write.annotations == {RAY_SIZES: '[{"name":"main","count":5}]', RAY_REVISION: "copy-7"}
    assert not plan.worker_actions


def test_a_job_that_kueue_has_stopped_is_not_given_the_size_again():
    assert "AnnotateJob" not in names(decided(o.with_spec(JOB, suspend=True)).steps)


def test_a_size_that_kueue_does_not_charge_is_reported_once_it_has_had_time():
    assert decided(REPORTED, quiet_until=s.NOW + 5) == Plan(wake_at=s.NOW + 5)

    [report] = decided(REPORTED).steps

    assert report.state == "Ready"
    assert "wants 5 pods in main" in report.message
    assert "MultiKueueRayInTreeAutoscaling" in report.message


def test_a_slice_that_waits_for_quota_is_no_fault():
    waiting = o.without_quota(sliced(s.RESERVED, 5, "second", replaces=SLICE))

    assert decided(REPORTED, siblings=[Workload(waiting)]) == Plan()


def test_an_older_kueues_annotations_are_not_overwritten_and_the_check_names_the_cause():
    [report] = decided(annotated(JOB, {RAY_REVISION: ""})).steps

    assert (report.state, "takes v0.20" in report.message) == ("Ready", True)


def test_a_size_that_cannot_be_seen_is_reported():
    [report] = decided(REPORTED, outage=Outage("Forbidden", "cannot watch rayclusters")).steps

    assert report.message.endswith("its size cannot be read: cannot watch rayclusters")


def test_a_mirror_that_another_dispatcher_made_is_marked_so_that_the_copy_may_be_resized():
    [patch] = decided(REPORTED, mirror=UNMARKED).worker_actions["a"]

    assert merged(UNMARKED, patch.patch) == MIRROR


def test_a_workload_that_shrank_under_running_pods_is_charged_again_or_else_the_job_is_stopped():
    larger = o.with_spec(MIRROR, podSets=[{"name": "main", "count": 5}])
    recharging = decided(JOB, mirror=larger)

    assert (names(recharging.steps), recharging.worker_actions) == (["AnnotateJob"], {})
    assert decided(REPORTED, mirror=larger, quiet_until=s.NOW + 5) == Plan(wake_at=s.NOW + 5)
    for job in REPORTED, annotated(JOB, {RAY_REVISION: ""}):
        retry = decided(job, mirror=larger).steps[-1]
        assert (retry.state, "more pods than have quota" in retry.message) == ("Retry", True)
