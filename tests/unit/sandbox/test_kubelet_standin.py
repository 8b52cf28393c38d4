import math

import pytest

from dispatcher.sandbox.kubelet_standin import script_of
from dispatcher.sandbox.manifests import EXIT_CODE, LOG, RUN_SECONDS


@pytest.mark.parametrize(
    ("annotations", "script"),
    [
        ({}, (2, 0)),
        ({RUN_SECONDS: "0.5", EXIT_CODE: "7"}, (0.5, 7)),
        ({RUN_SECONDS: "forever"}, (math.inf, 0)),
    ],
)
def test_annotations_say_how_a_pod_ends(annotations, script):
    assert script_of({"metadata": {"annotations": annotations}}) == script


def test_a_pod_that_always_restarts_does_not_end_by_itself():
    assert script_of({"metadata": {}, "spec": {"restartPolicy": "Always"}}) == (math.inf, 0)


@pytest.mark.parametrize(
    ("name", "value"),
    [(RUN_SECONDS, "nan"), (RUN_SECONDS, "-1"), (RUN_SECONDS, "2s"), (EXIT_CODE, "256")],
)
def test_a_bad_annotation_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        script_of({"metadata": {"annotations": {name: value}}})


def test_a_pod_with_a_log_may_have_no_grace_period():
    pod = {"metadata": {"annotations": {LOG: "hello"}}, "spec": {}}

    with pytest.raises(ValueError, match="terminationGracePeriodSeconds: 0"):
        script_of(pod)
    assert script_of(pod | {"spec": {"terminationGracePeriodSeconds": 0}}) == (2, 0)
