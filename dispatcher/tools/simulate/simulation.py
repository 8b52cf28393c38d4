"""Reads the jobs and the fleet, and runs a trial for each configuration."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from dispatcher.app.adapters import build_registry
from dispatcher.app.options import Options
from dispatcher.app.plugins import handles_for
from dispatcher.jobs.dependencies import DependencyRules
from dispatcher.jobs.needs import NeedRules
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.kubeconfig import find_namespace, find_rest_config
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.queues import LocalQueue, QuotaSpec
from dispatcher.placement import Handle, Job, Request
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError, advice_on
from dispatcher.tools.simulate.fleet_file import DescribedFleet
from dispatcher.tools.simulate.manifests import Manifests
from dispatcher.tools.simulate.results import JobResult, SimulatedOutcome, SimulatedPlacement
from dispatcher.tools.simulate.trial import Trial
from dispatcher.wasm import WasmFactory

if TYPE_CHECKING:
    from dispatcher.fleet.live import LiveFleet

_Requests = list[tuple[Job, Request | SimulatedPlacement]]
"""Each job, with its request to placement, or with why it makes none."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Simulation:
    job_files: Sequence[Path]
    options: Options
    compared: Options | None = None
    """A second configuration. Only its placement settings are used."""
    fleet_file: Path | None = None
    """Without one, the fleet is read live."""
    namespace: str | None = None
    profile: str | None = None
    note: Callable[[str], None]
    """Called with each thing that was skipped or assumed."""

    def run(self) -> list[JobResult]:
        all_options = [self.options, *filter(None, [self.compared])]
        trials = list(map(Trial, load_profiles(all_options, self.profile, self.note)))
        file = self.fleet_file
        requests = self._on_file(file, trials) if file else anyio.run(self._live, trials)
        placements = (self._place(requests, trial) for trial in trials)
        return list(map(JobResult, (job for job, _ in requests), *placements))

    def _on_file(self, file: Path, trials: Sequence[Trial]) -> _Requests:
        namespace = self.namespace or "default"
        fleet = DescribedFleet(file, namespace)
        manifests = Manifests(self.job_files, build_registry(self.options), namespace, self.note)
        configuration = self.options.configuration
        rules = NeedRules(configuration, DependencyRules(configuration))
        jobs = [manifests.with_needs(job, rules) for job in manifests.jobs()]
        fleet.fences |= manifests.fences
        for trial in trials:
            fleet.feed(trial.scheduler, jobs)
        return [(job, _unsized(job, manifests) or fleet.request_for(job)) for job in jobs]

    async def _live(self, trials: Sequence[Trial]) -> _Requests:
        from dispatcher.fleet.live import LiveFleet  # aiohttp is slow to import

        configuration, adapters = self.options.configuration, build_registry(self.options)
        if self.compared and self.compared.configuration.placement.dra:
            placement = configuration.placement.model_copy(update={"dra": True})
            configuration = configuration.model_copy(update={"placement": placement})
        rest_config, namespace = find_context(self.options.kubeconfig, self.options.context)
        if configuration == Configuration():
            self.note("The default settings are used. If the dispatcher has others, give --config")
        manifests = Manifests(self.job_files, adapters, self.namespace or namespace, self.note)
        schedulers = [trial.scheduler for trial in trials]
        fleet = await LiveFleet.read(rest_config, configuration, adapters, schedulers)
        fleet.manager.fences.by_namespace |= manifests.fences
        templates = fleet.manager.claim_templates.cache.values()
        jobs = manifests.jobs([*fleet.priority_classes, *templates])
        jobs = [manifests.with_needs(job, fleet.manager.need_rules) for job in jobs]
        requests = [(job, _unsized(job, manifests) or self._route(fleet, job)) for job in jobs]
        await fleet.look_up_needs((r for _, r in requests if isinstance(r, Request)), schedulers)
        return requests

    def _route(self, fleet: "LiveFleet", job: Job) -> Request | SimulatedPlacement:
        request = live_request(fleet, job, self.note)
        if isinstance(request, str):
            return SimulatedPlacement(SimulatedOutcome.NOT_DISPATCHED, request)
        return request

    def _place(self, requests: _Requests, trial: Trial) -> list[SimulatedPlacement]:
        grow_only = self.options.configuration.mode == "Nominate"
        for request in (each for _, each in requests if isinstance(each, Request)):
            job = replace(request.job, kind="") if grow_only else request.job
            profile = self.profile or request.profile
            trial.submit(replace(request, job=job, profile=profile, grow_only=grow_only))
        return [
            trial.placements[job.key] if isinstance(request, Request) else request
            for job, request in requests
        ]


def load_profiles(
    all_options: Sequence[Options], profile: str | None, note: Callable[[str], None]
) -> list[Sequence[Handle]]:
    """Those of each configuration, which must all have `profile`."""
    if any(each.configuration.estimator.enabled for each in all_options):
        note("Estimators are not asked, so the room on every worker's nodes is unknown")
    wasm = WasmFactory()
    loaded: list[Sequence[Handle]] = [handles_for(options, wasm) for options in all_options]
    for handles, where in zip(loaded, ("", " under --compare"), strict=False):
        names = [handle.name for handle in handles]
        if profile and profile not in names:
            advice = advice_on(profile, names)
            raise ConfigurationError(f"--profile: there is no profile {profile}{where}; {advice}")
    return loaded


def _unsized(job: Job, manifests: Manifests) -> SimulatedPlacement | None:
    reason = manifests.unsized.get(job.key)
    return SimulatedPlacement(SimulatedOutcome.NOT_SIZED, reason) if reason else None


def live_request(fleet: "LiveFleet", job: Job, note: Callable[[str], None]) -> Request | str:
    """Follows the job's queue to its clusters. A string says why it would not be dispatched."""
    manager, routes = fleet.manager, fleet.routes
    if not (local_queue := manager.local_queues.cache.get(job.queue_key)):
        return f"the manager has no LocalQueue {job.queue_key}; check label {api.QUEUE_NAME}"
    name = LocalQueue.from_json(local_queue).cluster_queue
    if not (cluster_queue := manager.cluster_queues.cache.get(ObjectKey("", name))):
        return f"the manager has no ClusterQueue {name}"
    if faults := routes.checks_of(cluster_queue).faults:
        return str(faults[0])
    if not (route := routes.of_queue(cluster_queue)):
        controller = routes.controller_name
        return f"ClusterQueue {name} has no AdmissionCheck with controllerName {controller}"
    if refusal := route.problem or routes.namespace_refusal(job.namespace):
        return refusal
    metered = frozenset(resource for _, resource in QuotaSpec.from_json(cluster_queue).limits)
    for resource in () if job.problem else sorted(job.requests.keys() - metered):
        note(
            f"the manager's ClusterQueue {name} has no quota for {resource}; a job that asks "
            "for it is dispatched only if Kueue is set to ignore or transform it"
        )
    return Request(
        job=replace(job, metered=metered),
        clusters=route.clusters,
        profile=route.profile,
        excluded=fleet.unreachable | routes.closed_to(job.namespace, route),
    )


def find_context(kubeconfig: Path | None, context: str | None) -> tuple[RestConfig, str]:
    """The manager and the namespace that kubectl would use."""
    try:
        return find_rest_config(kubeconfig, context), find_namespace(kubeconfig, context)
    except BadCredentials as error:
        raise ConfigurationError(
            f"{error}. Name the manager's kubeconfig with --kubeconfig, or a fleet with --fleet"
        ) from None
