"""How much a ClusterQueue can have, given what the others in its tree of cohorts lend and use.

Each member keeps back the quota above its lending limit and pools the rest with its parent. What it
uses beyond the part kept back comes out of that pool.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from dispatcher.kueue.queues import Limits, QuotaSpec
from dispatcher.placement.quota import Quota, Usage

_NO_QUOTA = QuotaSpec(parent="", groups=(), limits={})
_NO_LIMITS = Limits()


@dataclass(slots=True, eq=False)
class Member:
    """A ClusterQueue or a cohort."""

    spec: QuotaSpec
    used: Usage = field(default_factory=dict)
    parent: "Member | None" = None
    children: list["Member"] = field(default_factory=list)
    _sums: dict[tuple[str, str], tuple[int, int, int]] = field(default_factory=dict)

    def quota(self, key: tuple[str, str]) -> Quota:
        """For one flavor and resource."""
        available, capacity = self._available(key)
        nominal = self.spec.limits.get(key, _NO_LIMITS).nominal
        return Quota(nominal, self.used.get(key, 0), max(available, 0), capacity)

    def ancestors(self) -> Iterator["Member"]:
        member: Member | None = self
        while member:
            yield member
            member = member.parent

    def _available(self, key: tuple[str, str]) -> tuple[int, int]:
        """What it could have now, and if nothing ran."""
        total, kept, used = self._sum(key)
        if self.parent is None:
            return total - used, total
        pool_now, pool_idle = self.parent._available(key)
        now, idle = max(kept - used, 0) + pool_now, kept + pool_idle
        borrowing = self.spec.limits.get(key, _NO_LIMITS).borrowing
        if borrowing is None:
            return now, idle
        return min(now, total + borrowing - used), min(idle, total + borrowing)

    def _sum(self, key: tuple[str, str]) -> tuple[int, int, int]:
        """Its quota with what its children pool, the part of that it keeps back, and its usage."""
        if key not in self._sums:
            limits = self.spec.limits.get(key, _NO_LIMITS)
            total, used = limits.nominal, self.used.get(key, 0)
            for child in self.children:
                child_total, child_kept, child_used = child._sum(key)
                total += child_total - child_kept
                used += max(child_used - child_kept, 0)
            kept = 0 if limits.lending is None else max(total - limits.lending, 0)
            self._sums[key] = total, kept, used
        return self._sums[key]


def link(queues: Iterable[Member], cohorts: Mapping[str, QuotaSpec]) -> None:
    """Join ClusterQueues into trees. A cohort exists as soon as something names it."""
    members = {name: Member(spec) for name, spec in cohorts.items()}
    for child in (*members.values(), *queues):
        if child.spec.parent:
            parent = members.setdefault(child.spec.parent, Member(_NO_QUOTA))
            if child not in parent.ancestors():  # a cycle, which Kueue reports, must not hang us
                child.parent = parent
                parent.children.append(child)
