from copy import deepcopy

import pytest

from dispatcher.kube.meta import merged


@pytest.mark.parametrize(
    ("obj", "patch", "result"),
    [
        ({"a": 1}, {"a": 0, "b": False}, {"a": 0, "b": False}),
        ({"a": 1, "b": 2}, {"a": None, "c": None}, {"b": 2}),
        ({"a": {"b": 1, "c": 2}}, {"a": {"b": None, "d": 3}}, {"a": {"c": 2, "d": 3}}),
        ({"a": [{"b": 1}, 2]}, {"a": [{"c": None}]}, {"a": [{"c": None}]}),
        ({"a": [1]}, {"a": {"b": {"c": None}}}, {"a": {"b": {}}}),
        ({"a": {"b": 1}, "c": None}, {"a": {}}, {"a": {"b": 1}, "c": None}),
    ],
)
def test_a_patch_merges_maps_replaces_the_rest_and_changes_neither_argument(obj, patch, result):
    before = deepcopy((obj, patch))

    assert merged(obj, patch) == result
    assert (obj, patch) == before
