"""Does what the script says, and counts the faults that really struck."""

import random
from collections import Counter
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from functools import partial

import anyio

from dispatcher.kube.errors import KubeError
from dispatcher.kube.flowcontrol import all_of
from dispatcher.kueue.api import WORKLOADS
from dispatcher.sandbox.kueue_standin import status
from tests.chaos.history import Partition, sighting_of
from tests.chaos.script import WORKER_LOST_SECONDS, Kind
from tests.chaos.second_manager import SecondManager
from tests.support.roles import set_secret
from tests.support.waiting import eventually

_STRUCK_SHARE = 0.3
_ERRORS = {  # on the manager's link?, status, does the write land?
    Kind.MANAGER_429: (True, 429, False),
    Kind.MANAGER_500: (True, 500, False),
    Kind.MANAGER_500_LANDED: (True, 500, True),
    Kind.WORKER_429: (False, 429, False),
    Kind.WORKER_500: (False, 500, False),
    Kind.WORKER_500_LANDED: (False, 500, True),
}
_NEED_A_JOB = {*_ERRORS, Kind.MANAGER_EVICTION, Kind.WORKER_EVICTION, Kind.LATE_CREATE}
_WAIT_FOR_VICTIM_SECONDS = 8
_LATE_SECONDS = (1, 6)
_RECONNECT_SECONDS = 12  # the dispatcher's longest pause between tries, and a little more
_AFTERMATH_SECONDS = 6  # for a dispatch that was under way by then, even with a change of leader


class Faults:
    def __init__(self, fleet, replicas, watcher, seed):
        self.counts = Counter()
        self.partitions = []
        self.evictions = []
        """A `Sighting` of each Workload that was evicted on purpose."""
        self.second_manager = SecondManager(fleet)
        self.log = []
        self._fleet = fleet
        self._replicas = replicas
        self._watcher = watcher
        self._dice = random.Random(seed)
        self._away = set()
        self._usual_watches = {}
        # A compaction during a restart would take from the watcher the version to resume from.
        self._history = anyio.Lock()

    @property
    def never_struck(self):
        """The kinds that need a job, and have yet to find one."""
        return [kind for kind in Kind if kind in _NEED_A_JOB and not self.counts[kind]]

    async def run(self, lane):
        for fault in lane:
            await anyio.sleep(fault.after)
            self._note(f"begins: {fault.kind} {fault.worker or ''}")
            count = await self._inject(fault)
            self.counts[fault.kind] += count
            self._note(f"is over: {fault.kind} {fault.worker or ''}")

    async def _inject(self, fault):
        """Returns how many times it struck."""
        workers, seconds = self._fleet.workers, fault.seconds
        site, other = workers.get(fault.worker), workers.get(fault.other)
        actions = {
            Kind.KILL: self._replicas.kill_leader,
            Kind.PAUSE: self._replicas.pause_leader,
            Kind.SHORT_CUT: lambda: self._break_link(site, site.link.cut, seconds),
            Kind.LONG_CUT: lambda: self._break_link(site, site.link.cut, seconds),
            Kind.SHORT_HANG: lambda: self._break_link(site, site.link.hang, seconds),
            Kind.LONG_HANG: lambda: self._break_link(site, site.link.hang, seconds),
            Kind.RESTART: lambda: self._restart(site, seconds),
            Kind.COMPACTION: self._compact,
            Kind.MANAGER_EVICTION: lambda: self._evict_on([self._fleet.manager]),
            Kind.WORKER_EVICTION: lambda: self._evict_on(list(workers.values())),
            Kind.UNAUTHORIZED: lambda: self._refuse_token(site, seconds),
            Kind.SWAP: lambda: self._swap_kubeconfig(site, other, seconds),
            Kind.ALL_CUT: lambda: self._cut_all(seconds),
            Kind.SECOND_MANAGER: lambda: self.second_manager.share(
                site.cluster, other.cluster, seconds
            ),
            Kind.LATE_CREATE: lambda: self._land_creates_late(seconds),
            **{k: partial(self._answer_with_errors, *how, seconds) for k, how in _ERRORS.items()},
        }
        count = await actions[fault.kind]()
        return count if fault.kind in _NEED_A_JOB else 1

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

    async def _refuse_token(self, site, seconds):
        async with self._out_of_sight(site):
            site.link.fail(401)
            site.link.drop_watches()
            await anyio.sleep(seconds)
            await site.link.heal()

    async def _swap_kubeconfig(self, site, other, seconds):
        async with self._out_of_sight(site):
            await set_secret(self._fleet, site, other.access.kubeconfig)
            await anyio.sleep(seconds)
            await set_secret(self._fleet, site, site.access.kubeconfig)

    async def _cut_all(self, seconds):
        async def cut(site):
            async with self._out_of_sight(site):
                site.link.cut()
                await anyio.sleep(seconds)
                await site.link.heal()

        await all_of(map(cut, self._fleet.workers.values()))

    @asynccontextmanager
    async def _out_of_sight(self, site):
        """Ends once the dispatcher watches the worker again. It excuses nothing."""
        usual = self._usual_watches.setdefault(site, site.link.open_watches)
        self._away.add(site)
        yield
        self._note(f"is back: {site.cluster.name}")
        await _wait_until(lambda: site.link.open_watches >= usual, _RECONNECT_SECONDS)
        self._away.remove(site)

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

        async with self._out_of_sight(site):
            yield last_for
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

    async def _evict_on(self, sites):
        with anyio.move_on_after(_WAIT_FOR_VICTIM_SECONDS):
            while True:
                site = self._dice.choice(sites)
                with suppress(KubeError):  # its server is down, or the Workload has moved on
                    if admitted := list(filter(_is_admitted, await site.list(WORKLOADS))):
                        victim = status.preempted(self._dice.choice(admitted), "Chaos")
                        evicted = await site.client.apply(
                            WORKLOADS,
                            status.as_applied(victim),
                            manager=status.FIELD_MANAGER,
                            subresource="status",
                        )
                        self.evictions.append(sighting_of(evicted, site.cluster.name))
                        self._note(f"evicted {victim['metadata']['name']} on {site.cluster.name}")
                        return 1
                await anyio.sleep(0.2)
        return 0

    async def _answer_with_errors(self, on_manager, code, lands, seconds):
        def fail(site, strikes):
            site.link.fail(
                code, matching=lambda r: (r.is_write or not lands) and strikes(r), lands=lands
            )

        sites = [self._fleet.manager] if on_manager else self._fleet.workers.values()
        struck = await self._strike_requests(sites, fail, seconds)
        return sum(request.status == code for request in struck)

    async def _land_creates_late(self, seconds):
        def delay(site, strikes):
            late = self._dice.uniform(*_LATE_SECONDS)
            site.link.land_late(late, matching=lambda r: r.method == "POST" and strikes(r))

        return len(await self._strike_requests(self._fleet.workers.values(), delay, seconds))

    async def _strike_requests(self, sites, arm, seconds):
        """Strikes a first request, and then a share of them for `seconds`. Returns those struck.

        It spares a worker that is away, whose outage would grow off the record.
        """
        struck = []
        is_over = False

        def strikes(site, request):
            if is_over or site in self._away or (struck and self._dice.random() >= _STRUCK_SHARE):
                return False
            struck.append(request)
            return True

        for site in sites:
            arm(site, partial(strikes, site))
        await _wait_until(lambda: struck, _WAIT_FOR_VICTIM_SECONDS)
        await anyio.sleep(seconds)
        is_over = True
        return struck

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
