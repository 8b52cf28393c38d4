"""Every hook and every field means the same in Python, Rust and Go."""

import time
from dataclasses import replace
from statistics import median

import pytest
from structlog.testing import capture_logs

from dispatcher.kube.resources import DEVICE_CLASSES
from dispatcher.kueue import names
from dispatcher.placement import (
    ClusterFacts,
    Code,
    CycleState,
    PluginError,
    Point,
    Status,
    WaitingJobs,
)
from dispatcher.placement.framework.interface import ClusterRefusal
from dispatcher.wasm import limits, plugin
from tests.sdk.policies import Probe
from tests.support import guests
from tests.support.placing import NAME, fleet, give_quota, handle_of, job, rank, verdicts

SOFTLY, FIRMLY = {"refuse": "softly"}, {"refuse": "firmly"}
in_wasm = pytest.mark.parametrize("probe", ["rust", "go"], indirect=True)


@pytest.fixture(params=["python", "rust", "go"])
def probe(request, load):
    if request.param == "python":
        return Probe()
    return load(guests.own(request.param, "probe"), logSeverity=1)


def told_to(action):
    return job(annotations={"do": action})


def test_it_extends_every_point(probe):
    assert probe.extension_points() == set(Point)


def test_queue_sort_sees_the_turn_and_answers_in_64_bits(probe):
    keys = [-(2**63), -1, 0, 2**63 - 1]
    assert [probe.queue_sort(job(annotations={"key": str(key)})) for key in keys] == keys
    assert probe.queue_sort(job(turn=7)) == 7


@in_wasm
@pytest.mark.parametrize(
    ("annotations", "cause"), [({"key": "low"}, "^bad key$"), ({"do": "panic"}, "asked to")]
)
def test_a_failure_in_queue_sort_affects_that_job_alone(probe, annotations, cause):
    with pytest.raises(PluginError, match=cause):
        probe.queue_sort(job(annotations=annotations))
    assert probe.queue_sort(job(turn=7)) == 7


def test_each_cycle_sees_the_wait_so_far_and_may_say_when_to_ask_again(probe):
    handle, same_job = handle_of({NAME: probe}), job()
    clusters = fleet(a={"refuse": "for-a-minute"}, b=SOFTLY, c={})

    def retries(waited):
        refusals = handle.rank(CycleState(clusters, waited=waited), same_job).refusals
        return {name: each.retry_after for name, each in refusals.items()}

    assert retries(0) == {"a": 60, "b": 0}
    assert retries(58.75) == {"a": 1.25, "b": 0}
    assert retries(60) == {"b": 0}


def test_filter_reads_what_pre_filter_wrote_for_this_job(probe):
    clusters = fleet(a=SOFTLY, b={}, c=FIRMLY, d=SOFTLY)
    for name in ("first", "second"):
        soft = Status.unschedulable(f"{NAME}: not {name}")
        firm = Status.unresolvable(f"{NAME}: never")
        refusals = rank(probe, clusters, job(name)).refusals
        statuses = {cluster: Status(each.code, each.reason) for cluster, each in refusals.items()}
        assert statuses == {"a": soft, "c": firm, "d": soft}


@pytest.mark.parametrize(("only", "left"), [("c a gone", ["a", "c"]), ("", [])])
def test_pre_filter_narrows_the_clusters(probe, only, left):
    ranking = rank(probe, fleet(a={}, b={}, c={}), job(annotations={"only": only}))
    assert (ranking.failure, [each.name for each in ranking.candidates]) == ("", left)


def test_skip_leaves_out_filter_and_score(probe):
    assert verdicts(probe, fleet(a=FIRMLY), told_to("skip")) == {"a": None}


def test_post_filter_gives_one_cluster_another_chance_for_that_cycle_alone(probe):
    assert verdicts(probe, fleet(a=FIRMLY, b=SOFTLY)) == {"a": "never", "b": 100}
    assert verdicts(probe, fleet(a={}, b=SOFTLY)) == {"a": 100, "b": "not train"}


def test_scores_beyond_32_bits_are_normalized(probe):
    clusters = fleet(a={"size": str(2**40)}, b={"size": str(2**42)})
    assert verdicts(probe, clusters) == {"a": 25, "b": 100}


def test_an_error_from_score_fails_the_cycle(probe):
    assert rank(probe, fleet(a={"size": "big"})).failure == f"{NAME} failed: bad size"


def test_a_panic_is_reported_in_its_own_words_and_survived(probe):
    assert "asked to" in rank(probe, fleet(a={}), told_to("panic")).failure
    assert verdicts(probe, fleet(a={})) == {"a": 100}


def test_unreserve_undoes_reserve(probe):
    handle, clusters = handle_of({NAME: probe}), fleet(a={})
    first = CycleState(clusters)
    assert handle.reserve(first, job("first"), "a") is None
    assert handle.reserve(CycleState(clusters), job("second"), "a").reason == f"{NAME}: taken"
    handle.unreserve(first, job("first"), "a")
    assert handle.reserve(CycleState(clusters), job("second"), "a") is None


@pytest.mark.parametrize(
    ("answer", "refusal"),
    [("allow", None), ("reject", ClusterRefusal.by(NAME, Status.unschedulable("outbid")))],
)
def test_a_later_job_ends_the_wait_of_an_earlier_one(probe, answer, refusal):
    handle, clusters, waiting = handle_of({NAME: probe}), fleet(a={}), WaitingJobs()
    first = job("first")
    waits = handle.permit(CycleState(clusters, waiting), first, "a")
    assert (waits[NAME].code, waits[NAME].timeout) == (Code.WAIT, 1.5)
    waiting.hold(first, waits, now=0)

    second = job("second", annotations={answer: first.uid})
    assert handle.permit(CycleState(clusters, waiting), second, "a") == {}
    held = waiting.get(first.uid)
    assert held.refusal(now=1) == refusal
    assert bool(held.held_for) == bool(refusal)


def test_binding_hooks_see_their_own_job_after_other_cycles(probe):
    handle, clusters = handle_of({NAME: probe}), fleet(a={}, b={})
    early, late = CycleState(clusters), CycleState(clusters)
    handle.rank(early, job("early"))
    handle.rank(late, job("late"))
    handle.post_bind(late, job("late"), "a")
    assert handle.pre_bind(early, job("early"), "a").reason == f"{NAME}: early is one too many"
    assert handle.pre_bind(early, job("early"), "b") is None


@pytest.mark.parametrize(("time_limit", "milliseconds"), [(90.5, 90500), (0, 0), (None, -1)])
def test_every_field_arrives_and_the_unknown_differs_from_the_empty(
    probe, time_limit, milliseconds
):
    clusters = fleet()
    annotations = {"note": 'é"\\😀', names.TAINTS: "gpu=old:NoSchedule"}
    for name in ("seen", "hidden"):
        clusters.worker(name).set_facts(ClusterFacts(annotations=annotations))
    give_quota(clusters.worker("seen"), {"disk": "ssd"}, cpu=8, used=3)
    clusters.worker("seen").set_objects(DEVICE_CLASSES, [])
    requests = {"cpu": "1500m", "memory": "9007199254740993m"}
    containers = [{"image": "train:v1", "resources": {"requests": requests}}]
    full = job(
        spec={"containers": containers, "nodeSelector": {"disk": "ssd"}},
        kind="batch/job",
        labels={"team": "ml"},
        annotations={"do": "echo"},
        priority=-5,
        created="2026-01-02T03:04:05Z",
        time_limit=time_limit,
        device_classes=frozenset({"gpu"}),
        failed_on=("old",),
    )
    shared = (
        "uid-train team train batch/job ml batch -5 2026-01-02T03:04:05Z 1767323045000"
        f" {milliseconds} 18014398509481986 gpu old"
        ' | main 2 1500 ssd train:v1 | é"\\😀 gpu old NoSchedule'
    )
    assert verdicts(probe, clusters, full) == {
        "seen": f"{shared} 2 0 | batch spot ssd 8000 3000 5000 8000",
        "hidden": f"{shared} 0 -1",
    }


@in_wasm
def test_the_largest_annotations_fit_in_the_limits_time_after_time(probe, monkeypatch):
    """This also makes enough garbage for Go's collector to run many times."""
    bulky = job(annotations={"bulk": "x" * 256 * 1024})
    budget, seconds = limits.decision_budget(1), []
    # A stalled machine can add to any one call's time. Fuel is exact, so its limit stays.
    monkeypatch.setattr(plugin, "decision_budget", lambda _: replace(budget, seconds=10))
    for _ in range(60):
        started = time.thread_time()
        assert verdicts(probe, fleet(a={}), bulky) == {"a": 100}
        seconds.append(time.thread_time() - started)
    assert median(seconds) < budget.seconds


@in_wasm
def test_a_thousand_new_clusters_fit_in_the_limits(probe):
    clusters = fleet(**{f"c{n}": {f"label-{i}": "value" for i in range(10)} for n in range(1000)})
    for worker in clusters.workers.values():
        give_quota(worker)
    assert list(verdicts(probe, clusters).values()) == [100] * 1000


@in_wasm
def test_lines_below_the_log_severity_are_dropped(probe):
    with capture_logs() as lines:
        verdicts(probe, fleet(a={}), told_to("log"))
    assert [(each["log_level"], each["plugin"], each["text"]) for each in lines] == [
        ("warning", NAME, "loudly")
    ]


@in_wasm
def test_hoarding_memory_is_stopped_at_a_limit(probe):
    assert "(the limit is" in rank(probe, fleet(a={}), told_to("hoard")).failure


@pytest.mark.parametrize("probe", ["go"], indirect=True)
def test_go_cannot_sleep(probe):
    assert rank(probe, fleet(a={}), told_to("sleep")).failure == f"{NAME} failed: tried to sleep"
