"""Resources in the scheduler's units: thousandths of a CPU, and whole units of all else."""

from collections.abc import Mapping
from typing import TypeAlias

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
