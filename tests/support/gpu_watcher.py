"""Counts GPU seconds from the workers' own Workloads. It uses none of the dispatcher's code."""

import json
import time
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime

import aiohttp
import anyio

GPU = "nvidia.com/gpu"


@dataclass
class _Admission:
    namespace: str
    gpus: int
    start: float
    end: float | None = None
    has_job: bool = False


class GpuWatcher:
    def __init__(self):
        self._admissions = []
        self._current = {}

    @classmethod
    @asynccontextmanager
    async def start(cls, accesses, tls):
        watcher, connector = cls(), aiohttp.TCPConnector(ssl=tls)
        session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        async with session, anyio.create_task_group() as tasks:
            for access in accesses:
                url = f"{access.server}/apis/kueue.x-k8s.io/v1beta2/workloads?watch=true"
                headers = {"Authorization": f"Bearer {access.token}"}
                response = await session.get(url, headers=headers, raise_for_status=True)
                tasks.start_soon(watcher._follow, response)
            yield watcher
            tasks.cancel_scope.cancel()

    def seconds(self):
        """By namespace, so far. A Workload that never got its Job used nothing."""
        total = Counter()
        for each in self._admissions:
            if each.has_job:
                total[each.namespace] += each.gpus * ((each.end or time.time()) - each.start)
        return total

    def gpus_in_use(self):
        total = Counter()
        for each in self._admissions:
            if each.has_job and not each.end:
                total[each.namespace] += each.gpus
        return total

    async def _follow(self, response):
        async for line in response.content:
            event = json.loads(line)
            self._note(event["object"], is_gone=event["type"] == "DELETED")
        raise AssertionError("the watch has ended")

    def _note(self, workload, *, is_gone):
        metadata, status = workload["metadata"], workload.get("status", {})
        holding = {c["type"]: c for c in status.get("conditions", ()) if c["status"] == "True"}
        admission = self._current.get(metadata["uid"])
        if not admission and "Admitted" in holding and not ("Finished" in holding or is_gone):
            assignments = status["admission"]["podSetAssignments"]
            gpus = sum(_count(each["resourceUsage"].get(GPU, "0")) for each in assignments)
            admission = _Admission(metadata["namespace"], gpus, _time_of(holding["Admitted"]))
            self._current[metadata["uid"]] = admission
            self._admissions.append(admission)
        if admission:
            admission.has_job |= bool(metadata.get("ownerReferences"))
            if "Finished" in holding:
                admission.end = _time_of(holding["Finished"])
            elif is_gone or "Admitted" not in holding:
                admission.end = time.time()
            if admission.end:
                del self._current[metadata["uid"]]


def _count(quantity):
    return int(str(quantity).replace("k", "000"))


def _time_of(condition):
    """Now, unless the condition shows that this process was slow to hear."""
    second = datetime.fromisoformat(condition["lastTransitionTime"]).timestamp()
    return min(time.time(), second + 1)
