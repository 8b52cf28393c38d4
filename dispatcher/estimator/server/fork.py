"""What is free on the nodes, supposing that some more pods were there.

A fork never changes. Placing pods gives a new one, which shares the columns that they do not touch,
so to revert is to go on with the old one.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from dispatcher.estimator.server.amounts import SLOTS, Amounts

Column: TypeAlias = NDArray[np.int64]
Layout: TypeAlias = Callable[[Column, int], Column]
"""From the room on each node and a number of pods, how many go to each."""


@dataclass(frozen=True, slots=True, eq=False)
class Component:
    """Pods of one shape."""

    amounts: Amounts
    rows: Column
    """Of the nodes that they may go to, in the order in which those are tried."""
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
    columns: Mapping[str, Column]
    """By resource. Each has a row for each node."""

    def free(self, resource: str) -> Column:
        column = self.columns.get(resource)
        return np.zeros_like(self.columns[SLOTS]) if column is None else column

    def room(self, component: Component) -> Column:
        """How many of its pods each of its nodes has room for."""
        by_resource = (self.free(name) // amount for name, amount in component.amounts.items())
        return reduce(np.minimum, by_resource)[component.rows]

    def capacity(self, component: Component) -> int:
        return int(self.room(component).sum())

    def with_pods(self, component: Component, counts: Column) -> "Fork":
        """`counts` says how many go to each of its nodes."""
        by_row = np.zeros_like(self.columns[SLOTS])
        by_row[component.rows] = counts
        left = {name: self.free(name) - by_row * each for name, each in component.amounts.items()}
        return Fork({**self.columns, **left})

    def with_sets(
        self, components: Iterable[Component], sets: int = 1, layout: Layout = first_fit
    ) -> tuple["Fork", bool]:
        """Places one component after another until a pod finds no room. Tells whether all did."""
        fork = self
        for component in components:
            pods = component.replicas * sets
            counts = layout(fork.room(component), pods)
            fork = fork.with_pods(component, counts)
            if counts.sum() < pods:
                return fork, False
        return fork, True
