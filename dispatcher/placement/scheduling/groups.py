"""Which cluster each group of jobs is tied to.

A member that runs, or is about to, ties its group firmly. Until there is one, the first member that
has found room ties it for as long as it keeps that room, so a group never waits on a full worker
while another could take it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from dispatcher.kube.resources import Key
from dispatcher.placement.snapshot import Snapshot


@dataclass(slots=True)
class _Group:
    members: set[Key] = field(default_factory=set)
    firm: dict[Key, str] = field(default_factory=dict)
    loose: dict[Key, str] = field(default_factory=dict)

    @property
    def home(self) -> str | None:
        return next(iter((self.firm or self.loose).values()), None)


class Groups:
    def __init__(self, snapshot: Snapshot, on_moved: Callable[[Key], None]) -> None:
        """`on_moved` is called for each member of a group whose home has changed."""
        self._snapshot = snapshot
        self._on_moved = on_moved
        self._groups: dict[Key, _Group] = {}
        self._ties: dict[Key, tuple[Key, str | None, bool]] = {}

    def set(
        self, job: Key, group: Key | None, cluster: str | None = None, *, firm: bool = False
    ) -> None:
        """Say to which group a job belongs, if any, and to which cluster it ties that group."""
        before, after = self._ties.get(job), group and (group, cluster, firm)
        if before == after:
            return
        if before:
            del self._ties[job]
            old = self._groups[before[0]]
            old.members.remove(job)
            (old.firm if before[2] else old.loose).pop(job, None)
        if after:
            self._ties[job] = after
            new = self._groups.setdefault(after[0], _Group())
            new.members.add(job)
            if cluster:
                (new.firm if firm else new.loose)[job] = cluster
        for name in {tie[0] for tie in (before, after) if tie}:
            self._publish(name)

    def _publish(self, name: Key) -> None:
        group = self._groups[name]
        if group.home != self._snapshot.home_of(name):
            self._snapshot.set_home(name, group.home)
            for member in group.members:
                self._on_moved(member)
        if not group.members:
            del self._groups[name]
