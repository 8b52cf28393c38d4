"""Which edits on the manager concern which waiting jobs."""

from itertools import count

import pytest

from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.routes import Routes
from dispatcher.kube.resources import NAMESPACES
from dispatcher.kueue import api, names
from dispatcher.sandbox.manifests import admission_check, multikueue_cluster
from dispatcher.sandbox.resources import new, resource_of
from dispatcher.settings.configuration import Configuration, LabelSelector


class Cluster:
    """A manager with the checks `east` and `west`, each for one worker of the same name."""

    def __init__(self, **settings):
        configuration = Configuration(**settings)
        manager = ManagerCluster(None, configuration, ())
        self._caches = {each.resource: each.cache for each in manager.informers}
        self._versions = count(1)
        self.routes = Routes(manager, configuration)
        self.namespaces, self.checks = [], []
        for name in "east", "west":
            self.put(multikueue_cluster(name, name, {}, {}))
            self.put(new(api.MULTIKUEUE_CONFIGS, name, spec={"clusters": [name]}))
            self.put(admission_check(name, api.MULTIKUEUE, name))
            assert self.routes.of(name).clusters == (name,)
        self.routes.namespace_changed.connect(self.namespaces.append)
        self.routes.route_changed.connect(self.checks.append)

    def put(self, obj, **metadata):
        obj["metadata"] |= {"uid": "uid", "resourceVersion": str(next(self._versions)), **metadata}
        self._caches[resource_of(obj)].observe(obj, deleted=False)


def test_no_namespace_concerns_any_job_while_no_selector_is_in_use():
    cluster = Cluster()

    cluster.put(new(NAMESPACES, "team"))
    cluster.put(new(NAMESPACES, "team"), labels={"tier": "gold"})

    assert (cluster.namespaces, cluster.checks) == ([], [])


@pytest.mark.parametrize("where", ["dispatcher", "worker"])
def test_a_namespace_concerns_its_own_jobs_when_a_selector_judges_it_otherwise(where):
    if where == "dispatcher":
        cluster = Cluster(namespace_selector=LabelSelector(match_labels={"tier": "gold"}))
    else:
        cluster = Cluster()
        cluster.put(multikueue_cluster("east", "east", {}, {names.NAMESPACE_SELECTOR: "tier=gold"}))
        cluster.checks.clear()

    def concerned_by(**metadata):
        cluster.namespaces.clear()
        cluster.put(new(NAMESPACES, "team"), **metadata)
        return cluster.namespaces

    assert concerned_by() == ["team"]  # until now it could not be read
    assert concerned_by(labels={"tier": "tin"}, annotations={"note": "new"}) == []
    assert concerned_by(labels={"tier": "gold"}) == ["team"]
    assert concerned_by(labels={"tier": "gold", "owner": "kim"}) == []
    assert concerned_by() == ["team"]
    assert cluster.checks == []


def test_an_edit_concerns_only_the_checks_whose_route_it_changes():
    cluster = Cluster()

    cluster.put(multikueue_cluster("east", "east", {"zone": "a"}, {"note": "new"}))
    cluster.put(multikueue_cluster("north", "north", {}, {}))
    cluster.put(new(api.MULTIKUEUE_CONFIGS, "unused", spec={"clusters": ["north"]}))
    cluster.put(admission_check("provisioning", "example.com/provisioning"))
    assert cluster.checks == []

    cluster.put(new(api.MULTIKUEUE_CONFIGS, "west", spec={"clusters": ["west", "north"]}))
    assert cluster.checks == ["west"]

    cluster.put(multikueue_cluster("east", "east", {}, {names.DEAD: "true"}))
    assert cluster.checks == ["west", "east"]
