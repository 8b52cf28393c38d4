"""The scheduler: it decides which job gets a cycle when. Time is passed in.

A job gets a cycle when its request changes, a cluster that it may use is edited, one of its timers
runs out, or room appears that it is first in line for. Otherwise a waiting job costs nothing.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from dispatcher.kube.resources import Json, ObjectKey, Resource
from dispatcher.kueue.namespaces import QueueSource
from dispatcher.placement.cache.cluster_info import Changes, ClusterFacts
from dispatcher.placement.cache.estimate_cache import EstimateCache
from dispatcher.placement.cache.estimates import EstimateRequest
from dispatcher.placement.cache.need_cache import NeedCache, NeedLookup
from dispatcher.placement.cache.promises import Promises
from dispatcher.placement.cache.running import RunningJob
from dispatcher.placement.cache.snapshot import Groups, Snapshot
from dispatcher.placement.framework.handle import LAST_KEY, Handle
from dispatcher.placement.framework.interface import CycleState, WaitingJobs
from dispatcher.placement.framework.ranking import PluginFailed, lack_of
from dispatcher.placement.job import group_of
from dispatcher.placement.plugins.pods_fit import PodsFit
from dispatcher.placement.priority_queue import PriorityQueue
from dispatcher.placement.queue.cycle import CycleRunner
from dispatcher.placement.queue.fleet_queue import FleetQueue
from dispatcher.placement.queue.need_check import NeedCheck
from dispatcher.placement.queue.nominations import Nominations, PendingHooks
from dispatcher.placement.queue.queued_job import QueuedJob
from dispatcher.placement.queue.unplaceable import EvictedJobs
from dispatcher.placement.relocation import Relocations
from dispatcher.placement.request import Proposal, Prospect, QueueOrder, Request


class Scheduler:
    """Tell it of the workers and `submit` jobs. Then call `next_proposal` whenever `next_due`.

    A job leaves by `bound`, after `pre_bind`, or by `withdraw`.
    """

    def __init__(
        self,
        handles: Sequence[Handle],
        on_wake: Callable[[], None] | None = None,
        request_estimate: Callable[[EstimateRequest], None] | None = None,
        *,
        look_up_need: Callable[[NeedLookup], None] | None = None,
        epoch: float = 0.0,
    ) -> None:
        """`on_wake` tells that a plugin has made a cycle due, perhaps from a task of its own.

        `request_estimate` asks an estimator, whose answer must be put into `estimate_cache`.
        `look_up_need` asks a worker, likewise for `need_cache`.
        `epoch` is the Unix time at which `now` is 0.
        """
        self.snapshot = Snapshot()
        self._epoch = epoch
        self._queue = FleetQueue(self.snapshot, epoch, self._activate)
        self.estimate_cache = (
            EstimateCache(self.snapshot, request_estimate, on_ready=self._activate)
            if request_estimate
            else None
        )
        self.need_cache = NeedCache(self.snapshot, look_up_need) if look_up_need else None
        self.hooks = PendingHooks()
        """Any method that runs a plugin first makes all these calls, unless its caller has."""
        self._evicted = EvictedJobs(self.snapshot, self.need_cache)
        self._relocations = Relocations(self.snapshot, self._queue.reservations)
        self._last_offered: ObjectKey | None = None
        self._handles = {handle.name: handle for handle in handles}
        self._on_wake = on_wake
        self._jobs: dict[ObjectKey, CycleRunner] = {}
        self._active: PriorityQueue[ObjectKey, QueueOrder] = PriorityQueue()
        self._timers: PriorityQueue[ObjectKey, float] = PriorityQueue()
        self._promises = Promises(
            self.snapshot, epoch, partial(self._queue.note_cluster, freed=True)
        )
        self._groups = Groups(self.snapshot, on_moved=self._activate)
        self._waiting = WaitingJobs(on_answer=self._note_answer)
        self._edited_clusters: set[str] = set()
        self._edited_queues: set[ObjectKey] = set()

    def set_handles(self, handles: Sequence[Handle]) -> None:
        """Waiting jobs keep their nominations. The old handles get only their pending hooks."""
        self._handles = {handle.name: handle for handle in handles}
        for runner in self._jobs.values():
            runner.set_handle(self._handle_for(runner.queued.request))
            self.hooks.append(partial(self._sort, runner))
        for request in self._evicted:
            self._evicted.check_soon(request.job.key)

    def set_cluster(self, name: str, facts: ClusterFacts) -> None:
        self._note(name, self.snapshot.worker(name).set_facts(facts))

    def remove_cluster(self, name: str) -> None:
        if self.snapshot.workers.pop(name, None):
            self._note(name, Changes(edited=True))

    def set_objects(self, name: str, resource: Resource, objects: Iterable[Json] | None) -> None:
        """Replace all of a worker's objects of one kind. `None` makes that kind unknown."""
        self._note(name, self.snapshot.worker(name).set_objects(resource, objects))

    def set_object(self, name: str, resource: Resource, key: ObjectKey, obj: Json | None) -> None:
        """Add, update or remove one object of a kind that is known."""
        if worker := self.snapshot.workers.get(name):
            self._note(name, worker.set_object(resource, key, obj))

    def set_queue_source(self, key: ObjectKey, source: QueueSource | None) -> None:
        """Say whether that LocalQueue is created on a worker which lacks it."""
        self.snapshot.queue_sources.pop(key, None)
        if source:
            self.snapshot.queue_sources[key] = source
        for name, worker in self.snapshot.workers.items():
            self._note(name, worker.note_source(key))

    def submit(self, request: Request, now: float) -> None:
        """Add a job that awaits a worker, or update it."""
        key = request.job.key
        runner = self._jobs.get(key)
        if runner and runner.queued.request == request:
            return
        if runner and runner.queued.request.is_same_attempt(request):
            self._update(runner, request, now)
        else:
            self.withdraw(key)
            self._relocations.discard(key)
            # The stored time is rounded down, and a job must not seem to have waited longer.
            since = now if request.queued_at is None else request.queued_at + 1 - self._epoch
            queued = QueuedJob(request, min(since, now))
            handle = self._handle_for(request)
            nominations = Nominations(queued, handle, self._promises, self._waiting, self.hooks)
            check = NeedCheck(self.need_cache, queued, self._activate) if self.need_cache else None
            runner = self._jobs[key] = CycleRunner(nominations, self.snapshot, self._queue, check)
            runner.observe(None, now)
            self._queue.add(queued, now)
            self._sort(runner)
        self._sync(runner)

    def submit_evicted(self, request: Request) -> None:
        """Say that a job has given its quota back, and waits for a worker that could take it."""
        key, refused_by = request.job.key, None
        if runner := self._jobs.get(key):
            if runner.proposal and runner.proposal.prospect is not Prospect.SOMEWHERE:
                refused_by = runner.refusals.obstacles()
            self.withdraw(key)
        self._evicted.put(request, refused_by)

    def next_proposal(self, now: float) -> Proposal | None:
        """Run one cycle, for the first job in the queue among those that are due.

        Without a proposal, `next_due` says whether there is more to do.
        """
        self.hooks.call_all()
        self._catch_up(now)
        if self.estimate_cache and self.estimate_cache.is_busy:
            return None
        offered = None if self._pauses_offers() else self._queue.offers.first(now)
        if self._active and not (offered and offered[0].order < self._active.first()[1]):
            runner = self._jobs[self._active.first()[0]]
            return None if self._awaits_estimates(runner, now) else self._run_cycle(runner, now)
        if offered is None:
            return self._evicted.check_next(self._handle_for, now)
        queued, offer = offered
        runner = self._jobs[queued.key]
        if self._awaits_estimates(runner, now):
            self._last_offered = queued.key
            return None
        proposal = self._run_cycle(runner, now)
        if queued in offer.bucket.jobs or (not queued.has_room and offer.is_refused):
            self._queue.offers.decline(offer)
        return proposal

    def proposal_for(self, key: ObjectKey) -> Proposal | None:
        runner = self._jobs.get(key)
        return runner.proposal if runner else self._evicted.proposal_for(key)

    def next_due(self) -> float | None:
        """When `next_proposal` should next be called, unless another call comes first."""
        if self.hooks:
            return 0.0
        if self.estimate_cache and self.estimate_cache.is_busy:
            return None
        has_offers = self._queue.offers and not self._pauses_offers()
        if self._active or self._edited_clusters or self._edited_queues or has_offers:
            return 0.0
        times = (self._timers.first_order, self._promises.next_expiry, self._evicted.next_check)
        for_needs = self.need_cache.next_due if self.need_cache else math.inf
        due = min([self._queue.next_due, for_needs, *(time for time in times if time is not None)])
        return due if due < math.inf else None

    def pre_bind(self, request: Request, cluster: str, now: float) -> str | None:
        """Why the job must not be sent to the cluster that has admitted it, or else `None`."""
        self.submit(request, now)
        self._catch_up(now)
        runner = self._jobs[request.job.key]
        is_due = request.job.key in self._active or request.job.key in (self.estimate_cache or ())
        lack = lack_of(request.job, self.snapshot.needs.missing_for(request.job).get(cluster))
        if is_due or lack:
            self._run_cycle(runner, now)
        was_nominee = cluster in runner.queued.nominees
        refusal = runner.nominations.pre_bind(cluster, now)
        if was_nominee and cluster not in runner.queued.nominees:
            self._run_cycle(runner, now)
        self._sync(runner)
        self.hooks.call_all()
        return lack.reason if lack else refusal

    def bound(
        self, key: ObjectKey, cluster: str, annotations: Mapping[str, str], now: float
    ) -> None:
        """Say that a job runs on a cluster. The annotations are the job's."""
        if runner := self._remove(key):
            runner.nominations.post_bind(cluster, self._new_state(runner.queued, now), now)
        self._groups.set(key, group_of(key.namespace, annotations), cluster, firm=True)

    def set_running(self, key: ObjectKey, running: RunningJob | None) -> None:
        """Say what a job holds on its worker, and until when. `withdraw` ends that."""
        self._queue.set_running(key, running)

    def withdraw(self, key: ObjectKey) -> None:
        """Say that a job neither waits nor runs."""
        if runner := self._remove(key):
            runner.nominations.drop_all()
        self._groups.set(key, None)
        self._queue.set_running(key, None)

    def withdraw_all(self) -> None:
        for key in list(self._jobs):
            self.withdraw(key)

    def room_elsewhere(self, request: Request, now: float) -> str | None:
        """For a job that is on a worker already: the best cluster that could start it at once."""
        self.hooks.call_all()
        self._catch_up(now)
        if self._lacks_profile(request):
            return None
        return self._relocations.find(request, self._handle_for(request), now)

    def could_fit(
        self, request: Request, leaving: Collection[str], *, for_certain: bool = False
    ) -> bool:
        return self.possible_cluster(request, leaving, for_certain=for_certain) is not None

    def possible_cluster(
        self, request: Request, leaving: Collection[str], *, for_certain: bool = False
    ) -> str | None:
        """A cluster other than those that could ever hold the job, full or not.

        Quota and needs that are hidden or uncertain count, unless the answer must be `for_certain`.
        """
        self.hooks.call_all()
        if self._lacks_profile(request):
            return None
        handle = self._handle_for(request)
        return self._relocations.possible(request, handle, leaving, for_certain=for_certain)

    def _awaits_estimates(self, runner: CycleRunner, now: float) -> bool:
        queued, cache = runner.queued, self.estimate_cache
        if not (cache and runner.nominations.handle.runs(PodsFit.name)) or queued.keeps_room(now):
            return False
        if not cache.sets_aside(queued.request, queued.order, now):
            return False
        self._active.discard(queued.key)
        return True

    def _pauses_offers(self) -> bool:
        """While a job awaits estimates for freed room, the jobs behind it are not offered it."""
        return self._last_offered in (self.estimate_cache or ())

    def _update(self, runner: CycleRunner, request: Request, now: float) -> None:
        queued = runner.queued
        before, was_under_way = queued.request, queued.is_under_way
        if before.differs_only_in_mirrors(request):
            queued.request = replace(before, nominations=request.nominations)  # keeps its caches
        else:
            self._queue.leave(queued)
            if before.job.priority != request.job.priority:
                self._queue.remove(queued)
                queued.request = replace(request, stored=None)
                self._queue.add(queued, now)
            queued.request = request
            if before.profile != request.profile:
                runner.set_handle(self._handle_for(request))
            self._sort(runner)
        known = set(queued.nominees)
        runner.observe(before.nominations, now)
        if queued.nominees.keys() - known or (was_under_way and not queued.is_under_way):
            self._activate(queued.key)
        if queued.has_room:
            self._queue.follow(queued, now)
        runner.refresh()

    def _sort(self, runner: CycleRunner) -> None:
        """Works out the job's place, and makes its cycle due."""
        queued, job = runner.queued, runner.queued.job
        if self._jobs.get(queued.key) is not runner:
            return
        state = CycleState(self.snapshot, self._waiting)
        keys: tuple[int, ...] = (LAST_KEY,)
        runner.sort_failure = ""
        try:
            if not job.problem:
                first = next(iter(self._handles.values()))
                keys = first.sort_keys(state, job.with_turn(queued.turn))
        except PluginFailed as error:
            runner.sort_failure = str(error)
        runner.sort_ignored = state.ignored
        order = (-job.priority, *keys, int(job.created_at)), job.key
        reserve_after = runner.nominations.handle.profile.reserve_after
        if (order, reserve_after) != (queued.order, queued.reserve_after):
            self._queue.leave(queued)
            queued.order, queued.reserve_after = order, reserve_after
        self._activate(queued.key)

    def _run_cycle(self, runner: CycleRunner, now: float) -> Proposal | None:
        queued, profile = runner.queued, runner.queued.request.profile
        if runner.is_unsorted and runner.proposal:
            self._sort(runner)
        self._dequeue(queued)
        if self._lacks_profile(queued.request):
            known = ", ".join(self._handles)
            runner.fail(f"there is no placement profile {profile}, only {known}", now)
        else:
            runner.run_cycle(partial(self._new_state, queued, now), now)
        self._sync(runner)
        return runner.proposal

    def _sync(self, runner: CycleRunner) -> None:
        """Bring the timer, the promised quota and the job's group up to date."""
        queued, wake_at = runner.queued, runner.wake_at
        self._timers.discard(queued.key)
        if wake_at < math.inf:
            self._timers.put(queued.key, wake_at)
        promised = (each.as_running for each in queued.nominees.values() if each.has_room)
        self._queue.set_running(queued.key, next(filter(None, promised), None))
        group = queued.job.group
        tie, needs = runner.group_tie if group else None, queued.job.needs
        self._groups.set(queued.key, group, tie, firm=queued.binding is not None, needs=needs)

    def _remove(self, key: ObjectKey) -> CycleRunner | None:
        self._evicted.discard(key)
        runner = self._jobs.pop(key, None)
        if runner:
            self._timers.discard(key)
            self._dequeue(runner.queued)
            self._queue.remove(runner.queued)
            if runner.need_check:
                runner.need_check.close()
        return runner

    def _dequeue(self, queued: QueuedJob) -> None:
        self._active.discard(queued.key)
        if self.estimate_cache:
            self.estimate_cache.discard(queued.key)

    def _note(self, cluster: str, changes: Changes) -> None:
        self._promises.note_taken(cluster, changes.taken)
        self._queue.note_cluster(cluster, freed=changes.freed)
        if changes.edited:
            self._edited_clusters.add(cluster)
        self._edited_queues |= changes.local_queues
        if (changes.edited or changes.local_queues) and cluster in self.snapshot.workers:
            self.snapshot.workers[cluster].forget_refusals()

    def _catch_up(self, now: float) -> None:
        self._promises.expire(now)
        if self.need_cache:
            self.need_cache.catch_up(now)
        for key in self._timers.take_until(now):
            self._activate(key)
        if self._edited_clusters or self._edited_queues:
            for key, runner in self._jobs.items():
                if key not in self._active and self._is_affected(runner.queued):
                    self._activate(key)
            self._evicted.note_edits(self._edited_clusters, self._edited_queues)
            self._edited_clusters.clear()
            self._edited_queues.clear()
        self._queue.catch_up(now, has_due_cycles=bool(self._active))

    def _is_affected(self, queued: QueuedJob) -> bool:
        clusters = queued.nominees if queued.has_room else queued.request.clusters
        is_queue_edited = queued.job.queue_key in self._edited_queues
        return is_queue_edited or not self._edited_clusters.isdisjoint(clusters)

    def _activate(self, key: ObjectKey) -> None:
        if runner := self._jobs.get(key):
            self._active.put(key, runner.queued.order)

    def _note_answer(self, key: ObjectKey) -> None:
        self._activate(key)
        if self._on_wake:
            self._on_wake()

    def _lacks_profile(self, request: Request) -> bool:
        return bool(request.profile) and request.profile not in self._handles

    def _handle_for(self, request: Request) -> Handle:
        """A job whose profile is unknown gets the first, but no cycle with it."""
        return self._handles.get(request.profile or "") or next(iter(self._handles.values()))

    def _new_state(self, queued: QueuedJob, now: float) -> CycleState:
        return CycleState(self.snapshot, self._waiting, waited=now - queued.since)
