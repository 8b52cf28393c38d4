"""Changes one job's nominees, together with their promises and the plugins' hooks."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from dispatcher.placement.cache.promises import POD_LAG, Promises
from dispatcher.placement.cache.running import STATUS_LAG
from dispatcher.placement.framework.handle import Handle
from dispatcher.placement.framework.interface import ClusterRefusal, CycleState, WaitingJobs
from dispatcher.placement.framework.ranking import PluginFailed
from dispatcher.placement.queue.queued_job import NO_BACKOFF, Nominee, QueuedJob, backoff
from dispatcher.placement.quota import Fit, Room
from dispatcher.placement.request import Mirror

_LONGEST_TIMEOUT = 300.0
_NO_ANSWER = Fit(Room.UNKNOWN, "no answer")


class PendingHooks(deque[Callable[[], None]]):
    """Calls of Unreserve and PostBind that have yet to be made.

    One event, such as a profile edit, can cause a call for every waiting job. Nothing waits for
    their results, so they are queued, and the caller decides how many to make at a time.
    """

    def call_next(self) -> None:
        self.popleft()()

    def call_all(self) -> None:
        """Comes before any other hook, so that plugins see everything in order."""
        while self:
            self.call_next()


@dataclass(slots=True)
class Nominations:
    """Each Reserve is followed by exactly one Unreserve or PostBind."""

    queued: QueuedJob
    handle: Handle
    promises: Promises
    waiting: WaitingJobs
    hooks: PendingHooks

    def observe(self, before: Mapping[str, Mirror] | None, now: float) -> None:
        """Take in the stored nominations. `before` is `None` at the start of an attempt."""
        queued, request = self.queued, self.queued.request
        for name, mirror in request.nominations.items():
            if request.grow_only:
                queued.kept[name] = None
            # One that we have just dropped is taken back if the worker got there first.
            if before is None or (mirror.is_under_way and mirror != before.get(name)):
                queued.nominees.setdefault(name, Nominee())
        for name in queued.nominees:
            self._observe(name, now)
        if queued.is_under_way:
            for name in [name for name, each in queued.nominees.items() if each.mirror is None]:
                self.drop(name)

    def add(self, name: str, state: CycleState, now: float) -> bool:
        """Run Reserve and Permit, and say whether the cluster is now a nominee."""
        queued = self.queued
        is_stored = name in queued.request.nominations and name in queued.nominees
        nominee = queued.nominees.setdefault(name, Nominee())
        nominee.cycle_state = state
        self.hooks.call_all()
        try:
            refusal = self.handle.reserve(state, queued.job, name)
            answer = refusal or ({} if is_stored else self.handle.permit(state, queued.job, name))
        except PluginFailed:
            self._unreserve(name)
            if not is_stored:
                self.drop(name)
            raise
        if isinstance(answer, ClusterRefusal):
            self.back_off(name, answer, now)
            return False
        if answer:
            nominee.awaits_permit = True
            self.waiting.hold(queued.job, answer, now)
        self.promises.join_backlog(queued.job, name)
        self._observe(name, now)
        return True

    def promise(self, name: str, now: float) -> None:
        nominee = self.queued.nominees[name]
        nominee.promised = True
        # A mirror that was refused for lack of room needs a moment to be considered again.
        nominee.deadline = max(nominee.deadline or now, now + STATUS_LAG)
        nominee.as_running = self.promises.promise(self.queued.job, name, now)
        self._observe(name, now)

    def drop(self, name: str) -> None:
        queued = self.queued
        self._unreserve(name)
        self.promises.release(queued.key, name)
        del queued.nominees[name]
        if queued.binding == name:
            queued.binding = None
        if not any(each.awaits_permit for each in queued.nominees.values()):
            self.waiting.discard(queued.job.uid)

    def back_off(self, name: str, refusal: ClusterRefusal, now: float) -> None:
        backoffs = self.queued.plugin_backoffs
        backoffs[name] = backoffs.get(name, NO_BACKOFF).repeated(now, refusal)
        self.drop(name)

    def give_up_on_overdue(self, now: float) -> None:
        queued = self.queued
        for name, nominee in queued.nominees.items():
            if nominee.deadline is not None and nominee.deadline <= now:
                nominee.deadline = None
                if nominee.mirror and nominee.mirror.may_stall:
                    nominee.has_stalled = True
                if nominee.promised:
                    nominee.promised, nominee.fit = False, _NO_ANSWER
                    queued.admission_backoffs[name] = queued.admission_backoff(name).repeated(now)
                    self.promises.note_refused(queued.key, name, now)

    def settle_permit(self, now: float) -> None:
        """Publish or drop the nominees that Permit held back, once it has decided."""
        waiting = self.waiting.get(self.queued.job.uid)
        refusal = waiting and waiting.refusal(now)
        if waiting is None or (waiting.held_for and not refusal):
            return
        self.waiting.discard(self.queued.job.uid)
        for name, nominee in list(self.queued.nominees.items()):
            if nominee.awaits_permit and refusal:
                self.back_off(name, refusal, now)
            nominee.awaits_permit = False

    def pre_bind(self, name: str, now: float) -> str | None:
        queued = self.queued
        nominee = queued.nominees.get(name)
        if nominee is None or nominee.cycle_state is None or nominee.awaits_permit:
            return f"{name} is not, or no longer, an eligible nominee"
        if queued.binding != name:
            self.hooks.call_all()
            try:
                refusal = self.handle.pre_bind(nominee.cycle_state, queued.job, name)
            except PluginFailed as error:
                refusal = error.refusal
            if refusal:
                self.back_off(name, refusal, now)
                return refusal.reason
        queued.binding = name
        return None

    def post_bind(self, name: str, fresh_state: CycleState, now: float) -> None:
        queued = self.queued
        winner = queued.nominees.pop(name, Nominee())
        self.promises.note_admitted(queued.key, name, now)
        self.promises.expect_pods(queued.job, name, until=now + POD_LAG)
        self.drop_all()
        state = fresh_state if winner.cycle_state is None else winner.cycle_state
        self.hooks.append(partial(self.handle.post_bind, state, queued.job, name))

    def drop_all(self) -> None:
        for name in list(self.queued.nominees):
            self.drop(name)
        self.waiting.discard(self.queued.job.uid)

    def hand_over(self, handle: Handle) -> None:
        """Unreserve with the old plugins. The next cycle checks the nominees with the new ones."""
        for name, nominee in list(self.queued.nominees.items()):
            if nominee.awaits_permit:
                self.drop(name)
            else:
                self._unreserve(name)
        self.queued.plugin_backoffs.clear()
        self.handle = handle

    def _observe(self, name: str, now: float) -> None:
        queued = self.queued
        mirror = queued.request.nominations.get(name)
        nominee = queued.nominees[name]
        # A new nominee's mirror may have quota by the time that we first see it.
        is_new = nominee.cycle_state is not None
        was_waiting = not nominee.mirror.has_quota if nominee.mirror else is_new
        nominee.observe(mirror, now, self._timeout_for(mirror))
        if was_waiting and mirror and mirror.has_quota and not nominee.as_running:
            nominee.as_running = self.promises.promise_late(queued.job, name, now)
        if mirror and mirror.has_quota:
            self.promises.note_admitted(queued.key, name, now)
        elif mirror:
            self.promises.note_sent(queued.key, name)

    def _timeout_for(self, mirror: Mirror | None) -> float:
        """Every worker that is asked may start to add nodes, so each extra one takes longer."""
        profile = self.handle.profile
        if not (mirror and mirror.may_stall):
            return profile.spill_after
        stalled = sum(each.is_stalled for each in self.queued.nominees.values())
        extra = max(stalled + 2 - profile.max_nominations, 0)
        return backoff(profile.spill_after, max(profile.spill_after, _LONGEST_TIMEOUT), extra + 1)

    def _unreserve(self, name: str) -> None:
        nominee = self.queued.nominees[name]
        state, nominee.cycle_state = nominee.cycle_state, None
        if state is not None:
            self.hooks.append(partial(self.handle.unreserve, state, self.queued.job, name))
