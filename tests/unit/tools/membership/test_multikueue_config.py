import pytest

from dispatcher import ConfigurationError
from dispatcher.kueue import api, names
from dispatcher.sandbox.manifests import admission_check, cluster_queue
from dispatcher.settings.configuration import Configuration
from dispatcher.tools.membership.changes import MADE_BY_JOIN, Side
from dispatcher.tools.membership.multikueue_config import (
    DEFAULT_CHECK,
    MAX_CLUSTERS,
    MultiKueueConfigs,
)


def config(name, *clusters, **metadata):
    metadata = {"name": name, "resourceVersion": "1", **metadata}
    return {"metadata": metadata, "spec": {"clusters": list(clusters)}}


def manager_with(*configs, controller=api.MULTIKUEUE, **settings):
    """Each config has a check of its name, and with its labels."""
    by_name = {each["metadata"]["name"]: each for each in configs}
    checks = {
        name: admission_check(name, controller, name) | {"metadata": each["metadata"]}
        for name, each in by_name.items()
    }
    return MultiKueueConfigs(Side("manager", None), Configuration(**settings), checks, by_name)


def test_the_default_check_leads_to_the_worker_already_or_is_our_only_one():
    assert manager_with().default_check("oslo") == DEFAULT_CHECK
    assert (
        manager_with(config("a", "ohio"), controller="b.example/c").default_check("oslo")
        == DEFAULT_CHECK
    )
    assert manager_with(config("a", "ohio")).default_check("oslo") == "a"
    assert manager_with(config("a", "ohio"), config("b", "oslo")).default_check("oslo") == "b"
    with pytest.raises(ConfigurationError, match=r"a, b\. Choose one with --check"):
        manager_with(config("a", "ohio"), config("b", "ohio")).default_check("oslo")


def test_another_controllers_check_is_refused():
    with pytest.raises(ConfigurationError, match=r"belongs to b\.example/c"):
        manager_with(config("a", "ohio"), controller="b.example/c").adding("oslo", {}, "a")


def test_past_kueues_limit_only_a_selector_adds_a_worker_and_only_if_we_mirror():
    selector = {names.CLUSTER_SELECTOR: "region=eu"}
    full = config("a", *map(str, range(MAX_CLUSTERS)), annotations=selector)

    assert str(manager_with(full).adding("oslo", {"region": "eu"}, "a")).endswith("a unchanged]")
    for refusing, region in (manager_with(full), "us"), (manager_with(full, mode="Nominate"), "eu"):
        with pytest.raises(ConfigurationError, match="Kueue's limit"):
            refusing.adding("oslo", {"region": region}, "a")


def test_the_last_worker_takes_along_only_what_join_made_and_nothing_uses():
    configs = config("theirs", "oslo"), config("used", "oslo", labels=MADE_BY_JOIN)
    notes = []

    changes = manager_with(*configs).removing(
        "oslo", [cluster_queue("q", {}, ["used"])], notes.append
    )

    assert list(map(repr, changes)) == ["manager: MultiKueueConfig used deleted"]
    assert notes == [
        "MultiKueueConfig theirs still lists oslo: Kueue allows no empty list",
        "AdmissionCheck used stays, as ClusterQueue q uses it",
    ]
