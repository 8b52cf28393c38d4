"""What is shown of a job of a kind that the dispatcher queues."""

import pytest

from dispatcher.jobs.declarative import adapter_for
from dispatcher.kube.meta import merged
from dispatcher.kueue import names
from dispatcher.kueue.workload import Workload
from dispatcher.settings.custom_adapter import CustomAdapter
from dispatcher.tools.membership.workloads import title_of
from dispatcher.tools.status.explain import with_own_pause
from dispatcher.tools.status.jobs import details_of, view_of
from tests.support import bakes
from tests.support.fleet_model import long_ago, queued, running, with_pods


def just_started():
    """For a test that depends on its age. Collection comes minutes before the test runs."""
    return running(queued(annotations={names.POD_SETS_DIGEST: "digest"}))


STARTED = just_started()
WITHOUT_PODS = with_pods(STARTED)


@pytest.mark.parametrize(
    ("api_version", "kind", "shown", "typed"),
    [
        ("batch/v1", "Job", "Job", "job"),
        ("batch.volcano.sh/v1alpha1", "Job", "Job.batch.volcano.sh", "job.batch.volcano.sh"),
        ("oven.example/v1", "Bake", "Bake", "bake.oven.example"),
    ],
)
def test_a_job_is_not_taken_for_one_of_another_group(api_version, kind, shown, typed):
    owner = {"apiVersion": api_version, "kind": kind, "name": "twin", "uid": "owner"}
    workload = Workload(merged(STARTED, {"metadata": {"ownerReferences": [owner]}}))

    view = view_of(workload)

    assert (view.api_version, view.kind, view.display_kind) == (api_version, kind, shown)
    assert details_of(workload, []).logs == f"dispatcher logs {typed}/twin -n team"
    assert title_of(workload) == f"{shown} team/twin"


@pytest.mark.parametrize(
    ("change", "state", "pods"),
    [(dict, "Starting", ""), (with_pods, "Starting", "none"), (long_ago, "Running", "")],
)
def test_our_own_pods_ready_is_no_sign_of_pods(change, state, pods):
    view = view_of(Workload(change(just_started())))

    assert (view.state, view.pods) == (state, pods)


@pytest.mark.parametrize(
    ("workload", "keys", "advice"),
    [
        (WITHOUT_PODS, {}, "Create it again without spec.suspend"),
        (long_ago(STARTED), {"forward": ["spec.suspend"]}, "To let it run, remove spec.suspend"),
        (long_ago(STARTED), {}, None),
        (queued(), {}, None),
        (WITHOUT_PODS, {"drop": ["spec.suspend"]}, None),
        (WITHOUT_PODS, {"heldBy": {"field": "spec.suspend", "value": True}}, None),
    ],
)
def test_a_job_is_told_if_its_own_field_pauses_its_copy(workload, keys, advice):
    adapter = adapter_for(CustomAdapter.model_validate(bakes.entry(**keys)))
    view = view_of(Workload(workload))

    paused = with_own_pause(view, adapter, bakes.job(suspend=True))

    assert with_own_pause(view, adapter, bakes.job()) == view
    if advice:
        assert paused.message.startswith("Its own spec.suspend pauses it on east")
        assert paused.advice.startswith(advice)
    else:
        assert paused == view


def test_kubectl_is_given_the_group_of_kueues_workloads():
    view = view_of(Workload(merged(queued(), {"spec": {"active": False}})))

    assert view.command.startswith("kubectl patch workloads.kueue.x-k8s.io train -n team ")
