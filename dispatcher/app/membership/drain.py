"""Moves a worker's jobs elsewhere.

Setting our check to Retry is all that a drain does to a job. Kueue then evicts it, and the
dispatcher removes its copy and places it again, as after any eviction.
"""

import itertools
from collections.abc import Collection
from contextlib import suppress

import anyio

from dispatcher.app.membership.changes import Progress, Side
from dispatcher.app.membership.cordon import set_cordon
from dispatcher.app.membership.roster import Roster
from dispatcher.app.membership.tenants import Tenancy, title_of, why_it_stays
from dispatcher.kube.backoff import Backoff
from dispatcher.kube.errors import Conflict, NotFound
from dispatcher.kube.family import kind_named
from dispatcher.kube.resources import Json, Key
from dispatcher.kueue import api, status
from dispatcher.kueue.workload import CheckState, Workload

_PAUSES = Backoff(first=0.2, longest=5)


class Drain:
    def __init__(self, manager: Side, tenancy: Tenancy, progress: Progress, *, force: bool) -> None:
        self._manager = manager
        self._tenancy = tenancy
        self._progress = progress
        self._force = force
        self._seen_to: set[str] = set()  # by UID: a job that comes back is not evicted again

    async def run(self, timeout: float) -> list[Workload]:
        """Returns what is still there after `timeout` seconds, of which 0 means no limit."""
        manager, tenancy = self._manager, self._tenancy
        deadline = anyio.current_time() + (timeout or float("inf"))
        await set_cordon(manager, tenancy.worker, True, self._progress)
        our_checks = (await Roster.read(manager, tenancy.configuration)).our_checks
        rounds = itertools.count(1)
        while tenants := await tenancy.tenants(manager.client):
            for workload in tenants:
                if workload.uid not in self._seen_to:
                    with suppress(Conflict, NotFound):  # the next round sees what became of it
                        await self._see_to(workload, our_checks)
            if self._progress.dry_run:
                return []
            if (left := deadline - anyio.current_time()) <= 0:
                return tenants
            await anyio.sleep(min(left, _PAUSES.delay(next(rounds))))
        self._progress.tell(f"{tenancy.worker} drained")
        return []

    async def _see_to(self, workload: Workload, our_checks: Collection[str]) -> None:
        check, title = self._tenancy.own_check(workload, our_checks), title_of(workload)
        if not check:
            self._progress.tell(f"{title} stays: going by --config, another controller runs it")
        elif check.state != CheckState.READY or workload.eviction or workload.replica:
            return  # it has yet to start, is leaving already, or goes with its first replica
        elif cause := why_it_stays(workload, await self._job_of(workload), force=self._force):
            self._progress.tell(f"{title} stays: {cause}")
        else:
            if not self._progress.dry_run:
                await self._retry(workload, check.name)
            self._progress.tell(f"{title} evicted")
        self._seen_to.add(workload.uid)

    async def _retry(self, workload: Workload, check: str) -> None:
        message = f'Dispatching again: "{self._tenancy.worker}" is being drained'
        write = status.set_check(workload, check, CheckState.RETRY, message)
        await self._manager.client.apply(
            api.WORKLOADS, write.body, manager=write.manager, subresource="status"
        )

    async def _job_of(self, workload: Workload) -> Json | None:
        if not (owner := workload.owner):
            return None
        kind = kind_named(owner.api_version, owner.kind)
        return await self._manager.client.find(kind, Key(workload.key.namespace, owner.name))
