"""A priority queue whose items can be moved and removed without leaving stale entries."""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from itertools import count
from typing import Any, Generic, TypeVar

Item = TypeVar("Item", bound=Hashable)
Order = TypeVar("Order")


class PriorityQueue(Generic[Item, Order]):
    """The lowest order comes first, and among equals the item that was put first."""

    def __init__(self) -> None:
        self._sorted: list[tuple[Any, int, Item]] = []
        self._entries: dict[Item, tuple[Order, int, Item]] = {}
        self._arrivals = count()

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, item: object) -> bool:
        return item in self._entries

    def __iter__(self) -> Iterator[Item]:
        return (item for _, _, item in self._sorted)

    def __getitem__(self, position: int) -> Item:
        return self._sorted[position][2]

    def items_from(self, order: Order) -> Iterator[Item]:
        """Those of that order or a later one."""
        positions = range(bisect_left(self._sorted, (order,)), len(self._sorted))
        return (self._sorted[each][2] for each in positions)

    def position_of(self, item: Item) -> int:
        return bisect_left(self._sorted, self._entries[item])

    def order_of(self, item: Item) -> Order:
        return self._entries[item][0]

    def put(self, item: Item, order: Order) -> None:
        self.discard(item)
        entry = self._entries[item] = order, next(self._arrivals), item
        insort(self._sorted, entry)

    def discard(self, item: Item) -> None:
        if entry := self._entries.pop(item, None):
            del self._sorted[bisect_left(self._sorted, entry)]

    def first(self) -> tuple[Item, Order]:
        order, _, item = self._sorted[0]
        return item, order

    @property
    def first_order(self) -> Order | None:
        return self.first()[1] if self._sorted else None

    @property
    def last_order(self) -> Order:
        return self._entries[self._sorted[-1][2]][0]

    def take_until(self, last: Order) -> Iterator[Item]:
        while self._sorted and self._sorted[0][0] <= last:
            item, _ = self.first()
            self.discard(item)
            yield item
