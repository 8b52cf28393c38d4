"""The views of a whole fleet, kept in step with informers that `watching` runs.

A job's view is worked out when its Workload changes, and the change is numbered, so that a reader
can ask for only what is new to it.
"""

from collections import deque
from dataclasses import dataclass, field
from itertools import islice

from dispatcher.kube.cache import Index
from dispatcher.kube.client import Scope
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import uid_of
from dispatcher.kube.resources import EVENTS, Json, Key
from dispatcher.kueue import api
from dispatcher.kueue.workload import Workload
from dispatcher.survey.jobs import Details, JobView, details_of, view_of
from dispatcher.survey.workers import Health, Quota, WorkerView, health_of, quota_of, views_of

REMEMBERED_CHANGES = 10_000


@dataclass(slots=True)
class WorkerQueues:
    """One worker's queues, as its own API server has them."""

    local: Informer = field(default_factory=lambda: Informer(api.LOCAL_QUEUES))
    cluster: Informer = field(default_factory=lambda: Informer(api.CLUSTER_QUEUES))
    obstacle: str = ""
    """Why there is no connection to run the informers on."""

    @property
    def problem(self) -> str:
        if self.local.healthy and self.cluster.healthy:
            return ""
        return self.obstacle or str(self.local.error or self.cluster.error or "no answer yet")


class FleetModel:
    def __init__(self, namespace: str = "") -> None:
        """Jobs are those of one namespace, or of all."""
        self.namespace = namespace
        self.workloads = Informer(api.WORKLOADS, Scope(namespace))
        self.clusters = Informer(api.MULTIKUEUE_CLUSTERS)
        self.local_queues = Informer(api.LOCAL_QUEUES, Scope(namespace))
        self.events = Informer(EVENTS, Scope(namespace, fields="regarding.kind=Workload"))
        self.worker_queues: dict[str, WorkerQueues] = {}
        self.silence = ""
        """Why the manager did not answer when it was last asked."""
        self.jobs: dict[Key, JobView] = {}
        """By Workload."""
        self.revision = 0
        self._changes: deque[Key] = deque(maxlen=REMEMBERED_CHANGES)
        self._unreachable: set[str] = set()
        self._events_of = Index(self.events.cache, lambda event: [event["regarding"].get("uid")])
        self.workloads.cache.changed.connect(self._on_workload)
        self.clusters.cache.changed.connect(self._on_cluster)

    def changed_since(self, revision: int) -> set[Key] | None:
        """The jobs that came, changed or went. None if that revision is not remembered."""
        count = self.revision - revision
        if not 0 <= count <= len(self._changes):
            return None
        return set(islice(reversed(self._changes), count))

    def details(self, key: Key) -> Details:
        workload = self.workloads.cache[key]
        return details_of(Workload(workload), self._events_of[uid_of(workload)])

    def workers(self) -> list[WorkerView]:
        return views_of(self.clusters.cache, self.jobs.values(), self._quotas())

    def hidden(self) -> list[str]:
        """What cannot be shown, and why."""
        jobs = f"jobs in namespace {self.namespace}" if self.namespace else "jobs of all namespaces"
        losses = {
            self.workloads: jobs,
            self.clusters: "the workers' health, labels and capacity",
            self.events: "the events in each job's history",
        }
        notes = [
            f"Not shown: {loss}. You may not list {informer.resource}."
            for informer, loss in losses.items()
            if _is_hidden(informer)
        ]
        workers_by_problem: dict[str, list[str]] = {}
        for name, queues in sorted(self.worker_queues.items()):
            if queues.problem:
                workers_by_problem.setdefault(queues.problem, []).append(name)
        for problem, workers in workers_by_problem.items():
            whose = ", ".join(workers) if len(workers) <= 3 else f"{len(workers)} workers"
            notes.append(
                f"Not shown: the capacity of {whose} ({problem}). "
                "Quota in use there counts only the jobs listed."
            )
        return notes

    def staleness(self) -> str:
        """Why the views may be out of date, if they may."""
        informers = self.workloads, self.clusters
        errors = (str(each.error) for each in informers if each.error and not _is_hidden(each))
        return self.silence or next(errors, "")

    def _quotas(self) -> dict[str, dict[str, Quota]]:
        feeders = self.local_queues
        fed_by = feeders.cache if feeders.healthy and feeders.cache else None
        return {
            name: quota_of(queues.local.cache, queues.cluster.cache, fed_by)
            for name, queues in self.worker_queues.items()
            if not queues.problem
        }

    def _on_workload(self, old: Json | None, new: Json | None) -> None:
        self._update(Key.of(new or old or {}))

    def _on_cluster(self, old: Json | None, new: Json | None) -> None:
        name = Key.of(new or old or {}).name
        if (health_of(new) is Health.INACTIVE) != (name in self._unreachable):
            self._unreachable ^= {name}
            for key in [key for key, job in self.jobs.items() if job.worker == name]:
                self._update(key)

    def _update(self, key: Key) -> None:
        found = self.workloads.cache.get(key)
        view = None
        if found and not Workload(found).was_replaced:
            view = view_of(Workload(found), self._unreachable)
        if view == self.jobs.get(key):
            return
        if view:
            self.jobs[key] = view
        else:
            del self.jobs[key]
        self.revision += 1
        self._changes.append(key)


def _is_hidden(informer: Informer) -> bool:
    """What was listed before the refusal is still shown, as stale."""
    return informer.is_forbidden and not informer.cache
