"""The role that `join` gives the dispatcher on a worker."""

from collections.abc import Iterable
from dataclasses import dataclass

from dispatcher.app.adapters import build_registry
from dispatcher.app.installation import ToolSettings
from dispatcher.app.options import Options
from dispatcher.app.permissions import Grant, find_plurals, permissions_of, rules_for, worker_rules
from dispatcher.kube.client import Client
from dispatcher.kube.resources import KUBE_SYSTEM, NAMESPACES, Json
from dispatcher.telemetry.findings import listed
from dispatcher.tools.membership.account import WorkerAccount
from dispatcher.tools.membership.changes import Change, Say


@dataclass(frozen=True, slots=True)
class WorkerRole:
    rules: list[Json]
    is_complete: bool
    """False if the dispatcher may have settings or adapters that are not known here."""

    @classmethod
    async def of(cls, manager: Client, settings: ToolSettings) -> "WorkerRole":
        adapters = build_registry(Options(settings.configuration))
        rules = worker_rules(
            adapters, settings.configuration, await find_plurals(manager, adapters)
        )
        return cls(rules, is_complete=not (settings.is_assumed or settings.absent_adapters))

    @classmethod
    async def for_rotation(cls, manager: Client, settings: ToolSettings) -> "WorkerRole":
        """Assumed settings may allow far more than the dispatcher's, and only a token is asked for.

        Then it has no more than the right with which the new token is tried.
        """
        if not settings.is_assumed:
            return await cls.of(manager, settings)
        grant = Grant(NAMESPACES, ("get",), name=KUBE_SYSTEM.name)
        return cls(rules_for(permissions_of([grant])), is_complete=False)

    async def update(self, account: WorkerAccount, note: Say) -> Change:
        """It says what changes. It takes rights away only if it is complete."""
        role, before = f"ClusterRole {account.key.name}", await account.rules()
        wanted, held = _rights(self.rules), _rights(before)
        if before and (resources := _resources_of(wanted - held)):
            note(f"{role} gains rights on {resources}")
        if resources := _resources_of(held - wanted):
            note(
                f"{role} loses rights on {resources}"
                if self.is_complete
                else f"{role} keeps its rights on {resources}, which the dispatcher may need"
            )
        if self.is_complete:
            return await account.role_update(self.rules)
        others = [rule for rule in before if not _rights([rule]) <= wanted]
        return await account.role_update(before if wanted <= held else self.rules + others)


def _resources_of(rights: Iterable[tuple[str, ...]]) -> str:
    return listed(resource for _, resource, *_ in rights)


def _rights(rules: Iterable[Json]) -> set[tuple[str, ...]]:
    return {
        (group, resource, name, verb)
        for rule in rules
        for group in rule.get("apiGroups") or [""]
        for resource in rule.get("resources") or rule["nonResourceURLs"]
        for name in rule.get("resourceNames") or [""]
        for verb in rule["verbs"]
    }
