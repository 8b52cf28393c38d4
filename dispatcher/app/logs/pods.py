"""The Pods of a job's copy, for any kind of job: those whose owners lead up to it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from dispatcher.app.logs.whereabouts import Stay
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.errors import Forbidden, NotFound
from dispatcher.kube.meta import labels_of, uid_of
from dispatcher.kube.resources import PODS, Json, Key, Resource
from dispatcher.kueue import api
from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.workload import Owner
from dispatcher.settings.errors import ConfigurationError


@dataclass(slots=True)
class Family:
    pods: list[Json] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)
    """The kinds of owner that the user may not list. More Pods may be behind them."""


async def copies_on(worker: Client, namespace: str, stay: Stay) -> list[Json]:
    copies = []
    for original in stay.originals:
        kind = _kind(original.api_version, original.kind)
        if copy := await worker.find(kind, Key(namespace, original.name)):
            if not _is_copy_of(original, copy):
                raise ConfigurationError(
                    f"{original.kind} {Key.of(copy)} on {worker.server} is not this job's copy. "
                    f"Check that the context leads to {stay.cluster}"
                )
            copies.append(copy)
    return copies


async def family_of(worker: Client, namespace: str, copies: Iterable[Json]) -> Family:
    """It lists each kind of owner once, so a namespace of many jobs costs no more requests."""
    family, roots = Family(), set(map(uid_of, copies))
    scope = Scope(namespace, metadata_only=True)
    pods = (await worker.list(PODS, scope)).items
    objects, listed = list(pods), {_kind(PODS.api_version, PODS.kind)}
    while kinds := _kinds_above(objects, descendants(roots, objects)) - listed:
        listed |= kinds
        for kind in kinds:
            try:
                objects += (await worker.list(kind, scope)).items
            except Forbidden:
                family.hidden.append(kind.kind)
            except NotFound:
                pass  # no longer served, or not in a namespace, as a Node is
    members = descendants(roots, objects)
    for key in sorted(Key.of(pod) for pod in pods if uid_of(pod) in members):
        if pod := await worker.find(PODS, key):
            family.pods.append(pod)
    return family


def descendants(roots: Collection[str], objects: Iterable[Json]) -> set[str]:
    """By UID, with the roots among them."""
    children: dict[str, list[str]] = {}
    for obj in objects:
        for owner in _owners_of(obj):
            children.setdefault(owner["uid"], []).append(uid_of(obj))
    found, pending = set(roots), list(roots)
    while pending:
        news = children.pop(pending.pop(), [])
        found.update(news)
        pending += news
    return found


def _kinds_above(objects: Iterable[Json], settled: Collection[str]) -> set[Resource]:
    owners = (owner for obj in objects if uid_of(obj) not in settled for owner in _owners_of(obj))
    return {_kind(owner["apiVersion"], owner["kind"]) for owner in owners}


def _is_copy_of(original: Owner, copy: Json) -> bool:
    stamp = Stamp.on(copy)
    return api.ORIGIN in labels_of(copy) and (not stamp or stamp.job_uid == original.uid)


def _owners_of(obj: Json) -> list[Json]:
    return obj["metadata"].get("ownerReferences") or []


def _kind(api_version: str, kind: str) -> Resource:
    group, _, version = api_version.rpartition("/")
    return Resource(group, version, kind, "")
