"""The requests that the stub has counted, sorted by what causes them."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from benchmarks.stub import manager

# Besides the Lease, the heartbeat is renewed, and each worker's identity is read again.
_PERIODIC = ("discovery", "leases", "admissionchecks/status", "namespaces")


class Tallied(NamedTuple):
    cluster: str
    verb: str
    resource: str
    code: int
    times: int

    @property
    def is_for_worker(self) -> bool:
        return self.cluster != manager.NAME

    @property
    def is_upkeep(self) -> bool:
        """Whether it is made with or without jobs."""
        return self.verb == "watch" or self.resource in _PERIODIC

    @property
    def is_work(self) -> bool:
        """Events are not: they trail what they tell of, by minutes after a burst."""
        return not self.is_upkeep and self.resource != "events"


def total(requests: Iterable[Tallied]) -> int:
    return sum(each.times for each in requests)


def summary(requests: Iterable[Tallied]) -> dict[str, int]:
    """With the workers taken together, as in `{"workers: create jobs 201": 2000}`."""
    counts: Counter[str] = Counter()
    for each in requests:
        side = "workers" if each.is_for_worker else each.cluster
        counts[f"{side}: {each.verb} {each.resource} {each.code}"] += each.times
    return dict(sorted(counts.items()))
