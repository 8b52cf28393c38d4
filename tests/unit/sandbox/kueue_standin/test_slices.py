from itertools import permutations

import pytest

from dispatcher.kube.meta import condition_of
from dispatcher.sandbox.kueue_standin import slices
from tests.unit.sandbox.kueue_standin.test_scheduler import holder, pending

FIRST = slices.as_slice(holder("first", "1"), None)
SECOND = slices.as_slice(holder("second", "2"), FIRST)
THIRD = slices.as_slice(holder("third", "3"), SECOND)
WAITING = slices.as_slice(pending("waiting", "4"), THIRD)
BOTH_REPLACED = [("first", "WorkloadSliceReplaced"), ("second", "WorkloadSliceReplaced")]


def ends(workloads):
    return [(w["metadata"]["name"], condition_of(w, "Finished")["reason"]) for w in workloads]


def test_slices_that_the_scheduler_has_yet_to_finish_end_as_replaced_and_oldest_first():
    for found in permutations([FIRST, SECOND, THIRD, WAITING]):
        assert ends(slices.outdated_among(found)) == BOTH_REPLACED


def test_the_scheduler_finishes_the_oldest_first():
    for found in permutations([FIRST, SECOND, THIRD]):
        assert ends(slices.replaced_among(found)) == BOTH_REPLACED


@pytest.mark.parametrize("make", [holder, pending])
def test_a_slice_that_nothing_replaces_ends_as_out_of_sync(make):
    stray = slices.as_slice(make("stray", "2"), FIRST)

    assert ends(slices.outdated_among([FIRST, SECOND, stray])) == [("stray", "OutOfSync")]
