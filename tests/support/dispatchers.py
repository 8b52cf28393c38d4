"""Dispatchers for a test's fleet: in the test's own process, or in one of theirs."""

import subprocess
import sys
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

import anyio
import orjson

from dispatcher import (
    Dispatcher,
    with_config,
    with_controller_name,
    with_health_probe_address,
    with_kubeconfig,
    with_leader_election,
    with_metrics_address,
    with_namespace,
)
from dispatcher.app import controllers
from dispatcher.settings.configuration import API_VERSION, KIND
from tests.support.roles import grant
from tests.support.waiting import eventually

COMMAND = Path(sys.executable).with_name("dispatcher")


def kubeconfig_file(fleet, kubeconfig=None):
    """By default, the administrator's way to the manager through its link."""
    return write_file(fleet, kubeconfig or fleet.manager.link.kubeconfig)


def write_file(fleet, text):
    folder = fleet.sandbox.folder / fleet.name
    folder.mkdir(exist_ok=True)
    path = folder / f"{len(list(folder.iterdir()))}.yaml"
    path.write_text(text)
    return path


def config_file(fleet, **settings):
    document = {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "namespace": fleet.secrets_namespace,
        "controllerName": fleet.layout.controller_name,
        "health": {"healthProbeBindAddress": "0"},
        "metrics": {"bindAddress": "0"},
        **settings,
    }
    return write_file(fleet, orjson.dumps(document).decode())


@asynccontextmanager
async def dispatching(fleet, *options, plurals=None, still_granted=()):
    """A dispatcher that is ready, and runs until the block ends, under the roles for its options.

    `plurals` is for adapters that name none, if the manager does not serve their kinds yet.
    `still_granted` are options that are off, but whose permissions it has.
    """
    options = (
        with_namespace(fleet.secrets_namespace),
        with_controller_name(fleet.layout.controller_name),
        with_health_probe_address("0"),
        with_metrics_address("0"),
        with_leader_election(False),
        *options,
    )
    manager = kubeconfig_file(fleet, await grant(fleet, *options, *still_granted, plurals=plurals))
    dispatcher = Dispatcher(with_kubeconfig(manager), *options)
    async with anyio.create_task_group() as tasks:
        with _waiting_for_workers(fleet):
            await tasks.start(dispatcher.run)
        yield dispatcher
        tasks.cancel_scope.cancel()


def _waiting_for_workers(fleet):
    """A busy machine may need over 2 s to connect, and a job would go to the first to answer."""
    if any(site.link.is_hung for site in fleet.sites):
        return nullcontext()
    return patch.object(controllers, "WAIT_FOR_WORKERS_SECONDS", 8)


class Command:
    """A run of the `dispatcher` command. `output` has all that it has printed so far."""

    def __init__(self, process):
        self.process = process
        self.output = ""
        self._has_closed = anyio.Event()

    @classmethod
    @asynccontextmanager
    async def start(cls, *arguments, program=COMMAND, **options):
        process = await anyio.open_process(
            [program, *arguments], stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT, **options
        )
        command = cls(process)
        async with process, anyio.create_task_group() as tasks:
            tasks.start_soon(command._read)
            try:
                yield command
            finally:
                if process.returncode is None:
                    process.kill()

    async def says(self, text, timeout=30):
        __tracebackhide__ = True
        await eventually(lambda: self.output, lambda output: text in output, timeout=timeout)

    def logged(self, words):
        """The first log entry that has those words."""
        return next(orjson.loads(line) for line in self.output.splitlines() if words in line)

    async def exit_status(self):
        """Waits for its end, and for the last of its output."""
        await self._has_closed.wait()
        return await self.process.wait()

    async def _read(self):
        async for chunk in self.process.stdout:
            self.output += chunk.decode(errors="replace")
        self._has_closed.set()


@asynccontextmanager
async def run_command(fleet, *arguments, kubeconfig=None, env=None, **settings):
    """`dispatcher run` for the fleet, under the roles for `settings`, which are in its file."""
    config = config_file(fleet, **settings)
    granted = await grant(fleet, with_config(config))
    files = "--config", config, "--kubeconfig", kubeconfig_file(fleet, kubeconfig or granted)
    async with Command.start("run", *files, *arguments, env=env) as command:
        yield command
