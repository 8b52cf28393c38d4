"""What a Pod's status means, and how the Pods record is stored."""

import pytest

from dispatcher.kueue.pod_state import PodState
from dispatcher.kueue.pods_record import MAX_TROUBLES, PodsRecord, PodTrouble, TroubleCode
from dispatcher.kueue.records import pods_condition, pods_of
from dispatcher.kueue.workload import Workload
from tests.support import pod_objects as p
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s

DRAINED = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
OOM = "(p, container main): OOMKilled, exit code 137"


def told(pod):
    trouble = PodState.of(pod).trouble
    return trouble and trouble.describe()


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (p.running(), None),
        (p.running(p.exited(1)), None),
        (p.waiting("ContainerCreating"), None),
        (p.unscheduled("SchedulingGated"), None),
        (p.in_phase("Succeeded", p.exited(0), p.exited(1)), None),
        (p.unscheduled(), "1 Pod is unschedulable (p): 0/3 nodes are available"),
        (
            p.waiting("ErrImagePull", "not\x1b found"),
            r"1 Pod cannot pull an image (p, container main): ErrImagePull: not\x1b found",
        ),
        (
            p.waiting("CreateContainerConfigError", "no secret"),
            "1 Pod cannot start a container (p, container main): CreateContainerConfigError: "
            "no secret",
        ),
        (p.crashing(137, "OOMKilled"), f"1 Pod is crashing {OOM}"),
        (p.failed(137, "OOMKilled"), f"1 Pod has failed {OOM}"),
        (p.in_phase("Running", p.exited(137, "OOMKilled")), f"1 Pod has failed {OOM}"),
        (
            p.failed(137) | {"reason": "Evicted", "message": "low on memory"},
            "1 Pod was evicted (p): Evicted: low on memory",
        ),
        (p.failed(143) | {"conditions": [DRAINED]}, "1 Pod was evicted (p): EvictionByEvictionAPI"),
        (p.failed(137) | {"reason": "DeadlineExceeded"}, "1 Pod has failed (p): DeadlineExceeded"),
    ],
)
def test_a_status_is_told_in_the_workers_words_without_log_text(status, expected):
    assert told(p.pod(status=status)) == expected
    assert p.LOG_TEXT not in repr(PodState.of(p.pod(status=status)))


def test_a_pod_that_ends_because_it_is_deleted_has_not_failed():
    assert told(p.deleted(p.pod(status=p.failed(143, seconds=21)), 20)) is None
    assert "exit code 2" in told(p.deleted(p.pod(status=p.failed(2, seconds=19)), 20))


@pytest.mark.parametrize("code", [137, 143])
def test_a_stop_is_no_failure_although_it_seems_to_come_before_the_deletion(code):
    stopped = p.pod(status=p.failed(code, seconds=21))

    assert told(p.deleted(stopped, 22)) is None  # the node's clock is behind
    assert told(p.deleted(stopped, 23, grace=0)) is None  # the kubelet has deleted it again
    assert OOM in told(p.deleted(p.pod(status=p.failed(137, "OOMKilled", seconds=21)), 20))


@pytest.mark.parametrize("phase", ["Running", "Failed"])
def test_the_exit_that_a_kubelet_makes_up_for_a_removed_container_is_no_crash(phase):
    unknown = {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}
    state = PodState.of(p.deleted(p.pod(status=p.in_phase(phase, unknown, unknown)), 20))

    assert (state.trouble, state.last_crash) == (None, None)


def test_a_sidecar_that_was_killed_at_the_end_is_not_blamed():
    pod = p.pod(status=p.failed(2))
    pod["spec"]["initContainers"] = [{"name": "proxy", "restartPolicy": "Always"}]
    pod["status"]["initContainerStatuses"] = [{"name": "proxy", "state": p.exited(143)}]

    assert told(pod) == "1 Pod has failed (p, container main): Error, exit code 2"
    pod["status"] |= p.in_phase("Running", p.exited(0))
    assert told(pod) is None


def test_a_record_of_any_text_fits_a_condition_and_counts_only_in_its_attempt():
    huge = "\U0001f600" * 50_000
    troubles = [PodTrouble(code, 9, huge, huge, huge, huge, 1, p.EPOCH) for code in TroubleCode]
    condition = pods_condition(Workload(s.COMMITTED), PodsRecord("a", troubles=tuple(troubles)))
    stored = o.with_status(s.COMMITTED, conditions=[condition])

    assert len(condition["message"].encode()) < 17 << 10
    assert pods_of(Workload(stored)).troubles == tuple(t.clipped() for t in troubles[:MAX_TROUBLES])
    assert pods_of(Workload(o.evicted(stored))) is None
