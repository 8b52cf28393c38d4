"""The protocol's three questions, put to one estimator."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from google.protobuf.json_format import ParseError

from dispatcher.estimator import protocol
from dispatcher.estimator.connection import EstimatorConnection
from dispatcher.estimator.errors import NoEstimate, Unimplemented
from dispatcher.kube.resources import ObjectKey, Resource
from dispatcher.placement.job import PodSet


async def replicas(
    connection: EstimatorConnection, deadline: float, cluster: str, namespace: str, pod_set: PodSet
) -> int:
    with _describing():
        request = protocol.replicas_request(cluster, namespace, pod_set)
    return _count((await connection.call(protocol.REPLICAS, request, deadline)).replicas)


async def sets(
    connection: EstimatorConnection,
    deadline: float,
    cluster: str,
    namespace: str,
    pod_sets: Sequence[PodSet],
) -> int:
    """A server older than Karmada 1.16 is asked about each pod set alone, which may overrate."""
    pod_sets = [each for each in pod_sets if each.count > 0]
    if not pod_sets:
        return protocol.MAX_COUNT
    with _describing():
        request = protocol.sets_request(cluster, namespace, pod_sets)
    try:
        return _count((await connection.call(protocol.SETS, request, deadline)).sets)
    except Unimplemented:
        alone = [
            await replicas(connection, deadline, cluster, namespace, each) // each.count
            for each in pod_sets
        ]
        return min(alone)


async def unschedulable(
    connection: EstimatorConnection,
    deadline: float,
    cluster: str,
    resource: Resource,
    key: ObjectKey,
    threshold_seconds: float,
) -> int:
    request = protocol.unschedulable_request(cluster, resource, key, threshold_seconds)
    return _count((await connection.call(protocol.UNSCHEDULABLE, request, deadline)).replicas)


@contextmanager
def _describing() -> Iterator[None]:
    try:
        yield
    except (ParseError, TypeError, ValueError) as error:
        raise NoEstimate("the job's pod template is invalid", str(error)) from None


def _count(answer: int) -> int:
    if answer < 0:
        raise NoEstimate("the estimator does not know")
    return answer
