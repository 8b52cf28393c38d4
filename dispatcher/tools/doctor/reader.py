"""Reads facts from one cluster, each with a deadline. A failure becomes an `Unread` fact."""

from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import anyio

from dispatcher.app import preflight
from dispatcher.app.permissions import Permission
from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.crd_checks import check_crd
from dispatcher.kube.client import EVERYTHING, Client, Scope
from dispatcher.kube.crd import UnservedVersion
from dispatcher.kube.errors import Forbidden, KubeError, NotServed, Unreachable
from dispatcher.kube.flowcontrol import all_of
from dispatcher.kube.resources import SUBJECT_ACCESS_REVIEWS, Json, ObjectKey, Resource
from dispatcher.telemetry.findings import Finding
from dispatcher.tools.doctor.facts import CrdFindings, Fact, Unread

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class FactReader:
    client: Client
    timeout: float
    identity: str = "you"
    """Whose credentials the client has."""

    async def _in_time(self, request: Awaitable[T]) -> T:
        with anyio.move_on_after(self.timeout):
            return await request
        raise Unreachable(f"{self.client.server} did not answer within {self.timeout:g}s")

    async def read(self, action: str, request: Awaitable[T]) -> Fact[T]:
        """`action` is what the request does, such as "list Pods"."""
        try:
            return await self._in_time(request)
        except Unread as unread:
            return unread
        except Forbidden:
            return Unread(f"{self.identity} may not {action}")
        except KubeError as error:
            return Unread(f"cannot {action}: {error}")

    async def listing(self, kind: Resource, scope: Scope = EVERYTHING) -> Fact[list[Json]]:
        where = f" in namespace {scope.namespace}" if scope.namespace else ""
        answer = await self.read(f"list {kind}{where}", self.client.list(kind, scope))
        return answer if isinstance(answer, Unread) else answer.items

    async def served(self, kinds: Iterable[Resource]) -> set[Resource]:
        """This one raises. Any user may use discovery, so if it fails, all else would too."""
        kinds = list(kinds)
        answers = await self._in_time(all_of(map(self.client.serves, kinds)))
        return {kind for kind, is_served in zip(kinds, answers, strict=True) if is_served}

    async def crd_findings(self, adapters: Iterable[JobAdapter], *, on_worker: bool) -> CrdFindings:
        """A kind that it does not serve has none."""

        async def check(adapter: JobAdapter) -> Sequence[Finding]:
            try:
                crd = await self.client.discovery.crd_version(adapter.resource)
            except NotServed:
                return []
            is_other_version = on_worker and isinstance(crd, UnservedVersion)  # it gets no such job
            return [] if is_other_version else check_crd(adapter, crd, on_worker=on_worker)

        return {
            each.name: await self.read("read the schema of its CRD", check(each))
            for each in adapters
        }

    async def denied(
        self, needed: Iterable[Permission], account: ObjectKey | None = None
    ) -> Fact[list[Permission]]:
        """The permissions that a service account lacks, or else that the client itself does."""
        review = SUBJECT_ACCESS_REVIEWS if account else preflight.ACCESS_REVIEWS
        return await self.read(f"create {review}", preflight.denied(self.client, needed, account))
