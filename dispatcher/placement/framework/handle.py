"""One profile's framework. It keeps no fleet of its own, so a simulation runs the same code."""

from collections.abc import Callable, Iterable, Mapping

import structlog

from dispatcher.placement.framework.interface import (
    ClusterRefusal,
    Code,
    CycleState,
    PluginError,
    Point,
    Status,
)
from dispatcher.placement.framework.profile import EnabledPlugin, enabled_plugins
from dispatcher.placement.framework.ranking import (
    REFUSALS,
    Ranker,
    Ranking,
    active,
    checked,
    guarded,
    refusal_in,
    runs_filter,
)
from dispatcher.placement.framework.registry import BadProfile, PluginRegistry
from dispatcher.placement.job import Job
from dispatcher.placement.plugins.order import FairOrder
from dispatcher.settings.placement import PlacementSettings, ResolvedProfile
from dispatcher.telemetry.logs import traceback

log = structlog.get_logger()

LAST_KEY = 2**63 - 1


class Handle:
    """`reserve`, `permit` and `pre_bind` may raise `PluginFailed`.

    Whenever one of them does, or refuses, the caller must `unreserve`.
    """

    def __init__(
        self,
        profile: ResolvedProfile,
        registry: PluginRegistry,
        *,
        dra: bool = False,
        estimator: bool = False,
    ) -> None:
        self.profile = profile
        try:
            self._plugins = enabled_plugins(profile, registry, dra=dra, estimator=estimator)
        except BadProfile as error:
            raise BadProfile(f"profile {self.name}: {error}") from error

    @property
    def name(self) -> str:
        return self.profile.scheduler_name

    def runs(self, plugin: str) -> bool:
        return any(each.name == plugin for plugins in self._plugins.values() for each in plugins)

    @property
    def sorted_by(self) -> list[str]:
        return [each.name for each in self._plugins[Point.QUEUE_SORT]]

    def runs_filter(self, plugin: str) -> bool:
        return runs_filter(self._plugins, plugin)

    def sort_keys(self, state: CycleState, job: Job) -> tuple[int, ...]:
        """A plugin that fails, and is ignored, sorts the job last. May raise `PluginFailed`."""
        keys = []
        for each in self._plugins[Point.QUEUE_SORT]:
            keys.append(LAST_KEY)
            with guarded(each, state):
                key = each.plugin.queue_sort(job)
                if not (isinstance(key, int) and -LAST_KEY - 1 <= key <= LAST_KEY):
                    raise PluginError(f"sorted the job by {key!r}, not a whole number of 64 bits")
                keys[-1] = int(key)
        return tuple(keys)

    def rank(
        self,
        state: CycleState,
        job: Job,
        clusters: Iterable[str] | None = None,
        excluded: Mapping[str, str] | None = None,
    ) -> Ranking:
        """PreFilter to NormalizeScore, over the named clusters or else the whole snapshot."""
        views = state.snapshot.clusters(job, clusters)
        return Ranker(self._plugins, state, job).rank(views, excluded or {})

    def reserve(self, state: CycleState, job: Job, cluster: str) -> ClusterRefusal | None:
        view = state.snapshot.cluster(job, cluster)
        for each in active(self._plugins[Point.RESERVE], state):
            with guarded(each, state):
                if refusal := refusal_in(each, each.plugin.reserve(state, job, view)):
                    return refusal
        return None

    def permit(
        self, state: CycleState, job: Job, cluster: str
    ) -> ClusterRefusal | dict[str, Status]:
        """A refusal, or else the answers of the plugins that want to wait."""
        view = state.snapshot.cluster(job, cluster)
        waits = {}
        for each in active(self._plugins[Point.PERMIT], state):
            with guarded(each, state):
                status = checked(each.plugin.permit(state, job, view), Code.WAIT, *REFUSALS)
                if status and status.code is not Code.WAIT:
                    return ClusterRefusal.by(each.name, status)
                if status:
                    waits[each.name] = status
        return waits

    def pre_bind(self, state: CycleState, job: Job, cluster: str) -> ClusterRefusal | None:
        view = state.snapshot.cluster(job, cluster)
        for each in active(self._plugins[Point.PRE_BIND], state):
            with guarded(each, state):
                if refusal := refusal_in(each, each.plugin.pre_bind(state, job, view)):
                    return refusal
        return None

    def unreserve(self, state: CycleState, job: Job, cluster: str) -> None:
        for each in reversed(self._plugins[Point.RESERVE]):
            _notify(each, each.plugin.unreserve, state, job, cluster)

    def post_bind(self, state: CycleState, job: Job, cluster: str) -> None:
        for each in self._plugins[Point.POST_BIND]:
            _notify(each, each.plugin.post_bind, state, job, cluster)


def build_handles(
    placement: PlacementSettings, registry: PluginRegistry | None = None, *, estimator: bool = False
) -> list[Handle]:
    profiles = placement.resolved_profiles()
    registry = registry or PluginRegistry()
    handles = [Handle(each, registry, dra=placement.dra, estimator=estimator) for each in profiles]
    for handle in handles[1:]:
        for name in set(handle.sorted_by) - {*handles[0].sorted_by, FairOrder.name}:
            raise BadProfile(
                f"profile {handle.name}: there is one queue, which the first profile sorts; "
                f"enable {name} in {handles[0].name} too, or disable it under queueSort"
            )
    return handles


def _notify(
    enabled: EnabledPlugin, hook: Callable[..., None], state: CycleState, job: Job, cluster: str
) -> None:
    """Call a hook that comes too late to change anything."""
    try:
        with enabled.meter:
            hook(state, job, state.snapshot.cluster(job, cluster))
    except Exception:
        log.error("A plugin failed", plugin=enabled.name, workload=str(job.key), **traceback())
