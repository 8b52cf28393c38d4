"""A run is long, so it stores what it has after each step, and outlives a step that fails."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import orjson


class Journal:
    def __init__(self, file: Path | None) -> None:
        self.failed: list[str] = []
        self._file = file

    def keep(self, results: object) -> None:
        """All that there are so far."""
        if self._file:
            self._file.write_bytes(orjson.dumps(results, option=orjson.OPT_INDENT_2))

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception:
            traceback.print_exc()
            self.failed.append(name)


def exit_if_any_failed(*journals: Journal) -> None:
    if failed := [name for journal in journals for name in journal.failed]:
        sys.exit(f"error: the figures are incomplete, as these failed: {', '.join(failed)}")
