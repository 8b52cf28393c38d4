"""The functions through which a guest pulls its inputs and pushes its results."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

import orjson

from dispatcher.placement import Cluster, CycleState, Job, WaitingJob
from dispatcher.wasm.errors import GuestFault
from dispatcher.wasm.instance import GuestLog, HostFunction, Imports, Instance
from dispatcher.wasm.kube_scheduler import objects
from dispatcher.wasm.kube_scheduler.objects import EncodedNode, EncodedNodes, encode_pod
from dispatcher.wasm.limits import shortened

_API, _SCHEDULER, _KLOG = "k8s.io/api", "k8s.io/scheduler", "k8s.io/klog"
_RESULTS = ("status_reason", "node_names", "nominated_node_name", "normalized_score_list")
_MAX_LOG_VALUES = 16


class GuestCycle:
    """What a guest may ask about one job. Each answer is worked out on first use."""

    def __init__(self, state: CycleState, job: Job, nodes: EncodedNodes) -> None:
        self.state = state
        self.job = job
        self._nodes = nodes

    def node(self, name: str) -> EncodedNode | None:
        known = name in self.state.snapshot.workers
        return self._nodes.of(self.state.snapshot.cluster(self.job, name)) if known else None

    @cached_property
    def pod(self) -> bytes:
        return encode_pod(self.job)

    @cached_property
    def node_list(self) -> bytes:
        return b"".join(objects.message(2, node.encoded) for node in self._fleet)

    def image_states(self, name: str) -> bytes:
        node = self.node(name)
        if node is None:
            return b"null"
        images, holders = node.images.items(), self._image_holders
        return orjson.dumps({n: {"Size": size, "NumNodes": holders[n]} for n, size in images})

    @cached_property
    def _fleet(self) -> Sequence[EncodedNode]:
        return [self._nodes.of(each) for each in self.state.snapshot.clusters(self.job)]

    @cached_property
    def _image_holders(self) -> Counter[str]:
        return Counter(image for node in self._fleet for image in node.images)


class HostFunctions:
    """The plugin sets a call's inputs here, and afterwards reads `results`."""

    def __init__(self, config: str, log: GuestLog) -> None:
        self._config = config.encode()
        self._log = log
        self._cycle: GuestCycle | None = None
        self._nodes = EncodedNodes()
        self.cluster: Cluster | None = None
        self.documents: Mapping[str, bytes] = {}
        """JSON, by the name of the import that returns it."""
        self.results: dict[str, str] = {}
        """By the name of the import that set it, less `result.`."""

    def begin_cycle(self, state: CycleState, job: Job) -> None:
        self._cycle = GuestCycle(state, job, self._nodes)

    def imports(self) -> Imports:
        imports = {
            (_API, "node"): _lookup(self._node),
            (_API, "nodeList"): _getter(lambda: self._cycle.node_list if self._cycle else b""),
            (_SCHEDULER, "get_config"): _getter(lambda: self._config),
            (_SCHEDULER, "currentPod"): _getter(lambda: self._current.pod),
            (_SCHEDULER, "targetPod"): _getter(bytes),  # nothing is ever preempted
            (_SCHEDULER, "currentNodeName"): _getter(self._node_name),
            (_SCHEDULER, "nodeImageStates"): _lookup(lambda n: self._current.image_states(n)),
            (_SCHEDULER, "result.cluster_events"): _setter(lambda *_: None),
            (_SCHEDULER, "handle.eventrecorder.eventf"): _setter(self._event),
            (_SCHEDULER, "handle.get_waiting_pod"): _on_waiting(self._get_waiting),
            (_SCHEDULER, "handle.reject_waiting_pod"): _on_waiting(self._reject_waiting),
            (_KLOG, "severity"): HostFunction(lambda _: self._log.threshold, "() -> i32"),
            (_KLOG, "log"): HostFunction(self._klog, "(i32, i32, i32)"),
            (_KLOG, "logs"): HostFunction(self._klog, "(i32, i32, i32, i32, i32)"),
        }
        for name in ("filteredNodeList", "nodeToStatusMap", "nodeScoreList"):
            imports[_SCHEDULER, name] = _getter(partial(self._document, name))
        for name in _RESULTS:
            imports[_SCHEDULER, f"result.{name}"] = _setter(partial(self._set_result, name))
        return imports

    @property
    def _current(self) -> GuestCycle:
        if self._cycle is None:
            raise GuestFault("asked about a pod when none was being placed")
        return self._cycle

    def _node_name(self) -> bytes:
        return self.cluster.name.encode() if self.cluster else b""

    def _node(self, name: str) -> bytes:
        if self.cluster and self.cluster.name == name:
            return self._nodes.of(self.cluster).encoded
        node = self._cycle.node(name) if self._cycle else None
        return node.encoded if node else b""

    def _document(self, name: str) -> bytes:
        return self.documents.get(name, b"")

    def _set_result(self, name: str, _guest: Instance, value: str) -> None:
        self.results[name] = value

    def _waiting(self, uid: str) -> WaitingJob | None:
        return self._current.state.waiting.get(uid)

    def _get_waiting(self, uid: str) -> bytes:
        waiting = self._waiting(uid)
        return encode_pod(waiting.job) if waiting else bytes(8)

    def _reject_waiting(self, uid: str) -> bytes:
        if waiting := self._waiting(uid):
            waiting.reject(self._log.plugin, "rejected while it waited")
        return (waiting is not None).to_bytes(8, "little")

    def _event(self, guest: Instance, event: str) -> None:
        self._log.write(guest, 0, event)

    def _klog(self, guest: Instance, severity: int, text: int, length: int, *pairs: int) -> None:
        entries = guest.read_text(*pairs).split("\0", 2 * _MAX_LOG_VALUES) if pairs else []
        words = map(shortened, entries)
        values = dict(zip(words, words, strict=False))
        self._log.write(guest, severity, guest.read_text(text, length), values)


def _offer(guest: Instance, value: bytes, buffer: int, limit: int) -> int:
    """If it does not fit, the guest learns its length and asks again with a larger buffer."""
    if 0 < len(value) <= limit:
        guest.write(buffer, value)
    return len(value)


def _getter(get: Callable[[], bytes]) -> HostFunction:
    def function(guest: Instance, buffer: int, limit: int) -> int:
        return _offer(guest, get(), buffer, limit)

    return HostFunction(function, "(i32, i32) -> i32")


def _lookup(get: Callable[[str], bytes]) -> HostFunction:
    def function(guest: Instance, name: int, length: int, buffer: int, limit: int) -> int:
        return _offer(guest, get(guest.read_text(name, length)), buffer, limit)

    return HostFunction(function, "(i32, i32, i32, i32) -> i32")


def _on_waiting(act: Callable[[str], bytes]) -> HostFunction:
    def function(guest: Instance, uid: int, length: int, buffer: int, limit: int) -> None:
        _offer(guest, act(guest.read_text(uid, length)), buffer, limit)

    return HostFunction(function, "(i32, i32, i32, i32)")


def _setter(accept: Callable[[Instance, str], None]) -> HostFunction:
    def function(guest: Instance, pointer: int, length: int) -> None:
        accept(guest, guest.read_text(pointer, length))

    return HostFunction(function, "(i32, i32)")
