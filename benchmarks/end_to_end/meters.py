"""Costs, read from outside the contenders, so that all are measured alike."""

import os
import re
from pathlib import Path

import aiohttp

from dispatcher.kube.resources import ObjectKey

COUNTED_ACCOUNT = ObjectKey("kube-system", "default")
"""The only service account that kube-apiserver's metrics count under its own name."""

_USER = f"system:serviceaccount:{COUNTED_ACCOUNT.namespace}:{COUNTED_ACCOUNT.name}"
_REQUESTS = re.compile(rf'^authenticated_user_requests{{username="{_USER}"}} (\S+)$', re.MULTILINE)


async def requests_served(cluster, trust):
    """How many requests of `COUNTED_ACCOUNT` the API server has answered, watches included."""
    headers = {"Authorization": f"Bearer {cluster.access.token}", "Accept-Encoding": "identity"}
    async with (
        aiohttp.ClientSession(headers=headers, raise_for_status=True) as session,
        session.get(f"{cluster.access.server}/metrics", ssl=trust) as response,
    ):
        [count] = _REQUESTS.findall(await response.text())
    return int(float(count))


def cpu_seconds(pid):
    """User and system time, of all threads. Only Linux tells."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
