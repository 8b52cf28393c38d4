"""Orchestrated preemption: whose gate opens, and when."""

import random
from dataclasses import replace

import pytest

from dispatcher.controllers.workload.decision.decide import decide
from dispatcher.controllers.workload.decision.plan import GrantTurn, Patch
from dispatcher.controllers.workload.decision.preemption import (
    REACTION_SECONDS,
    TURN_SECONDS,
    PreemptionTurns,
)
from dispatcher.kube.meta import merged, status_of, with_entry
from dispatcher.kueue.preemption import BLOCKED, GATE, opened_at, opening
from dispatcher.kueue.records import PreemptionTurn
from dispatcher.kueue.workload import Workload
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s
from tests.unit.controllers.workload.decision import test_follower, test_slices
from tests.unit.controllers.workload.decision.states import names, on, worker_actions

START = 1_800_000_000
POLICY = replace(s.POLICY, orchestrates_preemption=True)
PROPOSAL = s.proposing("a", "b", preemptors=("b", "a"))
NOMINATED = s.waiting_with(o.nominated(s.RESERVED, "a", "b"), PROPOSAL)
OPENING = ["ConfirmManager", "Patch Workload on b"]
JUST_RESERVED = o.with_status(
    s.mirror_on("a"),
    conditions=[
        {"type": "QuotaReserved", "status": "True", "lastTransitionTime": "2027-01-15T08:00:00Z"}
    ],
)


def gated(mirror):
    return o.with_spec(mirror, preemptionGates=[{"name": GATE}])


def blocked(cluster, workload=s.RESERVED):
    return o.with_condition(o.without_quota(gated(s.mirror_on(cluster, workload))), BLOCKED)


def opened(mirror, after=0):
    return merged(mirror, opening(Workload(mirror), START + after))


def granted(workload, cluster, after=0):
    condition = PreemptionTurn(cluster, START + after).as_condition(Workload(workload))
    conditions = with_entry(status_of(workload)["conditions"], condition, key="type")
    return o.with_status(workload, conditions=conditions)


def seen(workload=NOMINATED, *remotes, after=0, **more):
    """Both workers are blocked, unless `remotes` says otherwise."""
    settings = {"policy": POLICY, "proposal": PROPOSAL, "unix_time": START + after} | more
    return s.seen(workload, on("a", blocked("a")), on("b", blocked("b")), *remotes, **settings)


def grantee(plan):
    return next((step.turn.cluster for step in plan.steps if isinstance(step, GrantTurn)), None)


@pytest.mark.parametrize(("policy", "gates"), [(POLICY, [{"name": GATE}]), (s.POLICY, None)])
def test_a_mirror_has_our_gate_if_asked_and_never_the_managers(policy, gates):
    workload = o.with_spec(NOMINATED, preemptionGates=[{"name": "the manager's"}])

    [create] = decide(seen(workload, on("a"), policy=policy)).worker_actions["a"]

    assert create.obj["spec"].get("preemptionGates") == gates


def test_the_best_ranked_gets_a_turn_and_no_gate_opens_before_that_is_stored():
    plan = decide(seen())

    assert (plan.steps, plan.worker_actions) == ((GrantTurn(PreemptionTurn("b", START)),), {})


def test_a_stored_turn_opens_that_gate_alone_and_only_once():
    plan = decide(seen(granted(NOMINATED, "b"), after=1))

    assert (plan.steps, worker_actions(plan)) == ((), {"b": OPENING})
    patch = plan.worker_actions["b"][-1]
    mirror = merged(patch.obj, patch.patch)
    assert (patch.subresource, opened_at(Workload(mirror))) == ("status", START + 1)
    assert not decide(seen(granted(NOMINATED, "b"), on("b", mirror), after=2)).worker_actions


def test_a_turn_does_not_wait_for_the_message_but_does_for_new_nominations():
    assert (
        grantee(decide(seen(proposal=s.proposing("a", "b", why="full", preemptors=("b", "a")))))
        == "b"
    )
    fewer = replace(PROPOSAL, nominations=("b",))
    assert names(decide(seen(proposal=fewer)).steps) == ["Nominate"]


@pytest.mark.parametrize(
    "observed",
    [
        seen(proposal=None),
        seen(proposal=replace(PROPOSAL, preemptors=())),
        seen(NOMINATED, on("a", JUST_RESERVED)),
        seen(fleet_is_settled=False),
    ],
    ids=["placement has not run", "an answer is due", "another holds quota", "a worker is unseen"],
)
def test_nobody_gets_a_turn_while(observed):
    assert decide(observed).steps == ()


def test_a_gate_stays_closed_if_room_turns_up_after_the_turn_was_given():
    assert not decide(seen(granted(NOMINATED, "b"), on("a", JUST_RESERVED))).worker_actions


def test_a_worker_that_waits_for_its_checks_holds_up_the_turns_only_for_as_long_as_one():
    waiting = on("a", JUST_RESERVED)

    assert decide(seen(NOMINATED, waiting)).wake_at == s.NOW + TURN_SECONDS
    assert grantee(decide(seen(NOMINATED, waiting, after=TURN_SECONDS))) == "b"


@pytest.mark.parametrize(
    ("workload", "remote", "began"),
    [
        (granted(NOMINATED, "b"), on("b", opened(blocked("b"))), 0),
        (granted(NOMINATED, "b"), on("b", opened(blocked("b"), after=100)), 100),
        (granted(NOMINATED, "b"), on("b", silent_for=1), 0),
        (granted(NOMINATED, "b"), on("b", blocked("b")), 0),
        (NOMINATED, on("b", o.as_stock_makes_it(opened(blocked("b")))), 0),
    ],
    ids=["opened", "opened late", "out of sight since a restart", "never opened", "stock's"],
)
def test_the_next_turn_comes_five_minutes_after_the_last_gate(workload, remote, began):
    early = decide(seen(workload, remote, after=began + TURN_SECONDS - 1))
    assert (early.steps, early.worker_actions, early.wake_at) == ((), {}, s.NOW + 1)

    assert grantee(decide(seen(workload, remote, after=began + TURN_SECONDS))) == "a"


def test_the_last_worker_is_read_afresh_before_the_next_turn():
    plan = decide(seen(granted(NOMINATED, "b"), after=TURN_SECONDS))

    assert (names(plan.steps), plan.steps[0].cluster) == (["ConfirmWorker", "GrantTurn"], "b")


def test_a_worker_that_ignores_the_gate_has_taken_the_first_turn():
    message = "no room. Pending the preemption of 1 workload(s)"
    eager = on("a", o.with_condition(s.mirror_on("a"), "QuotaReserved", False, message=message))

    assert grantee(decide(seen(NOMINATED, eager))) == "a"
    waiting = decide(seen(granted(NOMINATED, "a"), eager, after=60))
    assert (waiting.steps, waiting.worker_actions) == ((), {})
    assert grantee(decide(seen(granted(NOMINATED, "a"), eager, after=TURN_SECONDS))) == "b"


def test_a_new_attempt_owes_nothing_to_the_last_ones_turn():
    again = o.nominated(o.reserved(o.evicted(granted(NOMINATED, "a"))), "a", "b", message="why")
    remotes = on("a", opened(blocked("a"))), on("b", blocked("b", again))

    assert grantee(decide(seen(again, *remotes, after=1))) == "b"


def test_a_worker_is_kept_for_a_moment_after_its_turn_begins():
    workload = granted(NOMINATED, "b")
    plan = decide(seen(workload, proposal=s.proposing("a")))
    assert (plan.steps, plan.worker_actions, plan.wake_at) == ((), {}, s.NOW + REACTION_SECONDS)

    for after, is_kept in (REACTION_SECONDS - 1, True), (REACTION_SECONDS, False):
        turns = PreemptionTurns(seen(workload, after=after), Workload(workload))
        assert (turns.has_just_begun("a"), turns.has_just_begun("b")) == (False, is_kept)


def test_turning_it_off_takes_the_gates_off_waiting_mirrors():
    plan = decide(seen(policy=s.POLICY))

    assert plan.steps == ()
    ungating = {"spec": {"preemptionGates": None}}
    assert [(steps[0].patch, steps[0].subresource) for steps in plan.worker_actions.values()] == [
        (ungating, ""),
        (ungating, ""),
    ]
    assert not decide(s.running(mirror=gated(s.ADOPTED))).worker_actions


def test_a_follower_is_not_gated_as_it_has_one_worker():
    def worker_action(mirror):
        observed = replace(test_follower.seen(s.NOMINATED, mirror=mirror), policy=POLICY)
        return decide(observed).worker_actions["a"][0]

    assert "preemptionGates" not in worker_action(None).obj["spec"]
    assert worker_action(blocked("a")).patch == {"spec": {"preemptionGates": None}}


def test_a_later_slice_loses_a_gate_that_stock_gave_it():
    successor, siblings = test_slices.SUCCESSOR, [test_slices.replaced(test_slices.FIRST)]

    plan = test_slices.decided(successor, siblings, blocked("a", successor))

    assert plan.steps[-1].patch == {"spec": {"preemptionGates": None}}


@pytest.mark.parametrize("seed", range(10))
def test_gates_open_five_minutes_apart_whatever_past_each_decision_sees(seed):
    """Each write is conditional on what its decision saw, and each confirmation reads the truth."""
    dice, clusters = random.Random(seed), ("a", "b", "c")
    history = {"manager": [o.nominated(s.RESERVED, *clusters, message="why")]}
    history |= {cluster: [blocked(cluster)] for cluster in clusters}
    after, openings = 0, []
    while len(openings) < len(clusters) and after < 100 * TURN_SECONDS:
        after += dice.choice((0, 1, 40, 110))
        view = {name: dice.choice(versions[-3:]) for name, versions in history.items()}
        proposal = s.proposing(*clusters, preemptors=tuple(dice.sample(clusters, 3)))
        remotes = (on(cluster, view[cluster]) for cluster in clusters)
        plan = decide(
            seen(view["manager"], *remotes, after=after, proposal=proposal, candidates=clusters)
        )
        for step in dice.choice([plan.steps, *plan.worker_actions.values()]):
            server = getattr(step, "cluster", "manager")
            if view[server] is not history[server][-1]:
                break
            if isinstance(step, GrantTurn):
                history[server].append(granted(view[server], step.turn.cluster, after))
            elif isinstance(step, Patch):
                history[server].append(merged(step.obj, step.patch))
                openings.append(after)

    first, second, third = openings
    assert min(second - first, third - second) >= TURN_SECONDS
