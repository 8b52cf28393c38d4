"""Packs pods onto the nodes, and counts how many times several components fit together.

Sets are placed one after another, first fit, until one fails. That takes a few steps for each node,
which is too many for thousands of large nodes. So the steps are limited, and the room that is left
after them is packed in bulk. Either way, the answer is the size of a packing that exists.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from dispatcher.estimator_server.objects import SLOTS, Amounts

Column: TypeAlias = NDArray[np.int64]
Distribution: TypeAlias = Callable[[Column, int], Column]
"""From the room on each node and a number of pods, how many go to each."""

MAX_STEPS = 2000


@dataclass(frozen=True, slots=True, eq=False)
class SchedulableComponent:
    """Pods of one shape."""

    amounts: Amounts
    rows: Column
    """The rows of the nodes that they may go to, in the order to try."""
    replicas: int


def first_fit(room: Column, pods: int) -> Column:
    """Fills each node before it turns to the next."""
    room_before = room.cumsum() - room
    counts: Column = np.minimum(np.maximum(pods - room_before, 0), room)
    return counts


def spread(room: Column, pods: int) -> Column:
    """Fills the same share of each node, which leaves some of each resource to other shapes."""
    even = room * pods // max(int(room.sum()), pods)
    return even + first_fit(np.minimum(room - even, 1), pods - int(even.sum()))


@dataclass(frozen=True, slots=True, eq=False)
class Fork:
    """What would be free on the nodes if some more pods were there. It never changes.

    Placing pods gives a new fork, which shares the columns that they do not touch.
    """

    columns: Mapping[str, Column]
    """By resource. Each has a row for each node."""

    def free(self, resource: str) -> Column:
        column = self.columns.get(resource)
        return np.zeros_like(self.columns[SLOTS]) if column is None else column

    def room(self, component: SchedulableComponent) -> Column:
        """How many of its pods each of its nodes has room for."""
        by_resource = (self.free(name) // amount for name, amount in component.amounts.items())
        return reduce(np.minimum, by_resource)[component.rows]

    def capacity(self, component: SchedulableComponent) -> int:
        return int(self.room(component).sum())

    def with_pods(self, component: SchedulableComponent, counts: Column) -> "Fork":
        """`counts` says how many go to each of its nodes."""
        by_row = np.zeros_like(self.columns[SLOTS])
        by_row[component.rows] = counts
        left = {name: self.free(name) - by_row * each for name, each in component.amounts.items()}
        return Fork({**self.columns, **left})

    def with_sets(
        self,
        components: Iterable[SchedulableComponent],
        sets: int = 1,
        distribute: Distribution = first_fit,
    ) -> tuple["Fork", bool]:
        """Places one component after another until a pod finds no room. Tells whether all did."""
        fork = self
        for component in components:
            pods = component.replicas * sets
            counts = distribute(fork.room(component), pods)
            fork = fork.with_pods(component, counts)
            if counts.sum() < pods:
                return fork, False
        return fork, True


class _OutOfRoom(Exception):
    pass


class _OutOfSteps(Exception):
    pass


def count_sets(
    fork: Fork, components: Sequence[SchedulableComponent], max_steps: int = MAX_STEPS
) -> int:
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


def _upper_bound(fork: Fork, components: Sequence[SchedulableComponent]) -> int:
    return min(fork.capacity(each) // each.replicas for each in components)


def _count_in_bulk(fork: Fork, components: Sequence[SchedulableComponent]) -> int:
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
    """A component's position among its nodes. Room only shrinks, so it never has to look back."""

    def __init__(
        self, fork: Fork, component: SchedulableComponent, free: Mapping[str, list[int]]
    ) -> None:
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

    def __init__(
        self, fork: Fork, components: Sequence[SchedulableComponent], max_steps: int
    ) -> None:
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
