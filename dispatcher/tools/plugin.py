"""Tries a WebAssembly placement plugin on sample clusters and jobs, or pushes it to a registry."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from dispatcher.kube.meta import timestamp
from dispatcher.placement import (
    ClusterFacts,
    CycleState,
    Handle,
    Job,
    PluginRegistry,
    Ranking,
    Scheduler,
    Snapshot,
    build_handles,
)
from dispatcher.placement.framework.ranking import PluginFailed
from dispatcher.placement.queue.turns import Turns
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.placement import PlacementSettings
from dispatcher.settings.wasm import OciReference, WasmArgs
from dispatcher.wasm import WasmFactory, projects, sources
from dispatcher.wasm.errors import BadPlugin
from dispatcher.wasm.loader import ModuleLoader
from dispatcher.wasm.plugin import WasmPlugin

PUSH_SECONDS = 600

SampleFleet: TypeAlias = Callable[[Scheduler, Sequence[Job]], None]
"""Tells a scheduler of its clusters, and of the queues of these jobs."""


@dataclass(frozen=True, eq=False)
class SampleJob:
    job: Job
    waited: float = 0
    """Seconds since it was created."""

    def __post_init__(self) -> None:
        if self.job.problem:  # no plugin is ever asked about such a job
            raise ConfigurationError(f"job {self.job.name}: {self.job.problem}")

    def as_job(self, now: float) -> Job:
        return replace(self.job, created=timestamp(now - self.waited))


def load_plugin(module: str, guest_config: str, *, plain_http: bool) -> WasmPlugin:
    return WasmFactory().load(
        "plugin", _args(module, guestConfig=guest_config, plainHTTP=plain_http)
    )


def push_plugin(module: str, target: OciReference, *, plain_http: bool) -> OciReference:
    """Returns the target with its digest. What is no plugin is not pushed."""
    from dispatcher.wasm.oci.client import RegistryClient  # oras is slow to import

    args = _args(module)
    try:
        code = sources.fetch(args).code
        ModuleLoader().compile(code)
    except BadPlugin as error:
        raise BadPlugin(f"cannot load {sources.for_display(args.url)}: {error}") from None
    try:
        with RegistryClient(target, PUSH_SECONDS, plain_http=plain_http).connected() as registry:
            return target._replace(digest=registry.push_module(code))
    except TimeoutError:
        raise BadPlugin(f"cannot push to {target}: it took more than {PUSH_SECONDS} s") from None
    except BadPlugin as error:
        raise BadPlugin(f"cannot push to {target}: {error}") from None


def sort_sample_jobs(plugin: WasmPlugin, samples: Sequence[SampleJob]) -> dict[SampleJob, int]:
    """Each job's sort key, in the order of the queue."""
    handle, now, turns = _handle_with(plugin), time.time(), Turns()
    keys: dict[SampleJob, tuple[int, ...]] = {}
    for sample in sorted(samples, key=lambda each: (-each.waited, each.job.key)):
        job = sample.as_job(now)
        try:
            keys[sample] = handle.sort_keys(CycleState(Snapshot()), job.with_turn(turns.add(job)))
        except PluginFailed as error:
            raise ConfigurationError(f"job {job.name}: {error}") from None
    own = handle.sorted_by.index(plugin.name)
    in_order = sorted(keys, key=lambda each: (-each.job.priority, keys[each]))
    return {sample: keys[sample][own] for sample in in_order}


def rank_sample_jobs(
    plugin: WasmPlugin, fleet: SampleFleet, samples: Sequence[SampleJob]
) -> dict[SampleJob, Ranking]:
    """Each as if it were the only job."""
    handle, now, rankings = _handle_with(plugin), time.time(), {}
    scheduler = Scheduler([handle])
    fleet(scheduler, [each.job for each in samples])
    for sample in samples:
        state = CycleState(scheduler.snapshot, waited=sample.waited)
        rankings[sample] = handle.rank(state, sample.as_job(now))
        if failure := rankings[sample].failure:
            raise ConfigurationError(f"job {sample.job.name}: {failure}")
    return rankings


def labelled_fleet(clusters: Mapping[str, Mapping[str, str]]) -> SampleFleet:
    """Of which nothing is known but each cluster's labels."""

    def feed(scheduler: Scheduler, _: Sequence[Job]) -> None:
        for name, labels in clusters.items():
            scheduler.set_cluster(name, ClusterFacts(labels=labels))

    return feed


def _args(module: str, **others: object) -> WasmArgs:
    """`module` is a guestURL, a .wasm file, or a plugin's folder, which is built first."""
    if "://" in module:
        return WasmArgs.parse({"guestURL": module, **others})
    return WasmArgs.parse({"guestPath": str(projects.module_of(Path(module))), **others})


def _handle_with(plugin: WasmPlugin) -> Handle:
    """The default profile, and the plugin."""
    (handle,) = build_handles(PlacementSettings(), PluginRegistry(enabled=[plugin]))
    return handle
