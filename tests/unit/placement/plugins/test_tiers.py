"""Which tiers are open to a job, and when."""

import pytest

from dispatcher.kueue import names
from dispatcher.placement import BadProfile, ClusterFacts, CycleState, Plugin, Prospect, Status
from tests.unit.placement.driver import FULL, REFUSED, ROOMY, TOO_LARGE, Driver
from tests.unit.placement.objects import (
    add_worker,
    cluster_queue,
    fleet,
    handles,
    job,
    order,
    reasons,
)

TIERS = [
    {"selector": "site=home"},
    {"selector": "site in (cloud,home)", "after": "10m"},
    {"selector": "site=dear", "after": "1h"},
]
CORDON = {names.TAINTS: f"{names.CORDONED}:NoSchedule"}
HOME = {"site": "home"}


def profile(**args):
    return {
        "plugins": {"multiPoint": {"enabled": [{"name": "Tiers"}]}},
        "pluginConfig": [{"name": "Tiers", "args": args}],
    }


def ranked(home=FULL, *extra, waited=0, of=None, tiers=TIERS, excluded=None, **facts):
    snapshot = fleet()
    add_worker(snapshot, "home", *([home] if home else []), labels=HOME, **facts)
    for site in "dear", "cloud", "unknown":
        add_worker(snapshot, site, cluster_queue(cpu=64), labels={"site": site})
    [handle] = handles(*extra, **profile(tiers=tiers))
    return handle.rank(CycleState(snapshot, waited=waited), of or job(), excluded=excluded)


def driving(home):
    driver = Driver({"home": home, "cloud": ROOMY}, **profile(tiers=TIERS))
    for site in driver.clusters:
        driver.scheduler.set_cluster(site, ClusterFacts(labels={"site": site}))
    return driver


@pytest.mark.parametrize(
    ("waited", "expected"),
    [(599, ["home"]), (600, ["home", "cloud"]), (3600, ["home", "cloud", "dear"])],
)
def test_tiers_open_in_turn_and_the_earliest_with_room_is_best_however_loaded(waited, expected):
    assert order(ranked(cluster_queue(cpu=4, used=3, pending=9), waited=waited)) == expected


def test_a_closed_tier_says_when_it_opens_and_a_worker_in_no_tier_gets_nothing():
    ranking = ranked(waited=100)

    assert reasons(ranking) == {
        "cloud": "Tiers: its tier opens once the job has waited 10m",
        "dear": "Tiers: its tier opens once the job has waited 1h",
        "unknown": "Tiers: is in no tier",
    }
    assert [ranking.refusals[each].retry_after for each in ("cloud", "dear")] == [500, 3500]


def test_a_last_tier_without_a_selector_takes_the_other_workers():
    ranking = ranked(waited=60, tiers=[TIERS[0], {"after": "1m"}])

    assert set(order(ranking)) == {"home", "cloud", "dear", "unknown"}


class RefusesHome(Plugin):
    def __init__(self, status):
        self.status = status

    def filter(self, state, job, cluster):
        return self.status if cluster.name == "home" else None


NOT_HOME = job(annotations={names.CLUSTER_SELECTOR: "site!=home"})
NEVER = {
    "too small": lambda: ranked(of=job(cpu=5)),
    "not selected": lambda: ranked(of=NOT_HOME),
    "tainted": lambda: ranked(annotations={names.TAINTS: "gpu:NoSchedule"}),
    "without the kind": lambda: ranked(kinds=frozenset()),
    "without the queue": lambda: ranked(cluster_queue(name="another")),
    "closed to the namespace": lambda: ranked(excluded={"home": "closed"}),
    "refused by a plugin": lambda: ranked(FULL, RefusesHome(Status.unresolvable("no"))),
    "unreachable and not selected": lambda: ranked(of=NOT_HOME, reachable=False),
    "cordoned and too small": lambda: ranked(of=job(cpu=5), annotations=CORDON),
}
NOT_NOW = {
    "full": ranked,
    "of hidden quota": lambda: ranked(None, of=job(cpu=5)),
    "unreachable": lambda: ranked(reachable=False),
    "cordoned": lambda: ranked(annotations=CORDON),
    "stopped": lambda: ranked(cluster_queue(stopPolicy="Hold")),
    "put off by a plugin": lambda: ranked(FULL, RefusesHome(Status.unschedulable("later"))),
}


@pytest.mark.parametrize("home", NEVER)
def test_the_next_tier_alone_opens_at_once_if_the_first_could_never_hold_the_job(home):
    assert order(NEVER[home]()) == ["cloud"]


@pytest.mark.parametrize("home", NOT_NOW)
def test_the_job_waits_for_a_first_tier_that_may_yet_take_it(home):
    assert "cloud" not in order(NOT_NOW[home]())


@pytest.mark.parametrize("reachable", [True, False])
def test_a_job_keeps_its_quota_and_goes_to_the_next_tier_on_the_second(reachable):
    driver = driving(FULL)
    driver.set_cluster("home", labels=HOME, reachable=reachable)
    driver.submit()
    driver.report(REFUSED)

    driver.wait(599.9)
    assert "cloud" not in driver.nominations()
    assert driver.prospect() is Prospect.SOMEWHERE
    assert "its tier opens once the job has waited 10m" in driver.message()

    driver.wait(0.11)
    assert "cloud" in driver.nominations()


def test_hidden_quota_is_waited_for_only_until_its_kueue_calls_it_too_small():
    driver = driving(None)
    assert driver.submit() == ("home",)

    assert "cloud" in driver.report(TOO_LARGE)


def test_a_job_that_was_moved_from_the_first_tier_does_not_wait_for_it():
    assert driving(ROOMY).submit(moved_from=("home",)) == ("cloud",)


def test_a_later_tier_counts_as_an_alternative_before_it_opens():
    driver = driving(FULL)
    driver.set_cluster("home", labels=HOME, reachable=False)
    driver.submit()

    assert driver.scheduler.could_fit(driver.requests["job"], ())


@pytest.mark.parametrize(
    ("args", "error"),
    [
        ({}, "args.tiers: is required"),
        ({"tiers": []}, "args.tiers: needs at least one tier"),
        ({"tiers": "site=home"}, "args.tiers: must be a list"),
        ({"tier": TIERS}, "args.tier: unknown key; did you mean tiers?"),
        (
            {"tiers": [{"selectr": "a"}]},
            "args.tiers[0].selectr: unknown key; did you mean selector",
        ),
        ({"tiers": [{"selector": "a==="}]}, "args.tiers[0].selector: 'a===' is not a req"),
        ({"tiers": [{"selector": HOME}]}, "args.tiers[0].selector: must be text"),
        ({"tiers": [TIERS[0], {"after": 10}]}, "args.tiers[1].after: must be a duration"),
        ({"tiers": [TIERS[0], {"after": "-1m"}]}, "args.tiers[1].after: must be a duration"),
        ({"tiers": TIERS[1:]}, "the first tier is always open"),
        ({"tiers": [{}, TIERS[1]]}, "only the last tier may lack a selector"),
        ({"tiers": [*TIERS, {"selector": "a"}]}, "at least that of the tier before"),
    ],
)
def test_bad_args_are_named(args, error):
    with pytest.raises(BadProfile) as caught:
        handles(**profile(**args))

    assert "plugin Tiers: " in str(caught.value)
    assert error in str(caught.value)
