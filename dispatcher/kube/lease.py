"""Leader election over a Lease.

No clock is compared with another's. A leader counts from the moment before it sent its last good
renewal, and a standby from the moment after it saw that renewal. As the renew deadline is shorter
than the lease, the leader has stopped before any standby starts.
"""

import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime

import anyio
import structlog

from dispatcher.kube.client import Client, Scope
from dispatcher.kube.errors import AlreadyExists, Conflict, KubeError, NotFound
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import annotations_of, merged
from dispatcher.kube.resources import LEASES, Json, ObjectKey
from dispatcher.kube.signal import Signal

log = structlog.get_logger()

RELEASE_TIMEOUT_SECONDS = 2


class Election:
    """Give it a client of its own, so that renewals never queue behind other requests.

    `identity` must differ for each process, also from one start to the next.

    Each write also stores `annotations()`, by which a leader tells its successor how far it got.
    """

    def __init__(
        self,
        client: Client,
        key: ObjectKey,
        identity: str,
        *,
        lease_duration: float,
        renew_deadline: float,
        retry_period: float,
        annotations: Callable[[], Mapping[str, str]] = dict,
    ) -> None:
        self.annotated: Signal[[Mapping[str, str]]] = Signal()
        """The annotations of each version of the Lease, before any term that follows it."""
        self._annotations = annotations
        self._client = client
        self._key = key
        self._identity = identity
        self._lease_duration = lease_duration
        self._renew_deadline = renew_deadline
        self._retry_period = retry_period
        scope = Scope(key.namespace, fields=f"metadata.name={key.name}")
        self._informer = Informer(LEASES, scope, staggered=False)  # our writes notice sooner
        self._informer.cache.changed.connect(self._observe)
        self._changed = anyio.Event()
        self._rival_until = -math.inf
        self._term: anyio.CancelScope | None = None
        self._may_hold = False
        self._log = log.bind(lease=str(key), identity=identity)

    async def lead(self, work: Callable[[], Awaitable[object]]) -> None:
        """Runs `work` during each term as leader, and cancels it when the term ends.

        If `work` returns or raises, so does this. The Lease is released once `work` has ended.
        """
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._informer.run, self._client)
                while not await self._serve(work, await self._acquire()):
                    self._log.warning("No longer the leader; standing by")
                tasks.cancel_scope.cancel()
        finally:
            if self._may_hold:
                await self._release()

    @property
    def _lease(self) -> Json | None:
        return self._informer.cache.get(self._key)

    def _observe(self, old: Json | None, new: Json | None) -> None:
        # A deleted Lease keeps `_rival_until`: its holder may not have heard yet.
        if new and _spec(new) != _spec(old):
            holder = _holder(new)
            is_rival = holder not in ("", self._identity)
            duration = _spec(new).get("leaseDurationSeconds") or self._lease_duration
            self._rival_until = anyio.current_time() + duration if is_rival else -math.inf
            if is_rival and holder != _holder(old):
                self._log.info("Another replica leads; standing by", leader=holder)
        if new:
            self.annotated.emit(annotations_of(new))
        if self._term and _holder(new) != self._identity:
            self._term.cancel()
        self._changed.set()

    async def _acquire(self) -> float:
        """Waits for the Lease, and returns the time until which it is safely ours."""
        while True:
            self._changed = anyio.Event()
            if anyio.current_time() < self._rival_until:
                with anyio.CancelScope(deadline=self._rival_until):
                    await self._changed.wait()
                continue
            began = anyio.current_time()
            if await self._try_to_hold():
                return began + self._renew_deadline
            with anyio.CancelScope(deadline=began + self._retry_period):
                await self._changed.wait()

    async def _serve(self, work: Callable[[], Awaitable[object]], until: float) -> bool:
        """One term. Returns whether it ended because `work` did."""
        finished = False
        try:
            with anyio.CancelScope(deadline=until) as self._term:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._renew, self._term)
                    self._log.info("Became the leader")
                    await work()
                    finished = True
                    tasks.cancel_scope.cancel()
        finally:
            self._term = None
        return finished

    async def _renew(self, term: anyio.CancelScope) -> None:
        began = anyio.current_time()
        while True:
            await anyio.sleep_until(began + self._retry_period)
            began = anyio.current_time()
            if await self._try_to_hold():
                term.deadline = began + self._renew_deadline

    async def _try_to_hold(self) -> bool:
        """One conditional write. It gets half the deadline, so that a hung one is not the last."""
        try:
            with anyio.fail_after(self._renew_deadline / 2):
                with suppress(AlreadyExists, Conflict, NotFound):
                    return await self._write()
                await self._refresh()  # the watch may be behind, or dead
                return await self._write()
        except (AlreadyExists, Conflict):
            pass
        except (KubeError, TimeoutError) as error:
            self._log.warning("Cannot write the Lease", error=str(error) or "no answer in time")
        return False

    async def _write(self) -> bool:
        if anyio.current_time() < self._rival_until:
            return False
        lease = self._lease
        self._may_hold = True  # even a write that gets no answer may land
        if lease:
            written = await self._client.update(LEASES, self._with(lease, self._our_spec(lease)))
        else:
            metadata = {"namespace": self._key.namespace, "name": self._key.name}
            blank = {"apiVersion": LEASES.api_version, "kind": LEASES.kind, "metadata": metadata}
            written = await self._client.create(LEASES, self._with(blank, self._our_spec(None)))
        self._informer.cache.record(written)
        return _holder(self._lease) == self._identity

    async def _refresh(self) -> None:
        if current := await self._client.find(LEASES, self._key):
            self._informer.cache.record(current)
        elif self._lease:
            self._informer.cache.record_deletion(self._lease)

    def _with(self, lease: Json, spec: Json) -> Json:
        if annotations := self._annotations():
            lease = merged(lease, {"metadata": {"annotations": annotations}})
        return {**lease, "spec": spec}

    def _our_spec(self, lease: Json | None) -> Json:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = _spec(lease) | {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": math.ceil(self._lease_duration),
            "renewTime": now,
        }
        if _holder(lease) != self._identity:
            transitions = _spec(lease).get("leaseTransitions", 0) + 1 if lease else 0
            spec |= {"acquireTime": now, "leaseTransitions": transitions}
        return spec

    async def _release(self) -> None:
        """If this fails, the standbys only have to wait for the lease to run out."""
        with anyio.move_on_after(RELEASE_TIMEOUT_SECONDS, shield=True), suppress(KubeError):
            while _holder(lease := await self._client.get(LEASES, self._key)) == self._identity:
                with suppress(Conflict):  # a renewal that we gave up on has landed
                    spec = _spec(lease) | {"holderIdentity": ""}
                    await self._client.update(LEASES, self._with(lease, spec))
                    self._log.info("Released the Lease")
                    return


def _spec(lease: Json | None) -> Json:
    return (lease or {}).get("spec") or {}


def _holder(lease: Json | None) -> str:
    return _spec(lease).get("holderIdentity") or ""
