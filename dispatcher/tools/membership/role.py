"""The role that `join` gives the dispatcher on a worker."""

from collections.abc import Iterable
from dataclasses import dataclass

from dispatcher.app.adapters import build_registry
from dispatcher.app.installation import ToolSettings
from dispatcher.app.options import Options
from dispatcher.app.permissions import find_plurals, worker_rules
from dispatcher.kube.client import Client
from dispatcher.kube.resources import Json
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

    async def update(self, account: WorkerAccount, note: Say) -> Change:
        """It takes rights away only if it is complete, and then says which."""
        wanted = _rights(self.rules)
        others = [rule for rule in await account.rules() if not _rights([rule]) <= wanted]
        if resources := listed(resource for _, resource, *_ in _rights(others) - wanted):
            role = f"ClusterRole {account.key.name}"
            note(
                f"{role} loses rights on {resources}"
                if self.is_complete
                else f"{role} keeps its rights on {resources}, which the dispatcher may need"
            )
        return await account.role_update(self.rules if self.is_complete else self.rules + others)


def _rights(rules: Iterable[Json]) -> set[tuple[str, ...]]:
    return {
        (group, resource, name, verb)
        for rule in rules
        for group in rule.get("apiGroups") or [""]
        for resource in rule.get("resources") or rule["nonResourceURLs"]
        for name in rule.get("resourceNames") or [""]
        for verb in rule["verbs"]
    }
