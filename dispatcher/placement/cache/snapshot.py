"""The fleet as a cycle sees it: what the workers report, and what we assume on top of that."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple

from dispatcher.kube.needs import MAX_NEEDS, Need
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue.namespaces import QueueSource
from dispatcher.placement.cache.cluster_info import Assumption, ClusterInfo
from dispatcher.placement.cache.estimates import Estimates
from dispatcher.placement.cache.need_answers import NeedAnswers
from dispatcher.placement.cluster import Cluster
from dispatcher.placement.job import Job


class Snapshot:
    """Plugins only read it."""

    def __init__(self) -> None:
        self.workers: dict[str, ClusterInfo] = {}
        self.queue_sources: dict[ObjectKey, QueueSource] = {}
        """The manager's LocalQueues that are created on a worker which lacks them."""
        self.estimates: Estimates | None = None
        """`None` unless the workers' estimators are asked."""
        self.needs = NeedAnswers()
        self._assumptions: dict[tuple[ObjectKey, str], tuple[ClusterInfo, Assumption]] = {}
        self._homes: dict[ObjectKey, str] = {}
        self._undo: list[Callable[[], None]] | None = None

    def worker(self, name: str) -> ClusterInfo:
        """The one of that name, which is added if it is new."""
        if name not in self.workers:
            self.workers[name] = ClusterInfo(name, self.queue_sources)
        return self.workers[name]

    def cluster(self, job: Job, name: str) -> Cluster:
        """One that we know nothing of is unreachable."""
        worker = self.workers.get(name)
        return worker.view(job.queue_key) if worker else Cluster(name=name, reachable=False)

    def clusters(self, job: Job, names: Iterable[str] | None = None) -> list[Cluster]:
        return [self.cluster(job, name) for name in (self.workers if names is None else names)]

    def home_of(self, group: ObjectKey) -> str | None:
        """The cluster to which a group of jobs is tied."""
        return self._homes.get(group)

    def set_home(self, group: ObjectKey, cluster: str | None) -> None:
        self._on_revert(partial(self.set_home, group, self._homes.pop(group, None)))
        if cluster is not None:
            self._homes[group] = cluster

    def assume(self, job: Job, cluster: str, *, admitted: bool = True) -> Assumption:
        """Count the job against the cluster's quota if it has room, or else in its backlog."""
        self.forget(job.key, cluster)
        view = self.cluster(job, cluster)
        usage = view.fit(job).usage if admitted else {}
        assumption = Assumption(view.queue.name if view.queue else "", usage)
        if worker := self.workers.get(cluster):
            self._add(job.key, worker, assumption)
        return assumption

    def forget(self, job: ObjectKey, cluster: str) -> None:
        if found := self._assumptions.pop((job, cluster), None):
            worker, assumption = found
            worker.count(assumption, -1)
            self._on_revert(partial(self._add, job, worker, assumption))

    def expect_pods(self, job: Job, cluster: str) -> None:
        """Count the job against the cluster's nodes."""
        if self.estimates:
            self.estimates.expect(job, cluster)
            self._on_revert(partial(self.estimates.forget, job.key, cluster))

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Undoes the assumptions and homes that are set in the block."""
        undo = self._undo = []
        try:
            yield
        finally:
            self._undo = None
            for step in reversed(undo):
                step()

    def _add(self, job: ObjectKey, worker: ClusterInfo, assumption: Assumption) -> None:
        self._assumptions[job, worker.name] = worker, assumption
        worker.count(assumption, +1)
        self._on_revert(partial(self.forget, job, worker.name))

    def _on_revert(self, undo: Callable[[], None]) -> None:
        if self._undo is not None:
            self._undo.append(undo)


class _Tie(NamedTuple):
    group: ObjectKey
    cluster: str | None
    is_firm: bool
    needs: tuple[Need, ...]


@dataclass(slots=True)
class _Group:
    members: set[ObjectKey] = field(default_factory=set)
    needed: Counter[Need] = field(default_factory=Counter)
    """By how many members, in the order in which they came to be needed."""
    firm: dict[ObjectKey, str] = field(default_factory=dict)
    loose: dict[ObjectKey, str] = field(default_factory=dict)

    @property
    def home(self) -> str | None:
        return next(iter((self.firm or self.loose).values()), None)

    @property
    def needs(self) -> tuple[Need, ...]:
        """What its home must have. None once that is settled, or one member could stop the rest."""
        return () if self.firm else tuple(islice(self.needed, MAX_NEEDS))

    def forget_unneeded(self, needs: Iterable[Need]) -> None:
        for need in needs:
            if not self.needed[need]:
                del self.needed[need]


class Groups:
    """Which cluster each group of jobs is tied to.

    A member that runs, or is about to, ties its group firmly. Until there is one, the first member
    that has found room ties it for as long as it keeps that room. So a group never waits on a full
    worker while another could take it.
    """

    def __init__(self, snapshot: Snapshot, on_moved: Callable[[ObjectKey], None]) -> None:
        """`on_moved` is called for each member of a group whose home or needs have changed."""
        self._snapshot = snapshot
        self._on_moved = on_moved
        self._groups: dict[ObjectKey, _Group] = {}
        self._ties: dict[ObjectKey, _Tie] = {}

    def set(
        self,
        job: ObjectKey,
        group: ObjectKey | None,
        cluster: str | None = None,
        *,
        firm: bool = False,
        needs: tuple[Need, ...] = (),
    ) -> None:
        """Say to which group a job belongs, if any, and to which cluster it ties that group."""
        before, after = self._ties.get(job), group and _Tie(group, cluster, firm, needs)
        if before == after:
            return
        if before:
            del self._ties[job]
            old = self._groups[before.group]
            old.members.remove(job)
            old.needed.subtract(before.needs)
            (old.firm if before.is_firm else old.loose).pop(job, None)
        if after:
            self._ties[job] = after
            new = self._groups.setdefault(after.group, _Group())
            new.members.add(job)
            new.needed.update(needs)
            if cluster:
                (new.firm if firm else new.loose)[job] = cluster
        if before:  # last, since a need that lost its place would wake every member
            old.forget_unneeded(before.needs)
        for name in {tie.group for tie in (before, after) if tie}:
            self._publish(name)

    def _publish(self, name: ObjectKey) -> None:
        group, answers = self._groups[name], self._snapshot.needs
        before = set(answers.of_groups.pop(name, ()))
        if needs := group.needs:
            answers.of_groups[name] = needs
        # Dropping a need that ruled no worker out changes no member's choice.
        was_blocked = any(map(answers.is_missing_anywhere, before.difference(needs)))
        has_grown = not before.issuperset(needs)
        if group.home != self._snapshot.home_of(name) or has_grown or was_blocked:
            self._snapshot.set_home(name, group.home)
            for member in group.members:
                self._on_moved(member)
        if not group.members:
            del self._groups[name]
