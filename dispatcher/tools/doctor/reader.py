"""Asks one cluster questions, each with a deadline. A failure becomes an `Unread` fact."""

from collections.abc import Awaitable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import anyio

from dispatcher.app.preflight import ACCESS_REVIEWS
from dispatcher.kube.client import EVERYTHING, Client, Scope
from dispatcher.kube.errors import Forbidden, KubeError, Unreachable
from dispatcher.kube.resources import Json, ObjectKey, Resource
from dispatcher.tools.doctor.facts import Fact, Permission, Unread

T = TypeVar("T")

_REVIEWS = Resource(ACCESS_REVIEWS.group, "v1", "SubjectAccessReview", "subjectaccessreviews")


@dataclass(frozen=True, slots=True)
class FactReader:
    client: Client
    timeout: float
    identity: str = "you"
    """Whose credentials the client has."""

    async def in_time(self, question: Awaitable[T]) -> T:
        with anyio.move_on_after(self.timeout):
            return await question
        raise Unreachable(f"{self.client.server} did not answer within {self.timeout:g}s")

    async def attempt(self, action: str, question: Awaitable[T]) -> Fact[T]:
        """`action` is what the question does, such as "list Pods"."""
        try:
            return await self.in_time(question)
        except Unread as unread:
            return unread
        except Forbidden:
            return Unread(f"{self.identity} may not {action}")
        except KubeError as error:
            return Unread(f"cannot {action}: {error}")

    async def listing(self, kind: Resource, scope: Scope = EVERYTHING) -> Fact[list[Json]]:
        where = f" in namespace {scope.namespace}" if scope.namespace else ""
        answer = await self.attempt(f"list {kind}{where}", self.client.list(kind, scope))
        return answer if isinstance(answer, Unread) else answer.items

    async def served(self, kinds: Iterable[Resource]) -> set[Resource]:
        """Raises: any user may ask this, so a failure says that there is no use in going on."""
        kinds = list(kinds)
        answers = await self.in_time(all_of(map(self.client.serves, kinds)))
        return {kind for kind, is_served in zip(kinds, answers, strict=True) if is_served}

    async def denied(
        self, needed: list[Permission], account: ObjectKey | None = None
    ) -> Fact[list[Permission]]:
        """To that service account, or else to the client. Reviews are not stored."""
        reviews = all_of(self._allows(each, account) for each in needed)
        answers = await self.attempt(f"create {_REVIEWS if account else ACCESS_REVIEWS}", reviews)
        if isinstance(answers, Unread):
            return answers
        return [each for each, is_allowed in zip(needed, answers, strict=True) if not is_allowed]

    async def _allows(self, permission: Permission, account: ObjectKey | None) -> bool:
        resource, _, subresource = permission.resource.partition("/")
        attributes = permission._asdict() | {"resource": resource, "subresource": subresource}
        spec: Json = {"resourceAttributes": attributes}
        if account:
            everyone = "system:serviceaccounts"
            spec["user"] = f"system:serviceaccount:{account.namespace}:{account.name}"
            spec["groups"] = [everyone, f"{everyone}:{account.namespace}", "system:authenticated"]
        kind = _REVIEWS if account else ACCESS_REVIEWS
        review = {"apiVersion": kind.api_version, "kind": kind.kind, "spec": spec}
        answer = await self.client.create(kind, review)
        return bool(answer.get("status", {}).get("allowed"))


def permissions_in(rules: Iterable[Json], namespace: str = "") -> list[Permission]:
    granted = (
        Permission(verb, group, resource, namespace, name)
        for rule in rules
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for name in rule.get("resourceNames") or [""]
        for verb in rule["verbs"]
    )
    return list(dict.fromkeys(granted))


async def all_of(questions: Iterable[Awaitable[T]]) -> list[T]:
    """Concurrently. The first failure cancels the rest, and is raised as it is."""
    answers: dict[int, T] = {}

    async def ask(place: int, question: Awaitable[T]) -> None:
        answers[place] = await question

    try:
        async with anyio.create_task_group() as tasks:
            for place, question in enumerate(questions):
                tasks.start_soon(ask, place, question)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [answers[place] for place in sorted(answers)]
