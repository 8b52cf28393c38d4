"""The verbs of the Kubernetes API, over plain JSON."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

from dispatcher.kube.credentials import Endpoint
from dispatcher.kube.errors import Expired, Garbled, NotFound
from dispatcher.kube.meta import has_version, is_object, uid_of, version_of
from dispatcher.kube.resources import Json, Key, Resource
from dispatcher.kube.transport import Transport

REQUEST_TIMEOUT_SECONDS = 10.0
PAGE_SIZE = 500


@dataclass(frozen=True, slots=True)
class Scope:
    """Which objects of a resource to list or watch. The default is all of them."""

    namespace: str = ""
    labels: str = ""
    fields: str = ""

    @property
    def query(self) -> dict[str, str]:
        selectors = {"labelSelector": self.labels, "fieldSelector": self.fields}
        return {name: selector for name, selector in selectors.items() if selector}


EVERYTHING = Scope()


class Listing(NamedTuple):
    items: list[Json]
    version: str


class Client:
    """One API server. Every method raises a `KubeError` if it fails, and none waits forever."""

    def __init__(self, endpoint: Endpoint, *, timeout: float = REQUEST_TIMEOUT_SECONDS) -> None:
        self.server = endpoint.server
        self._transport = Transport(endpoint, timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transport.close()

    async def serves(self, resource: Resource) -> bool:
        try:
            discovery = await self._transport.request("GET", resource.root)
        except NotFound:
            return False
        return any(each["name"] == resource.plural for each in discovery.get("resources") or ())

    async def get(self, resource: Resource, key: Key) -> Json:
        return await self._transport.request("GET", resource.path(*key))

    async def find(self, resource: Resource, key: Key) -> Json | None:
        with suppress(NotFound):
            return await self.get(resource, key)
        return None

    async def list(self, resource: Resource, scope: Scope = EVERYTHING) -> Listing:
        """A consistent snapshot, read a page at a time."""
        try:
            return await self._list(resource, scope, {"limit": str(PAGE_SIZE)})
        except Expired:  # the snapshot did not last for all its pages, and might not next time
            return await self._list(resource, scope, {})

    async def _list(self, resource: Resource, scope: Scope, paging: dict[str, str]) -> Listing:
        path = resource.path(scope.namespace)
        query = {**scope.query, **paging}
        kind = {"apiVersion": resource.api_version, "kind": resource.kind}  # built-ins omit them
        items: list[Json] = []
        while True:
            page = await self._transport.request("GET", path, query=query)
            listed = page.get("items") or []
            if not (has_version(page) and isinstance(listed, list) and all(map(is_object, listed))):
                raise Garbled(f"{self.server} did not answer with a list of {resource}")
            items += (kind | item for item in listed)
            if not page["metadata"].get("continue"):
                return Listing(items, version_of(page))
            query["continue"] = page["metadata"]["continue"]

    def watch(
        self, resource: Resource, scope: Scope, *, since: str, seconds: int
    ) -> AbstractAsyncContextManager[AsyncIterator[Json]]:
        """Events after version `since`, until the server ends the watch `seconds` from now."""
        query = {
            **scope.query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": since,
            "timeoutSeconds": str(seconds),
        }
        return self._transport.stream(resource.path(scope.namespace), query, lifetime=seconds)

    async def create(self, resource: Resource, obj: Json) -> Json:
        path = resource.path(obj.get("metadata", {}).get("namespace", ""))
        return await self._transport.request("POST", path, body=obj)

    async def update(self, resource: Resource, obj: Json) -> Json:
        return await self._transport.request("PUT", resource.path(*Key.of(obj)), body=obj)

    async def patch(
        self, resource: Resource, key: Key, patch: Json, *, subresource: str = ""
    ) -> Json:
        """A JSON merge patch. Put `metadata.resourceVersion` in it to make it conditional."""
        return await self._transport.request(
            "PATCH",
            resource.path(*key, subresource),
            body=patch,
            content_type="application/merge-patch+json",
        )

    async def apply(
        self, resource: Resource, obj: Json, *, manager: str, subresource: str = ""
    ) -> Json:
        """A forced server-side apply, conditional if `obj` has a `resourceVersion`."""
        return await self._transport.request(
            "PATCH",
            resource.path(*Key.of(obj), subresource),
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
        return await self._transport.request(
            "PATCH",
            resource.path(*Key.of(obj), "status"),
            body=operations,
            content_type="application/json-patch+json",
        )

    async def delete(
        self, resource: Resource, obj: Json, *, if_unchanged: bool = False
    ) -> Json | None:
        """Deletes that very object, never a namesake, and its dependents in the background.

        Returns the object if finalizers keep it, and None if it is gone.
        """
        preconditions = {"uid": uid_of(obj)}
        if if_unchanged:
            preconditions["resourceVersion"] = version_of(obj)
        options = {"propagationPolicy": "Background", "preconditions": preconditions}
        with suppress(NotFound):
            path = resource.path(*Key.of(obj))
            answer = await self._transport.request("DELETE", path, body=options)
            if answer.get("metadata", {}).get("finalizers"):
                return answer
        return None
