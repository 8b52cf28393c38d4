"""Resources in the scheduler's units: thousandths of a CPU, and whole units of all else."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import TypeAlias

from dispatcher.kube.meta import condition_of, controller_of, labels_of, status_of
from dispatcher.kube.quantity import to_milli
from dispatcher.kube.resources import Json
from dispatcher.kube.taints import Taint
from dispatcher.placement.job import PodSet

Amounts: TypeAlias = Mapping[str, int]

SLOTS = "pods"
ONE_SLOT: Amounts = {SLOTS: 1}

# Far above any real node, and low enough that the packing's products fit in 64 bits.
_MOST, _MOST_SLOTS = 2**62, 2**20
_NATIVE = ("cpu", "memory", "ephemeral-storage")
_NATIVE_FAMILIES = ("hugepages-", "attachable-volumes-")


def offered(milli: Mapping[str, int]) -> Amounts:
    """From a node's allocatable resources."""
    amounts = {name: min(amount, _MOST) for name, amount in _scheduled(milli).items()}
    return {**amounts, SLOTS: min(max(milli.get(SLOTS, 0) // 1000, 0), _MOST_SLOTS)}


def needed(milli: Mapping[str, int]) -> Amounts:
    """From one pod's requests. Every amount is positive, and one of them is its slot."""
    amounts = {name: min(amount, _MOST + 1) for name, amount in _scheduled(milli).items()}
    return {**amounts, **ONE_SLOT}


def _scheduled(milli: Mapping[str, int]) -> Amounts:
    return {
        name: amount if name == "cpu" else -(-amount // 1000)
        for name, amount in milli.items()
        if amount > 0 and (name in _NATIVE or "/" in name or name.startswith(_NATIVE_FAMILIES))
    }


# MERGED: The little that is kept of a Node or a Pod.


_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


@dataclass(frozen=True, slots=True)
class NodeInfo:
    name: str
    labels: Mapping[str, str]
    taints: frozenset[Taint]
    """Those that keep pods off, a cordon among them."""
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
            offered({name: to_milli(quantity) for name, quantity in allocatable.items()}),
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
    """None for one that takes no room, and is stuck on no controller's behalf."""
    if node := pod["spec"].get("nodeName"):
        requests = PodSet("", 1, pod).requests
        return BoundPod(sys.intern(node), _shared_amounts(tuple(requests.items())))
    scheduled = condition_of(pod, "PodScheduled") or {}
    is_stuck = scheduled.get("status") == "False" and scheduled.get("reason") == "Unschedulable"
    if not (is_stuck and (controller := controller_uid_of(pod))):
        return None
    since = scheduled.get("lastTransitionTime")
    return UnschedulablePod(controller, datetime.fromisoformat(since).timestamp() if since else 0)


def controller_uid_of(obj: Json) -> str | None:
    return controller["uid"] if (controller := controller_of(obj)) else None


@lru_cache(maxsize=4096)
def _shared_amounts(requests: tuple[tuple[str, int], ...]) -> Amounts:
    """Many pods have the same shape."""
    return needed(dict(requests))
