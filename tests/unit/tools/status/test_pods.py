"""A job's state follows its Pods."""

from dataclasses import replace

import pytest

from dispatcher.kueue import names
from dispatcher.kueue.pods_record import PodCounts, PodsRecord, PodTrouble, TroubleCode
from dispatcher.kueue.records import pods_condition
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.kueue_standin import status
from dispatcher.tools.status.jobs import details_of, view_of
from dispatcher.tools.status.pods import PodProblemView
from tests.support.fleet_model import admitted, long_ago, queued, running, with_pods, with_record

ADMITTED = admitted(queued())
UNREADY = status.with_condition(ADMITTED, "PodsReady", False, "WaitForStart", "Not all")
IMAGE = PodTrouble(TroubleCode.IMAGE, 2, "p", "main", "ImagePullBackOff", 'Back-off pulling "x"')
CRASH = PodTrouble(TroubleCode.CRASH_LOOP, 1, "p", "main", "Error", exit_code=3)
OOM = PodTrouble(TroubleCode.FAILED, 1, "p", "main", "OOMKilled", exit_code=137)
REFUSED = PodTrouble(TroubleCode.NOT_CREATED, message="violates PodSecurity", is_lasting=True)
NO_NODE = PodTrouble(TroubleCode.UNSCHEDULABLE, 1, "p", reason="Unschedulable", message="0/3 nodes")

CASES = {
    "just admitted": (ADMITTED, "Starting Starting", "not all ready yet"),
    "just admitted, and ready": (running(queued()), "Running Running", "It runs on east."),
    "long without a record": (long_ago(UNREADY), "Running Running", "It runs on east."),
    "run by MultiKueue": (
        status.without_condition(long_ago(UNREADY), names.CLAIMED),
        "Starting Starting",
        "not all ready yet",
    ),
    "hidden": (with_pods(long_ago(UNREADY), is_visible=False), "Starting Starting", "not all"),
    "none": (with_pods(ADMITTED), "Starting Starting", "has no Pods there yet"),
    "slow": (with_pods(ADMITTED, pending=1), "Starting Starting", "its Pods are starting"),
    "some slow": (with_pods(ADMITTED, pending=1, running=1), "Running Impaired", "more of its"),
    "image": (
        with_pods(ADMITTED, IMAGE, pending=2),
        "Starting ImageError",
        "On east, 2 Pods cannot pull an image (container main): ImagePullBackOff: Back-off",
    ),
    "forbidden": (with_pods(ADMITTED, REFUSED), "Starting FailedCreate", "violates PodSecurity"),
    "unschedulable": (with_pods(ADMITTED, NO_NODE, pending=1), "Starting Unschedulable", "0/3"),
    "its only Pod crashes": (
        with_pods(running(queued()), CRASH, running=1),
        "Starting CrashLoop",
        "1 Pod is crashing (container main): Error, exit code 3.",
    ),
    "both crash, in different ways": (
        with_pods(ADMITTED, CRASH, replace(CRASH, exit_code=4), running=2),
        "Starting CrashLoop",
        "exit code 3.",
    ),
    "ready again after a crash": (
        with_pods(ADMITTED, CRASH, running=1, ready=1),
        "Running CrashLoop",
        "It runs on east, but",
    ),
    "one of two crashes": (
        with_pods(ADMITTED, CRASH, running=2),
        "Running CrashLoop",
        "It runs on east, but 1 Pod is crashing",
    ),
    "failed": (
        status.finished(with_pods(ADMITTED, IMAGE, OOM, failed=1), "Failed", "Backoff limit"),
        "Failed Failed",
        "on east: container main ended with exit code 137 (OOMKilled). Backoff limit.",
    ),
    "out of time": (
        status.finished(with_pods(ADMITTED, IMAGE, pending=2), "Failed", "Deadline"),
        "Failed Failed",
        'ImagePullBackOff: Back-off pulling "x". Deadline.',
    ),
}


@pytest.mark.parametrize(("workload", "summary", "words"), CASES.values(), ids=CASES)
def test_running_means_that_pods_run(workload, summary, words):
    job = view_of(Workload(workload), now=Workload(ADMITTED).admitted_at)

    assert f"{job.state} {job.reason}" == summary
    assert words in job.message


@pytest.mark.parametrize(
    ("case", "pods"),
    [
        ("its only Pod crashes", "1 crashing"),
        ("one of two crashes", "1 crashing, 1 running"),
        ("ready again after a crash", "1 running"),
    ],
)
def test_a_pod_in_a_crash_loop_is_not_counted_as_running(case, pods):
    assert view_of(Workload(CASES[case][0])).pods == pods


@pytest.mark.parametrize(("succeeded", "state"), [(0, "Failed"), (1, "Succeeded")])
def test_a_group_has_failed_if_no_pod_replaced_one_that_did(succeeded, state):
    record = PodsRecord("east", PodCounts(succeeded=succeeded, failed=1), (OOM,), is_final=True)
    recorded = with_record(ADMITTED, pods_condition(Workload(ADMITTED), record))
    ended = status.finished(recorded, "Succeeded", f"Pods succeeded: {succeeded}/1.")

    job = view_of(Workload(ended))

    assert (job.state, job.reason) == (state, state)
    assert ("OOMKilled" in job.message) == (state == "Failed")


@pytest.mark.parametrize("code", TroubleCode)
def test_each_trouble_is_a_warning_with_advice(code):
    job = view_of(Workload(with_pods(ADMITTED, replace(CRASH, code=code))))

    assert job.warning
    assert job.advice.endswith(".")


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        (OOM, "Raise the memory request and limit of container main."),
        (replace(OOM, code=TroubleCode.CRASH_LOOP), "Raise the memory"),
        (REFUSED, "with Pods that east accepts"),
        (replace(REFUSED, is_lasting=False), "may pass by itself"),
    ],
)
def test_the_advice_fits_the_cause(trouble, words):
    assert words in view_of(Workload(with_pods(ADMITTED, trouble))).advice


def test_the_details_name_a_pod_and_offer_logs_only_if_a_container_has_run():
    failed = details_of(Workload(CASES["failed"][0]), [])

    assert failed.problems[1] == PodProblemView("OOMKilled", 1, "p", "main", 137, "")
    assert failed.logs == "dispatcher logs job/train -n team"
    assert not details_of(Workload(CASES["image"][0]), []).logs
    assert not details_of(Workload(queued()), []).logs


def test_the_pods_of_an_earlier_attempt_do_not_count():
    evicted = Workload(status.preempted(CASES["image"][0], "Preempted"))

    assert (view_of(evicted).pods, details_of(evicted, []).problems) == ("", [])
