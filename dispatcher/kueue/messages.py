"""MultiKueue's own reasons and messages. Scripts and alerts match them, so they must not change."""

from collections.abc import Sequence
from dataclasses import dataclass
from os.path import normpath
from pathlib import Path

from dispatcher.kube.resources import Resource
from dispatcher.kueue.workload import Owner

EVENT_REASON = "MultiKueue"
NOT_QUEUED_REASON = "NotQueued"
DRAIN_REASON = "WorkerDrain"
MAY_NEED_POD_SETS = (
    "If neither Kueue nor its operator queues this kind, give the kind's adapter podSets."
)
CHECK_IS_ACTIVE = "The admission check is active"
CLUSTER_IS_ACTIVE = "Connected"
NO_ACCESS_PROVIDER = "no access provider configured"
ADMITTED_ON = "The workload was admitted on"
DISPATCHING_AGAIN = "Dispatching again: "
"""Ours. It separates MultiKueue's text for an interruption from our cause."""


@dataclass(frozen=True, slots=True)
class Interruption:
    """Why a Ready check is set to Retry."""

    message: str
    event_type: str | None = None
    """Normal or Warning, if MultiKueue also reports it in an event."""


WORKER_LOST = Interruption('Admitting remote lost, Previously: "Ready"')
MIRROR_GONE = Interruption('Admitting remote no longer exists, Previously: "Ready"')


def evicted_on(cluster: str) -> Interruption:
    message = f'Workload evicted on worker cluster: "{cluster}", resetting for re-admission'
    return Interruption(f'{message}. Previously: "Ready"', "Normal")


def out_of_sync_on(cluster: str) -> Interruption:
    message = f'Remote workload on worker cluster "{cluster}" is out of sync with its user job'
    return Interruption(f'{message}, resetting for re-dispatch, Previously: "Ready"', "Warning")


def admitted_on(cluster: str) -> str:
    return f'{ADMITTED_ON} "{cluster}"'


def no_adapter_for(owner: Owner | None) -> str:
    whose = ""
    if owner:
        version = owner.api_version if "/" in owner.api_version else f"/{owner.api_version}"
        whose = f' for owner kind "{version}, Kind={owner.kind}"'
    return f'No multikueue adapter found{whose}, Previously: "Pending"'


def not_managed(cause: str) -> str:
    return f"The owner is not managed by Kueue: {cause}"


def bad_parameters(cause: str) -> str:
    return f"Cannot load the AdmissionChecks parameters: {cause}"


def bad_client_config(cause: str) -> str:
    return f"load client config failed: {cause}"


def not_found(resource: Resource, name: str) -> str:
    kind = f"{resource.kind}.{resource.group}" if resource.group else resource.kind
    return f'{kind} "{name}" not found'


def path_not_allowed(path: str, folder: Path) -> str:
    is_outside = f'"{normpath(path)}" is not under "{folder}"'
    cause = is_outside if Path(path).is_absolute() else "path must be absolute"
    return f"kubeconfig path is not under the allowed prefix: {cause}"


def unusable_clusters(missing: Sequence[str], inactive: Sequence[str]) -> str:
    lists = ("Missing", missing), ("Inactive", inactive)
    return ", ".join(f"{label} clusters: [{' '.join(names)}]" for label, names in lists if names)


def not_queued(cause: str) -> str:
    return f"The job cannot be queued as it is: {cause}"
