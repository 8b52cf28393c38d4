import pytest

from dispatcher.fleet.manager import ManagerCluster
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import names
from dispatcher.kueue.sender import Sender
from dispatcher.settings.configuration import Configuration

OPT_IN = {"annotations": {names.PROPAGATE: "true"}}


def manager_with(setting, namespace="team", mode="Mirror", **metadata):
    """Its LocalQueue is seen first, and its own identity last."""
    settings = {"mode": mode, "namespace": "ours", "dependencies": {"namespaces": setting}}
    manager = ManagerCluster(None, Configuration.model_validate(settings), ())
    queue = {"namespace": namespace, "name": "q", "uid": "q", "resourceVersion": "1"}
    manager.local_queues.cache.record({"metadata": queue, "spec": {"clusterQueue": "main"}})
    for name, more in (namespace, metadata), ("kube-system", {}):
        found = {"name": name, "uid": name, "resourceVersion": "1", **more}
        manager.namespaces.cache.record({"metadata": found})
    return manager


@pytest.mark.parametrize(("setting", "metadata"), [("Always", {}), ("OptIn", OPT_IN)])
def test_a_source_has_the_originals_cluster_queue_and_this_managers_marks(setting, metadata):
    source = manager_with(setting, **metadata).queue_sources[ObjectKey("team", "q")]

    assert (source.cluster_queue, source.sender) == ("main", Sender("multikueue", "kube-system"))


@pytest.mark.parametrize(
    ("setting", "details"),
    [
        ("Never", OPT_IN),
        ("OptIn", {}),
        ("OptIn", {"annotations": {names.PROPAGATE: "perhaps"}}),
        ("Always", {"mode": "Nominate"}),
        ("Always", {"namespace": "kube-public"}),
        ("Always", {"namespace": "ours"}),
        ("Always", {"deletionTimestamp": "2025-01-01T00:00:00Z"}),
    ],
)
def test_these_are_never_sent(setting, details):
    assert not manager_with(setting, **details).queue_sources
