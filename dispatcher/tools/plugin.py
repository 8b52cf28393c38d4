"""Tries a WebAssembly placement plugin on made-up clusters and jobs, with no API server."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dispatcher.kube.meta import timestamp
from dispatcher.kube.resources import ObjectKey
from dispatcher.placement import (
    ClusterFacts,
    CycleState,
    Handle,
    Job,
    PluginRegistry,
    Ranking,
    Snapshot,
    build_handles,
)
from dispatcher.placement.framework.ranking import PluginFailed
from dispatcher.placement.queue.turns import Turns
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.placement import PlacementSettings
from dispatcher.wasm import WasmFactory, projects
from dispatcher.wasm.args import WasmArgs
from dispatcher.wasm.plugin import WasmPlugin


@dataclass(frozen=True, eq=False, kw_only=True)
class SampleJob:
    name: str
    namespace: str
    annotations: Mapping[str, str]
    time_limit: float | None
    waited: float
    """Seconds since it was created."""

    def as_job(self, now: float) -> Job:
        return Job(
            key=ObjectKey(self.namespace, self.name),
            uid=self.name,
            name=self.name,
            annotations=self.annotations,
            created=timestamp(now - self.waited),
            time_limit=self.time_limit,
        )


def load_plugin(module: str, guest_config: str) -> WasmPlugin:
    """`module` is a guestURL, a .wasm file, or a plugin's folder, which is built first."""
    if "://" in module:
        source = {"guestURL": module}
    else:
        source = {"guestPath": str(projects.module_of(Path(module)))}
    return WasmFactory().load("plugin", WasmArgs.parse({**source, "guestConfig": guest_config}))


def sort_sample_jobs(plugin: WasmPlugin, samples: Sequence[SampleJob]) -> dict[SampleJob, int]:
    """Each job's sort key, in the order of the queue."""
    handle, now, turns = _handle_with(plugin), time.time(), Turns()
    keys: dict[SampleJob, tuple[int, ...]] = {}
    for sample in sorted(samples, key=lambda each: (-each.waited, each.namespace, each.name)):
        job = sample.as_job(now)
        try:
            keys[sample] = handle.sort_keys(CycleState(Snapshot()), job.with_turn(turns.add(job)))
        except PluginFailed as error:
            raise ConfigurationError(f"job {sample.name}: {error}") from None
    own = handle.sorted_by.index(plugin.name)
    return {sample: keys[sample][own] for sample in sorted(keys, key=keys.__getitem__)}


def rank_sample_job(
    plugin: WasmPlugin, clusters: Mapping[str, Mapping[str, str]], sample: SampleJob
) -> Ranking:
    """`clusters` has each cluster's labels."""
    snapshot = Snapshot()
    for name, labels in clusters.items():
        snapshot.worker(name).set_facts(ClusterFacts(labels=labels))
    state = CycleState(snapshot, waited=sample.waited)
    ranking = _handle_with(plugin).rank(state, sample.as_job(time.time()))
    if ranking.failure:
        raise ConfigurationError(ranking.failure)
    return ranking


def _handle_with(plugin: WasmPlugin) -> Handle:
    """The default profile, and the plugin."""
    (handle,) = build_handles(PlacementSettings(), PluginRegistry(enabled=[plugin]))
    return handle
