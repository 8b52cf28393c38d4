"""One Pod's life on the sandbox's Node: which stage it has reached, and what it has logged."""

import math
from collections import defaultdict

import anyio

from dispatcher.kube.meta import annotations_of, is_terminating
from dispatcher.kube.pods import has_ended
from dispatcher.kube.resources import Json
from dispatcher.sandbox.kubelet_standin.logs import ContainerLog
from dispatcher.sandbox.kubelet_standin.script import (
    EXIT_KILLED,
    Script,
    container_names,
    script_of,
)
from dispatcher.sandbox.kubelet_standin.status import Stage, status_at
from dispatcher.sandbox.manifests import LOG

_EXIT_BAD_ANNOTATION = 128


class PretendPod:
    """Times are Unix times. The status has only whole seconds, so they are kept here."""

    def __init__(self, cluster: str, pod: Json, now: float) -> None:
        self.cluster = cluster
        self.latest = pod
        self.logs: defaultdict[str, ContainerLog] = defaultdict(ContainerLog)
        self.due = math.inf
        """When its stage ends, unless it is changed before."""
        self._arrived = now
        self._running_since: float | None = None
        self._reported: tuple[Stage, Script] | None = None
        self._proposed: tuple[Stage, Script] | None = None
        self._changed: anyio.Event | None = None

    def next_status(self, now: float) -> Json | None:
        """The status to write, if any. Call `confirm` once it is written."""
        pod, extra = self.latest, {}
        try:
            script = script_of(pod, self.cluster)
            stage = self._stage(script, now)
        except ValueError as error:
            stage, script = Stage.ENDED, Script(exit_code=_EXIT_BAD_ANNOTATION)
            extra = {"message": str(error)}
        if is_terminating(pod):
            stage, script = Stage.ENDED, Script(exit_code=EXIT_KILLED)
        self._write_logs(script, stage, now)
        self._proposed = stage, script
        return None if self._proposed == self._reported else status_at(stage, pod, script) | extra

    def confirm(self) -> None:
        self._reported = self._proposed

    def observe(self, pod: Json, now: float, *, is_gone: bool = False) -> None:
        self.latest = pod
        if is_gone or has_ended(pod):
            for name in container_names(pod):
                self.logs[name].ended = min(self.logs[name].ended, now)
        self._wake_readers()

    async def wait_for_change(self) -> None:
        self._changed = self._changed or anyio.Event()
        await self._changed.wait()

    def _stage(self, script: Script, now: float) -> Stage:
        self.due = math.inf
        if self._running_since is None and now < self._arrived + script.start_seconds:
            self.due = self._arrived + script.start_seconds
            return Stage.CREATING
        if script.waiting_reason:
            return Stage.WAITING
        if self._running_since is None:
            self._running_since = now
        self.due = self._running_since + script.run_seconds
        was_seen_running = self._reported and self._reported[0] is Stage.RUNNING
        return Stage.ENDED if was_seen_running and now >= self.due else Stage.RUNNING

    def _write_logs(self, script: Script, stage: Stage, now: float) -> None:
        if stage is Stage.CREATING:
            return
        said = annotations_of(self.latest)
        usual = "" if script.log_rate else f"This container pretends to run on {self.cluster}."
        for name in container_names(self.latest):
            log = self.logs[name]
            log.write(said.get(f"{LOG}.{name}", said.get(LOG, usual)), now)
            if stage is Stage.RUNNING and script.log_rate and not log.rate:
                log.rate, log.rate_since = script.log_rate, now
        self._wake_readers()

    def _wake_readers(self) -> None:
        if self._changed:
            self._changed.set()
            self._changed = None
