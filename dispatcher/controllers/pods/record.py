"""Keeps the Pods record on each dispatched Workload, and reports each new trouble.

A job whose Pods start soon and stay well costs one look at the caches, and no request.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import anyio
import structlog

from dispatcher.controllers.monitoring.events import REMIND_SECONDS
from dispatcher.controllers.pods.refusals import Refusal, RefusalFinder
from dispatcher.controllers.pods.summary import JobPods, group_of
from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.pods import RemotePod, has_visible_pods
from dispatcher.fleet.routes import Routes
from dispatcher.jobs.adapter import AdapterRegistry, JobAdapter, shows_activity
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.kube.errors import Conflict, KubeError, NotFound
from dispatcher.kube.meta import is_terminating, status_of, true_condition, uid_of
from dispatcher.kube.pods import ENDED_PHASES
from dispatcher.kube.resources import PODS, Json, ObjectKey
from dispatcher.kube.signal import Signal
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import names
from dispatcher.kueue.pods_record import SLOW_START_SECONDS, PodsRecord, PodTrouble, TroubleCode
from dispatcher.kueue.records import BadClaim, Claim, pods_of
from dispatcher.kueue.status import record_pods
from dispatcher.kueue.workload import Workload, transition_time

log = structlog.get_logger()

BATCH_SECONDS = 1  # a job's Pods mostly change together
WRITES_PER_SECOND = 25  # for all jobs, so that dispatch never waits behind them
# One job's writes are 2, 4, 8... seconds apart, and at most so long.
LONGEST_GAP_SECONDS = 60
LONGEST_GAP_FOR_COUNTS_SECONDS = 300
QUIET_SECONDS = 600  # without a write, after which the gaps are short again
LATER_POD_SETS_SECONDS = 120  # such as a launcher, which is made once the workers are ready
LONGEST_PAUSE_SECONDS = 300  # between two looks for a refusal
MAX_FAILURES = 256  # that are remembered of one job's Pods


@dataclass(slots=True)
class _Memory:
    """Of one attempt. A restart loses only the failures of deleted Pods that had no record yet."""

    failures: dict[str, PodTrouble] = field(default_factory=dict)
    writes: int = 0
    written_at: float = -math.inf
    slot: float | None = None
    """The time that was set aside for its next write."""
    reported_at: float | None = None
    refusal: Refusal | None = None
    last_created: float = field(default=0, compare=False)
    """When the youngest of the deleted Pods was created, as a Unix time."""
    looks: int = 0
    look_at: float | None = None
    """When to ask why Pods are missing. None while none are."""

    @property
    def is_blank(self) -> bool:
        """Whether nothing is amiss, though Pods may have been deleted."""
        return self == _Memory()

    def note_write(self) -> None:
        self.writes, self.written_at = self.writes + 1, anyio.current_time()


class PodsRecordController:
    def __init__(
        self,
        manager: ManagerCluster,
        fleet: Fleet,
        routes: Routes,
        adapters: AdapterRegistry,
        unix_time: Callable[[], float] = time.time,
    ) -> None:
        self.troubled: Signal[[Workload, PodsRecord]] = Signal()
        """With a record of the one trouble to report."""
        self.recovered: Signal[[Workload, str]] = Signal()
        """The troubles that were reported of the Workload's Pods on that worker are over."""
        self._manager = manager
        self._fleet = fleet
        self._routes = routes
        self._adapters = adapters
        self._unix_time = unix_time
        self._queue = WorkQueue("workload", self._reconcile)
        self._memories: dict[ObjectKey, _Memory] = {}
        self._finders: dict[str, RefusalFinder] = {}
        self._awaiting = defaultdict[str, set[ObjectKey]](set)
        """For each worker whose Pods cannot be seen, the Workloads to look at once they can."""
        self._next_slot = -math.inf

    async def run(self) -> None:
        workloads, pods = self._manager.workloads.cache, self._fleet.pods
        with ExitStack() as listening:
            listening.enter_context(workloads.changed.connected(self._on_workload))
            listening.enter_context(pods.changed.connected(self._on_pod))
            listening.enter_context(pods.health_changed.connected(self._on_worker))
            for pod in pods:
                self._note_failure(pod)
            for key in workloads:
                self._queue.add_low_priority(key)
            await self._queue.run()

    def _on_workload(self, old: Json | None, new: Json | None) -> None:
        before, after = (_stage_of(old), _early_claim(old)), (_stage_of(new), _early_claim(new))
        if before == after:
            return
        key = ObjectKey.of(new or old or {})
        for keys in self._awaiting.values():
            keys.discard(key)
        if not (new and (workload := Workload(new)).finish):
            is_running = new and _stage_of(new)
            if not (is_running and _early_claim(old)):
                self._memories.pop(key, None)
            if is_running:
                self._queue.add_after(key, SLOW_START_SECONDS)
                self._note_troubles_so_far(workload)
        elif (
            workload.may_have_failed_pods or key in self._memories or workload.condition(names.PODS)
        ):
            self._queue.add_after(key, BATCH_SECONDS)

    def _note_troubles_so_far(self, workload: Workload) -> None:
        for pod in self._fleet.pods.of_workload(workload.cluster_name or "", workload.key):
            self._on_pod(None, pod)

    def _on_pod(self, old: RemotePod | None, new: RemotePod | None) -> None:
        if new:
            self._note_failure(new)
            if not old:
                self._recheck_refusal(new)
        elif old:
            memory = self._memories.setdefault(old.workload, _Memory())
            memory.last_created = max(memory.last_created, old.created)
        for pod in filter(None, (old, new)):
            known = self._memories.get(pod.workload)
            is_urgent = pod.state.trouble or (known and not known.is_blank)
            self._queue.add_after(pod.workload, BATCH_SECONDS if is_urgent else SLOW_START_SECONDS)

    def _recheck_refusal(self, created: RemotePod) -> None:
        """A workflow may never have all the Pods that it is charged, which would end a refusal."""
        memory, kind = self._memories.get(created.workload), created.copy.kind
        adapter = self._adapters.find(kind.api_version, kind.kind)
        if memory and memory.refusal and isinstance(adapter, PodSetsAdapter):
            memory.look_at = anyio.current_time()

    def _note_failure(self, pod: RemotePod) -> None:
        trouble = pod.state.trouble or pod.state.last_crash
        if pod.state.phase == "Succeeded":
            # A container may exit with 0 when it is told to stop.
            if not pod.state.is_terminating and (memory := self._memories.get(pod.workload)):
                memory.failures.pop(pod.uid, None)
        elif trouble and (trouble.code.has_ended or trouble.code is TroubleCode.CRASH_LOOP):
            failures = self._memories.setdefault(pod.workload, _Memory()).failures
            failures[pod.uid] = trouble
            if len(failures) > MAX_FAILURES:
                del failures[next(iter(failures))]

    def _on_worker(self, cluster: str) -> None:
        pods = self._fleet.pods
        if is_gone := cluster not in self._fleet.workers:
            self._finders.pop(cluster, None)
        if is_gone or pods.is_current(cluster) or pods.is_forbidden(cluster):
            for key in self._awaiting.pop(cluster, ()):
                self._queue.add_low_priority(key)

    async def _reconcile(self, key: ObjectKey) -> None:
        workload = self._workload(key)
        cluster = self._cluster_of(workload) if workload else None
        stored = pods_of(workload) if workload else None
        if workload and _early_claim(workload.json):
            return  # its failures are kept until it is admitted
        if not (workload and cluster) or (stored and stored.is_final):
            self._memories.pop(key, None)
            return
        memory = self._memories.setdefault(key, _Memory())
        if workload.finish:
            await self._conclude(workload, cluster, memory)
        else:
            await self._follow(workload, cluster, memory)

    def _workload(self, key: ObjectKey) -> Workload | None:
        found = self._manager.workloads.cache.get(key)
        return Workload(found) if found and not is_terminating(found) else None

    def _cluster_of(self, workload: Workload) -> str | None:
        """Where our job runs or ran. One that ends at once may have no more than a claim."""
        if not any(self._routes.of(check.name) for check in workload.checks):
            return None
        if not workload.finish:
            return workload.cluster_name if _stage_of(workload.json) else None
        try:
            claim = Claim.on(workload)
        except BadClaim:
            return None  # the Workload controller reports it
        return claim.cluster if claim and claim.stands else workload.cluster_name

    def _pods_of(self, workload: Workload, cluster: str, memory: _Memory) -> JobPods:
        pods = self._fleet.pods.of_workload(cluster, workload.key)
        return JobPods(cluster, self._unix_time(), pods, pods_of(workload), memory.failures)

    def _can_see(self, workload: Workload, cluster: str) -> bool:
        return self._sees_copy(workload, cluster) and self._fleet.pods.is_current(cluster)

    def _only_pods_are_unseen(self, workload: Workload, cluster: str) -> bool:
        """Then nothing else tells that a job without a record may not be running."""
        return self._sees_copy(workload, cluster) and not self._fleet.pods.is_loading(cluster)

    def _sees_copy(self, workload: Workload, cluster: str) -> bool:
        adapter = self._adapter_of(workload)
        return not self._fleet.outage(cluster, adapter.resource if adapter else None)

    async def _conclude(self, workload: Workload, cluster: str, memory: _Memory) -> None:
        job = self._pods_of(workload, cluster, memory)
        has_trouble = workload.may_have_failed_pods and any(pod.state.trouble for pod in job.pods)
        record = job.after_failure() if workload.has_failed or has_trouble else None
        if workload.may_have_failed_pods and self._fleet.pods.is_loading(cluster):
            self._awaiting[cluster].add(workload.key)
        elif await self._store(workload, record, memory):
            self._memories.pop(workload.key, None)

    async def _follow(self, workload: Workload, cluster: str, memory: _Memory) -> None:
        key, now = workload.key, self._unix_time()
        due_at = workload.admitted_at + SLOW_START_SECONDS
        is_due = now >= due_at and workload.pods_wanted > 0
        if now < due_at:
            self._queue.add_after(key, due_at - now)
        if not self._can_see(workload, cluster):  # so the record stays as it is
            self._awaiting[cluster].add(key)
            is_first_look = now < due_at + SLOW_START_SECONDS and not pods_of(workload)
            is_unconfirmed = is_first_look and self._only_pods_are_unseen(workload, cluster)
            if is_due and (is_unconfirmed or self._fleet.pods.is_forbidden(cluster)):
                await self._store(workload, PodsRecord(cluster, is_visible=False), memory)
            return
        job = self._pods_of(workload, cluster, memory)
        for uid in job.outdated_failures:
            del memory.failures[uid]
        if await self._look_for_refusal(workload, job, memory):
            self._queue.add(key)  # anything may have changed meanwhile
            return
        record = job.while_running(is_due=is_due, refusal=_refusal_of(workload, job, memory))
        if record == PodsRecord(cluster):
            record = self._record_without_pods(workload, cluster)
        if job.changes_at < math.inf:
            self._queue.add_after(key, job.changes_at - now)
        if await self._store(workload, record, memory) and record:
            self._remind(workload, record, memory)
        elif not record and memory.is_blank:
            self._memories.pop(key, None)

    def _adapter_of(self, workload: Workload) -> JobAdapter | None:
        owner = workload.owner
        return self._adapters.find(owner.api_version, owner.kind) if owner else None

    def _copy_of(self, workload: Workload, cluster: str) -> Json | None:
        copies = (copy for _, copy in self._fleet.workers[cluster].copies_for(workload.key))
        return next((each for each in copies if self._fleet.is_ours(each, cluster)), None)

    def _record_without_pods(self, workload: Workload, cluster: str) -> PodsRecord | None:
        adapter, copy = self._adapter_of(workload), self._copy_of(workload, cluster) or {}
        if adapter and not has_visible_pods(adapter, copy):
            return PodsRecord(cluster, is_visible=False)
        if isinstance(adapter, PodSetsAdapter) and _is_under_way(adapter, copy):
            return None  # as a workflow between two steps
        return PodsRecord(cluster)

    async def _look_for_refusal(self, workload: Workload, job: JobPods, memory: _Memory) -> bool:
        """Returns whether it asked the worker."""
        now, adapter = anyio.current_time(), self._adapter_of(workload)
        if not (adapter and adapter.resource != PODS and _missing(workload, job)):
            memory.refusal, memory.looks, memory.look_at = None, 0, None
            return False
        if memory.look_at is None:
            memory.look_at = now + _patience(workload, job)
            if job.stored and (told := job.stored.trouble(TroubleCode.NOT_CREATED)):
                memory.refusal = Refusal(told.message, told.is_lasting, told.since)
        if now < memory.look_at:
            self._queue.add_after(workload.key, memory.look_at - now)
            return False
        try:
            memory.refusal = await self._ask_worker(workload, job, adapter, memory)
        except KubeError as error:
            log.debug("Cannot ask why Pods are missing", job=str(workload.key), error=str(error))
        pause = min(SLOW_START_SECONDS * 2 ** min(memory.looks, 10), LONGEST_PAUSE_SECONDS)
        memory.looks, memory.look_at = memory.looks + 1, anyio.current_time() + pause
        return True

    async def _ask_worker(
        self, workload: Workload, job: JobPods, adapter: JobAdapter, memory: _Memory
    ) -> Refusal | None:
        worker = self._fleet.workers[job.cluster]
        copy, mirror = self._copy_of(workload, job.cluster), worker.mirrors.cache.get(workload.key)
        if not (copy and mirror) or adapter.is_suspended(copy):
            return None
        finder = self._finders.get(job.cluster)
        if not finder or finder.worker is not worker:
            finder = self._finders[job.cluster] = RefusalFinder(worker)
        latest = max([memory.last_created, *(pod.created for pod in job.pods)])
        if refusal := await finder.from_events(copy, since=latest):
            return refusal
        # A pod set may be meant to start later, and a Pod that has ended not to be replaced.
        is_short = len(workload.counts) == 1 and len(job.pods) < workload.pods_wanted
        has_true_templates = not (adapter.is_declarative or isinstance(adapter, PodSetsAdapter))
        if (is_short or not job.pods) and has_true_templates:
            return await finder.from_dry_run(Workload(mirror))
        return None

    async def _store(self, workload: Workload, record: PodsRecord | None, memory: _Memory) -> bool:
        """Returns whether the Workload has that record now. If not, it is looked at again."""
        stored, now = pods_of(workload), anyio.current_time()
        if record == stored and (record or not workload.condition(names.PODS)):
            memory.slot = None
            return True
        if now > memory.written_at + QUIET_SECONDS:
            memory.writes = 0
        is_news = _gist(record) != _gist(stored)
        longest = LONGEST_GAP_SECONDS if is_news else LONGEST_GAP_FOR_COUNTS_SECONDS
        gap = 0 if workload.finish else min(2 ** min(memory.writes, 10), longest)
        if now >= memory.written_at + gap and memory.slot is None:
            memory.slot = max(now, self._next_slot)
            self._next_slot = memory.slot + 1 / WRITES_PER_SECOND
        if now < (write_at := max(memory.written_at + gap, memory.slot or now)):
            self._queue.add_after(workload.key, write_at - now)
            return False
        memory.slot = None
        try:
            await self._manager.write_workload(record_pods(workload, record))
        except NotFound:
            return True
        except KubeError as error:
            if not isinstance(error, Conflict):  # or each change of a Pod would try again
                memory.note_write()
            raise
        memory.note_write()
        self._report(workload, stored, record, memory)
        return True

    def _report(
        self, workload: Workload, old: PodsRecord | None, new: PodsRecord | None, memory: _Memory
    ) -> None:
        known = {group_of(each) for each in old.troubles} if old else set()
        for trouble in new.troubles if new else ():
            if new and group_of(trouble) not in known:
                self.troubled.emit(workload, replace(new, troubles=(trouble,)))
                memory.reported_at = anyio.current_time()
        is_well = not new or (new.counts.total > 0 and not new.troubles)
        if old and known and is_well and not workload.finish:
            self.recovered.emit(workload, old.cluster)

    def _remind(self, workload: Workload, record: PodsRecord, memory: _Memory) -> None:
        if not (ongoing := [each for each in record.troubles if not each.code.has_ended]):
            return
        now = anyio.current_time()
        if memory.reported_at is None:  # an earlier leader did, at the latest write or since
            written = workload.condition(names.PODS)
            age = self._unix_time() - transition_time(written) if written else 0
            memory.reported_at = now - age % REMIND_SECONDS
        if now >= memory.reported_at + REMIND_SECONDS:
            memory.reported_at = now
            for trouble in ongoing:
                self.troubled.emit(workload, replace(record, troubles=(trouble,)))
        self._queue.add_after(workload.key, memory.reported_at + REMIND_SECONDS - now)


def _is_under_way(adapter: PodSetsAdapter, copy: Json) -> bool:
    """By its status. `pods_ready` is not enough, since by default it is always true."""
    if not status_of(copy):
        return False
    has_run = adapter.outcome(copy) or shows_activity(adapter, copy)
    return bool(has_run) and adapter.pods_ready(copy)


def _stage_of(workload: Json | None) -> tuple[str, bool] | None:
    """Its UID and whether it has finished, if it has or is running."""
    if not workload:
        return None
    if true_condition(workload, "Finished"):
        return uid_of(workload), True
    is_running = true_condition(workload, "Admitted") and not true_condition(workload, "Evicted")
    return (uid_of(workload), False) if is_running else None


def _early_claim(workload: Json | None) -> str | None:
    """Its claim, until the manager admits it. Its Pods may come and go on the worker by then."""
    if not workload or _stage_of(workload) or true_condition(workload, "Evicted"):
        return None
    claim = true_condition(workload, names.CLAIMED)
    return claim["message"] if claim else None


def _missing(workload: Workload, job: JobPods) -> int:
    """One that terminates is not missing yet: its job may be ending."""
    alive = sum(pod.state.phase not in ENDED_PHASES for pod in job.pods)
    return max(workload.pods_wanted - alive, 0)


def _patience(workload: Workload, job: JobPods) -> float:
    """How long Pods may be missing before the worker is asked why."""
    if not job.pods:
        return workload.admitted_at + SLOW_START_SECONDS - job.now
    return SLOW_START_SECONDS if len(workload.counts) == 1 else LATER_POD_SETS_SECONDS


def _refusal_of(workload: Workload, job: JobPods, memory: _Memory) -> PodTrouble | None:
    if not (refusal := memory.refusal):
        return None
    return PodTrouble(
        TroubleCode.NOT_CREATED,
        count=_missing(workload, job),
        message=refusal.message,
        since=refusal.since or int(job.now),
        is_lasting=refusal.is_lasting,
    ).clipped()


def _gist(record: PodsRecord | None) -> Hashable:
    """What a reader would act on, as opposed to counts and examples."""
    if not record:
        return None
    return record.is_visible, bool(record.counts.running), frozenset(map(group_of, record.troubles))
