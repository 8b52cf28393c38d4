"""Which cluster a worker is, so that nothing is concluded from another that answers in its place.

Credentials, certificate authorities and addresses change, and clusters may share them. UIDs do
neither. That of `kube-system` decides if the role can read it. MultiKueue's role cannot, so the
UIDs of a few queues and flavors are kept too, and one in common is enough.
"""

import heapq
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

import anyio

from dispatcher.kube.client import Client, Scope
from dispatcher.kube.credentials import RestConfig
from dispatcher.kube.errors import Forbidden, KubeError, NotFound
from dispatcher.kube.flowcontrol import SharedCall
from dispatcher.kube.meta import annotations_of, status_of, uid_of
from dispatcher.kube.resources import KUBE_SYSTEM, NAMESPACES, SELF_SUBJECT_REVIEWS, Json, Resource
from dispatcher.kube.signal import Signal
from dispatcher.kube.transport import RequestListener
from dispatcher.kueue import api, names

IDENTIFYING_KINDS = api.CLUSTER_QUEUES, api.LOCAL_QUEUES, api.RESOURCE_FLAVORS
_KEPT_OF_EACH_KIND = 5
_RETRY_FORBIDDEN_SECONDS = 300  # or the worker's audit log would fill with refusals


class WrongCluster(KubeError):
    """What answered is not known to be the worker."""


@dataclass(frozen=True, slots=True)
class Identity:
    """As text: `cluster:UID,object:UID,object:UID,server:HOST:PORT`, with any part left out."""

    cluster: str = ""
    """The UID of `kube-system`."""
    objects: tuple[str, ...] | None = None
    """UIDs of queues and flavors. None if they cannot be listed."""
    server: str = ""

    @classmethod
    def parse(cls, text: str) -> "Identity":
        """Raises `ValueError`."""
        parts: dict[str, list[str]] = {"cluster": [], "object": [], "server": []}
        for part in text.split(","):
            name, _, value = part.strip().partition(":")
            if name not in parts or not value:
                raise ValueError(part)
            parts[name].append(value)
        [cluster], [server] = parts["cluster"] or [""], parts["server"] or [""]
        return cls(cluster, tuple(parts["object"]) or None, server)

    def __str__(self) -> str:
        objects = (("object", uid) for uid in self.objects or ())
        parts = ("cluster", self.cluster), *objects, ("server", self.server)
        return ",".join(f"{name}:{value}" for name, value in parts if value)

    def can_be_compared_with(self, found: "Identity") -> bool:
        return bool(
            (self.cluster and found.cluster) or (self.objects and found.objects is not None)
        )

    def matches(self, found: "Identity") -> bool:
        """Without UIDs to compare, only the address is left."""
        if not self.can_be_compared_with(found):
            return self.server in ("", found.server)
        if self.cluster and found.cluster:
            return self.cluster == found.cluster
        return not set(self.objects or ()).isdisjoint(found.objects or ())


class IdentityVerifier:
    """Remembers one worker's identity. The first cluster that answers is taken to be the worker."""

    def __init__(self, name: str) -> None:
        self.known = Identity()
        self.changed: Signal[[]] = Signal()
        self._name = name
        self._recorded = ""
        self._is_malformed = False
        self._is_verified = False

    def follow_annotation(self, cluster: Json) -> bool:
        """Reads the MultiKueueCluster's annotation. Returns whether to verify the worker again.

        Only a new value replaces what we know, so a tool that removes annotations cannot make us
        accept another cluster.
        """
        annotations = annotations_of(cluster)
        text = annotations.get(names.WORKER_IDENTITY, "")
        if not (text or str(self.known)):
            self.known = Identity(annotations.get(names.WORKER_UID, ""))
        if text == self._recorded:
            return False
        self._recorded, was_malformed, self._is_malformed = text, self._is_malformed, False
        if not text:
            return was_malformed
        try:
            recorded = Identity.parse(text)
        except ValueError:
            self._is_malformed = True
            return True
        if self._is_verified and recorded.matches(self.known):
            return was_malformed
        self.known = recorded
        return True

    def was_seen_at(self, rest_config: RestConfig) -> bool:
        """True too if it has never been seen anywhere."""
        return self.known.server in ("", _address_of(rest_config.server))

    def verify(self, found: Identity) -> None:
        """Raises `WrongCluster`."""
        self._is_verified = not self._is_malformed and self.known.matches(found)
        if not self._is_verified:
            raise WrongCluster(self._explain_mismatch(found))
        known = self.known
        objects = known.objects or (found.objects and found.objects[: 2 * _KEPT_OF_EACH_KIND])
        self._learn(Identity(found.cluster or known.cluster, objects, found.server))

    def note_objects(self, kinds: Iterable[Collection[Json]]) -> None:
        """Keeps the oldest of the worker's objects of each kind, which are likeliest to stay."""
        self._learn(replace(self.known, objects=tuple(_oldest_uids(kinds, _KEPT_OF_EACH_KIND))))

    def _learn(self, identity: Identity) -> None:
        if identity != self.known:
            self.known = identity
            self.changed.emit()

    def _explain_mismatch(self, found: Identity) -> str:
        if self._is_malformed:
            finding = f"{names.WORKER_IDENTITY} is malformed. If {found.server} is this worker"
        elif self.known.can_be_compared_with(found):
            finding = (
                f"{found.server} is another cluster than before, so its jobs are left as they are. "
                "Fix the kubeconfig. If the worker was rebuilt and nothing runs on the old one"
            )
        else:
            finding = (
                f"{found.server} is a new address, and the role there can read nothing that shows "
                "which cluster it is. If it is this worker"
            )
        briefest = Identity(found.cluster) if found.cluster else found
        accepted = replace(briefest, objects=(briefest.objects or ())[:1])
        return (
            f"{finding}, accept it with: kubectl annotate --overwrite multikueuecluster "
            f"{self._name} {names.WORKER_IDENTITY}={accepted}"
        )


class VerifyingClient(Client):
    """Verifies the cluster's identity after each list or watch begins, before a cache sees it.

    Each may use a new connection, and the address may by then lead to another cluster.
    """

    def __init__(
        self,
        rest_config: RestConfig,
        verifier: IdentityVerifier,
        *,
        on_request: RequestListener,
        on_wrong_cluster: Callable[[WrongCluster], None],
    ) -> None:
        super().__init__(rest_config, on_request=on_request)
        self._verifier = verifier
        self._on_wrong_cluster = on_wrong_cluster
        self._namespace_is_hidden_until = -math.inf
        self._try_to_verify: Callable[[], Awaitable[KubeError | None]] = SharedCall(self._verify)

    async def verify(self) -> None:
        """Raises `WrongCluster`, or the error that kept us from finding out."""
        if error := await self._try_to_verify():
            raise error

    async def list_pages(self, *args: Any, **options: Any) -> str:
        version = await super().list_pages(*args, **options)
        await self.verify()
        return version

    @asynccontextmanager
    async def watch(self, *args: Any, **options: Any) -> AsyncIterator[AsyncIterator[Json]]:
        try:
            async with super().watch(*args, **options) as events:
                await self.verify()
                yield events
        except NotFound:  # which would say that the worker has no objects of the kind
            await self.verify()
            raise

    async def _verify(self) -> KubeError | None:
        try:
            self._verifier.verify(await self._identify())
        except WrongCluster as error:
            self._on_wrong_cluster(error)
            return error
        except KubeError as error:
            return error
        return None

    async def _identify(self) -> Identity:
        """Reads no more than it takes to tell."""
        known = self._verifier.known
        found = Identity(await self._cluster_uid(), server=_address_of(self.server))
        if found.cluster and (known.cluster or not known.objects):
            return found
        for kind in IDENTIFYING_KINDS:
            if (objects := await self._metadata_of(kind)) is not None:
                uids = _oldest_uids([objects], len(objects))
                found = replace(found, objects=(*(found.objects or ()), *uids))
                if found.objects and known.matches(found):
                    break
        return found

    async def _cluster_uid(self) -> str:
        if anyio.current_time() >= self._namespace_is_hidden_until:
            with suppress(Forbidden, NotFound):
                return uid_of(await self.get(NAMESPACES, KUBE_SYSTEM))
            self._namespace_is_hidden_until = anyio.current_time() + _RETRY_FORBIDDEN_SECONDS
        return ""

    async def _metadata_of(self, kind: Resource) -> list[Json] | None:
        items: list[Json] = []
        with suppress(Forbidden, NotFound):
            await super().list_pages(kind, Scope(metadata_only=True), items.clear, items.extend)
            return items
        return None


async def user_of(client: Client) -> tuple[str, frozenset[str]]:
    """The name and the groups under which the server authorizes its requests."""
    review = await client.create(SELF_SUBJECT_REVIEWS, {})
    user = status_of(review).get("userInfo") or {}
    return user.get("username", ""), frozenset(user.get("groups") or ())


def _oldest_uids(kinds: Iterable[Collection[Json]], count: int) -> list[str]:
    def age(obj: Json) -> tuple[str, str]:
        return obj["metadata"].get("creationTimestamp", ""), uid_of(obj)

    return [uid_of(obj) for objects in kinds for obj in heapq.nsmallest(count, objects, key=age)]


def _address_of(server: str) -> str:
    """Without a user or a password. Some proxies tell clusters apart by the path."""
    parts = urlsplit(server)
    return (parts.netloc.rpartition("@")[2] + parts.path.rstrip("/")).replace(",", "%2C")
