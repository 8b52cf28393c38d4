"""The cycles of one waiting job: rank the clusters, move its nominations, and say what to await."""

import math
from collections.abc import Collection, Iterable, Mapping

from dispatcher.placement.cache.snapshot import Snapshot
from dispatcher.placement.framework.handle import Handle
from dispatcher.placement.framework.interface import Code, CycleState, Status
from dispatcher.placement.framework.ranking import Candidate, PluginFailed, Ranking
from dispatcher.placement.plugins.affinity import JobGroup
from dispatcher.placement.plugins.capacity import TO_BE_ASKED, TOO_SMALL
from dispatcher.placement.plugins.pods_fit import TURNED_DOWN_BY
from dispatcher.placement.queue.diagnosis import Diagnosis
from dispatcher.placement.queue.nominations import Nominations
from dispatcher.placement.queue.queued_job import Nominee, backoff
from dispatcher.placement.queue.strategies import Move, StrategyInput, strategy_of
from dispatcher.placement.queue.unplaceable import Countdown, WorkerRefusals
from dispatcher.placement.queue.unschedulable import Interest
from dispatcher.placement.quota import Room
from dispatcher.placement.request import MAX_NOMINATIONS, Decision, Mirror

_NO_PREEMPTION_FOR = 300.0  # elsewhere, after a nominee has stalled; it may yet start the job


class CycleRunner:
    def __init__(self, nominations: Nominations, snapshot: Snapshot) -> None:
        self.nominations = nominations
        self.attempt = nominations.attempt
        self.decision: Decision | None = None
        self.answers = WorkerRefusals(self.attempt, snapshot)
        self._strategy = strategy_of(nominations.handle.profile)
        self._account = Diagnosis()
        self._retry_at = math.inf
        self._retries = 0
        self._countdown = Countdown(self.attempt, self.answers)

    @property
    def wake_at(self) -> float:
        """When the next cycle is due if nothing else happens."""
        nominees: Iterable[Nominee] = self.attempt.nominees.values()
        if self.attempt.is_under_way and not self.attempt.is_blocked:  # which awaits the others
            nominees = (each for each in nominees if each.is_under_way)
        return min([self._retry_at, *(n.deadline for n in nominees if n.deadline is not None)])

    @property
    def group_tie(self) -> str | None:
        """The cluster to which this job ties its group."""
        attempt = self.attempt
        nominees = attempt.nominees.items()
        under_way = (name for name, each in nominees if each.is_under_way)
        likely = (name for name, each in nominees if each.promised or attempt.request.grow_only)
        return attempt.binding or next(under_way, None) or next(likely, None)

    def use(self, handle: Handle) -> None:
        self.nominations.hand_over(handle)
        self._strategy = strategy_of(handle.profile)
        self._retries = 0

    def observe(self, before: Mapping[str, Mirror] | None, now: float) -> None:
        """Take in the stored nominations, and what the workers have said of them."""
        self.nominations.observe(before, now)
        self.answers.take_in(before or {}, now)
        if any(n.mirror and n.mirror.could_ever_fit for n in self.attempt.nominees.values()):
            self._countdown.reset()

    def run_cycle(self, state: CycleState, now: float, waiting_jobs: int) -> Interest | None:
        """Returns the clusters on which room should wake it."""
        attempt = self.attempt
        before = set(attempt.nominees)
        self.nominations.give_up_on_overdue(now)
        self.nominations.settle_permit(now)
        self.nominations.hooks.call_all()
        ranking = self._rank(state, now)
        if to_be_asked := self._worth_asking(state.get(TOO_SMALL, ()), ranking, now):
            state = CycleState(state.snapshot, state.waiting)
            state[TO_BE_ASKED] = to_be_asked
            ranking = self._rank(state, now)
        self._drop_ineligible(ranking.refusals)
        likely = [each for each in ranking.candidates if each.name not in to_be_asked]
        situation = StrategyInput(attempt, likely, now, waiting_jobs)
        try:
            if not ranking.failure:
                for name, nominee in attempt.nominees.items():
                    nominee.is_last_resort = name in to_be_asked
                situation = self._move(situation, state)
                self._ask_last_resort(situation._replace(candidates=ranking.candidates), state)
        except PluginFailed as error:
            ranking.failure = str(error)
        for name, reason in self._vetoed(now).items():
            ranking.refusals.setdefault(name, Status.unresolvable(reason))
        eviction_due = self._countdown.update(ranking, state, now)
        self._retry_at = min(self._next_retry(situation, ranking), eviction_due)
        self._record(ranking, now, moved=before != attempt.nominees.keys())
        if ranking.failure or attempt.has_room or not self._strategy.follows_room:
            return None
        return self._interest(situation, ranking.refusals, state)

    def stall(self, cause: str, now: float) -> None:
        """Leave the nominations as they are, and say why."""
        self.nominations.give_up_on_overdue(now)
        self._retry_at = math.inf
        self._countdown.reset()
        self._record(Ranking(failure=cause), now, moved=False)

    def publish(self) -> None:
        attempt = self.attempt
        nominations = attempt.nominations()
        if attempt.request.grow_only:
            attempt.kept = dict.fromkeys(nominations)
        self.decision = Decision(
            attempt.key,
            attempt.request.attempt,
            nominations,
            self._account.render(attempt.nominees),
            attempt.preemptors(),
            self._countdown.prospect,
        )

    def _rank(self, state: CycleState, now: float) -> Ranking:
        attempt, request = self.attempt, self.attempt.request
        if state.snapshot.estimates:
            state[TURNED_DOWN_BY] = attempt.turned_down_by
        excluded = {**self._vetoed(now), **request.excluded}
        ranking = self.nominations.handle.rank(state, attempt.job, request.clusters, excluded)
        if request.moved_from:
            self._keep_from_going_back(ranking, now)
        return ranking

    def _worth_asking(self, too_small: Collection[str], ranking: Ranking, now: float) -> set[str]:
        """Of those, the ones whose Kueue has yet to agree, if no other worker shows room."""
        attempt = self.attempt
        if attempt.request.trusts_quota or ranking.failure:
            return set()
        unasked = self.answers.unconfirmed(too_small, now)
        if unasked and any(self._shows_room(each, now) for each in ranking.candidates):
            return unasked & attempt.nominees.keys()
        return unasked

    def _ask_last_resort(self, situation: StrategyInput, state: CycleState) -> None:
        """One at a time, once the likelier nominees have answered."""
        nominees = self.attempt.nominees
        for candidate in self._allowed(situation) if TO_BE_ASKED in state else ():
            is_awaited = any(each.deadline is not None for each in nominees.values())
            if is_awaited or len(nominees) >= MAX_NOMINATIONS:
                return
            name = candidate.name
            is_unasked = name in state[TO_BE_ASKED] and name not in nominees
            if is_unasked and self.nominations.add(name, state, situation.now):
                nominees[name].is_last_resort = True

    def _vetoed(self, now: float) -> dict[str, str]:
        return {name: veto.reason for name, veto in self.attempt.vetoes.items() if veto.until > now}

    def _keep_from_going_back(self, ranking: Ranking, now: float) -> None:
        """No score would do: a profile can turn that off, and only BestFit follows scores."""
        left = self.attempt.request.moved_from
        others = [each for each in ranking.candidates if each.name not in left]
        if any(self._shows_room(each, now) for each in others):
            refusal = Status.unschedulable("the job was moved from there")
            ranking.refusals |= {c.name: refusal for c in ranking.candidates if c.name in left}
            ranking.candidates = others

    def _shows_room(self, candidate: Candidate, now: float) -> bool:
        nominee = self.attempt.nominees.get(candidate.name)
        if nominee and (nominee.promised or nominee.is_under_way):
            return True
        is_trusted = self.attempt.doubt(candidate.name).until <= now
        is_hopeful = not nominee or nominee.may_have_room
        return candidate.fit.room is Room.FREE and is_trusted and is_hopeful

    def _drop_ineligible(self, refusals: Mapping[str, Status]) -> None:
        for name, nominee in list(self.attempt.nominees.items()):
            refusal = refusals.get(name)
            # A filter that minds the load may be looking at this very job's share of it.
            if refusal and refusal.code is Code.UNSCHEDULABLE:
                is_eligible = nominee.promised or nominee.is_under_way or nominee.is_stalled
            else:
                is_eligible = not refusal and name in self.attempt.request.clusters
            if not is_eligible:
                self.nominations.drop(name)

    def _move(self, situation: StrategyInput, state: CycleState) -> StrategyInput:
        attempt, now = self.attempt, situation.now
        for name in [name for name, each in attempt.nominees.items() if each.state is None]:
            self.nominations.add(name, state, now)
        while True:
            situation = situation._replace(candidates=self._allowed(situation))
            if attempt.is_under_way:
                return situation
            move = self._strategy.next_move(self._without_preemptors(situation))
            if move is None:
                return situation
            self._apply(move, state, now)

    def _allowed(self, situation: StrategyInput) -> list[Candidate]:
        attempt = self.attempt
        vetoed = self._vetoed(situation.now)
        candidates = [each for each in situation.candidates if each.name not in vetoed]
        if not attempt.request.grow_only:
            return candidates
        # No PreBind will choose among several nominees, so a grouped job may have only one.
        if attempt.job.group and attempt.nominees and self._keeps_groups():
            return [each for each in candidates if each.name in attempt.nominees]
        taken = {*attempt.kept, *attempt.nominees}
        return [each for each in candidates if each.name in taken or len(taken) < MAX_NOMINATIONS]

    def _without_preemptors(self, situation: StrategyInput) -> StrategyInput:
        """While a stalled nominee may yet start the job, no other is given cause to preempt."""
        stalled = self._lately_stalled(situation.now)
        if not stalled:
            return situation
        has_victims = any(each.mirror and each.mirror.is_preempting for each in stalled)
        least, nominees = Room.FREE if has_victims else Room.UNKNOWN, self.attempt.nominees
        kept = [c for c in situation.candidates if c.fit.room >= least or c.name in nominees]
        return situation._replace(candidates=kept)

    def _lately_stalled(self, now: float) -> dict[Nominee, float]:
        """Each with the time at which it no longer counts as that."""
        stalled = (each for each in self.attempt.nominees.values() if each.is_stalled)
        ends = {each: (each.stalls_at or 0) + _NO_PREEMPTION_FOR for each in stalled}
        return {each: end for each, end in ends.items() if end > now}

    def _keeps_groups(self) -> bool:
        return self.nominations.handle.runs_filter(JobGroup.name)

    def _apply(self, move: Move, state: CycleState, now: float) -> None:
        name = move.candidate.name
        if name in self.attempt.nominees or self.nominations.add(name, state, now):
            if move.replaces:
                self.nominations.drop(move.replaces)
            if move.promise:
                self.nominations.promise(name, now)

    def _next_retry(self, situation: StrategyInput, ranking: Ranking) -> float:
        attempt, now = self.attempt, situation.now
        held = self.nominations.waiting.get(attempt.job.uid)
        times = [held.deadline if held else math.inf]
        if ranking.failure:
            if not attempt.job.problem:
                times.append(self._back_off(now, longest=60))
        elif not attempt.has_room:
            times.append(self._strategy.next_time(self._without_preemptors(situation)))
            times += self._lately_stalled(now).values()
            setbacks = (*attempt.doubts.values(), *attempt.vetoes.values())
            times += (each.until for each in setbacks if each.until > now)
            if any(each.code is Code.UNSCHEDULABLE for each in ranking.refusals.values()):
                times.append(self._back_off(now, longest=300))
        return min(times)

    def _back_off(self, now: float, longest: float) -> float:
        self._retries += 1
        return now + backoff(1, longest, self._retries)

    def _interest(
        self, situation: StrategyInput, refusals: Mapping[str, Status], state: CycleState
    ) -> Interest:
        attempt, job = self.attempt, self.attempt.job
        eligible = {
            each.name
            for each in situation.candidates
            if attempt.doubt(each.name).until <= situation.now
        }
        refused = {name for name, status in refusals.items() if status.code is Code.UNSCHEDULABLE}

        def without_room(names: set[str]) -> frozenset[str]:
            clusters = state.snapshot.clusters(job, names)
            return frozenset(c.name for c in clusters if c.fit(job).room is not Room.FREE)

        return Interest(without_room(eligible), without_room(refused))

    def _record(self, ranking: Ranking, now: float, *, moved: bool) -> None:
        attempt = self.attempt
        attempt.ranked = tuple(c.name for c in ranking.candidates if c.name in attempt.nominees)
        for candidate in ranking.candidates:
            nominee = attempt.nominees.get(candidate.name)
            if nominee and attempt.doubt(candidate.name).until <= now:
                nominee.outlook = "has room" if nominee.promised else candidate.fit.reason
        held = self.nominations.waiting.get(attempt.job.uid)
        self._account.held_for = held.outcome(now).reason if held else ""
        # Scores drift with every other job, so those shown are the ones that led to the nominees.
        self._account.record(ranking, with_scores=moved)
        self.publish()
