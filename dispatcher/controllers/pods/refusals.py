"""Finds out why a worker does not create a job's Pods. It is asked only while some are missing.

The job's controller tells in an event. MultiKueue's own role may not list those, but may create
Pods, so without an event we ask the worker by a dry run.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import anyio

from dispatcher.fleet.worker import Worker
from dispatcher.kube.client import Client, Scope
from dispatcher.kube.errors import ApiError, Forbidden
from dispatcher.kube.meta import created_at, owners_of, uid_of, unix_time
from dispatcher.kube.owners import controllers_above
from dispatcher.kube.quantity import to_milli
from dispatcher.kube.resources import EVENTS, PODS, Json, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.workload import Workload
from dispatcher.telemetry.text import printable

SHARED_SECONDS = 5
"""For this long, one list of a namespace's events serves all its jobs."""
_MAX_DESCENDANTS = 3  # that are traced to their owners in one look
_NAME_PREFIX = 20  # operators name an object after its owner, and shorten long names
_AT_ONCE = 4  # looks at one worker

_WARNINGS = "type=Warning,regarding.kind!=Pod"
_FAILED_CREATE = re.compile(r"FailedCreate(Pod)?|FailedToCreate\w*Pod")  # Kubernetes, Kubeflow, Ray
_PREAMBLE = re.compile(r'.*?pods "[^"]*" is forbidden: |.*?Error creating: ')  # names a new Pod
_REFUSED = re.compile(r"is forbidden: |denied (the )?request|is invalid: ")
_BY_ADMISSION = re.compile(r'pods "[^"]*" is forbidden: |admission webhook |failed calling webhook')
_BY_POLICY = re.compile(r"denied (the )?request")
_PASSING = re.compile(r"status unknown for quota|failed calling webhook|not yet ready to handle")
_OVER_QUOTA = re.compile(r"exceeded quota: \S+, requested: (\S+), used: \S+, limited: (\S+)")


@dataclass(frozen=True, slots=True)
class Refusal:
    message: str
    is_lasting: bool
    since: int = 0
    """When the worker first refused, as a Unix time. A dry run does not tell."""

    @classmethod
    def from_text(cls, text: str) -> "Refusal":
        """Admission controllers give no code by which to tell them apart."""
        text = printable(text)
        if quota := _OVER_QUOTA.search(text):
            is_lasting = _exceeds(*quota.groups())
        else:
            is_lasting = bool(_REFUSED.search(text)) and not _PASSING.search(text)
        preamble = _PREAMBLE.match(text)
        return cls(text[preamble.end() :] if preamble else text, is_lasting)


def _exceeds(requested: str, limited: str) -> bool:
    """Whether one Pod asks for more than the whole quota. Each is such as `cpu=2,pods=1`."""
    with suppress(ValueError, KeyError):
        asked, most = (dict(e.split("=") for e in each.split(",")) for each in (requested, limited))
        return any(to_milli(amount) > to_milli(most[name]) for name, amount in asked.items())
    return False


@dataclass(slots=True)
class _Events:
    """The failed creations in one namespace, the latest first."""

    expires_at: float
    items: list[Json] | None = None
    lock: anyio.Lock = field(default_factory=anyio.Lock)


class RefusalFinder:
    """For one worker."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self._events: dict[str, _Events] = {}
        self._limiter = anyio.Semaphore(_AT_ONCE)

    async def from_events(self, copy: Json, *, since: float) -> Refusal | None:
        """`since` is when a Pod was last created, which outdates any earlier refusal."""
        namespace, name = ObjectKey.of(copy)
        async with self._limiter, self.worker.requesting() as client:
            events = await self._events_in(client, namespace)
            recent = [each for each in events if _last_seen(each) >= since]
            if own := _regarding(uid_of(copy), recent):
                return _refusal_in(own[0], recent)
            related = [
                each
                for each in recent
                if each["regarding"]["name"].startswith(name[:_NAME_PREFIX])
                and each["regarding"]["kind"] != copy["kind"]
            ]
            for event in related[:_MAX_DESCENDANTS]:
                async for owner in controllers_above(client, namespace, event["regarding"]):
                    if owner["uid"] == uid_of(copy):
                        return _refusal_in(event, recent)
        return None

    async def from_dry_run(self, mirror: Workload) -> Refusal | None:
        """Only admission counts: a template may be invalid until its operator has completed it."""
        async with self._limiter, self.worker.requesting() as client:
            for pod in _pods_for(mirror):
                try:
                    await client.create(PODS, pod, dry_run=True)
                except ApiError as error:
                    if _BY_ADMISSION.search(str(error)):
                        refusal = Refusal.from_text(str(error))
                        # A policy may go by who asks, and answer the job's controller otherwise.
                        is_sure = not _BY_POLICY.search(str(error))
                        return replace(refusal, is_lasting=refusal.is_lasting and is_sure)
        return None

    async def _events_in(self, client: Client, namespace: str) -> Sequence[Json]:
        now = anyio.current_time()
        self._events = {name: e for name, e in self._events.items() if e.expires_at > now}
        shared = self._events.setdefault(namespace, _Events(now + SHARED_SECONDS))
        async with shared.lock:
            if shared.items is None:
                try:
                    listed = (await client.list(EVENTS, Scope(namespace, fields=_WARNINGS))).items
                except Forbidden:
                    listed = []
                shared.items = sorted(filter(_is_refusal, listed), key=_last_seen, reverse=True)
                shared.expires_at = anyio.current_time() + SHARED_SECONDS
            return shared.items


def _is_refusal(event: Json) -> bool:
    names_object = {"apiVersion", "kind", "name", "uid"} <= event.get("regarding", {}).keys()
    return names_object and "note" in event and bool(_FAILED_CREATE.match(event.get("reason", "")))


def _regarding(uid: str, events: Sequence[Json]) -> list[Json]:
    return [each for each in events if each["regarding"]["uid"] == uid]


def _refusal_in(event: Json, events: Sequence[Json]) -> Refusal:
    first = min(map(created_at, _regarding(event["regarding"]["uid"], events)))
    return replace(Refusal.from_text(event["note"]), since=int(first))


def _last_seen(event: Json) -> float:
    """Controllers write events through either of two APIs."""
    series = event.get("series") or {}
    latest = series.get("lastObservedTime") or event.get("deprecatedLastTimestamp")
    return unix_time(latest or event.get("eventTime") or event["metadata"]["creationTimestamp"])


def _pods_for(mirror: Workload) -> list[Json]:
    """One for each pod set. They name no queue, or Kueue would take them for jobs."""
    pods = []
    owners = [{**each, "blockOwnerDeletion": False} for each in owners_of(mirror.json)]
    for pod_set in mirror.spec["podSets"]:
        template = pod_set["template"]
        own = template.get("metadata") or {}
        metadata: Json = {
            field: {k: v for k, v in (own.get(field) or {}).items() if not k.startswith(api.GROUP)}
            for field in ("labels", "annotations")
        }
        metadata |= {"namespace": mirror.key.namespace, "generateName": "dry-run-"}
        metadata["ownerReferences"] = owners  # the copy, since policies often forbid bare Pods
        if pod_set.get("count", 1):
            kind = {"apiVersion": PODS.api_version, "kind": PODS.kind}
            pods.append({**kind, "metadata": metadata, "spec": template["spec"]})
    return pods
