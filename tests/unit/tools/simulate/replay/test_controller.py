import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import accumulate

import pytest

from dispatcher import Plugin, Status
from dispatcher.placement.queue.reservations import Headroom
from tests.unit.tools.simulate.files import cluster
from tests.unit.tools.simulate.replay.traces import (
    ALL_AT_ONCE,
    about,
    clusters,
    job,
    random_jobs,
    starts,
)

DAY = 24 * 3600


@pytest.mark.parametrize("grow_only", [False, True], ids=["Dispatch", "Nominate"])
def test_every_job_starts_and_no_worker_runs_more_than_its_quota(run, any_strategy, grow_only):
    quotas = {"a": 4, "b": 6, "c": 2, "d": 4}
    workers = [cluster(name, cpu, quotaHidden=name == "d") for name, cpu in quotas.items()]
    jobs = random_jobs(1, 80, within=600)

    result = run(jobs, *workers, placement=any_strategy, grow_only=grow_only)

    assert [each.job for each in result.started] == jobs
    assert min(each.wait_seconds for each in result.started) > 0
    for name, cpu in quotas.items():
        changes = Counter()
        for each in (each for each in result.started if each.cluster == name):
            changes[each.start_seconds] += each.job.requests["cpu"]
            changes[each.end_seconds] -= each.job.requests["cpu"]
        assert max(accumulate(changes[time] for time in sorted(changes))) == 1000 * cpu


def test_to_skip_the_jobs_that_seem_too_large_changes_no_decision(run, monkeypatch):
    jobs = [
        replace(each, requests={"cpu": each.requests["cpu"] - 7 * n})
        for n, each in enumerate(random_jobs(2, 100, within=1500))
    ]
    arguments, placement = (jobs, cluster("a", 6), cluster("b")), {"reserveAfter": "2m"}
    skipping = run(*arguments, placement=placement)

    monkeypatch.setattr(Headroom, "allows", lambda *_: True)

    assert starts(run(*arguments, placement=placement)) == starts(skipping)


def test_another_process_gets_the_same_result():
    program = """
from benchmarks.quality.replays import figures_of
from benchmarks.quality.traces import seeded_trace
for strategy in "BestFit", "AllAtOnce":
    figures = figures_of(seeded_trace("heavy", 1, 150).with_limits(), {"strategy": strategy})
    print(figures["weighted"], figures["requests"])
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )

    assert first == second


def test_the_trace_may_be_in_any_order_and_on_any_clock(run):
    unix = 1_700_000_000

    result = run([job("late", 4, at=unix + 50), job("early", 4, at=unix)], cluster("a"))

    assert starts(result) == about(unix + 101, unix)


def test_an_empty_trace_has_no_results(run):
    assert run([], cluster("a")).jobs == ()


def test_a_job_is_ended_at_its_limit(run, any_strategy):
    jobs = [job("cut", 4, runs=1000, limit_seconds=60), job("next", 4, at=1)]

    assert starts(run(jobs, cluster("a"), placement=any_strategy)) == about(0, 61)


def test_plugins_see_a_jobs_limit_and_age_and_nothing_of_how_long_it_runs(run):
    seen = []

    class Spy(Plugin):
        def filter(self, state, job, cluster):
            seen.append(job)

    traced = job("a", at=90, namespace="team", priority=3, limit_seconds=500)
    for seconds in 10, 400:
        run([job("first"), replace(traced, run_seconds=seconds)], cluster("a"), plugin=Spy())

    first, short, _, long = seen
    assert short == long
    assert (short.namespace, short.priority, short.time_limit) == ("team", 3, 500)
    assert short.created_at - first.created_at == 90


@pytest.mark.parametrize(
    ("strategy", "mirrors"), [("BestFit", 1), ("AllAtOnce", 5), ("Incremental", 3)]
)
def test_with_room_a_job_costs_its_mirrors_its_copy_and_the_losers_removal(run, strategy, mirrors):
    result = run([job("a")], *map(cluster, "abcde"), placement={"strategy": strategy})

    assert result.worker_requests == mirrors + 1 + (mirrors - 1)


def test_any_worker_with_room_may_win_the_race_whatever_its_score(run):
    jobs = [job(f"j{n}", at=10 * n, runs=1) for n in range(200)]

    result = run(jobs, cluster("small", 2), cluster("large", 64), placement=ALL_AT_ONCE)

    assert 80 < clusters(result).count("small") < 120


def test_a_losing_mirror_keeps_another_job_waiting(run):
    jobs, workers = [job("a", 4), job("b", 4, at=0.06)], [cluster("a"), cluster("b")]

    assert starts(run(jobs, *workers, placement=ALL_AT_ONCE))[1] > 1
    assert starts(run(jobs, *workers))[1] < 0.5


def test_the_named_profile_places_every_job(run):
    class NotA(Plugin):
        def filter(self, state, job, cluster):
            return Status.unresolvable("no") if cluster.name == "a" else None

    lenient = {"schedulerName": "lenient", "plugins": {"filter": {"disabled": [{"name": "NotA"}]}}}
    keywords = {"plugin": NotA(), "placement": {"profiles": [{"schedulerName": "strict"}, lenient]}}

    assert run([job("a")], cluster("a"), profile="lenient", **keywords).started
    assert run([job("a")], cluster("a"), **keywords).unstarted


def test_a_wasm_plugin_takes_part(run):
    workers = [cluster(name, labels={"price": price}) for name, price in ("a9", "b1", "c5")]
    profile = {
        "plugins": {"multiPoint": {"enabled": [{"name": "Cost", "weight": 10}]}},
        "pluginConfig": [{"name": "Cost", "args": {"guestURL": "builtin://cost"}}],
    }

    assert clusters(run([job("a")], *workers, placement={"profiles": [profile]})) == ["b"]


@pytest.mark.parametrize("after", [600, 7 * DAY])
def test_a_later_tier_is_used_on_time_even_after_days(run, any_strategy, after):
    tiers = [{"selector": "site=home"}, {"selector": "site=cloud", "after": f"{after}s"}]
    profile = any_strategy | {
        "plugins": {"multiPoint": {"enabled": [{"name": "Tiers"}]}},
        "pluginConfig": [{"name": "Tiers", "args": {"tiers": tiers}}],
    }
    home = cluster("home", labels={"site": "home"}, used={"cpu": 2})
    cloud = cluster("cloud", labels={"site": "cloud"})

    result = run([job("a", 4)], home, cloud, placement={"profiles": [profile]})

    assert (clusters(result), starts(result)) == (["cloud"], about(after))


def test_permit_holds_a_job_until_its_partner_comes(run, any_strategy):
    class Pairs(Plugin):
        def permit(self, state, job, cluster):
            if partner := next(iter(state.waiting), None):
                return partner.allow(self.name)
            return Status.wait("for a partner", 600)

    result = run([job("a"), job("b", at=50)], cluster("a"), plugin=Pairs(), placement=any_strategy)

    assert starts(result) == about(50, 50)


def test_a_job_that_pre_bind_refuses_goes_elsewhere(run, any_strategy):
    class NotA(Plugin):
        def pre_bind(self, state, job, cluster):
            return Status.unschedulable("no") if cluster.name == "a" else None

    jobs = [job(f"j{n}", at=200 * n) for n in range(4)]

    result = run(jobs, cluster("a"), cluster("b"), plugin=NotA(), placement=any_strategy)

    assert clusters(result) == ["b"] * 4


def test_a_job_that_no_quota_could_hold_is_reported_and_delays_no_other(run, any_strategy):
    workers = [cluster("a", 2), cluster("b"), cluster("down", 64, reachable=False)]
    progress = []

    huge, small = run(
        [job("huge", 8), job("small")],
        *workers,
        placement=any_strategy,
        on_progress=progress.append,
    ).jobs

    assert huge.reason == (
        "No worker could ever admit it: too little cpu quota: the job needs 8, and the most is 4 "
        "(a, b), unreachable (down)."
    )
    assert small.wait_seconds < 0.5
    assert progress == [1, 2]


@pytest.mark.parametrize(
    ("taint", "words"),
    [("gpu:NoSchedule", "gpu"), ("multicluster-dispatcher.dev/cordoned:NoSchedule", "cordoned")],
)
@pytest.mark.parametrize(
    "other",
    [cluster("b", 2), cluster("b", 2, quotaHidden=True), cluster("b", used={"cpu": 2})],
    ids=["small", "hidden", "used"],
)
def test_a_job_that_only_a_closed_worker_could_hold_is_reported(
    run, any_strategy, taint, words, other
):
    jobs = [job("large", 4), job("small", at=10)]

    large, small = run(jobs, cluster("a", taints=[taint]), other, placement=any_strategy).jobs

    assert words in large.reason
    assert small.cluster == "b"


def fail(*_):
    raise RuntimeError("not today")


@pytest.mark.parametrize(
    ("point", "answer"),
    [
        ("filter", lambda *_: Status.unschedulable("not today")),
        ("filter", lambda *_: Status.unschedulable("not today", retry_after=0.001)),
        ("filter", lambda *_: Status.unresolvable("not today")),
        ("filter", fail),
        ("reserve", lambda *_: Status.unschedulable("not today")),
        ("permit", lambda *_: Status.wait("not today", 30)),
        ("pre_bind", lambda *_: Status.unschedulable("not today")),
    ],
    ids=["not now", "ask again", "never", "fails", "reserve", "permit", "pre-bind"],
)
def test_the_replay_ends_although_a_plugin_never_lets_a_job_go(run, point, answer):
    plugin = type("Stubborn", (Plugin,), {point: answer})()

    [result] = run([job("a")], cluster("a"), plugin=plugin).unstarted

    assert "not today" in result.reason


def test_a_plugin_may_refuse_a_job_for_days_while_another_runs(run):
    class OneAtATime(Plugin):
        def filter(self, state, job, cluster):
            is_busy = cluster.queue.totals["cpu"].used
            return Status.unschedulable("busy") if is_busy else None

    result = run([job("a", runs=3 * DAY), job("b", at=5)], cluster("a"), plugin=OneAtATime())

    assert 3 * DAY < starts(result)[1] < 3 * DAY + 302


def test_a_plugin_whose_failures_are_ignored_is_noted(run):
    plugin = type("Broken", (Plugin,), {"score": fail})()
    profile = {"pluginConfig": [{"name": "Broken", "args": {"failurePolicy": "Ignore"}}]}

    result = run([job("a")], cluster("a"), plugin=plugin, placement={"profiles": [profile]})

    assert result.started
    assert result.notes == ("Plugin Broken failed and was left out: RuntimeError: not today",)
