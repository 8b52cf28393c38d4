"""Renews the heartbeat, on one of our AdmissionChecks however many there are."""

import math

import structlog

from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.routes import Routes
from dispatcher.kube.errors import Forbidden, NotFound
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
        self, manager: ManagerCluster, routes: Routes, configuration: Configuration
    ) -> None:
        self._manager = manager
        self._routes = routes
        self._mode = configuration.mode
        election = configuration.leader_election
        takeover = election.lease_duration if election.leader_elect else 0
        self._seconds = math.ceil(_RENEWALS_MISSED * RENEW_SECONDS + takeover)
        self._queue: WorkQueue[str] = WorkQueue("heartbeat", self._reconcile)

    async def run(self) -> None:
        with self._manager.checks.cache.changed.connected(self._on_check):
            self._queue.add(self._routes.controller_name)
            await self._queue.run()

    def _on_check(self, old: Json | None, new: Json | None) -> None:
        if self._routes.is_ours(old) != self._routes.is_ours(new):
            self._queue.add(self._routes.controller_name)

    async def _reconcile(self, key: str) -> None:
        pause = RENEW_SECONDS
        try:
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
        """A dispatcher that cannot watch the manager updates nothing, so it does not renew."""
        manager = self._manager
        ours = list(filter(self._routes.is_ours, manager.checks.cache.values()))
        if ours and all(each.healthy for each in manager.required):
            body = heartbeat.renewal(min(ours, key=_preference), self._seconds, self._mode)
            written = await manager.client.apply(
                api.ADMISSION_CHECKS, body, manager=heartbeat.FIELD_MANAGER, subresource="status"
            )
            manager.checks.cache.record(written)


def _preference(check: Json) -> tuple[bool, ObjectKey]:
    """The heartbeat stays where it is, so that no other check is left with an old one."""
    return condition_of(check, names.HEARTBEAT) is None, ObjectKey.of(check)
