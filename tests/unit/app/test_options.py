import subprocess
import sys
from datetime import timedelta
from functools import reduce

import pytest

import dispatcher
import dispatcher_adapters
from dispatcher import ConfigurationError, Dispatcher, Plugin, Resource
from dispatcher.app.adapters import build_registry
from dispatcher.app.options import Options
from dispatcher.settings.configuration import API_VERSION, KIND, Configuration
from dispatcher_adapters import BatchJob


class RenderJob(BatchJob):
    name = "acme.example/renderjob"
    resource = Resource("acme.example", "v1", "RenderJob", "renderjobs")


def adapters_of(*options):
    return list(build_registry(Options.of(options)))


@pytest.mark.parametrize("name", dispatcher_adapters.__all__)
def test_each_built_in_is_found_through_an_entry_point_with_its_name(name):
    built_in = getattr(dispatcher_adapters, name)

    assert built_in in map(type, adapters_of())
    assert [*map(type, adapters_of(dispatcher.with_enabled_adapters(built_in.name)))] == [built_in]


def test_the_first_with_adapters_replaces_and_a_later_one_adds_or_updates():
    first, second, job = RenderJob(), RenderJob(), BatchJob()

    assert adapters_of(dispatcher.with_adapters(first)) == [first]
    assert adapters_of(dispatcher.with_adapters(first), dispatcher.with_adapters(job, second)) == [
        second,
        job,
    ]


def test_a_misspelt_adapter_is_refused_with_the_nearest_name():
    with pytest.raises(
        ConfigurationError, match=r"no adapter 'batch/jobs'.*did you mean batch/job\?"
    ):
        Dispatcher(dispatcher.with_enabled_adapters("batch/jobs"))


def test_kueues_frameworks_without_an_adapter_are_passed_over(tmp_path):
    file = tmp_path / "kueue.yaml"
    file.write_text(
        "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n"
        "integrations: {frameworks: [batch/job, sparkoperator.k8s.io/sparkapplication]}\n"
    )

    assert [adapter.name for adapter in adapters_of(dispatcher.with_config(file))] == ["batch/job"]


def test_options_and_files_apply_in_order(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text(f"apiVersion: {API_VERSION}\nkind: {KIND}\norigin: file\nnamespace: file\n")

    options = (
        dispatcher.with_origin("early"),
        dispatcher.with_config(file),
        dispatcher.with_namespace("late"),
    )
    configuration = Options.of(options).configuration

    assert (configuration.origin, configuration.namespace) == ("file", "late")


def test_each_setting_has_an_option():
    command = {"apiVersion": "client.authentication.k8s.io/v1", "command": "login"}
    options = [
        dispatcher.with_access_providers({"name": "p", "execConfig": command}),
        dispatcher.with_controller_name("acme.example/dispatcher"),
        dispatcher.with_dependencies(config_maps="Always"),
        dispatcher.with_descheduler(max_moves=1),
        dispatcher.with_remote_pods(),
        dispatcher.with_enabled_adapters("batch/job"),
        dispatcher.with_estimator(service_namespace="acme"),
        dispatcher.with_gc_interval("90s"),
        dispatcher.with_health_probe_address("0"),
        dispatcher.with_kubeconfig_dir("/kubeconfigs"),
        dispatcher.with_leader_election(lease_duration=30),
        dispatcher.with_metrics_address("0"),
        dispatcher.with_mode("Nominate"),
        dispatcher.with_namespace("acme"),
        dispatcher.with_namespace_selector({"matchLabels": {"a": "b"}}),
        dispatcher.with_orchestrated_preemption(False),
        dispatcher.with_origin("acme"),
        dispatcher.with_placement(spill_after="1s"),
        dispatcher.with_quota_automation(),
        dispatcher.with_retain_finished("1h"),
        dispatcher.with_webhook(":9443", "/certs"),
        dispatcher.with_worker_lost_timeout(timedelta(minutes=1)),
    ]

    configured = reduce(lambda so_far, option: option(so_far), options, Options()).configuration

    unchanged = {name for name, value in Configuration() if getattr(configured, name) == value}
    assert not unchanged


@pytest.mark.parametrize(
    ("make_option", "cause"),
    [
        (lambda: dispatcher.with_adapters(BatchJob), "instances of JobAdapter"),
        (lambda: dispatcher.with_plugins(Plugin), "instances of Plugin"),
        (lambda: dispatcher.with_controller_name("plain"), "controllerName: must be a domain"),
        (lambda: dispatcher.with_placement(spil_after="1s"), "did you mean spillAfter"),
        (lambda: dispatcher.with_estimator(cert_file="c"), "certFile needs estimator.keyFile"),
        (lambda: dispatcher.with_estimator(key_file="k"), "keyFile needs estimator.certFile"),
        (lambda: dispatcher.with_estimator(cert_file="c", key_file="k"), "is not encrypted"),
        (lambda: dispatcher.with_remote_pods(bind_address="0"), "bindAddress cannot be 0"),
        (lambda: dispatcher.with_remote_pods(advertise_address="0.0.0.0"), "one IP address"),
        (lambda: dispatcher.with_remote_pods(advertise_address="10.0.0.7:1"), "without a port"),
    ],
)
def test_a_bad_option_names_its_cause(make_option, cause):
    with pytest.raises(ConfigurationError, match=cause):
        Dispatcher(make_option())


def test_the_descheduler_is_refused_in_nominate_mode():
    with pytest.raises(ConfigurationError, match=r"descheduler\.enabled needs mode Mirror"):
        Dispatcher(dispatcher.with_descheduler(), dispatcher.with_mode("Nominate"))


def test_remote_pods_are_refused_in_nominate_mode():
    with pytest.raises(ConfigurationError, match=r"remotePods\.enabled needs mode Mirror"):
        Dispatcher(dispatcher.with_remote_pods(), dispatcher.with_mode("Nominate"))


@pytest.mark.parametrize(
    ("settings", "address"),
    [
        ({}, None),
        ({"bind_address": "[::]:1"}, None),
        ({"bind_address": "localhost:1"}, None),
        ({"bind_address": "10.0.0.1:1"}, "10.0.0.1"),
        ({"bind_address": "10.0.0.1:1", "advertise_address": "fd00::7"}, "fd00::7"),
    ],
)
def test_virtual_nodes_get_only_an_address_that_can_be_connected_to(settings, address):
    options = Options.of([dispatcher.with_remote_pods(**settings)])

    assert options.configuration.remote_pods.node_address == address


def test_help_loads_no_heavy_library():
    script = "import sys, dispatcher.cli.main; print(*sys.modules)"

    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )

    heavy = {"aiohttp", "google.protobuf", "grpc", "kubernetes_asyncio", "rattler", "wasmtime"}
    assert heavy.isdisjoint(loaded.stdout.split())
