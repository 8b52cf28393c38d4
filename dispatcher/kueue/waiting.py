"""What Kueue says of a Workload that it has not admitted."""

import re

from dispatcher.kueue.backoff import EVICTED_BY_CHECK
from dispatcher.kueue.workload import CheckState, NoQuota, Workload

# Any other reason does not tell. Nodes may free up for TopologyPlacementFailed, and
# Suspended, AdmissionGated, OnHold and Deactivated come before the Workload is measured.
_FITS_WHEN_IDLE: dict[str, bool] = {
    NoQuota.WAITING_FOR_QUOTA: True,
    NoQuota.WAITING_FOR_PREEMPTED: True,
    NoQuota.WAITING_FOR_PODS_READY: True,
    NoQuota.WAITING: True,
    NoQuota.EXCEEDS_MAX_QUOTA: False,
    NoQuota.NO_MATCHING_FLAVOR: False,
    NoQuota.MISCONFIGURED: False,
    NoQuota.DRA_UNRESOLVED: False,
}

# With the reason Pending, only the message tells the causes apart.
_PREEMPTING = "Pending the preemption"
_TOO_LARGE = re.compile(r"insufficient quota for \S+ in flavor ([\w.-]*\w)")
_FULL = re.compile(r"insufficient unused quota for \S+ in flavor ([\w.-]*\w)")
_LASTING = re.compile(
    "insufficient quota for|unavailable in ClusterQueue|doesn't match node affinity"
    "|untolerated taint|doesn't match ClusterQueue selector|LimitRange constraints"
    "|resources validation failed"
)
_NO_LOCAL_QUEUE = re.compile(r"LocalQueue \S* doesn't exist")
_NO_NAMESPACE = re.compile(r"workload namespace \S+ does not exist")
_WITHOUT_ROOM_ON_NODES = "topology "  # which may be there in another flavor, once other jobs end


def could_ever_fit(message: str, reason: str = NoQuota.PENDING) -> bool | None:
    """Whether the queue would admit the Workload if it were idle. None if Kueue does not say."""
    if reason != NoQuota.PENDING:
        return _FITS_WHEN_IDLE.get(reason)
    answers = [_could_ever_fit(each) for each in message.split("couldn't assign flavors to")]
    return False if False in answers else True if True in answers else None


def awaits_victims(message: str, reason: str) -> bool:
    """Whether Kueue has preempted for the Workload, and waits for those jobs to stop."""
    if reason == NoQuota.PENDING:
        return _PREEMPTING in message
    return reason == NoQuota.WAITING_FOR_PREEMPTED


def is_preempting(mirror: Workload) -> bool:
    return awaits_victims(mirror.why_no_quota or "", mirror.no_quota_reason or NoQuota.PENDING)


def lacks_local_queue(workload: Workload) -> bool:
    """Kueue's reason is the same for other faults."""
    return _NO_LOCAL_QUEUE.fullmatch(workload.why_no_quota or "") is not None


def awaited_checks(mirror: Workload) -> str:
    """What a mirror that has quota still waits for."""
    unready = [each for each in mirror.checks if each.state != CheckState.READY]
    named = (f"{each.name}: {each.message}" if each.message else each.name for each in unready)
    return f"admission check {'; '.join(named)}" if unready else "admission"


def why_sent_back(mirror: Workload) -> str | None:
    """Says so if one of the worker's admission checks has answered Retry, or its Kueue lags.

    Kueue does not look at a Workload again when it sees its namespace.
    """
    if _NO_NAMESPACE.match(mirror.why_no_quota or ""):
        return "its Kueue has yet to see the job's namespace"
    if retried := next((each for each in mirror.checks if each.state == CheckState.RETRY), None):
        return f"admission check {retried.name} answered Retry: {retried.message}".rstrip(": ")
    if mirror.eviction and mirror.eviction["reason"] == EVICTED_BY_CHECK:
        names = ", ".join(each.name for each in mirror.checks)
        return f"admission check {names} answered Retry: {mirror.eviction['message']}"
    return None


def _could_ever_fit(pod_sets_refusal: str) -> bool | None:
    """One flavor that is only full is enough."""
    if set(_FULL.findall(pod_sets_refusal)) - set(_TOO_LARGE.findall(pod_sets_refusal)):
        return True
    if _WITHOUT_ROOM_ON_NODES in pod_sets_refusal:
        return None
    return False if _LASTING.search(pod_sets_refusal) else None
