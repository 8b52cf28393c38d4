"""Reading a SimulatedFleet."""

import json
from contextlib import suppress

import pytest

from dispatcher.kueue import names
from dispatcher.sandbox.manifests import cluster_queue, local_queue
from dispatcher.settings.configuration import API_VERSION
from dispatcher.settings.errors import ConfigurationError
from tests.unit.tools.simulate.files import chosen, cluster, fleet, job, kueue_object, pod_spec
from tests.unit.tools.simulate.mangling import manglings

HEADER = f"apiVersion: {API_VERSION}\nkind: SimulatedFleet\nclusters:\n- name: a\n"


def reasons(result):
    return {each.name: each.reason for each in result.placement.clusters}


def queue(name, cpu):
    return cluster_queue(name, {"cpu": cpu, "memory": "1Gi"})


def test_each_key_of_a_cluster_reaches_placement(simulate):
    on = fleet(
        cluster("used", used={"cpu": "3500m"}),
        cluster("down", reachable=False),
        cluster("tainted", taints=["a:NoSchedule"], annotations={names.TAINTS: "b:NoSchedule"}),
        cluster("labelled", labels={"spot": "true"}),
        cluster("busy", backlog=3),
        cluster("idle"),
        {"name": "hidden"},
    )
    annotations = {names.CLUSTER_SELECTOR: "!spot", names.TOLERATIONS: "b"}

    [result] = simulate(job(annotations=annotations), on)

    assert list(reasons(result).items()) == [
        ("idle", "has room"),
        ("busy", "has room"),
        ("hidden", "quota unknown"),
        ("used", "no room for cpu"),
        ("down", "unreachable"),
        ("tainted", "TaintToleration: untolerated taint a:NoSchedule"),
        ("labelled", 'ClusterAffinity: does not match the job\'s cluster-selector "!spot"'),
    ]


def test_jobs_of_different_queues_share_a_clusters_quota(simulate):
    jobs = [job("a", cpu="3"), job("b", cpu="3", queue="other", namespace="other")]
    assert chosen(simulate(jobs)) == ["only", None]


def test_listed_local_queues_lead_to_their_own_cluster_queues(simulate):
    objects = [queue("small", "1"), queue("big", "8"), local_queue("batch", "default", "big")]

    results = simulate(
        [job("a", cpu="8"), job("b", queue="other")], fleet({"name": "x", "objects": objects})
    )

    assert chosen(results) == ["x", None]
    assert reasons(results[1]) == {"x": "QueueActive: no LocalQueue default/other"}


def test_a_flavors_labels_are_matched_against_the_node_selector(simulate):
    flavor = kueue_object("ResourceFlavor", "q", spec={"nodeLabels": {"arch": "arm"}})
    exported = {"apiVersion": "v1", "kind": "List", "items": [queue("q", "8"), flavor]}
    jobs = [job("arm"), job("x86")]
    for each in jobs:
        pod_spec(each)["nodeSelector"] = {"arch": each["metadata"]["name"]}

    assert chosen(simulate(jobs, fleet({"name": "x", "objects": [exported]}))) == ["x", None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("apiVersion: batch/v1\nkind: Job\n", ":2: kind: a fleet has apiVersion"),
        (HEADER + "  qouta: {}\n", r":5: clusters\[0\].qouta: unknown key; did you mean quota"),
        (HEADER + "  quota:\n    cpu: lots\n", ":6: .*'lots' is not a quantity"),
        (HEADER + "  quota: {cpu: -1}\n", ":5: .*must not be negative"),
        (HEADER + "  labels: {price: 1}\n", ":5: .*put it in quotes"),
        (HEADER + "  taints: [gpu]\n", ":5: .*needs an effect"),
        (HEADER + "  backlog: 2\n", ":4: .*go with quota"),
        (HEADER + "  quota: {cpu: 1}\n  used: {cpus: 1}\n", "cpus, which quota does not list"),
        (HEADER + "  quota: {cpu: 1}\n  objects: [{}]\n", "both quota and objects"),
        (HEADER + "  objects:\n  - {apiVersion: v1, kind: Cohorts}\n", ":6: .*did you mean Cohort"),
        (
            HEADER + "  objects:\n  - {apiVersion: kueue.x-k8s.io/v1beta1, kind: Cohort}\n",
            ":6: apiVersion: must be kueue.x-k8s.io/v1beta2",
        ),
        (HEADER + "- name: a\n", ":5: .*an earlier cluster has it too"),
        (HEADER + "---\n" + HEADER, ":6: a fleet is one document"),
    ],
)
def test_a_mistake_is_named_with_its_line(simulate, text, message):
    with pytest.raises(ConfigurationError, match=message):
        simulate(job(), text)


def test_no_wrong_value_anywhere_gets_as_far_as_a_plugin(simulate):
    reserved = [{"name": "q", "resources": [{"name": "cpu", "total": 1}]}]
    status = {"flavorsReservation": reserved, "pendingWorkloads": 1, "conditions": [{"type": "A"}]}
    taints = [{"key": "k", "effect": "PreferNoSchedule"}]
    objects = [
        cluster_queue("q", {"cpu": "8"}) | {"status": status},
        local_queue("batch", "default", "q"),
        kueue_object("ResourceFlavor", "q", spec={"nodeLabels": {"k": "v"}, "nodeTaints": taints}),
    ]
    described = fleet(cluster("a", used={"cpu": 1}, backlog=1), {"name": "b", "objects": objects})

    for mangled in manglings(described):
        with suppress(ConfigurationError):
            [result] = simulate(json.dumps(job()), json.dumps(mangled))
            assert "failed" not in result.placement.reason, mangled
