"""Virtual time."""

import heapq
from itertools import count


class Clock:
    def __init__(self):
        self.now = 0.0
        self._events = []
        self._order = count()

    @property
    def next_time(self):
        return self._events[0][0] if self._events else None

    def after(self, seconds, call, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), call, arguments))

    def step(self):
        self.now, _, call, arguments = heapq.heappop(self._events)
        call(*arguments)
