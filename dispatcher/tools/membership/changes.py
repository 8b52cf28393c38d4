"""Writes that are all planned before the first is made, so that a refusal changes nothing.

What `join` creates carries a label. Nothing without that label is replaced or deleted.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeAlias

from dispatcher.kube.client import Client
from dispatcher.kube.errors import Conflict, NotFound
from dispatcher.kube.meta import is_terminating, labels_of, merged, uid_of
from dispatcher.kube.resources import Json, ObjectKey, Resource
from dispatcher.kueue import api
from dispatcher.settings.errors import ConfigurationError

MADE_BY_JOIN = {"app.kubernetes.io/managed-by": "dispatcher-join"}

Say: TypeAlias = Callable[[str], None]


class ChangeVerb(StrEnum):
    CREATE = "created"
    PATCH = "configured"
    DELETE = "deleted"
    NOTHING = "unchanged"


@dataclass(frozen=True, slots=True)
class Change:
    side: "Side"
    resource: Resource
    key: ObjectKey
    action: ChangeVerb
    body: Json
    """The object to create, or the one that was found."""
    patch: Json = field(default_factory=dict)
    releasing: tuple[str, ...] = ()
    """A deletion takes off the finalizers that begin with one of these."""

    def __repr__(self) -> str:
        """Leaves out the body and the patch, which may hold a token."""
        return f"{self.side.role}: {self.resource.kind} {self.key} {self.action}"

    async def make(self) -> None:
        client = self.side.client
        match self.action:
            case ChangeVerb.CREATE:
                await client.create(self.resource, self.body)
            case ChangeVerb.PATCH:
                await client.patch_unchanged(self.resource, self.body, self.patch)
            case ChangeVerb.DELETE:
                await self._delete()

    async def _delete(self) -> None:
        client = self.side.client
        remaining = await client.delete(self.resource, self.body)
        while remaining and uid_of(remaining) == uid_of(self.body):
            finalizers = remaining["metadata"].get("finalizers", [])
            kept = [each for each in finalizers if not each.startswith(self.releasing)]
            if kept == finalizers:
                return
            patch = {"metadata": {"finalizers": kept}}
            with suppress(Conflict, NotFound):
                await client.patch_unchanged(self.resource, remaining, patch)
            remaining = await client.find(self.resource, self.key)


@dataclass(frozen=True, slots=True)
class Side:
    """The manager or the worker."""

    role: str
    client: Client

    async def find_own(self, resource: Resource, key: ObjectKey) -> Json | None:
        found = await self.client.find(resource, key)
        if found and not is_ours(found):
            raise ConfigurationError(
                f"{resource.kind} {key} on the {self.role} was not made by `dispatcher join`, "
                "so nothing was changed. Delete it yourself, or use another name for the worker"
            )
        return found

    async def ensure(self, resource: Resource, key: ObjectKey, content: Json) -> Change:
        """Creates or patches the object. Fields that `content` does not mention are kept."""
        found = await self.find_own(resource, key)
        if not found:
            return self.create(resource, key, content)
        if is_terminating(found):
            raise ConfigurationError(
                f"{resource.kind} {key} on the {self.role} is being deleted. Wait until it has gone"
            )
        return self.patch(resource, found, content)

    def create(self, resource: Resource, key: ObjectKey, content: Json) -> Change:
        metadata = {"name": key.name, "namespace": key.namespace or None, "labels": MADE_BY_JOIN}
        header = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}
        return Change(self, resource, key, ChangeVerb.CREATE, merged(content, header))

    def patch(self, resource: Resource, found: Json, patch: Json) -> Change:
        action = ChangeVerb.NOTHING if merged(found, patch) == found else ChangeVerb.PATCH
        return Change(self, resource, ObjectKey.of(found), action, found, patch)

    def delete(self, resource: Resource, found: Json, *, releasing: tuple[str, ...] = ()) -> Change:
        key = ObjectKey.of(found)
        return Change(self, resource, key, ChangeVerb.DELETE, found, releasing=releasing)


@dataclass(frozen=True, slots=True)
class Progress:
    """Makes changes and reports each. A dry run only reports them."""

    say: Say
    note: Say
    dry_run: bool = False

    def tell(self, message: str) -> None:
        self.say(f"{message} (dry run)" if self.dry_run else message)

    async def make(self, *changes: Change) -> None:
        for change in changes:
            if not self.dry_run:
                await change.make()
            self.tell(repr(change))


def is_ours(obj: Json) -> bool:
    return MADE_BY_JOIN.items() <= labels_of(obj).items()


async def require_kueue(side: Side) -> None:
    if not await side.client.serves(api.WORKLOADS):
        raise ConfigurationError(
            f"the {side.role}, {side.client.server}, does not serve {api.WORKLOADS.api_version}. "
            "Check the context, and that Kueue is installed there"
        )
