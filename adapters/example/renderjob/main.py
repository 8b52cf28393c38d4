"""The `render-operator` command: watches, and reconciles one RenderJob at a time."""

import argparse
import asyncio
import logging
from contextlib import suppress

from aiohttp import ClientError
from kubernetes_asyncio import config
from kubernetes_asyncio.client import ApiClient, ApiException

from renderjob.cluster import JOBS, RENDER_JOBS, WORKLOADS, Cluster, Kind, controller_of
from renderjob.operator import reconcile

log = logging.getLogger("render-operator")

_RETRY_SECONDS = 1
_PASSING_FAULTS = (ApiException, ClientError, TimeoutError)


def main() -> None:
    parser = argparse.ArgumentParser(description="Run RenderJobs once Kueue has admitted them.")
    parser.add_argument("--context", help="a kubeconfig's context; otherwise it runs in a pod")
    logging.basicConfig(level=logging.INFO)
    with suppress(KeyboardInterrupt):
        asyncio.run(_run(parser.parse_args().context))


async def _run(context: str | None) -> None:
    if context:
        await config.load_kube_config(context=context)
    else:
        config.load_incluster_config()
    due: asyncio.Queue[tuple[str, str]] = asyncio.Queue()
    async with ApiClient() as client, asyncio.TaskGroup() as tasks:
        cluster = Cluster(client)
        for kind in (RENDER_JOBS, WORKLOADS, JOBS):
            tasks.create_task(_watch(cluster, kind, due))
        await _work(cluster, due)


async def _watch(cluster: Cluster, kind: Kind, due: asyncio.Queue[tuple[str, str]]) -> None:
    while True:
        try:
            async for obj in cluster.changes(kind):
                namespace, owner = obj["metadata"]["namespace"], controller_of(obj)
                if kind == RENDER_JOBS:
                    due.put_nowait((namespace, obj["metadata"]["name"]))
                elif owner.get("kind") == "RenderJob":
                    due.put_nowait((namespace, owner["name"]))
        except _PASSING_FAULTS as error:
            log.warning("Cannot watch %s; will retry: %s", kind.plural, error)
            await asyncio.sleep(_RETRY_SECONDS)


async def _work(cluster: Cluster, due: asyncio.Queue[tuple[str, str]]) -> None:
    while True:
        key = await due.get()
        try:
            await reconcile(cluster, *key)
        except _PASSING_FAULTS as error:
            log.warning("Cannot reconcile %s/%s; will retry: %s", *key, error)
            asyncio.get_running_loop().call_later(_RETRY_SECONDS, due.put_nowait, key)
