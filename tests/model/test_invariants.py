import os
from collections import Counter

import pytest

from tests.model.fault_profiles import FENCES
from tests.model.invariants import Violation
from tests.model.kinds import BATCH_JOB, WITH_SUSPEND, WITHOUT_SUSPEND
from tests.model.walk import Walk

WALKS = {BATCH_JOB: 450, WITH_SUSPEND: 200, WITHOUT_SUSPEND: 300}

# In how many of a thousand walks, at least. These are about half of what is reached.
_OF_A_BATCH_JOB = {
    "a crash cuts a plan short": 90,
    "a request lands late": 90,
    "an answer is lost": 70,
    "a late copy finds a later mirror": 10,
    "both leaders write": 60,
    "a decision rests on an old Workload": 450,
    "Finished is erased": 17,
    "a mirror is OutOfSync": 12,
    "a job backs off from a worker": 70,
    "a worker stays away": 100,
    "a copy is excused, as its worker was lost": 20,
    "a worker returns with a copy that has been replaced": 8,
    "a claim outlasts the timeout": 70,
    "a job stays on a worker that may be alive": 30,
    "a job stays, as it has nowhere else to go": 35,
    "a claimed worker is declared dead": 12,
    "a job starts on a second worker": 80,
    "a new Workload meets its predecessor's copy": 30,
    "stock made the copy": 40,
}
_OF_A_CUSTOM_KIND = {
    "a crash cuts a plan short": 100,
    "an answer is lost": 90,
    "a copy lands after its claim": 40,
    "both leaders write": 40,
    "a worker stays away": 70,
    "a claim outlasts the timeout": 35,
    "a job starts on a second worker": 40,
    "a new Workload meets its predecessor's copy": 40,
    "a job is not the size of its Workload": 70,
    "a running job loses its hold": 10,
}
DEPTH = {
    BATCH_JOB: _OF_A_BATCH_JOB,
    WITH_SUSPEND: _OF_A_CUSTOM_KIND,
    WITHOUT_SUSPEND: _OF_A_CUSTOM_KIND | {"a job waits for a late create": 180},
}

each_kind = pytest.mark.parametrize("kind", WALKS, ids=lambda kind: kind.name)


@pytest.mark.timeout(0)  # a walk has a bounded number of steps, and a soak may take hours
@each_kind
def test_the_invariants_hold_on_walks_that_get_deep(kind):
    walks, reached = int(os.environ.get("MODEL_WALKS", WALKS[kind])), Counter()
    for seed in range(walks):
        walk = Walk(seed, kind)
        try:
            walk.run()
        except Violation as violation:
            replay = f"python -m tests.model {kind.name} {seed}"
            pytest.fail(f"{walk.story()}\n{violation}\nReplay: {replay}")
        reached.update(walk.world.reached)

    depth = DEPTH[kind]
    per_thousand = {state: reached[state] * 1000 // walks for state in depth}
    assert {state: count for state, count in per_thousand.items() if count < depth[state]} == {}


@each_kind
def test_the_invariants_hold_while_a_fence_moves(kind):
    walks = [Walk(seed, kind, FENCES) for seed in range(25)]
    for walk in walks:
        walk.run()

    assert any("a job runs outside its fence" in walk.world.reached for walk in walks)


@each_kind
def test_a_seed_always_takes_the_same_walk(kind):
    for seed in range(4):
        first, second = Walk(seed, kind), Walk(seed, kind)
        first.run()
        second.run()
        assert first.trace == second.trace
