"""The settings that the doctor reads from the manager: Kueue's, and the dispatcher's own."""

from dataclasses import replace

import pytest

from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api
from dispatcher.sandbox.resources import new
from dispatcher.settings.errors import ConfigurationError
from dispatcher.tools.doctor.collect import collect_workers
from dispatcher.tools.doctor.collect_manager import settings_from
from dispatcher.tools.doctor.facts import Unread
from dispatcher.tools.doctor.reader import FactReader
from dispatcher.tools.doctor.run import identify
from tests.unit.app.test_installation import installed, manager_with
from tests.unit.tools.doctor.facts import KUEUES, facts, settings, trouble


def deployment(*arguments, config_map=KUEUES.name, image="kueue:v0.19.2"):
    container = {"args": arguments, "image": image}
    spec = {"volumes": [{"configMap": {"name": config_map}}], "containers": [container]}
    return {"spec": {"template": {"spec": spec}}}


@pytest.mark.parametrize(
    ("gates", "deployments", "is_on"),
    [
        ({}, [deployment()], True),
        ({"MultiKueue": False}, Unread("hidden"), False),
        ({"MultiKueueClusterProfile": False}, [], True),
        ({}, [deployment("--feature-gates=A=true,MultiKueue=false")], False),
        ({}, [deployment("--feature-gates", "MultiKueue=False")], False),
        ({}, [deployment("--feature-gates=MultiKueueClusterProfile=false")], True),
        ({}, [deployment("--feature-gates=MultiKueue=false", config_map="another")], True),
    ],
)
def test_kueues_gate_is_in_its_file_or_its_flags(gates, deployments, is_on):
    assert settings_from(KUEUES, {"featureGates": gates}, deployments).runs_multikueue is is_on


@pytest.mark.parametrize(
    ("gates", "kueue", "is_lost"),
    [
        ({}, deployment(), False),
        ({}, deployment("--feature-gates=MultiKueueOrchestratedPreemption=true"), True),
        ({"MultiKueueOrchestratedPreemption": True}, deployment(), True),
        ({}, deployment(image="kueue:v0.20.0"), True),
        ({}, deployment(image="kueue@sha256:0"), True),
        ({"MultiKueueOrchestratedPreemption": False}, deployment(image="kueue:v0.20.0"), False),
    ],
)
def test_it_warns_if_a_migration_would_lose_orchestrated_preemption(gates, kueue, is_lost):
    found = facts(kueue=settings_from(KUEUES, {"featureGates": gates}, [kueue]))
    turned_off = replace(found.installation, configuration=settings(orchestratedPreemption=False))

    def warns(given):
        return any("one worker at a time" in each for each in trouble(given))

    assert warns(replace(found, installation=turned_off)) is is_lost
    assert not warns(found)


def test_a_gate_that_may_be_in_hidden_flags_is_not_known():
    with pytest.raises(Unread):
        settings_from(KUEUES, {}, Unread("hidden"))


async def test_the_installation_in_kueues_namespace_is_the_default_and_others_are_named():
    manager = manager_with(installed("aaa", mode="Nominate"), installed("kueue-system"))

    usual = await identify(manager, None)
    chosen = await identify(manager, None, config_map=ObjectKey("aaa", "dispatcher"))

    assert usual.service_account == ObjectKey("kueue-system", "dispatcher")
    assert "aaa/dispatcher" in usual.source
    assert (usual.mirrors, chosen.mirrors) == (True, False)


async def test_given_settings_get_the_service_account_of_the_installation_with_their_name():
    name = "acme.example/dispatcher"
    manager = manager_with(installed("kueue-system"), installed("acme", controllerName=name))

    installation = await identify(manager, settings(controllerName=name))

    assert installation.service_account == ObjectKey("acme", "dispatcher")


async def test_an_adapter_that_only_the_image_has_is_set_aside():
    manager = manager_with(installed("x", adapters={"enabled": ["batch/job", "acme.example/a"]}))

    installation = await identify(manager, None)

    assert [each.name for each in installation.adapters] == ["batch/job"]
    assert installation.absent_adapters == ["acme.example/a"]


async def test_bad_installed_settings_are_reported_with_their_config_map():
    with pytest.raises(ConfigurationError, match=r"^ConfigMap x/dispatcher, dispatcher.yaml:3: "):
        await identify(manager_with(installed("x", mode="Neither")), None)


@pytest.mark.parametrize(
    "source",
    [
        {"clusterProfileRef": {"name": "a"}},
        {"kubeConfig": {"locationType": "Path", "location": "/absent"}},
    ],
)
async def test_settings_from_a_cluster_run_no_command_and_read_no_file(source):
    installation = await identify(manager_with(installed("x")), None)
    cluster = new(api.MULTIKUEUE_CLUSTERS, "a", spec={"clusterSource": source})
    given = facts(installation={"is_trusted": installation.is_trusted})

    workers = await collect_workers(FactReader(None, 1), given, [cluster])

    assert "only with --config" in str(workers["a"].failure)
