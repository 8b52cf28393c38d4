"""A guest of the native ABI, as a placement plugin."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import ClassVar

from dispatcher.placement import (
    Cluster,
    CycleState,
    Job,
    Point,
    PostFilterResult,
    PreFilterResult,
    Snapshot,
    Status,
)
from dispatcher.wasm.errors import GuestFault
from dispatcher.wasm.instance import GuestLog, HostFunction, Instance
from dispatcher.wasm.limits import shortened
from dispatcher.wasm.native import messages
from dispatcher.wasm.native.channel import GuestChannel
from dispatcher.wasm.native.messages import GuestResponse, Hook, Tag, i64s, section, u32s
from dispatcher.wasm.plugin import WasmPlugin, require_success

_POINTS: Mapping[int, Point] = {
    Hook.QUEUE_SORT: Point.QUEUE_SORT,
    Hook.PRE_FILTER: Point.PRE_FILTER,
    Hook.FILTER: Point.FILTER,
    Hook.POST_FILTER: Point.POST_FILTER,
    Hook.PRE_SCORE: Point.PRE_SCORE,
    Hook.SCORE: Point.SCORE,
    Hook.RESERVE: Point.RESERVE,
    Hook.UNRESERVE: Point.RESERVE,
    Hook.PERMIT: Point.PERMIT,
    Hook.PRE_BIND: Point.PRE_BIND,
    Hook.POST_BIND: Point.POST_BIND,
}
_OUTSIDE_THE_DECISION = frozenset({Hook.QUEUE_SORT, Hook.UNRESERVE, Hook.PRE_BIND, Hook.POST_BIND})


class NativePlugin(WasmPlugin):
    ABI = f"native, version {messages.VERSION}"
    EXPORTS: ClassVar[Mapping[str, str]] = {
        "dispatcher_abi_version": "() -> i32",
        "dispatcher_buffer": "(i32) -> i32",
        "dispatcher_call": "() -> i32",
    }
    REQUIRED_EXPORTS = tuple(EXPORTS)

    _channel: GuestChannel
    _hooks: frozenset[int]

    @classmethod
    def recognises(cls, exports: Collection[str]) -> bool:
        return "dispatcher_abi_version" in exports

    def extension_points(self) -> Collection[Point]:
        return {point for hook, point in _POINTS.items() if hook in self._hooks}

    def queue_sort(self, job: Job) -> int:
        state = CycleState(Snapshot())  # no cycle has begun, so the call gets its own budget
        with self._call(Hook.QUEUE_SORT, state, job, []) as response:
            require_success(response.status)
            return response.sort_key

    def pre_filter(
        self, state: CycleState, job: Job, clusters: Sequence[Cluster]
    ) -> Status | PreFilterResult | None:
        with self._call(Hook.PRE_FILTER, state, job, clusters) as response:
            if response.status or (chosen := response.chosen) is None:
                return response.status
            return PreFilterResult({clusters[position].name for position in chosen})

    def filter_all(
        self, state: CycleState, job: Job, clusters: Sequence[Cluster]
    ) -> Sequence[Status | None]:
        with self._call(Hook.FILTER, state, job, clusters) as response:
            return [status] * len(clusters) if (status := response.status) else response.verdicts

    def post_filter(
        self, state: CycleState, job: Job, refusals: Mapping[str, Status]
    ) -> Status | PostFilterResult | None:
        clusters = state.snapshot.clusters(job, refusals)
        verdicts = messages.verdict_sections(refusals.values())
        with self._call(Hook.POST_FILTER, state, job, clusters, *verdicts) as response:
            if response.status or not (chosen := response.chosen):
                return response.status
            return PostFilterResult(clusters[chosen[0]].name)

    def pre_score(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Status | None:
        return self._status(Hook.PRE_SCORE, state, job, clusters)

    def score_all(self, state: CycleState, job: Job, clusters: Sequence[Cluster]) -> Sequence[int]:
        """Normalises too, while the clusters are at hand. Nothing comes between the two."""
        scores = self._scores(Hook.SCORE, state, job, clusters)
        if Hook.NORMALIZE_SCORE not in self._hooks:
            return scores
        raw = section(Tag.SCORES, i64s(*scores))
        return self._scores(Hook.NORMALIZE_SCORE, state, job, clusters, raw)

    def reserve(self, state: CycleState, job: Job, cluster: Cluster) -> Status | None:
        return self._status(Hook.RESERVE, state, job, [cluster])

    def unreserve(self, state: CycleState, job: Job, cluster: Cluster) -> None:
        self._status(Hook.UNRESERVE, state, job, [cluster])

    def permit(self, state: CycleState, job: Job, cluster: Cluster) -> Status | None:
        return self._status(Hook.PERMIT, state, job, [cluster])

    def pre_bind(self, state: CycleState, job: Job, cluster: Cluster) -> Status | None:
        self._end_cycle()
        return self._status(Hook.PRE_BIND, state, job, [cluster])

    def post_bind(self, state: CycleState, job: Job, cluster: Cluster) -> None:
        self._status(Hook.POST_BIND, state, job, [cluster])

    def _start(self) -> Instance:
        log = partial(_log, GuestLog(self.name, self._args.log_severity))
        guest = self._instantiate({("dispatcher", "log"): HostFunction(log, "(i32, i32, i32)")})
        version = guest.call("dispatcher_abi_version")
        if version != messages.VERSION:
            raise GuestFault(
                f"asked for version {version} of the ABI; this dispatcher has {messages.VERSION}"
            )
        self._channel = GuestChannel(guest)
        config = section(Tag.CONFIG, self._args.guest_config.encode())
        severity = section(Tag.LOG_SEVERITY, u32s(self._args.log_severity))
        response = self._channel.call(Hook.START, [], config, severity)
        if response.status:
            raise GuestFault(f"refused its guestConfig: {response.status.reason}")
        self._hooks = response.hooks
        if not self.extension_points():
            raise GuestFault("named no hook, such as filter or score")
        return guest

    def _begin_cycle(self, state: CycleState, job: Job) -> None:
        self._channel.set_job(job, state.waited)

    @contextmanager
    def _call(
        self, hook: Hook, state: CycleState, job: Job, clusters: Sequence[Cluster], *more: bytes
    ) -> Iterator[GuestResponse]:
        """Read the response inside the block, so that a malformed one counts as a fault."""
        with self._guest(state, job, hook.name if hook in _OUTSIDE_THE_DECISION else ""):
            response = self._channel.call(hook, clusters, *more)
            for uid in response.allowed:
                if waiting := state.waiting.get(uid):
                    waiting.allow(self.name)
            for uid, reason in response.rejected.items():
                if waiting := state.waiting.get(uid):
                    waiting.reject(self.name, shortened(reason))
            yield response

    def _status(
        self, hook: Hook, state: CycleState, job: Job, clusters: Sequence[Cluster]
    ) -> Status | None:
        if hook not in self._hooks:
            return None
        with self._call(hook, state, job, clusters) as response:
            return response.status

    def _scores(
        self, hook: Hook, state: CycleState, job: Job, clusters: Sequence[Cluster], *more: bytes
    ) -> Sequence[int]:
        with self._call(hook, state, job, clusters, *more) as response:
            require_success(response.status)
            return response.scores


def _log(log: GuestLog, guest: Instance, severity: int, text: int, length: int) -> None:
    log.write(guest, severity, guest.read_text(text, length))
