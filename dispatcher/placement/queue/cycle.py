"""Runs one waiting job's cycles: rank the clusters, change the nominees, and say why."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial

from dispatcher.kueue.placement_record import PlacementRecord, RefusalCode
from dispatcher.placement.cache.snapshot import Snapshot
from dispatcher.placement.framework.handle import Handle
from dispatcher.placement.framework.interface import ClusterRefusal, Code, CycleState
from dispatcher.placement.framework.ranking import Candidate, PluginFailed, Ranking
from dispatcher.placement.plugins.affinity import CONFIGURED, JobGroup
from dispatcher.placement.plugins.capacity import TO_BE_ASKED, TOO_SMALL
from dispatcher.placement.plugins.pods_fit import TURNED_DOWN_BY
from dispatcher.placement.queue.diagnosis import record_of, with_nominees
from dispatcher.placement.queue.fleet_queue import FleetQueue
from dispatcher.placement.queue.member import QueueMember
from dispatcher.placement.queue.need_check import NeedCheck, pass_over_uncertain
from dispatcher.placement.queue.nominations import Nominations
from dispatcher.placement.queue.queued_job import Nominee, backoff
from dispatcher.placement.queue.strategies import Move, StrategyInput, strategy_of
from dispatcher.placement.queue.unplaceable import Countdown, WorkerRefusals
from dispatcher.placement.quota import Fit, Room
from dispatcher.placement.request import MAX_NOMINATIONS, Mirror, Proposal

_NO_PREEMPTION_FOR = 300.0  # elsewhere, after a nominee has stalled; it may yet start the job
_MOVED_FROM = ClusterRefusal(
    RefusalCode.MOVED_FROM, "the job was moved from there", code=Code.UNSCHEDULABLE
)
_PROMISED = Fit(Room.FREE, "has room")


class CycleRunner:
    """Lasts for one attempt of one job. `proposal` is its latest answer."""

    def __init__(
        self,
        nominations: Nominations,
        snapshot: Snapshot,
        queue: FleetQueue,
        need_check: NeedCheck | None,
    ) -> None:
        self.need_check = need_check
        self.nominations = nominations
        self.queued = nominations.queued
        self.proposal: Proposal | None = None
        self.refusals = WorkerRefusals(self.queued, snapshot)
        self.sort_failure = ""
        """Why a plugin that may not be ignored could not sort the job."""
        self.sort_ignored: Mapping[str, str] = {}
        self._withheld: PlacementRecord | None = None
        """The last cycle's record, while its proposal waits for lookups of the job's needs."""
        self._queue = queue
        self._member = QueueMember(queue, nominations, self.refusals)
        self._strategy = strategy_of(nominations.handle.profile)
        self.queued.uses_queue = self._strategy.uses_queue
        self._retry_at = math.inf
        self._retries = 0
        self._countdown = Countdown(self.queued, self.refusals)

    @property
    def wake_at(self) -> float:
        """When the next cycle is due if nothing else happens."""
        nominees: Iterable[Nominee] = self.queued.nominees.values()
        if self.queued.is_under_way and not self.queued.is_blocked:  # or it awaits the others too
            nominees = (each for each in nominees if each.is_under_way)
        return min([self._retry_at, *(n.deadline for n in nominees if n.deadline is not None)])

    @property
    def is_unsorted(self) -> bool:
        return bool(self.sort_failure or self.sort_ignored)

    @property
    def group_tie(self) -> str | None:
        """The cluster to which this job ties its group."""
        queued = self.queued
        nominees = queued.nominees.items()
        under_way = (name for name, each in nominees if each.is_under_way)
        likely = (name for name, each in nominees if each.promised or queued.request.grow_only)
        return queued.binding or next(under_way, None) or next(likely, None)

    def set_handle(self, handle: Handle) -> None:
        self.nominations.hand_over(handle)
        self._strategy = strategy_of(handle.profile)
        self.queued.uses_queue = self._strategy.uses_queue
        self._retries = 0

    def observe(self, before: Mapping[str, Mirror] | None, now: float) -> None:
        """Take in the stored nominations, and what the workers have said of them."""
        self.nominations.observe(before, now)
        self.refusals.observe(before or {}, now)
        if self.need_check:
            self.need_check.follow_request()
        if any(n.mirror and n.mirror.could_ever_fit for n in self.queued.nominees.values()):
            self._countdown.reset()

    def run_cycle(self, new_state: Callable[[], CycleState], now: float) -> None:
        queued, state = self.queued, new_state()
        before = {name: each.promised for name, each in queued.nominees.items()}
        self.nominations.give_up_on_overdue(now)
        self.nominations.settle_permit(now)
        self.nominations.hooks.call_all()
        ranking = self._rank(state, now)
        unasked = self._worth_asking(state.get(TOO_SMALL, ()), ranking, now)
        to_be_asked = unasked if self._may_ask(ranking) else set()
        if to_be_asked:
            state = new_state()
            state[TO_BE_ASKED] = to_be_asked
            ranking = self._rank(state, now)
        self._drop_ineligible(ranking.refusals)
        likely = [each for each in ranking.candidates if each.name not in to_be_asked]
        inputs = StrategyInput(queued, likely, now, self._member.reserved_by_mirror)
        try:
            if not ranking.failure:
                for name, nominee in queued.nominees.items():
                    nominee.is_last_resort = name in to_be_asked
                inputs = self._nominate(inputs, ranking, state, has_unasked=bool(unasked))
        except PluginFailed as error:
            ranking.failure = str(error)
        if ranking.failure or not self._strategy.uses_queue:
            self._queue.leave(queued)
        self._queue.follow(queued, now)
        for name, refusal in queued.plugin_refusals(now).items():
            ranking.refusals.setdefault(name, refusal)
        eviction_due = self._countdown.update(ranking, state, now)
        self._retry_at = min(self._next_retry(inputs, ranking), eviction_due)
        if unasked and not to_be_asked and self._may_ask(ranking):  # it has just reached the head
            self._retry_at = now
        has_chosen = any(
            name not in before or (each.promised and not before[name])
            for name, each in queued.nominees.items()
        )
        must_wait = self._awaits_needs(ranking, state, now)
        if must_wait and self.need_check:
            self._retry_at = min(self._retry_at, self.need_check.retry_at)
        self._conclude(ranking, now, has_chosen=has_chosen, must_wait=must_wait)

    def fail(self, cause: str, now: float) -> None:
        """Leave the nominations as they are, and say why."""
        self.nominations.give_up_on_overdue(now)
        self._retry_at = math.inf
        self._countdown.reset()
        self._queue.leave(self.queued)
        self._queue.follow(self.queued, now)
        for name in self.queued.nominees.keys() - self._published if self._withheld else ():
            self.nominations.drop(name)
        self._conclude(Ranking(failure=cause), now, has_chosen=False, must_wait=False)

    def refresh(self) -> None:
        """Bring the proposal up to date with the mirrors, without a cycle."""
        if (latest := self.proposal) and not self._withheld:
            self._publish(with_nominees(latest.record, self.queued.nominees), latest.ranking)

    @property
    def _published(self) -> tuple[str, ...]:
        """The clusters that may have a mirror by now."""
        proposed = self.proposal.nominations if self.proposal else ()
        return *proposed, *self.queued.request.nominations

    def _awaits_needs(self, ranking: Ranking, state: CycleState, now: float) -> bool:
        if not (self.need_check and state.snapshot.needs.needs_of(self.queued.job)):
            return False
        reserved = self._queue.reservations.of(self.queued)
        return self.need_check.must_wait(ranking, state, self._published, reserved, now)

    def _publish(self, record: PlacementRecord, ranking: Ranking | None) -> None:
        queued, request = self.queued, self.queued.request
        if request.grow_only:  # one that is excluded before it is stored never will be
            unstored = request.excluded.keys() - request.nominations.keys()
            queued.kept = dict.fromkeys(n for n in queued.nominations() if n not in unstored)
        if (entry := self._queue.entry_of(queued)) != record.queued:
            record = replace(record, queued=entry)
        self.proposal = Proposal(
            queued.key,
            request.attempt,
            queued.nominations(),
            record,
            queued.preemptors(),
            self._countdown.prospect,
            ranking=ranking,
        )

    def _rank(self, state: CycleState, now: float) -> Ranking:
        queued, request = self.queued, self.queued.request
        if self.sort_failure:
            return Ranking(failure=self.sort_failure)
        state.ignored |= self.sort_ignored
        state[CONFIGURED] = request.clusters
        state.given_up = (*request.moved_from, *self.refusals.by_cluster)
        if state.snapshot.estimates:
            state[TURNED_DOWN_BY] = queued.turned_down_by
        refused = queued.plugin_refusals(now)
        clusters = [name for name in request.clusters if name not in refused]
        ranking = self.nominations.handle.rank(state, queued.job, clusters, request.excluded)
        ranking.refusals |= refused
        if self._strategy.uses_queue:
            ranking.candidates = self._queue.without_reserved_room(queued, ranking.candidates, now)
        if request.moved_from:
            self._keep_from_going_back(ranking, now)
        if (answers := state.snapshot.needs).needs_of(queued.job):
            shows_room = partial(self._shows_room, now=now)
            pass_over_uncertain(answers, queued, ranking, self._published, shows_room)
        return ranking

    def _worth_asking(self, too_small: Collection[str], ranking: Ranking, now: float) -> set[str]:
        """Workers that look too small, whose Kueue is asked if no other worker shows room."""
        queued = self.queued
        if queued.request.trusts_quota or ranking.failure:
            return set()
        unasked = self.refusals.unconfirmed(too_small, now)
        if unasked and any(self._shows_room(each, now) for each in ranking.candidates):
            return unasked & queued.nominees.keys()
        return unasked

    def _may_ask(self, ranking: Ranking) -> bool:
        return not self._strategy.uses_queue or self._member.may_ask(ranking)

    def _ask_last_resort(self, inputs: StrategyInput, state: CycleState) -> None:
        """One at a time, once the likelier nominees have answered."""
        nominees = self.queued.nominees
        for candidate in self._allowed(inputs) if TO_BE_ASKED in state else ():
            if self.queued.awaits_answer or len(nominees) >= MAX_NOMINATIONS:
                return
            name = candidate.name
            is_unasked = name in state[TO_BE_ASKED] and name not in nominees
            if is_unasked and self.nominations.add(name, state, inputs.now):
                nominees[name].is_last_resort = True

    def _keep_from_going_back(self, ranking: Ranking, now: float) -> None:
        """A filter rather than a score, which a profile could disable and only BestFit follows."""
        left = self.queued.request.moved_from
        others = [each for each in ranking.candidates if each.name not in left]
        if self.queued.request.was_refused:  # going back could preempt other jobs for nothing
            has_other = any(each.fit.room is not Room.NEVER for each in others)
        else:
            has_other = any(self._shows_room(each, now) for each in others)
        if has_other:
            ranking.refusals |= {c.name: _MOVED_FROM for c in ranking.candidates if c.name in left}
            ranking.candidates = others

    def _shows_room(self, candidate: Candidate, now: float) -> bool:
        nominee = self.queued.nominees.get(candidate.name)
        if nominee and (nominee.promised or nominee.is_under_way):
            return True
        if self.queued.is_backing_off(candidate.name, now):
            return False
        return candidate.fit.room is Room.FREE and (not nominee or nominee.may_have_room)

    def _drop_ineligible(self, refusals: Mapping[str, ClusterRefusal]) -> None:
        for name, nominee in list(self.queued.nominees.items()):
            refusal = refusals.get(name)
            # A filter that looks at load may be counting this job's own promise.
            if refusal and refusal.is_temporary:
                is_eligible = nominee.promised or nominee.is_under_way or nominee.is_stalled
            else:
                is_eligible = not refusal and name in self.queued.request.clusters
            if not is_eligible:
                self.nominations.drop(name)

    def _nominate(
        self, inputs: StrategyInput, ranking: Ranking, state: CycleState, *, has_unasked: bool
    ) -> StrategyInput:
        """Returns the inputs with only the candidates that the job may still be nominated to."""
        queued, strategy = self.queued, self._strategy
        for name in [name for name, each in queued.nominees.items() if each.cycle_state is None]:
            self.nominations.add(name, state, inputs.now)
        inputs, grant = self._move(inputs, state, strategy.take_room), None
        if strategy.uses_queue and not queued.has_room:
            was_probing = self._member.grant.is_probe
            grant = self._member.wait(inputs, ranking, has_unasked=has_unasked)
            if self._member.grant.is_probe and not was_probing:  # which asks each worker anew
                self._strategy = strategy_of(self.nominations.handle.profile)
        if grant is not None:
            allowed = [each for each in inputs.candidates if self._member.may_nominate(each.name)]
            inputs = inputs._replace(candidates=allowed)
        inputs = self._move(inputs, state, self._strategy.next_move)
        if grant is None or grant.may_ask:
            self._ask_last_resort(inputs._replace(candidates=ranking.candidates), state)
        has_yet_to_ask = has_unasked and TO_BE_ASKED not in state
        if grant and grant.is_probe and not has_yet_to_ask and self._is_probe_over(inputs):
            self._queue.head.end_probe(queued)
        return inputs

    def _is_probe_over(self, inputs: StrategyInput) -> bool:
        queued = self.queued
        if queued.awaits_answer or queued.has_room:
            return False
        inputs = self._without_preemptors(inputs)
        return queued.request.grow_only or self._strategy.has_tried_all(inputs)

    def _move(
        self,
        inputs: StrategyInput,
        state: CycleState,
        next_move: Callable[[StrategyInput], Move | None],
    ) -> StrategyInput:
        queued, now = self.queued, inputs.now
        while True:
            inputs = inputs._replace(candidates=self._allowed(inputs))
            move = None if queued.is_under_way else next_move(self._without_preemptors(inputs))
            if move is None:
                return inputs
            name = move.candidate.name
            if name in queued.nominees or self.nominations.add(name, state, now):
                if move.replaces:
                    self.nominations.drop(move.replaces)
                if move.promise:
                    self.nominations.promise(name, now)

    def _allowed(self, inputs: StrategyInput) -> list[Candidate]:
        queued = self.queued
        refused = queued.plugin_refusals(inputs.now)
        candidates = [each for each in inputs.candidates if each.name not in refused]
        if not queued.request.grow_only:
            return candidates
        # No PreBind will choose among several nominees, so a grouped job may have only one.
        is_grouped = queued.job.group and self.nominations.handle.runs_filter(JobGroup.name)
        if is_grouped and queued.nominees:
            return [each for each in candidates if each.name in queued.nominees]
        taken = {*queued.kept, *queued.nominees}
        return [each for each in candidates if each.name in taken or len(taken) < MAX_NOMINATIONS]

    def _without_preemptors(self, inputs: StrategyInput) -> StrategyInput:
        """While a stalled nominee may yet start the job, no other is given cause to preempt."""
        stalled = self._lately_stalled(inputs.now)
        if not stalled:
            return inputs
        has_victims = any(each.mirror and each.mirror.is_preempting for each in stalled)
        least, nominees = Room.FREE if has_victims else Room.UNKNOWN, self.queued.nominees
        kept = [c for c in inputs.candidates if c.fit.room >= least or c.name in nominees]
        return inputs._replace(candidates=kept)

    def _lately_stalled(self, now: float) -> dict[Nominee, float]:
        """Each with the time until which it keeps other workers from preempting."""
        stalled = (each for each in self.queued.nominees.values() if each.is_stalled)
        ends = {each: (each.stalls_at or 0) + _NO_PREEMPTION_FOR for each in stalled}
        return {each: end for each, end in ends.items() if end > now}

    def _next_retry(self, inputs: StrategyInput, ranking: Ranking) -> float:
        queued, now = self.queued, inputs.now
        waiting = self.nominations.waiting.get(queued.job.uid)
        times = [waiting.deadline if waiting else math.inf]
        if ranking.failure:
            if not queued.job.problem:
                times.append(self._back_off(now, longest=60))
        elif not queued.has_room:
            times.append(self._strategy.next_time(self._without_preemptors(inputs)))
            times += self._lately_stalled(now).values()
            backoffs = (*queued.admission_backoffs.values(), *queued.plugin_backoffs.values())
            times += (each.until for each in backoffs if each.until > now)
            delays = {each.delay for each in ranking.refusals.values() if each.is_temporary}
            times += (now + delay for delay in delays if delay)
            if 0 in delays or self.is_unsorted:
                times.append(self._back_off(now, longest=300))
        return min(times)

    def _back_off(self, now: float, longest: float) -> float:
        self._retries += 1
        return now + backoff(1, longest, self._retries)

    def _conclude(self, ranking: Ranking, now: float, *, has_chosen: bool, must_wait: bool) -> None:
        queued = self.queued
        queued.ranked = tuple(c.name for c in ranking.candidates if c.name in queued.nominees)
        for candidate in ranking.candidates:
            nominee = queued.nominees.get(candidate.name)
            if nominee and not queued.is_backing_off(candidate.name, now):
                nominee.fit = _PROMISED if nominee.promised else candidate.fit
                nominee.may_preempt = candidate.may_preempt
        waiting = self.nominations.waiting.get(queued.job.uid)
        # Later scores drift, and count the job against itself. Keep those that chose a nominee.
        earlier = self._withheld or (self.proposal.record if self.proposal else None)
        scores = earlier.scores if earlier and not has_chosen else ()
        record = record_of(ranking, queued, waiting.held_for if waiting else "", scores)
        self._withheld = record if must_wait else None
        if not must_wait:
            self._publish(record, ranking if queued.request.keeps_ranking else None)
