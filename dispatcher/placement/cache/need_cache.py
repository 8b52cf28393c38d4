"""Looks up the objects that jobs need, on as few workers as possible.

Nothing is watched. An answer is shared by all jobs, and kept while one of them waits. A missing
object is asked for again now and then, and stays missing until a worker says otherwise.
"""

import math
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, TypeVar

from dispatcher.kube.needs import Need, Presence
from dispatcher.kube.resources import ObjectKey, Resource
from dispatcher.placement.cache.snapshot import Snapshot
from dispatcher.placement.request import Request

Key = TypeVar("Key")

FRESH_FOR = 10.0  # a job is sent to a worker only on an answer as new as this
RECHECK_AFTER = 15.0
RECHECKS_A_SECOND = 50
FORBIDDEN_FOR = 300.0
SILENT_FOR = 30.0
MAX_IN_FLIGHT = 4  # for each worker and kind
WIDENING = 3  # more workers are asked for each that could not take the job


class NeedLookup(NamedTuple):
    cluster: str
    need: Need


@dataclass(slots=True, eq=False)
class Subscription:
    """One job's interest in its needs."""

    request: Request
    needs: tuple[Need, ...]
    on_change: Callable[[ObjectKey], None]
    """Called once all that it awaits is answered, and when an object appears or goes."""
    awaited: set[NeedLookup] = field(default_factory=set)
    since: float = math.inf
    """When it began to wait. An answer that was fresh then still is."""
    failed_on: set[str] = field(default_factory=set)
    """The clusters that have since answered with anything but yes."""

    def may_ask(self, cluster: str) -> bool:
        return cluster not in self.request.excluded and cluster in self.request.clusters


@dataclass(slots=True)
class _Lookups:
    """Those of one worker and kind."""

    queued: OrderedDict[Need, None] = field(default_factory=OrderedDict)
    in_flight: set[Need] = field(default_factory=set)
    limit: int = 1
    """One, until the worker has shown that it answers and that its role allows the kind."""


class _Rechecks:
    """When too many are due, namespaces take turns, so that one team's backlog delays no other."""

    def __init__(self) -> None:
        self._scheduled: OrderedDict[NeedLookup, float] = OrderedDict()
        self._due: OrderedDict[str, OrderedDict[NeedLookup, None]] = OrderedDict()
        self._not_before = -math.inf

    @property
    def next_due(self) -> float:
        first = -math.inf if self._due else next(iter(self._scheduled.values()), math.inf)
        return max(first, self._not_before)

    def schedule(self, lookup: NeedLookup, now: float) -> None:
        self._scheduled[lookup] = now + RECHECK_AFTER

    def discard(self, lookup: NeedLookup) -> None:
        self._scheduled.pop(lookup, None)
        if (due := self._due.get(namespace := lookup.need.key.namespace)) and lookup in due:
            del due[lookup]
            if not due:
                del self._due[namespace]

    def take_due(self, now: float) -> Iterator[NeedLookup]:
        while next(iter(self._scheduled.values()), math.inf) <= now:
            lookup, _ = self._scheduled.popitem(last=False)
            self._due.setdefault(lookup.need.key.namespace, OrderedDict())[lookup] = None
        while self._due and self._not_before <= now:
            self._not_before = max(self._not_before, now - 1) + 1 / RECHECKS_A_SECOND
            namespace, due = self._due.popitem(last=False)
            lookup, _ = due.popitem(last=False)
            if due:
                self._due[namespace] = due
            yield lookup


class NeedCache:
    def __init__(self, snapshot: Snapshot, send: Callable[[NeedLookup], None]) -> None:
        """Each call of `send` must be followed, later, by one of `put`."""
        self._snapshot = snapshot
        self._answers = snapshot.needs
        self._send = send
        self._subscribers: dict[Need, set[Subscription]] = {}
        self._awaiting: dict[NeedLookup, set[Subscription]] = {}
        self._lookups = defaultdict[tuple[str, Resource], _Lookups](_Lookups)
        self._rechecks = _Rechecks()
        self._unused: OrderedDict[Need, float] = OrderedDict()
        self._now = 0.0
        """The last `now` that was passed in, for the methods that take none."""

    @property
    def next_due(self) -> float:
        return min(self._rechecks.next_due, next(iter(self._unused.values()), math.inf))

    def subscribers_of(self, need: Need) -> Collection[Subscription]:
        return self._subscribers.get(need, ())

    def subscribe(
        self,
        request: Request,
        on_change: Callable[[ObjectKey], None],
        replacing: Subscription | None = None,
    ) -> Subscription | None:
        """None for a job that needs nothing."""
        needs = self._answers.needs_of(request.job)
        if replacing and replacing.needs == needs:
            replacing.request = request
            return replacing
        self.unsubscribe(replacing)
        if not needs:
            return None
        subscription = Subscription(request, needs, on_change)
        for need in needs:
            self._subscribers.setdefault(need, set()).add(subscription)
            self._unused.pop(need, None)
        return subscription

    def unsubscribe(self, subscription: Subscription | None) -> None:
        if not subscription:
            return
        self._stop_waiting(subscription)
        for need in subscription.needs:
            self._subscribers[need].remove(subscription)
            if not self._subscribers[need]:
                del self._subscribers[need]
                self._unused[need] = self._now + FRESH_FOR

    def must_wait(
        self,
        subscription: Subscription,
        now: float,
        *,
        chosen: Collection[str],
        named: Iterable[str] = (),
        others: Iterable[str] = (),
    ) -> bool:
        """Asks what has yet to be asked, and says whether there is anything.

        The job is about to go to the `chosen` clusters, so their answers must be fresh. Any answer
        will do of those that are only `named`. `others` are next in rank, and are asked ahead once
        earlier choices have failed. A silent worker is awaited only if no other is chosen.
        """
        self._now, silent = now, self._answers.silent
        self._stop_waiting(subscription)
        oldest = min(subscription.since, now) - FRESH_FOR
        wanted: list[NeedLookup] = []
        for cluster in [each for each in chosen if each not in silent] or chosen:
            wanted += self._unanswered(subscription, cluster, oldest)
        for cluster in (each for each in named if each not in silent):
            wanted += self._unanswered(subscription, cluster)
        if not wanted:
            subscription.since = math.inf
            subscription.failed_on.clear()
            return False
        ahead = (self._unanswered(subscription, each) for each in others if each not in silent)
        for lookups in islice(filter(None, ahead), WIDENING * len(subscription.failed_on)):
            wanted += lookups
        subscription.since = min(subscription.since, now)
        subscription.awaited.update(wanted)
        for lookup in wanted:
            self._awaiting.setdefault(lookup, set()).add(subscription)
            self._enqueue(lookup)
        return True

    def put(self, lookup: NeedLookup, presence: Presence | None, now: float) -> None:
        """None if the worker may not be asked after all."""
        self._now, (cluster, need) = now, lookup
        lookups = self._lookups[cluster, need.kind]
        lookups.in_flight.remove(need)
        answered = [need]
        if presence in (Presence.PRESENT, Presence.MISSING):
            lookups.limit = MAX_IN_FLIGHT
            self._answers.silent.pop(cluster, None)
        elif presence:  # the queued lookups would fail in the same way
            answered += lookups.queued
            lookups.queued.clear()
            lookups.limit = 1
            if presence is Presence.FORBIDDEN:
                self._answers.forbidden.setdefault((cluster, need.kind), now + FORBIDDEN_FOR)
            else:
                self._answers.silent.setdefault(cluster, now + SILENT_FOR)
        for each in answered:
            self._record(NeedLookup(cluster, each), presence)
        self._send_next(cluster, lookups)

    def catch_up(self, now: float) -> None:
        self._now = now
        _drop_expired(self._answers.forbidden, now)
        _drop_expired(self._answers.silent, now)
        while next(iter(self._unused.values()), math.inf) <= now:
            need, _ = self._unused.popitem(last=False)
            for cluster in self._answers.by_need.pop(need, ()):
                self._rechecks.discard(NeedLookup(cluster, need))
        for lookup in self._rechecks.take_due(now):
            self._recheck(lookup)

    def _unanswered(
        self, subscription: Subscription, cluster: str, oldest: float = -math.inf
    ) -> list[NeedLookup]:
        if not (subscription.may_ask(cluster) and self._is_reachable(subscription, cluster)):
            return []
        answers = ((need, self._answers.get(cluster, need)) for need in subscription.needs)
        return [
            NeedLookup(cluster, need)
            for need, answer in answers
            if not (answer and answer.received_at >= oldest)
            and (cluster, need.kind) not in self._answers.forbidden
        ]

    def _is_reachable(self, subscription: Subscription, cluster: str) -> bool:
        return self._snapshot.cluster(subscription.request.job, cluster).reachable

    def _recheck(self, lookup: NeedLookup) -> None:
        if (lookup.cluster, lookup.need.kind) in self._answers.forbidden:
            self._record(lookup, Presence.FORBIDDEN)
        else:
            self._enqueue(lookup)

    def _enqueue(self, lookup: NeedLookup) -> None:
        lookups = self._lookups[lookup.cluster, lookup.need.kind]
        if lookup.need not in lookups.in_flight:
            lookups.queued[lookup.need] = None
            self._send_next(lookup.cluster, lookups)

    def _send_next(self, cluster: str, lookups: _Lookups) -> None:
        """The worker may have been closed to a namespace since its lookup was queued."""
        while lookups.queued and len(lookups.in_flight) < lookups.limit:
            need, _ = lookups.queued.popitem(last=False)
            if any(each.may_ask(cluster) for each in self.subscribers_of(need)):
                lookups.in_flight.add(need)
                self._send(NeedLookup(cluster, need))
            else:
                self._record(NeedLookup(cluster, need), None)

    def _record(self, lookup: NeedLookup, presence: Presence | None) -> None:
        cluster, need = lookup
        before = self._answers.get(cluster, need)
        was_missing = before is not None and before.presence is Presence.MISSING
        if presence is Presence.UNKNOWN and was_missing:
            presence = Presence.MISSING
        self._rechecks.discard(lookup)
        if presence in (None, Presence.FORBIDDEN):
            self._answers.by_need.get(need, {}).pop(cluster, None)
        elif presence:
            self._answers.put(cluster, need, presence, self._now)
            if presence is not Presence.PRESENT:
                self._rechecks.schedule(lookup, self._now)
            if need not in self._subscribers:
                self._unused.setdefault(need, self._now + FRESH_FOR)
        has_changed = before is not None and was_missing != (presence is Presence.MISSING)
        self._notify(lookup, presence, has_changed=has_changed)

    def _notify(self, lookup: NeedLookup, presence: Presence | None, *, has_changed: bool) -> None:
        concerned = self._awaiting.pop(lookup, set())
        for each in concerned:
            each.awaited.remove(lookup)
            if presence is not Presence.PRESENT:
                each.failed_on.add(lookup.cluster)
        if has_changed:
            concerned.update(self.subscribers_of(lookup.need))
        for each in concerned:
            if not each.awaited:
                each.on_change(each.request.job.key)

    def _stop_waiting(self, subscription: Subscription) -> None:
        for lookup in subscription.awaited:
            self._awaiting[lookup].remove(subscription)
        subscription.awaited.clear()


def _drop_expired(until: dict[Key, float], now: float) -> None:
    """Entries are in the order in which they expire."""
    while until and until[first := next(iter(until))] <= now:
        del until[first]
