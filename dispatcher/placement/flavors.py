"""Whether a worker's flavors agree with those in which the manager charged the job."""

from dispatcher.placement.cluster import Cluster
from dispatcher.placement.fit import Room
from dispatcher.placement.job import Job
from dispatcher.placement.pods import PodSet
from dispatcher.placement.quota import Flavor
from dispatcher.placement.status import Status


def flavor_refusal(job: Job, cluster: Cluster) -> Status | None:
    """Unlike a verdict on quota, this is never put to the worker."""
    queue, has_both = cluster.queue, False
    if not queue:
        return None
    for position, pod_set in enumerate(job.pod_sets):
        for resources, flavors in queue.groups if pod_set.count else ():
            wrong = [each for each in flavors if each.contradicts(pod_set.flavor_labels)]
            if not wrong or pod_set.usage.keys().isdisjoint(resources):
                continue
            if len(wrong) == len(flavors):
                return Status.unresolvable(f"no flavor with {_wanted(pod_set, wrong[0])}")
            if job.has_foreign_mirrors:
                has_both |= any(each.suits(job.in_any_flavor.pod_sets[position]) for each in wrong)
    return _refusal_of_chance(job, cluster) if has_both else None


def _refusal_of_chance(job: Job, cluster: Cluster) -> Status | None:
    """Nothing keeps another controller's mirror off the wrong flavor but the worker's own order."""
    wanted = cluster.fit(job)
    if wanted.room is Room.NEVER:
        return Status.unresolvable(wanted.reason)
    likely = cluster.fit(job.in_any_flavor)
    if wanted.room is Room.FREE and likely.usage == wanted.usage:
        return None
    return Status.unschedulable(
        "it may choose another flavor than the manager's; give the job a node selector"
    )


def _wanted(pod_set: PodSet, wrong: Flavor) -> str:
    labels = sorted(pod_set.flavor_labels.items())
    differing = (f"{k}={v}" for k, v in labels if wrong.node_labels.get(k, v) != v)
    return f"{','.join(differing)}, which the manager charged"
