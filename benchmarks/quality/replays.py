"""Replays a trace's runs under one configuration, and sums up all their jobs together."""

import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.quality.traces import GPU, LARGE
from dispatcher.placement import build_handles
from dispatcher.settings.configuration import API_VERSION
from dispatcher.settings.placement import PlacementSettings
from dispatcher.tools.simulate.fleet_file import KIND, DescribedFleet
from dispatcher.tools.simulate.replay import replay
from dispatcher.tools.simulate.waits import WaitStatistics


def worker_names(quotas):
    return [f"worker{n + 1}" for n in range(len(quotas))]


def fleet_of(quotas):
    named = zip(worker_names(quotas), quotas, strict=True)
    clusters = [{"name": name, "quota": {GPU: gpus}} for name, gpus in named]
    with TemporaryDirectory() as folder:
        file = Path(folder, "fleet.json")
        file.write_text(json.dumps({"apiVersion": API_VERSION, "kind": KIND, "clusters": clusters}))
        return DescribedFleet(file, "default")


def figures_of(trace, placement):
    """`placement` is that section of a configuration. Waits are in minutes."""
    fleet, settings = fleet_of(trace.quotas), PlacementSettings.model_validate(placement)
    began = time.process_time()
    results = [replay(run, fleet, build_handles(settings)) for run in trace.runs]
    seconds = time.process_time() - began
    if unstarted := [each for result in results for each in result.unstarted]:
        raise RuntimeError(f"{len(unstarted)} jobs never started, such as {unstarted[0]}")
    started = [each for result in results for each in result.started]
    waits = [each.wait_seconds / 60 for each in started]
    sizes = [each.job.requests[GPU] // 1000 for each in started]
    overall, large = WaitStatistics.of(waits), [gpus >= LARGE for gpus in sizes]
    return {
        "jobs": len(started),
        "mean": overall.mean,
        "weighted": WaitStatistics.of(waits, sizes).mean,
        "large": WaitStatistics.of(waits, large).mean if any(large) else None,
        "longest": overall.longest,
        "requests": sum(result.worker_requests for result in results) / len(started),
        "seconds": seconds,
    }
