"""Whether a job that is drained off its worker would have another to go to."""

from dispatcher.app.adapters import build_registry
from dispatcher.app.blueprint import Blueprint
from dispatcher.app.plugins import handles_for
from dispatcher.app.simulation.live import LiveFleet
from dispatcher.kube.credentials import Endpoint
from dispatcher.kube.errors import KubeError
from dispatcher.kueue.workload import Workload
from dispatcher.placement import Scheduler
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError
from dispatcher.wasm import WasmFactory

_MOST_NAMED = 3
_CANNOT_TELL = "cannot tell whether another worker could hold it"


class Destinations:
    """Asks the dispatcher's own placement, on a fleet that is read once, when first needed."""

    def __init__(self, manager: Endpoint, configuration: Configuration, leaving: str) -> None:
        self._manager = manager
        self._blueprint = Blueprint(configuration)
        self._leaving = leaving
        self._profiles: list[str] = []
        self._view: tuple[LiveFleet, Scheduler] | str | None = None

    async def why_none(self, workload: Workload) -> str | None:
        """None if another worker is known to be able to hold it, now or once it has room."""
        self._view = self._view or await self._read()
        if isinstance(self._view, str):
            return f"{_CANNOT_TELL}: {self._view}"
        fleet, scheduler = self._view
        request = fleet.request_of(workload.key)
        if not request or scheduler.could_hold(request, [self._leaving], for_certain=True):
            return None
        if scheduler.could_hold(request, [self._leaving]):
            return f"{_CANNOT_TELL}: their quota is hidden, or leaves out a resource that it needs"
        if request.profile and request.profile not in self._profiles:
            return f"its placement profile, {request.profile}, is not in --config"
        others = (name for name in request.clusters if name != self._leaving)
        causes = [f"{n}: {request.excluded[n]}" for n in others if n in request.excluded]
        detail = request.job.problem or "; ".join(causes[:_MOST_NAMED])
        return "no other worker could hold it" + (f" ({detail})" if detail else "")

    async def _read(self) -> tuple[LiveFleet, Scheduler] | str:
        blueprint = self._blueprint
        try:
            handles = handles_for(blueprint, WasmFactory())
            self._profiles, scheduler = [each.name for each in handles], Scheduler(handles)
            fleet = await LiveFleet.read(
                self._manager, blueprint.configuration, build_registry(blueprint), [scheduler]
            )
        except (ConfigurationError, KubeError) as error:
            return str(error)
        return fleet, scheduler
