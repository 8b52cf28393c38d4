"""Since when each worker has been silent, which decides when its jobs may be given up.

A watch that fails proves little: the server may be slow, or the fault may be on our side. So a
worker is silent only while probes on fresh connections fail, and the manager and a connected
worker answer both before and after each. Whatever suggests that our own network or process was at
fault suspends every verdict until the next probe, and the time in question does not count.
"""

import math
from dataclasses import dataclass, field

import anyio

from dispatcher.fleet.outage import answers
from dispatcher.fleet.worker import Worker
from dispatcher.kube.client import Client
from dispatcher.kube.flowcontrol import Backoff, SharedCall
from dispatcher.kube.signal import Signal

_BETWEEN_PROBES = Backoff(first=0.5, longest=10)
_PROBE_SECONDS = 30  # far longer than a read may take, so that a slow server is not silent
_BEFORE_ASKING_OTHERS = Backoff(first=0.2, longest=3)  # however many workers are silent
_TICK_SECONDS = 1
_PAUSE_SECONDS = 2  # without a tick for so long, the process was not running


@dataclass(slots=True)
class _State:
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
        self._states: dict[str, _State] = {}
        self._ticked_at = anyio.current_time()
        self._others_answer = SharedCall(self._ask_others)
        self._failures_of_others = 0

    def silent_since(self, cluster: str) -> float:
        """Infinite unless it is silent, as far as we can tell now."""
        state = self._states.get(cluster)
        if not (state and state.is_confirmed and state.silent_since is not None):
            return math.inf
        was_paused = anyio.current_time() - self._ticked_at > _PAUSE_SECONDS
        return math.inf if was_paused else state.silent_since

    def probe_again(self, since: float = math.inf) -> None:
        """Suspends every verdict until its next probe. The time since `since` does not count."""
        now = anyio.current_time()
        for state in self._states.values():
            state.probing.cancel()
            if state.silent_since is not None:
                state.silent_since += max(now - max(since, state.silent_since), 0)
        suspended = [state for state in self._states.values() if state.is_confirmed]
        for state in suspended:
            state.is_confirmed = False
        for state in suspended:
            self.changed.emit(state.worker.name)

    def note_health(self, worker: Worker) -> None:
        """Must be called before anyone else hears of the change."""
        state = self._states.get(worker.name)
        if not state or state.worker is not worker:
            return
        if not worker.seems_silent:
            state.probing.cancel()
            self._end_silence(state)
        has_returned = worker.is_connected and state.is_awaited
        state.is_awaited = not worker.is_connected and (state.is_awaited or worker.seems_silent)
        if has_returned:
            self.probe_again()

    async def notice_pauses(self) -> None:
        while True:
            self._ticked_at = anyio.current_time()
            await anyio.sleep(_TICK_SECONDS)
            if anyio.current_time() - self._ticked_at > _PAUSE_SECONDS:
                self.probe_again(self._ticked_at)

    async def follow(self, worker: Worker) -> None:
        self._states[worker.name] = state = _State(worker)
        try:
            while True:
                while not worker.seems_silent:
                    await worker.health_changed.next()
                with anyio.CancelScope() as state.probing:
                    await self._keep_probing(state)
        finally:
            if self._states.get(worker.name) is state:
                del self._states[worker.name]

    async def _keep_probing(self, state: _State) -> None:
        probes = 0
        while True:
            await self._probe(state)
            probes += 1
            await anyio.sleep(_BETWEEN_PROBES.delay(probes))

    async def _probe(self, state: _State) -> None:
        worker, began = state.worker, anyio.current_time()
        is_valid = await self._others_answer()
        if is_valid and await worker.probe(_PROBE_SECONDS):
            if state.silent_since is None:
                worker.note_server_is_up(True)
            else:
                self._end_silence(state)
                worker.reconnect()
        elif is_valid and await self._others_answer():
            worker.note_server_is_up(False)
            self._confirm_silence(state, began)
        else:
            self.probe_again(began)

    def _confirm_silence(self, state: _State, began: float) -> None:
        if state.silent_since is None:
            state.silent_since = began
        if not state.is_confirmed:
            state.is_confirmed = True
            self.changed.emit(state.worker.name)

    def _end_silence(self, state: _State) -> None:
        """Others that were silent at the same time may have been so for the same reason."""
        since, state.silent_since = state.silent_since, None
        if since is not None:
            self.probe_again(since)

    async def _ask_others(self) -> bool:
        await anyio.sleep(_BEFORE_ASKING_OTHERS.delay(self._failures_of_others + 1))
        answered = await answers(self._manager) and await self._connected_worker_answers()
        self._failures_of_others = 0 if answered else self._failures_of_others + 1
        return answered

    async def _connected_worker_answers(self) -> bool:
        """One can seem connected long after its watches have died. True if there is none."""
        workers = (state.worker for state in self._states.values())
        connected = next((worker for worker in workers if worker.is_connected), None)
        return connected is None or await connected.still_answers()
