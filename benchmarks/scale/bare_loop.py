"""The floor: the requests that the dispatcher makes for a Job, and nothing else.

It takes the workers in turn, remembers nothing of a job that has started, and handles no failure.
"""

import argparse
import asyncio
import gc
import ssl
from collections.abc import Callable
from contextlib import AsyncExitStack
from itertools import cycle
from pathlib import Path

import aiohttp
import orjson
import uvloop

from benchmarks.stub import usual_path
from benchmarks.stub.usual_path import ADMISSION, DISPATCHER, Json, holds

WORKLOADS = "/apis/kueue.x-k8s.io/v1beta2", "workloads"
JOBS = "/apis/batch/v1", "jobs"
EVENTS = "/apis/events.k8s.io/v1", "events"
OURS = ",".join(map("=".join, usual_path.ORIGIN.items()))

Kind = tuple[str, str]


class Server:
    def __init__(self, name: str, address: str, session: aiohttp.ClientSession) -> None:
        self.name = name
        self._root = f"{address}/{name}"
        self._session = session

    async def watch(self, kind: Kind, labels: str, on_object: Callable[[Json], None]) -> None:
        url = f"{self._root}{'/'.join(kind)}?labelSelector={labels}"
        async with self._session.get(url) as response:
            version = orjson.loads(await response.read())["metadata"]["resourceVersion"]
        async with self._session.get(f"{url}&watch=true&resourceVersion={version}") as response:
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    on_object(orjson.loads(line)["object"])

    async def create(self, kind: Kind, obj: Json) -> Json:
        return await self._send("POST", self._url(kind, obj), obj, "json")

    async def apply(self, manager: str, obj: Json) -> Json:
        url = f"{self._status_url(WORKLOADS, obj)}?fieldManager={manager}&force=true"
        return await self._send("PATCH", url, obj, "apply-patch+yaml")

    async def patch_status(self, job: Json, operations: list[Json]) -> Json:
        return await self._send("PATCH", self._status_url(JOBS, job), operations, "json-patch+json")

    def _url(self, kind: Kind, obj: Json) -> str:
        return f"{self._root}{kind[0]}/namespaces/{obj['metadata']['namespace']}/{kind[1]}"

    def _status_url(self, kind: Kind, obj: Json) -> str:
        return f"{self._url(kind, obj)}/{obj['metadata']['name']}/status"

    async def _send(self, method: str, url: str, body: object, form: str) -> Json:
        headers, data = {"Content-Type": f"application/{form}"}, orjson.dumps(body)
        async with self._session.request(method, url, data=data, headers=headers) as response:
            answer: Json = orjson.loads(await response.read())
            return answer


class Awaited:
    """Objects of one kind that are expected to reach a state."""

    def __init__(self, has_arrived: Callable[[Json], object]) -> None:
        self._has_arrived = has_arrived
        self._futures: dict[str, asyncio.Future[Json]] = {}

    def expect(self, name: str) -> asyncio.Future[Json]:
        self._futures[name] = future = asyncio.get_running_loop().create_future()
        return future

    def note(self, obj: Json) -> None:
        name = obj["metadata"]["name"]
        if name in self._futures and self._has_arrived(obj):
            self._futures.pop(name).set_result(obj)


class BareLoop:
    def __init__(self, manager: Server, workers: list[Server], events_a_second: float) -> None:
        self._manager = manager
        self._workers = workers
        self._rotation = cycle(workers)
        self._events_a_second = events_a_second
        self._events: asyncio.Queue[Json] = asyncio.Queue()
        self._suspended: dict[str, Json] = {}
        self._submitted = Awaited(bool)
        self._admitted = Awaited(lambda mirror: holds(mirror, "Admitted"))
        self._active = Awaited(lambda copy: copy["status"].get("active"))
        self._resumed = Awaited(lambda job: not job["spec"]["suspend"])

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            start = self._tasks.create_task
            start(self._manager.watch(WORKLOADS, "", self._on_workload))
            start(self._manager.watch(JOBS, "", self._on_job))
            for worker in self._workers:
                start(worker.watch(WORKLOADS, OURS, self._admitted.note))
                start(worker.watch(JOBS, OURS, self._active.note))
            await self._write_events()

    def _on_job(self, job: Json) -> None:
        if job["spec"]["suspend"]:
            self._suspended[job["metadata"]["name"]] = job
        self._submitted.note(job)
        self._resumed.note(job)

    def _on_workload(self, workload: Json) -> None:
        status = workload.get("status", {})
        if "admission" in status and not status["admissionChecks"][0]["message"]:
            self._tasks.create_task(self._dispatch(workload, next(self._rotation)))

    async def _dispatch(self, workload: Json, worker: Server) -> None:
        manager, name = self._manager, workload["metadata"]["ownerReferences"][0]["name"]
        workload = await manager.apply(ADMISSION, usual_path.nomination(workload, worker.name))
        admitted = self._admitted.expect(workload["metadata"]["name"])
        await worker.create(WORKLOADS, usual_path.mirror(workload, worker.name))
        await admitted
        workload = await manager.apply(DISPATCHER, usual_path.claim(workload, worker.name))
        if name not in self._suspended:
            await self._submitted.expect(name)
        job = self._suspended.pop(name)
        active, resumed = self._active.expect(name), self._resumed.expect(name)
        await worker.create(JOBS, usual_path.copy(job, workload, worker.name))
        workload = await manager.apply(ADMISSION, usual_path.commit(workload, worker.name))
        for event in usual_path.events(job, workload):
            self._events.put_nowait(event)
        job, copy = await resumed, await active
        await manager.patch_status(job, usual_path.status_copy(job, copy))

    async def _write_events(self) -> None:
        """At the dispatcher's pace, so that neither writes more of them."""
        while True:
            await self._manager.create(EVENTS, await self._events.get())
            await asyncio.sleep(1 / self._events_a_second)


async def serve(options: argparse.Namespace) -> None:
    tls = ssl.create_default_context(cafile=options.ca)
    async with AsyncExitStack() as stack:
        servers = []
        for name in options.clusters:  # a session each, since real clusters share no connections
            session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=tls),
                headers={"Authorization": f"Bearer {options.token}"},
                timeout=aiohttp.ClientTimeout(),
                raise_for_status=True,
            )
            servers.append(Server(name, options.address, await stack.enter_async_context(session)))
        await BareLoop(servers[0], servers[1:], options.events_a_second).run()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clusters", nargs="+", help="the manager, and then the workers")
    parser.add_argument("--address", required=True)
    parser.add_argument("--token", required=True)
    parser.add_argument("--ca", type=Path, required=True)
    parser.add_argument("--events-a-second", type=float, required=True)
    gc.disable()  # the dispatcher collects seldom, so the floor must not pay for Python's default
    uvloop.run(serve(parser.parse_args()))


if __name__ == "__main__":
    main()
