"""Puts a simulation together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from dispatcher.app.adapters import build_registry
from dispatcher.app.blueprint import Blueprint
from dispatcher.app.plugins import handles_for
from dispatcher.app.simulation.context import find_context
from dispatcher.app.simulation.described import DescribedFleet
from dispatcher.app.simulation.manifests import Manifests
from dispatcher.app.simulation.results import Outcome, Placement, Result
from dispatcher.app.simulation.trial import Trial
from dispatcher.placement import Job, Request
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.section import advice_on
from dispatcher.wasm import WasmFactory

_Requests = list[tuple[Job, Request | str]]
"""Each job, with what placement is asked or else why it is not."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Simulation:
    job_files: Sequence[Path]
    blueprint: Blueprint
    compared: Blueprint | None = None
    """Of this one, only the placement settings count."""
    fleet_file: Path | None = None
    """Without one, the fleet is read live."""
    namespace: str | None = None
    profile: str | None = None
    note: Callable[[str], None]
    """Is told of what was skipped or assumed."""

    def run(self) -> list[Result]:
        wasm = WasmFactory()
        if any(each.configuration.estimator.enabled for each in self._blueprints):
            self.note("Estimators are not asked, so the room on every worker's nodes is unknown")
        trials = [self._trial_of(blueprint, wasm) for blueprint in self._blueprints]
        requests = self._on_file(self.fleet_file, trials) if self.fleet_file else self._live(trials)
        placements = (self._place(requests, trial) for trial in trials)
        return list(map(Result, (job for job, _ in requests), *placements))

    @property
    def _blueprints(self) -> list[Blueprint]:
        return [self.blueprint, self.compared] if self.compared else [self.blueprint]

    def _trial_of(self, blueprint: Blueprint, wasm: WasmFactory) -> Trial:
        handles = handles_for(blueprint, wasm)
        names = [handle.name for handle in handles]
        if self.profile and self.profile not in names:
            advice = advice_on(self.profile, names)
            raise ConfigurationError(f"--profile: there is no profile {self.profile}; {advice}")
        return Trial(handles)

    def _on_file(self, file: Path, trials: Sequence[Trial]) -> _Requests:
        namespace = self.namespace or "default"
        fleet = DescribedFleet(file, namespace)
        jobs = Manifests(
            self.job_files, build_registry(self.blueprint), namespace, self.note
        ).jobs()
        for trial in trials:
            fleet.feed(trial.scheduler, jobs)
        return [(job, fleet.request_for(job)) for job in jobs]

    def _live(self, trials: Sequence[Trial]) -> _Requests:
        from dispatcher.app.simulation.live import LiveFleet  # aiohttp is slow to import

        configuration, adapters = self.blueprint.configuration, build_registry(self.blueprint)
        if self.compared and self.compared.configuration.placement.dra:
            placement = configuration.placement.model_copy(update={"dra": True})
            configuration = configuration.model_copy(update={"placement": placement})
        endpoint, namespace = find_context(self.blueprint.kubeconfig, self.blueprint.context)
        manifests = Manifests(self.job_files, adapters, self.namespace or namespace, self.note)
        schedulers = [trial.scheduler for trial in trials]
        fleet = anyio.run(LiveFleet.read, endpoint, configuration, adapters, schedulers)
        return [(job, fleet.request_for(job, self.note)) for job in manifests.jobs(fleet.referable)]

    def _place(self, requests: _Requests, trial: Trial) -> list[Placement]:
        grow_only = self.blueprint.configuration.mode == "Nominate"
        for request in (each for _, each in requests if isinstance(each, Request)):
            job = replace(request.job, kind="") if grow_only else request.job
            profile = self.profile or request.profile
            trial.submit(replace(request, job=job, profile=profile, grow_only=grow_only))
        return [
            trial.placements[job.key]
            if isinstance(request, Request)
            else Placement(Outcome.NOT_DISPATCHED, request)
            for job, request in requests
        ]
