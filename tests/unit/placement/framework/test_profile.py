import pytest

from dispatcher.placement import (
    BadProfile,
    CycleState,
    Plugin,
    PluginError,
    PluginRegistry,
    build_handles,
)
from dispatcher.settings.placement import PlacementSettings
from tests.unit.placement.objects import fleet, handles, job, order, rank


class Fixed(Plugin):
    def __init__(self, points=10, name="Fixed"):
        self.points, self.name = points, name

    def score(self, state, job, cluster):
        return self.points


def listed(*names, **weights):
    return [{"name": n} for n in names] + [{"name": n, "weight": w} for n, w in weights.items()]


def scores(*extra, **profile):
    ranking = rank(fleet(a=None), *extra, **profile)
    return list(ranking.scores_of(ranking.candidates[0]).items())


LEAST = ("LeastAllocated", 0)


@pytest.mark.parametrize(
    ("plugins", "expected"),
    [
        ({}, [LEAST, ("Fixed", 10)]),
        ({"multiPoint": {"disabled": listed("Fixed")}}, [LEAST]),
        ({"score": {"disabled": listed("LeastAllocated")}}, [("Fixed", 10)]),
        ({"multiPoint": {"disabled": listed("*")}}, []),
        ({"multipoint": {"disabled": listed("*"), "enabled": listed(Fixed=2)}}, [("Fixed", 20)]),
        ({"multiPoint": {"enabled": listed(Fixed=2)}}, [LEAST, ("Fixed", 20)]),
        (
            {"multiPoint": {"enabled": listed(Fixed=2)}, "score": {"enabled": listed(Fixed=5)}},
            [("Fixed", 50), LEAST],
        ),
        (
            {"score": {"enabled": listed("ConfigOrder")}},
            [LEAST, ("Fixed", 10), ("ConfigOrder", 100)],
        ),
        ({"score": {"disabled": listed("ImageLocality")}}, [LEAST, ("Fixed", 10)]),
        ({"queueSort": {"enabled": listed("PrioritySort")}}, [LEAST, ("Fixed", 10)]),
    ],
)
def test_a_profile_sets_plugins_their_order_and_their_weights(plugins, expected):
    assert scores(Fixed(), plugins=plugins) == expected


def test_an_installed_plugin_is_off_until_enabled_and_gets_its_args():
    registry = PluginRegistry(available={"Mine": Fixed})
    assert scores(registry=registry) == [LEAST]
    assert scores(
        registry=registry,
        plugins={"multiPoint": {"enabled": listed("Mine")}},
        pluginConfig=[{"name": "Mine", "args": {"points": 7, "failurePolicy": "Ignore"}}],
    ) == [LEAST, ("Mine", 7)]


@pytest.mark.parametrize("name", ["SmallestQuota", "PodsFit", "Backlog"])
def test_an_installed_plugin_with_a_built_in_name_is_refused_and_not_passed_over(name):
    with pytest.raises(BadProfile, match=f"plugin {name}: .* rename its entry point"):
        PluginRegistry(available={name: Fixed}).make(name, {})


def test_a_factory_makes_each_enabled_plugin_once():
    asked = []

    def factory(name, args):
        asked.append(name)
        return Fixed(args["guest"], name)

    assert scores(
        registry=PluginRegistry(factories=[factory]),
        plugins={"multiPoint": {"enabled": listed("x", "y")}, "score": {"enabled": listed(y=2)}},
        pluginConfig=[{"name": name, "args": {"guest": n}} for n, name in enumerate("xyz", 1)],
    ) == [("y", 4), LEAST, ("x", 1)]
    assert asked == ["x", "y"]


def configured(name, **args):
    return {"pluginConfig": [{"name": name, "args": args}]}


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ({"plugins": {"score": {"enabled": listed("MostAlocated")}}}, "you mean MostAllocated?"),
        ({"plugins": {"score": {"disabled": listed("backlog")}}}, "you mean Backlog?"),
        (configured("QuotaFitt"), "you mean QuotaFit?"),
        ({"plugins": {"multiPoint": {"enabled": listed("zzz")}}}, "needs a guestURL"),
        ({"plugins": {"filter": {"enabled": listed("Backlog")}}}, "does not extend filter"),
        ({"plugins": {"bind": {"enabled": listed("Backlog")}}}, "does not extend bind"),
        (configured("Backlog", failurePolicy="Maybe"), "must be Fail or Ignore"),
        (configured("Backlog", depth=1), "plugin Backlog: .* takes no arguments"),
        (configured("Fixed", points=1), "plugin Fixed: takes no args"),
    ],
)
def test_a_bad_profile_is_refused_with_the_remedy(profile, message):
    with pytest.raises(BadProfile, match=f"^profile default-scheduler: .*{message}"):
        handles(Fixed(), **profile)


def test_a_factorys_refusal_names_the_plugin():
    def factory(name, args):
        raise PluginError("x.wasm is no module")

    with pytest.raises(BadProfile, match=r"plugin x: x\.wasm is no module$"):
        handles(
            registry=PluginRegistry(factories=[factory]),
            plugins={"multiPoint": {"enabled": listed("x")}},
            **configured("x", guest=1),
        )


def test_what_is_no_plugin_is_refused():
    class Misspelt(Plugin):
        def scores(self, state, job, cluster): ...

    with pytest.raises(BadProfile, match="Misspelt extends nothing"):
        handles(Misspelt())
    with pytest.raises(BadProfile, match="not an instance"):
        handles(Fixed)


def test_an_async_hook_is_refused_since_it_would_never_run():
    class Notify(Plugin):
        async def post_bind(self, state, job, cluster): ...

    with pytest.raises(BadProfile, match="Notify: post_bind is never awaited"):
        handles(Notify())


def test_no_configuration_means_the_default():
    (handle,) = build_handles(PlacementSettings())
    assert order(handle.rank(CycleState(fleet(a=None)), job())) == ["a"]
