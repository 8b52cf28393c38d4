"""Writes on each MultiKueueCluster what a restart must not lose: its identity, and a finalizer.

While a worker is in use, the finalizer keeps its MultiKueueCluster and its Secret, without which
nobody could follow or remove what runs there. If the role forbids these writes, all else works.
"""

import math

import anyio
import structlog

from dispatcher.fleet.access import Source
from dispatcher.fleet.fleet import LEAVING_POLL_SECONDS, Fleet
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.outage import status_writer
from dispatcher.kube.errors import Forbidden, NotFound
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import annotations_of, is_terminating, uid_of
from dispatcher.kube.resources import Json, ObjectKey, Resource
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import names
from dispatcher.settings.configuration import Configuration

log = structlog.get_logger()

LINGER_SECONDS = 60  # or a worker that runs one job at a time would cost four writes for each
SECRET_GRACE_SECONDS = 3  # unless its MultiKueueCluster is deleted by then, it is being replaced
_RETRY_FORBIDDEN_SECONDS = 300


class ProtectionController:
    def __init__(self, manager: ManagerCluster, fleet: Fleet, configuration: Configuration) -> None:
        self._manager = manager
        self._fleet = fleet
        self._configuration = configuration
        self._finalizer = _finalizer_for(configuration)
        self._clusters = WorkQueue("cluster", self._reconcile_cluster)
        self._secrets = WorkQueue("secret", self._reconcile_secret)
        self._recorded: dict[str, str] = {}
        self._waiting_since: dict[str, float] = {}
        """By UID, since when each finalizer has had no reason to stay."""
        self._forbidden_until: dict[Resource, float] = {}

    async def run(self) -> None:
        manager, fleet = self._manager, self._fleet
        with (
            manager.clusters.cache.changed.connected(self._on_cluster),
            manager.secrets.cache.changed.connected(self._on_secret),
            fleet.worker_changed.connected(self._clusters.add),
            fleet.identity_changed.connected(self._clusters.add),
            fleet.claims.changed.connected(self._clusters.add),
        ):
            for key in manager.clusters.cache:
                self._clusters.add(key.name)
            for key in manager.secrets.cache:
                self._secrets.add(key.name)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._secrets.run)
                await self._clusters.run()

    def _on_cluster(self, old: Json | None, new: Json | None) -> None:
        for cluster in filter(None, (old, new)):
            self._clusters.add(ObjectKey.of(cluster).name)
            if (source := Source.of(cluster)).kind == "Secret":
                self._secrets.add(source.location)

    def _on_secret(self, _old: Json | None, new: Json | None) -> None:
        if new:
            self._secrets.add(ObjectKey.of(new).name)

    async def _reconcile_cluster(self, name: str) -> None:
        clusters = self._manager.clusters
        if not (cluster := clusters.cache.get(ObjectKey("", name))):
            self._recorded.pop(name, None)
            return
        is_kept = self._should_keep_cluster(name, cluster)
        metadata = self._finalizer_edit(cluster, is_kept)
        if identity := self._identity_to_record(name, cluster, is_kept):
            metadata["annotations"] = {names.WORKER_IDENTITY: identity}
        if await self._patch(clusters, cluster, metadata) and identity:
            self._recorded[name] = identity

    def _should_keep_cluster(self, name: str, cluster: Json) -> bool:
        if not self._has_finalizer(cluster):
            return self._fleet.is_in_use(name)
        is_leaving = is_terminating(cluster)
        self._clusters.add_after(name, LEAVING_POLL_SECONDS if is_leaving else LINGER_SECONDS)
        delay = 0 if is_leaving else LINGER_SECONDS
        return self._time_left(cluster, delay, is_needed=not self._fleet.is_unused(name)) > 0

    def _identity_to_record(self, name: str, cluster: Json, is_kept: bool) -> str | None:
        """Each value is written once, so that two dispatchers cannot fight over it."""
        worker = self._fleet.workers.get(name)
        writes_status = status_writer(cluster) == self._configuration.controller_name
        if not (worker and (is_kept or writes_status)):
            return None
        known, recorded = (
            worker.verifier.known,
            annotations_of(cluster).get(names.WORKER_IDENTITY),
        )
        is_new = str(known) not in (recorded, self._recorded.get(name))
        if worker.is_connected and worker.is_settled and is_new:
            return str(known)
        return str(known) if worker.has_ever_synced and not recorded else None

    async def _reconcile_secret(self, name: str) -> None:
        secrets = self._manager.secrets
        if not (secret := secrets.cache.get(ObjectKey(self._configuration.namespace, name))):
            return
        users = list(filter(self._has_finalizer, self._fleet.by_source[Source("Secret", name)]))
        is_kept = bool(users)
        if users and is_terminating(secret) and self._has_finalizer(secret):
            is_needed = any(map(is_terminating, users))
            time_left = self._time_left(secret, SECRET_GRACE_SECONDS, is_needed=is_needed)
            is_kept = time_left > 0
            if 0 < time_left < math.inf:
                self._secrets.add_after(name, time_left)
        await self._patch(secrets, secret, self._finalizer_edit(secret, is_kept))

    def _time_left(self, obj: Json, delay: float, *, is_needed: bool) -> float:
        """How much longer its finalizer stays. It is removed `delay` after it was last needed."""
        if is_needed:
            self._waiting_since.pop(uid_of(obj), None)
            return math.inf
        now = anyio.current_time()
        return self._waiting_since.setdefault(uid_of(obj), now) + delay - now

    def _has_finalizer(self, obj: Json) -> bool:
        return self._finalizer in obj["metadata"].get("finalizers", ())

    def _finalizer_edit(self, obj: Json, is_kept: bool) -> Json:
        others = [each for each in obj["metadata"].get("finalizers", ()) if each != self._finalizer]
        if self._has_finalizer(obj):
            return {} if is_kept else {"finalizers": others}
        may_add = is_kept and not is_terminating(obj)
        return {"finalizers": [*others, self._finalizer]} if may_add else {}

    async def _patch(self, informer: Informer, obj: Json, metadata: Json) -> bool:
        """Returns whether it was written."""
        kind, now = informer.resource, anyio.current_time()
        if not metadata or now < self._forbidden_until.get(kind, now):
            return False
        patch = {"metadata": metadata}
        try:
            informer.cache.record(await self._manager.client.patch_unchanged(kind, obj, patch))
        except NotFound:
            return False
        except Forbidden as error:
            if kind not in self._forbidden_until:
                log.warning(
                    "Cannot write workers' finalizers or identities; "
                    "grant patch in the dispatcher's role",
                    resource=str(kind),
                    error=str(error),
                )
            self._forbidden_until[kind] = now + _RETRY_FORBIDDEN_SECONDS
            return False
        if "finalizers" in metadata:
            self._waiting_since.pop(uid_of(obj), None)
        return True


def _finalizer_for(configuration: Configuration) -> str:
    """Dispatchers that share a manager each have their own."""
    if not configuration.has_own_name:
        return names.IN_USE
    return names.of_controller(names.IN_USE, configuration.controller_name)
