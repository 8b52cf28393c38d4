import pytest

from dispatcher import ConfigurationError
from dispatcher.kube.meta import merged, unix_time
from dispatcher.kueue import names
from dispatcher.kueue.cordon import Cordon
from dispatcher.tools.membership.attributes import flags_restoring
from dispatcher.tools.membership.cordon import CORDON, cordon_patch, uncordon_patch

DEADLINE = "2030-01-31T18:00:00Z"
DRAIN = {names.DRAIN_DEADLINE: DEADLINE, names.CORDON_REASON: "New fans", names.DRAIN_FORCE: "true"}


def cluster(taints, annotations=None):
    return {"metadata": {"name": "a", "annotations": {names.TAINTS: taints, **(annotations or {})}}}


def cordoned(before, annotations=None):
    return merged(before, cordon_patch(before, annotations or {}))


PLAIN = cluster("gpu=a100:NoSchedule")


def test_a_cordon_leaves_other_taints_alone():
    after = cordoned(PLAIN)

    assert after == cordoned(after) == cluster(f"gpu=a100:NoSchedule,{CORDON}")
    assert uncordon_patch(PLAIN) == {}
    assert merged(after, uncordon_patch(after)) == PLAIN
    by_hand = cluster(f"gpu=a100:NoSchedule,{names.CORDONED}=upgrade:NoExecute")
    assert merged(by_hand, uncordon_patch(by_hand)) == PLAIN
    with pytest.raises(ConfigurationError, match="needs an effect"):
        cordoned(cluster("gpu"))


def test_a_drain_outlasts_another_cordon_but_not_an_uncordon_or_a_new_join():
    draining = cordoned(PLAIN, DRAIN)

    assert Cordon.on(cordoned(draining)) == Cordon("New fans", unix_time(DEADLINE), force=True)
    assert merged(draining, uncordon_patch(draining)) == PLAIN
    assert flags_restoring(draining) == flags_restoring(PLAIN)


def test_a_deadline_whose_cordon_was_lifted_by_hand_is_void_and_does_not_return():
    lifted = cluster("gpu=a100:NoSchedule", DRAIN)

    assert Cordon.on(lifted) is None
    assert Cordon.on(cordoned(lifted)) == Cordon()
    assert merged(lifted, uncordon_patch(lifted)) == PLAIN


@pytest.mark.parametrize(
    ("key", "value", "problem"),
    [
        (names.DRAIN_DEADLINE, "6h", "must be a time with its zone"),
        (names.DRAIN_DEADLINE, "", "must be a time with its zone"),
        (names.DRAIN_DEADLINE, "2020-01-31T18:00:00", "must be a time with its zone"),
        (names.DRAIN_FORCE, "maybe", "must be true or false"),
        (names.CORDON_REASON, "x" * 254, "may have at most 253"),
    ],
)
def test_nonsense_is_named_and_leaves_no_deadline(key, value, problem):
    cordon = Cordon.on(cordoned(PLAIN, DRAIN | {key: value}))

    assert cordon.deadline is None
    assert key in cordon.problem
    assert problem in cordon.problem


def test_a_deadline_may_be_in_any_zone_and_a_reason_stays_one_line():
    edited = {names.DRAIN_DEADLINE: "2030-01-31T19:00:00+01:00", names.CORDON_REASON: "a\n\x1b[2J"}

    cordon = Cordon.on(cordoned(PLAIN, edited))

    assert (cordon.when, cordon.reason) == ("2030-01-31 18:00:00 UTC", r"a\n\x1b[2J")
