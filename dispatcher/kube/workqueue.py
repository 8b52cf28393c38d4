"""Calls a reconciler for keys: once at a time for each, soon after each `add`."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from contextvars import Context, copy_context
from functools import partial
from time import monotonic
from typing import Generic, NamedTuple, TypeVar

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
BATCH = 32  # keys for each pass of the event loop, so that a burst cannot starve the Lease
# After a slow batch, as with costly expressions, none is started for some passes. Renewing the
# Lease takes several, and would otherwise wait for a slow reconcile in each.
SLOW_BATCH_SECONDS = 0.25
PASSES_AFTER_SLOW_BATCH = 50
_MAX_IDLE = BATCH  # starting a task costs more than most reconciles, so some are kept
RETRY = Backoff(first=0.05, longest=30)


class _Timer(NamedTuple):
    due: float
    """uvloop's handle does not tell this, if it was due at once."""
    handle: asyncio.Handle


class WorkQueue(Generic[K]):
    """A reconcile that raises is retried with back-off; a new `add` cuts the wait short."""

    def __init__(self, name: str, reconcile: Callable[[K], Awaitable[None]]) -> None:
        self._name = name
        self._reconcile = reconcile
        self._waiting: OrderedDict[K, None] = OrderedDict()
        self._low_priority: OrderedDict[K, None] = OrderedDict()
        self._running: set[K] = set()
        self._run_again: set[K] = set()
        self._failures: dict[K, int] = {}
        self._timers: dict[K, _Timer] = {}
        self._tasks: TaskGroup | None = None
        self._context = Context()
        self._runners = 0
        self._waking = 0  # runners that have been woken, and have yet to take a key
        self._idle: list[asyncio.Future[None]] = []
        self._batch_began: float | None = None

    @property
    def depth(self) -> int:
        """How many keys are due, or being reconciled."""
        return len(self._waiting) + len(self._low_priority) + len(self._running)

    @property
    def failing(self) -> int:
        return len(self._failures)

    def add(self, key: K) -> None:
        if key in self._running:
            self._run_again.add(key)
        else:
            self._low_priority.pop(key, None)
            self._waiting[key] = None
            self._wake_runners()

    def add_low_priority(self, key: K) -> None:
        """For a key that probably needs nothing. Keys that are added later go ahead of it."""
        if key in self._running:
            self._run_again.add(key)
        elif key not in self._waiting:
            self._low_priority[key] = None
            self._wake_runners()

    def add_after(self, key: K, seconds: float) -> None:
        """The earliest request wins. A reconcile cancels its key's timer, and must ask again."""
        loop = asyncio.get_running_loop()
        when = loop.time() + seconds
        if timer := self._timers.get(key):
            if timer.due <= when:
                return
            timer.handle.cancel()
        self._timers[key] = _Timer(when, loop.call_at(when, self.add, key))

    async def run(self) -> None:
        """After a cancellation, interrupted and scheduled keys are due at once in the next run."""
        self._context = copy_context()
        try:
            async with anyio.create_task_group() as self._tasks:
                try:
                    self._wake_runners()
                    await anyio.sleep_forever()
                finally:
                    self._tasks = None
        finally:
            self._runners = self._waking = 0
            self._idle.clear()
            for timer in self._timers.values():
                timer.handle.cancel()
            self._waiting.update(
                dict.fromkeys([*self._running, *self._timers, *self._low_priority])
            )
            self._low_priority.clear()
            self._timers.clear()
            self._running.clear()
            self._run_again.clear()

    def _wake_runners(self) -> None:
        """One task for each waiting key, since any reconcile may have to wait."""
        wanted = min(len(self._waiting) + len(self._low_priority), BATCH)
        while self._tasks and self._waking < wanted:
            if self._idle:
                if not (wakeup := self._idle.pop()).done():  # or it is being cancelled
                    wakeup.set_result(None)
            elif self._runners < MAX_CONCURRENT:
                self._runners += 1
                # Not in the context of whoever adds a key: a runner would keep their log fields.
                self._context.run(partial(self._tasks.start_soon, self._run_keys, name=self._name))
            else:
                return
            self._waking += 1

    async def _run_keys(self) -> None:
        while True:
            while self._is_batch_slow():
                await anyio.lowlevel.checkpoint()
            if self._batch_began is None:
                self._batch_began = monotonic()
                asyncio.get_running_loop().call_soon(self._end_batch, PASSES_AFTER_SLOW_BATCH)
            await self._process(self._take())
            if len(self._idle) >= _MAX_IDLE:
                self._runners -= 1
                self._wake_runners()
                return
            self._idle.append(wakeup := asyncio.get_running_loop().create_future())
            self._wake_runners()
            await (anyio.lowlevel.checkpoint() if wakeup.done() else wakeup)

    def _is_batch_slow(self) -> bool:
        began = self._batch_began
        return began is not None and monotonic() - began > SLOW_BATCH_SECONDS

    def _end_batch(self, passes_left: int) -> None:
        if passes_left and self._is_batch_slow():
            asyncio.get_running_loop().call_soon(self._end_batch, passes_left - 1)
        else:
            self._batch_began = None

    def _take(self) -> K:
        key, _ = (self._waiting or self._low_priority).popitem(last=False)
        self._running.add(key)
        if timer := self._timers.pop(key, None):
            timer.handle.cancel()
        self._waking -= 1
        self._wake_runners()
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
