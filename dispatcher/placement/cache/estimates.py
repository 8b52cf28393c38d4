"""What the workers' estimators have said of their nodes, and what we have sent there since."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from dispatcher.kube.pods import ON_EVERY_NODE
from dispatcher.kube.resources import ObjectKey
from dispatcher.placement.cluster import Cluster
from dispatcher.placement.job import Job, PodSet
from dispatcher.placement.quota import Flavor, ResourceGroup


@dataclass(frozen=True, slots=True)
class EstimateRequest:
    """How many times would a job's pods fit on a cluster's nodes? Equal jobs share it."""

    cluster: str
    namespace: str
    signature: str
    flavor_names: tuple[tuple[str, ...], ...]
    job: Job = field(compare=False)
    flavors: tuple[tuple[Flavor, ...], ...] = field(compare=False)
    """For each pod set, those that the worker is likely to give it."""

    @classmethod
    def about(cls, job: Job, cluster: Cluster) -> "EstimateRequest":
        groups = cluster.queue.groups if cluster.queue else ()
        taken: Counter[tuple[str, str]] = Counter()
        flavors = tuple(tuple(_likely_flavors(each, groups, taken)) for each in job.pod_sets)
        names = tuple(tuple(flavor.name for flavor in each) for each in flavors)
        return cls(cluster.name, job.namespace, job.signature, names, job, flavors)

    @property
    def pod_sets(self) -> list[PodSet]:
        """As the worker's Kueue would start them: with their flavors' labels and tolerations."""
        pairs = zip(self.job.pod_sets, self.flavors, strict=True)
        return [_flavored(pod_set, flavors) for pod_set, flavors in pairs if pod_set.count]


class Estimate(NamedTuple):
    times: float | None
    """`None` if it is unknown."""
    cause: str = ""
    """Why it is unknown."""


class Estimates:
    def __init__(self) -> None:
        self.results: dict[EstimateRequest, Estimate] = {}
        self.failing: dict[str, str] = {}
        """The clusters whose estimators are not waited for, and why."""
        self._expected: dict[tuple[ObjectKey, str], Mapping[str, int]] = {}
        self._totals: dict[str, Counter[str]] = {}

    def estimate_for(self, job: Job, cluster: Cluster) -> Estimate:
        found = self.results.get(EstimateRequest.about(job, cluster))
        return found or Estimate(None, self.failing.get(cluster.name, ""))

    def expect(self, job: Job, cluster: str) -> None:
        """Count the job's pods against the cluster's nodes, until `forget`."""
        self.forget(job.key, cluster)
        needs = self._expected[job.key, cluster] = _needs(job)
        self._totals.setdefault(cluster, Counter()).update(needs)

    def forget(self, job: ObjectKey, cluster: str) -> None:
        if needs := self._expected.pop((job, cluster), None):
            self._totals[cluster] -= Counter(needs)
            if not self._totals[cluster]:
                del self._totals[cluster]

    def times_taken(self, job: Job, cluster: str) -> float:
        """How many jobs like this one the other expected jobs amount to.

        An estimate does not say which resource ran out. We assume devices, if the job asks for any.
        """
        if not (totals := self._totals.get(cluster)):
            return 0
        needs, own = _needs(job), self._expected.get((job.key, cluster), {})
        scarce = needs.keys() - ON_EVERY_NODE or needs.keys() - {"pods"} or needs.keys()
        return max(((totals[r] - own.get(r, 0)) / needs[r] for r in scarce), default=0)


def _needs(job: Job) -> dict[str, int]:
    needs = {**job.requests, "pods": sum(each.count for each in job.pod_sets)}
    return {resource: amount for resource, amount in needs.items() if amount}


def _likely_flavors(
    pod_set: PodSet, groups: Sequence[ResourceGroup], taken: Counter[tuple[str, str]]
) -> Iterator[Flavor]:
    """Of each resource group, the first with room for the pods, or else the first that could have.

    `taken` is what the job's earlier pod sets use, by flavor and resource. This one adds to it.
    """
    requests = {**pod_set.requests, "pods": 1000}

    def shortage(flavor: Flavor, amounts: Mapping[str, int]) -> tuple[bool, bool]:
        needs = [(n + taken[flavor.name, r], flavor.quotas[r]) for r, n in amounts.items()]
        return any(n > q.available for n, q in needs), any(n > q.capacity for n, q in needs)

    for resources, flavors in groups:
        amounts = {name: requests[name] * pod_set.count for name in resources if name in requests}
        if amounts and (suitable := [each for each in flavors if each.suits(pod_set)]):
            flavor = suitable[0]
            if len(suitable) > 1:
                flavor = min(suitable, key=partial(shortage, amounts=amounts))
            for name, amount in amounts.items():
                taken[flavor.name, name] += amount
            yield flavor


def _flavored(pod_set: PodSet, flavors: tuple[Flavor, ...]) -> PodSet:
    selector, tolerations = dict(pod_set.node_selector), [*(pod_set.spec.get("tolerations") or ())]
    for flavor in flavors:
        selector |= flavor.node_labels
        tolerations += (each.as_json() for each in flavor.tolerations)
    spec = {**pod_set.spec, "nodeSelector": selector, "tolerations": tolerations}
    return replace(pod_set, template={**pod_set.template, "spec": spec})
