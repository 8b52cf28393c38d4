"""Which running jobs would have nowhere to go if they left their worker."""

from collections.abc import Collection, Iterable

import anyio

from dispatcher.app.adapters import build_registry
from dispatcher.app.blueprint import Blueprint
from dispatcher.app.plugins import handles_for
from dispatcher.app.simulation.live import LiveFleet
from dispatcher.kube.credentials import Endpoint
from dispatcher.kube.resources import Key
from dispatcher.placement import Scheduler
from dispatcher.wasm import WasmFactory


async def stranded(
    blueprint: Blueprint, endpoint: Endpoint, workloads: Iterable[Key], leaving: Collection[str]
) -> set[Key]:
    """The Workloads that no other reachable, eligible worker could ever hold, full or not."""
    scheduler = Scheduler(await anyio.to_thread.run_sync(handles_for, blueprint, WasmFactory()))
    adapters = build_registry(blueprint)
    fleet = await LiveFleet.read(endpoint, blueprint.configuration, adapters, [scheduler])
    requests = filter(None, map(fleet.request_of, workloads))
    return {each.job.key for each in requests if not scheduler.could_hold(each, leaving)}
