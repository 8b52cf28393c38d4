"""The fleet as a cycle sees it: what the workers report, and what we assume on top of that."""

from collections.abc import Callable, Iterable
from functools import partial

from dispatcher.kube.resources import Key
from dispatcher.placement.cluster import Cluster
from dispatcher.placement.estimates import Estimates
from dispatcher.placement.job import Job
from dispatcher.placement.worker import Assumption, Worker


class Snapshot:
    """Plugins only read it. A trial may `fork` it, `assume` placements, and `revert` them."""

    def __init__(self) -> None:
        self.workers: dict[str, Worker] = {}
        self.estimates: Estimates | None = None
        """`None` unless the workers' estimators are asked."""
        self._assumptions: dict[tuple[Key, str], tuple[Worker, Assumption]] = {}
        self._homes: dict[Key, str] = {}
        self._forks: list[list[Callable[[], None]]] = []

    def worker(self, name: str) -> Worker:
        """The one of that name, which is added if it is new."""
        if name not in self.workers:
            self.workers[name] = Worker(name)
        return self.workers[name]

    def cluster(self, job: Job, name: str) -> Cluster:
        """One that we know nothing of is unreachable."""
        worker = self.workers.get(name)
        return worker.view(job.queue_key) if worker else Cluster(name=name, reachable=False)

    def clusters(self, job: Job, names: Iterable[str] | None = None) -> list[Cluster]:
        return [self.cluster(job, name) for name in (self.workers if names is None else names)]

    def home_of(self, group: Key) -> str | None:
        """The cluster to which a group of jobs is tied."""
        return self._homes.get(group)

    def set_home(self, group: Key, cluster: str | None) -> None:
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

    def forget(self, job: Key, cluster: str) -> None:
        if found := self._assumptions.pop((job, cluster), None):
            worker, assumption = found
            worker.count(assumption, -1)
            self._on_revert(partial(self._add, job, worker, assumption))

    def expect_pods(self, job: Job, cluster: str) -> None:
        """Count the job against the cluster's nodes."""
        if self.estimates:
            self.estimates.expect(job, cluster)
            self._on_revert(partial(self.estimates.forget, job.key, cluster))

    def fork(self) -> None:
        """Start a layer of assumptions and homes, which `commit` keeps or `revert` undoes."""
        self._forks.append([])

    def commit(self) -> None:
        undo = self._forks.pop()
        if self._forks:
            self._forks[-1].extend(undo)

    def revert(self) -> None:
        for undo in self._forks[-1][::-1]:
            undo()
        self._forks.pop()

    def _add(self, job: Key, worker: Worker, assumption: Assumption) -> None:
        self._assumptions[job, worker.name] = worker, assumption
        worker.count(assumption, +1)
        self._on_revert(partial(self.forget, job, worker.name))

    def _on_revert(self, undo: Callable[[], None]) -> None:
        if self._forks:
            self._forks[-1].append(undo)
