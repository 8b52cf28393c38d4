"""Two `dispatcher run` processes that share a Lease, and are started again when they end."""

import signal
from contextlib import asynccontextmanager

import anyio

from dispatcher.kube.client import Scope
from dispatcher.kube.resources import LEASES
from tests.chaos.script import GC_SECONDS, LEASE_SECONDS, WORKER_LOST_SECONDS
from tests.support.dispatchers import run_command
from tests.support.waiting import eventually

_COUNT = 2
_SETTINGS = {
    "workerLostTimeout": f"{WORKER_LOST_SECONDS}s",
    "gcInterval": f"{GC_SECONDS}s",
    "metrics": {"bindAddress": "0"},
    "leaderElection": {
        "leaseDuration": f"{LEASE_SECONDS}s",
        "renewDeadline": f"{LEASE_SECONDS - 1}s",
        "retryPeriod": "500ms",
    },
}


class Replicas:
    def __init__(self, fleet):
        self.commands = []
        """Every process so far, oldest first."""
        self.crashes = []
        self._fleet = fleet
        self._killed = set()

    @asynccontextmanager
    async def running(self):
        async with anyio.create_task_group() as tasks:
            for _ in range(_COUNT):
                tasks.start_soon(self._keep_one_running)
            await self._leader()
            yield
            tasks.cancel_scope.cancel()

    async def kill_leader(self):
        leader = await self._leader()
        self._killed.add(leader)
        leader.process.kill()

    async def pause_leader(self):
        """It wakes to find that the other replica has been at work."""
        leader = await self._leader()
        leader.process.send_signal(signal.SIGSTOP)
        await eventually(self._holder, lambda holder: holder not in (None, leader))
        await anyio.sleep(0.5)
        leader.process.send_signal(signal.SIGCONT)

    async def _keep_one_running(self):
        while True:
            async with run_command(self._fleet, "--log-format=json", **_SETTINGS) as command:
                self.commands.append(command)
                number = len(self.commands)
                status = await command.exit_status()
            if command not in self._killed:
                self.crashes.append(f"dispatcher {number} exited with status {status}")
                await anyio.sleep(1)

    def _ready(self):
        return [
            each
            for each in self.commands
            if each not in self._killed
            and each.process.returncode is None
            and '"event": "Ready"' in each.output
        ]

    async def _leader(self):
        """Waits until there is one, and a standby for it."""
        await eventually(self._ready, lambda ready: len(ready) == _COUNT, timeout=60)
        return await eventually(self._holder)

    async def _holder(self):
        scope = Scope(self._fleet.secrets_namespace)
        for lease in (await self._fleet.manager.client.list(LEASES, scope)).items:
            signature = f'"identity": "{lease["spec"].get("holderIdentity")}"'
            return next((each for each in self._ready() if signature in each.output), None)
        return None
