import math

import pytest

from dispatcher.kube.meta import condition_of, merged
from dispatcher.sandbox import manifests
from dispatcher.sandbox.kubelet_standin.logs import LogCursor
from dispatcher.sandbox.kubelet_standin.pod import PretendPod
from dispatcher.sandbox.kubelet_standin.status import container_status


def pretend(annotations, cluster="worker1", **spec):
    metadata = {"name": "p", "namespace": "ns", "uid": "u", "annotations": annotations}
    spec = {"containers": [{"name": "main", "image": "app"}], **spec}
    return PretendPod(cluster, {"metadata": metadata, "spec": spec}, now=0)


def at(now, pod, annotations=None):
    """The Pod once the kubelet has nothing more to report."""
    pod.observe(merged(pod.latest, {"metadata": {"annotations": annotations or {}}}), now)
    while pod.latest.get("status", {}).get("phase") not in ("Succeeded", "Failed") and (
        status := pod.next_status(now)
    ):
        pod.observe(merged(pod.latest, {"status": status}), now)
        pod.confirm()
    return pod.latest


def summary(pod, container="main"):
    [(state, details)] = container_status(pod, container)["state"].items()
    return pod["status"]["phase"], details.get("reason", state), details.get("exitCode")


@pytest.mark.parametrize(
    ("annotations", "seconds", "end"),
    [
        ({}, 2, ("Succeeded", "Completed", 0)),
        ({manifests.RUN_SECONDS: "0.5", manifests.EXIT_CODE: "7"}, 0.5, ("Failed", "Error", 7)),
        ({manifests.EXIT_REASON: "OOMKilled"}, 2, ("Failed", "OOMKilled", 137)),
        (
            {manifests.EXIT_CODE: "7", manifests.ONLY_ON: "worker2,worker3"},
            2,
            ("Succeeded", "Completed", 0),
        ),
        (
            {manifests.EXIT_CODE: "7", manifests.ONLY_ON: "worker2,worker1"},
            2,
            ("Failed", "Error", 7),
        ),
    ],
)
def test_annotations_say_how_a_pod_ends(annotations, seconds, end):
    pod = pretend(annotations)

    assert summary(at(0, pod)) == ("Running", "running", None)
    assert pod.due == seconds
    assert summary(at(seconds, pod)) == end


@pytest.mark.parametrize(
    "pod", [pretend({}, restartPolicy="Always"), pretend({manifests.RUN_SECONDS: "forever"})]
)
def test_some_pods_do_not_end_by_themselves(pod):
    at(0, pod)
    assert pod.due == math.inf


@pytest.mark.parametrize(
    ("name", "value"),
    [
        (manifests.RUN_SECONDS, "nan"),
        (manifests.RUN_SECONDS, "-1"),
        (manifests.START_SECONDS, "2s"),
        (manifests.EXIT_CODE, "256"),
        (manifests.RESTARTS, "many"),
        (manifests.LOG_RATE, "forever"),
        (manifests.ONLY_CONTAINER, "absent"),
    ],
)
def test_a_bad_annotation_fails_the_pod_and_is_named(name, value):
    status = at(0, pretend({name: value}))["status"]

    assert status["phase"] == "Failed"
    assert status["message"].startswith(name)


def test_a_slow_start_does_not_count_as_running():
    pod = pretend({manifests.START_SECONDS: "10"})

    assert summary(at(9, pod)) == ("Pending", "ContainerCreating", None)
    assert summary(at(10, pod)) == ("Running", "running", None)
    assert pod.due == 12


def test_a_pod_runs_once_its_image_can_be_pulled():
    pod = pretend({manifests.WAITING_REASON: "ImagePullBackOff"})

    assert summary(at(60, pod)) == ("Pending", "ImagePullBackOff", None)
    assert condition_of(pod.latest, "Ready")["reason"] == "ContainersNotReady"
    assert summary(at(61, pod, {manifests.WAITING_REASON: None})) == ("Running", "running", None)


def test_a_crash_loop_leaves_its_count_and_last_state_behind():
    crashing = {manifests.WAITING_REASON: "CrashLoopBackOff", manifests.EXIT_REASON: "OOMKilled"}
    pod = pretend(crashing)

    assert summary(at(0, pod)) == ("Running", "CrashLoopBackOff", None)
    at(1, pod, {manifests.RESTARTS: "3"})
    status = container_status(at(2, pod, dict.fromkeys([*crashing, manifests.RESTARTS])), "main")

    assert (status["ready"], status["restartCount"]) == (True, 3)
    assert status["lastState"]["terminated"]["reason"] == "OOMKilled"


def test_an_init_container_that_fails_keeps_the_others_from_starting():
    fails = {
        manifests.ONLY_CONTAINER: "fetch",
        manifests.EXIT_CODE: "3",
        manifests.RUN_SECONDS: "0",
    }
    pod = at(0, pretend(fails, initContainers=[{"name": "fetch", "image": "git"}]))

    assert summary(pod, "fetch") == ("Failed", "Error", 3)
    assert summary(pod) == ("Failed", "PodInitializing", None)


def test_numbered_lines_follow_the_written_ones_until_the_pod_ends():
    pod = pretend({manifests.LOG: "first\nsecond", manifests.LOG_RATE: "2"})
    at(0, pod)
    at(2, pod)

    def read(**options):
        lines = LogCursor(pod.logs["main"], 60, **options).read(60)
        return [line.text.rstrip(". ") for line in lines]

    assert read() == ["first", "second", "line 1", "line 2", "line 3", "line 4"]
    assert read(tail=5) == read()[1:]
    assert read(tail=1) == ["line 4"]
    assert read(since=1.2) == ["line 3", "line 4"]
