"""Calls a reconciler for keys: once at a time for each, soon after each `add`."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

import anyio
import structlog
from anyio.abc import TaskGroup

from dispatcher.kube.errors import Conflict, KubeError
from dispatcher.kube.flowcontrol import Backoff
from dispatcher.telemetry.logs import traceback

log = structlog.get_logger()

K = TypeVar("K", bound=Hashable)

# High, because reconciles mostly wait, and those that wait on one server must not crowd out others.
MAX_CONCURRENT = 500
_CHORES_A_ROUND = 32  # of the event loop, so that other work gets its turn between them
_MAX_IDLE = 16  # starting a task costs more than most reconciles, so some are kept
RETRY = Backoff(first=0.05, longest=30)


class WorkQueue(Generic[K]):
    """A reconcile that raises is retried with back-off; a new `add` cuts the wait short."""

    def __init__(self, name: str, reconcile: Callable[[K], Awaitable[None]]) -> None:
        self._name = name
        self._reconcile = reconcile
        self._waiting: OrderedDict[K, None] = OrderedDict()
        self._chores: OrderedDict[K, None] = OrderedDict()
        self._running: set[K] = set()
        self._run_again: set[K] = set()
        self._failures: dict[K, int] = {}
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._tasks: TaskGroup | None = None
        self._servers = 0
        self._on_their_way = 0  # servers that have been called, and have yet to take a key
        self._idle: list[asyncio.Future[None]] = []

    @property
    def depth(self) -> int:
        """How many keys are due, or being reconciled."""
        return len(self._waiting) + len(self._chores) + len(self._running)

    @property
    def failing(self) -> int:
        return len(self._failures)

    def add(self, key: K) -> None:
        if key in self._running:
            self._run_again.add(key)
        else:
            self._chores.pop(key, None)
            self._waiting[key] = None
            self._call_servers()

    def add_low_priority(self, key: K) -> None:
        """For a key that probably needs nothing. Keys that are added later go ahead of it."""
        if key in self._running:
            self._run_again.add(key)
        elif key not in self._waiting:
            self._chores[key] = None
            self._call_servers()

    def add_after(self, key: K, seconds: float) -> None:
        """The earliest request wins. Each reconcile starts with none, and asks anew."""
        loop = asyncio.get_running_loop()
        when = loop.time() + seconds
        if timer := self._timers.get(key):
            if timer.when() <= when:
                return
            timer.cancel()
        self._timers[key] = loop.call_at(when, self.add, key)

    async def run(self) -> None:
        """What a cancellation interrupts or leaves scheduled is due at once in the next run."""
        try:
            async with anyio.create_task_group() as self._tasks:
                try:
                    self._call_servers()
                    await anyio.sleep_forever()
                finally:
                    self._tasks = None
        finally:
            self._servers = self._on_their_way = 0
            self._idle.clear()
            for timer in self._timers.values():
                timer.cancel()
            self._waiting.update(dict.fromkeys([*self._running, *self._timers, *self._chores]))
            self._chores.clear()
            self._timers.clear()
            self._running.clear()
            self._run_again.clear()

    def _call_servers(self) -> None:
        """One for each waiting key, since any reconcile may have to wait."""
        wanted = len(self._waiting) + min(len(self._chores), _CHORES_A_ROUND)
        while self._tasks and self._on_their_way < wanted:
            if self._idle:
                if not (call := self._idle.pop()).done():  # or it is being cancelled
                    call.set_result(None)
            elif self._servers < MAX_CONCURRENT:
                self._servers += 1
                self._tasks.start_soon(self._serve, name=self._name)
            else:
                return
            self._on_their_way += 1

    async def _serve(self) -> None:
        while True:
            await self._process(self._take())
            if len(self._idle) >= _MAX_IDLE:
                self._servers -= 1
                self._call_servers()
                return
            self._idle.append(call := asyncio.get_running_loop().create_future())
            self._call_servers()
            await (anyio.lowlevel.checkpoint() if call.done() else call)

    def _take(self) -> K:
        key, _ = (self._waiting or self._chores).popitem(last=False)
        self._running.add(key)
        if timer := self._timers.pop(key, None):
            timer.cancel()
        self._on_their_way -= 1
        self._call_servers()
        return key

    async def _process(self, key: K) -> None:
        try:
            await self._reconcile(key)
        except Exception as error:  # one key's fault must not stop the others
            self._failures[key] = failures = self._failures.get(key, 0) + 1
            self._report(key, error, failures)
            self.add_after(key, RETRY.delay(failures))
        else:
            self._failures.pop(key, None)
        self._running.remove(key)
        if key in self._run_again:
            self._run_again.remove(key)
            self._waiting[key] = None

    def _report(self, key: K, error: Exception, failures: int) -> None:
        about = {self._name: str(key), "failures": failures}
        if isinstance(error, Conflict):
            log.debug("The object changed meanwhile; will retry", **about)
        elif isinstance(error, KubeError):
            log.warning("A request failed; will retry", error=str(error), **about)
        else:
            log.error("Reconciling failed; will retry", **traceback(), **about)
