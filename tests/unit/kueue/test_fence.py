"""Reading a Namespace's fence, and which labels are inside it."""

import pytest

from dispatcher.kueue import names
from dispatcher.kueue.fence import Fence

KEY = names.CLUSTER_SELECTOR
BY_JOIN = {"app.kubernetes.io/managed-by": "dispatcher-join"}


def fence_on(**metadata):
    return Fence.on({"metadata": {"name": "team", **metadata}})


@pytest.mark.parametrize(
    ("selector", "labels", "cause"),
    [
        ("region=eu", {"region": "eu"}, None),
        ("region=eu", {"region": "us"}, '"region=eu"'),
        ("region=eu", {}, '"region=eu"'),
        ("region!=us", {"region": "eu"}, None),
        ("region!=us", {"gpu": "h100"}, "it has no label region"),
        ("gpu,region notin (us,cn)", {"gpu": "h100"}, "it has no label region"),
        ("!cloud", {"site": "oslo"}, None),
        ("!cloud", BY_JOIN, "it has no labels yet"),
        ("!cloud", None, "it has no MultiKueueCluster"),
    ],
)
def test_no_worker_is_inside_for_want_of_a_label(selector, labels, cause):
    why = fence_on(annotations={KEY: selector}).why_outside(labels)

    assert why.endswith(cause) if cause else why is None


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"annotations": {KEY: " "}}, "is empty"),
        ({"annotations": {KEY: "region=eu,"}}, "is malformed"),
        ({"annotations": {KEY: "region: eu\n"}}, "is malformed"),
        ({"annotations": {KEY: "a," * 3000 + "a"}}, "may have at most 4096"),
        ({"annotations": {f"{names.PREFIX}/cluster-selecter": "a"}}, f"did you mean {KEY}?"),
        ({"annotations": {KEY.upper(): "a"}}, f"did you mean {KEY}?"),
        ({"annotations": {"multicluster-dispatcher.io/cluster-selector": "a"}}, f"mean {KEY}?"),
        ({"annotations": {names.CLUSTERS: "oslo"}}, "annotations of the job"),
        ({"annotations": {names.CLUSTER: "oslo"}}, "unknown annotation"),
        ({"labels": {KEY: "eu"}}, f"use the annotation {KEY}"),
        ({"labels": {f"{names.PREFIX}/clusterSelector": "eu"}}, f"use the annotation {KEY}"),
    ],
)
def test_what_may_have_been_meant_as_a_fence_lets_nothing_out(metadata, cause):
    fence = fence_on(**metadata)

    assert cause in fence.problem
    assert fence.problem in fence.why_outside({"region": "eu", "a": ""})


@pytest.mark.parametrize(
    "metadata",
    [
        {"annotations": {names.PROPAGATE: "true", "example.com/cluster-selector": "a"}},
        {"labels": {f"{names.PREFIX}/enabled": "true", names.PROPAGATE: "true"}},
        {
            "labels": {names.SENT_BY: "multikueue"},
            "annotations": {names.CLUSTER: "a", names.MANAGER_UID: "b", names.SENT_LABELS: "c"},
        },
    ],
)
def test_other_keys_are_no_fence(metadata):
    assert fence_on(**metadata) is None
