"""Why we cannot see what a worker has, and what its MultiKueueCluster reports of that."""

import math
from dataclasses import dataclass

from dispatcher.kube.client import Client
from dispatcher.kube.errors import (
    ApiError,
    BadCredentials,
    Forbidden,
    KubeError,
    ProxyFailed,
    Unauthorized,
    Unreachable,
    Untrusted,
)
from dispatcher.kube.meta import condition_of, true_condition
from dispatcher.kube.resources import Json
from dispatcher.kueue import api, names

CONNECTING = "Connecting"
CONNECTION_FAILED = "ClientConnectionFailed"
UNAUTHORIZED = "Unauthorized"
FORBIDDEN = "Forbidden"
SERVER_NOT_READY = "ServerNotReady"
KUEUE_NOT_SERVED = "KueueAPINotServed"
UNTRUSTED = "UntrustedCertificate"
PROXY_FAILED = "ProxyFailed"
WRONG_CLUSTER = "WrongCluster"
DECLARED_DEAD = "DeclaredDead"
CLUSTER_DELETED = "ClusterDeleted"

SIGNS_OF_LIFE = (UNAUTHORIZED, FORBIDDEN, SERVER_NOT_READY, KUEUE_NOT_SERVED)
"""The reasons for which a worker that answers is inactive."""

CONNECTION_FAILURES = (*SIGNS_OF_LIFE, UNTRUSTED, PROXY_FAILED)
"""Those that MultiKueue does not tell from `CONNECTION_FAILED`."""
BAD_CLIENT_CONFIGS = ("BadKubeConfig", "InsecureKubeConfig", "BadClusterProfile", "BadRestConfig")

_BAD_GATEWAY = 502


@dataclass(frozen=True, slots=True)
class Outage:
    reason: str
    message: str
    silent_since: float = math.inf
    """Infinite while it is too early to say, or while the worker may still be alive."""
    is_dead: bool = False
    """Whether an operator has declared that nothing runs there."""
    since: float = math.inf
    """Since when we cannot read it, for any cause. Infinite while it is too early to say."""
    is_at_new_address: bool = False
    """Whether nothing answers at an address where it was never seen, which proves nothing."""


def is_silence(error: KubeError | None) -> bool:
    """Whether nothing answered, or only a proxy or a load balancer in front of the API server."""
    if isinstance(error, ApiError):
        return error.code >= _BAD_GATEWAY
    return isinstance(error, Unreachable) and not isinstance(error, Untrusted | ProxyFailed)


async def answers(client: Client) -> bool:
    """Discovery needs no rights, and depends neither on etcd nor on a webhook."""
    try:
        await client.serves(api.WORKLOADS)
    except KubeError as error:
        return not is_silence(error)
    return True


def reason_for(error: KubeError) -> str:
    match error:
        case Unauthorized() | BadCredentials():
            return UNAUTHORIZED
        case Forbidden():
            return FORBIDDEN
        case Untrusted():
            return UNTRUSTED
        case ProxyFailed():
            return PROXY_FAILED
    return CONNECTION_FAILED if is_silence(error) else SERVER_NOT_READY


def is_active(cluster: Json) -> bool:
    """Whether its condition Active is True."""
    return true_condition(cluster, "Active") is not None


def reported_state(cluster: Json) -> Json:
    """Its condition Active, if any, with the cause of an outage as the reason and the message.

    Active itself has only MultiKueue's reasons and text, which tell less.
    """
    active = condition_of(cluster, "Active") or {}
    outage = true_condition(cluster, names.OUTAGE) if active.get("status") == "False" else None
    return (
        {**active, "reason": outage["reason"], "message": outage["message"]} if outage else active
    )
