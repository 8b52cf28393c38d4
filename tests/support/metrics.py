"""Reading metrics as Prometheus would."""

import aiohttp
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from dispatcher import with_metrics_address
from tests.support.waiting import eventually


class Scrape:
    def __init__(self, text):
        self.text = text
        self.families = list(text_string_to_metric_families(text))
        self.samples = [sample for family in self.families for sample in family.samples]

    @classmethod
    def of(cls, metrics):
        return cls(generate_latest(metrics.registry).decode())

    def sum(self, name, **labels):
        """Over the series that have those labels. None if there is no such series."""
        values = [
            each.value
            for each in self.samples
            if each.name == name and labels.items() <= each.labels.items()
        ]
        return sum(values) if values else None


class MetricsEndpoint:
    """`option` makes a dispatcher serve it."""

    def __init__(self, sandbox):
        self.address = f"127.0.0.1:{sandbox.reserve_port()}"
        self.option = with_metrics_address(self.address)

    async def scrape(self):
        url = f"http://{self.address}/metrics"
        async with aiohttp.request("GET", url, raise_for_status=True) as response:
            return Scrape(await response.text())

    async def shows(self, value, name, **labels):
        __tracebackhide__ = True

        async def read():
            return (await self.scrape()).sum(name, **labels)

        await eventually(read, lambda found: found == value)
