"""The executor's actions on a worker."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from http import HTTPStatus

import anyio

from dispatcher.controllers.dependencies import DependencyController, Undeliverable
from dispatcher.controllers.workload.decision import plan
from dispatcher.controllers.workload.decision.state import ObservedState
from dispatcher.controllers.workload.late_creates import LateCreates
from dispatcher.controllers.workload.retries import RetryState
from dispatcher.fleet.fences import Fences
from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.identity import VerifyingClient
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.jobs.copying import dropped_fields
from dispatcher.kube.cache import Cache
from dispatcher.kube.client import Client
from dispatcher.kube.errors import (
    AlreadyExists,
    ApiError,
    Conflict,
    Forbidden,
    KubeError,
    NotFound,
    Unreachable,
)
from dispatcher.kube.meta import uid_of, version_of
from dispatcher.kube.resources import PODS, Json, ObjectKey, Resource
from dispatcher.kueue.api import FINALIZERS, WORKLOADS
from dispatcher.kueue.mirroring import workload_of_copy

# A server's words for a Pod in a namespace so new that its controller has yet to make the account.
_NO_DEFAULT_ACCOUNT = 'serviceaccount "default" not found'


class WorkerRefused(Exception):
    """The job cannot go to that worker for now."""

    def __init__(self, cluster: str, reason: str) -> None:
        super().__init__(reason)
        self.cluster = cluster


def confirm(cache: Cache, seen: Json | None, live: Json | None) -> None:
    """Corrects the cache and raises, unless the server still has what the decision saw."""
    if (seen and version_of(seen)) == (live and version_of(live)):
        return
    if seen and not (live and uid_of(live) == uid_of(seen)):
        cache.record_deletion(seen)
    if live:
        cache.record(live)
    raise Conflict(409, "the cache was behind the server")


class WorkerExecutor:
    def __init__(
        self,
        fleet: Fleet,
        fences: Fences,
        dependencies: DependencyController,
        late_creates: LateCreates,
        observed: ObservedState,
        retries: RetryState,
        cluster: str,
        clock: Callable[[], float] = anyio.current_time,
    ) -> None:
        if cluster not in fleet.workers:
            raise Unreachable(f"MultiKueueCluster {cluster} was deleted")
        self._fleet = fleet
        self._fences = fences
        self._dependencies = dependencies
        self._late_creates = late_creates
        self._clock = clock
        self._cluster = cluster
        self._worker = fleet.workers[cluster]
        self._observed = observed
        self._retries = retries

    async def perform(self, action: plan.WorkerRequest) -> plan.ReportDroppedFields | None:
        try:
            return await self._perform(action)
        except Undeliverable as error:
            raise WorkerRefused(self._cluster, str(error)) from None
        except Unreachable as error:
            if isinstance(action, plan.Create) and self._has_failed_too_often():
                raise WorkerRefused(self._cluster, f"it did not create the job: {error}") from None
            raise

    async def _perform(self, action: plan.WorkerRequest) -> plan.ReportDroppedFields | None:
        async with self._worker.requesting() as client:
            match action:
                case plan.ConfirmWorker():
                    await self._confirm(client)
                case plan.Create(_, kind, obj) if kind == WORKLOADS:
                    await self._create_mirror(client, obj)
                case plan.Create(_, _, obj):
                    return await self._create_copy(client, obj)
                case plan.Patch(_, kind):
                    if action.edited:
                        self._require_open()
                    self._cache(kind).record(await _patch(client, action))
                case plan.Delete():
                    await self._delete(client, action)
        return None

    async def _confirm(self, client: VerifyingClient) -> None:
        remote, job = self._observed.remotes[self._cluster], self._observed.job
        mirror = remote.mirror.json if remote.mirror else None
        await self._confirm_one(client, WORKLOADS, self._observed.key, mirror)
        places = [(job.adapter.resource, ObjectKey.of(m)) for m in job.members] if job else []
        seen = {(copy.resource, ObjectKey.of(copy.json)): copy.json for copy in remote.copies}
        for (kind, key), copy in (dict.fromkeys(places) | seen).items():
            await self._confirm_one(client, kind, key, copy)

    async def _confirm_one(
        self, client: VerifyingClient, kind: Resource, key: ObjectKey, seen: Json | None
    ) -> None:
        live = await client.find(kind, key)
        if seen and not (live and uid_of(live) == uid_of(seen)):
            await client.verify()  # another cluster would not have it either
        confirm(self._cache(kind), seen, live if live and self._belongs_here(kind, live) else None)

    async def _create_mirror(self, client: Client, mirror: Json) -> None:
        """A worker that could not take the copy should give it no quota, and preempt nobody."""
        if job := self._observed.job:
            await self._dependencies.check(self._cluster, client, job.adapter, job.runnable)
        await self._dependencies.namespaces.send_ahead(self._worker, client, mirror)
        await self._create(client, WORKLOADS, mirror)
        self._note_no_late_create()

    async def _create_copy(self, client: Client, copy: Json) -> plan.ReportDroppedFields | None:
        job = self._observed.job
        assert job
        adapter = job.adapter
        async with self._dependencies.sent_ahead(self._cluster, client, adapter, copy):
            strict = adapter.needs_every_field
            stored = await self._create(client, adapter.resource, copy, strict=strict)
        fields = dropped_fields(copy, stored) if adapter.resource.may_be_custom else []
        if fields and isinstance(adapter, PodSetsAdapter):  # what we added is not the owner's loss
            added = dropped_fields(copy, job.json)
            fields = [each for each in fields if each not in added]
        return plan.ReportDroppedFields(job.json, self._cluster, tuple(fields)) if fields else None

    async def _create(
        self, client: Client, kind: Resource, obj: Json, *, strict: bool = False
    ) -> Json:
        self._require_open()
        starts_at_once = kind != WORKLOADS and self._is_fenced_by_time
        try:
            with self._awaiting_answer() if starts_at_once else nullcontext():
                stored = await client.create(kind, self._fleet.ownership.marked(obj), strict=strict)
        except AlreadyExists:
            existing = await client.find(kind, ObjectKey.of(obj))
            if not existing or self._belongs_here(kind, existing):
                confirm(self._cache(kind), None, existing)
                raise
            # If it is ours, it is the copy of an earlier job of that name, and on its way out.
            is_ours = self._fleet.is_ours(existing, self._cluster)
            if not is_ours or self._has_failed_too_often():
                raise WorkerRefused(
                    self._cluster, f"another {kind.kind} has that name there"
                ) from None
            raise
        except ApiError as error:
            is_early = kind == PODS and _NO_DEFAULT_ACCOUNT in str(error)
            if (error.is_refusal and not is_early) or self._has_failed_too_often():
                advice = self._advice_on(error, kind, obj)
                reason = f"it refused the {kind.kind}: {error}"
                raise WorkerRefused(
                    self._cluster, f"{reason}. {advice}" if advice else reason
                ) from None
            if is_early:  # no fault that a person must fix
                raise KubeError(str(error)) from None
            raise
        self._cache(kind).record(stored)
        self._retries.note_create(self._cluster)
        return stored

    def _advice_on(self, error: ApiError, kind: Resource, obj: Json) -> str:
        if kind != WORKLOADS:
            return self._observed.job.adapter.advice_if_refused if self._observed.job else ""
        namespaces = self._dependencies.namespaces
        return (
            namespaces.advice_if_missing(self._worker, obj) if isinstance(error, NotFound) else ""
        )

    async def _delete(self, client: Client, action: plan.Delete) -> None:
        """Takes Kueue's finalizers off too, which wait for what we may have deleted already."""
        kind, obj, foreground = action.resource, action.obj, action.waits_for_pods
        lingering = await client.delete(kind, obj, if_unchanged=True, foreground=foreground)
        if kind != WORKLOADS:
            self._note_no_late_create()
        finalizers = lingering["metadata"].get("finalizers", []) if lingering else []
        others = [each for each in finalizers if each not in FINALIZERS]
        if lingering and others != finalizers:
            patch = {"metadata": {"finalizers": others}}
            patched = await client.patch_unchanged(kind, lingering, patch)
            stays = others or patched["metadata"].get("deletionGracePeriodSeconds")
            lingering = patched if stays else None
        if lingering:
            self._cache(kind).record(lingering)
        else:
            self._cache(kind).record_deletion(obj)

    @property
    def _is_fenced_by_time(self) -> bool:
        job = self._observed.job
        return job is not None and job.starts_at_once

    @contextmanager
    def _awaiting_answer(self) -> Iterator[None]:
        """After an error of the server's own, such as a timeout, the create may still land."""
        self._late_creates.note_sending(self._observed.key, self._cluster, self._clock())
        try:
            yield
        except ApiError as error:
            if error.code < HTTPStatus.INTERNAL_SERVER_ERROR:
                self._note_no_late_create()
            raise
        self._note_no_late_create()

    def _note_no_late_create(self) -> None:
        if self._is_fenced_by_time:
            self._late_creates.note_none_left(self._observed.key, self._cluster, self._clock())

    def _require_open(self) -> None:
        self._fences.require_open(self._observed.key.namespace, self._cluster)

    def _has_failed_too_often(self) -> bool:
        return self._retries.note_failed_create(self._cluster, self._observed.now)

    def _belongs_here(self, kind: Resource, obj: Json) -> bool:
        observed = self._observed
        if kind == WORKLOADS:
            is_for_it = ObjectKey.of(obj) == observed.key
        else:  # all slices of an elastic job share its copy
            is_for_it = observed.is_elastic or workload_of_copy(obj) == observed.key
        return is_for_it and self._fleet.is_ours(obj, self._cluster)

    def _cache(self, kind: Resource) -> Cache:
        return self._worker.informer_of(kind).cache


async def _patch(client: Client, action: plan.Patch) -> Json:
    kind, obj = action.resource, action.obj
    try:
        return await client.patch_unchanged(kind, obj, action.patch, subresource=action.subresource)
    except Forbidden:
        if action.if_forbidden is None:
            raise
    return await client.patch_unchanged(kind, obj, action.if_forbidden)
