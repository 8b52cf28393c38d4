"""Calls each worker's estimator. One that fails or is slow does not delay the others.

gRPC and protobuf are slow to import, so they are loaded only when an `EstimatorClient` is made.
"""

import ssl
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Self

import anyio
import structlog
from anyio.abc import TaskGroup

from dispatcher.estimator.discovery import Target, cluster_of, service_key, targets_of
from dispatcher.estimator.errors import NoEstimate, NotReached
from dispatcher.kube.cache import Cache
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.signal import Signal
from dispatcher.placement.job import PodSet
from dispatcher.settings.configuration import EstimatorSettings
from dispatcher.settings.files import ReloadingTls
from dispatcher.settings.values import format_duration

if TYPE_CHECKING:
    from dispatcher.estimator.connection import EstimatorConnection

log = structlog.get_logger()


class EstimatorClient(anyio.AsyncContextManagerMixin):
    """Each call takes at most the settings' timeout, and raises only `NoEstimate`."""

    def __init__(
        self, settings: EstimatorSettings, services: Cache, *, logs_faults: bool = True
    ) -> None:
        """Raises a `ConfigurationError` if the TLS files cannot be used."""
        from dispatcher.estimator.connection import EstimatorConnection

        self.changed: Signal[[str]] = Signal()
        """That cluster's address has changed."""
        self._settings = settings
        self._services = services
        self._logs_faults = logs_faults
        self._tls = (
            ReloadingTls(settings.tls_files, ssl.PROTOCOL_TLS_CLIENT) if settings.uses_tls else None
        )
        self._connect = partial(EstimatorConnection, skips_verify=settings.insecure_skip_verify)
        self._tasks: TaskGroup | None = None
        self._connections: dict[str, EstimatorConnection] = {}
        self._causes: dict[str, dict[str, str]] = {}  # the last failure, by cluster and method

    @asynccontextmanager
    async def __asynccontextmanager__(self) -> AsyncIterator[Self]:
        with self._services.changed.connected(self._on_service):
            async with anyio.create_task_group() as self._tasks:
                try:
                    yield self
                finally:
                    self._tasks = None
                    self._disconnect(*self._connections)

    async def replicas(self, cluster: str, namespace: str, pod_set: PodSet) -> int:
        """How many such pods fit."""
        with self._calling(cluster, "replicas") as (connection, deadline):
            return await connection.replicas(cluster, namespace, pod_set, deadline)

    async def sets(self, cluster: str, namespace: str, pod_sets: Sequence[PodSet]) -> int:
        """How many times they fit, all together."""
        with self._calling(cluster, "sets") as (connection, deadline):
            return await connection.sets(cluster, namespace, pod_sets, deadline)

    def forget(self, cluster: str) -> None:
        self._disconnect(cluster)
        self._causes.pop(cluster, None)

    @contextmanager
    def _calling(self, cluster: str, method: str) -> Iterator[tuple["EstimatorConnection", float]]:
        timeout = self._settings.timeout
        try:
            try:
                connection = self._connection_to(cluster)
                with connection.in_use():
                    yield connection, anyio.current_time() + timeout
            except TimeoutError:
                late = f"the estimator did not answer within {format_duration(timeout)}"
                raise NotReached(late) from None
        except NoEstimate as error:
            self._log_change(cluster, method, error)
            raise
        self._log_change(cluster, method, None)

    def _connection_to(self, cluster: str) -> "EstimatorConnection":
        if self._tasks is None:
            raise NoEstimate("the estimator's client is not running")
        if self._tls and self._tls.reload():
            self._disconnect(*self._connections)
        connection = self._connections.get(cluster)
        if connection is None or connection.is_retired:
            key = service_key(self._settings, cluster)
            targets = targets_of(key, self._services.get(key), self._settings.port)
            tls = self._tls.current if self._tls else None
            connection = self._connections[cluster] = self._connect(targets, tls)
            self._tasks.start_soon(connection.run)
        return connection

    def _disconnect(self, *clusters: str) -> None:
        for cluster in clusters:
            if connection := self._connections.pop(cluster, None):
                connection.retire()

    def _on_service(self, old: Json | None, new: Json | None) -> None:
        key = ObjectKey.of(new or old or {})
        cluster = cluster_of(self._settings, key)
        if cluster and self._targets_or_cause(key, old) != self._targets_or_cause(key, new):
            self._disconnect(cluster)
            self.changed.emit(cluster)

    def _targets_or_cause(self, key: ObjectKey, service: Json | None) -> tuple[Target, ...] | str:
        try:
            return targets_of(key, service, self._settings.port)
        except NoEstimate as error:
            return error.cause

    def _log_change(self, cluster: str, method: str, error: NoEstimate | None) -> None:
        """Logs a failure when it begins, changes and ends."""
        causes = self._causes.setdefault(cluster, {})
        before, causes[method] = causes.get(method, ""), error.cause if error else ""
        if before == causes[method] or not self._logs_faults:
            return
        logger = log.bind(cluster=cluster, method=method)
        if error:
            logger.warning("No estimate", cause=error.cause, error=error.detail)
        else:
            logger.info("The estimator answers again")
