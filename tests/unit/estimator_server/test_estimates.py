"""What counts on a node, which nodes count, and how events change that."""

import random

import pytest

from dispatcher.estimator import estimator_pb2 as pb
from dispatcher.estimator import protocol
from dispatcher.estimator.protocol import MAX_COUNT
from dispatcher.estimator_server.service import Estimation
from dispatcher.kube.resources import ObjectKey
from tests.support.nodes import GPU, container, node, pod
from tests.support.seeded_fleets import (
    FedWorker,
    pod_set,
    requiring,
    some_node,
    some_pod,
    some_pod_set,
)

CPU = {"cpu": "1"}


def assumed(*pod_sets):
    return pb.AssumedWorkload(components=protocol.sets_request("", "", pod_sets).components)


def replicas(worker, pods, *workloads):
    request = protocol.replicas_request("", "", pods)
    request.assumed_workloads.extend(workloads)
    return Estimation(worker.snapshot).replicas(request)


def sets(worker, *pod_sets):
    return Estimation(worker.snapshot).sets(protocol.sets_request("", "", pod_sets))


def test_eight_gpus_on_eight_nodes_hold_no_pod_of_eight():
    worker = FedWorker(*(node(f"n{n}", {GPU: "1"}) for n in range(8)))

    assert replicas(worker, pod_set({GPU: "1"})) == 8
    assert replicas(worker, pod_set({GPU: "8"})) == 0


@pytest.mark.parametrize(
    ("requests", "expected"),
    [
        ({}, 20),
        ({"cpu": "0"}, 20),
        ({"cpu": "1500m"}, 5),
        ({"cpu": "1", "memory": "16Gi"}, 2),
        ({"hugepages-1Gi": "1Gi"}, 3),
        ({"ephemeral-storage": "4G"}, 2),
        ({"example.com/absent": "1"}, 0),
        ({"unknown-to-the-scheduler": "1", "pods": "5"}, 20),
        ({"memory": "1e25"}, 0),
    ],
)
def test_the_scarcest_resource_decides(requests, expected):
    worker = FedWorker(node("a", {"pods": "20", "hugepages-1Gi": "3Gi", "ephemeral-storage": "9G"}))

    assert replicas(worker, pod_set(requests)) == expected


@pytest.mark.parametrize(
    ("spec", "left"),
    [
        ({}, 7),
        ({"initContainers": [container({"cpu": "3"})]}, 5),
        ({"initContainers": [container({"cpu": "3"}, restartPolicy="Always")]}, 4),
        ({"overhead": CPU}, 6),
        ({"resources": {"requests": {"cpu": "5"}}}, 3),
        ({"containers": [container({"cpu": "9"})]}, 0),
        ({"nodeName": ""}, 8),
        ({"nodeName": "elsewhere"}, 8),
    ],
)
def test_a_bound_pod_takes_what_the_scheduler_counts(spec, left):
    worker = FedWorker(node("a"), pod("p", "ns", "a", CPU, **spec))

    assert replicas(worker, pod_set(CPU)) == left


def expression(key, operator, *values):
    return requiring({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})


def named(operator, *values):
    field = {"key": "metadata.name", "operator": operator, "values": values}
    return requiring({"matchFields": [field]})


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, "abc"),
        ({"nodeSelector": {"rack": "2"}}, "a"),
        ({"nodeSelector": {"rack": "2"}, **named("In", "b")}, ""),
        (expression("rack", "In", "2", "10"), "ab"),
        (expression("rack", "NotIn", "2"), "bc"),
        (expression("rack", "Exists"), "ab"),
        (expression("rack", "DoesNotExist"), "c"),
        (expression("rack", "Gt", "2"), "b"),
        (expression("rack", "Lt", "10"), "a"),
        (expression("rack", "Gt", "two"), ""),
        (expression("rack", "NotIn"), ""),
        (named("In", "b"), "b"),
        (named("NotIn", "b"), "ac"),
        (named("In", "a", "b"), ""),
        (requiring({}), ""),
        (requiring({}, {"matchExpressions": [{"key": "rack", "operator": "Exists"}]}), "ab"),
        ({"tolerations": [{"key": "spot", "value": "yes"}]}, "abcd"),
        ({"tolerations": [{"key": "spot", "value": "no"}]}, "abc"),
        ({"tolerations": [{"key": "spot", "value": "yes", "effect": "NoSchedule"}]}, "abc"),
        ({"tolerations": [{"key": "node.kubernetes.io/unschedulable"}]}, "abce"),
        ({"tolerations": [{"operator": "Exists"}]}, "abcde"),
    ],
)
def test_a_pod_goes_only_where_it_may(spec, expected):
    nodes = {
        "a": {"labels": {"rack": "2"}},
        "b": {"labels": {"rack": "10"}},
        "c": {"taints": [{"key": "old", "effect": "PreferNoSchedule"}]},
        "d": {"taints": [{"key": "spot", "value": "yes", "effect": "NoExecute"}]},
        "e": {"cordoned": True},
    }
    slots = {name: 2**n for n, name in enumerate(nodes)}  # so that a sum tells its terms
    worker = FedWorker(*(node(name, {"pods": slots[name]}, **nodes[name]) for name in nodes))

    assert replicas(worker, pod_set(**spec)) == sum(slots[name] for name in expected)


def test_pod_sets_must_fit_together():
    worker, large = FedWorker(node("a")), pod_set({"cpu": "5"})

    assert sets(worker, large) == 1
    assert sets(worker, large, large) == 0
    assert sets(worker, pod_set(CPU), pod_set(CPU, 2), pod_set({GPU: "1"}, 0)) == 2


def test_assumed_workloads_take_room_for_one_request_only():
    worker = FedWorker(node("a"), node("b"))

    assert replicas(worker, pod_set(CPU), assumed(pod_set({"cpu": "5"}, 2)), assumed()) == 6
    assert replicas(worker, pod_set(CPU), assumed(pod_set({"cpu": "5"}, 3), pod_set(CPU))) == 6
    assert replicas(worker, pod_set(CPU)) == 16


def test_absurd_numbers_are_answered_without_counting_up_to_them():
    vast = {"cpu": "1e30", "memory": "1e30", "pods": "1e30"}
    worker = FedWorker(*(node(f"n{n}", vast) for n in range(2100)))

    assert replicas(worker, pod_set(CPU)) == MAX_COUNT
    assert sets(worker, pod_set(), pod_set()) == 2100 * 2**19
    assert sets(worker, pod_set(CPU, MAX_COUNT), pod_set(CPU, MAX_COUNT)) == 0
    assert sets(worker) == sets(worker, pod_set(CPU, 0)) == MAX_COUNT
    assert sets(FedWorker()) == replicas(FedWorker(), pod_set()) == 0


def test_an_unreadable_object_does_not_affect_the_others():
    worker = FedWorker(node("a", {"pods": "5"}), node("b"))

    worker.see(node("b", {"cpu": "plenty"}), node("c", taints=[{}]))
    worker.see(pod("p", "ns", "a", {"cpu": "some"}), {**pod("q", "ns", "a"), "spec": None})
    assert replicas(worker, pod_set(CPU)) == 4

    worker.see(node("b"))
    worker.see(pod("p", "ns", "a"), deleted=True)
    assert replicas(worker, pod_set(CPU)) == 5 + 8


def test_a_pod_is_not_kept_whole():
    worker = FedWorker(pod("p", "ns", "a", CPU))

    kept = worker.pods.cache[ObjectKey("ns", "p")]

    assert "spec" not in kept
    assert "annotations" not in kept["metadata"]


@pytest.mark.parametrize("seed", range(3))
def test_after_any_events_it_answers_as_if_it_had_just_started(seed):
    rng, worker, present = random.Random(seed), FedWorker(), {}
    names = [f"n{n}" for n in range(20)]
    for _ in range(600):
        if rng.random() < 0.3:
            obj = some_node(rng, rng.choice(names))
        else:
            obj = some_pod(rng, f"p{rng.randrange(80)}", "ns", rng.choice(names))
        present[ObjectKey.of(obj)] = obj
        if deleted := rng.random() < 0.3:
            del present[ObjectKey.of(obj)]
        worker.see(obj, deleted=deleted)
        replicas(worker, pod_set())

    fresh = FedWorker(*present.values())
    questions = [[some_pod_set(rng, names) for _ in range(rng.randint(1, 3))] for _ in range(40)]
    answers = [sets(worker, *each) for each in questions]
    assert answers == [sets(fresh, *each) for each in questions]
    assert any(answers)
