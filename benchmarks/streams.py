"""What followed logs cost a dispatcher that starts jobs as fast as it can, against the API stub.

Run it with `python -m benchmarks.streams`. Each run has a stub and a dispatcher of its own, with
`remotePods` on and a job for each log. The loads take turns, and each figure is a median.

- `none`: nobody reads a log.
- `followed`: each log is followed, and has ten lines a second. One more has no limit to its rate,
  and a reader that reads nothing.
- `firehose`: the same, and a second log of no limit is read as fast as it comes.
"""

import argparse
import asyncio
import ssl
import sys
import time
from collections import Counter
from statistics import median

import aiohttp
import anyio

from benchmarks.report.flags import count
from benchmarks.report.results import Report, Row, Table, at_least, under
from benchmarks.report.tables import render
from benchmarks.scale.program import Failure, Program
from benchmarks.scale.rig import Rig
from benchmarks.scale.scenarios import Sizes, run_jobs
from benchmarks.stub.logs import LINE, LINES_A_SECOND
from benchmarks.stub.objects import NAMESPACE, job_key
from dispatcher.kube.resources import Json
from dispatcher.sandbox.credentials import ClientAuthority
from dispatcher.sandbox.host import LOOPBACK

LOADS = "none", "followed", "firehose"
_COLUMNS = {
    "jobs_a_second": "Jobs a second",
    "cpu_ms": "CPU ms a job",
    "idle_cpu": "CPU % without jobs",
    "peak_mb": "Peak MB",
    "lines_a_second": "Lines a second",
    "firehose_lines_a_second": "Firehose lines a second",
    "stalled_mb": "MB sent to the stalled log",
}


class Readers:
    """They call the endpoint as the manager's API server does."""

    def __init__(self, rig: Rig, session: aiohttp.ClientSession) -> None:
        authority, self._address = ClientAuthority(), f"{LOOPBACK}:{rig.host.reserve_port()}"
        trusted = rig.host.write("callers.crt", authority.certificate)
        self.settings = {
            "enabled": True,
            "bindAddress": self._address,
            "clientCaFile": str(trusted),
        }
        self.received: Counter[str] = Counter()
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.check_hostname, self._tls.verify_mode = False, ssl.CERT_NONE
        self._tls.load_cert_chain(rig.host.write("caller.pem", authority.issue("apiserver")))
        self._session = session

    async def open(self, pod: str, container: str) -> aiohttp.ClientResponse:
        url = f"https://{self._address}/containerLogs/{NAMESPACE}/{pod}/{container}?follow=true"
        response = await self._session.get(url, ssl=self._tls)
        if not response.ok:
            raise Failure(f"a log was refused: {await response.text()}")
        return response

    async def read(self, response: aiohttp.ClientResponse, container: str) -> None:
        async for chunk in response.content.iter_any():
            self.received[container] += len(chunk)
        raise Failure("a followed log ended")


async def run(load: str, logs: int, sizes: Sizes) -> Json:
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
    async with (
        aiohttp.ClientSession(connector=connector, timeout=timeout) as session,
        Rig.start(sizes.workers, 2 * sizes.jobs + logs, patience=120) as rig,
        anyio.create_task_group() as tasks,
    ):
        await rig.control("seed", state="running", count=logs)
        readers = Readers(rig, session)
        dispatcher = rig.start_dispatcher(remotePods=readers.settings)
        await _until_shown(rig, logs)
        await rig.until_calm(sizes.calm_seconds)
        pods = [job_key(serial).name for serial in range(logs)]
        wanted = [] if load == "none" else [*((pod, "main") for pod in pods), (pods[0], "stalled")]
        wanted += [(pods[0], "firehose")] if load == "firehose" else []
        responses = await asyncio.gather(*(readers.open(*each) for each in wanted))
        for response, (_, container) in zip(responses, wanted, strict=True):
            if container != "stalled":
                tasks.start_soon(readers.read, response, container)
        idle_cpu = await _cpu_share(dispatcher, 2 * sizes.calm_seconds)
        began, before = time.monotonic(), readers.received.copy()
        figures = await run_jobs(rig, dispatcher, sizes, load)
        received, seconds = readers.received - before, time.monotonic() - began
        figures |= {
            "idle_cpu": idle_cpu,
            "peak_mb": dispatcher.peak_resident_bytes / 1e6,
            "lines_a_second": received["main"] / len(LINE) / seconds,
            "firehose_lines_a_second": received["firehose"] / len(LINE) / seconds,
            "stalled_mb": (await rig.control("log_bytes")).get("stalled", 0) / 1e6,
        }
        tasks.cancel_scope.cancel()
    return figures


async def _until_shown(rig: Rig, pods: int) -> None:
    async def are_shown() -> bool:
        return bool(await rig.control("running_stand_ins") == pods)

    await rig.wait_for(f"{pods} stand-in Pods", are_shown)


async def _cpu_share(program: Program, seconds: float) -> float:
    """In percent of a core, once logs that have just been opened have caught up."""
    await anyio.sleep(seconds / 2)
    before = program.cpu_seconds
    await anyio.sleep(seconds)
    return 100 * (program.cpu_seconds - before) / seconds


def report(runs: dict[str, list[Json]], logs: int) -> Report:
    def typical(load: str, figure: str) -> float:
        return float(median(each[figure] for each in runs[load]))

    rows = []
    for load in [each for each in runs if each != "none"]:
        slower = 100 * (1 - typical(load, "jobs_a_second") / typical("none", "jobs_a_second"))
        more_memory = typical(load, "peak_mb") - typical("none", "peak_mb")
        delivered = 100 * typical(load, "lines_a_second") / (logs * LINES_A_SECOND)
        rows += [
            Row(f"{load}: dispatch is slower by", slower, under(20), "%"),
            Row(f"{load}: more memory", more_memory, under(64), "MB"),
            Row(f"{load}: of the steady lines, delivered", delivered, at_least(90), "%"),
        ]
    lines = [[load, *(typical(load, figure) for figure in _COLUMNS)] for load in runs]
    return Report(rows, [Table(f"{logs} logs", ["Load", *_COLUMNS.values()], lines)])


def main() -> None:
    summary = __doc__.splitlines()[0]
    parser = argparse.ArgumentParser("python -m benchmarks.streams", description=summary)
    for name, default in ("logs", 200), ("jobs", 500), ("rounds", 3):
        described = f"default: {default}"
        parser.add_argument(f"--{name}", type=count, default=default, metavar="N", help=described)
    options = parser.parse_args()
    runs: dict[str, list[Json]] = {load: [] for load in LOADS}
    for load in LOADS * options.rounds:
        arguments = load, options.logs, Sizes(jobs=options.jobs)
        runs[load].append(anyio.run(run, *arguments, backend_options={"use_uvloop": True}))
    result = report(runs, options.logs)
    print(render([("API stub", result)]))
    sys.exit(any(row.verdict != "met" for row in result.rows))


if __name__ == "__main__":
    main()
