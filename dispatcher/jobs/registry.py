"""The adapters that one dispatcher uses."""

from collections.abc import Iterable, Iterator

from dispatcher.jobs.adapter import JobAdapter


class Registry:
    """Keyed by group, version and kind. Of two adapters for one kind, the later wins."""

    def __init__(self, adapters: Iterable[JobAdapter] = ()) -> None:
        self._adapters = {(a.resource.api_version, a.resource.kind): a for a in adapters}

    def __iter__(self) -> Iterator[JobAdapter]:
        return iter(self._adapters.values())

    def find(self, api_version: str, kind: str) -> JobAdapter | None:
        return self._adapters.get((api_version, kind))
