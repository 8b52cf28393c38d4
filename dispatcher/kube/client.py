"""The verbs of the Kubernetes API, over plain JSON."""

import math
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import NamedTuple, Self

import anyio

from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.discovery import Discovery
from dispatcher.kube.errors import Expired, Garbled, NotFound
from dispatcher.kube.meta import has_version, is_object, uid_of, version_of
from dispatcher.kube.resources import NODES, PODS, Json, ObjectKey, Resource
from dispatcher.kube.transport import RequestListener, Transport
from dispatcher.kube.watch import WatchSchedule

REQUEST_TIMEOUT_SECONDS = 10.0
WRITE_TIMEOUT_SECONDS = 35.0  # admission webhooks may take 30 s, and the server gives up at 34
# Pages are small: many lists run at once, and the process never gives memory back.
PAGE_SIZE = 100
MAX_PAGE_BYTES = 2 << 20
_SLOW_PAGE_SECONDS = 15  # a server cuts every answer after 60 s
REPLAY_SECONDS = 2.0  # a server sends past events at once

PageTaker = Callable[[Iterable[Json]], None]


def _whole(obj: Json) -> Json:
    return obj


@dataclass(frozen=True, slots=True)
class Scope:
    """Which objects of a resource to list or watch. The default is all of them."""

    namespace: str = ""
    labels: str = ""
    fields: str = ""
    metadata_only: bool = False
    trim: Callable[[Json], Json] = _whole
    """What to keep of each object as it arrives. That must include its identity and version."""

    @property
    def trims(self) -> bool:
        return self.trim is not _whole

    @property
    def query(self) -> dict[str, str]:
        selectors = {"labelSelector": self.labels, "fieldSelector": self.fields}
        return {name: selector for name, selector in selectors.items() if selector}

    def media_type(self, partial_kind: str) -> str:
        conversion = f";as={partial_kind};g=meta.k8s.io;v=v1" if self.metadata_only else ""
        return f"application/json{conversion}"


EVERYTHING = Scope()


class Listing(NamedTuple):
    items: list[Json]
    version: str


class Client:
    """One API server. Every method raises a `KubeError` if it fails, and none waits forever."""

    def __init__(
        self,
        rest_config: RestConfig,
        *,
        timeout: float | None = None,
        on_request: RequestListener | None = None,
    ) -> None:
        """`timeout` is how long a read or a write may make no progress."""
        self.rest_config = rest_config
        self.server = rest_config.server
        self._transport = Transport(
            rest_config,
            timeout or REQUEST_TIMEOUT_SECONDS,
            on_request,
            write_timeout=timeout or WRITE_TIMEOUT_SECONDS,
        )
        self.discovery = Discovery(self.server, self._transport)
        self.watch_schedule = WatchSchedule()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transport.close()

    async def version(self) -> Json:
        return await self._transport.request("GET", "/version")

    async def time(self) -> float:
        """The server's clock, as a Unix time in whole seconds."""
        date = await self._transport.date("/version")
        try:
            return parsedate_to_datetime(date).timestamp()
        except ValueError:
            raise Garbled(f"{self.server} did not answer with its time") from None

    async def serves(self, resource: Resource) -> bool:
        return await self.discovery.serves(resource)

    async def resolve(self, resource: Resource) -> Resource:
        """The resource with its plural. If that must be looked up, it may raise `NotServed`."""
        return await self.discovery.resolve(resource)

    async def get(self, resource: Resource, key: ObjectKey) -> Json:
        return await self._transport.request("GET", await self._path(resource, *key))

    async def get_metadata(self, resource: Resource, key: ObjectKey) -> Json:
        """The object with nothing but its metadata."""
        accept = Scope(metadata_only=True).media_type("PartialObjectMetadata")
        return await self._transport.request("GET", await self._path(resource, *key), accept=accept)

    async def find(self, resource: Resource, key: ObjectKey) -> Json | None:
        with suppress(NotFound):
            return await self.get(resource, key)
        return None

    async def list(self, resource: Resource, scope: Scope = EVERYTHING) -> Listing:
        """A consistent snapshot, read a page at a time."""
        items: list[Json] = []
        version = await self.list_pages(resource, scope, items.clear, items.extend)
        return Listing(items, version)

    async def list_pages(
        self,
        resource: Resource,
        scope: Scope,
        begin: Callable[[], None],
        take: PageTaker,
        *,
        object_bytes: int = 0,
    ) -> str:
        """Passes each page to `take`, and returns the version. `begin` is called at each start.

        With a guess at `object_bytes`, no page need be fetched only to prove too large.
        """
        fitting = max(MAX_PAGE_BYTES // 2 // (object_bytes or 1), 1)
        try:
            begin()
            return await self._list(resource, scope, take, limit=min(fitting, PAGE_SIZE))
        except Expired:  # the snapshot did not last for all its pages, and might not next time
            begin()
            return await self._list(resource, scope, take, limit=0)

    async def _list(self, resource: Resource, scope: Scope, take: PageTaker, *, limit: int) -> str:
        """A server limits a page by count alone, so one that is too large is asked for again."""
        path = await self._path(resource, scope.namespace)
        accept = scope.media_type("PartialObjectMetadataList")
        query = scope.query
        while True:
            if limit:
                query["limit"] = str(limit)
            max_bytes = MAX_PAGE_BYTES if limit > 1 else math.inf
            began = anyio.current_time()
            page = await self._transport.page(path, query, accept=accept, max_bytes=max_bytes)
            if not page:
                limit = max(limit // 10, 1)
                continue
            take(map(scope.trim, self._items_of(page.json, resource)))
            if not (token := page.json["metadata"].get("continue")):
                return version_of(page.json)
            query["continue"] = token
            if page.size < MAX_PAGE_BYTES / 4 and anyio.current_time() - began < _SLOW_PAGE_SECONDS:
                limit = min(limit * 2, PAGE_SIZE)
            del page  # before the wait for the next

    def _items_of(self, page: Json, resource: Resource) -> Iterable[Json]:
        items = page.get("items") or []
        if not (has_version(page) and isinstance(items, list) and all(map(is_object, items))):
            raise Garbled(f"{self.server} did not answer with a list of {resource}")
        kind = {"apiVersion": resource.api_version, "kind": resource.kind}  # built-ins omit them
        return (kind | item for item in items)

    @asynccontextmanager
    async def watch(
        self, resource: Resource, scope: Scope, *, since: str, seconds: int, replays: bool = False
    ) -> AsyncIterator[AsyncIterator[Json]]:
        """Events after version `since`, until the server ends the watch `seconds` from now.

        If it `replays` an event that has already happened, it fails unless that comes soon.
        """
        query = {
            **scope.query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": since,
            "timeoutSeconds": str(seconds),
        }
        path = await self._path(resource, scope.namespace)
        accept = scope.media_type("PartialObjectMetadata")
        first = REPLAY_SECONDS if replays else math.inf
        async with self._transport.stream(
            path, query, lifetime=seconds, accept=accept, first_byte_within=first
        ) as events:
            yield events

    def log(
        self,
        pod: ObjectKey,
        container: str,
        *,
        follow: bool = False,
        tail: int | None = None,
        timestamps: bool = False,
    ) -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
        """A container's output. Once that has begun, it may take as long as it likes."""
        query = {"container": container, "follow": "true"} if follow else {"container": container}
        if tail is not None:
            query["tailLines"] = str(tail)
        if timestamps:
            query["timestamps"] = "true"
        return self._transport.download(PODS.path(*pod, "log"), query)

    async def call_kubelet(self, node: str, path: str) -> None:
        """Has the server GET that path from a Node's kubelet. Raises what either answers."""
        async with self._transport.download(NODES.path("", node, "proxy") + path, {}):
            pass

    def fork_transport(self) -> Transport:
        """For a `PodConnection`, which closes it."""
        return self._transport.fork()

    async def create(
        self, resource: Resource, obj: Json, *, dry_run: bool = False, strict: bool = False
    ) -> Json:
        """If `strict`, a field that the server does not know is refused rather than dropped."""
        path = await self._path(resource, obj.get("metadata", {}).get("namespace", ""))
        query = {"dryRun": "All"} if dry_run else {}
        if strict:
            query["fieldValidation"] = "Strict"
        return await self._transport.request("POST", path, query=query, body=obj)

    async def update(self, resource: Resource, obj: Json) -> Json:
        path = await self._path(resource, *ObjectKey.of(obj))
        return await self._transport.request("PUT", path, body=obj)

    async def patch(
        self, resource: Resource, key: ObjectKey, patch: Json, *, subresource: str = ""
    ) -> Json:
        """A JSON merge patch. Put `metadata.resourceVersion` in it to make it conditional."""
        return await self._transport.request(
            "PATCH",
            await self._path(resource, *key, subresource),
            body=patch,
            content_type="application/merge-patch+json",
        )

    async def patch_unchanged(
        self, resource: Resource, obj: Json, patch: Json, *, subresource: str = ""
    ) -> Json:
        """A JSON merge patch, provided that the object is still as `obj` shows it."""
        metadata = {**patch.get("metadata", {}), "resourceVersion": version_of(obj)}
        conditional = {**patch, "metadata": metadata}
        return await self.patch(resource, ObjectKey.of(obj), conditional, subresource=subresource)

    async def apply(
        self, resource: Resource, obj: Json, *, manager: str, subresource: str = ""
    ) -> Json:
        """A forced server-side apply, conditional if `obj` has a `resourceVersion`."""
        return await self._transport.request(
            "PATCH",
            await self._path(resource, *ObjectKey.of(obj), subresource),
            query={"fieldManager": manager, "force": "true"},
            body=obj,
            content_type="application/apply-patch+yaml",
        )

    async def replace_status(self, resource: Resource, obj: Json, status: Json) -> Json:
        """Replaces the whole status, provided that the object is still as `obj` shows it."""
        operations = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version_of(obj)},
            {"op": "add", "path": "/status", "value": status},
        ]
        subresource = "status" if self.discovery.has_status(resource) else ""
        try:
            written = await self._transport.request(
                "PATCH",
                await self._path(resource, *ObjectKey.of(obj), subresource),
                body=operations,
                content_type="application/json-patch+json",
            )
        except NotFound:
            await self.serves(resource)  # its CRD may have lost the subresource
            raise
        if not subresource and version_of(written) == version_of(obj):
            await self.serves(resource)  # or gained it
        return written

    async def bind(self, pod: Json, node: str, labels: dict[str, str]) -> None:
        """Binds that UID, never a later Pod of its name."""
        key = ObjectKey.of(pod)
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": key.name, "uid": uid_of(pod), "labels": labels},
            "target": {"kind": "Node", "name": node},
        }
        await self._transport.request("POST", PODS.path(*key, "binding"), body=binding)

    async def delete(
        self,
        resource: Resource,
        obj: Json,
        *,
        if_unchanged: bool = False,
        foreground: bool = False,
        at_once: bool = False,
    ) -> Json | None:
        """Deletes that UID, never a later object of its name. `foreground` waits for dependents.

        `at_once` gives a Pod no grace period.

        Returns the object if it lingers, for finalizers or a grace period, and None if it is gone.
        """
        preconditions = {"uid": uid_of(obj)}
        if if_unchanged:
            preconditions["resourceVersion"] = version_of(obj)
        policy = "Foreground" if foreground else "Background"
        options: Json = {"propagationPolicy": policy, "preconditions": preconditions}
        if at_once:
            options["gracePeriodSeconds"] = 0
        with suppress(NotFound):
            path = await self._path(resource, *ObjectKey.of(obj))
            answer = await self._transport.request("DELETE", path, body=options)
            if _lingers(answer.get("metadata", {})):
                return answer
        return None

    async def _path(self, resource: Resource, *segments: str) -> str:
        return (await self.resolve(resource)).path(*segments)


def _lingers(metadata: Json) -> bool:
    """A Pod that went at once is returned too, marked for deletion with no grace."""
    has_grace = "deletionTimestamp" in metadata and metadata.get("deletionGracePeriodSeconds") != 0
    return has_grace or bool(metadata.get("finalizers"))
