"""Under AllAtOnce every job has a mirror, so the model of the worker's Kueue decides alone."""

import pytest

from dispatcher.placement import Cluster
from dispatcher.tools.simulate.replay import TraceJob
from tests.unit.tools.simulate.files import cluster, kueue_object
from tests.unit.tools.simulate.replay.traces import ALL_AT_ONCE, about, clusters, job, starts


def cluster_queue(name, flavors, **spec):
    quotas = [
        {"name": flavor, "resources": [{"name": "cpu", "nominalQuota": cpu}]}
        for flavor, cpu in flavors.items()
    ]
    groups = [{"coveredResources": ["cpu"], "flavors": quotas}]
    return kueue_object("ClusterQueue", name, spec={"resourceGroups": groups, **spec})


def local_queue(name):
    return kueue_object("LocalQueue", name, spec={"clusterQueue": name})


def test_freed_room_goes_by_priority_and_then_age_a_second_later(run):
    jobs = [job("first", 4), job("old", 4, at=1), job("new", 4, at=2)]
    jobs.append(job("urgent", 4, at=3, priority=1))

    assert starts(run(jobs, cluster("a"), placement=ALL_AT_ONCE)) == pytest.approx(
        [0, 202, 303, 101], abs=0.8
    )


def test_a_job_that_fits_passes_an_older_one_that_does_not(run):
    jobs = [job("long", 2), job("short", 2, runs=10), job("large", 4, at=1)]
    jobs.append(job("small", 2, at=2, runs=10))

    assert starts(run(jobs, cluster("a"), placement=ALL_AT_ONCE)) == about(0, 0, 101, 11)


def test_a_job_must_fit_in_one_flavor_that_it_tolerates(run, any_strategy):
    taint = {"key": "spot", "effect": "NoSchedule"}
    objects = [
        cluster_queue("main", {"spot": 100, "one": 3, "two": 3}),
        kueue_object("ResourceFlavor", "spot", spec={"nodeTaints": [taint]}),
    ]
    jobs = [job(name, 2, at=10 * n) for n, name in enumerate("abc")]

    result = run(jobs, {"name": "a", "objects": objects}, placement=any_strategy)

    assert starts(result) == about(0, 10, 101)


def test_what_one_queue_borrows_the_lender_gets_back_when_the_job_ends(run, any_strategy):
    objects = [cluster_queue(name, {"default": 2}, cohortName="all") for name in ("x", "y")]
    objects += [local_queue("x"), local_queue("y")]
    jobs = [job("borrower", 4, queue="x"), job("lender", 2, at=10, queue="y")]

    result = run(jobs, {"name": "a", "objects": objects}, placement=any_strategy)

    assert starts(result) == about(0, 101)


def test_a_worker_without_the_jobs_queue_does_not_admit_it(run, any_strategy):
    objects = [cluster_queue("x", {"default": 2}), local_queue("x")]
    hidden = {"name": "a", "objects": objects, "quotaHidden": True}
    jobs = [job("known", queue="x"), job("other", 4, at=200), job("small", at=210)]

    result = run(jobs, hidden, cluster("b"), placement=any_strategy)

    assert clusters(result)[1:] == ["b", "b"]


def test_what_the_file_says_is_used_stays_used(run, any_strategy):
    jobs = [job("one", 2), job("two", 2, at=1), job("three", 3, at=2)]

    one, two, three = run(jobs, cluster("a", used={"cpu": 2}), placement=any_strategy).jobs

    assert [one.start_seconds, two.start_seconds] == about(0, 101)
    assert "no room for cpu beside what the fleet's file says is used (a)" in three.reason


def test_hidden_quota_limits_jobs_and_is_not_shown_to_the_scheduler(run, any_strategy):
    jobs = [job("one", 4), job("two", 4, at=1)]

    result = run(jobs, cluster("a", quotaHidden=True), placement=any_strategy)

    assert starts(result) == about(0, 101)
    assert not result.notes


def test_best_fit_prefers_room_that_it_sees_to_hidden_room(run):
    assert clusters(run([job("a")], cluster("a", 64, quotaHidden=True), cluster("b"))) == ["b"]


def test_a_worker_without_quota_admits_every_job_and_a_note_says_so(run, any_strategy):
    result = run([job("a", 100), job("b", 100)], {"name": "open"}, placement=any_strategy)

    assert starts(result) == about(0, 0)
    assert result.notes[0].startswith("open has no quota in the fleet's file, so it admits every")


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"preemption": {"withinClusterQueue": "LowerPriority"}}, "a would preempt"),
        ({"queueingStrategy": "StrictFIFO"}, "a has a StrictFIFO queue"),
    ],
)
def test_what_is_not_modelled_is_noted(run, spec, words):
    objects = [cluster_queue("main", {"default": 2}, **spec)]

    [note] = run([job("a")], {"name": "a", "objects": objects}).notes

    assert note.startswith(words)


def test_the_cost_of_a_start_does_not_grow_with_the_jobs_that_wait(run, monkeypatch):
    fits, fit = [], Cluster.fit
    monkeypatch.setattr(Cluster, "fit", lambda *arguments: fits.append(1) or fit(*arguments))

    def fits_a_job(count):
        times = {"submit_seconds": 0, "run_seconds": 100}
        jobs = [TraceJob(name=f"j{n}", requests={"cpu": 1500 + n}, **times) for n in range(count)]
        fits.clear()
        assert not run(jobs, cluster("a"), placement=ALL_AT_ONCE).unstarted
        return len(fits) / count

    assert fits_a_job(400) < 1.2 * fits_a_job(50)
