"""How many times several components fit together.

Sets are placed one after another, first fit, until one fails. That takes a few steps for each node,
too many for thousands of roomy nodes. So the steps are limited, and what room is left after them is
packed in bulk. Either way, the answer is the size of a packing that exists.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from dispatcher.estimator.server.amounts import SLOTS
from dispatcher.estimator.server.fork import Component, Fork, spread

MAX_STEPS = 2000


class _OutOfRoom(Exception):
    pass


class _OutOfSteps(Exception):
    pass


def count_sets(fork: Fork, components: Sequence[Component], max_steps: int = MAX_STEPS) -> int:
    """There must be a component, and each must have a replica."""
    bound = _upper_bound(fork, components)
    if bound == 0 or len(components) == 1:
        return bound
    packer = _SetBySet(fork, components, max_steps)
    try:
        while True:
            packer.place_one()
            packer.repeat()
    except _OutOfRoom:
        return packer.sets
    except _OutOfSteps:
        return packer.sets + _count_in_bulk(packer.result(), components)


def _upper_bound(fork: Fork, components: Sequence[Component]) -> int:
    return min(fork.capacity(each) // each.replicas for each in components)


def _count_in_bulk(fork: Fork, components: Sequence[Component]) -> int:
    """Bisects. The next set still goes by first fit, so whether any fits never depends on steps."""
    fork, fits = fork.with_sets(components)
    if not fits:
        return 0
    hardest_first = sorted(components, key=fork.capacity)
    low, high = 0, _upper_bound(fork, components)
    while low < high:
        sets = (low + high + 1) // 2
        _, fits = fork.with_sets(hardest_first, sets, spread)
        low, high = (sets, high) if fits else (low, sets - 1)
    return 1 + low


class _Cursor:
    """A component's way through its nodes. Room only shrinks, so it never has to look back."""

    def __init__(self, fork: Fork, component: Component, free: Mapping[str, list[int]]) -> None:
        self.component = component
        self.rows: list[int] = component.rows[fork.room(component) > 0][::-1].tolist()
        """Those still to try, the next one last."""
        self.placed = np.zeros_like(fork.free(SLOTS))
        self._needs = [(free[name], amount) for name, amount in component.amounts.items()]

    def room(self) -> int:
        row = self.rows[-1]
        return min([column[row] // amount for column, amount in self._needs])

    def take(self, pods: int) -> None:
        row = self.rows[-1]
        for column, amount in self._needs:
            column[row] -= pods * amount


class _SetBySet:
    """Works on lists, which are quicker than arrays for one node at a time."""

    def __init__(self, fork: Fork, components: Sequence[Component], max_steps: int) -> None:
        self.sets = 0
        self._fork = fork
        self._steps_left = max_steps
        resources = {name for each in components for name in each.amounts}
        self._free: dict[str, list[int]] = {name: fork.free(name).tolist() for name in resources}
        self._cursors = [_Cursor(fork, each, self._free) for each in components]

    def place_one(self) -> None:
        placements = []
        for cursor in self._cursors:
            left = cursor.component.replicas
            while left:
                if not cursor.rows:
                    raise _OutOfRoom
                if not self._steps_left:
                    raise _OutOfSteps
                self._steps_left -= 1
                if pods := min(left, cursor.room()):
                    cursor.take(pods)
                    placements.append((cursor, cursor.rows[-1], pods))
                if left := left - pods:
                    cursor.rows.pop()
        for cursor, row, pods in placements:
            cursor.placed[row] += pods
        self.sets += 1

    def repeat(self) -> None:
        """Places at once all the sets that fit before any cursor has to move."""
        needs: dict[tuple[str, int], int] = {}
        for cursor in self._cursors:
            row, replicas = cursor.rows[-1], cursor.component.replicas
            for name, amount in cursor.component.amounts.items():
                needs[name, row] = needs.get((name, row), 0) + amount * replicas
        if sets := min([self._free[name][row] // need for (name, row), need in needs.items()]):
            for cursor in self._cursors:
                pods = sets * cursor.component.replicas
                cursor.take(pods)
                cursor.placed[cursor.rows[-1]] += pods
            self.sets += sets

    def result(self) -> Fork:
        """With the sets that were placed whole."""
        fork = self._fork
        for cursor in self._cursors:
            fork = fork.with_pods(cursor.component, cursor.placed[cursor.component.rows])
        return fork
