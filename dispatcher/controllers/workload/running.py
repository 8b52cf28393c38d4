"""What a dispatched job holds on its worker, and until when. Reservations are planned on this."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import MappingProxyType

from dispatcher.controllers.workload.decision.state import ManagerJob, ObservedState, Remote
from dispatcher.kube.meta import status_of, unix_time
from dispatcher.kube.quantity import to_milli
from dispatcher.kueue.time_limits import LONGEST_LIMIT_SECONDS, execution_time_left, time_to_stop
from dispatcher.kueue.workload import Shape, Workload
from dispatcher.placement import RunningJob
from dispatcher.placement.quota import Usage


def running_job(observed: ObservedState, workload: Workload) -> RunningJob | None:
    """None unless the job's mirror is admitted on the worker that its Workload names."""
    remote = observed.remotes.get(workload.cluster_name or "")
    # An elastic job that waits to grow still runs on the quota of its last slice.
    mirrors = (remote.mirror, remote.former_mirror) if remote else ()
    mirror = next((each for each in mirrors if each and each.is_admitted and not each.finish), None)
    if not (remote and mirror):
        return None
    started = mirror.admitted_at
    ends_by = min(_deadlines(observed.job, workload, remote, mirror), default=None)
    if ends_by is not None:
        templates = (each.get("template") or {} for each in mirror.spec["podSets"])
        ends_by += time_to_stop(each.get("spec") or {} for each in templates)
    return RunningJob(
        cluster=sys.intern(remote.cluster),
        queue=sys.intern(mirror.cluster_queue),
        usage=_usage_of(mirror),
        priority=mirror.spec.get("priority") or 0,
        started=started,
        ends_by=ends_by if ends_by and ends_by - started <= LONGEST_LIMIT_SECONDS else None,
    )


def _deadlines(
    job: ManagerJob | None, workload: Workload, remote: Remote, mirror: Workload
) -> Iterator[float]:
    """Each Kueue enforces its own Workload's limit. Only the manager's counts earlier attempts."""
    for each in workload, mirror:
        if each.is_admitted and (left := execution_time_left(each)) is not None:
            yield each.admitted_at + left
    if not job or job.shape is Shape.POD_GROUP:  # a group keeps its quota for a member that failed
        return
    # The copy's limit is the one in force. Nominate mode sees only the job, with the copy's status.
    running = next((copy for _, copy in remote.pairs(job)), job.json)
    if (limit := job.adapter.time_limit(running)) is not None:
        started = max(mirror.admitted_at, unix_time(running["metadata"]["creationTimestamp"]))
        with suppress(KeyError, TypeError, ValueError):  # the field is only a convention
            started = max(started, unix_time(status_of(running)["startTime"]))
        yield started + limit


def _usage_of(mirror: Workload) -> Usage:
    """As Kueue counts it: without the Pods that are done, or that the job has given up."""
    usage: Counter[tuple[str, str]] = Counter()
    counts, wanted = mirror.counts, mirror.counts_wanted
    for assignment in mirror.pod_set_assignments:
        name, flavors = assignment["name"], assignment.get("flavors") or {}
        admitted = assignment.get("count", counts[name])
        for resource, total in (assignment.get("resourceUsage") or {}).items():
            if admitted and resource in flavors:
                usage[flavors[resource], resource] += to_milli(total) * wanted[name] // admitted
    return _shared(tuple(usage.items()))


@lru_cache(maxsize=1024)  # most jobs are of a few sizes
def _shared(amounts: tuple[tuple[tuple[str, str], int], ...]) -> Usage:
    return MappingProxyType({key: amount for key, amount in amounts if amount > 0})
