"""What a job's controller tells its Workload: which Pods are reclaimable, and if all are ready."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from dispatcher.kube.meta import condition_of, new_condition, true_condition
from dispatcher.kube.resources import Json
from dispatcher.sandbox.kueue_standin import status
from dispatcher.sandbox.kueue_standin.configuration import WaitForPodsReady
from dispatcher.sandbox.kueue_standin.quota import counts_of, reclaimable_of
from dispatcher.sandbox.kueue_standin.store import Store


class Deadline(NamedTuple):
    """When a Workload whose Pods are not ready is evicted, and the eviction's underlying cause."""

    moment: datetime
    cause: str


async def report(store: Store, workload: Json, reclaimable: Mapping[str, int], ready: bool) -> bool:
    """Makes the next write that is due. True if there was one.

    As in Kueue, this comes before an eviction is acted on, so a refusal holds the eviction up.
    """
    sizes = counts_of(workload["spec"]["podSets"])
    counts = {name: min(pods, sizes.get(name, pods)) for name, pods in reclaimable.items() if pods}
    if counts != reclaimable_of(workload):
        entries = [{"name": name, "count": count} for name, count in counts.items()]
        fields = {"reclaimablePods": entries} if entries else {}
        await store.apply_fields(workload, "kueue-reclaimable-pods", fields)
        return True
    reason = _pods_ready_reason(workload, ready)
    if reason == (condition_of(workload, "PodsReady") or {}).get("reason"):
        return False
    holds = reason in ("Started", "Recovered")
    message = "All Pods are ready" if holds else "Some Pods are not ready"
    fields = {"conditions": [new_condition(workload, "PodsReady", holds, reason, message)]}
    await store.apply_fields(workload, "kueue-job-controller-PodsReady", fields)
    return True


def deadline_of(workload: Json, settings: WaitForPodsReady) -> Deadline | None:
    """It holds for a Workload of any kind, even if nobody ever reports on its Pods."""
    admitted = true_condition(workload, "Admitted")
    if not admitted or status.has(workload, "PodsReady"):
        return None
    since, seconds, cause = admitted, settings.timeout, "WaitForStart"
    if (ready := condition_of(workload, "PodsReady")) and ready["reason"] == "WaitForRecovery":
        since, seconds, cause = ready, settings.recovery_timeout or seconds, "WaitForRecovery"
    start = datetime.fromisoformat(since["lastTransitionTime"])
    return Deadline(start + timedelta(seconds=seconds), cause)


def _pods_ready_reason(workload: Json, ready: bool) -> str:
    before = (condition_of(workload, "PodsReady") or {}).get("reason", "WaitForStart")
    if not status.has(workload, "Admitted"):
        return "WaitForStart"
    if ready:
        return "Recovered" if before in ("WaitForRecovery", "Recovered") else "Started"
    return "WaitForStart" if before == "WaitForStart" else "WaitForRecovery"
