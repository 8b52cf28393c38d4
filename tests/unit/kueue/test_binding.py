"""A bound Pod's copy is the one that it would have had without `remotePods`."""

import pytest

from dispatcher.kube.meta import merged
from dispatcher.kueue import binding, keys, names
from dispatcher.kueue.podsets import as_written, tolerations_to_forward
from dispatcher.kueue.workload import Workload

EXPIRING = {
    "key": "node.kubernetes.io/unreachable",
    "operator": "Exists",
    "effect": "NoExecute",
    "tolerationSeconds": 300,
}
LASTING = {"operator": "Exists", "effect": "NoExecute"}
WORKLOAD = Workload({"metadata": {}})


def pod(scheduler="volcano", tolerations=(EXPIRING,)):
    spec = {"containers": [], "schedulerName": scheduler, "tolerations": [*tolerations]}
    return {"kind": "Pod", "metadata": {}, "spec": spec}


def bound(written):
    spec = {
        "schedulerName": binding.unserved_scheduler(written),
        "tolerations": binding.lasting_tolerations(written),
        "nodeName": "multikueue-oslo",
    }
    return merged(written, {"spec": spec, "status": {"conditions": [binding.bound_condition("j")]}})


@pytest.mark.parametrize("tolerations", [[EXPIRING], [LASTING, EXPIRING]])
def test_the_copy_gets_the_owners_scheduler_and_tolerations_and_no_node(tolerations):
    written = pod(tolerations=tolerations)

    assert as_written(bound(written), WORKLOAD)["spec"] == written["spec"]


def test_the_label_that_a_binding_leaves_on_its_pod_is_no_mistake_and_is_not_copied():
    written = merged(pod(), {"metadata": {"labels": {"app": "web"}}})
    labelled = merged(bound(written), {"metadata": {"labels": {names.VIRTUAL_NODE: "multikueue"}}})

    assert keys.problem_of_members([labelled, written]) is None
    assert as_written(labelled, WORKLOAD)["metadata"] == written["metadata"]


def test_binding_again_changes_nothing():
    once = bound(pod())

    assert bound(once) == once


def test_the_first_toleration_of_any_eviction_never_expires():
    tolerations = binding.lasting_tolerations(pod())

    assert next(each for each in tolerations if each.get("effect") == "NoExecute") == LASTING
    assert EXPIRING in tolerations


def test_only_the_owners_new_tolerations_are_forwarded():
    written, added = pod(), {"key": "spot", "operator": "Exists"}
    edited = bound(pod(tolerations=[EXPIRING, added]))

    assert tolerations_to_forward(bound(written), written, written, []) is None
    assert tolerations_to_forward(edited, written, written, []) == {
        "spec": {"tolerations": [EXPIRING, added]}
    }


def test_a_pod_is_bound_for_one_job_and_only_by_its_status():
    imitation = {**bound(pod()), "status": {}}

    assert binding.is_bound_for(bound(pod()), "j")
    assert not binding.is_bound_for(bound(pod()), "another")
    assert not binding.is_bound(imitation)
    assert not binding.is_bound_for(imitation, "j")
