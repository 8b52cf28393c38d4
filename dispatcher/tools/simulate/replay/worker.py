"""A model of a worker's Kueue: BestEffortFIFO, with flavors and borrowing, and no preemption.

It tries a new mirror at once. Those that it has refused it tries again a second after quota is
freed, by priority and then age. A ClusterQueue's status is published a second after a change.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count

from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.queues import ClusterQueue
from dispatcher.kueue.workload import NoQuota
from dispatcher.placement import Job, Mirror, MirrorState, Room, Scheduler
from dispatcher.placement.cache.cluster_info import Assumption, ClusterInfo
from dispatcher.placement.quota import Fit, Queue
from dispatcher.tools.simulate.fleet_file import DescribedWorker
from dispatcher.tools.simulate.replay.clock import VirtualClock

ADMISSION_SECONDS = 0.05
BATCH_SECONDS = 1.0

_PAGE_SIZE = 64
_PENDING, _ADMITTED = Mirror(MirrorState.PENDING), Mirror(MirrorState.ADMITTED)
_UNLIMITED = Fit(Room.FREE, "has room")


@dataclass(slots=True, eq=False)
class ModelWorkload:
    """A mirror, as its worker has it."""

    job: Job
    cluster_queue: str
    number: int
    """In the order of creation."""
    status: Mirror = _PENDING
    admission: Assumption | None = None
    is_deleted: bool = False

    @property
    def order(self) -> tuple[int, int]:
        return -self.job.priority, self.number


class _Inadmissible:
    """The Workloads that wait for room in one ClusterQueue.

    They are kept in pages that know their smallest requests, so that a search skips most of them.
    """

    def __init__(self) -> None:
        self._pages: dict[tuple[int, int], dict[ModelWorkload, None]] = {}
        self._smallest: dict[tuple[int, int], Mapping[str, int]] = {}

    def add(self, workload: ModelWorkload) -> None:
        page = self._page_of(workload)
        self._pages.setdefault(page, {})[workload] = None
        self._smallest.pop(page, None)

    def discard(self, workload: ModelWorkload) -> None:
        page = self._page_of(workload)
        if workload in self._pages.get(page, ()):
            del self._pages[page][workload]
            self._smallest.pop(page, None)
            if not self._pages[page]:
                del self._pages[page]

    def any_job(self) -> Job | None:
        return next((each.job for page in self._pages.values() for each in page), None)

    def within(self, available: Mapping[str, int]) -> Iterator[ModelWorkload]:
        """Those that ask for no more than that, in order."""
        for page in sorted(self._pages):
            if _is_within(self._smallest.get(page) or self._measure(page), available):
                yield from (w for w in self._pages[page] if _is_within(w.job.requests, available))

    def _measure(self, page: tuple[int, int]) -> Mapping[str, int]:
        requests = [each.job.requests for each in self._pages[page]]
        smallest = {name: min([each.get(name, 0) for each in requests]) for name in requests[0]}
        self._smallest[page] = smallest
        return smallest

    def _page_of(self, workload: ModelWorkload) -> tuple[int, int]:
        return -workload.job.priority, workload.number // _PAGE_SIZE


def _is_within(requests: Mapping[str, int], available: Mapping[str, int]) -> bool:
    return all(amount <= available[name] for name, amount in requests.items())


class ModelWorker:
    """What the fleet's file says is used stays used. Without any quota, it admits every job."""

    def __init__(
        self,
        described: DescribedWorker,
        clock: VirtualClock,
        scheduler: Scheduler,
        on_verdict: Callable[[ModelWorkload], None],
    ) -> None:
        self.name = described.name
        self._described = described
        self._clock = clock
        self._scheduler = scheduler
        self._on_verdict = on_verdict
        self._at_start, self._current = _info_of(described), _info_of(described)
        self._cluster_queues = {
            ObjectKey.of(each).name: each for each in described.objects.get(api.CLUSTER_QUEUES, ())
        }
        queues = {name: ClusterQueue.from_json(each) for name, each in self._cluster_queues.items()}
        self._preempts = any(q.preempts_lower_priority or q.reclaims for q in queues.values())
        self._pending = {name: queue.pending for name, queue in queues.items()}
        self._reserved = {name: dict(queue.reserved) for name, queue in queues.items()}
        self._published = {name: self._status_of(name) for name in queues}
        self._inadmissible = {name: _Inadmissible() for name in queues}
        self._numbers = count()
        described.feed(scheduler)

    def notes(self) -> Iterator[str]:
        """Where the model departs from what the file describes."""
        if not self._described.facts.reachable:
            return
        if not self._cluster_queues:
            yield (
                f"{self.name} has no quota in the fleet's file, so it admits every job. To limit "
                "it, give it `quota` and `quotaHidden: true`"
            )
        if self._preempts:
            yield f"{self.name} would preempt, but in a replay every job runs to its end"
        specs = (each.get("spec") or {} for each in self._cluster_queues.values())
        if any(each.get("queueingStrategy") == "StrictFIFO" for each in specs):
            yield f"{self.name} has a StrictFIFO queue, which is replayed as BestEffortFIFO"

    def why_never(self, job: Job) -> str:
        """Empty if it would admit the job while none of the trace's jobs runs there."""
        if not self._described.facts.reachable:
            return "unreachable"
        fit = _fit_on(self._at_start, job)
        if fit.room is Room.FULL:
            return f"{fit.reason} beside what the fleet's file says is used"
        return "" if fit.room is Room.FREE else str(fit.shortfall or fit.reason)

    def create(self, job: Job) -> ModelWorkload:
        queue = self._at_start.view(job.queue_key).queue
        workload = ModelWorkload(job, queue.name if queue else "", next(self._numbers))
        self._count_pending(workload, +1)
        self._clock.after(ADMISSION_SECONDS, self._try, workload)
        return workload

    def remove(self, workload: ModelWorkload) -> None:
        """It is deleted, or its job has ended."""
        workload.is_deleted = True
        if workload.admission:
            self._count_usage(workload.admission, -1)
            self._clock.batch(BATCH_SECONDS, self._requeue)
        else:
            self._stop_waiting(workload)

    def _try(self, workload: ModelWorkload) -> None:
        if workload.is_deleted:
            return
        fit = _fit_on(self._current, workload.job)
        if fit.room is Room.FREE:
            self._admit(workload, fit)
            return
        reason = NoQuota.EXCEEDS_MAX_QUOTA
        if fit.room is Room.FULL:
            reason = NoQuota.WAITING_FOR_QUOTA
            self._inadmissible[workload.cluster_queue].add(workload)
        workload.status = Mirror(MirrorState.REFUSED, str(fit.shortfall or fit.reason), reason)
        self._on_verdict(workload)

    def _requeue(self) -> None:
        while heads := list(filter(None, map(self._first_with_room, self._inadmissible.values()))):
            first = min(heads, key=lambda each: each.order)
            self._admit(first, _fit_on(self._current, first.job))

    def _first_with_room(self, waiting: _Inadmissible) -> ModelWorkload | None:
        if not (job := waiting.any_job()):
            return None
        view = self._current.view(job.queue_key)
        assert view.queue
        likely = waiting.within(_most_available(view.queue))
        return next((each for each in likely if view.fit(each.job).room is Room.FREE), None)

    def _admit(self, workload: ModelWorkload, fit: Fit) -> None:
        workload.status = _ADMITTED
        workload.admission = Assumption(workload.cluster_queue, fit.usage)
        self._stop_waiting(workload)
        self._count_usage(workload.admission, +1)
        self._on_verdict(workload)

    def _stop_waiting(self, workload: ModelWorkload) -> None:
        if workload.cluster_queue:
            self._inadmissible[workload.cluster_queue].discard(workload)
        self._count_pending(workload, -1)

    def _count_pending(self, workload: ModelWorkload, sign: int) -> None:
        if name := workload.cluster_queue:
            self._pending[name] += sign
            self._clock.batch(BATCH_SECONDS, self._publish, name)

    def _count_usage(self, admission: Assumption, sign: int) -> None:
        if admission.usage:
            self._current.count(admission, sign)
            reserved = self._reserved[admission.cluster_queue]
            for key, amount in admission.usage.items():
                reserved[key] = reserved.get(key, 0) + sign * amount
            self._clock.batch(BATCH_SECONDS, self._publish, admission.cluster_queue)

    def _publish(self, name: str) -> None:
        status = self._status_of(name)
        if status != self._published[name] and not self._described.is_hidden:
            self._published[name] = status
            given = self._cluster_queues[name]
            obj = given | {"status": (given.get("status") or {}) | status}
            self._scheduler.set_object(self.name, api.CLUSTER_QUEUES, ObjectKey("", name), obj)

    def _status_of(self, name: str) -> Json:
        flavors = [
            {"name": flavor, "resources": [{"name": resource, "total": f"{amount}m"}]}
            for (flavor, resource), amount in self._reserved[name].items()
        ]
        return {"flavorsReservation": flavors, "pendingWorkloads": self._pending[name]}


def _info_of(described: DescribedWorker) -> ClusterInfo:
    info = ClusterInfo(described.name)
    for resource, objects in described.objects.items():
        info.set_objects(resource, objects)
    return info


def _fit_on(info: ClusterInfo, job: Job) -> Fit:
    view = info.view(job.queue_key)
    if view.queue_problem:
        return Fit(Room.NEVER, view.queue_problem)
    return view.fit(job) if view.queue else _UNLIMITED


def _most_available(queue: Queue) -> dict[str, int]:
    """Of each resource, in any one flavor."""
    most: dict[str, int] = {}
    for flavor in queue.flavors:
        for name, quota in flavor.quotas.items():
            most[name] = max(most.get(name, 0), quota.available)
    return most
