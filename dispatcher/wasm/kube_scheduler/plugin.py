"""A guest that was written for kube-scheduler, as a placement plugin.

Such a guest caches the pod and the nodes, and only its `prefilter` clears that cache. So
`prefilter` runs before anything else about a job, even where the profile has not enabled it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import ClassVar

import orjson

from dispatcher.placement import (
    Cluster,
    Code,
    CycleState,
    Job,
    Point,
    PostFilterResult,
    PreFilterResult,
    Status,
)
from dispatcher.wasm.errors import GuestFault
from dispatcher.wasm.instance import GuestLog, Instance
from dispatcher.wasm.kube_scheduler.imports import HostFunctions
from dispatcher.wasm.plugin import WasmPlugin, require_success, status_from

_POINTS = {
    "prefilter": Point.PRE_FILTER,
    "filter": Point.FILTER,
    "postfilter": Point.POST_FILTER,
    "prescore": Point.PRE_SCORE,
    "score": Point.SCORE,
    "reserve": Point.RESERVE,
    "unreserve": Point.RESERVE,
    "permit": Point.PERMIT,
    "prebind": Point.PRE_BIND,
    "postbind": Point.POST_BIND,
}
_IDENTIFYING_EXPORTS = frozenset({"prefilter", "filter", "score", "reserve", "unreserve", "permit"})
_OVERRIDE_NOMINATION = 1
_LOW = 0xFFFFFFFF


class KubeSchedulerPlugin(WasmPlugin):
    ABI = "kube-scheduler"
    EXPORTS: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(["prefilter", "filter", "prescore", "normalizescore"], "() -> i32"),
        **dict.fromkeys(["reserve", "prebind"], "() -> i32"),
        **dict.fromkeys(["score", "postfilter", "permit"], "() -> i64"),
        **dict.fromkeys(["enqueue", "unreserve", "postbind"], "()"),
    }

    _host: HostFunctions
    _cache_is_stale: bool

    @classmethod
    def recognises(cls, exports: Collection[str]) -> bool:
        return not _IDENTIFYING_EXPORTS.isdisjoint(exports)

    def extension_points(self) -> Collection[Point]:
        return {point for export, point in _POINTS.items() if export in self._exports}

    def pre_filter(
        self, state: CycleState, job: Job, clusters: Sequence[Cluster]
    ) -> Status | PreFilterResult | None:
        with self._guest(state, job) as guest:
            self._cache_is_stale = False
            status = self._status(self._call(guest, "prefilter"))
            names = set(self._host.results.get("node_names", "").split("\0")) - {""}
            return status or (PreFilterResult(names) if names else None)

    def filter_all(
        self, state: CycleState, job: Job, clusters: Sequence[Cluster]
    ) -> Sequence[Status | None]:
        with self._prepared(state, job) as guest:
            return [self._status(self._call(guest, "filter", each)) for each in clusters]

    def post_filter(
        self, state: CycleState, job: Job, refusals: Mapping[str, Status]
    ) -> Status | PostFilterResult | None:
        codes = orjson.dumps({name: status.code for name, status in refusals.items()})
        with self._prepared(state, job) as guest:
            result = self._call(guest, "postfilter", nodeToStatusMap=codes)
            if status := self._status(result & _LOW):
                return status
            name = self._host.results.get("nominated_node_name", "")
            if result >> 32 == _OVERRIDE_NOMINATION and name in refusals:
                return PostFilterResult(name)
            # Guests export hooks that they do not implement, which must not end the search.
            return Status.unschedulable("")

    def pre_score(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Status | None:
        names = orjson.dumps([each.name for each in clusters])
        with self._prepared(state, job) as guest:
            return self._status(self._call(guest, "prescore", filteredNodeList=names))

    def score_all(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Sequence[int]:
        with self._prepared(state, job) as guest:
            scores = {each.name: self._score(guest, each) for each in clusters}
            code = self._call(guest, "normalizescore", nodeScoreList=orjson.dumps(scores))
            require_success(self._status(code))
            return _normalized(scores, self._host.results.get("normalized_score_list", ""))

    def reserve(self, state: CycleState, job: Job, cluster: Cluster) -> Status | None:
        with self._prepared(state, job) as guest:
            return self._status(self._call(guest, "reserve", cluster))

    def unreserve(self, state: CycleState, job: Job, cluster: Cluster) -> None:
        with self._prepared(state, job, "unreserve") as guest:
            self._call(guest, "unreserve", cluster)

    def permit(self, state: CycleState, job: Job, cluster: Cluster) -> Status | None:
        with self._prepared(state, job) as guest:
            result = self._call(guest, "permit", cluster)
            code = result >> 32
            # kube-scheduler ignores the time in a refusal, where we would read it as `retry_after`.
            return self._status(code, milliseconds=result & _LOW if code == Code.WAIT else 0)

    def pre_bind(self, state: CycleState, job: Job, cluster: Cluster) -> Status | None:
        self._end_cycle()
        with self._prepared(state, job, "prebind") as guest:
            return self._status(self._call(guest, "prebind", cluster))

    def post_bind(self, state: CycleState, job: Job, cluster: Cluster) -> None:
        with self._prepared(state, job, "postbind") as guest:
            self._call(guest, "postbind", cluster)

    def _start(self) -> Instance:
        self._host = HostFunctions(
            self._args.guest_config, GuestLog(self.name, self._args.log_severity)
        )
        guest = self._instantiate(self._host.imports())
        self._call(guest, "enqueue")  # its events are of no use: any change retries a job
        return guest

    def _begin_cycle(self, state: CycleState, job: Job) -> None:
        self._host.begin_cycle(state, job)
        self._cache_is_stale = True

    @contextmanager
    def _prepared(self, state: CycleState, job: Job, stage: str = "") -> Iterator[Instance]:
        with self._guest(state, job, stage) as guest:
            if self._cache_is_stale:
                self._cache_is_stale = False
                self._call(guest, "prefilter")
            yield guest

    def _score(self, guest: Instance, cluster: Cluster) -> int:
        if self._args.pre_filter_before_each_score:
            self._call(guest, "prefilter")
        result = self._call(guest, "score", cluster)
        require_success(self._status(result & _LOW))
        return result >> 32

    def _call(
        self, guest: Instance, hook: str, cluster: Cluster | None = None, **documents: bytes
    ) -> int:
        """A hook that the guest lacks succeeds."""
        host = self._host
        host.cluster, host.documents, host.results = cluster, documents, {}
        return guest.call(hook) if hook in self._exports else 0

    def _status(self, code: int, milliseconds: int = 0) -> Status | None:
        return status_from(code, self._host.results.get("status_reason", ""), milliseconds)


def _normalized(scores: Mapping[str, int], answer: str) -> list[int]:
    try:
        new = orjson.loads(answer or "null") or scores
    except orjson.JSONDecodeError:
        raise GuestFault("answered with normalized scores that are not JSON") from None
    if not isinstance(new, dict) or new.keys() != scores.keys():
        raise GuestFault("answered with normalized scores that are not one for each node")
    if any(type(score) is not int for score in new.values()):
        raise GuestFault("answered with normalized scores that are not integers")
    return [new[name] for name in scores]
