"""A stub, the dispatcher or the bare loop in front of it, and the waits between them."""

import resource
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import aiohttp
import anyio
import orjson
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from benchmarks.scale.program import Failure, Program
from benchmarks.scale.traffic import Tallied, summary, total
from benchmarks.stub import manager
from benchmarks.stub.world import access_to, worker_names
from dispatcher.controllers.monitoring.events import WRITES_PER_SECOND
from dispatcher.kube.resources import Json
from dispatcher.sandbox.credentials import Certificates
from dispatcher.sandbox.host import LOOPBACK, Host
from dispatcher.settings.configuration import API_VERSION, KIND

_POLL_SECONDS = 0.05
_SCRAPED = ("dispatcher_leader", "dispatcher_queue_", "dispatcher_plugin_duration_seconds_count")


class Rig:
    def __init__(
        self, host: Host, session: aiohttp.ClientSession, workers: int, patience: float
    ) -> None:
        self.workers = workers
        self._patience = patience
        self.host = host
        self._session = session
        self._certificates = Certificates.issue(host)
        self._ca = host.write("ca.crt", self._certificates.ca)
        self._port = host.reserve_port()
        self._address = f"https://{LOOPBACK}:{self._port}"
        self._access = access_to(manager.NAME, self._address, self._certificates.ca)
        self._metrics_address = ""
        self._programs: list[Program] = []

    @classmethod
    @asynccontextmanager
    async def start(cls, workers: int, slots: int, patience: float = 600) -> AsyncIterator[Self]:
        """Each worker has room for `slots` jobs. No wait lasts over `patience` seconds."""
        if sys.platform != "linux":
            raise Failure("it reads CPU and memory from /proc, and so needs Linux")
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # each watch is one
        with Host() as host:
            timeout = aiohttp.ClientTimeout(patience)
            async with aiohttp.ClientSession(timeout=timeout) as session:
                rig = cls(host, session, workers, patience)
                await rig._start_stub(slots)
                yield rig

    def start_dispatcher(self, **more_settings: object) -> Program:
        """By default, only its listeners differ from the defaults: they are on loopback."""
        probes, self._metrics_address = (f"{LOOPBACK}:{self.host.reserve_port()}" for _ in "12")
        settings = {
            "apiVersion": API_VERSION,
            "kind": KIND,
            "health": {"healthProbeBindAddress": probes},
            "metrics": {"bindAddress": self._metrics_address},
            **more_settings,
        }
        return self._spawn(
            "dispatcher",
            *(Path(sys.executable).with_name("dispatcher"), "run"),
            *("--config", self.host.write("config.yaml", orjson.dumps(settings))),
            *("--kubeconfig", self.host.write("kubeconfig.yaml", self._access.kubeconfig)),
        )

    async def start_bare_loop(self) -> Program:
        program = self._spawn(
            "bare-loop",
            # As a script, so that it loads nothing of this package or of the dispatcher.
            *(sys.executable, Path(__file__).with_name("bare_loop.py")),
            *(manager.NAME, *worker_names(self.workers)),
            *("--address", self._address, "--ca", self._ca, "--token", self._access.token),
            *("--events-a-second", WRITES_PER_SECOND),
        )
        await self.until(watched_clusters=self.workers + 1)
        return program

    async def control(self, method: str, **arguments: object) -> Any:
        """Calls a method of the stub's `Control`."""
        url, tls = f"{self._address}/control/{method}", self._certificates.for_clients
        with self._asking("the stub"):
            async with self._session.post(url, json=arguments, ssl=tls) as response:
                answer = orjson.loads(await response.read())
        if not response.ok:
            raise Failure(f"in the stub, {answer['message']}")
        return answer

    async def progress(self) -> Json:
        progress: Json = await self.control("progress")
        if progress["faults"]:
            raise Failure(f"the stub saw a fault: {progress['faults'][0]}")
        return progress

    async def requests(self) -> list[Tallied]:
        return [Tallied(*each) for each in await self.control("requests")]

    async def cycles(self) -> int:
        """How often the dispatcher has ranked the workers, which runs each filter once."""
        counts = (
            s.value for s in await self._scrape() if s.labels.get("extension_point") == "filter"
        )
        if (cycles := max(counts, default=None)) is None:
            raise Failure("the dispatcher's metrics do not count the calls of filters")
        return int(cycles)

    async def until(self, **wanted: int) -> Json:
        """The stub's progress, once it shows those counts."""

        async def is_reached() -> bool:
            return wanted.items() <= (await self.progress()).items()

        await self.wait_for(f"progress {wanted}", is_reached)
        return await self.progress()

    async def until_calm(self, seconds: float) -> None:
        """Until the dispatcher leads, has empty queues, and has done only upkeep for that long."""

        async def work() -> int:
            await self.progress()
            return total(each for each in await self.requests() if each.is_work)

        async def is_calm() -> bool:
            before = await work()
            await anyio.sleep(seconds)
            # A scrape is dear with many Workloads, so it comes last.
            return before == await work() and await self._is_idle() and before == await work()

        await self.until(watched_clusters=self.workers + 1)
        await self.wait_for("the dispatcher to come to rest", is_calm)

    async def wait_for(self, what: str, is_there: Callable[[], Awaitable[bool]]) -> None:
        deadline = time.monotonic() + self._patience
        while not await is_there():
            self.host.check()
            if time.monotonic() > deadline:
                seen = await self.progress(), summary(await self.requests())
                newest = self._programs[-1].process
                raise newest.failure(f"kept us waiting {self._patience} s for {what}; saw {seen}")
            await anyio.sleep(_POLL_SECONDS)

    async def _start_stub(self, slots: int) -> None:
        async def answers() -> bool:
            with suppress(Failure):
                return bool(await self.progress())
            return False

        certificates = self._certificates
        self.stub = self._spawn(
            "stub",
            *(sys.executable, "-m", "benchmarks.stub"),
            *("--port", self._port, "--workers", self.workers, "--slots", slots, "--ca", self._ca),
            *("--certificate", certificates.certificate, "--key", certificates.key),
        )
        await self.wait_for("the stub to answer", answers)

    def _spawn(self, name: str, *command: object) -> Program:
        self._programs.append(Program(self.host, name, *command))
        return self._programs[-1]

    async def _is_idle(self) -> bool:
        samples = await self._scrape()
        leads = any(each.value for each in samples if each.name == "dispatcher_leader")
        return leads and not any(s.value for s in samples if s.name.startswith("dispatcher_queue_"))

    async def _scrape(self) -> list[Sample]:
        url = f"http://{self._metrics_address}/metrics"
        with self._asking("the dispatcher's metrics endpoint"):
            async with self._session.get(url, raise_for_status=True) as response:
                lines = (await response.text()).splitlines(keepends=True)
        text = "".join(line for line in lines if line.startswith(_SCRAPED))
        return [s for family in text_string_to_metric_families(text) for s in family.samples]

    @contextmanager
    def _asking(self, whom: str) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, TimeoutError) as error:
            self.host.check()
            raise Failure(f"{whom} did not answer: {error!r}") from None
