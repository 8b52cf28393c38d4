"""Calls of Unreserve and PostBind that have yet to be made.

One event, such as a profile edit, can owe a call for every waiting job. Nothing waits for their
results, so they are queued, and the caller decides how many to make at a time.
"""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from dispatcher.placement.cache.reservations import POD_LAG, STATUS_LAG, Reservations
from dispatcher.placement.framework.handle import Handle
from dispatcher.placement.framework.interface import Code, CycleState, Status, WaitingJobs
from dispatcher.placement.framework.ranking import PluginFailed
from dispatcher.placement.queue.queued_job import NO_BACKOFF, Nominee, QueuedJob, backoff
from dispatcher.placement.request import Mirror


class PendingHooks:
    def __init__(self) -> None:
        self._calls: deque[Callable[[], None]] = deque()

    def __bool__(self) -> bool:
        return bool(self._calls)

    def add(self, call: Callable[[], None]) -> None:
        self._calls.append(call)

    def call_next(self) -> None:
        self._calls.popleft()()

    def call_all(self) -> None:
        """Comes before any other hook, so that plugins see everything in order."""
        while self._calls:
            self.call_next()


# MERGED: Changing one job's nominees, with all that goes with it: the ledger and the plugins' hooks.


_LONGEST_PATIENCE = 300.0


@dataclass(slots=True)
class Nominations:
    """Each Reserve is followed by exactly one Unreserve or PostBind."""

    attempt: QueuedJob
    handle: Handle
    ledger: Reservations
    waiting: WaitingJobs
    hooks: PendingHooks

    def observe(self, before: Mapping[str, Mirror] | None, now: float) -> None:
        """Take in the stored nominations. `before` is `None` at the start of an attempt."""
        attempt, request = self.attempt, self.attempt.request
        for name, mirror in request.nominations.items():
            if request.grow_only:
                attempt.kept[name] = None
            # One that we have just dropped is taken back if the worker got there first.
            if before is None or (mirror.is_under_way and mirror != before.get(name)):
                attempt.nominees.setdefault(name, Nominee())
        for name in attempt.nominees:
            self._observe(name, now)
        if attempt.is_under_way:
            for name in [name for name, each in attempt.nominees.items() if each.mirror is None]:
                self.drop(name)

    def add(self, name: str, state: CycleState, now: float) -> bool:
        """Run Reserve and Permit, and say whether the cluster is now a nominee."""
        attempt = self.attempt
        is_stored = name in attempt.request.nominations and name in attempt.nominees
        nominee = attempt.nominees.setdefault(name, Nominee())
        nominee.state = state
        self.hooks.call_all()
        try:
            answer = self.handle.reserve(state, attempt.job, name) or (
                {} if is_stored else self.handle.permit(state, attempt.job, name)
            )
        except PluginFailed:
            self._unreserve(name)
            if not is_stored:
                self.drop(name)
            raise
        if isinstance(answer, Status):
            self.veto(name, answer.reason, now)
            return False
        if answer:
            nominee.held = True
            self.waiting.hold(attempt.job, answer, now)
        self.ledger.join_backlog(attempt.job, name)
        self._observe(name, now)
        return True

    def promise(self, name: str, now: float) -> None:
        nominee = self.attempt.nominees[name]
        nominee.promised = True
        # A mirror that was refused for lack of room needs a moment to be considered again.
        nominee.deadline = max(nominee.deadline or now, now + STATUS_LAG)
        self.ledger.reserve(self.attempt.job, name, now)
        self._observe(name, now)

    def drop(self, name: str) -> None:
        attempt = self.attempt
        self._unreserve(name)
        self.ledger.release(attempt.key, name)
        del attempt.nominees[name]
        if attempt.binding == name:
            attempt.binding = None
        if not any(each.held for each in attempt.nominees.values()):
            self.waiting.discard(attempt.job.uid)

    def veto(self, name: str, reason: str, now: float) -> None:
        vetoes = self.attempt.vetoes
        vetoes[name] = vetoes.get(name, NO_BACKOFF).repeated(now, reason)
        self.drop(name)

    def give_up_on_overdue(self, now: float) -> None:
        attempt = self.attempt
        for name, nominee in attempt.nominees.items():
            if nominee.deadline is not None and nominee.deadline <= now:
                nominee.deadline = None
                if nominee.mirror and nominee.mirror.may_stall:
                    nominee.has_stalled = True
                if nominee.promised:
                    nominee.promised, nominee.outlook = False, "no answer"
                    attempt.doubts[name] = attempt.doubt(name).repeated(now)
                    self.ledger.note_refused(attempt.key, name, now)

    def settle_permit(self, now: float) -> None:
        """Publish or drop the nominees that Permit held back, if it has made up its mind."""
        held = self.waiting.get(self.attempt.job.uid)
        if held is None or (outcome := held.outcome(now)).code is Code.WAIT:
            return
        self.waiting.discard(self.attempt.job.uid)
        for name, nominee in list(self.attempt.nominees.items()):
            if nominee.held and outcome.code is not Code.SUCCESS:
                self.veto(name, outcome.reason, now)
            nominee.held = False

    def pre_bind(self, name: str, now: float) -> str | None:
        attempt = self.attempt
        nominee = attempt.nominees.get(name)
        if nominee is None or nominee.state is None or nominee.held:
            return f"{name} is not, or no longer, an eligible nominee"
        if attempt.binding != name:
            self.hooks.call_all()
            try:
                refusal = self.handle.pre_bind(nominee.state, attempt.job, name)
            except PluginFailed as error:
                refusal = Status.error(str(error))
            if refusal:
                self.veto(name, refusal.reason, now)
                return refusal.reason
        attempt.binding = name
        return None

    def post_bind(self, name: str, fresh_state: CycleState, now: float) -> None:
        attempt = self.attempt
        winner = attempt.nominees.pop(name, Nominee())
        self.ledger.note_admitted(attempt.key, name, now)
        self.ledger.expect_pods(attempt.job, name, until=now + POD_LAG)
        self.drop_all()
        state = fresh_state if winner.state is None else winner.state
        self.hooks.add(partial(self.handle.post_bind, state, attempt.job, name))

    def drop_all(self) -> None:
        for name in list(self.attempt.nominees):
            self.drop(name)
        self.waiting.discard(self.attempt.job.uid)

    def hand_over(self, handle: Handle) -> None:
        """Let the old plugins go. The next cycle vets the nominees with the new ones."""
        for name, nominee in list(self.attempt.nominees.items()):
            if nominee.held:
                self.drop(name)
            else:
                self._unreserve(name)
        self.attempt.vetoes.clear()
        self.handle = handle

    def _observe(self, name: str, now: float) -> None:
        attempt = self.attempt
        mirror = attempt.request.nominations.get(name)
        attempt.nominees[name].observe(mirror, now, self._patience_with(mirror))
        if mirror and mirror.has_quota:
            self.ledger.note_admitted(attempt.key, name, now)
        elif mirror:
            self.ledger.note_sent(attempt.key, name)

    def _patience_with(self, mirror: Mirror | None) -> float:
        """Every worker that is asked may start to add nodes, so each extra one takes longer."""
        profile = self.handle.profile
        if not (mirror and mirror.may_stall):
            return profile.spill_after
        stalled = sum(each.is_stalled for each in self.attempt.nominees.values())
        extra = max(stalled + 2 - profile.max_nominations, 0)
        return backoff(profile.spill_after, max(profile.spill_after, _LONGEST_PATIENCE), extra + 1)

    def _unreserve(self, name: str) -> None:
        nominee = self.attempt.nominees[name]
        state, nominee.state = nominee.state, None
        if state is not None:
            self.hooks.add(partial(self.handle.unreserve, state, self.attempt.job, name))
