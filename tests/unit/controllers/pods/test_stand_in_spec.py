import orjson

from dispatcher.controllers.pods.stand_in_spec import stand_in_for, status_patch
from dispatcher.fleet.pod_lookup import PodLocation
from dispatcher.kube.meta import merged
from dispatcher.kube.resources import ObjectKey

LOCATION = PodLocation("worker1", ObjectKey("team", "train-0-abcde"), "remote-uid")
JOB = {
    "apiVersion": "jobset.x-k8s.io/v1alpha2",
    "kind": "JobSet",
    "metadata": {"namespace": "team", "name": "train", "uid": "job-uid"},
}
ENDED = {"exitCode": 137, "reason": "OOMKilled"}
REMOTE = {
    "metadata": {
        **LOCATION.key._asdict(),
        "labels": {
            "jobset.sigs.k8s.io/jobset-name": "train",
            "jobset.sigs.k8s.io/jobset-uid": "copy-uid",
            "kueue.x-k8s.io/podset": "PRIVATE",
            "topology.kubernetes.io/zone": "PRIVATE",
        },
        "annotations": {
            "kubectl.kubernetes.io/default-container": "main",
            "alpha.jobset.sigs.k8s.io/exclusive-topology": "PRIVATE",
        },
    },
    "spec": {
        "nodeName": "PRIVATE",
        "restartPolicy": "OnFailure",
        "volumes": [{"name": "PRIVATE"}],
        "initContainers": [{"name": "proxy", "image": "envoy", "restartPolicy": "Always"}],
        "containers": [
            {
                "name": "main",
                "image": "trainer",
                "tty": True,
                "stdin": True,
                "command": ["PRIVATE"],
                "env": [{"name": "PRIVATE"}],
                "ports": [{"name": "http", "containerPort": 80, "hostIP": "PRIVATE"}],
            }
        ],
    },
    "status": {
        "phase": "Running",
        "podIP": "PRIVATE",
        "conditions": [
            {"type": "Ready", "status": "False", "lastProbeTime": None},
            {"type": "DisruptionTarget", "status": "True", "message": "PRIVATE"},
        ],
        "containerStatuses": [
            {
                "name": "main",
                "restartCount": 2,
                "containerID": "PRIVATE",
                "state": {"waiting": {"reason": "CrashLoopBackOff"}},
                "lastState": {"terminated": {**ENDED, "message": "PRIVATE"}},
            }
        ],
    },
}


def created():
    pod = stand_in_for(REMOTE, job=JOB, copy_uid="copy-uid", node="fleet-worker1", origin="fleet")
    return merged(pod, {"metadata": {"uid": "own-uid"}, "status": {"phase": "Pending"}})


def marked():
    return merged(created(), status_patch(created(), REMOTE, LOCATION))


def test_it_has_what_kubectl_needs_and_nothing_else_of_the_remote_pod():
    pod = marked()

    assert b"PRIVATE" not in orjson.dumps(pod)
    assert pod["metadata"]["labels"]["jobset.sigs.k8s.io/jobset-name"] == "train"
    assert pod["metadata"]["labels"]["jobset.sigs.k8s.io/jobset-uid"] == "job-uid"
    assert pod["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"] == "main"
    [proxy], [main] = pod["spec"]["initContainers"], pod["spec"]["containers"]
    assert (proxy["restartPolicy"], main["tty"], main["stdin"]) == ("Always", True, True)
    assert main["ports"] == [{"name": "http", "containerPort": 80}]
    assert pod["status"]["containerStatuses"][0]["lastState"] == {"terminated": ENDED}


def test_what_the_server_and_other_controllers_add_causes_no_write_and_is_kept():
    pod, others = marked(), {"type": "example.com/Registered", "status": "True"}
    pod["status"]["qosClass"] = "BestEffort"
    pod["status"]["conditions"].append(others)
    pod["status"]["containerStatuses"][0]["imageID"] = ""
    pod["status"]["containerStatuses"][0]["lastState"]["terminated"]["startedAt"] = None
    assert status_patch(pod, REMOTE, LOCATION) == {}

    ready = merged(REMOTE, {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    pod = merged(pod, status_patch(pod, ready, LOCATION))

    assert others in pod["status"]["conditions"]
    assert PodLocation.marked_on(pod) == LOCATION


def test_a_mark_counts_only_on_the_pod_that_it_was_written_for():
    assert PodLocation.marked_on(created()) is None
    assert PodLocation.marked_on(merged(marked(), {"metadata": {"uid": "restored"}})) is None
