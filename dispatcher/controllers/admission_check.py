"""Tells Kueue whether each of our AdmissionChecks has a worker to send jobs to."""

from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.routes import Route, Routes
from dispatcher.kube.meta import true_condition
from dispatcher.kube.resources import ObjectKey
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import messages

_NO_CLUSTERS = "The config has no clusters, other than any that are dead or being deleted"
_QUOTA_IS_MANUAL = (
    "The config asks for quotaManagement: Automated, but the dispatcher's quotaAutomation is off, "
    "so quotas stay as they are"
)


class AdmissionCheckController:
    def __init__(self, manager: ManagerCluster, fleet: Fleet, routes: Routes) -> None:
        self._manager = manager
        self._fleet = fleet
        self._routes = routes
        self._queue = WorkQueue("admissionCheck", self._reconcile)

    async def run(self) -> None:
        with (
            self._manager.checks.cache.changed.connected(self._enqueue_all),
            self._routes.changed.connected(self._enqueue_all),
            self._fleet.worker_changed.connected(self._enqueue_all),
        ):
            self._enqueue_all()
            await self._queue.run()

    def _enqueue_all(self, *_: object) -> None:
        for key in self._manager.checks.cache:
            self._queue.add(key)

    async def _reconcile(self, key: ObjectKey) -> None:
        check, route = self._manager.checks.cache.get(key), self._routes.of(key.name)
        if not (check and route):
            return
        active, reason, message = self._condition_for(route)
        if route.automates_quota and not self._manager.automates_quota:
            message = f"{message}. {_QUOTA_IS_MANUAL}"
        # While workers connect, only ever activate a check, or each restart would stop the queue.
        is_premature = not active or true_condition(check, "Active") is not None
        if not (is_premature and self._is_settling(route)):
            await self._manager.set_active(self._manager.checks, check, active, reason, message)

    def _condition_for(self, route: Route) -> tuple[bool, str, str]:
        if route.problem:
            return False, "BadConfig", messages.bad_parameters(route.problem)
        workers = self._fleet.workers
        missing = [name for name in route.clusters if name not in workers]
        inactive = [n for n in route.clusters if n in workers and not workers[n].is_connected]
        faults = messages.unusable_clusters(missing, inactive)
        if len(missing) + len(inactive) == len(route.clusters):
            return False, "NoUsableClusters", faults or _NO_CLUSTERS
        if faults:
            return True, "SomeActiveClusters", faults
        return True, "Active", messages.CHECK_IS_ACTIVE

    def _is_settling(self, route: Route) -> bool:
        return any(self._fleet.is_settling(name) for name in route.clusters)
