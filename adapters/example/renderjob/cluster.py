"""The few calls that the operator makes, over plain JSON."""

from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any, NamedTuple, TypeAlias

from kubernetes_asyncio.client import ApiClient, ApiException, CustomObjectsApi
from kubernetes_asyncio.watch import Watch

Json: TypeAlias = dict[str, Any]


class Kind(NamedTuple):
    group: str
    version: str
    plural: str

    def at(self, namespace: str) -> tuple[str, str, str, str]:
        return self.group, self.version, namespace, self.plural


RENDER_JOBS = Kind("render.example", "v1", "renderjobs")
WORKLOADS = Kind("kueue.x-k8s.io", "v1beta2", "workloads")
JOBS = Kind("batch", "v1", "jobs")


class Cluster:
    """An update fails if the object has changed since it was read."""

    def __init__(self, client: ApiClient) -> None:
        self._api: Any = CustomObjectsApi(client)

    async def changes(self, kind: Kind) -> AsyncIterator[Json]:
        """Every object, and then each one that changes or goes, for some minutes."""
        listing = self._api.list_cluster_custom_object
        async with Watch().stream(listing, *kind, timeout_seconds=240) as events:
            async for event in events:
                yield event["raw_object"]

    async def find(self, kind: Kind, namespace: str, name: str) -> Json | None:
        try:
            found: Json = await self._api.get_namespaced_custom_object(*kind.at(namespace), name)
        except ApiException as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise
        return found

    async def create(self, kind: Kind, obj: Json) -> None:
        await self._api.create_namespaced_custom_object(*kind.at(obj["metadata"]["namespace"]), obj)

    async def update(self, kind: Kind, obj: Json) -> None:
        await self._api.replace_namespaced_custom_object(*_address(kind, obj), obj)

    async def update_status(self, kind: Kind, obj: Json, status: Json) -> None:
        body = obj | {"status": status}
        await self._api.replace_namespaced_custom_object_status(*_address(kind, obj), body)

    async def delete(self, kind: Kind, obj: Json) -> None:
        """The object stays until its pods are gone."""
        await self._api.delete_namespaced_custom_object(
            *_address(kind, obj), propagation_policy="Foreground"
        )


def true_condition(obj: Json, kind: str) -> Json | None:
    conditions: list[Json] = obj.get("status", {}).get("conditions", [])
    return next((c for c in conditions if c["type"] == kind and c["status"] == "True"), None)


def controller_of(obj: Json) -> Json:
    owners: list[Json] = obj["metadata"].get("ownerReferences", [])
    return next((owner for owner in owners if owner.get("controller")), {})


def reference_to(job: Json) -> Json:
    identity = {"name": job["metadata"]["name"], "uid": job["metadata"]["uid"]}
    return {"apiVersion": job["apiVersion"], "kind": job["kind"], **identity, "controller": True}


def child_name(job: Json) -> str:
    """With a part of the UID, since a copy that returns may meet what its namesake left."""
    return f"{job['metadata']['name'][:48].rstrip('.-')}-{job['metadata']['uid'][:8]}"


def _address(kind: Kind, obj: Json) -> tuple[str, ...]:
    return *kind.at(obj["metadata"]["namespace"]), obj["metadata"]["name"]
