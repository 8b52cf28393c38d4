"""A real Prometheus on loopback, from Debian's package prometheus."""

import json
import shutil
import time
from contextlib import asynccontextmanager

import aiohttp
import pytest

from tests.support.dispatchers import Command

SCRAPE_INTERVAL = "250ms"
JOB = "dispatcher"


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


class Prometheus:
    def __init__(self, address):
        self._address = address
        self._started_at = time.time()

    @classmethod
    @asynccontextmanager
    async def start(cls, folder, port, targets):
        """It gives each target the label `namespace`, as the Prometheus Operator does."""
        labelled = {"targets": targets, "labels": {"namespace": "kueue-system"}}
        scraping = {"job_name": JOB, "static_configs": [labelled]}
        settings = {"global": {"scrape_interval": SCRAPE_INTERVAL}, "scrape_configs": [scraping]}
        (config := folder / "prometheus.json").write_text(json.dumps(settings))
        flags = (
            f"--config.file={config}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address=127.0.0.1:{port}",
        )
        async with Command.start(*flags, program=program("prometheus"), env={}) as command:
            await command.says("Server is ready")
            yield cls(f"127.0.0.1:{port}")

    async def query(self, expression, by):
        """The value of each series, by that label."""
        found = await self._ask("query", query=expression)
        return {each["metric"].get(by): float(each["value"][1]) for each in found}

    async def history(self, expression):
        """Every value since the start, as for a graph."""
        span = {"start": self._started_at, "end": time.time(), "step": SCRAPE_INTERVAL}
        found = await self._ask("query_range", query=expression, **span)
        return [float(value) for each in found for _, value in each["values"]]

    async def _ask(self, endpoint, **parameters):
        url = f"http://{self._address}/api/v1/{endpoint}"
        async with aiohttp.request("GET", url, params=parameters) as response:
            answer = await response.json()
        assert answer["status"] == "success", answer
        return answer["data"]["result"]
