"""A worker's entry in a MultiKueueConfig, and the AdmissionCheck that leads there."""

from collections.abc import Mapping
from dataclasses import dataclass

from dispatcher.kube.meta import annotations_of, is_terminating
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.selectors import BadSelector, Selector
from dispatcher.kueue import api, names
from dispatcher.kueue.checks import check_names_of, config_of
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError
from dispatcher.tools.membership.changes import Change, Say, Side, is_ours

DEFAULT_CHECK = "multicluster-dispatcher"
MAX_CLUSTERS = 20


@dataclass(frozen=True, slots=True)
class MultiKueueConfigs:
    """The manager's MultiKueueConfigs and AdmissionChecks by name, and changes to them."""

    manager: Side
    configuration: Configuration
    checks: Mapping[str, Json]
    configs: Mapping[str, Json]

    @classmethod
    async def read(cls, manager: Side, configuration: Configuration) -> "MultiKueueConfigs":
        checks = (await manager.client.list(api.ADMISSION_CHECKS)).items
        configs = (await manager.client.list(api.MULTIKUEUE_CONFIGS)).items
        by_name = ({ObjectKey.of(each).name: each for each in found} for found in (checks, configs))
        return cls(manager, configuration, *by_name)

    @property
    def our_checks(self) -> dict[str, str]:
        """Each one's name, with its MultiKueueConfig's."""
        ours = self.configuration.controller_name
        checks = (c for c in self.checks.values() if c["spec"]["controllerName"] == ours)
        return {ObjectKey.of(check).name: config_of(check) or "" for check in checks}

    def checks_listing(self, worker: str) -> list[str]:
        checks = self.our_checks.items()
        return [check for check, name in checks if worker in _listed(self.configs.get(name, {}))]

    def is_only_anothers(self, worker: str) -> bool:
        """Whether checks of other controllers lead to the worker, and none of ours."""
        configs = (self.configs.get(config_of(each) or "", {}) for each in self.checks.values())
        return any(worker in _listed(each) for each in configs) and not self.checks_listing(worker)

    def default_check(self, worker: str) -> str:
        """One that already leads to the worker, or the only one that there is."""
        if listing := self.checks_listing(worker):
            return listing[0]
        configs = self.our_checks
        if len(set(configs.values())) > 1:
            raise ConfigurationError(
                f"several AdmissionChecks are this dispatcher's: {', '.join(configs)}. "
                "Choose one with --check"
            )
        return next(iter(configs), DEFAULT_CHECK)

    def adding(self, worker: str, labels: Mapping[str, str], check: str) -> list[Change]:
        if check not in self.checks:
            parameters = {"apiGroup": api.GROUP, "kind": api.MULTIKUEUE_CONFIGS.kind, "name": check}
            spec = {"controllerName": self.configuration.controller_name, "parameters": parameters}
            creation = self.manager.create(
                api.ADMISSION_CHECKS, ObjectKey("", check), {"spec": spec}
            )
            return [self._entry(worker, labels, check), creation]
        found = self.checks[check]
        if check not in self.our_checks:
            raise ConfigurationError(
                f"AdmissionCheck {check} belongs to {found['spec']['controllerName']}, not to "
                f"{self.configuration.controller_name}. Give the dispatcher's own settings with "
                "--config, or choose another with --check"
            )
        if is_terminating(found) or not (config := config_of(found)):
            fault = "is being deleted" if is_terminating(found) else "names no MultiKueueConfig"
            raise ConfigurationError(f"AdmissionCheck {check} {fault}. Choose another with --check")
        return [self._entry(worker, labels, config)]

    def removing(self, worker: str, queues: list[Json], note: Say) -> list[Change]:
        """`queues` are the ClusterQueues, which must keep the checks that they use."""
        changes = []
        for name, config in self.configs.items():
            if worker not in _listed(config):
                continue
            if others := [each for each in _listed(config) if each != worker]:
                changes.append(self._listing(config, others))
            elif is_ours(config) and names.CLUSTER_SELECTOR not in annotations_of(config):
                changes += self._removing_checks(name, queues, note)
                changes.append(self.manager.delete(api.MULTIKUEUE_CONFIGS, config))
            else:
                note(f"MultiKueueConfig {name} still lists {worker}: Kueue allows no empty list")
        return changes

    def _removing_checks(self, config: str, queues: list[Json], note: Say) -> list[Change]:
        changes = []
        for name, check in self.checks.items():
            if config_of(check) != config or not is_ours(check):
                continue
            if users := [
                ObjectKey.of(each).name for each in queues if name in check_names_of(each)
            ]:
                note(f"AdmissionCheck {name} stays, as ClusterQueue {', '.join(users)} uses it")
            else:
                changes.append(self.manager.delete(api.ADMISSION_CHECKS, check))
        return changes

    def _entry(self, worker: str, labels: Mapping[str, str], name: str) -> Change:
        config = self.configs.get(name)
        if not config:
            content = {"spec": {"clusters": [worker]}}
            return self.manager.create(api.MULTIKUEUE_CONFIGS, ObjectKey("", name), content)
        listed = _listed(config)
        if worker not in listed and len(listed) < MAX_CLUSTERS:
            return self._listing(config, [*listed, worker])
        mirrors = self.configuration.mode == "Mirror"
        if worker in listed or (mirrors and _selects(config, labels)):
            return self._listing(config, listed)
        remedy = f"Annotate it with {names.CLUSTER_SELECTOR} and join with a --label that matches"
        raise ConfigurationError(
            f"MultiKueueConfig {name} lists {MAX_CLUSTERS} clusters, which is Kueue's limit. "
            + (remedy if mirrors else "Choose another with --check")
        )

    def _listing(self, config: Json, clusters: list[str]) -> Change:
        return self.manager.patch(api.MULTIKUEUE_CONFIGS, config, {"spec": {"clusters": clusters}})


def _listed(config: Json) -> list[str]:
    return config.get("spec", {}).get("clusters") or []


def _selects(config: Json, labels: Mapping[str, str]) -> bool:
    text = annotations_of(config).get(names.CLUSTER_SELECTOR, "").strip()
    try:
        return bool(text) and Selector.parse(text).matches(labels)
    except BadSelector:
        return False
