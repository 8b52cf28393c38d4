"""RenderJob's operator, which runs each RenderJob as a batch Job. It knows nothing of queues."""

import argparse
import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any, TypeAlias

from aiohttp import ClientError
from kubernetes_asyncio import config
from kubernetes_asyncio.client import ApiClient, ApiException, CustomObjectsApi
from kubernetes_asyncio.watch import Watch

Json: TypeAlias = dict[str, Any]
Handler: TypeAlias = Callable[[Any, Json], Awaitable[None]]

log = logging.getLogger("render-operator")

_GROUP = "render.example"
_PHASES = {"Complete": "Succeeded", "Failed": "Failed"}


async def start(api: Any, job: Json) -> None:
    if "status" in job or "deletionTimestamp" in job["metadata"]:
        return
    namespace, name, uid = (job["metadata"][key] for key in ("namespace", "name", "uid"))
    owner = {"apiVersion": job["apiVersion"], "kind": job["kind"], "name": name, "uid": uid}
    count = job["spec"]["renderers"]
    batch = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": f"render-{uid}",
            "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}],
        },
        "spec": {
            "parallelism": count,
            "completions": count,
            "backoffLimit": 0,
            "template": job["spec"]["template"],
        },
    }
    await api.create_namespaced_custom_object("batch", "v1", namespace, "jobs", batch)


async def report(api: Any, batch: Json) -> None:
    owner: Json = next(iter(batch["metadata"].get("ownerReferences", [])), {})
    if owner.get("kind") != "RenderJob":
        return
    conditions = [c["type"] for c in batch["status"].get("conditions", []) if c["status"] == "True"]
    phase = next((_PHASES[each] for each in conditions if each in _PHASES), "Running")
    address = _GROUP, "v1", batch["metadata"]["namespace"], "renderjobs", owner["name"]
    job = await api.get_namespaced_custom_object(*address)
    if job["metadata"]["uid"] == owner["uid"]:
        await api.patch_namespaced_custom_object_status(
            *address, {"status": {"phase": phase}}, _content_type="application/merge-patch+json"
        )


async def watch(api: Any, group: str, plural: str, handle: Handler) -> None:
    """A new watch begins with every object, which retries whatever has failed."""
    while True:
        try:
            listing = api.list_cluster_custom_object
            async with Watch().stream(listing, group, "v1", plural, timeout_seconds=240) as events:
                async for event in events:
                    if event["type"] != "DELETED":
                        await _handle(api, handle, event["raw_object"])
        except (ApiException, ClientError, TimeoutError) as error:
            log.warning("Will retry %s: %s", plural, error)
            await asyncio.sleep(1)


async def _handle(api: Any, handle: Handler, obj: Json) -> None:
    try:
        await handle(api, obj)
    except ApiException as error:
        if error.status == HTTPStatus.UNPROCESSABLE_ENTITY:
            log.error("Cannot run %s: %s", obj["metadata"]["name"], error.body)
        elif error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):  # done, or gone
            raise


async def main(context: str | None) -> None:
    await config.load_kube_config(context=context)
    async with ApiClient() as client:
        api = CustomObjectsApi(client)
        await asyncio.gather(
            watch(api, _GROUP, "renderjobs", start), watch(api, "batch", "jobs", report)
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Run RenderJobs.")
    parser.add_argument("--context", help="a context of the kubeconfig")
    with suppress(KeyboardInterrupt):
        asyncio.run(main(parser.parse_args().context))
