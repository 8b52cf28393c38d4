"""What a ClusterQueue's quota and condition should be, as pure functions. Amounts are thousandths.

Not knowing a worker's quota is different from its having none: while any is unknown, the sum is
only a lower bound, so the quota may rise but not fall.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from dispatcher.controllers.routes import Route
from dispatcher.kube.meta import uid_of
from dispatcher.kube.quantity import BadQuantity, from_milli, to_milli
from dispatcher.kube.resources import Json, Key
from dispatcher.kueue.queues import LocalQueue, QuotaSpec, effective_quotas_of

CONDITION = "MultiKueueManagerQuotaAutomation"
AUTOMATED = "QuotaAutomated"
NOT_REQUESTED = "NotRequested"
UNSUPPORTED = "UnsupportedConfiguration"

_SHOWN = 10
_LARGEST_COUNT = to_milli("1Mi")


@dataclass(frozen=True, slots=True)
class WorkerQueues:
    local: Mapping[Key, Json]
    cluster: Mapping[Key, Json]


@dataclass(frozen=True, slots=True)
class Census:
    """The workers of one route."""

    known: Mapping[str, WorkerQueues] = field(default_factory=dict)
    unknown: Sequence[str] = ()
    lost: Sequence[str] = ()
    """These count as having nothing."""


@dataclass(frozen=True, slots=True)
class Verdict:
    reason: str
    message: str
    resource_groups: list[Json] | None = None
    """What to write, if anything has to change."""


def judge(queue: Json, route: Route, local_queues: Collection[Key], census: Census) -> Verdict:
    """`local_queues` are those on the manager that lead to `queue`."""
    if route.problem:
        return Verdict(UNSUPPORTED, route.problem)
    if not route.automates_quota:
        return Verdict(NOT_REQUESTED, "The MultiKueueConfig's quotaManagement is not Automated")
    groups = queue["spec"].get("resourceGroups") or []
    if [len(group["flavors"]) for group in groups] != [1]:
        return Verdict(UNSUPPORTED, "The queue must have one resource group, with one flavor")
    total, malformed = _sum_over(census.known, local_queues)
    if uncovered := total.keys() - set(groups[0]["coveredResources"]):
        message = f"Workers have quota that coveredResources lacks: {_some(uncovered)}"
        return Verdict(UNSUPPORTED, message)
    unknown = [*census.unknown, *malformed]
    wanted = [_with_quota(groups[0], total, may_fall=not unknown)]
    message = _account(unknown, census.lost)
    if effective_quotas_of(queue) is not None:
        message += ". Kueue admits by this queue's status.effectiveQuotas instead"
    return Verdict(AUTOMATED, message, None if wanted == groups else wanted)


def _sum_over(
    workers: Mapping[str, WorkerQueues], local_queues: Collection[Key]
) -> tuple[Counter[str], list[str]]:
    """Also returns the workers whose quota makes no sense."""
    specs: dict[str, QuotaSpec] = {}  # by UID, as two clusters may lead to one worker
    malformed = []
    for name, worker in workers.items():
        namesakes = (worker.local[key] for key in local_queues if key in worker.local)
        behind = {Key("", LocalQueue.from_json(each).cluster_queue) for each in namesakes}
        queues = [worker.cluster[key] for key in behind if key in worker.cluster]
        try:
            specs |= {uid_of(each): QuotaSpec.from_json(each) for each in queues}
        except (BadQuantity, KeyError):
            malformed.append(name)
    total: Counter[str] = Counter()
    for spec in specs.values():
        for (_, resource), limits in spec.limits.items():
            total[resource] += limits.nominal
    return total, malformed


def _with_quota(group: Json, total: Counter[str], *, may_fall: bool) -> Json:
    [flavor] = group["flavors"]
    present = {each["name"]: each for each in flavor["resources"]}
    resources = [
        _with_nominal(present.get(name, {"name": name}), total[name], may_fall=may_fall)
        for name in group["coveredResources"]
    ]
    return {**group, "flavors": [{**flavor, "resources": resources}]}


def _with_nominal(resource: Json, amount: int, *, may_fall: bool) -> Json:
    current = to_milli(resource["nominalQuota"]) if "nominalQuota" in resource else -1
    if amount == current or (amount < current and not may_fall):
        return resource
    changed = {**resource, "nominalQuota": _spelt(amount)}
    if to_milli(resource.get("lendingLimit", 0)) > amount:  # Kueue would refuse that
        changed["lendingLimit"] = _spelt(amount)
    return changed


def _spelt(amount: int) -> str:
    """Binary suffixes suit bytes, but nobody writes 1Ki for 1024 CPUs."""
    is_count = amount < _LARGEST_COUNT and amount % 1000 == 0
    return str(amount // 1000) if is_count else from_milli(amount)


def _account(unknown: Collection[str], lost: Collection[str]) -> str:
    sentences = ["The quota is the sum of the workers'"]
    if unknown:
        sentences.append(f"It is not lowered while queues cannot be read on: {_some(unknown)}")
    if lost:
        sentences.append(f"Lost or missing, and not counted: {_some(lost)}")
    return ". ".join(sentences)


def _some(names: Collection[str]) -> str:
    rest = len(names) - _SHOWN
    return ", ".join(sorted(names)[:_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
