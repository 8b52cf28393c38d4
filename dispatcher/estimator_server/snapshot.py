"""What is free on each node, as a column for each resource. An event changes only its own row."""

from collections import Counter, defaultdict
from itertools import zip_longest

import numpy as np

from dispatcher.estimator.protocol import PodRequirements
from dispatcher.estimator_server.matching import NodeIndex
from dispatcher.estimator_server.objects import (
    SLOTS,
    Amounts,
    BoundPod,
    NodeInfo,
    requested_amounts,
)
from dispatcher.estimator_server.packing import Column, Fork, SchedulableComponent

_GROWTH = 256  # rows, and a multiple of the bits in a byte


class NodeSnapshot:
    def __init__(self) -> None:
        self._nodes: dict[str, NodeInfo] = {}
        self._rows: dict[str, int] = {}
        self._spare_rows: list[int] = []
        self._index = NodeIndex()
        self._zones: dict[str, tuple[str, str]] = {}
        self._order: Column | None = None
        self._used: dict[str, Counter[str]] = {}  # a pod may be seen before its node, or after
        self._free: dict[str, Column] = {SLOTS: np.zeros(0, np.int64)}

    def __len__(self) -> int:
        return len(self._nodes)

    def fork(self) -> Fork:
        """Copies nothing, so it is valid only until the next event."""
        return Fork(self._free)

    def component(self, pod: PodRequirements, replicas: int = 1) -> SchedulableComponent:
        if self._order is None:
            self._order = self._rows_in_order()
        nodes = self._index.matching(pod).to_bytes(self._height // 8, "little")
        matches = np.unpackbits(np.frombuffer(nodes, np.uint8), bitorder="little").view(np.bool_)
        return SchedulableComponent(
            requested_amounts(pod.requests), self._order[matches[self._order]], replicas
        )

    def put_node(self, node: NodeInfo) -> None:
        if self._nodes.get(node.name) == node:
            return
        row = self._clear_row(node.name) if node.name in self._nodes else self._spare_row()
        self._nodes[node.name], self._rows[node.name] = node, row
        self._index.toggle(node, row)
        for resource in node.allocatable.keys() - self._free.keys():
            self._free[resource] = np.zeros(self._height, np.int64)
        self._recount(node.name, node.allocatable)
        if self._zones.get(node.name) != node.zone:
            self._zones[node.name], self._order = node.zone, None

    def remove_node(self, name: str) -> None:
        if name in self._nodes:
            self._spare_rows.append(self._clear_row(name))
            del self._zones[name]
            self._order = None

    def add_pod(self, pod: BoundPod) -> None:
        self._used.setdefault(pod.node, Counter()).update(pod.amounts)
        self._recount(pod.node, pod.amounts)

    def remove_pod(self, pod: BoundPod) -> None:
        self._used[pod.node].subtract(pod.amounts)
        if not self._used[pod.node][SLOTS]:
            del self._used[pod.node]
        self._recount(pod.node, pod.amounts)

    @property
    def _height(self) -> int:
        return len(self._free[SLOTS])

    def _recount(self, name: str, resources: Amounts) -> None:
        if node := self._nodes.get(name):
            row, used = self._rows[name], self._used.get(name) or Counter()
            for resource in resources.keys() & node.allocatable.keys():
                self._free[resource][row] = max(node.allocatable[resource] - used[resource], 0)

    def _clear_row(self, name: str) -> int:
        node, row = self._nodes.pop(name), self._rows.pop(name)
        self._index.toggle(node, row)
        for resource in node.allocatable:
            self._free[resource][row] = 0
        return row

    def _spare_row(self) -> int:
        if not self._spare_rows:
            self._spare_rows += reversed(range(self._height, self._height + _GROWTH))
            self._free = {name: np.pad(each, (0, _GROWTH)) for name, each in self._free.items()}
        return self._spare_rows.pop()

    def _rows_in_order(self) -> Column:
        """By name, round-robin across zones: the order of a scheduler that has just started."""
        by_zone = defaultdict(list)
        for name in sorted(self._zones):
            by_zone[self._zones[name]].append(self._rows[name])
        rounds = zip_longest(*by_zone.values())
        return np.array([row for rows in rounds for row in rows if row is not None], np.int64)
