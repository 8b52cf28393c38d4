"""Makes the requests by which the scheduler learns where the objects that jobs need are."""

from contextlib import suppress

import anyio

from dispatcher.fleet.fences import FencedOut, Fences
from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.needs import presence_of
from dispatcher.kube.errors import Unreachable
from dispatcher.kube.needs import Presence
from dispatcher.placement import NeedLookup

_PAUSE_IF_FENCED_SECONDS = 1


async def look_up(lookup: NeedLookup, fleet: Fleet, fences: Fences) -> Presence | None:
    """None if the worker is outside the namespace's fence, which the scheduler has yet to hear."""
    cluster, need = lookup
    try:
        if need.key.namespace:
            fences.require_open(need.key.namespace, cluster)
    except FencedOut:
        await anyio.sleep(_PAUSE_IF_FENCED_SECONDS)  # since the scheduler may ask again at once
        return None
    if worker := fleet.workers.get(cluster):
        with suppress(Unreachable):
            async with worker.requesting() as client:
                return await presence_of(need, client)
    return Presence.UNKNOWN
