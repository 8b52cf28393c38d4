"""Finds the Pods that an object of any kind owns, directly or through other objects."""

from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from dataclasses import dataclass

from dispatcher.kube.client import Client, Scope
from dispatcher.kube.errors import Forbidden, NotFound
from dispatcher.kube.meta import controller_of, owners_of, uid_of
from dispatcher.kube.resources import PODS, Json, ObjectKey, Resource

MAX_CONTROLLERS = 6  # above one object; references can form a cycle
_KUBERNETES_KINDS = (
    "CronJob",
    "DaemonSet",
    "Deployment",
    "Job",
    "Pod",
    "ReplicaSet",
    "StatefulSet",
)


@dataclass(frozen=True, slots=True)
class OwnedPods:
    pods: Sequence[Json]
    hidden: Sequence[str] = ()
    """The kinds of owner that may not be listed. More Pods may be behind them."""


async def pods_owned_by(
    client: Client, namespace: str, roots: Collection[str], pods: Sequence[Json], *, are_all: bool
) -> dict[str, OwnedPods]:
    """Which of `pods` each root owns, by its UID. `are_all` says that no other Pod can own them.

    It lists each kind of owner once, so a namespace of many jobs costs no more requests.
    """
    objects, hidden = list(pods), []
    listed = {kind_named(PODS.api_version, PODS.kind)} if are_all else set()
    while kinds := _kinds_above(objects, descendants(roots, objects)) - listed:
        listed |= kinds
        for kind in kinds:
            try:
                objects += (await client.list(kind, Scope(namespace, metadata_only=True))).items
            except Forbidden:
                hidden.append(kind.kind)
            except NotFound:
                pass  # no longer served, or not in a namespace, as a Node is
    children, by_uid = _children_in(objects), {uid_of(pod): pod for pod in pods}
    members = {root: _reach([root], children) & by_uid.keys() for root in roots}
    return {
        root: OwnedPods([by_uid[uid] for uid in sorted(uids)], sorted(hidden))
        for root, uids in members.items()
    }


async def controllers_above(client: Client, namespace: str, reference: Json) -> AsyncIterator[Json]:
    """The references to an object's controller, to that one's, and so on. Each costs a request.

    They end at an object that is gone, or that may not be read.
    """
    for _ in range(MAX_CONTROLLERS):
        kind = kind_named(reference["apiVersion"], reference["kind"])
        try:
            found = await client.get(kind, ObjectKey(namespace, reference["name"]))
        except (Forbidden, NotFound):
            return
        if uid_of(found) != reference["uid"] or not (controller := controller_of(found)):
            return
        yield (reference := controller)


def descendants(roots: Collection[str], objects: Iterable[Json]) -> set[str]:
    """By UID, with the roots among them."""
    return _reach(roots, _children_in(objects))


def kind_named(api_version: str, kind: str) -> Resource:
    """The resource that an owner reference names. Discovery finds its plural."""
    group, _, version = api_version.rpartition("/")
    return Resource(group, version, kind, "")


def display_kind(api_version: str, kind: str) -> str:
    """With its group, if it would be taken for one of Kubernetes' own, as Volcano's Job would."""
    resource = kind_named(api_version, kind)
    is_ambiguous = resource.may_be_custom and kind in _KUBERNETES_KINDS
    return f"{kind}.{resource.group}" if is_ambiguous else kind


def _children_in(objects: Iterable[Json]) -> dict[str, set[str]]:
    children: dict[str, set[str]] = {}
    for obj in objects:
        for owner in owners_of(obj):
            children.setdefault(owner["uid"], set()).add(uid_of(obj))
    return children


def _reach(roots: Collection[str], children: dict[str, set[str]]) -> set[str]:
    found, pending = set(roots), list(roots)
    while pending:
        added = children.get(pending.pop(), set()) - found
        found |= added
        pending += added
    return found


def _kinds_above(objects: Iterable[Json], settled: Collection[str]) -> set[Resource]:
    owners = (owner for obj in objects if uid_of(obj) not in settled for owner in owners_of(obj))
    return {kind_named(owner["apiVersion"], owner["kind"]) for owner in owners}
