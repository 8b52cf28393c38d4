"""Does what the script says, and counts the faults that really struck."""

import random
from collections import Counter
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

import anyio

from dispatcher.kube.errors import KubeError
from dispatcher.kueue.api import WORKLOADS
from dispatcher.sandbox.kueue_standin import status
from tests.chaos.history import Partition
from tests.chaos.script import WORKER_LOST_SECONDS, Kind
from tests.support.waiting import eventually

_ERROR_SHARE = 0.3
_ERRORS = {  # on the manager's link?, status, does the write land?
    Kind.MANAGER_429: (True, 429, False),
    Kind.MANAGER_500: (True, 500, False),
    Kind.MANAGER_500_LANDED: (True, 500, True),
    Kind.WORKER_429: (False, 429, False),
    Kind.WORKER_500: (False, 500, False),
    Kind.WORKER_500_LANDED: (False, 500, True),
}
_NEED_A_JOB = {*_ERRORS, Kind.MANAGER_EVICTION, Kind.WORKER_EVICTION}
_WAIT_FOR_VICTIM_SECONDS = 15
_WAIT_FOR_FIRST_VICTIM_SECONDS = 50  # all workers may be away at once, for half of that
_RECONNECT_SECONDS = 12  # the dispatcher's longest pause between tries, and a little more
_AFTERMATH_SECONDS = 6  # for a dispatch that was under way by then, even with a change of leader


class Faults:
    def __init__(self, fleet, replicas, watcher, seed):
        self.counts = Counter()
        self.partitions = []
        self.log = []
        self._fleet = fleet
        self._replicas = replicas
        self._watcher = watcher
        self._dice = random.Random(seed)
        self._away = set()
        self._under_way = []
        self._usual_watches = dict.fromkeys(fleet.workers.values(), 0)
        # A compaction during a restart would take from the watcher the version to resume from.
        self._history = anyio.Lock()

    @property
    def lacks_a_victim(self):
        """Whether a fault that needs a job is under way, of a kind that has never struck."""
        return any(kind in self._under_way for kind in self.never_struck)

    @property
    def never_struck(self):
        """The kinds that need a job, and have yet to find one."""
        return [kind for kind in Kind if kind in _NEED_A_JOB and not self.counts[kind]]

    async def run(self, lane):
        for fault in lane:
            await anyio.sleep(fault.after)
            self._note(f"begins: {fault.kind} {fault.worker or ''}")
            self._under_way.append(fault.kind)
            count = await self._inject(fault)
            self._under_way.remove(fault.kind)
            self.counts[fault.kind] += count
            self._note(f"is over: {fault.kind} {fault.worker or ''}")

    async def _inject(self, fault):
        """Returns how many times it struck."""
        site = self._fleet.workers.get(fault.worker)
        has_struck = self.counts[fault.kind]
        patience = _WAIT_FOR_VICTIM_SECONDS if has_struck else _WAIT_FOR_FIRST_VICTIM_SECONDS
        match fault.kind:
            case Kind.KILL:
                await self._replicas.kill_leader()
            case Kind.PAUSE:
                await self._replicas.pause_leader()
            case Kind.SHORT_CUT | Kind.LONG_CUT:
                await self._break_link(site, site.link.cut, fault.seconds)
            case Kind.SHORT_HANG | Kind.LONG_HANG:
                await self._break_link(site, site.link.hang, fault.seconds)
            case Kind.RESTART:
                await self._restart(site, fault.seconds)
            case Kind.COMPACTION:
                await self._compact()
            case Kind.MANAGER_EVICTION:
                return await self._evict_on([self._fleet.manager], patience)
            case Kind.WORKER_EVICTION:
                return await self._evict_on(list(self._fleet.workers.values()), patience)
            case _:
                return await self._answer_with_errors(*_ERRORS[fault.kind], fault.seconds, patience)
        return 1

    async def _break_link(self, site, how, seconds):
        async with self._outage(site) as last_for:
            how()
            await last_for(seconds)
            await site.link.heal()

    async def _restart(self, site, seconds):
        async with self._outage(site) as last_for, self._history:
            await self._watcher.catch_up(site.cluster.name)
            await site.cluster.stop_server()
            await last_for(seconds)
            await site.cluster.start_server()
            await self._watcher.catch_up(site.cluster.name)

    @asynccontextmanager
    async def _outage(self, site):
        """Yields a sleep for the outage's length, and records a `Partition` if that is long."""
        overdue = None

        async def last_for(seconds):
            nonlocal overdue
            await anyio.sleep(min(seconds, WORKER_LOST_SECONDS))
            if seconds > WORKER_LOST_SECONDS:
                overdue = self._watcher.version
                await anyio.sleep(seconds - WORKER_LOST_SECONDS)

        usual = self._usual_watches[site] = max(self._usual_watches[site], site.link.open_watches)
        self._away.add(site)
        yield last_for
        self._note(f"is back: {site.cluster.name}")
        await _wait_until(lambda: site.link.open_watches >= usual, _RECONNECT_SECONDS)
        self._away.remove(site)
        if overdue:
            await anyio.sleep(_AFTERMATH_SECONDS)
            self.partitions.append(Partition(site.cluster.name, overdue, self._watcher.version))
            self._note(str(self.partitions[-1]))

    async def _compact(self):
        async with self._history:
            # A watcher that lagged by a moment would lose its place too.
            await self._fleet.sandbox.compact_etcd(meanwhile=self._watcher.catch_up)
        # Only a watch that has to resume feels it.
        self._fleet.manager.link.drop_watches()

    async def _evict_on(self, sites, patience):
        with anyio.move_on_after(patience):
            while True:
                site = self._dice.choice(sites)
                with suppress(KubeError):  # its server is down, or the Workload has moved on
                    if admitted := list(filter(_is_admitted, await site.list(WORKLOADS))):
                        victim = status.preempted(self._dice.choice(admitted), "Chaos")
                        await site.client.apply(
                            WORKLOADS,
                            status.as_applied(victim),
                            manager=status.FIELD_MANAGER,
                            subresource="status",
                        )
                        self._note(f"evicted {victim['metadata']['name']} on {site.cluster.name}")
                        return 1
                await anyio.sleep(0.2)
        return 0

    async def _answer_with_errors(self, on_manager, code, lands, seconds, patience):
        """Spares a worker that is away, since errors would lengthen its outage off the record."""
        struck = []
        is_over = False

        def strikes(site, request):
            if is_over or site in self._away or (lands and not request.is_write):
                return False
            if struck and self._dice.random() >= _ERROR_SHARE:
                return False
            struck.append(request)
            return True

        for site in [self._fleet.manager] if on_manager else self._fleet.workers.values():
            site.link.fail(code, matching=lambda r, site=site: strikes(site, r), lands=lands)
        await _wait_until(lambda: struck, patience)
        await anyio.sleep(seconds)
        is_over = True
        return sum(request.status == code for request in struck)

    def _note(self, text):
        time = f"{datetime.now(UTC):%H:%M:%S.%f}"[:-3]
        self.log.append(f"{self._watcher.version:>7} {time} {text}")


def _is_admitted(workload):
    is_ending = status.has(workload, "Evicted") or status.has(workload, "Finished")
    return status.has(workload, "Admitted") and not is_ending


async def _wait_until(holds, seconds):
    """Or gives up, quietly."""
    with suppress(AssertionError):
        await eventually(holds, timeout=seconds)
