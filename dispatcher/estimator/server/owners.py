"""From the object that a request names to the controller of its pods.

These are read when they are asked about, which is seldom, and so are not watched.
"""

import re

from dispatcher.estimator import estimator_pb2 as pb
from dispatcher.estimator.server.errors import InvalidArgument, Unimplemented
from dispatcher.estimator.server.objects import controller_uid_of
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.meta import uid_of
from dispatcher.kube.resources import DEPLOYMENTS, JOBS, REPLICA_SETS, STATEFUL_SETS, Json, Key

_KINDS = {
    (each.api_version, each.kind): each for each in (DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS, JOBS)
}
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")


async def controller_of_pods(client: Client, reference: pb.ObjectReference) -> str | None:
    """Its UID. A Deployment's is its ReplicaSet of the present template, if there is one yet."""
    key = Key(reference.namespace, reference.name)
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
    scope = Scope(Key.of(deployment).namespace, ",".join(map("=".join, labels.items())))
    current = [
        (each["metadata"]["creationTimestamp"], Key.of(each), uid_of(each))
        for each in (await client.list(REPLICA_SETS, scope)).items
        if controller_uid_of(each) == uid_of(deployment)
        and _template_of(each) == _template_of(deployment)
    ]
    return min(current)[-1] if current else None


def _template_of(owner: Json) -> Json:
    """Less the label that tells a Deployment's ReplicaSets apart."""
    template = owner["spec"]["template"]
    metadata = template.get("metadata") or {}
    labels = {**(metadata.get("labels") or {}), "pod-template-hash": ""}
    return {**template, "metadata": {**metadata, "labels": labels}}
