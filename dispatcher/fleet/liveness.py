"""Since when each worker has been silent. Its jobs may be given up on the strength of that.

A watch that fails proves little: the server may be slow, or the fault may be on our side. So a
worker is silent only while probes on fresh connections fail, and the manager and a connected
worker answer both before and after each. Whatever suggests that our own network or process was at
fault suspends every verdict until the next probe, and the time in question does not count.
"""

import math
from dataclasses import dataclass, field

import anyio

from dispatcher.fleet.outage import answers
from dispatcher.fleet.shared_call import SharedCall
from dispatcher.fleet.worker import Worker
from dispatcher.kube.client import Client
from dispatcher.kube.flowcontrol import Backoff
from dispatcher.kube.signal import Signal

_BETWEEN_PROBES = Backoff(first=0.5, longest=10)
_PROBE_SECONDS = 30  # far longer than a read may take, so that a slow server is not silent
_BEFORE_ASKING_OTHERS = Backoff(first=0.2, longest=3)  # however many workers are silent
_TICK_SECONDS = 1
_PAUSE_SECONDS = 2  # without a tick for so long, the process was not running


@dataclass(slots=True)
class _Record:
    worker: Worker
    is_awaited: bool = True
    """Whether it has never been connected, or has seemed silent since it last was."""
    silent_since: float | None = None
    is_confirmed: bool = False
    probing: anyio.CancelScope = field(default_factory=anyio.CancelScope)


class Liveness:
    def __init__(self, manager: Client) -> None:
        self.changed: Signal[[str]] = Signal()
        self._manager = manager
        self._records: dict[str, _Record] = {}
        self._ticked_at = anyio.current_time()
        self._others_answer = SharedCall(self._ask_others)
        self._failures_of_others = 0

    def silent_since(self, cluster: str) -> float:
        """Infinite unless it is silent, as far as we can tell now."""
        record = self._records.get(cluster)
        if not (record and record.is_confirmed and record.silent_since is not None):
            return math.inf
        was_paused = anyio.current_time() - self._ticked_at > _PAUSE_SECONDS
        return math.inf if was_paused else record.silent_since

    def doubt(self, since: float = math.inf) -> None:
        """Has every silent worker probed afresh. The time from `since` until now does not count."""
        now = anyio.current_time()
        for record in self._records.values():
            record.probing.cancel()
            if record.silent_since is not None:
                record.silent_since += max(now - max(since, record.silent_since), 0)
        suspended = [record for record in self._records.values() if record.is_confirmed]
        for record in suspended:
            record.is_confirmed = False
        for record in suspended:
            self.changed.emit(record.worker.name)

    def note_health(self, worker: Worker) -> None:
        """Must be called before anyone else hears of the change."""
        record = self._records.get(worker.name)
        if not record or record.worker is not worker:
            return
        if not worker.seems_silent:
            record.probing.cancel()
            self._end_silence(record)
        has_returned = worker.is_connected and record.is_awaited
        record.is_awaited = not worker.is_connected and (record.is_awaited or worker.seems_silent)
        if has_returned:
            self.doubt()

    async def notice_pauses(self) -> None:
        while True:
            self._ticked_at = anyio.current_time()
            await anyio.sleep(_TICK_SECONDS)
            if anyio.current_time() - self._ticked_at > _PAUSE_SECONDS:
                self.doubt(self._ticked_at)

    async def follow(self, worker: Worker) -> None:
        self._records[worker.name] = record = _Record(worker)
        try:
            while True:
                while not worker.seems_silent:
                    await worker.health_changed.next()
                with anyio.CancelScope() as record.probing:
                    await self._keep_probing(record)
        finally:
            if self._records.get(worker.name) is record:
                del self._records[worker.name]

    async def _keep_probing(self, record: _Record) -> None:
        probes = 0
        while True:
            await self._probe(record)
            probes += 1
            await anyio.sleep(_BETWEEN_PROBES.delay(probes))

    async def _probe(self, record: _Record) -> None:
        worker, began = record.worker, anyio.current_time()
        is_fair = await self._others_answer()
        if is_fair and await worker.answers_afresh(_PROBE_SECONDS):
            if record.silent_since is None:
                worker.note_server_is_up(True)
            else:
                self._end_silence(record)
                worker.reconnect()
        elif is_fair and await self._others_answer():
            worker.note_server_is_up(False)
            self._confirm_silence(record, began)
        else:
            self.doubt(began)

    def _confirm_silence(self, record: _Record, began: float) -> None:
        if record.silent_since is None:
            record.silent_since = began
        if not record.is_confirmed:
            record.is_confirmed = True
            self.changed.emit(record.worker.name)

    def _end_silence(self, record: _Record) -> None:
        """Others that were silent at the same time may have been so for the same reason."""
        since, record.silent_since = record.silent_since, None
        if since is not None:
            self.doubt(since)

    async def _ask_others(self) -> bool:
        await anyio.sleep(_BEFORE_ASKING_OTHERS.delay(self._failures_of_others + 1))
        answered = await answers(self._manager) and await self._connected_worker_answers()
        self._failures_of_others = 0 if answered else self._failures_of_others + 1
        return answered

    async def _connected_worker_answers(self) -> bool:
        """One can seem connected long after its watches have died. True if there is none."""
        workers = (record.worker for record in self._records.values())
        witness = next((worker for worker in workers if worker.is_connected), None)
        return witness is None or await witness.still_answers()
