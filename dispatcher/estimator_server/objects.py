"""The little that is kept of a Node or a Pod.

Amounts are in kube-scheduler's units: thousandths of a CPU, and whole units of everything else.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

from dispatcher.kube.meta import condition_of, controller_of, labels_of, status_of, unix_time
from dispatcher.kube.pods import pod_requests
from dispatcher.kube.quantity import to_milli
from dispatcher.kube.resources import Json
from dispatcher.kube.taints import Taint

Amounts: TypeAlias = Mapping[str, int]

SLOTS = "pods"
ONE_SLOT: Amounts = {SLOTS: 1}

# Far above any real node, and low enough that the packing's products fit in 64 bits.
_MAX_AMOUNT, _MAX_SLOTS = 2**62, 2**20
_NATIVE = ("cpu", "memory", "ephemeral-storage")
_NATIVE_FAMILIES = ("hugepages-", "attachable-volumes-")
_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


def allocatable_amounts(milli: Mapping[str, int]) -> Amounts:
    """From a node's allocatable resources."""
    amounts = {
        name: min(amount, _MAX_AMOUNT) for name, amount in _in_scheduler_units(milli).items()
    }
    return {**amounts, SLOTS: min(max(milli.get(SLOTS, 0) // 1000, 0), _MAX_SLOTS)}


def requested_amounts(milli: Mapping[str, int]) -> Amounts:
    """From one pod's requests. Every amount is positive, and one of them is its slot."""
    amounts = {
        name: min(amount, _MAX_AMOUNT + 1) for name, amount in _in_scheduler_units(milli).items()
    }
    return {**amounts, **ONE_SLOT}


def _in_scheduler_units(milli: Mapping[str, int]) -> Amounts:
    return {
        name: amount if name == "cpu" else -(-amount // 1000)
        for name, amount in milli.items()
        if amount > 0 and (name in _NATIVE or "/" in name or name.startswith(_NATIVE_FAMILIES))
    }


@dataclass(frozen=True, slots=True)
class NodeInfo:
    name: str
    labels: Mapping[str, str]
    taints: frozenset[Taint]
    """Those that keep pods off. A cordon counts as one."""
    allocatable: Amounts

    @classmethod
    def from_json(cls, node: Json) -> "NodeInfo":
        spec, allocatable = node.get("spec") or {}, status_of(node).get("allocatable") or {}
        taints = [Taint.from_json(each) for each in spec.get("taints") or ()]
        if spec.get("unschedulable"):
            taints.append(_CORDON)
        return cls(
            node["metadata"]["name"],
            {sys.intern(key): sys.intern(value) for key, value in labels_of(node).items()},
            frozenset(taint for taint in taints if taint.forbids),
            allocatable_amounts(
                {name: to_milli(quantity) for name, quantity in allocatable.items()}
            ),
        )

    @property
    def zone(self) -> tuple[str, str]:
        return self._topology("region"), self._topology("zone")

    def _topology(self, level: str) -> str:
        current = self.labels.get(f"topology.kubernetes.io/{level}", "")
        return self.labels.get(f"failure-domain.beta.kubernetes.io/{level}", current)


@dataclass(frozen=True, slots=True)
class BoundPod:
    node: str
    amounts: Amounts


@dataclass(frozen=True, slots=True)
class UnschedulablePod:
    controller: str
    """Its UID."""
    since: float


def read_pod(pod: Json) -> BoundPod | UnschedulablePod | None:
    """None for a pod without a node, unless it is unschedulable and has a controller."""
    if node := pod["spec"].get("nodeName"):
        requests = pod_requests(pod["spec"])
        return BoundPod(sys.intern(node), _shared_amounts(tuple(requests.items())))
    scheduled = condition_of(pod, "PodScheduled") or {}
    is_unschedulable = (
        scheduled.get("status") == "False" and scheduled.get("reason") == "Unschedulable"
    )
    if not (is_unschedulable and (controller := controller_uid_of(pod))):
        return None
    since = scheduled.get("lastTransitionTime")
    return UnschedulablePod(controller, unix_time(since) if since else 0)


def controller_uid_of(obj: Json) -> str | None:
    return controller["uid"] if (controller := controller_of(obj)) else None


@lru_cache(maxsize=4096)
def _shared_amounts(requests: tuple[tuple[str, int], ...]) -> Amounts:
    """Many pods have the same shape."""
    return requested_amounts(dict(requests))
