"""Where settings came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Place:
    file: Path
    line: int
    is_kueues: bool = False

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True, slots=True)
class Sources:
    """The files applied, in order, and the place of each key (`a.b`) that a file set last."""

    files: tuple[Path, ...] = ()
    places: Mapping[str, Place] = field(default_factory=dict)
    kueues_origin: str | None = None
    """`multiKueue.origin`, unless `origin` was set after it. It names stock's objects."""

    def is_kueues(self, key: str) -> bool:
        return key in self.places and self.places[key].is_kueues

    def describe(self, key: str) -> str:
        """The start of a message about that key."""
        return f"{self.places[key]}: {key}" if key in self.places else key
