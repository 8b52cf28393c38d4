"""For how long a job can hold quota: by Kueue's limit, and by the job's own."""

from collections.abc import Iterable

from dispatcher.kube.resources import Json
from dispatcher.kueue.workload import Workload

LONGEST_LIMIT_SECONDS = 10 * 365 * 24 * 3600  # a longer one is a way to say "none"
_DEFAULT_GRACE_SECONDS = 30
_RELEASE_SECONDS = 2  # times are stored in whole seconds, and Kueue must notice the end
_DEACTIVATION_SECONDS = 30  # for a Kueue that is busy, or whose clock is behind ours
_OUT_OF_TIME = ("MaximumExecutionTimeExceeded", "DeactivatedDueToMaximumExecutionTimeExceeded")


def time_limit_of(workload: Workload, own: float | None) -> float | None:
    """For the job's next run. `own` is what its adapter tells."""
    limits = (each for each in (own, execution_time_left(workload)) if each is not None)
    return min((each for each in limits if each <= LONGEST_LIMIT_SECONDS), default=None)


def execution_time_left(workload: Workload) -> int | None:
    """How long after its admission Kueue deactivates the Workload. Earlier attempts count."""
    limit: int | None = workload.spec.get("maximumExecutionTimeSeconds")
    used: int = workload.status.get("accumulatedPastExecutionTimeSeconds") or 0
    return None if limit is None else max(limit - used, 0)


def deactivation_due_by(workload: Workload, mirror: Workload | None) -> float | None:
    """If the mirror has run out of time, the Unix time by which the Workload will have too.

    The worker counts from its own admission, which comes a moment before the manager's.
    """
    causes = (mirror.condition("DeactivationTarget"), mirror.eviction) if mirror else ()
    has_run_out = any(each and each["reason"] in _OUT_OF_TIME for each in causes)
    left = execution_time_left(workload)
    if not (has_run_out and workload.is_admitted and left is not None):
        return None
    return workload.admitted_at + left + _DEACTIVATION_SECONDS


def time_to_stop(pod_specs: Iterable[Json]) -> float:
    """The most seconds from the end of a job's time limit until its quota is free."""
    periods = (each.get("terminationGracePeriodSeconds") for each in pod_specs)
    known: list[int] = [
        each if isinstance(each, int) else _DEFAULT_GRACE_SECONDS for each in periods
    ]
    return min(max(known, default=0), LONGEST_LIMIT_SECONDS) + _RELEASE_SECONDS
