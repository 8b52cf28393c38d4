"""The protocol's three methods, for both ends."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from google.protobuf.message import Message

from dispatcher.estimator import estimator_pb2 as pb

SERVICE = "github.com.karmada_io.karmada.pkg.estimator.service.Estimator"
MAX_ANSWER = 2**31 - 1
"""The most that the protocol can say."""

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
