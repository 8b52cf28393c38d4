"""One job's side of the fleet's queue: what it waits for, and which mirrors it may have."""

from dispatcher.kueue.placement_record import SHOWN
from dispatcher.placement.framework.ranking import Ranking
from dispatcher.placement.queue.fleet_queue import FleetQueue
from dispatcher.placement.queue.head import NO_GRANT, Grant
from dispatcher.placement.queue.lines import Awaited, worker_queue
from dispatcher.placement.queue.nominations import Nominations
from dispatcher.placement.queue.queued_job import Nominee
from dispatcher.placement.queue.strategies import StrategyInput
from dispatcher.placement.queue.unplaceable import WorkerRefusals
from dispatcher.placement.quota import Room


class QueueMember:
    __slots__ = ("_nominations", "_queue", "_queued", "_refusals", "grant")

    def __init__(
        self, queue: FleetQueue, nominations: Nominations, refusals: WorkerRefusals
    ) -> None:
        self.grant = NO_GRANT
        """As of the last cycle in which it waited."""
        self._queue = queue
        self._nominations = nominations
        self._queued = nominations.queued
        self._refusals = refusals

    @property
    def reserved_by_mirror(self) -> str | None:
        """The cluster of its reservation, if only its mirror there can show when there is room."""
        room = self._queue.reservations.of(self._queued)
        return room.cluster if room and not room.demand else None

    def may_ask(self, ranking: Ranking) -> bool:
        """Whether the workers that look too small may be asked, or have been."""
        nominees = self._queued.nominees.values()
        return (
            self.grant.may_ask
            or any(each.is_last_resort or each.cycle_state is None for each in nominees)
            or all(each.name in self._refusals.by_cluster for each in ranking.candidates)
        )

    def wait(self, inputs: StrategyInput, ranking: Ranking, *, has_unasked: bool) -> Grant | None:
        """Joins the queue, and drops the nominees that it may not keep there.

        `None` if there is no room to wait for. It may then nominate any worker.
        """
        queued = self._queued
        lacking = {name for each in inputs.candidates for name in each.fit.lacking}
        queued.lacking = tuple(sorted(lacking)[:SHOWN])
        awaited = self._awaited(inputs, ranking, has_unasked)
        grant = self.grant = self._queue.join(queued, awaited, inputs.now)
        if not (awaited.full or awaited.unknown or awaited.doubted):
            return None
        for name, nominee in list(queued.nominees.items()):
            is_granted = grant.may_ask if nominee.is_last_resort else name in grant.clusters
            if not (is_granted or self._stays_beyond_head(name, nominee)):
                self._nominations.drop(name)
        return grant

    def may_nominate(self, cluster: str) -> bool:
        """For a cluster that shows no room."""
        if cluster in self._queued.nominees:
            return True
        is_granted = cluster in self.grant.clusters
        return is_granted and not self._queue.in_flight.defers_mirror(self._queued, cluster)

    def _stays_beyond_head(self, name: str, nominee: Nominee) -> bool:
        if nominee.is_stalled or name in self._refusals.by_cluster:
            return True  # it holds quota or is preempting; or it could never be admitted
        if nominee.is_blocked:
            return not self._queue.reservations.bars_mirror(self._queued, name)
        is_silent = not (nominee.mirror and nominee.mirror.is_refused)
        return is_silent and name in self._queued.admission_backoffs  # it had room, and is slow

    def _awaited(self, inputs: StrategyInput, ranking: Ranking, has_unasked: bool) -> Awaited:
        full, unknown, doubted, preemptible = [], [], [], []
        for each in inputs.candidates:
            if each.name in self._refusals.by_cluster:
                continue
            queue = worker_queue(each.name, each.queue, self._queued.job)
            if each.fit.room is Room.FREE or self._queued.is_backing_off(each.name, inputs.now):
                doubted.append(queue)
            elif each.fit.room is Room.UNKNOWN:
                unknown.append(queue)
            else:
                full.append(queue)
                if each.may_preempt:
                    preemptible.append(queue)
        refusals = ranking.refusals.items()
        return Awaited(
            frozenset(full),
            frozenset(unknown),
            frozenset(doubted),
            frozenset(preemptible),
            frozenset(name for name, each in refusals if each.is_temporary and not each.delay),
            has_unasked,
        )
