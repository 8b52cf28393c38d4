"""Which nodes a pod may go to. A set of nodes is an integer, with a bit for each node's row."""

from collections.abc import Iterable
from functools import reduce
from operator import and_, or_
from typing import TypeVar

from dispatcher.estimator.protocol import PodRequirements
from dispatcher.estimator_server.objects import NodeInfo
from dispatcher.kube.resources import Json
from dispatcher.kube.selectors import BadSelector, Requirement
from dispatcher.kube.taints import Taint, Toleration

K = TypeVar("K")


class NodeIndex:
    def __init__(self) -> None:
        self._all = 0
        self._by_name: dict[str, int] = {}
        self._by_key: dict[str, int] = {}
        self._by_label: dict[str, dict[str, int]] = {}
        self._by_taint: dict[Taint, int] = {}

    def toggle(self, node: NodeInfo, row: int) -> None:
        """Adds the node, or removes it if it was added."""
        bit = 1 << row
        self._all ^= bit
        _toggle(self._by_name, node.name, bit)
        for key, value in node.labels.items():
            _toggle(self._by_key, key, bit)
            _toggle(self._by_label.setdefault(key, {}), value, bit)
            if key not in self._by_key:
                del self._by_label[key]
        for taint in node.taints:
            _toggle(self._by_taint, taint, bit)

    def matching(self, pod: PodRequirements) -> int:
        nodes = self._all
        for key, value in pod.node_selector.items():
            nodes &= self._labelled(key, [value])
        if pod.node_affinity is not None:
            terms = pod.node_affinity.get("nodeSelectorTerms") or ()
            nodes &= _union(map(self._of_term, terms))
        tolerations = {Toleration.from_json(each) for each in pod.tolerations}
        return nodes & ~_union(
            tainted
            for taint, tainted in self._by_taint.items()
            if tainted & nodes and not taint.is_tolerated(tolerations)
        )

    def _of_term(self, term: Json) -> int:
        """As in the scheduler, a term that is empty or invalid matches nothing."""
        try:
            parts = [
                *(self._of_expression(_read(each)) for each in term.get("matchExpressions") or ()),
                *(self._of_field(_read(each)) for each in term.get("matchFields") or ()),
            ]
        except BadSelector:
            return 0
        return reduce(and_, parts) if parts else 0

    def _of_expression(self, requirement: Requirement) -> int:
        key = requirement.key
        match requirement.operator, bool(requirement.values):
            case "In", True:
                return self._labelled(key, requirement.values)
            case "NotIn", True:
                return ~self._labelled(key, requirement.values)
            case "Exists", False:
                return self._by_key.get(key, 0)
            case "DoesNotExist", False:
                return ~self._by_key.get(key, 0)
            case "Gt" | "Lt", True:
                values = self._by_label.get(key, {})
                return _union(values[each] for each in values if requirement.matches({key: each}))
        return 0

    def _of_field(self, requirement: Requirement) -> int:
        match requirement:
            case Requirement(key, "In" | "NotIn" as operator, (name,)):
                named = self._by_name.get(name, 0) if key == "metadata.name" else 0
                return named if operator == "In" else ~named
        return 0

    def _labelled(self, key: str, values: Iterable[str]) -> int:
        by_value = self._by_label.get(key, {})
        return _union(by_value.get(value, 0) for value in values)


def _read(requirement: Json) -> Requirement:
    values = tuple(requirement.get("values") or ())
    return Requirement(requirement.get("key", ""), requirement.get("operator", ""), values)


def _toggle(index: dict[K, int], key: K, bit: int) -> None:
    if nodes := index.pop(key, 0) ^ bit:
        index[key] = nodes


def _union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)
