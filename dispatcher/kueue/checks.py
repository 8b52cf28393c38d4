"""From a ClusterQueue to its AdmissionChecks, and from a check to its MultiKueueConfig.

The webhook, `doctor` and `simulate` find a queue's faults by `QueueChecks`, and the controllers
learn from it whose queue it is.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.queues import resource_groups_of
from dispatcher.kueue.workload import Workload

_PROVISIONING = f"{api.GROUP}/provisioning-request"


class Bypass(NamedTuple):
    """Why Kueue admitted a Workload without a dispatcher's check. Both are whole sentences."""

    cause: str
    remedy: str


class QueueFault(NamedTuple):
    """Why the jobs of a ClusterQueue that has our check are not dispatched."""

    cause: str
    remedy: str
    loses_jobs: bool = False
    """Whether a job may be admitted and then run nowhere. If not, it waits for the remedy."""

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}"


@dataclass(frozen=True, slots=True)
class QueueChecks:
    """The names of a ClusterQueue's AdmissionChecks, by whose they are."""

    ours: tuple[str, ...]
    others: tuple[str, ...]
    """Those of another dispatcher, or of MultiKueue."""
    missing: tuple[str, ...]
    faults: list[QueueFault] = field(default_factory=list)
    """The worst first. A queue without a check of ours has none."""

    @classmethod
    def of(
        cls, cluster_queue: Json, find_check: Callable[[str], Json | None], controller_name: str
    ) -> "QueueChecks":
        all_names = check_names_of(cluster_queue)
        found = {name: check for name in all_names if (check := find_check(name))}
        controllers = {name: check["spec"]["controllerName"] for name, check in found.items()}
        ours = tuple(name for name in found if controllers[name] == controller_name)
        others = tuple(name for name in found if name not in ours and dispatches(found[name]))
        checks = cls(ours, others, tuple(name for name in all_names if name not in found))
        checks.faults.extend(checks._find_faults(cluster_queue, controllers) if ours else ())
        return checks

    def _find_faults(
        self, cluster_queue: Json, controllers: dict[str, str]
    ) -> Iterator[QueueFault]:
        queue = f"ClusterQueue {ObjectKey.of(cluster_queue).name}"
        groups = resource_groups_of(cluster_queue)
        flavors = {each["name"] for group in groups for each in group["flavors"]}
        inactive = f"Kueue admits nothing to {queue}, since"
        # Kueue has rules for a check with MultiKueue's name, even while MultiKueue is off.
        is_multikueue = controllers[self.ours[0]] == api.MULTIKUEUE
        for rule in (each for each in _check_rules_of(cluster_queue) if each["name"] in self.ours):
            on_flavors = set(rule.get("onFlavors") or flavors)
            if left_out := flavors - on_flavors:
                yield QueueFault(
                    f"{queue} applies the dispatcher's check {rule['name']} to only some of its "
                    f"flavors, so a job that gets {_joined(left_out)} would run nowhere",
                    "Remove onFlavors, or split the queue",
                    loses_jobs=True,
                )
            elif is_multikueue and (unknown := on_flavors - flavors):
                yield QueueFault(
                    f"{inactive} it lacks the flavor {_joined(unknown)} that {rule['name']} names",
                    "Remove onFlavors",
                )
        if len(dispatching := self.ours + self.others) > 1:
            yield QueueFault(
                f"{queue} has several checks that dispatch: {_joined(dispatching)}",
                "Keep one, and give the other a ClusterQueue of its own",
            )
        if self.missing:
            yield QueueFault(
                f"{inactive} its AdmissionCheck {_joined(self.missing)} does not exist",
                "Create that, or take it out of the queue",
            )
        if is_multikueue and _PROVISIONING in controllers.values():
            yield QueueFault(
                f"{inactive} it has a provisioning check beside {self.ours[0]}",
                "Move the provisioning check to the workers' ClusterQueues",
            )


def _joined(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))


def _check_rules_of(cluster_queue: Json) -> list[Json]:
    """Each has a check's `name`, and perhaps `onFlavors`."""
    strategy = (cluster_queue.get("spec") or {}).get("admissionChecksStrategy") or {}
    return strategy.get("admissionChecks") or []


def check_names_of(cluster_queue: Json) -> list[str]:
    return [rule["name"] for rule in _check_rules_of(cluster_queue)]


def has_flavor(workload: Workload) -> bool:
    """Kueue drops every check from a Workload that it admits without a flavor."""
    return any(each.get("flavors") for each in workload.pod_set_assignments)


def bypass_of(workload: Workload) -> Bypass:
    if has_flavor(workload):
        return Bypass(
            f"ClusterQueue {workload.cluster_queue} admitted it without the dispatcher's check.",
            "Create it again, in a dispatched queue or else not held for the dispatcher.",
        )
    return Bypass(
        "Kueue admitted it without any admission check, since it requests nothing that "
        f"ClusterQueue {workload.cluster_queue} covers.",
        "Create it again with a resource request, such as cpu: 0, or once the dispatcher's "
        "webhook is registered for Workloads.",
    )


def dispatches(check: Json) -> bool:
    """Whether it is MultiKueue's or any dispatcher's, going by the kind of its parameters."""
    return bool(_parameters_of(check).get("kind") == api.MULTIKUEUE_CONFIGS.kind)


def config_of(check: Json) -> str | None:
    """The name of its MultiKueueConfig. None if its parameters are of another kind or group."""
    return None if why_no_config(check) else _parameters_of(check).get("name", "")


def why_no_config(check: Json) -> str | None:
    """The text is MultiKueue's."""
    parameters = _parameters_of(check)
    if not parameters:
        return "missing parameters reference"
    for label, found, wanted in (
        ("group", parameters.get("apiGroup", ""), api.GROUP),
        ("kind", parameters.get("kind", ""), api.MULTIKUEUE_CONFIGS.kind),
    ):
        if found != wanted:
            return f'wrong {label} "{found}", expecting "{wanted}": bad parameters reference'
    return None


def _parameters_of(check: Json) -> Json:
    return (check.get("spec") or {}).get("parameters") or {}
