import os
from collections import Counter

import pytest

from tests.model.invariants import Violation
from tests.model.walk import Walk

WALKS = int(os.environ.get("MODEL_WALKS", "1200"))

# In how many of a thousand walks, at least. These are about half of what is reached.
DEPTH = {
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


@pytest.mark.timeout(0)  # a walk has a bounded number of steps, and a soak may take hours
def test_the_invariants_hold_on_walks_that_get_deep():
    reached = Counter()
    for seed in range(WALKS):
        walk = Walk(seed)
        try:
            walk.run()
        except Violation as violation:
            pytest.fail(f"{walk.story()}\n{violation}\nReplay: python -m tests.model {seed}")
        reached.update(walk.world.reached)

    per_thousand = {state: reached[state] * 1000 // WALKS for state in DEPTH}
    assert {state: count for state, count in per_thousand.items() if count < DEPTH[state]} == {}


def test_a_seed_always_takes_the_same_walk():
    for seed in range(10):
        first, second = Walk(seed), Walk(seed)
        first.run()
        second.run()
        assert first.trace == second.trace
