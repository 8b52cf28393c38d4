"""Lists and watches."""

import asyncio
from itertools import count

import orjson

from benchmarks.stub.connection import Connection, Refusal
from benchmarks.stub.store import Change, Collection, Stored
from dispatcher.kube.selectors import Selector

BOOKMARK_SECONDS = 60


class View:
    """Which objects a client asks for, and in what form."""

    def __init__(self, namespace: str, query: dict[str, str], *, metadata_only: bool) -> None:
        field, _, value = query.get("fieldSelector", "metadata.name=").partition("=")
        if field not in ("metadata.name", "spec.nodeName"):
            raise Refusal(400, "BadRequest", f"the stub cannot select by {field}")
        self._name = value if field == "metadata.name" else ""
        self._node = f'"nodeName":"{value}"'.encode() if field == "spec.nodeName" else b""
        self._namespace = namespace
        self._labels = Selector.parse(query.get("labelSelector", ""))
        self._metadata_only = metadata_only

    def shows(self, stored: Stored) -> bool:
        return (
            self._namespace in ("", stored.key.namespace)
            and self._name in ("", stored.key.name)
            and self._node in stored.encoded
            and self._labels.matches(stored.labels)
        )

    def render(self, stored: Stored) -> bytes:
        if not self._metadata_only:
            return stored.encoded
        kind = {"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata"}
        return orjson.dumps(kind | {"metadata": orjson.loads(stored.encoded)["metadata"]})


class Lists:
    """The pages of one list all come from the snapshot that was taken for its first."""

    def __init__(self) -> None:
        self._unfinished: dict[str, tuple[int, list[Stored]]] = {}
        self._tokens = count()

    def page(self, collection: Collection, view: View, query: dict[str, str]) -> bytes:
        if "continue" not in query:
            version, left = collection.version, [*filter(view.shows, collection.objects.values())]
        elif query["continue"] in self._unfinished:
            version, left = self._unfinished.pop(query["continue"])
        else:
            raise Refusal(410, "Expired", "the continue token is too old")
        limit = int(query.get("limit", 0)) or len(left)
        metadata = {"resourceVersion": str(version)}
        if len(left) > limit:
            metadata["continue"] = token = str(next(self._tokens))
            self._unfinished[token] = version, left[limit:]
        items = b",".join(map(view.render, left[:limit]))
        return b'{"metadata":%b,"items":[%b]}' % (orjson.dumps(metadata), items)


class Watch:
    def __init__(self, collection: Collection, view: View, connection: Connection) -> None:
        self._collection = collection
        self._view = view
        self._connection = connection
        self._timers: list[asyncio.TimerHandle] = []

    def start(self, query: dict[str, str]) -> None:
        missed = self._collection.changes_since(int(query["resourceVersion"]))
        seconds = int(query.get("timeoutSeconds", 1800))
        self._connection.begin_stream()
        for change in missed:
            self._send(change)
        self._collection.watchers.add(self._send)
        self._connection.on_lost = self._stop
        later = asyncio.get_running_loop().call_later
        if query.get("allowWatchBookmarks") == "true":
            moments = [*range(BOOKMARK_SECONDS, seconds, BOOKMARK_SECONDS), seconds * 0.98]
            self._timers = [later(moment, self._bookmark) for moment in moments]
        self._timers.append(later(seconds, self._end))

    def _send(self, change: Change) -> None:
        was_shown = change.before is not None and self._view.shows(change.before)
        if self._view.shows(change.after) and not change.is_deletion:
            self._event(b"MODIFIED" if was_shown else b"ADDED", self._view.render(change.after))
        elif was_shown:
            self._event(b"DELETED", self._view.render(change.after))

    def _bookmark(self) -> None:
        self._event(
            b"BOOKMARK", b'{"metadata":{"resourceVersion":"%d"}}' % self._collection.version
        )

    def _event(self, kind: bytes, obj: bytes) -> None:
        self._connection.stream(b'{"type":"%b","object":%b}\n' % (kind, obj))

    def _end(self) -> None:
        self._stop()
        self._connection.stream(b"")

    def _stop(self) -> None:
        self._collection.watchers.discard(self._send)
        for timer in self._timers:
            timer.cancel()
