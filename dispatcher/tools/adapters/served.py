"""Asks the manager and its workers which kinds they serve."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from dispatcher.fleet.reader import FleetReader
from dispatcher.kube.client import Client
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import KubeError
from dispatcher.kube.resources import Resource
from dispatcher.kueue.api import MULTIKUEUE_CLUSTERS
from dispatcher.settings.configuration import Configuration


@dataclass(slots=True)
class ClusterKinds:
    served: set[Resource] | None = None
    """None if the cluster could not be asked."""
    problem: str = ""

    def serves(self, kind: Resource) -> bool | None:
        return None if self.served is None else kind in self.served


@dataclass(slots=True)
class ServedKinds:
    manager: ClusterKinds = field(default_factory=ClusterKinds)
    workers: dict[str, ClusterKinds] = field(default_factory=dict)


async def find_served_kinds(
    rest_config: RestConfig, configuration: Configuration, kinds: Sequence[Resource]
) -> ServedKinds:
    async def served_by(_name: str, client: Client) -> set[Resource]:
        return {kind for kind in kinds if await client.serves(kind)}

    found = ServedKinds()
    try:
        async with Client(rest_config) as client:
            found.manager.served = await served_by("manager", client)
            clusters = await client.list(MULTIKUEUE_CLUSTERS)
            answers = await FleetReader(client, configuration).read_each(clusters.items, served_by)
    except KubeError as error:
        unasked = f"cannot list {MULTIKUEUE_CLUSTERS}, so no worker was asked: "
        found.manager.problem = f"{'' if found.manager.served is None else unasked}{error}"
        return found
    for name, answer in answers.items():
        found.workers[name] = (
            ClusterKinds(answer) if isinstance(answer, set) else ClusterKinds(problem=str(answer))
        )
    return found
