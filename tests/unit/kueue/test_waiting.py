import pytest

from dispatcher.kueue.waiting import could_ever_fit

POD_SET = "couldn't assign flavors to pod set main: "
FULL = "insufficient unused quota for cpu in flavor {}, 1 more needed"
SMALL = "insufficient quota for memory in flavor {}, request (9) > maximum capacity (4)"


@pytest.mark.parametrize(
    ("refusal", "expected"),
    [
        (POD_SET + FULL.format("a"), True),
        (POD_SET + SMALL.format("a"), False),
        (POD_SET + f"{SMALL.format('a')}, {FULL.format('b')}", True),
        (POD_SET + f"{SMALL.format('a')}, {FULL.format('a')}", False),
        (f"{POD_SET}{FULL.format('a')}; {POD_SET}{SMALL.format('b')}", False),
        (POD_SET + "resource gpu unavailable in ClusterQueue", False),
        (POD_SET + f"flavor a doesn't match node affinity, {FULL.format('b')}", True),
        (POD_SET + 'flavor a doesn\'t match node affinity, topology "t" allows only 1', None),
        ("workload namespace doesn't match ClusterQueue selector", False),
        ("ClusterQueue main is inactive", None),
    ],
)
def test_a_refusal_is_for_good_only_if_no_flavor_of_some_pod_set_is_merely_full(refusal, expected):
    assert could_ever_fit(refusal) is expected
