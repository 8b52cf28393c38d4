"""The protocol's three methods. An estimate never awaits, so it sees one state of the worker."""

import re
import time
from collections.abc import Sequence

from dispatcher.estimator import estimator_pb2 as pb
from dispatcher.estimator.protocol import MAX_COUNT, requirements_of
from dispatcher.estimator_server.objects import controller_uid_of
from dispatcher.estimator_server.packing import Fork, SchedulableComponent, count_sets
from dispatcher.estimator_server.snapshot import NodeSnapshot
from dispatcher.estimator_server.watcher import NodeWatcher
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.meta import uid_of
from dispatcher.kube.quantity import BadQuantity
from dispatcher.kube.resources import (
    DEPLOYMENTS,
    JOBS,
    REPLICA_SETS,
    STATEFUL_SETS,
    Json,
    ObjectKey,
)

MAX_COMPONENTS = 64
MAX_ASSUMED_COMPONENTS = 1000
MAX_RESOURCES = 32
MAX_CONDITIONS = 256
MAX_CPU_SECONDS = 1.0

_KINDS = {
    (each.api_version, each.kind): each for each in (DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS, JOBS)
}
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")


class RpcError(Exception):
    """A request gets no answer. Each subclass is named after its gRPC status."""


class InvalidArgument(RpcError):
    pass


class Unimplemented(RpcError):
    pass


class Unavailable(RpcError):
    pass


class EstimatorService:
    def __init__(self, cluster: str, watcher: NodeWatcher, client: Client) -> None:
        self._cluster = cluster
        self._watcher = watcher
        self._client = client

    async def replicas(self, request: pb.ReplicasRequest) -> pb.ReplicasResponse:
        self._check(request.cluster)
        return pb.ReplicasResponse(replicas=Estimation(self._watcher.snapshot).replicas(request))

    async def sets(self, request: pb.SetsRequest) -> pb.SetsResponse:
        self._check(request.cluster)
        return pb.SetsResponse(sets=Estimation(self._watcher.snapshot).sets(request))

    async def unschedulable(self, request: pb.UnschedulableRequest) -> pb.UnschedulableResponse:
        self._check(request.cluster)
        controller = await _controller_of_pods(self._client, request.resource)
        before = time.time() - max(request.threshold_nanoseconds / 1e9, 0)
        pods = self._watcher.count_unschedulable(controller, before=before) if controller else 0
        return pb.UnschedulableResponse(replicas=pods)

    def _check(self, cluster: str) -> None:
        if cluster != self._cluster:
            raise InvalidArgument(f"this estimator serves {self._cluster!r}, not {cluster[:253]!r}")
        if reason := self._watcher.unready_reason:
            raise Unavailable(reason)


class Estimation:
    """The work for one request. It blocks all others, so its size and CPU time are limited."""

    def __init__(self, snapshot: NodeSnapshot) -> None:
        self._snapshot = snapshot
        self._deadline = time.thread_time() + MAX_CPU_SECONDS

    def replicas(self, request: pb.ReplicasRequest) -> int:
        component = self._component(request.requirements, 1)
        return min(self._fork(request.assumed_workloads).capacity(component), MAX_COUNT)

    def sets(self, request: pb.SetsRequest) -> int:
        _limit(len(request.components), MAX_COMPONENTS, "components in a set")
        components = self._components(request.components)
        if not components:
            return MAX_COUNT if self._snapshot else 0
        return min(count_sets(self._fork(request.assumed_workloads), components), MAX_COUNT)

    def _fork(self, assumed: Sequence[pb.AssumedWorkload]) -> Fork:
        """An assumed workload that does not fit whole still takes the room that it finds."""
        count = sum(len(each.components) or 1 for each in assumed)
        _limit(count, MAX_ASSUMED_COMPONENTS, "assumed components")
        fork = self._snapshot.fork()
        for workload in assumed:
            fork, _ = fork.with_sets(self._components(workload.components))
        return fork

    def _components(self, components: Sequence[pb.Component]) -> list[SchedulableComponent]:
        if any(each.replicas < 0 for each in components):
            raise InvalidArgument("a component's replicas must not be negative")
        return [self._component(c.requirements, c.replicas) for c in components if c.replicas]

    def _component(
        self, requirements: pb.ReplicaRequirements | pb.ComponentRequirements, replicas: int
    ) -> SchedulableComponent:
        if time.thread_time() > self._deadline:
            raise InvalidArgument(f"the request takes over {MAX_CPU_SECONDS:g} s to work out")
        resources = requirements.requests or requirements.old_requests
        _limit(len(resources), MAX_RESOURCES, "resources for a pod")
        _limit(_conditions_in(requirements.node_claim), MAX_CONDITIONS, "node conditions for a pod")
        try:
            pod = requirements_of(requirements)
        except BadQuantity as error:
            raise InvalidArgument(str(error)) from None
        if any(amount < 0 for amount in pod.requests.values()):
            raise InvalidArgument("a pod's requests must not be negative")
        return self._snapshot.component(pod, replicas)


def _conditions_in(claim: pb.NodeClaim) -> int:
    terms = claim.node_affinity.node_selector_terms or claim.old_node_affinity.node_selector_terms
    affinity = sum(len(each.match_expressions) + len(each.match_fields) or 1 for each in terms)
    return affinity + len(claim.node_selector) + len(claim.tolerations or claim.old_tolerations)


def _limit(count: int, most: int, what: str) -> None:
    if count > most:
        raise InvalidArgument(f"there may be at most {most} {what}, and the request has {count}")


async def _controller_of_pods(client: Client, reference: pb.ObjectReference) -> str | None:
    """The UID of the object or, for a Deployment, of its current ReplicaSet if it has one yet.

    Such requests are rare, so these objects are read each time and are not watched.
    """
    key = ObjectKey(reference.namespace, reference.name)
    if not all(map(_NAME.fullmatch, key)):
        raise InvalidArgument("the resource needs a valid namespace and name")
    resource = _KINDS.get((reference.api_version, reference.kind))
    if not resource:
        asked, known = f"{reference.api_version} {reference.kind}", ", ".join(map(" ".join, _KINDS))
        raise Unimplemented(f"cannot find the pods of {asked[:100]!r}, only those of {known}")
    owner = await client.get(resource, key)
    return await _current_replica_set(client, owner) if resource == DEPLOYMENTS else uid_of(owner)


async def _current_replica_set(client: Client, deployment: Json) -> str | None:
    labels = deployment["spec"]["selector"].get("matchLabels") or {}
    scope = Scope(ObjectKey.of(deployment).namespace, ",".join(map("=".join, labels.items())))
    current = [
        (each["metadata"]["creationTimestamp"], ObjectKey.of(each), uid_of(each))
        for each in (await client.list(REPLICA_SETS, scope)).items
        if controller_uid_of(each) == uid_of(deployment)
        and _template_of(each) == _template_of(deployment)
    ]
    return min(current)[-1] if current else None


def _template_of(owner: Json) -> Json:
    """Ignores the label that tells a Deployment's ReplicaSets apart."""
    template = owner["spec"]["template"]
    metadata = template.get("metadata") or {}
    labels = {**(metadata.get("labels") or {}), "pod-template-hash": ""}
    return {**template, "metadata": {**metadata, "labels": labels}}
