"""Running one plugin through the production Handle, on a fleet that exists only in memory."""

from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api
from dispatcher.placement import (
    ClusterFacts,
    CycleState,
    Job,
    PluginRegistry,
    PodSet,
    Snapshot,
    build_handles,
)
from dispatcher.settings.placement import PlacementSettings

NAME = "Plugin"
_NAMESPACE, _QUEUE = "team", "batch"


def fleet(**labels_by_cluster):
    snapshot = Snapshot()
    for name, labels in labels_by_cluster.items():
        snapshot.worker(name).set_facts(ClusterFacts(labels=labels))
    return snapshot


def give_quota(worker, node_labels=None, *, cpu=8, used=0, queue=_QUEUE):
    """One ClusterQueue with one flavor, behind a LocalQueue of the same name."""
    quota = {"name": "spot", "resources": [{"name": "cpu", "nominalQuota": cpu}]}
    usage = {"name": "spot", "resources": [{"name": "cpu", "total": used}]}
    objects = {
        api.LOCAL_QUEUES: {
            "metadata": {"name": queue, "namespace": _NAMESPACE},
            "spec": {"clusterQueue": queue},
        },
        api.CLUSTER_QUEUES: {
            "metadata": {"name": queue},
            "spec": {"resourceGroups": [{"coveredResources": ["cpu"], "flavors": [quota]}]},
            "status": {"flavorsReservation": [usage], "pendingWorkloads": 2},
        },
        api.RESOURCE_FLAVORS: {"metadata": {"name": "spot"}, "spec": {"nodeLabels": node_labels}},
    }
    for resource, obj in objects.items():
        worker.set_objects(resource, [obj])


def job(name="train", *, spec=None, **fields):
    pod_set = PodSet("main", 2, {"spec": spec or {"containers": [{"name": "c", "image": "i"}]}})
    defaults = {"uid": f"uid-{name}", "queue": _QUEUE, "pod_sets": (pod_set,)}
    return Job(key=ObjectKey(_NAMESPACE, name), name=name, **defaults | fields)


def handle_of(plugins, *, defaults=False):
    """`plugins` maps each name to an instance."""
    multi_point = {
        "enabled": [{"name": name} for name in plugins],
        "disabled": [] if defaults else [{"name": "*"}],
    }
    settings = PlacementSettings(profiles=[{"plugins": {"multiPoint": multi_point}}])
    registry = PluginRegistry(available={name: lambda p=each: p for name, each in plugins.items()})
    return build_handles(settings, registry)[0]


def rank(plugin, snapshot, the_job=None):
    return handle_of({NAME: plugin}).rank(CycleState(snapshot), the_job or job())


def verdicts(plugin, snapshot, the_job=None):
    """For each cluster, its score (None if scoring was skipped) or why it was refused."""
    ranking = rank(plugin, snapshot, the_job)
    assert not ranking.failure, ranking.failure
    scores = {each.name: ranking.scores_of(each).get(NAME) for each in ranking.candidates}
    reasons = {name: status.reason for name, status in ranking.refusals.items()}
    return scores | {name: reason.removeprefix(f"{NAME}: ") for name, reason in reasons.items()}
