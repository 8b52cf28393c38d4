"""One cluster, and the writes that a client may make to it."""

import uuid

import orjson

from benchmarks.stub import fields, objects
from benchmarks.stub.connection import Refusal
from benchmarks.stub.store import Store
from benchmarks.stub.usual_path import DISPATCHER, now
from dispatcher.kube.meta import merged
from dispatcher.kube.resources import JOBS, NAMESPACES, Json, ObjectKey, Resource
from dispatcher.kueue.api import WORKLOADS
from dispatcher.sandbox.resources import new


class Cluster:
    """Each write returns the encoded answer. A subclass plays the controllers that react to it."""

    def __init__(self, name: str, uid: str = "") -> None:
        self.name = name
        self.store = Store()
        self.jobs, self.workloads = self.store[JOBS], self.store[WORKLOADS]
        system = new(NAMESPACES, "kube-system")
        system["metadata"]["uid"] = uid or str(uuid.uuid4())
        self.add(NAMESPACES, system, "kube-apiserver")

    def notice_write(self, resource: Resource, obj: Json) -> None:
        """A client has created or changed it."""

    def notice_deletion(self, resource: Resource, obj: Json) -> None:
        """A client has removed it."""

    def add(self, resource: Resource, obj: Json, manager: str) -> bytes:
        """A creation that no controller notices."""
        fields.own_all(obj, manager)
        if resource == JOBS:
            objects.default_job(obj, str(uuid.uuid4()))
        return self.store[resource].create(obj)

    def create(self, resource: Resource, obj: Json) -> bytes:
        encoded = self.add(resource, obj, DISPATCHER)
        self.notice_write(resource, obj)
        return encoded

    def apply_status(
        self, resource: Resource, key: ObjectKey, applied: Json, manager: str
    ) -> bytes:
        obj = self._unchanged(resource, key, applied["metadata"])
        fields.apply_status(obj, manager, applied)
        return self._save(resource, obj)

    def merge_patch(
        self, resource: Resource, key: ObjectKey, patch: Json, subresource: str
    ) -> bytes:
        obj = self._unchanged(resource, key, patch.get("metadata", {}))
        if subresource:
            status = merged(obj.get("status", {}), patch.get("status", {}))
            fields.replace_status(obj, DISPATCHER, status)
        else:
            fields.update(obj, DISPATCHER, {k: v for k, v in patch.items() if k != "status"})
        return self._save(resource, obj)

    def json_patch(
        self, resource: Resource, key: ObjectKey, operations: list[Json], subresource: str
    ) -> bytes:
        patched = self.store[resource].get(key)
        for operation in operations:
            _perform(operation, patched)
        return self.replace(resource, patched, subresource)

    def replace(self, resource: Resource, wanted: Json, subresource: str) -> bytes:
        obj = self._unchanged(resource, ObjectKey.of(wanted), wanted["metadata"])
        if subresource:
            fields.replace_status(obj, DISPATCHER, wanted["status"])
        else:
            obj |= {name: part for name, part in wanted.items() if name != "status"}
            fields.own_all(obj, DISPATCHER)
        return self._save(resource, obj)

    def delete(self, resource: Resource, key: ObjectKey, preconditions: Json) -> bytes:
        obj = self._unchanged(resource, key, preconditions)
        obj["metadata"] |= {"deletionTimestamp": now(), "deletionGracePeriodSeconds": 0}
        encoded = self._save(resource, obj)
        success = {"apiVersion": "v1", "kind": "Status", "status": "Success"}
        return encoded if obj["metadata"].get("finalizers") else orjson.dumps(success)

    def _unchanged(self, resource: Resource, key: ObjectKey, expected: Json) -> Json:
        obj = self.store[resource].get(key)
        for name in ("uid", "resourceVersion"):
            if expected.get(name) not in (None, obj["metadata"][name]):
                raise Refusal(409, "Conflict", f"{resource} {key} has another {name} by now")
        return obj

    def _save(self, resource: Resource, obj: Json) -> bytes:
        is_gone = "deletionTimestamp" in obj["metadata"] and not obj["metadata"].get("finalizers")
        encoded = self.store[resource].put(obj, is_deletion=is_gone)
        (self.notice_deletion if is_gone else self.notice_write)(resource, obj)
        return encoded


def _perform(operation: Json, obj: Json) -> None:
    """A JSON patch's operation on a member of a map. Lists are only ever replaced whole."""
    *parents, name = (
        part.replace("~1", "/").replace("~0", "~") for part in operation["path"].split("/")[1:]
    )
    for parent in parents:
        obj = obj[parent]
    if operation["op"] in ("add", "replace"):
        obj[name] = operation["value"]
    elif operation["op"] == "remove":
        del obj[name]
    elif operation["op"] != "test" or obj.get(name) != operation["value"]:
        raise Refusal(422, "Invalid", f"{operation['op']} of {operation['path']} failed")
