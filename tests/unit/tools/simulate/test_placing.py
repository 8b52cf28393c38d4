"""What becomes of jobs that arrive one after another."""

import pytest

from dispatcher import Plugin, Status, with_mode, with_plugins
from dispatcher.kueue import api, names
from dispatcher.settings.errors import ConfigurationError
from dispatcher.tools.simulate.results import SimulatedOutcome
from tests.unit.tools.simulate.files import (
    chosen,
    cluster,
    configuration,
    fleet,
    job,
    kueue_object,
    tiered,
)

BIG_AND_SMALL = fleet(cluster("big", 4), cluster("small", 2))


def outcomes(results):
    return [result.placement.outcome for result in results]


def verdicts(result):
    return {each["name"]: each["verdict"] for each in result.placement.as_json()["clusters"]}


@pytest.mark.parametrize("strategy", ["BestFit", "AllAtOnce", "Incremental"])
def test_each_job_uses_up_quota_until_the_fleet_is_exactly_full(simulate, strategy):
    jobs = [job(f"j{n}", cpu="2") for n in range(4)]

    results = simulate(jobs, BIG_AND_SMALL, config=configuration(strategy=strategy))

    assert chosen(results) == ["big", "small", "big", None]
    assert outcomes(results) == [*[SimulatedOutcome.PLACED] * 3, SimulatedOutcome.WAITING]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"small": "Chosen", "big": "Eligible"}),
        ({"strategy": "AllAtOnce"}, {"small": "Chosen", "big": "Nominated"}),
        ({"strategy": "Incremental", "stepSize": 1}, {"small": "Eligible", "big": "Chosen"}),
    ],
)
def test_the_strategy_decides_who_is_nominated(simulate, settings, expected):
    [result] = simulate(job(), BIG_AND_SMALL, config=configuration(**settings))
    assert verdicts(result) == expected


def test_only_the_first_waiting_job_has_a_nominee_and_the_others_are_queued(simulate):
    results = simulate([job(namespace=name, cpu="4") for name in ("runs", "z", "a")])

    assert outcomes(results)[1:] == [SimulatedOutcome.WAITING] * 2
    assert [verdicts(each)["only"] for each in results] == ["Chosen", "Nominated", "Eligible"]
    assert results[2].placement.reason == "queued for room on only (no room for cpu)"


def test_a_job_waits_behind_a_reservation_unless_it_can_backfill(simulate):
    running, brief = job("running", cpu="2"), job("brief")
    running["spec"]["activeDeadlineSeconds"], brief["spec"]["activeDeadlineSeconds"] = 3600, 60
    urgent = job("urgent", cpu="4", labels={f"{api.GROUP}/priority-class": "high"})
    high = kueue_object("WorkloadPriorityClass", "high", value=100)

    results = simulate([running, urgent, job("endless"), brief, high])

    _, holder, behind, _ = (each.as_json()["placement"] for each in results)
    assert chosen(results) == ["only", None, None, "only"]
    assert (holder["reservedOn"], behind["reservedOn"]) == ("only", None)
    assert "room is reserved for it on only (cpu 4" in holder["reason"]
    assert behind["outcome"] == "Waiting"
    assert behind["reason"].endswith("; free room is reserved for default/urgent")


@pytest.mark.parametrize("home", [{"used": {"cpu": 4}}, {"reachable": False}])
def test_a_job_that_waits_for_a_tier_is_told_for_how_long(simulate, home):
    on = fleet(cluster("h", labels={"site": "home"}, **home), cluster("c"))

    [result] = simulate(job(), on, config=tiered("10m"))

    assert result.placement.outcome is SimulatedOutcome.WAITING
    assert result.placement.reason.endswith("c may take it in 10m")


def test_a_job_that_can_never_fit_takes_nothing_from_the_next(simulate):
    results = simulate([job("huge", cpu="5"), job("fits", cpu="4")], BIG_AND_SMALL)

    assert outcomes(results) == [SimulatedOutcome.UNPLACEABLE, SimulatedOutcome.PLACED]
    assert verdicts(results[0]) == {"small": "Refused", "big": "Refused"}


def test_jobs_are_spread_over_clusters_of_unknown_room_once_known_room_is_gone(simulate):
    on = fleet({"name": "x"}, {"name": "y"}, cluster("known", 1))

    results = simulate([job("a"), job("b"), job("c")], on)

    assert chosen(results) == ["known", "x", "y"]
    assert outcomes(results) == [
        SimulatedOutcome.PLACED,
        SimulatedOutcome.UNCONFIRMED,
        SimulatedOutcome.UNCONFIRMED,
    ]


def test_a_group_stays_together_even_once_its_cluster_is_full(simulate):
    jobs = [job(name, annotations={names.GROUP: "g"}) for name in "abc"]

    results = simulate(jobs, BIG_AND_SMALL)

    assert chosen(results) == ["small", "small", None]
    assert verdicts(results[2]) == {"small": "Nominated", "big": "Refused"}


@pytest.mark.parametrize("point", ["reserve", "permit", "pre_bind"])
def test_a_late_refusal_moves_the_job_on_and_leaves_the_quota_free(simulate, point):
    def refuse(self, state, job, cluster):
        return Status.unschedulable("no") if (job.name, cluster.name) == ("a", "small") else None

    plugin = type("Picky", (Plugin,), {point: refuse})()

    results = simulate([job("a"), job("b", cpu="2")], BIG_AND_SMALL, with_plugins(plugin))

    assert chosen(results) == ["big", "small"]
    assert results[0].placement.clusters[-1].reason == "Picky: no"


def test_pre_bind_does_not_run_in_nominate_mode(simulate):
    class Never(Plugin):
        def pre_bind(self, state, job, cluster):
            return Status.unschedulable("no")

    assert chosen(simulate(job(), None, with_plugins(Never()))) == [None]
    assert chosen(simulate(job(), None, with_plugins(Never()), with_mode("Nominate"))) == ["only"]


class Pairs(Plugin):
    def permit(self, state, job, cluster):
        for other in state.waiting:
            other.allow(self.name)
            return None
        return Status.wait("needs a partner", 60)


def test_a_job_that_permit_holds_is_placed_when_a_later_one_lets_it_go(simulate):
    on = fleet(cluster("x", 1), cluster("y", 1), cluster("z", 1))

    results = simulate([job("a"), job("b"), job("c")], on, with_plugins(Pairs()))

    assert chosen(results) == ["x", "y", None]
    assert results[2].placement.reason == "Pairs: needs a partner"


def test_a_plugin_that_fails_is_named_under_either_policy(simulate):
    class Broken(Plugin):
        def score(self, state, job, cluster):
            raise RuntimeError("oops")

    lenient = {"pluginConfig": [{"name": "Broken", "args": {"failurePolicy": "Ignore"}}]}

    [failed] = simulate(job(), None, with_plugins(Broken()))
    [ignored] = simulate(
        job(), None, with_plugins(Broken()), config=configuration(profiles=[lenient])
    )

    assert failed.placement.outcome is SimulatedOutcome.UNPLACEABLE
    assert "Broken failed" in failed.placement.reason
    assert ignored.placement.cluster == "only"
    assert "oops" in ignored.placement.ignored["Broken"]


def test_a_profile_is_chosen_by_name(simulate):
    packing = {"enabled": [{"name": "MostAllocated"}], "disabled": [{"name": "LeastAllocated"}]}
    config = configuration(
        profiles=[
            {"schedulerName": "spread"},
            {"schedulerName": "pack", "plugins": {"multiPoint": packing}},
        ]
    )

    on = fleet(cluster("idle"), cluster("busy", used={"cpu": 2}))

    assert chosen(simulate(job(), on, config=config)) == ["idle"]
    assert chosen(simulate(job(), on, config=config, profile="pack")) == ["busy"]
    with pytest.raises(ConfigurationError, match=r"did you mean pack\?"):
        simulate(job(), BIG_AND_SMALL, config=config, profile="pakc")
