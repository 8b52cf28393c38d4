"""Reads what one Pod is doing, and what is wrong with it, from its status."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

from dispatcher.kube.meta import (
    condition_of,
    is_terminating,
    status_of,
    true_condition,
    unix_time,
)
from dispatcher.kube.pods import ENDED_PHASES
from dispatcher.kube.resources import Json
from dispatcher.kueue.pods_record import PodTrouble, TroubleCode

RECOVERY_SECONDS = 60
"""A container that has crashed is well again once it has run this long."""

_WAITING_FOR = {
    **dict.fromkeys(
        (
            *("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"),
            *("ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed"),
        ),
        TroubleCode.IMAGE,
    ),
    **dict.fromkeys(
        (
            *("CreateContainerConfigError", "CreateContainerError", "RunContainerError"),
            *("PreCreateHookError", "PreStartHookError", "PostStartHookError"),
        ),
        TroubleCode.CONFIG,
    ),
}
_CRASH_LOOP = "CrashLoopBackOff"
_STOP_EXIT_CODES = (137, 143)  # of SIGKILL and SIGTERM


@dataclass(frozen=True, slots=True)
class PodState:
    phase: str = "Pending"
    is_ready: bool = False
    is_terminating: bool = False
    has_run: bool = False
    """Whether any of its containers has ever started."""
    trouble: PodTrouble | None = None
    last_crash: PodTrouble | None = None
    """Of a container that runs again, and so is no trouble for now."""
    restarted_at: int = 0
    """When a container that had crashed last started, as a Unix time."""

    @classmethod
    def of(cls, pod: Json) -> "PodState":
        containers = _containers_of(pod)
        trouble = next(_troubles_of(pod, containers), None)
        crash = None if trouble else next(_last_crashes(pod, containers), None)
        return cls(
            phase=sys.intern(status_of(pod).get("phase", "Pending")),
            is_ready=true_condition(pod, "Ready") is not None,
            is_terminating=is_terminating(pod),
            has_run=any(map(_has_started, containers)),
            trouble=trouble and trouble.clipped(),
            last_crash=crash and crash.clipped(),
            restarted_at=max(map(_restarted_at, containers)) if crash else 0,
        )

    def after(self, earlier: "PodState") -> "PodState":
        """Deleting a Pod that has ended does not change why it ended.

        The kubelet deletes a Pod again once it has stopped it. That moves `deletionTimestamp`
        past the containers' exits, which then look like failures from before the deletion.
        """
        if self.is_terminating and earlier.phase in ENDED_PHASES:
            return replace(earlier, is_terminating=True)
        return self


def _containers_of(pod: Json) -> list[Json]:
    """Their statuses. Sidecars come last, since they are killed when the others have ended."""
    status, sidecars = status_of(pod), _sidecars_of(pod)
    found = [*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())]
    return sorted(found, key=lambda each: each.get("name") in sidecars)


def _sidecars_of(pod: Json) -> set[str]:
    inits = (pod.get("spec") or {}).get("initContainers") or ()
    return {each["name"] for each in inits if each.get("restartPolicy") == "Always"}


def _troubles_of(pod: Json, containers: list[Json]) -> Iterator[PodTrouble]:
    """The best explanation first."""
    status = status_of(pod)
    if status.get("phase") == "Succeeded":
        return
    if disruption := true_condition(pod, "DisruptionTarget"):
        told = status if status.get("reason") else disruption
        yield _told(TroubleCode.EVICTED, pod, told, disruption.get("lastTransitionTime"))
    elif status.get("phase") == "Failed":
        yield from _failures(pod, containers)
    elif not is_terminating(pod):
        yield from _obstacles(pod, containers)


def _failures(pod: Json, containers: list[Json]) -> Iterator[PodTrouble]:
    status = status_of(pod)
    exits = list(_crashes(pod, containers, "state"))
    if is_terminating(pod):  # which ends any Pod as Failed, so only what came before counts
        exits = [each for each in exits if not _is_due_to_deletion(each, pod)]
        exits += _last_crashes(pod, containers)
    if status.get("reason"):  # the kubelet's own verdict, such as DeadlineExceeded or OutOfcpu
        code = TroubleCode.EVICTED if status["reason"] == "Evicted" else TroubleCode.FAILED
        yield _told(code, pod, status, status.get("startTime"))
    yield from (replace(each, code=TroubleCode.FAILED) for each in exits)
    if not is_terminating(pod):
        yield _told(TroubleCode.FAILED, pod, status, status.get("startTime"))


def _obstacles(pod: Json, containers: list[Json]) -> Iterator[PodTrouble]:
    scheduled = condition_of(pod, "PodScheduled") or {}
    since = scheduled.get("lastTransitionTime")
    if scheduled.get("status") == "False" and scheduled.get("reason") == "Unschedulable":
        yield _told(TroubleCode.UNSCHEDULABLE, pod, scheduled, since)
    for container in containers:
        waiting = (container.get("state") or {}).get("waiting") or {}
        if code := _WAITING_FOR.get(waiting.get("reason", "")):
            yield replace(_told(code, pod, waiting, since), container=container.get("name", ""))
        elif waiting.get("reason") == _CRASH_LOOP:
            yield _exit_of(pod, container, "lastState")
    sidecars = _sidecars_of(pod)
    for crash in _crashes(pod, containers, "state"):
        if crash.container in sidecars:
            continue
        # Under Never it is not restarted, though the Pod goes on while another container does.
        is_final = (pod.get("spec") or {}).get("restartPolicy") == "Never"
        yield replace(crash, code=TroubleCode.FAILED) if is_final else crash


def _crashes(pod: Json, containers: list[Json], state: str) -> Iterator[PodTrouble]:
    for container in containers:
        has_succeeded = _termination(container, "state").get("exitCode") == 0
        if _termination(container, state).get("exitCode") and not has_succeeded:
            yield _exit_of(pod, container, state)


def _last_crashes(pod: Json, containers: list[Json]) -> Iterator[PodTrouble]:
    """Of a Pod that is being deleted, only those that can be why: a Job gives up at a restart."""
    if not is_terminating(pod):
        return _crashes(pod, containers, "lastState")
    long_before = _deletion_asked_at(pod) - RECOVERY_SECONDS
    unwell = [each for each in containers if not 0 < _restarted_at(each) <= long_before]
    # The kubelet makes up this exit for a container that it has already removed.
    crashes = _crashes(pod, unwell, "lastState")
    return (each for each in crashes if each.reason != "ContainerStatusUnknown")


def _is_due_to_deletion(ended: PodTrouble, pod: Json) -> bool:
    """The times alone cannot tell: they are from two clocks, and a second deletion moves one."""
    if ended.reason == "OOMKilled":
        return False
    return ended.exit_code in _STOP_EXIT_CODES or ended.since >= _deletion_asked_at(pod)


def _exit_of(pod: Json, container: Json, state: str) -> PodTrouble:
    """Without the termination message: under FallbackToLogsOnError that is log text."""
    ended = _termination(container, state)
    return PodTrouble(
        TroubleCode.CRASH_LOOP,
        pod=pod["metadata"]["name"],
        container=container.get("name", ""),
        reason=ended.get("reason", "" if ended else _CRASH_LOOP),
        exit_code=ended.get("exitCode"),
        since=_seconds(ended.get("finishedAt")),
    )


def _told(code: TroubleCode, pod: Json, source: Json, since: str | None) -> PodTrouble:
    reason, message = source.get("reason", ""), source.get("message", "")
    name = pod["metadata"]["name"]
    return PodTrouble(code, pod=name, reason=reason, message=message, since=_seconds(since))


def _termination(container: Json, state: str) -> Json:
    return (container.get(state) or {}).get("terminated") or {}


def _restarted_at(container: Json) -> int:
    run = (container.get("state") or {}).get("running") or _termination(container, "state")
    return _seconds(run.get("startedAt")) if _termination(container, "lastState") else 0


def _has_started(container: Json) -> bool:
    states = {*(container.get("state") or ()), *(container.get("lastState") or ())}
    return bool(states & {"running", "terminated"} or container.get("restartCount"))


def _deletion_asked_at(pod: Json) -> int:
    metadata = pod["metadata"]
    grace: int = metadata.get("deletionGracePeriodSeconds") or 0
    return _seconds(metadata["deletionTimestamp"]) - grace


def _seconds(moment: str | None) -> int:
    return int(unix_time(moment)) if moment else 0
