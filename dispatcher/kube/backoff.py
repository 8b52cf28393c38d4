"""Delays that grow with each failure."""

import random
from dataclasses import dataclass

_MOST_DOUBLINGS = 32  # past any cap, and short of overflowing a float


@dataclass(frozen=True, slots=True)
class Backoff:
    first: float
    longest: float

    def delay(self, failures: int) -> float:
        """Seconds to wait after that many failures in a row, jittered so that clients drift."""
        doublings = min(failures - 1, _MOST_DOUBLINGS)
        return min(self.first * 2.0**doublings, self.longest) * random.uniform(0.75, 1)
