from types import SimpleNamespace

import pytest

from dispatcher import BadJob
from dispatcher.jobs.sizing import size_of
from dispatcher.kueue import names

TEMPLATE = {"spec": {"containers": [{"name": "a"}]}}
PLACED = {"spec": {"priorityClassName": "high"}}


def size(pod_sets, annotation="pods=2,cpu=500m"):
    adapter = SimpleNamespace(pod_sets=lambda job: pod_sets)
    return size_of(adapter, {"metadata": {"annotations": {names.SIZE: annotation}}})


@pytest.mark.parametrize(("given", "kept"), [([], {}), ([{"template": PLACED}], PLACED["spec"])])
def test_the_annotation_gives_what_the_adapter_leaves_open(given, kept):
    containers = [{"name": "main", "resources": {"requests": {"cpu": "500m"}}}]

    assert size(given).pod_sets == [
        {"name": "main", "count": 2, "template": {"spec": kept | {"containers": containers}}}
    ]


def test_the_annotation_does_not_replace_a_size_that_the_adapter_gives():
    assert size([{"template": TEMPLATE}]).pod_sets == [
        {"name": "main", "count": 1, "template": TEMPLATE}
    ]


@pytest.mark.parametrize(
    "given",
    [
        [{"count": 3, "template": PLACED}],
        [{"template": PLACED}, {"name": "b", "template": TEMPLATE}],
    ],
)
def test_any_other_pod_set_needs_containers(given):
    with pytest.raises(BadJob, match=r"must have spec\.containers"):
        size(given)


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        (None, "does not state its size"),
        ("pods=0", "pods must be 1 or more"),
        ("cpus=1", "'cpus' is not a resource"),
        ("cpu=1,cpu=2", "names cpu twice"),
        ("cpu=-1", "cpu is negative"),
    ],
)
def test_a_bad_annotation_is_explained(annotation, cause):
    with pytest.raises(BadJob, match=cause):
        size([], annotation)


def test_the_digest_follows_the_pod_sets_but_not_their_order():
    a, b = ({"name": name, "template": TEMPLATE} for name in "ab")

    assert size([a, b]).digest == size([b, a]).digest != size([a, b | {"count": 2}]).digest
