"""Asks each cluster's estimator. One that fails or is slow costs no other cluster anything.

Importing this loads neither gRPC nor protobuf; making an `EstimatorClient` does.
"""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Self

import anyio
import structlog
from anyio.abc import TaskGroup

from dispatcher.estimator.discovery import Target, cluster_of, service_key, targets_of
from dispatcher.estimator.errors import NoEstimate, NotReached
from dispatcher.estimator.tls import TlsFiles
from dispatcher.kube.cache import Cache
from dispatcher.kube.resources import Json, ObjectKey, Resource
from dispatcher.kube.signal import Signal
from dispatcher.placement.job import PodSet
from dispatcher.settings.configuration import EstimatorSettings
from dispatcher.settings.values import format_duration

if TYPE_CHECKING:
    from dispatcher.estimator.connection import EstimatorConnection

log = structlog.get_logger()


class EstimatorClient(anyio.AsyncContextManagerMixin):
    """Each question takes at most the settings' timeout, and raises only `NoEstimate`."""

    def __init__(
        self, settings: EstimatorSettings, services: Cache, *, logs_faults: bool = True
    ) -> None:
        """Raises a `ConfigurationError` if the TLS files cannot be used."""
        from dispatcher.estimator import connection, questions

        self.changed: Signal[[str]] = Signal()
        """That cluster's address has changed."""
        self._settings = settings
        self._services = services
        self._logs_faults = logs_faults
        self._tls = TlsFiles(settings)
        self._connect, self._questions = connection.EstimatorConnection, questions
        self._tasks: TaskGroup | None = None
        self._connections: dict[str, EstimatorConnection] = {}
        self._faults: dict[str, dict[str, str]] = {}  # the last cause, by cluster and question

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
        with self._asking(cluster, "replicas") as (connection, deadline):
            return await self._questions.replicas(connection, deadline, cluster, namespace, pod_set)

    async def sets(self, cluster: str, namespace: str, pod_sets: Sequence[PodSet]) -> int:
        """How many times they fit, all together."""
        with self._asking(cluster, "sets") as (connection, deadline):
            return await self._questions.sets(connection, deadline, cluster, namespace, pod_sets)

    async def unschedulable(
        self, cluster: str, resource: Resource, key: ObjectKey, threshold_seconds: float
    ) -> int:
        """How many of that object's pods have found no node for longer than the threshold."""
        with self._asking(cluster, "unschedulable") as (connection, deadline):
            return await self._questions.unschedulable(
                connection, deadline, cluster, resource, key, threshold_seconds
            )

    def forget(self, cluster: str) -> None:
        self._disconnect(cluster)
        self._faults.pop(cluster, None)

    @contextmanager
    def _asking(self, cluster: str, question: str) -> Iterator[tuple["EstimatorConnection", float]]:
        timeout = self._settings.timeout
        try:
            try:
                connection = self._connection_to(cluster)
                with connection.held():
                    yield connection, anyio.current_time() + timeout
            except TimeoutError:
                late = f"the estimator did not answer within {format_duration(timeout)}"
                raise NotReached(late) from None
        except NoEstimate as fault:
            self._note(cluster, question, fault)
            raise
        self._note(cluster, question, None)

    def _connection_to(self, cluster: str) -> "EstimatorConnection":
        if self._tasks is None:
            raise NoEstimate("the estimator's client is not running")
        if self._tls.reload():
            self._disconnect(*self._connections)
        connection = self._connections.get(cluster)
        if connection is None or connection.is_retired:
            key = service_key(self._settings, cluster)
            targets = targets_of(key, self._services.get(key), self._settings.port)
            connection = self._connections[cluster] = self._connect(targets, self._tls.current)
            self._tasks.start_soon(connection.run)
        return connection

    def _disconnect(self, *clusters: str) -> None:
        for cluster in clusters:
            if connection := self._connections.pop(cluster, None):
                connection.retire()

    def _on_service(self, old: Json | None, new: Json | None) -> None:
        key = ObjectKey.of(new or old or {})
        cluster = cluster_of(self._settings, key)
        if cluster and self._way(key, old) != self._way(key, new):
            self._disconnect(cluster)
            self.changed.emit(cluster)

    def _way(self, key: ObjectKey, service: Json | None) -> tuple[Target, ...] | str:
        try:
            return targets_of(key, service, self._settings.port)
        except NoEstimate as fault:
            return fault.cause

    def _note(self, cluster: str, question: str, fault: NoEstimate | None) -> None:
        """Logs a fault as it begins, changes and ends."""
        faults = self._faults.setdefault(cluster, {})
        before, faults[question] = faults.get(question, ""), fault.cause if fault else ""
        if before == faults[question] or not self._logs_faults:
            return
        about = log.bind(cluster=cluster, question=question)
        if fault:
            about.warning("No estimate", cause=fault.cause, error=fault.detail)
        else:
            about.info("The estimator answers again")
