"""Which clusters the two contexts lead to, and the names of what `join` makes there."""

from contextlib import suppress
from dataclasses import dataclass

from dispatcher.app.membership.changes import Side
from dispatcher.fleet import identity as fleet_identity
from dispatcher.kube.meta import annotations_of, uid_of
from dispatcher.kube.resources import KUBE_SYSTEM, NAMESPACES, Json
from dispatcher.kueue import api, names
from dispatcher.settings.errors import ConfigurationError


def secret_name(worker: str) -> str:
    return f"{worker}-kubeconfig"


@dataclass(frozen=True, slots=True)
class Identity:
    """A cluster is known by the UID of its `kube-system`, since addresses change."""

    name: str
    manager_uid: str
    worker_uid: str

    @classmethod
    async def of(cls, name: str, manager: Side, worker: Side, cluster: Json | None) -> "Identity":
        """`cluster` is the MultiKueueCluster, if the worker has joined before."""
        identity = cls(name, await _uid_of(manager), await _uid_of(worker))
        server = worker.client.server
        if identity.worker_uid == identity.manager_uid:
            raise ConfigurationError(
                f"{server} is both the manager and the worker. "
                "Name the manager with --context, and the worker with --worker-context"
            )
        if cluster and _recorded_uid(cluster) != identity.worker_uid:
            raise ConfigurationError(
                f"{server} is not the cluster that joined as {name}. "
                "Check --worker-context, or use another name for another cluster"
            )
        return identity

    @property
    def account(self) -> str:
        """Managers that share a worker each have their own."""
        return f"dispatcher-{self.name}-{self.manager_uid[:8]}"


async def require_kueue(side: Side) -> None:
    if not await side.client.serves(api.WORKLOADS):
        raise ConfigurationError(
            f"the {side.role}, {side.client.server}, does not serve {api.WORKLOADS.api_version}. "
            "Check the context, and that Kueue is installed there"
        )


def _recorded_uid(cluster: Json) -> str | None:
    """The dispatcher's record comes first: it is where an operator accepts a rebuilt cluster."""
    annotations = annotations_of(cluster)
    with suppress(ValueError):
        if uid := fleet_identity.Identity.parse(annotations.get(names.WORKER_IDENTITY, "")).cluster:
            return uid
    return annotations.get(names.WORKER_UID)


async def _uid_of(side: Side) -> str:
    return uid_of(await side.client.get(NAMESPACES, KUBE_SYSTEM))
