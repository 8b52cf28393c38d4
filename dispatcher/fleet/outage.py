"""Why we cannot see what a worker has, and what its MultiKueueCluster reports of that."""

import math
from collections.abc import Iterable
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
from dispatcher.kube.meta import annotations_of, condition_of, status_of, true_condition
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
_SYMPTOMS = {
    UNAUTHORIZED: "does not accept the dispatcher's credentials",
    FORBIDDEN: "forbids the dispatcher's requests",
    SERVER_NOT_READY: "answers with errors",
    KUEUE_NOT_SERVED: "does not serve Kueue's API",
    UNTRUSTED: "has a certificate that the dispatcher does not trust",
    WRONG_CLUSTER: "is not the cluster that it was",
    **dict.fromkeys(BAD_CLIENT_CONFIGS, "has connection settings that cannot be used"),
}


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


def symptom_of(reason: str) -> str:
    """Words to follow a worker's name. Empty for one that is simply unreachable."""
    return _SYMPTOMS.get(reason, "")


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
    return reported_state(cluster).get("status") == "True"


def reported_state(cluster: Json) -> Json:
    """The latest report of its health, as a condition. Empty if there is none."""
    return latest(reports_of(cluster).values())


def reports_of(cluster: Json) -> dict[str, Json]:
    """What each controller says of its health, by the `report_type` of that controller.

    Active has only MultiKueue's reasons and text, so it gets those of the outage, which tell more.
    """
    conditions = status_of(cluster).get("conditions") or ()
    reports = {each["type"]: each for each in conditions if each["type"].startswith(names.ACTIVE)}
    if active := condition_of(cluster, "Active"):
        if active["status"] == "False" and (outage := true_condition(cluster, names.OUTAGE)):
            active = {**active, "reason": outage["reason"], "message": outage["message"]}
        reports.setdefault(report_type(status_writer(cluster)), active)
    return reports


def latest(reports: Iterable[Json]) -> Json:
    """A controller that was turned off leaves its last report, so the latest change counts."""
    return max(reports, key=lambda report: report.get("lastTransitionTime", ""), default={})


def status_writer(cluster: Json) -> str:
    """The controller that writes its condition Active: an annotation says, or it is MultiKueue."""
    return annotations_of(cluster).get(names.CONTROLLER_NAME, api.MULTIKUEUE)


def report_type(controller_name: str) -> str:
    """The condition in which a dispatcher reports, unless it is the `status_writer`."""
    return names.of_controller(names.ACTIVE, controller_name)
