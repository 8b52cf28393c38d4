"""Builders of Kueue's objects, and of the views made from them."""

from dispatcher.kueue import api
from dispatcher.placement import (
    ClusterFacts,
    CycleState,
    Job,
    PluginRegistry,
    Snapshot,
    build_handles,
)
from dispatcher.settings.placement import PlacementSettings


def pod_set(requests=None, count=1, min_count=None, **spec):
    containers = [{"image": "app", "resources": {"requests": requests or {"cpu": 1}}}]
    template = {"spec": {"containers": containers, **spec}}
    return {"name": "main", "count": count, "minCount": min_count, "template": template}


def workload(name="job", *, cpu=1, pod_sets=None, priority=0, queue="queue", **metadata):
    return {
        "metadata": {"namespace": "team", "name": name, "uid": f"uid-{name}", **metadata},
        "spec": {
            "queueName": queue,
            "priority": priority,
            "podSets": pod_sets or [pod_set({"cpu": cpu})],
        },
    }


def job(name="job", *, failed_on=(), time_limit=None, **details):
    found = workload(name, **details)
    return Job.from_workload(found, kind="batch/job", failed_on=failed_on, time_limit=time_limit)


def named(name, **spec):
    return {"metadata": {"name": name}, "spec": spec}


def local_queue(name="queue", cluster_queue="main", **spec):
    metadata = {"namespace": "team", "name": name}
    return {"metadata": metadata, "spec": {"clusterQueue": cluster_queue, **spec}}


def resource_group(flavors, **limits):
    """From `{flavor: {resource: nominal quota}}`."""
    return {
        "coveredResources": list(next(iter(flavors.values()))),
        "flavors": [
            {
                "name": flavor,
                "resources": [{"name": r, "nominalQuota": q, **limits} for r, q in quotas.items()],
            }
            for flavor, quotas in flavors.items()
        ],
    }


def cluster_queue(cpu=4, used=0, *, name="main", pending=0, groups=None, limits=None, **spec):
    groups = groups or [resource_group({"default": {"cpu": cpu}}, **(limits or {}))]
    reserved = [{"name": "default", "resources": [{"name": "cpu", "total": used}]}]
    status = {"flavorsReservation": reserved, "pendingWorkloads": pending}
    return named(name, resourceGroups=groups, **spec) | {"status": status}


def with_effective_quota(obj, **quota):
    """A ClusterQueue or a Cohort, as a quota orchestrator leaves it."""
    groups = {"resourceGroups": [resource_group({"default": quota})]} if quota else {}
    return obj | {"status": obj.get("status", {}) | {"effectiveQuotas": groups}}


def add_worker(snapshot, name, *queues, flavors=None, cohorts=(), **facts):
    """Its quota is hidden unless a ClusterQueue is given."""
    worker = snapshot.worker(name)
    worker.set_facts(ClusterFacts(**facts))
    if queues:
        worker.set_objects(api.LOCAL_QUEUES, [local_queue()])
        worker.set_objects(api.CLUSTER_QUEUES, queues)
        worker.set_objects(api.RESOURCE_FLAVORS, flavors)
        worker.set_objects(api.COHORTS, cohorts)
    return worker


def fleet(**queues):
    snapshot = Snapshot()
    for name, queue in queues.items():
        add_worker(snapshot, name, *([queue] if queue else []))
    return snapshot


def handles(*extra, registry=None, dra=False, estimator=False, **profile):
    placement = PlacementSettings.model_validate({"dra": dra, "profiles": [profile]})
    return build_handles(placement, registry or PluginRegistry(enabled=extra), estimator=estimator)


def rank(snapshot, *extra, of=None, **profile):
    return handles(*extra, **profile)[0].rank(CycleState(snapshot), of or job())


def order(ranking):
    return [candidate.name for candidate in ranking.candidates]


def reasons(ranking):
    return {name: status.reason for name, status in ranking.refusals.items()}
