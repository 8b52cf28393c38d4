"""Finds a job and its Workloads on the manager, by the name that a user types.

The user needs to read only the job and its Workloads, and for a Deployment its Pods. Any other
request that is forbidden is skipped.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from dispatcher.fleet.pod_lookup import PodLocation
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.errors import Forbidden, KubeError, NotFound
from dispatcher.kube.meta import annotations_of, controller_of, labels_of, owners_of, uid_of
from dispatcher.kube.owners import kind_named
from dispatcher.kube.resources import DEPLOYMENTS, PODS, Json, ObjectKey, Resource
from dispatcher.kueue import api
from dispatcher.kueue.binding import is_bound_for
from dispatcher.kueue.new_workload import LONG_PREFIX, SHORT_PREFIX, workload_name
from dispatcher.kueue.workload import Owner, Workload
from dispatcher.settings.errors import ConfigurationError

_REFERENCE = re.compile(r"(?:([a-z0-9.-]+)/)?([a-z0-9][a-z0-9.-]{0,252})")
_SHORT_NAMES = {
    "deploy": "deployment",
    "lws": "leaderworkerset",
    "po": "pod",
    "sts": "statefulset",
    "wl": "workload",
}


@dataclass(frozen=True, slots=True)
class FoundJob:
    job: Json | None
    """None if only Workloads match the name, as for a pod group."""
    workloads: list[Workload]
    """By replica, and then oldest first. Slices that were replaced are left out."""


async def find_job(
    client: Client, kinds: Iterable[Resource], namespace: str, reference: str
) -> FoundJob:
    """`reference` is NAME or KIND/NAME. Raises a `ConfigurationError` unless one job matches."""
    if not (match := _REFERENCE.fullmatch(reference.lower())):
        raise ConfigurationError(f"{reference!r} is not of the form NAME or KIND/NAME")
    kind_name, name = match.groups("")
    kind_name = _SHORT_NAMES.get(kind_name, kind_name)
    search = _JobSearch(client, ObjectKey(namespace, name))
    candidates = await search.kinds_named(kind_name, [*kinds, DEPLOYMENTS])
    if job := await search.job_among(candidates):
        job = await search.job_shown_by(job) or job
        return FoundJob(job, _in_order(await search.workloads_of(job)))
    may_read_none = len(search.forbidden) == len(candidates)
    if workloads := await search.workloads_by_name(kind_name):
        return FoundJob(None, _in_order(workloads))
    if search.forbidden and (kind_name or may_read_none):
        raise ConfigurationError(str(search.forbidden[0]))
    among = ", of the kinds that you may read" if search.forbidden else ""
    raise ConfigurationError(f"namespace {namespace} has no job {reference}{among}")


class _JobSearch:
    def __init__(self, client: Client, key: ObjectKey) -> None:
        self.forbidden: list[Forbidden] = []
        self._client = client
        self._key = key

    async def kinds_named(self, kind_name: str, kinds: Collection[Resource]) -> list[Resource]:
        """Only discovery knows a CRD's short names, so it is asked if no other name fits."""
        named = [kind for kind in kinds if _names_kind(kind_name, kind)]
        if named or _names_kind(kind_name, api.WORKLOADS):
            return named
        name, _, group = kind_name.partition(".")
        for kind in (each for each in kinds if each.may_be_custom and group in ("", each.group)):
            with suppress(KubeError):
                if name in await self._client.discovery.short_names(kind):
                    named.append(kind)
        return named

    async def job_among(self, kinds: Sequence[Resource]) -> Json | None:
        jobs = {kind: job for kind in kinds if (job := await self._get(kind, self._key.name))}
        jobs = {kind: job for kind, job in jobs.items() if api.QUEUE_NAME in labels_of(job)} or jobs
        self._refuse_ambiguity(jobs)
        return next(iter(jobs.values()), None)

    async def job_shown_by(self, obj: Json) -> Json | None:
        """The owner, if the object is a stand-in Pod."""
        if not (PodLocation.marked_on(obj) and (owner := controller_of(obj))):
            return None
        return await self._get(kind_named(owner["apiVersion"], owner["kind"]), owner["name"])

    async def workloads_of(self, job: Json) -> list[Json]:
        if job["kind"] == DEPLOYMENTS.kind:
            return await self._owned_by(await self._pods_of(job))
        try:
            labelled = await self._list(api.WORKLOADS, f"{api.JOB_UID}={uid_of(job)}")
            return labelled or await self._owned_by([job])
        except Forbidden:
            for name in _likely_workload_names(job):
                if workload := await self._get(api.WORKLOADS, name):
                    return [workload]
            raise

    async def workloads_by_name(self, kind_name: str) -> list[Json]:
        """For a pod group, and for a job whose kind is unknown here or hidden."""
        name = self._key.name
        may_be_workload = _names_kind(kind_name, api.WORKLOADS)
        if may_be_workload and (named := await self._get(api.WORKLOADS, name)):
            return [named]
        owned: list[tuple[Resource, Json]] = []
        with suppress(Forbidden):
            for workload in await self._list(api.WORKLOADS):
                owner = Workload(workload).owner
                if owner and owner.name == name:
                    owned.append((kind_named(owner.api_version, owner.kind), workload))
        kinds = await self.kinds_named(kind_name, {kind for kind, _ in owned})
        by_kind: dict[Resource, list[Json]] = {}
        for kind, workload in owned:
            if kind in kinds:
                by_kind.setdefault(replace(kind, version=""), []).append(workload)
        self._refuse_ambiguity(by_kind)
        return next(iter(by_kind.values()), [])

    async def _pods_of(self, deployment: Json) -> list[Json]:
        labels = deployment["spec"]["selector"].get("matchLabels") or {}
        pods = await self._list(PODS, ",".join(f"{key}={value}" for key, value in labels.items()))
        return [pod for pod in pods if _name_of_deployment(pod) == self._key.name]

    async def _owned_by(self, owners: Iterable[Json]) -> list[Json]:
        uids = set(map(uid_of, owners))
        return [
            workload
            for workload in await self._list(api.WORKLOADS)
            if any(each["uid"] in uids for each in owners_of(workload))
        ]

    async def _get(self, kind: Resource, name: str) -> Json | None:
        try:
            return await self._client.get(kind, ObjectKey(self._key.namespace, name))
        except Forbidden as error:
            self.forbidden.append(error)
        except NotFound:
            pass
        return None

    async def _list(self, kind: Resource, labels: str = "") -> list[Json]:
        return (await self._client.list(kind, Scope(self._key.namespace, labels))).items

    def _refuse_ambiguity(self, kinds: Collection[Resource]) -> None:
        """Two groups may have a kind of one name, as batch and Volcano have Job."""
        short = {each.kind.lower() for each in kinds}
        full = {f"{each.kind.lower()}.{each.group}".rstrip(".") for each in kinds}
        if len(full) > 1:
            spelled = short if len(short) == len(full) else full
            choices = " or ".join(sorted(f"{kind}/{self._key.name}" for kind in spelled))
            raise ConfigurationError(f"several jobs are named {self._key.name}; say {choices}")


def _names_kind(kind_name: str, kind: Resource) -> bool:
    """As in kubectl, such as `job` or `jobs.batch`. An empty name matches every kind."""
    name, _, group = kind_name.partition(".")
    singular = kind.kind.lower()
    is_named = name in (singular, kind.plural or f"{singular}s") and group in ("", kind.group)
    return is_named or not kind_name


def _name_of_deployment(pod: Json) -> str | None:
    """A ReplicaSet is named after its Deployment and the hash of its template."""
    suffix = f"-{labels_of(pod).get('pod-template-hash')}"
    owners = (each["name"] for each in owners_of(pod))
    return next((name.removesuffix(suffix) for name in owners if name.endswith(suffix)), None)


def _likely_workload_names(job: Json) -> list[str]:
    """The names that Kueue would give it, for a user who may get Workloads but not list them."""
    marks = labels_of(job) | annotations_of(job)
    if given := marks.get(api.PREBUILT_WORKLOAD) or marks.get(api.POD_GROUP_NAME):
        return [given]
    return list(dict.fromkeys(workload_name(job, each) for each in (LONG_PREFIX, SHORT_PREFIX)))


def _in_order(workloads: Iterable[Json]) -> list[Workload]:
    current = (each for each in map(Workload, workloads) if not each.was_replaced)
    return sorted(
        current, key=lambda w: (w.replica or 0, w.json["metadata"]["creationTimestamp"], w.key)
    )


async def pods_answering_for(
    manager: Client, namespace: str, originals: Iterable[Owner]
) -> dict[Owner, list[Json]]:
    """The manager's Pods that answer for each one's remote Pods. Empty if they are forbidden."""
    try:
        bound = (await manager.list(PODS, Scope(namespace, fields="spec.nodeName!="))).items
    except Forbidden:
        return {}
    return {each: [pod for pod in bound if answers_for(pod, each)] for each in originals}


def answers_for(pod: Json, original: Owner) -> bool:
    if original.kind == PODS.kind and uid_of(pod) != original.uid:
        return False
    is_owned = (controller_of(pod) or {}).get("uid") == original.uid
    return bool(is_owned and PodLocation.marked_on(pod)) or is_bound_for(pod, original.uid)
