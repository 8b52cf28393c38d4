"""A model of a worker's Kueue: BestEffortFIFO, with flavors and borrowing, and no preemption.

It tries a new mirror at once. Those that it has refused it tries again a second after quota is
freed, by priority and then age. A ClusterQueue's status is published a second after a change.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count

from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.placement_record import SHOWN
from dispatcher.kueue.queues import ClusterQueue
from dispatcher.kueue.workload import NoQuota
from dispatcher.placement import Cluster, Job, Mirror, MirrorState, Room, Scheduler
from dispatcher.placement.cache.cluster_info import Assumption, ClusterInfo
from dispatcher.placement.quota import Fit
from dispatcher.telemetry.text import listed
from dispatcher.tools.simulate.fleet_file import DescribedWorker
from dispatcher.tools.simulate.replay.clock import VirtualClock

BATCH_SECONDS = 1.0

_PAGE_SIZE = 64
_MAX_CACHED_VIEWS = 256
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

    def any(self) -> ModelWorkload | None:
        return next((each for page in self._pages.values() for each in page), None)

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


class _ModelQueue:
    """A ClusterQueue. What the fleet's file says is used or pending stays so."""

    def __init__(self, given: Json) -> None:
        parsed = ClusterQueue.from_json(given)
        self.given = given
        self.preempts = parsed.preempts_lower_priority or parsed.reclaims
        self.reserved = dict(parsed.reserved)
        self.pending = parsed.pending
        self.inadmissible = _Inadmissible()
        self.published = dict(self.reserved), self.pending

    def as_json(self) -> Json:
        flavors = [
            {"name": flavor, "resources": [{"name": resource, "total": f"{amount}m"}]}
            for (flavor, resource), amount in self.reserved.items()
        ]
        status = {"flavorsReservation": flavors, "pendingWorkloads": self.pending}
        return self.given | {"status": (self.given.get("status") or {}) | status}


class _ModelQuota:
    """A worker's quota as its Kueue knows it, which is always up to date."""

    def __init__(self, described: DescribedWorker) -> None:
        self._info = _info_of(described)
        self._used: dict[tuple[str, tuple[str, str]], int] = {}
        self._views: dict[tuple[str, tuple[int, ...]], Cluster] = {}
        """By ClusterQueue and usage, since usage often returns to what it was."""

    def count(self, admission: Assumption, sign: int) -> None:
        self._info.count(admission, sign)
        for key, amount in admission.usage.items():
            entry = admission.cluster_queue, key
            self._used[entry] = self._used.get(entry, 0) + sign * amount

    def view(self, workload: ModelWorkload) -> Cluster:
        key = workload.cluster_queue, tuple(self._used.values())
        if key not in self._views:
            if len(self._views) >= _MAX_CACHED_VIEWS:
                self._views.clear()
            self._views[key] = self._info.view(workload.job.queue_key)
        return self._views[key]


class ModelWorker:
    """One without any quota admits every job."""

    def __init__(
        self,
        described: DescribedWorker,
        clock: VirtualClock,
        scheduler: Scheduler,
        on_admitted: Callable[[Job], None],
    ) -> None:
        """`on_admitted` is called for a mirror that it had refused at first."""
        self.name = described.name
        self._described = described
        self._clock = clock
        self._scheduler = scheduler
        self._on_admitted = on_admitted
        self._at_start = _info_of(described)
        self._quota = _ModelQuota(described)
        given = described.objects.get(api.CLUSTER_QUEUES, ())
        self._queues = {ObjectKey.of(each).name: _ModelQueue(each) for each in given}
        self._numbers = count()
        described.feed(scheduler)

    def notes(self) -> Iterator[str]:
        """Where the model departs from what the file describes."""
        if not self._described.facts.reachable:
            return
        if not self._queues:
            yield (
                f"{self.name} has no quota in the fleet's file, so it admits every job. To limit "
                "it, give it `quota` and `quotaHidden: true`"
            )
        if any(each.preempts for each in self._queues.values()):
            yield f"{self.name} would preempt, but in a replay every job runs to its end"
        specs = (each.given.get("spec") or {} for each in self._queues.values())
        if any(each.get("queueingStrategy") == "StrictFIFO" for each in specs):
            yield f"{self.name} has a StrictFIFO queue, which is replayed as BestEffortFIFO"

    def fit_at_best(self, job: Job) -> Fit:
        """While none of the trace's jobs runs there."""
        if not self._described.facts.reachable:
            return Fit(Room.NEVER, "unreachable")
        fit = _fit_on(self._at_start.view(job.queue_key), job)
        if fit.room is Room.FULL:
            return Fit(Room.NEVER, f"{fit.reason} beside what the fleet's file says is used")
        return fit

    def create(self, job: Job) -> ModelWorkload:
        at_start = self._at_start.view(job.queue_key)
        name = at_start.queue.name if at_start.queue else ""
        workload = ModelWorkload(job, name, next(self._numbers))
        view = at_start if at_start.queue_problem else self._quota.view(workload)
        fit = _fit_on(view, job)
        if fit.room is Room.FREE:
            self._admit(workload, fit)
            return workload
        reason = NoQuota.EXCEEDS_MAX_QUOTA
        if fit.room is Room.FULL:
            reason = NoQuota.WAITING_FOR_QUOTA
            self._queues[name].inadmissible.add(workload)
        workload.status = Mirror(MirrorState.REFUSED, str(fit.shortfall or fit.reason), reason)
        self._count_pending(workload, +1)
        return workload

    def remove(self, workload: ModelWorkload) -> None:
        """It is deleted, or its job has ended."""
        if not workload.admission:
            self._stop_waiting(workload)
        elif workload.admission.usage:
            self._count_usage(workload.admission, -1)
            self._clock.batch(BATCH_SECONDS, self._requeue)

    def _requeue(self) -> None:
        while heads := list(filter(None, map(self._first_with_room, self._queues.values()))):
            first = min(heads, key=lambda each: each.order)
            self._stop_waiting(first)
            self._admit(first, self._quota.view(first).fit(first.job))
            self._on_admitted(first.job)

    def _first_with_room(self, queue: _ModelQueue) -> ModelWorkload | None:
        if not (workload := queue.inadmissible.any()):
            return None
        view = self._quota.view(workload)
        assert view.queue
        likely = queue.inadmissible.within(view.queue.most_available)
        return next((each for each in likely if view.fit(each.job).room is Room.FREE), None)

    def _admit(self, workload: ModelWorkload, fit: Fit) -> None:
        workload.status = _ADMITTED
        workload.admission = Assumption(workload.cluster_queue, fit.usage)
        if fit.usage:
            self._count_usage(workload.admission, +1)

    def _stop_waiting(self, workload: ModelWorkload) -> None:
        if workload.cluster_queue:
            self._queues[workload.cluster_queue].inadmissible.discard(workload)
        self._count_pending(workload, -1)

    def _count_pending(self, workload: ModelWorkload, sign: int) -> None:
        if name := workload.cluster_queue:
            self._queues[name].pending += sign
            self._clock.batch(BATCH_SECONDS, self._publish, name)

    def _count_usage(self, admission: Assumption, sign: int) -> None:
        self._quota.count(admission, sign)
        reserved = self._queues[admission.cluster_queue].reserved
        for key, amount in admission.usage.items():
            reserved[key] = reserved.get(key, 0) + sign * amount
        self._clock.batch(BATCH_SECONDS, self._publish, admission.cluster_queue)

    def _publish(self, name: str) -> None:
        queue = self._queues[name]
        if (queue.reserved, queue.pending) != queue.published and not self._described.is_hidden:
            queue.published = dict(queue.reserved), queue.pending
            key = ObjectKey("", name)
            self._scheduler.set_object(self.name, api.CLUSTER_QUEUES, key, queue.as_json())


def why_never(job: Job, workers: Iterable[ModelWorker]) -> str:
    """Empty if the quota of one of them could admit the job."""
    by_reason: dict[str, dict[str, Fit]] = {}
    for worker in workers:
        fit = worker.fit_at_best(job)
        if fit.room is Room.FREE:
            return ""
        by_reason.setdefault(fit.reason, {})[worker.name] = fit
    causes = []
    for reason, fits in by_reason.items():
        shortfalls = (each.shortfall for each in fits.values() if each.shortfall)
        largest = max(shortfalls, key=lambda each: each.capacity, default=None)
        causes.append(f"{largest or reason} ({listed(fits, SHOWN)})")
    return f"No worker could ever admit it: {listed(causes, SHOWN)}."


def _info_of(described: DescribedWorker) -> ClusterInfo:
    info = ClusterInfo(described.name)
    for resource, objects in described.objects.items():
        info.set_objects(resource, objects)
    return info


def _fit_on(view: Cluster, job: Job) -> Fit:
    if view.queue_problem:
        return Fit(Room.NEVER, view.queue_problem)
    return view.fit(job) if view.queue else _UNLIMITED
