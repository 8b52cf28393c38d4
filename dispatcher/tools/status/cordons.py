"""What is shown of a cordon, and of a drain with a deadline.

Most owners of jobs may not read MultiKueueClusters. For them, the dispatcher's events on their own
Workloads repeat the cordon's annotations.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from dispatcher.kube.meta import annotations_of, timestamp
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import messages, names
from dispatcher.kueue.cordon import Cordon
from dispatcher.kueue.workload import Workload

DRAIN_EVENTS = f"regarding.kind=Workload,reason={messages.DRAIN_REASON}"


@dataclass(frozen=True, slots=True)
class CordonView:
    reason: str
    drain_deadline: str | None
    """RFC 3339. From then on, the dispatcher evicts the worker's jobs."""
    drain_force: bool
    message: str
    """All that in words. Empty if there is no more to say than that it is cordoned."""

    @classmethod
    def of(cls, cordon: Cordon) -> "CordonView":
        if cordon.deadline is None:
            message = cordon.with_reason("Cordoned") if cordon.reason else ""
            return cls(cordon.reason, None, False, message)
        which = "all jobs" if cordon.force else "jobs that may move"
        message = cordon.with_reason(f"Draining, and {which} are evicted from {cordon.when}")
        return cls(cordon.reason, timestamp(cordon.deadline), cordon.force, message)


class Announcement(NamedTuple):
    """What a job's owner was last told of a drain that stands."""

    worker: str
    cordon: Cordon
    message: str


def announced_to(workload: Workload, events: Iterable[Json]) -> Announcement | None:
    """`events` are the Workload's. Those of an earlier attempt do not count."""
    own = (each for each in events if each.get("reason") == messages.DRAIN_REASON)
    latest = max(own, key=lambda each: each.get("eventTime") or "", default=None)
    if not (latest and (worker := _worker_of(workload))):
        return None
    said = annotations_of(latest)
    cordon = Cordon.from_annotations(said)
    place = said.get(names.CLUSTER), said.get(names.ATTEMPT)
    if cordon.deadline is None or place != (worker, str(workload.attempt)):
        return None
    return Announcement(worker, cordon, latest.get("note", ""))


def drain_note(
    workload: Workload, events: Iterable[Json], clusters: Mapping[ObjectKey, Json] | None
) -> str:
    """Empty unless the job's worker is being drained. `clusters` is None if they are hidden."""
    announced = announced_to(workload, events)
    if clusters is None:
        return announced.message if announced else ""
    worker = _worker_of(workload)
    cluster = clusters.get(ObjectKey("", worker)) if worker else None
    cordon = Cordon.on(cluster) if cluster else None
    if not cordon or cordon.deadline is None:
        return ""
    if announced and announced.cordon == cordon:
        return announced.message
    return f"{worker}: {CordonView.of(cordon).message}"


def _worker_of(workload: Workload) -> str | None:
    return None if workload.finish or workload.eviction else workload.cluster_name
