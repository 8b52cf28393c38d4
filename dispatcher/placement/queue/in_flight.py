"""Jobs that have been promised room, and whose mirrors have no quota yet.

The promise exists only in our view. A later job's mirror could reach the worker first and take the
room, and if the room proves false the job comes back to its line.
"""

from collections.abc import Callable, Iterator

from dispatcher.placement.queue.lines import Line, WorkerQueue
from dispatcher.placement.queue.queued_job import QueuedJob


class InFlight:
    def __init__(self, wake: Callable[[QueuedJob], None]) -> None:
        self._wake = wake
        self._cluster_of: dict[QueuedJob, str] = {}
        self._came_from: dict[QueuedJob, Line] = {}
        self._by_cluster: dict[str, dict[QueuedJob, list[QueuedJob]]] = {}
        """Each with the jobs that wait for its answer."""

    def add(self, queued: QueuedJob, cluster: str, line: Line | None) -> None:
        """`line` is the one that it is leaving, if any."""
        if self._cluster_of.get(queued) != cluster:
            self.discard(queued)
            self._cluster_of[queued] = cluster
            self._by_cluster.setdefault(cluster, {})[queued] = []
        if line:
            self._came_from[queued] = line

    def discard(self, queued: QueuedJob) -> bool:
        """Whether it had come from a line."""
        if (cluster := self._cluster_of.pop(queued, None)) is not None:
            for each in self._by_cluster[cluster].pop(queued):
                self._wake(each)
            if not self._by_cluster[cluster]:
                del self._by_cluster[cluster]
        return self._came_from.pop(queued, None) is not None

    def defers_mirror(self, queued: QueuedJob, cluster: str) -> bool:
        """Whether a job ahead of this one is on its way there. If so, this one is woken later."""
        for other, deferred in reversed(self._by_cluster.get(cluster, {}).items()):
            if other.order < queued.order:
                if queued not in deferred:
                    deferred.append(queued)
                return True
        return False

    def may_return_to(self, queue: WorkerQueue) -> Iterator[QueuedJob]:
        cluster, name = queue
        return (each for each, line in self._came_from.items() if line.queues.get(cluster) == name)
