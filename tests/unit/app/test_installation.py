from types import SimpleNamespace

import yaml

from dispatcher.app.installation import SETTINGS_KEY, Releases
from dispatcher.kube.errors import Forbidden
from dispatcher.kube.resources import CLUSTER_ROLE_BINDINGS, CONFIG_MAPS, ObjectKey
from dispatcher.sandbox.resources import new
from dispatcher.settings.configuration import API_VERSION, KIND


def installed(release_namespace, /, **content):
    text = yaml.safe_dump({"apiVersion": API_VERSION, "kind": KIND, **content})
    return new(CONFIG_MAPS, "dispatcher", release_namespace, data={SETTINGS_KEY: text})


def manager_with(*config_maps, unbound=(), forbidden=()):
    """The chart's bindings name each of `config_maps`, and none of `unbound`."""
    by_key = {ObjectKey.of(each): each for each in (*config_maps, *unbound)}
    accounts = [{"kind": "ServiceAccount", **ObjectKey.of(c)._asdict()} for c in config_maps]

    async def listing(resource, scope):
        if resource in forbidden:
            raise Forbidden(403, "forbidden")
        if resource == CLUSTER_ROLE_BINDINGS:
            return SimpleNamespace(items=[{"subjects": [each]} for each in accounts])
        items = [each for key, each in by_key.items() if scope.namespace in ("", key.namespace)]
        return SimpleNamespace(items=items)

    async def get(_, key):
        return by_key[key]

    return SimpleNamespace(list=listing, get=get, find=get)


async def test_a_config_map_that_no_binding_names_counts_only_if_the_user_chooses_it():
    manager = manager_with(unbound=[installed("team", namespace="team")])
    key = ObjectKey("team", "dispatcher")

    found = (await Releases.find(manager)).settings()
    chosen = (await Releases.find(manager, key)).settings(key)

    assert (found.is_assumed, found.configuration.namespace) == (True, "kueue-system")
    assert chosen.configuration.namespace == "team"


async def test_a_user_who_cannot_check_the_bindings_believes_only_kueues_namespace():
    both = installed("kueue-system"), installed("team")

    releases = await Releases.find(manager_with(*both, forbidden=[CLUSTER_ROLE_BINDINGS]))
    blind = await Releases.find(manager_with(*both, forbidden=[CLUSTER_ROLE_BINDINGS, CONFIG_MAPS]))

    assert list(releases.config_maps) == [ObjectKey("kueue-system", "dispatcher")]
    assert "the defaults, as you may not list" in blind.settings().source
