"""What becomes of jobs that arrive one after another."""

import pytest

from dispatcher import Plugin, Status, with_mode, with_plugins
from dispatcher.kueue import names
from dispatcher.settings.errors import ConfigurationError
from dispatcher.tools.simulate.results import SimulatedOutcome
from tests.unit.tools.simulate.files import chosen, cluster, configuration, fleet, job

BIG_AND_SMALL = fleet(cluster("small", 2), cluster("big", 4))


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
        ({}, {"big": "Chosen", "small": "Eligible"}),
        ({"strategy": "AllAtOnce"}, {"big": "Chosen", "small": "Nominated"}),
        ({"strategy": "Incremental", "stepSize": 1}, {"big": "Eligible", "small": "Chosen"}),
    ],
)
def test_the_strategy_decides_who_is_nominated(simulate, settings, expected):
    [result] = simulate(job(), BIG_AND_SMALL, config=configuration(**settings))
    assert verdicts(result) == expected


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
    jobs = [job(name, cpu="2", annotations={names.GROUP: "g"}) for name in "abc"]

    results = simulate(jobs, BIG_AND_SMALL)

    assert chosen(results) == ["big", "big", None]
    assert verdicts(results[2]) == {"big": "Nominated", "small": "Refused"}


@pytest.mark.parametrize("point", ["reserve", "permit", "pre_bind"])
def test_a_late_refusal_moves_the_job_on_and_leaves_the_quota_free(simulate, point):
    def refuse(self, state, job, cluster):
        return Status.unschedulable("no") if (job.name, cluster.name) == ("a", "big") else None

    plugin = type("Picky", (Plugin,), {point: refuse})()

    results = simulate([job("a"), job("b", cpu="4")], BIG_AND_SMALL, with_plugins(plugin))

    assert chosen(results) == ["small", "big"]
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

    assert chosen(simulate(job(), BIG_AND_SMALL, config=config)) == ["big"]
    assert chosen(simulate(job(), BIG_AND_SMALL, config=config, profile="pack")) == ["small"]
    with pytest.raises(ConfigurationError, match=r"did you mean pack\?"):
        simulate(job(), BIG_AND_SMALL, config=config, profile="pakc")
