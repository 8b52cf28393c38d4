"""Which workers are closed to a namespace, and who hears when that changes."""

import pytest

from dispatcher.fleet.fences import FencedOut
from dispatcher.fleet.identity import Identity
from dispatcher.kube.errors import Unreachable
from dispatcher.kueue import names
from tests.support.fences import FencedFleet

ALL = ("oslo", "ohio", "joining")


def fleet_with(selector):
    return FencedFleet(selector, oslo="eu", ohio="us")


def test_a_worker_that_is_only_listed_is_outside_a_negative_fence_until_it_is_labelled():
    fleet = fleet_with("region!=us")
    assert list(fleet.fences.closed("team", ALL)) == ["ohio", "joining"]

    fleet.label("joining", None)
    assert list(fleet.fences.closed("team", ALL)) == ["ohio", "joining"]

    fleet.label("joining", "eu")
    assert list(fleet.fences.closed("team", ALL)) == ["ohio"]


def test_a_namespace_is_closed_until_it_has_been_seen():
    fleet, heard = fleet_with(None), []
    fleet.fences.became_known.connect(lambda: heard.append(fleet.fences.closed("new", ALL)))
    with pytest.raises(FencedOut, match="Namespace new has not been seen"):
        fleet.fences.require_open("new", "oslo")

    fleet.fence(None, "new")

    assert heard == [{}]


@pytest.mark.parametrize(
    ("selector", "broken", "is_closed"),
    [(None, "namespaces", True), ("region", "clusters", True), (None, "clusters", False)],
)
def test_a_broken_watch_closes_all_workers_and_puts_none_outside(selector, broken, is_closed):
    fleet = fleet_with(selector)

    getattr(fleet, broken).error = Unreachable("no answer")

    assert ("oslo" in fleet.fences.closed("team", ALL)) == is_closed
    assert not fleet.fences.outside("team", ["oslo"])


@pytest.mark.parametrize("shown_by", ["secret", names.WORKER_UID, names.WORKER_IDENTITY, "answer"])
def test_a_cluster_that_is_outside_under_one_name_is_outside_under_all(shown_by):
    fleet = fleet_with("region=eu")
    values = {names.WORKER_UID: "u", names.WORKER_IDENTITY: "cluster:u,server:host"}
    same = {"annotations": {shown_by: values[shown_by]}} if shown_by in values else {}
    for name, region in ("ohio", "us"), ("alias", "eu"):
        fleet.label(name, region, secret="ohio" if shown_by == "secret" else None, **same)
        if shown_by == "answer":
            fleet.fences.note_identity(name, Identity(objects=("queue", name)))

    [cause] = fleet.fences.outside("team", ["oslo", "alias"]).values()
    assert cause.endswith("it is the same cluster as ohio")

    fleet.label("ohio", "us", deletionTimestamp="2026-01-01T00:00:00Z", **same)
    assert not fleet.fences.outside("team", ["oslo", "alias"])


def test_only_the_namespaces_whose_workers_change_are_announced():
    fleet, heard = fleet_with("region=eu"), []
    fleet.fence("region=us", "other")
    for namespace in "team", "other":
        fleet.fences.outside(namespace, ALL)
    fleet.fences.changed.connect(heard.append)

    fleet.fence("region=eu")
    fleet.fence(None, "open")
    fleet.label("oslo", "eu", annotations={"note": "new"})
    assert heard == []

    fleet.label("oslo", "cn")
    fleet.fence(None, "other")
    assert heard == ["team", "other"]


def test_a_fence_that_leaves_a_queue_no_worker_names_itself_and_the_remedy():
    fences = fleet_with("region=eu").fences

    assert fences.problem("team", ALL) is None
    assert fences.problem("team", ()) is None  # the check reports that
    problem = fences.problem("team", ["ohio", "joining"])
    assert 'Namespace team, "region=eu", matches no worker' in problem
    assert "joining is outside" in problem
    assert names.CLUSTER_SELECTOR in problem
