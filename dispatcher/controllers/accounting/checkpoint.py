"""How far accounting has got. A leader stores it for its successor."""

from typing import Self

from pydantic import BaseModel, FiniteFloat, ValidationError

MAX_BEHIND = 100  # with the longest names, that many still fit in a condition's message


class Checkpoint(BaseModel, frozen=True):
    """Its times are Unix times."""

    counted: FiniteFloat
    """Usage up to then is in some replica's counters."""
    logged: FiniteFloat
    """The attempts that had ended by then have their log line."""
    behind: dict[str, FiniteFloat] = {}
    """The workers for which both hold only up to an earlier time."""

    @classmethod
    def decode(cls, text: str) -> Self | None:
        """One that cannot be read counts as absent."""
        try:
            return cls.model_validate_json(text)
        except ValidationError:
            return None

    def encode(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    def no_later_than(self, now: float) -> "Checkpoint":
        """Otherwise a time from a clock that was far ahead would stop counting until then."""
        behind = {name: min(until, now) for name, until in self.behind.items()}
        return Checkpoint(
            counted=min(self.counted, now), logged=min(self.logged, now), behind=behind
        )

    def counted_on(self, cluster: str) -> float:
        return self.behind.get(cluster, self.counted)

    def logged_on(self, cluster: str) -> float:
        return self.behind.get(cluster, self.logged)
