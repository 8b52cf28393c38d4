"""The protocol's methods, and its messages to and from our own types, for both client and server.

Karmada 1.18 renumbered some fields. 1.16 and 1.17 read only the old numbers, and 1.19 only the new.
A server that finds neither answers as if the pod requested nothing. So both are written, and either
is read, the newer first.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message import Message

from dispatcher.estimator import estimator_pb2 as pb
from dispatcher.kube.quantity import from_milli, to_milli
from dispatcher.kube.resources import Json
from dispatcher.placement.job import PodSet

SERVICE = "github.com.karmada_io.karmada.pkg.estimator.service.Estimator"
MAX_COUNT = 2**31 - 1
"""The largest count that a response can hold."""

Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)


@dataclass(frozen=True)
class Method(Generic[Request, Response]):
    name: str
    request: type[Request]
    response: type[Response]

    @property
    def path(self) -> str:
        return f"/{SERVICE}/{self.name}"


REPLICAS = Method("MaxAvailableReplicas", pb.ReplicasRequest, pb.ReplicasResponse)
SETS = Method("MaxAvailableComponentSets", pb.SetsRequest, pb.SetsResponse)
UNSCHEDULABLE = Method(
    "GetUnschedulableReplicas", pb.UnschedulableRequest, pb.UnschedulableResponse
)


@dataclass(frozen=True, slots=True)
class PodRequirements:
    """What one pod needs of a node."""

    requests: Mapping[str, int]
    """In thousandths of each resource's unit."""
    node_selector: Mapping[str, str]
    node_affinity: Json | None
    """The required one: a NodeSelector, as in a Pod's JSON."""
    tolerations: tuple[Json, ...]


def replicas_request(cluster: str, namespace: str, pod_set: PodSet) -> pb.ReplicasRequest:
    requirements = pb.ReplicaRequirements(namespace=namespace, **_requirement_fields(pod_set))
    return pb.ReplicasRequest(cluster=cluster, requirements=requirements)


def sets_request(cluster: str, namespace: str, pod_sets: Sequence[PodSet]) -> pb.SetsRequest:
    components = [
        pb.Component(
            name=each.name,
            requirements=pb.ComponentRequirements(**_requirement_fields(each)),
            replicas=each.count,
        )
        for each in pod_sets
    ]
    return pb.SetsRequest(cluster=cluster, namespace=namespace, components=components)


def requirements_of(
    requirements: pb.ReplicaRequirements | pb.ComponentRequirements,
) -> PodRequirements:
    """Raises `BadQuantity`."""
    claim = requirements.node_claim
    requests = requirements.requests or requirements.old_requests
    affinity = None
    if claim.node_affinity.node_selector_terms:
        affinity = MessageToDict(claim.node_affinity)
    elif claim.HasField("old_node_affinity"):
        affinity = MessageToDict(claim.old_node_affinity)
    return PodRequirements(
        requests={name: to_milli(requests[name].string) for name in requests},
        node_selector=dict(claim.node_selector),
        node_affinity=affinity,
        tolerations=tuple(map(_toleration_json, claim.tolerations or claim.old_tolerations)),
    )


def _requirement_fields(pod_set: PodSet) -> dict[str, Any]:
    requests = {
        name: pb.Quantity(string=from_milli(amount)) for name, amount in pod_set.requests.items()
    }
    return {
        "node_claim": _node_claim(pod_set),
        "old_requests": requests,
        "requests": requests,
        "priority_class_name": pod_set.spec.get("priorityClassName"),
    }


def _node_claim(pod_set: PodSet) -> pb.NodeClaim:
    affinity = pod_set.node_affinity if pod_set.node_affinity.get("nodeSelectorTerms") else None
    tolerations = pod_set.spec.get("tolerations")
    claim = {
        "nodeSelector": pod_set.node_selector,
        "oldNodeAffinity": affinity,
        "nodeAffinity": affinity,
        "oldTolerations": tolerations,
        "tolerations": tolerations,
    }
    return ParseDict(claim, pb.NodeClaim(), ignore_unknown_fields=True)


def _toleration_json(toleration: pb.Toleration) -> Json:
    json = MessageToDict(toleration)
    if toleration.HasField("toleration_seconds"):
        json["tolerationSeconds"] = toleration.toleration_seconds  # protobuf's JSON has it as text
    return json
