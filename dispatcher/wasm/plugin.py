"""What plugins of both ABIs share: a budget for each decision, and recovery from faults.

After a fault the instance is discarded, and the next decision gets a new one. A guest that keeps
failing is backed off, so that it cannot spend its whole budget on every waiting job. Each hook that
runs outside a decision has a back-off of its own. Otherwise the successful decisions in between
would keep resetting its count of faults.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

import structlog

from dispatcher.kube.flowcontrol import Backoff
from dispatcher.kube.meta import LAST_APPLIED
from dispatcher.placement import Code, CycleState, Job, Plugin, PluginError, Status
from dispatcher.settings.wasm import WasmArgs
from dispatcher.wasm.errors import GuestFault
from dispatcher.wasm.instance import Imports, Instance
from dispatcher.wasm.limits import decision_budget, shortened
from dispatcher.wasm.runtime import CompiledModule

log = structlog.get_logger()

FAULTS_BEFORE_BACKOFF = 3
BACKOFF = Backoff(first=1, longest=15)


@dataclass(frozen=True, slots=True)
class _ConsecutiveFaults:
    count: int
    cause: str
    retry_at: float


class WasmPlugin(Plugin, ABC):
    ABI: ClassVar[str]
    EXPORTS: ClassVar[Mapping[str, str]]
    """The signature of each function that a module of this ABI may export."""
    REQUIRED_EXPORTS: ClassVar[Collection[str]] = ()

    def __init__(
        self,
        name: str,
        args: WasmArgs,
        module: CompiledModule,
        instantiate: Callable[[Imports], Instance],
    ) -> None:
        self.name = name
        self.module = module
        self._args = args
        self._exports = {each.name for each in module.compiled.exports}
        self._instantiate = instantiate
        self._cycle: CycleState | None = None
        self._fault = ""  # of that cycle
        self._stages: set[str] = set()  # that it has been through
        self._faults_by_stage: dict[str, _ConsecutiveFaults] = {}
        self._instance: Instance | None = self._start()

    @classmethod
    @abstractmethod
    def recognises(cls, exports: Collection[str]) -> bool: ...

    @abstractmethod
    def _start(self) -> Instance:
        """A new, configured instance. Forgets whatever was known of the one before."""

    @abstractmethod
    def _begin_cycle(self, state: CycleState, job: Job) -> None:
        """The calls that follow are about this job."""

    @contextmanager
    def _guest(self, state: CycleState, job: Job, stage: str = "") -> Iterator[Instance]:
        """Every use of the guest is inside this, which turns a fault into a `PluginError`.

        `stage` names the hook, if it is one of those that run outside the decision.
        """
        if (faults := self._faults_by_stage.get(stage)) and time.monotonic() < faults.retry_at:
            raise PluginError(f"backing off, because it repeatedly {faults.cause}")
        try:
            if state is not self._cycle:
                self._enter(state, job)
                self._cycle = state
            if self._instance is None:
                raise PluginError(self._fault)
            self._stages.add(stage)
            yield self._instance
        except GuestFault as fault:
            self._cycle = state
            self._discard_instance(str(fault), stage)
            raise PluginError(self._fault) from None

    def _end_cycle(self) -> None:
        """The next call gets a budget of its own, even if it comes with the same state."""
        self._cycle = None

    def _enter(self, state: CycleState, job: Job) -> None:
        if not self._fault:
            for stage in self._stages:
                self._faults_by_stage.pop(stage, None)
        self._cycle, self._fault, self._stages = None, "", set()
        self._instance = self._instance or self._start()
        self._instance.grant(decision_budget(len(state.snapshot.workers)))
        self._begin_cycle(state, job)

    def _discard_instance(self, fault: str, stage: str) -> None:
        self._instance, self._fault = None, fault
        count = self._faults_by_stage[stage].count + 1 if stage in self._faults_by_stage else 1
        excess = count - FAULTS_BEFORE_BACKOFF + 1
        delay = BACKOFF.delay(excess) if excess > 0 else 0
        self._faults_by_stage[stage] = _ConsecutiveFaults(count, fault, time.monotonic() + delay)
        log.warning(
            "A plugin failed", plugin=self.name, cause=fault, backoff_seconds=round(delay, 1)
        )


def status_from(code: int, reason: str = "", milliseconds: int = 0) -> Status | None:
    """Both ABIs number their statuses as `Code` does."""
    if not Code.SUCCESS <= code <= Code.SKIP:
        raise GuestFault(f"answered with the unknown status code {code}")
    return Status(Code(code), shortened(reason), milliseconds / 1000) if code else None


def require_success(status: Status | None) -> None:
    """For the hooks that have no status to return."""
    if status:
        raise PluginError(status.reason or f"answered with status {status.code.name}")


def visible_annotations(annotations: Mapping[str, str]) -> dict[str, str]:
    """Hides kubectl's copy of the manifest: it is large, and holds the containers' environment."""
    return {key: value for key, value in annotations.items() if key != LAST_APPLIED}
