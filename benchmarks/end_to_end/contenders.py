"""What dispatches in a trial, set up as it would be in production. Only one runs at a time."""

import base64
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from dispatcher.kube.resources import MUTATING_WEBHOOKS
from dispatcher.sandbox.host import LOOPBACK, SandboxError
from dispatcher.sandbox.programs import path_from_environment
from dispatcher.settings.configuration import API_VERSION, KIND
from tests.support import chart
from tests.support.dispatchers import Command


class Pids(NamedTuple):
    dispatcher: int | None
    kueue: int | None
    """The manager's, unless it is the stand-in."""


@dataclass(frozen=True)
class Ours:
    """`dispatcher run` with its webhook, in place of MultiKueue. `name` is the strategy."""

    name: str
    needs = ()

    @asynccontextmanager
    async def running(self, sandbox):
        # Stock starts afresh for its trial, so the Kueue beside us must be just as cold.
        kueue = await sandbox.restart_kueue() if sandbox.has_real_kueue else None
        manager, address = sandbox.manager, f"{LOOPBACK}:{sandbox.reserve_port()}"
        config = sandbox.folder / "dispatcher.yaml"
        config.write_bytes(orjson.dumps(self._configuration(address, sandbox.certificates)))
        files = "--config", config, "--kubeconfig", manager.kubeconfig_path
        webhook = await manager.client.create(
            MUTATING_WEBHOOKS, _registration(address, sandbox.certificates.ca)
        )
        async with Command.start("run", *files) as command:
            await command.says("Ready")
            yield Pids(command.process.pid, kueue and kueue.pid)
        await manager.client.delete(MUTATING_WEBHOOKS, webhook)

    def _configuration(self, address, certificates):
        return {
            "apiVersion": API_VERSION,
            "kind": KIND,
            "placement": {"strategy": self.name},
            "webhook": {"bindAddress": address, "certDir": str(certificates.certificate.parent)},
            # The sandbox's Kueue has these off too, but for its probe.
            "leaderElection": {"leaderElect": False},
            "health": {"healthProbeBindAddress": "0"},
            "metrics": {"bindAddress": "0"},
        }


@dataclass(frozen=True)
class Stock:
    """The manager's Kueue with its MultiKueue gate on. `variable` names the build."""

    name: str
    variable: str

    @property
    def needs(self):
        return "KUEUE_BIN", self.variable

    @asynccontextmanager
    async def running(self, sandbox):
        """It ends when the next trial restarts Kueue."""
        program = path_from_environment(self.variable)
        kueue = await sandbox.restart_kueue(multikueue=True, program=program)
        yield Pids(None, kueue.pid)


BEST_FIT, ALL_AT_ONCE = Ours("BestFit"), Ours("AllAtOnce")
UNTHROTTLED = Stock("Unthrottled", "KUEUE_UNTHROTTLED_BIN")
CONTENDERS = {each.name: each for each in (BEST_FIT, ALL_AT_ONCE, UNTHROTTLED)}


def choose(names):
    """Those named, or else all that the environment allows."""
    chosen = []
    for contender in (CONTENDERS[name] for name in dict.fromkeys(names or CONTENDERS)):
        unset = [each for each in contender.needs if not path_from_environment(each)]
        if unset and names:
            raise SandboxError(f"contender {contender.name} needs {' and '.join(unset)}")
        if not unset:
            chosen.append(contender)
    return chosen


def _registration(address, authority):
    """The chart's, but by URL."""
    registration = chart.the(chart.render(webhook=chart.NO_KEYS), MUTATING_WEBHOOKS.kind)
    for webhook in registration["webhooks"]:
        webhook["clientConfig"] = {
            "url": f"https://{address}/mutate",
            "caBundle": base64.b64encode(authority).decode(),
        }
    return registration
