"""Guests built for kube-scheduler, unchanged.

Set SCHEDULER_WASM_GUESTS to a checkout of kubernetes-sigs/kube-scheduler-wasm-extension.
"""

import os
from pathlib import Path

import pytest

from dispatcher.kueue.names import PREFIX
from dispatcher.placement import ClusterFacts, PluginError
from dispatcher.wasm import WasmFactory, wasi
from tests.support.placing import NAME, fleet, job, rank, verdicts

GUESTS = os.environ.get("SCHEDULER_WASM_GUESTS", "")
CLUSTERS = ("worker1", "worker2", "worker12", "edge")
IMAGES = {"worker1": "train:v1=800Mi,side:latest=2000Mi", "worker2": "train:v1=800Mi"}

pytestmark = pytest.mark.skipif(not GUESTS, reason="SCHEDULER_WASM_GUESTS is not set")


@pytest.fixture(scope="module")
def upstream():
    factory = WasmFactory()
    return lambda folder, **args: factory(
        NAME, {"guestPath": str(Path(GUESTS, folder, "main.wasm")), **args}
    )


@pytest.fixture
def clusters():
    snapshot = fleet()
    for name in CLUSTERS:
        annotations = {f"{PREFIX}/images": IMAGES.get(name, "")}
        snapshot.worker(name).set_facts(ClusterFacts(annotations=annotations))
    return snapshot


def in_order(plugin, clusters, the_job):
    found = verdicts(plugin, clusters, the_job)
    return [found[name] for name in CLUSTERS]


def on_node(name):
    return job("job-2", spec={"nodeName": name})


@pytest.mark.parametrize(
    ("example", "cases"),
    [
        (
            "nodenumber",
            [
                (job("job-2"), [0, 10, 10, 0]),
                (job("job-1"), [10, 0, 0, 0]),
                (job("job-x"), [10] * 4),
            ],
        ),
        ("advanced", [(job("job-2"), [10] * 4), (on_node("worker2"), [0, 10, 10, 0])]),
    ],
)
def test_node_numbers_are_matched_or_reversed(upstream, clusters, example, cases):
    plain = upstream(f"examples/{example}")
    reverse = upstream(f"examples/{example}", guestConfig={"reverse": True})
    for the_job, scores in cases:
        assert in_order(plain, clusters, the_job) == scores
        assert in_order(reverse, clusters, the_job) == [10 - each for each in scores]


@pytest.mark.parametrize(
    ("images", "scores"),
    [
        (["train:v1"], [38, 38, 0, 0]),
        (["train:v1", "side"], [44, 19, 0, 0]),
        (["other:v1"], [0] * 4),
    ],
)
def test_image_locality(upstream, clusters, images, scores):
    plugin = upstream("examples/imagelocality", preFilterBeforeEachScore=True)
    the_job = job(spec={"containers": [{"name": "c", "image": each} for each in images]})
    assert in_order(plugin, clusters, the_job) == scores


def test_filter_gives_its_reasons(upstream, clusters, monkeypatch):
    monkeypatch.setattr(wasi, "ARGV", (b"t\0", b"filter\0"))
    assert in_order(upstream("guest/testdata/filter"), clusters, on_node("worker2")) == [
        "worker2 != worker1",
        None,
        "worker2 != worker12",
        "worker2 != edge",
    ]


def test_prefilter_narrows(upstream, clusters, monkeypatch):
    monkeypatch.setattr(wasi, "ARGV", (b"t\0", b"preFilter\0"))
    ranking = rank(upstream("guest/testdata/filter"), clusters, on_node("worker2"))
    assert [each.name for each in ranking.candidates] == ["worker2"]


def test_a_panic_over_the_configuration_is_quoted(upstream):
    with pytest.raises(PluginError, match=r"at start it trapped.*panic: "):
        upstream("examples/nodenumber", guestConfig="{")
