"""Which kinds a server serves, under which plural, and with which schema.

Listing a kind cannot tell, since RBAC answers 403 before the server would answer 404. Those who
ask at the same time share one request, so waiting for many kinds costs what waiting for one does.
"""

import math
import random
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

import anyio

from dispatcher.kube.crd import CrdVersion, UnservedVersion
from dispatcher.kube.errors import Garbled, KubeError, NotFound, NotServed
from dispatcher.kube.resources import Json, Resource
from dispatcher.kube.transport import Transport

POLL_SECONDS = 8.0
_GROUPS = "/apis"


@dataclass(slots=True)
class _ResourceList:
    content: Json | KubeError = field(default_factory=dict)
    read_at: float = -math.inf
    reading: anyio.Lock = field(default_factory=anyio.Lock)


class Discovery:
    def __init__(self, server: str, transport: Transport) -> None:
        self._server = server
        self._transport = transport
        self._documents: defaultdict[str, _ResourceList] = defaultdict(_ResourceList)
        self._resolved: dict[Resource, Resource] = {}
        self._without_status: set[Resource] = set()
        self._phase = random.random()  # so that many servers are not polled at once

    async def serves(self, resource: Resource) -> bool:
        """Asks afresh, in one request."""
        return await self._version_has(resource, since=anyio.current_time())

    def has_status(self, resource: Resource) -> bool:
        """Whether it has the status subresource, as of the last time that it was asked for."""
        return resource not in self._without_status

    async def resolve(self, resource: Resource) -> Resource:
        if resource.plural:
            return resource
        if resource not in self._resolved and not await self.serves(resource):
            raise self._not_served(resource)
        return self._resolved[resource]

    async def short_names(self, resource: Resource) -> list[str]:
        """Such as `wf`, as of the last time that its group and version were read."""
        entries = (await self._read(resource.root, since=-math.inf)).get("resources") or ()
        with self._parsing():
            own = (each for each in entries if each["kind"] == resource.kind)
            return [name for each in own for name in each.get("shortNames") or ()]

    async def require(self, resource: Resource) -> None:
        """Raises `NotServed`. Unlike `serves`, it costs one request for all absent groups."""
        if not await self._has(resource, since=anyio.current_time()):
            raise self._not_served(resource)

    async def wait_until_served(self, resource: Resource) -> None:
        """Ignores failures. All waiters poll at the same moments, and so share a request."""
        while True:
            polls = math.floor(anyio.current_time() / POLL_SECONDS - self._phase)
            due = (polls + 1 + self._phase) * POLL_SECONDS
            await anyio.sleep_until(due)
            with suppress(KubeError):
                if await self._has(resource, since=due):
                    return

    async def crd_version(self, resource: Resource) -> CrdVersion | UnservedVersion:
        """Any user may ask. It reads the schemas of the whole group, which can take megabytes.

        Raises `NotServed` if no version is served, and `NotFound` if the server has yet to publish
        the schema, which it does a moment after it serves the kind.
        """
        unnamed = replace(resource, plural="")
        if not await self.serves(unnamed):
            others = await self._served_versions(unnamed)
            if not await self.serves(unnamed):  # its CRD may have just arrived
                return UnservedVersion(others)
        named = await self.resolve(unnamed)
        try:
            document = await self._transport.request("GET", f"/openapi/v3{resource.root}")
            found = CrdVersion.from_openapi(document, named)
        except Garbled:  # a server that has no document for the group may answer 200 with no body
            found = None
        except (AttributeError, KeyError, TypeError, ValueError):
            raise Garbled(f"{self._server} did not answer with an OpenAPI document") from None
        if not found:
            raise NotFound(404, f"{self._server} has published no schema for {named}")
        return found

    async def _served_versions(self, resource: Resource) -> tuple[str, ...]:
        group = await self._read(f"{_GROUPS}/{resource.group}", since=anyio.current_time())
        with self._parsing():
            versions = [each["version"] for each in group.get("versions") or ()]
        if served := [v for v in versions if await self.serves(replace(resource, version=v))]:
            return tuple(served)
        raise self._not_served(resource)

    async def _has(self, resource: Resource, *, since: float) -> bool:
        if resource.group:
            groups = (await self._read(_GROUPS, since)).get("groups") or ()
            with self._parsing():
                versions = {each["groupVersion"] for group in groups for each in group["versions"]}
            if resource.api_version not in versions:
                return False
        return await self._version_has(resource, since=since)

    async def _version_has(self, resource: Resource, *, since: float) -> bool:
        entries = (await self._read(resource.root, since)).get("resources") or ()
        with self._parsing():
            kinds = {each["name"]: each["kind"] for each in entries if "/" not in each["name"]}
            with_status = {each["kind"] for each in entries if each["name"].endswith("/status")}
        self._without_status.discard(resource)
        if resource.kind in {*kinds.values()} - with_status:
            self._without_status.add(resource)
        if resource.plural:
            return resource.plural in kinds
        self._resolved.pop(resource, None)
        if plural := next((name for name, kind in kinds.items() if kind == resource.kind), None):
            self._resolved[resource] = replace(resource, plural=plural)
        return resource in self._resolved

    async def _read(self, path: str, since: float) -> Json:
        """An answer that came after `since`, whoever asked for it."""
        document = self._documents[path]
        async with document.reading:
            if document.read_at <= since:
                try:
                    document.content = await self._transport.request("GET", path)
                except NotFound:
                    document.content = {}
                except KubeError as error:
                    document.content = error
                document.read_at = anyio.current_time()
        if isinstance(document.content, KubeError):
            raise document.content
        return document.content

    @contextmanager
    def _parsing(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, TypeError):
            raise Garbled(f"{self._server} did not answer with a discovery document") from None

    def _not_served(self, resource: Resource) -> NotServed:
        return NotServed(404, f"{self._server} does not serve {resource} {resource.version}")
