"""Reports each worker's health on its MultiKueueCluster.

The condition Active has one writer. That may be MultiKueue, and nothing shows whether MultiKueue is
on. So a dispatcher that uses a worker, but is not that writer, reports in a condition of its own.
"""

from contextlib import suppress

from dispatcher.fleet.access import Unusable
from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.outage import (
    BAD_CLIENT_CONFIGS,
    CONNECTION_FAILED,
    CONNECTION_FAILURES,
    report_type,
    status_writer,
)
from dispatcher.fleet.routes import Routes
from dispatcher.fleet.worker import Worker
from dispatcher.kube.errors import NotFound
from dispatcher.kube.meta import (
    annotations_of,
    condition_of,
    is_terminating,
    new_condition,
    status_of,
)
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.signal import Signal
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import api, messages, names
from dispatcher.kueue.keys import why_unreadable
from dispatcher.kueue.status import clip

_DELETION_WAITS = (
    "It is being deleted. It gets no new jobs, and is removed when its jobs have ended"
)
_DELETION_IS_STUCK = (
    "Its deletion is blocked, since jobs may still run there. "
    f'If none does, annotate it {names.DEAD}: "true"'
)


class ClusterController:
    def __init__(self, manager: ManagerCluster, fleet: Fleet, routes: Routes) -> None:
        self.reported: Signal[[Json, Json]] = Signal()
        """A cluster before and after we wrote its status."""
        self._manager = manager
        self._fleet = fleet
        self._routes = routes
        self._own_type = report_type(routes.controller_name)
        self._queue = WorkQueue("cluster", self._reconcile)

    async def run(self) -> None:
        with (
            self._manager.clusters.cache.changed.connected(self._on_cluster),
            self._fleet.worker_changed.connected(self._queue.add),
            self._routes.changed.connected(self._enqueue_all),
        ):
            self._enqueue_all()
            await self._queue.run()

    def _enqueue_all(self) -> None:
        for key in self._manager.clusters.cache:
            self._queue.add(key.name)

    def _on_cluster(self, _old: Json | None, new: Json | None) -> None:
        if new:
            self._queue.add(ObjectKey.of(new).name)

    async def _reconcile(self, name: str) -> None:
        clusters = self._manager.clusters
        cluster, worker = clusters.cache.get(ObjectKey("", name)), self._fleet.workers.get(name)
        if not (cluster and worker):
            return
        writes_active = status_writer(cluster) == self._routes.controller_name
        if not writes_active and self._is_used(name):
            if own := _own_report(cluster, worker, self._own_type):
                await self._set_own_report(cluster, own)
        elif condition_of(cluster, self._own_type):
            await self._set_own_report(cluster, None)
        elif writes_active and (own := _own_report(cluster, worker, self._own_type)):
            await self._set_active(cluster, own, worker.problem)

    def _is_used(self, name: str) -> bool:
        routes = filter(None, (self._routes.of(key.name) for key in self._manager.checks.cache))
        is_routed = any(name in (*each.clusters, *each.out_of_service) for each in routes)
        return is_routed or name in self._fleet.claims

    async def _set_own_report(self, cluster: Json, report: Json | None) -> None:
        if report == condition_of(cluster, self._own_type):
            return
        status = status_of(cluster)
        others = [each for each in status.get("conditions") or () if each["type"] != self._own_type]
        status = {**status, "conditions": [*others, report] if report else others}
        with suppress(NotFound):  # it was deleted, and our cache has yet to hear
            client = self._manager.client
            written = await client.replace_status(api.MULTIKUEUE_CLUSTERS, cluster, status)
            self._manager.clusters.cache.record(written)
            if report:
                self.reported.emit(cluster, written)

    async def _set_active(self, cluster: Json, report: Json, problem: Unusable | None) -> None:
        """Active gets MultiKueue's words for a problem, and the condition Outage gets ours."""
        reason, message, outage = report["reason"], report["message"], None
        if problem:
            outage = new_condition(cluster, names.OUTAGE, True, reason, message)
            reason, message = as_multikueue(problem)
            message += _remarks(cluster, problem)
        manager = self._manager
        if written := await manager.set_active(
            manager.clusters, cluster, not problem, reason, message, outage=outage
        ):
            self.reported.emit(cluster, written)


def _own_report(cluster: Json, worker: Worker, kind: str) -> Json | None:
    """The worker's health in our own words. None until it has answered or failed."""
    if problem := worker.problem:
        reason, message = problem.reason, str(problem)
    elif not worker.is_connected:
        return None
    elif is_terminating(cluster):
        reason, message = "Terminating", _DELETION_WAITS
    else:
        reason, message = "Active", messages.CLUSTER_IS_ACTIVE
    message += _remarks(cluster, problem)
    return new_condition(cluster, kind, not problem, reason, clip(message))


def _remarks(cluster: Json, problem: Unusable | None) -> str:
    stuck = _DELETION_IS_STUCK if problem and is_terminating(cluster) else ""
    misspelt = why_unreadable(annotations_of(cluster), names.DEAD)
    return "".join(f". {remark}" for remark in (stuck, misspelt) if remark)


def as_multikueue(problem: Unusable) -> tuple[str, str]:
    """The reason and the message of the condition Active."""
    if problem.reason in BAD_CLIENT_CONFIGS:
        return problem.reason, messages.bad_client_config(problem.summary)
    reason = CONNECTION_FAILED if problem.reason in CONNECTION_FAILURES else problem.reason
    return reason, problem.summary
