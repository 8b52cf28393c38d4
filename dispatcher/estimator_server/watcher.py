"""The worker's nodes and unfinished pods, followed by two watches."""

import sys
from collections.abc import Callable
from typing import TypeVar

import anyio
import structlog

from dispatcher.estimator_server.objects import (
    ONE_SLOT,
    BoundPod,
    NodeInfo,
    UnschedulablePod,
    read_pod,
)
from dispatcher.estimator_server.snapshot import NodeSnapshot
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.errors import KubeError
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import uid_of, version_of
from dispatcher.kube.resources import NODES, PODS, Json, ObjectKey

log = structlog.get_logger()

T = TypeVar("T")

HEARTBEAT_SECONDS = 5.0
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_NO_NODE = Scope(fields="metadata.name=-")
_KEPT = "kept"


class NodeWatcher:
    def __init__(self) -> None:
        self.snapshot = NodeSnapshot()
        self.nodes = Informer(NODES, Scope(trim=_trim_node))
        self.pods = Informer(PODS, Scope(fields=_UNFINISHED, trim=_trim_pod))
        self.informers = self.nodes, self.pods
        self._unschedulable: dict[str, dict[ObjectKey, float]] = {}
        self._heartbeat_error: KubeError | None = None
        self.nodes.cache.changed.connect(self._node_changed)
        self.pods.cache.changed.connect(self._pod_changed)

    @property
    def unready_reason(self) -> str | None:
        """Why the snapshot cannot be trusted now."""
        for informer in self.informers:
            if informer.error:
                return f"cannot watch the worker's {informer.resource}: {informer.error}"
            if not informer.healthy:
                return f"the worker's {informer.resource} have not been read yet"
        if self._heartbeat_error:
            return f"the worker does not answer: {self._heartbeat_error}"
        return None

    def count_unschedulable(self, controller: str, *, before: float) -> int:
        return sum(since < before for since in self._unschedulable.get(controller, {}).values())

    async def run(self, client: Client) -> None:
        async with anyio.create_task_group() as tasks:
            for informer in self.informers:
                tasks.start_soon(informer.run, client)
            await self._heartbeat(client)

    async def _heartbeat(self, client: Client) -> None:
        """A watch that has gone silent looks like a quiet cluster for minutes."""
        reported = None
        while True:
            await anyio.sleep(HEARTBEAT_SECONDS)
            try:
                await client.list(NODES, _NO_NODE)
                self._heartbeat_error = None
            except KubeError as error:
                self._heartbeat_error = error
            if self.unready_reason != reported:
                if reported := self.unready_reason:
                    log.warning("Giving no estimates", cause=reported)
                else:
                    log.info("Giving estimates")

    def _node_changed(self, old: Json | None, new: Json | None) -> None:
        if new and new[_KEPT]:
            self.snapshot.put_node(new[_KEPT])
        elif old:
            self.snapshot.remove_node(ObjectKey.of(old).name)

    def _pod_changed(self, old: Json | None, new: Json | None) -> None:
        key = ObjectKey.of(new or old or {})
        before, after = old and old[_KEPT], new and new[_KEPT]
        if before == after:
            return
        if isinstance(before, BoundPod):
            self.snapshot.remove_pod(before)
        elif isinstance(before, UnschedulablePod):
            del self._unschedulable[before.controller][key]
            if not self._unschedulable[before.controller]:
                del self._unschedulable[before.controller]
        if isinstance(after, BoundPod):
            self.snapshot.add_pod(after)
        elif isinstance(after, UnschedulablePod):
            self._unschedulable.setdefault(after.controller, {})[key] = after.since


def _trim_node(node: Json) -> Json:
    """One that cannot be read takes no pods."""
    return _trimmed(node, _read_or_warn(NodeInfo.from_json, node))


def _trim_pod(pod: Json) -> Json:
    """One whose requests cannot be read still takes a slot."""
    return _trimmed(pod, _read_or_warn(read_pod, pod) or _read_or_warn(_slot_of, pod))


def _slot_of(pod: Json) -> BoundPod | None:
    node = pod["spec"].get("nodeName")
    return BoundPod(sys.intern(node), ONE_SLOT) if node else None


def _read_or_warn(read: Callable[[Json], T], obj: Json) -> T | None:
    try:
        return read(obj)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        log.warning(
            "Cannot read an object",
            kind=obj.get("kind"),
            object=str(ObjectKey.of(obj)),
            error=str(error),
        )
        return None


def _trimmed(obj: Json, kept: object) -> Json:
    namespace, name = ObjectKey.of(obj)
    metadata = {
        "namespace": sys.intern(namespace),
        "name": name,
        "uid": uid_of(obj),
        "resourceVersion": version_of(obj),
    }
    return {"metadata": metadata, _KEPT: kept}
