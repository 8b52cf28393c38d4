"""The requests that bring one ConfigMap or Secret to one worker, or take it away."""

from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from dispatcher.controllers.dependencies.references import Dependency
from dispatcher.controllers.dependencies.rules import Rules, can_become, is_current, may_travel
from dispatcher.fleet.worker import Worker
from dispatcher.kube.client import Client
from dispatcher.kube.errors import ApiError, error_from
from dispatcher.kube.resources import SECRETS, Json

log = structlog.get_logger()


class Shipment:
    """Each write is conditional on a version that had our label, so no other object is touched."""

    def __init__(self, rules: Rules, worker: Worker, client: Client, what: Dependency) -> None:
        self._rules = rules
        self._cluster = worker.name
        self._client = client
        self._kind, self._key = what
        self._cache = worker.dependencies[what.kind].cache
        self._log = log.bind(cluster=worker.name, dependency=str(what))

    async def match(self, source: Json | None) -> None:
        """Makes the worker's replica what `source` is, which may be nothing."""
        known = self._cache.get(self._key)
        if not (source and may_travel(source)):
            if known:
                await self.remove(known)
        elif not (known and is_current(known, source)):
            await self._send(source)

    async def remove(self, replica: Json) -> None:
        with self._quoting_no_secret():
            lingering = await self._client.delete(self._kind, replica, if_unchanged=True)
        if lingering:
            self._cache.record(lingering)
        else:
            self._cache.record_deletion(replica)
        self._log.debug("Removed a dependency")

    async def _send(self, source: Json) -> None:
        there = await self._client.find(self._kind, self._key)
        if there and not self._rules.is_ours(there):
            self._log.debug("Leaving the worker's own object as it is")
            return
        if there and is_current(there, source):
            self._cache.record(there)
            return
        if there and not can_become(there, source):
            await self.remove(there)
            there = None
        write = self._client.update if there else self._client.create
        with self._quoting_no_secret():
            written = await write(self._kind, self._rules.replica_of(source, self._cluster, there))
        self._cache.record(written)
        self._log.debug("Sent a dependency")

    @contextmanager
    def _quoting_no_secret(self) -> Iterator[None]:
        """An admission webhook's refusal may quote what it refuses."""
        try:
            yield
        except ApiError as error:
            if self._kind != SECRETS:
                raise
            message = (
                f"the server answered HTTP {error.code}; "
                "check the dispatcher's role, quotas and admission policies there"
            )
            raise error_from({"code": error.code, "message": message}) from None
