"""Asks a worker whether it has an object that a job needs."""

from collections.abc import Iterable

import anyio
import structlog

from dispatcher.kube.client import Client
from dispatcher.kube.errors import Forbidden, KubeError, NotFound
from dispatcher.kube.meta import is_object, is_terminating
from dispatcher.kube.needs import Need, Presence
from dispatcher.kube.resources import PERSISTENT_VOLUME_CLAIMS

log = structlog.get_logger()

ANSWER_WITHIN_SECONDS = 5


async def presence_of(need: Need, client: Client) -> Presence:
    """One request, which reads no content."""
    try:
        with anyio.fail_after(ANSWER_WITHIN_SECONDS):
            found = await client.get_metadata(*need)
    except NotFound:
        return Presence.MISSING
    except Forbidden:
        return Presence.FORBIDDEN
    except (KubeError, TimeoutError) as error:
        log.debug("Cannot look a need up", need=str(need), server=client.server, error=repr(error))
        return Presence.UNKNOWN
    if not is_object(found):
        return Presence.UNKNOWN
    # No new Pod may use a claim that is being deleted. The other kinds work until they are gone.
    is_unusable = need.kind == PERSISTENT_VOLUME_CLAIMS and is_terminating(found)
    return Presence.MISSING if is_unusable else Presence.PRESENT


async def look_up_all(needs: Iterable[Need], client: Client, known: dict[Need, Presence]) -> None:
    """Adds to what is `known` of one worker. It repeats no request that is likely to fail."""
    for need in (each for each in needs if each not in known):
        if Presence.UNKNOWN in known.values():
            known[need] = Presence.UNKNOWN
        elif any(n.kind == need.kind and p is Presence.FORBIDDEN for n, p in known.items()):
            known[need] = Presence.FORBIDDEN
        else:
            known[need] = await presence_of(need, client)
