"""The protocol's three questions. An estimate never awaits, so it sees one state of the worker."""

import time
from collections.abc import Sequence

from dispatcher.estimator import estimator_pb2 as pb
from dispatcher.estimator.messages import demand_of, threshold_seconds_of
from dispatcher.estimator.protocol import MAX_ANSWER
from dispatcher.estimator.server.errors import InvalidArgument, Unavailable
from dispatcher.estimator.server.fork import Component, Fork
from dispatcher.estimator.server.owners import controller_of_pods
from dispatcher.estimator.server.sets import count_sets
from dispatcher.estimator.server.snapshot import Snapshot
from dispatcher.estimator.server.worker import Worker
from dispatcher.kube.client import Client
from dispatcher.kube.quantity import BadQuantity

MAX_COMPONENTS = 64
MAX_ASSUMED_COMPONENTS = 1000
MAX_RESOURCES = 32
MAX_CONDITIONS = 256
MAX_CPU_SECONDS = 1.0


class Service:
    def __init__(self, cluster: str, worker: Worker, client: Client) -> None:
        self._cluster = cluster
        self._worker = worker
        self._client = client

    async def replicas(self, request: pb.ReplicasRequest) -> pb.ReplicasResponse:
        self._check(request.cluster)
        return pb.ReplicasResponse(replicas=Estimate(self._worker.snapshot).replicas(request))

    async def sets(self, request: pb.SetsRequest) -> pb.SetsResponse:
        self._check(request.cluster)
        return pb.SetsResponse(sets=Estimate(self._worker.snapshot).sets(request))

    async def unschedulable(self, request: pb.UnschedulableRequest) -> pb.UnschedulableResponse:
        self._check(request.cluster)
        controller = await controller_of_pods(self._client, request.resource)
        before = time.time() - max(threshold_seconds_of(request), 0)
        pods = self._worker.count_unschedulable(controller, before=before) if controller else 0
        return pb.UnschedulableResponse(replicas=pods)

    def _check(self, cluster: str) -> None:
        if cluster != self._cluster:
            raise InvalidArgument(f"this estimator serves {self._cluster!r}, not {cluster[:253]!r}")
        if trouble := self._worker.trouble:
            raise Unavailable(trouble)


class Estimate:
    """The work for one request. All others wait for it, so it is held to limits."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._deadline = time.thread_time() + MAX_CPU_SECONDS

    def replicas(self, request: pb.ReplicasRequest) -> int:
        component = self._component(request.requirements, 1)
        return min(self._fork(request.assumed_workloads).capacity(component), MAX_ANSWER)

    def sets(self, request: pb.SetsRequest) -> int:
        _limit(len(request.components), MAX_COMPONENTS, "components in a set")
        components = self._components(request.components)
        if not components:
            return MAX_ANSWER if self._snapshot else 0
        return min(count_sets(self._fork(request.assumed_workloads), components), MAX_ANSWER)

    def _fork(self, assumed: Sequence[pb.AssumedWorkload]) -> Fork:
        """An assumed workload that does not fit whole still takes the room that it finds."""
        count = sum(len(each.components) or 1 for each in assumed)
        _limit(count, MAX_ASSUMED_COMPONENTS, "assumed components")
        fork = self._snapshot.fork()
        for workload in assumed:
            fork, _ = fork.with_sets(self._components(workload.components))
        return fork

    def _components(self, components: Sequence[pb.Component]) -> list[Component]:
        if any(each.replicas < 0 for each in components):
            raise InvalidArgument("a component's replicas must not be negative")
        return [self._component(c.requirements, c.replicas) for c in components if c.replicas]

    def _component(
        self, requirements: pb.ReplicaRequirements | pb.ComponentRequirements, replicas: int
    ) -> Component:
        if time.thread_time() > self._deadline:
            raise InvalidArgument(f"the request takes over {MAX_CPU_SECONDS:g} s to work out")
        resources = requirements.requests or requirements.old_requests
        _limit(len(resources), MAX_RESOURCES, "resources for a pod")
        _limit(_conditions_in(requirements.node_claim), MAX_CONDITIONS, "node conditions for a pod")
        try:
            demand = demand_of(requirements)
        except BadQuantity as error:
            raise InvalidArgument(str(error)) from None
        if any(amount < 0 for amount in demand.requests.values()):
            raise InvalidArgument("a pod's requests must not be negative")
        return self._snapshot.component(demand, replicas)


def _conditions_in(claim: pb.NodeClaim) -> int:
    terms = claim.node_affinity.node_selector_terms or claim.old_node_affinity.node_selector_terms
    affinity = sum(len(each.match_expressions) + len(each.match_fields) or 1 for each in terms)
    return affinity + len(claim.node_selector) + len(claim.tolerations or claim.old_tolerations)


def _limit(count: int, most: int, what: str) -> None:
    if count > most:
        raise InvalidArgument(f"there may be at most {most} {what}, and the request has {count}")
