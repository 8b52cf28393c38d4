"""One policy, in each language and ABI, and as it ships in the package."""

import random
import re

import pytest

from dispatcher.placement import ClusterFacts, PluginError
from tests.sdk.policies import Cost
from tests.support import guests
from tests.support.placing import fleet, rank, verdicts

MODULES = {
    "rust": lambda: guests.example("rust", "cost"),
    "go": lambda: guests.example("go", "cost"),
    "shipped": lambda: guests.SHIPPED_COST,
    "kube-scheduler": lambda: guests.own("rust", "per-node-cost"),
}


@pytest.fixture(params=["python", *MODULES])
def cost(request, load):
    if request.param == "python":
        return lambda **config: Cost(config)
    return lambda **config: load(MODULES[request.param](), guestConfig=config)


def priced(**prices):
    return fleet(**{name: {"price": price} for name, price in prices.items()})


def test_scores_are_in_proportion_to_the_cheapest(cost):
    clusters = priced(a="4", b="1.0", c="2", d="1.001")
    assert verdicts(cost(), clusters) == {"a": 25, "b": 100, "c": 50, "d": 99}


@pytest.mark.parametrize("price", ["", "cheap", "-1", "NaN", "inf"])
def test_an_invalid_price_comes_last(cost, price):
    assert verdicts(cost(), priced(a=price, b="900")) == {"a": 0, "b": 100}


def test_a_fleet_without_prices_is_not_scored(cost):
    assert verdicts(cost(), fleet(a={}, b={})) == {"a": None, "b": None}


def test_a_maximum_refuses_higher_and_missing_prices(cost):
    assert verdicts(cost(maxPrice=2), priced(a="2", b="2.01", c="")) == {
        "a": 100,
        "b": "costs more than maxPrice",
        "c": "has no price in label price",
    }


def test_configuration_alone_changes_the_winner(cost):
    clusters = fleet(a={"price": "1", "spot": "0.9"}, b={"price": "2", "spot": "0.3"})
    plugins = cost(), cost(label="spot")
    assert [rank(each, clusters).candidates[0].name for each in plugins] == ["a", "b"]


def test_it_agrees_with_python_while_the_fleet_changes(cost):
    dice = random.Random(1)
    plugin, reference, clusters = cost(maxPrice=7), Cost({"maxPrice": 7}), fleet()
    for _ in range(200):
        name = f"c{dice.randrange(20)}"
        labels = {"price": f"{dice.uniform(0, 10):.2f}"}
        clusters.worker(name).set_facts(ClusterFacts(labels=labels, reachable=dice.random() < 0.8))
        assert verdicts(plugin, clusters) == verdicts(reference, clusters)


@pytest.mark.parametrize("build", ["rust", "go", "shipped"])
@pytest.mark.parametrize("config", ["{", "[]", '{"maxPrice": -1}', '{"label": 1}', '{"lable": ""}'])
def test_a_bad_configuration_is_refused_at_start(load, build, config):
    with pytest.raises(PluginError, match=r"at start it refused its guestConfig: \w"):
        load(MODULES[build](), guestConfig=config)


@pytest.mark.parametrize("build", ["rust", "shipped"])
@pytest.mark.parametrize("key", ["label", "maxPrice", "lable"])
def test_the_refusal_of_a_configuration_names_the_key(load, build, key):
    with pytest.raises(PluginError, match=f"refused its guestConfig: {key}: "):
        load(MODULES[build](), guestConfig={key: []})


def test_the_shipped_module_is_small_and_holds_no_path_of_the_machine_that_built_it():
    code = guests.SHIPPED_COST.read_bytes()
    sources = re.findall(rb"[\w./-]+\.rs", code)
    assert len(code) < 192 * 1024
    assert b"sdk/rust/src/guest.rs" in sources
    assert not [each for each in sources if each.startswith(b"/") and not each.startswith(b"/rust")]
