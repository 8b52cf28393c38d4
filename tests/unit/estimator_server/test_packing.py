"""The packing of sets, beside one that places each pod by itself."""

import random

import pytest

from dispatcher.estimator import protocol
from dispatcher.estimator_server.packing import count_sets
from tests.support.nodes import node
from tests.support.seeded_fleets import FedWorker, pod_set, some_node, some_pod_set


def components_of(worker, pod_sets):
    return [
        worker.snapshot.component(protocol.requirements_of(each.requirements), each.replicas)
        for each in protocol.sets_request("", "", pod_sets).components
    ]


def pod_by_pod(fork, components):
    names = {name for each in components for name in each.amounts}
    free = {name: fork.free(name).tolist() for name in names}
    sets = 0
    while True:
        for component in components:
            needs = component.amounts.items()
            for _ in range(component.replicas):
                fitting = (r for r in component.rows if all(free[n][r] >= a for n, a in needs))
                if (row := next(fitting, None)) is None:
                    return sets
                for name, amount in needs:
                    free[name][row] -= amount
        sets += 1


def problems(seed):
    rng, names = random.Random(seed), [f"n{n}" for n in range(10)]
    worker = FedWorker(*(some_node(rng, name) for name in names))
    for _ in range(15):
        pod_sets = [some_pod_set(rng, names) for _ in range(rng.randint(1, 4))]
        yield worker.snapshot.fork(), components_of(worker, pod_sets)


@pytest.mark.parametrize("seed", range(4))
def test_within_its_steps_it_is_first_fit(seed):
    expected = [pod_by_pod(*each) for each in problems(seed)]

    assert [count_sets(*each) for each in problems(seed)] == expected
    assert any(expected)


@pytest.mark.parametrize("max_steps", [0, 3, 20])
def test_whether_a_set_fits_does_not_depend_on_the_steps(max_steps):
    for seed in range(4):
        for fork, components in problems(seed):
            sets = count_sets(fork, components, max_steps)

            assert bool(sets) == bool(count_sets(fork, components))
            assert all(sets * each.replicas <= fork.capacity(each) for each in components)


@pytest.mark.parametrize("max_steps", [0, 7, 50])
def test_no_room_is_used_twice_when_the_steps_run_out(max_steps):
    worker = FedWorker(*(node(f"n{n}") for n in range(30)))
    components = components_of(worker, [pod_set({"cpu": "1"}, 2), pod_set({"cpu": "1"}, 3)])

    assert count_sets(worker.snapshot.fork(), components, max_steps) == 30 * 8 // 5


def test_in_bulk_shapes_that_complement_each_other_share_nodes():
    worker = FedWorker(*(node(f"n{n}", {"cpu": "44", "memory": "44Gi"}) for n in range(50)))
    shapes = [pod_set({"cpu": "1", "memory": "100Mi"}), pod_set({"cpu": "100m", "memory": "1Gi"})]

    assert count_sets(worker.snapshot.fork(), components_of(worker, shapes), 0) >= 0.97 * 50 * 40
