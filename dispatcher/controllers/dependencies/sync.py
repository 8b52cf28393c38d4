"""The requests that bring one dependency to one worker, or take it away."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import anyio
import structlog

from dispatcher.controllers.dependencies.index import DependencyIndex
from dispatcher.fleet.worker import Worker
from dispatcher.jobs.dependencies import (
    Dependency,
    can_become,
    has_same_data,
    is_current,
    may_be_sent,
)
from dispatcher.kube.client import Client
from dispatcher.kube.errors import ApiError, Forbidden, error_from
from dispatcher.kube.flowcontrol import Backoff
from dispatcher.kube.meta import annotations_of, version_of
from dispatcher.kube.resources import SECRETS, Json
from dispatcher.kueue import names

log = structlog.get_logger()

T = TypeVar("T")

_MAX_TRIES = 4
_RETRY = Backoff(first=0.05, longest=1)


class Undeliverable(Exception):
    """This worker cannot get a job's dependencies."""


async def with_retries(
    what: object, request: Callable[[], Awaitable[T]], *, if_forbidden: str = ""
) -> T:
    """Raises `Undeliverable` if the worker refuses `what`, or keeps failing."""
    tries = 1
    while True:
        try:
            return await request()
        except ApiError as error:
            may_pass = error.code == 409 or not error.is_refusal
            if tries == _MAX_TRIES or not may_pass:
                advice = (
                    f". {if_forbidden}" if if_forbidden and isinstance(error, Forbidden) else ""
                )
                raise Undeliverable(f"it refused {what}: {error}{advice}") from None
        await anyio.sleep(_RETRY.delay(tries))
        tries += 1


class DependencySync:
    """Each write is conditional on a version that was ours, so no other object is touched.

    `verified` has, for each sent dependency, the version whose content we last wrote or compared.
    Caches hold only metadata, so any other version may have been edited there.
    """

    def __init__(
        self,
        index: DependencyIndex,
        worker: Worker,
        client: Client,
        dependency: Dependency,
        verified: dict[Dependency, str],
    ) -> None:
        self._index = index
        self._worker = worker
        self._client = client
        self._dependency = dependency
        self._verified = verified
        self._kind, self._key = dependency
        self._cache = worker.dependencies[dependency.kind].cache
        self._log = log.bind(cluster=worker.name, dependency=str(dependency))

    async def find_existing(self) -> Json | None:
        """The object of that name that is the worker's own, or another manager's."""
        if self._is_ours(self._cache.get(self._key)):
            return None
        there = await self._client.find(self._kind, self._key)
        return None if self._is_ours(there) else there

    async def match(self, source: Json | None) -> Json | None:
        """Makes the sent dependency equal to `source`, or removes it if there is no source.

        Returns the worker's own object of that name, if there is one.
        """
        known = self._cache.get(self._key)
        if not (source and may_be_sent(source)):
            if known and self._is_ours(known):
                await self.remove(known)
            return None
        is_verified = known and self._verified.get(self._dependency) == version_of(known)
        if known and is_verified and is_current(known, source):
            return None
        there = await self._client.find(self._kind, self._key)
        if there and not self._is_ours(there):
            self._log.debug("Leaving an existing object as it is")
            return there
        sent = there if there and self._is_up_to_date(there, source) else None
        sent = sent or await self._write(source, there)
        self._verified[self._dependency] = version_of(sent)
        self._cache.record(sent)
        return None

    async def remove(self, sent: Json) -> None:
        with self._redacted_errors():
            lingering = await self._client.delete(self._kind, sent, if_unchanged=True)
        if lingering:
            self._cache.record(lingering)
        else:
            self._cache.record_deletion(sent)
        self._log.debug("Removed a dependency")

    def _is_ours(self, obj: Json | None) -> bool:
        return obj is not None and self._index.is_ours(self._worker, self._dependency, obj)

    def _is_up_to_date(self, sent: Json, source: Json) -> bool:
        is_marked = names.MANAGER_UID in annotations_of(sent) or not self._index.manager.uid
        return is_marked and is_current(sent, source) and has_same_data(sent, source)

    async def _write(self, source: Json, there: Json | None) -> Json:
        rules, manager = self._index.rules, self._index.manager
        if there and not can_become(there, source):
            manager.fences.require_open(self._key.namespace, self._worker.name)
            await self.remove(there)
            there = None
        sent = rules.to_send(source, self._worker.name, manager.uid, there)
        write = self._client.update if there else self._client.create
        manager.fences.require_open(self._key.namespace, self._worker.name)
        with self._redacted_errors():
            written = await write(self._kind, sent)
        self._log.debug("Sent a dependency")
        return written

    @contextmanager
    def _redacted_errors(self) -> Iterator[None]:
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
