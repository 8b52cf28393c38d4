"""Routes and counts requests. Each cluster is served under its name, as in `/worker001/apis`."""

import re
import traceback
from functools import lru_cache
from urllib.parse import parse_qsl

import orjson

from benchmarks.stub import discovery, manager, objects
from benchmarks.stub.cluster import Cluster
from benchmarks.stub.connection import Connection, Refusal, Request
from benchmarks.stub.control import Control
from benchmarks.stub.logs import Log
from benchmarks.stub.reading import Lists, View, Watch
from benchmarks.stub.world import World
from dispatcher.app.preflight import ACCESS_REVIEWS
from dispatcher.kube.resources import EVENTS, LEASES, ObjectKey, Resource

_PATH = re.compile(
    r"(/api/v1|/apis/[^/]+/[^/]+)(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+)(?:/(status|log))?)?"
)
_WRITES = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_NEVER_READ = {("POST", EVENTS), ("PATCH", LEASES)}  # the latter are Nodes' heartbeats


class Api:
    def __init__(self, world: World, control: Control) -> None:
        self._clusters = world.clusters
        self._tally = world.tally
        self._control = control
        self._lists = Lists()

    def answer(self, request: Request, connection: Connection) -> None:
        target, _, query = request.target.partition("?")
        _, prefix, path = target.split("/", 2)
        try:
            if prefix == "control":
                result = getattr(self._control, path)(**orjson.loads(request.body))
                connection.respond(200, orjson.dumps(result))
            else:
                self._serve(self._clusters[prefix], f"/{path}", _parsed(query), request, connection)
        except Exception:
            fault = f"{request.method} {request.target} failed: {traceback.format_exc()}"
            self._tally.faults.append(fault)
            connection.respond(500, Refusal(500, "InternalError", fault).encoded)

    def _serve(
        self,
        cluster: Cluster,
        path: str,
        query: dict[str, str],
        request: Request,
        connection: Connection,
    ) -> None:
        verb, what, code = "get", "discovery", 200
        try:
            if (body := discovery.DOCUMENTS.get(path)) is None:
                resource, key, subresource = _target_of(path)
                what = f"{resource.plural}/{subresource}" if subresource else resource.plural
                verb = _verb_of(request.method, key, query)
                if subresource == "log":
                    Log(query["container"], connection, self._tally).start()
                elif request.method == "GET":
                    body = self._read(cluster, resource, key, query, request, connection)
                else:
                    code = 201 if verb == "create" else 200
                    body = self._write(cluster, resource, key, subresource, query, request)
        except Refusal as refusal:
            code, body = refusal.code, refusal.encoded
        self._tally.requests[cluster.name, verb, what, code] += 1
        if body:
            connection.respond(code, body)

    def _read(
        self,
        cluster: Cluster,
        resource: Resource,
        key: ObjectKey,
        query: dict[str, str],
        request: Request,
        connection: Connection,
    ) -> bytes | None:
        """None for a watch, which answers by itself."""
        collection = cluster.store[resource]
        if key.name:
            return orjson.dumps(collection.get(key))
        view = View(key.namespace, query, metadata_only=b"as=PartialObject" in request.headers)
        if "watch" not in query:
            return self._lists.page(collection, view, query)
        Watch(collection, view, connection).start(query)
        return None

    def _write(
        self,
        cluster: Cluster,
        resource: Resource,
        key: ObjectKey,
        subresource: str,
        query: dict[str, str],
        request: Request,
    ) -> bytes:
        body = orjson.loads(request.body or b"{}")
        if resource.group == ACCESS_REVIEWS.group:
            return orjson.dumps(body | {"status": {"allowed": True}})
        serial = objects.serial_in(key.name or body["metadata"]["name"])
        self._tally.note_write(serial, on_manager=cluster.name == manager.NAME)
        if "dryRun" in query or (request.method, resource) in _NEVER_READ:
            return request.body
        match request.method:
            case "POST":
                return cluster.create(resource, body)
            case "PUT":
                return cluster.replace(resource, body, subresource)
            case "DELETE":
                return cluster.delete(resource, key, body.get("preconditions", {}))
        if b"/json-patch+json" in request.headers:
            return cluster.json_patch(resource, key, body, subresource)
        if b"/merge-patch+json" in request.headers:
            return cluster.merge_patch(resource, key, body, subresource)
        if b"/apply-patch+yaml" in request.headers and subresource:
            return cluster.apply_status(resource, key, body, query["fieldManager"])
        raise NotImplementedError("the stub takes merge and JSON patches, and applies of a status")


@lru_cache(maxsize=64)
def _parsed(query: str) -> dict[str, str]:
    return dict(parse_qsl(query))


def _target_of(path: str) -> tuple[Resource, ObjectKey, str]:
    found = _PATH.fullmatch(path)
    if not (found and (resource := discovery.SERVED.get((found[1], found[3])))):
        raise Refusal(404, "NotFound", f"{path} is not served")
    return resource, ObjectKey(found[2] or "", found[4] or ""), found[5] or ""


def _verb_of(method: str, key: ObjectKey, query: dict[str, str]) -> str:
    if method != "GET":
        return _WRITES[method]
    return "get" if key.name else "watch" if "watch" in query else "list"
