"""From a ClusterQueue to its AdmissionChecks, and from a check to its MultiKueueConfig.

The webhook, the controllers, `doctor` and `simulate` all judge a queue by `QueueChecks`.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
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
    faults: tuple[QueueFault, ...]
    """The worst first. A queue without a check of ours has none."""

    @classmethod
    def of(
        cls, cluster_queue: Json, find_check: Callable[[str], Json | None], controller_name: str
    ) -> "QueueChecks":
        checks = {name: find_check(name) for name in check_names_of(cluster_queue)}
        found = {name: check for name, check in checks.items() if check}
        controllers = {name: check["spec"]["controllerName"] for name, check in found.items()}
        ours = tuple(name for name in found if controllers[name] == controller_name)
        others = tuple(name for name in found if name not in ours and dispatches(found[name]))
        missing = tuple(name for name in checks if name not in found)
        faults = _faults(cluster_queue, ours, others, missing, controllers) if ours else ()
        return cls(ours, others, missing, tuple(faults))


def _faults(
    cluster_queue: Json,
    ours: tuple[str, ...],
    others: tuple[str, ...],
    missing: tuple[str, ...],
    controllers: dict[str, str],
) -> Iterator[QueueFault]:
    queue = f"ClusterQueue {ObjectKey.of(cluster_queue).name}"
    groups = resource_groups_of(cluster_queue)
    flavors = {each["name"] for group in groups for each in group["flavors"]}
    applies_to = {
        rule["name"]: set(rule.get("onFlavors") or flavors)
        for rule in _check_rules_of(cluster_queue)
        if rule["name"] in ours
    }
    for check, named in applies_to.items():
        if left_out := flavors - named:
            yield QueueFault(
                f"{queue} applies the dispatcher's check {check} to only some of its flavors, so "
                f"a job that gets {_joined(left_out)} would run nowhere",
                "Remove onFlavors, or split the queue",
                loses_jobs=True,
            )
    if len(ours) + len(others) > 1:
        yield QueueFault(
            f"{queue} has several checks that dispatch: {_joined((*ours, *others))}",
            "Keep one, and give the other a ClusterQueue of its own",
        )
    inactive = f"Kueue admits nothing to {queue}, since"
    if missing:
        yield QueueFault(
            f"{inactive} it names AdmissionCheck {_joined(missing)}, which does not exist",
            "Create that, or take it out of the queue",
        )
    if controllers[ours[0]] != api.MULTIKUEUE:
        return
    # Kueue has two more rules for a check with MultiKueue's name, even while MultiKueue is off.
    for check, named in applies_to.items():
        if unknown := named - flavors:
            yield QueueFault(
                f"{inactive} the onFlavors of check {check} names {_joined(unknown)}, which is "
                "not one of its flavors",
                "Remove onFlavors",
            )
    if provisioning := [name for name in controllers if controllers[name] == _PROVISIONING]:
        yield QueueFault(
            f"{inactive} it has the provisioning check {_joined(provisioning)} beside {ours[0]}",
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
            "Create it again, in a dispatched queue or else without managedBy.",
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
