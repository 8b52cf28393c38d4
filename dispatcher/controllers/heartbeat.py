"""Renews the heartbeat, on one of our AdmissionChecks however many there are."""

import math
from collections.abc import Callable
from contextlib import suppress

import anyio
import structlog

from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.routes import Routes
from dispatcher.kube.errors import Forbidden, KubeError, NotFound
from dispatcher.kube.lease import RELEASE_TIMEOUT_SECONDS
from dispatcher.kube.meta import condition_of
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import api, heartbeat, names
from dispatcher.settings.configuration import Configuration

log = structlog.get_logger()

RENEW_SECONDS = 10.0
_RENEWALS_MISSED = 3
_RETRY_FORBIDDEN_SECONDS = 300.0


class HeartbeatController:
    def __init__(
        self,
        manager: ManagerCluster,
        routes: Routes,
        configuration: Configuration,
        accounted: Callable[[], str],
    ) -> None:
        self._manager = manager
        self._routes = routes
        self._accounted = accounted
        self._mode = configuration.mode
        election = configuration.leader_election
        takeover = election.lease_duration if election.leader_elect else 0
        self._seconds = math.ceil(_RENEWALS_MISSED * RENEW_SECONDS + takeover)
        self._queue: WorkQueue[str] = WorkQueue("heartbeat", self._reconcile)

    async def run(self) -> None:
        with self._manager.checks.cache.changed.connected(self._on_check):
            self._queue.add(self._routes.controller_name)
            await self._queue.run()

    async def renew_at_exit(self) -> None:
        """For the checkpoint's sake. If this fails, the next process starts from an older one."""
        with anyio.move_on_after(RELEASE_TIMEOUT_SECONDS, shield=True), suppress(KubeError):
            await self._renew()

    def _on_check(self, old: Json | None, new: Json | None) -> None:
        if self._routes.is_ours(old) != self._routes.is_ours(new):
            self._queue.add(self._routes.controller_name)

    async def _reconcile(self, key: str) -> None:
        pause = RENEW_SECONDS
        try:
            # A dispatcher that cannot watch the manager updates nothing, so it does not renew.
            if all(each.healthy for each in self._manager.required):
                await self._renew()
        except NotFound:
            pass  # the check was deleted, and our cache is about to hear
        except Forbidden as error:
            pause = _RETRY_FORBIDDEN_SECONDS
            log.warning(
                "Cannot write the heartbeat; grant patch on admissionchecks/status",
                error=str(error),
            )
        self._queue.add_after(key, pause)

    async def _renew(self) -> None:
        manager = self._manager
        if ours := list(filter(self._routes.is_ours, manager.checks.cache.values())):
            check = min(ours, key=_preference)
            body = heartbeat.renewal(check, self._seconds, self._mode, self._accounted())
            written = await manager.client.apply(
                api.ADMISSION_CHECKS, body, manager=heartbeat.FIELD_MANAGER, subresource="status"
            )
            manager.checks.cache.record(written)


def _preference(check: Json) -> tuple[bool, ObjectKey]:
    """The heartbeat stays where it is, so that no other check is left with an old one."""
    return condition_of(check, names.HEARTBEAT) is None, ObjectKey.of(check)
