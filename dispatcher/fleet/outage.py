"""Why we cannot see what a worker holds."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Outage:
    reason: str
    message: str
    silent_since: float = math.inf
    """Infinite while it is too early to say, or while the worker may well be alive."""
    is_dead: bool = False
    """Whether an operator has declared that nothing runs there."""
    since: float = math.inf
    """When we lost sight of it, whatever the cause. Infinite while it is too early to say."""
