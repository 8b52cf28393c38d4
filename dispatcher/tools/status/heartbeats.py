"""Whether the dispatchers run. While one is down, what it wrote stays as it was, and looks current.

A manager may have several dispatchers, and each answers only for its own checks and workers.
"""

import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum

from dispatcher.kube.client import Client
from dispatcher.kube.errors import Forbidden, KubeError
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.heartbeat import Heartbeat

_CANNOT_TELL = "Cannot tell whether the dispatcher runs and keeps this up to date"


class DispatcherState(StrEnum):
    RUNNING = "Running"
    DOWN = "Down"
    UNKNOWN = "Unknown"


@dataclass(frozen=True, slots=True)
class DispatcherStatus:
    state: DispatcherState
    message: str = ""
    """Whole sentences. Empty if it runs."""


class Heartbeats:
    def __init__(
        self, checks: Iterable[Json] = (), now: float | None = None, error: KubeError | None = None
    ) -> None:
        """`now` is the API server's time. `error` is why the checks could not be read."""
        self.error = error
        self._read_at = time.time() if now is None else now
        self._skew = self._read_at - time.time()
        self.controllers: dict[str, str] = {}
        """Each AdmissionCheck's controllerName."""
        beats = []
        for check in checks:
            controller = check["spec"]["controllerName"]
            self.controllers[ObjectKey.of(check).name] = controller
            if beat := Heartbeat.on(check):
                beats.append((controller, beat))
        self._latest = dict(sorted(beats, key=lambda each: each[1].renewed_at))

    def now(self) -> float:
        """As a Unix time, by the API server's clock if that was read."""
        return time.time() + self._skew

    def status(self, checks: Collection[str] = ()) -> DispatcherStatus:
        """Of the dispatchers that serve those AdmissionChecks. With no checks, any one will do."""
        if self.error:
            forbidden = f"you may not list {api.ADMISSION_CHECKS}"
            return _unknown(forbidden if isinstance(self.error, Forbidden) else str(self.error))
        serving = {self.controllers.get(check) for check in checks}
        known = [name for name in self._latest if name in serving or not checks]
        if not known:
            whose = "no AdmissionCheck of these jobs" if checks else "no AdmissionCheck"
            return _unknown(f"{whose} has its heartbeat")
        down = [name for name in known if not self._runs(name)]
        if down and (checks or down == known):
            return DispatcherStatus(DispatcherState.DOWN, self._why_down(down[-1]))
        return DispatcherStatus(DispatcherState.RUNNING)

    def reporters(self) -> dict[str, bool]:
        """By controllerName, whether each dispatcher that reports on workers runs."""
        return {n: self._runs(n) for n, beat in self._latest.items() if beat.mode == "Mirror"}

    def _runs(self, controller: str) -> bool:
        beat = self._latest[controller]
        return self._read_at <= beat.renewed_at + beat.seconds

    def _why_down(self, controller: str) -> str:
        beat = self._latest[controller]
        name = "The dispatcher" if len(self._latest) == 1 else f"Dispatcher {controller}"
        since = datetime.fromtimestamp(beat.renewed_at, UTC)
        effect = (
            "Jobs that have started go on, but their state may have changed, and no others start."
            if beat.mode == "Mirror"
            else "MultiKueue still follows jobs that have a worker, but no others get one."
        )
        return (
            f"{name} has been down since {since:%Y-%m-%d %H:%M:%S} UTC, "
            f"so this is not being updated. {effect}"
        )


def _unknown(cause: str) -> DispatcherStatus:
    return DispatcherStatus(DispatcherState.UNKNOWN, f"{_CANNOT_TELL}: {cause}.")


async def read_heartbeats(client: Client) -> Heartbeats:
    """Never raises. The time is read first, so that a slow list cannot age a heartbeat."""
    now = None
    try:
        now = await client.time()
        return Heartbeats((await client.list(api.ADMISSION_CHECKS)).items, now)
    except KubeError as error:
        return Heartbeats(now=now, error=error)
