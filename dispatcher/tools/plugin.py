"""Tries a WebAssembly placement plugin on made-up clusters, with no API server."""

from collections.abc import Mapping
from pathlib import Path

from dispatcher.kube.resources import ObjectKey
from dispatcher.placement import (
    ClusterFacts,
    CycleState,
    Job,
    PluginRegistry,
    Ranking,
    Snapshot,
    build_handles,
)
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.placement import PlacementSettings
from dispatcher.wasm import WasmFactory, projects
from dispatcher.wasm.args import WasmArgs
from dispatcher.wasm.plugin import WasmPlugin


def load_plugin(module: str, guest_config: str) -> WasmPlugin:
    """`module` is a guestURL, a .wasm file, or a plugin's folder, which is built first."""
    if "://" in module:
        source = {"guestURL": module}
    else:
        source = {"guestPath": str(projects.module_of(Path(module)))}
    return WasmFactory().load("plugin", WasmArgs.parse({**source, "guestConfig": guest_config}))


def rank_sample_job(
    plugin: WasmPlugin, clusters: Mapping[str, Mapping[str, str]], annotations: Mapping[str, str]
) -> Ranking:
    """`clusters` has each cluster's labels. `annotations` are the job's."""
    snapshot = Snapshot()
    for name, labels in clusters.items():
        snapshot.worker(name).set_facts(ClusterFacts(labels=labels))
    key = ObjectKey("default", "sample")
    job = Job(key=key, uid="sample", name="sample", annotations=annotations)
    (handle,) = build_handles(PlacementSettings(), PluginRegistry(enabled=[plugin]))
    ranking = handle.rank(CycleState(snapshot), job)
    if ranking.failure:
        raise ConfigurationError(ranking.failure)
    return ranking
