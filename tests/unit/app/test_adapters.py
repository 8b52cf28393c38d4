"""Where adapters come from, and `dispatcher adapters` without a cluster."""

import json
import sys

import pytest
import yaml
from typer.testing import CliRunner

import dispatcher
from dispatcher import ConfigurationError, Dispatcher
from dispatcher.app.adapters import find_adapters
from dispatcher.app.options import Options
from dispatcher.cli.main import app
from dispatcher_adapters import BatchJob
from tests.support.workflows import Flow
from tests.unit.settings.headers import KUEUE, OURS

RUN = {"name": "Run.v1.a.example"}
OVEN = {
    "name": "Bake.v1.oven.example",
    "plural": "bakes",
    "heldBy": "AbsentOperator",
    "suspend": "spec.suspend",
    "variables": {"name": "'rye'", "count": "1"},
    "podSets": "[{'name': variables.name, 'count': variables.count}]",
    "succeededWhen": {"condition": "Baked"},
}


def sources_of(*options):
    return {found.adapter.name: found.source for found in find_adapters(Options.of(options))}


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text):
        (tmp_path / "config.yaml").write_text(text)
        return "config.yaml"

    return write


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(entry_point, group="dispatcher.adapters"):
        (info := tmp_path / "odd-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: odd\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[{group}]\n{entry_point}\n")
        monkeypatch.syspath_prepend(tmp_path)

    return install


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setattr("dispatcher.cli.flags.configure_logging", lambda *_: None)
    return lambda *arguments: CliRunner().invoke(app, ["adapters", *arguments])


def test_custom_adapters_add_in_whatever_order():
    options = dispatcher.with_custom_adapters(RUN), dispatcher.with_adapters(BatchJob())
    expected = {"batch/job": "with_adapters", "Run.v1.a.example": "with_custom_adapters"}

    assert sources_of(*options) == sources_of(*reversed(options)) == expected


def test_a_deployment_needs_only_the_pod_adapter():
    assert [*sources_of(dispatcher.with_enabled_adapters("deployment", "pod"))] == ["pod"]
    assert [*sources_of(dispatcher.with_enabled_adapters("deployment"))] == ["pod"]


@pytest.mark.parametrize("mode", ["Mirror", "Nominate"])
def test_stocks_external_frameworks_are_custom_adapters(write, mode):
    file = write(KUEUE + "multiKueue:\n  externalFrameworks: [{name: Run.v1.a.example}]")

    sources = sources_of(dispatcher.with_mode(mode), dispatcher.with_config(file))

    assert sources["Run.v1.a.example"] == "config.yaml:4"


def test_a_built_in_kind_may_be_declared_only_if_it_is_not_enabled(write):
    file = dispatcher.with_config(write(OURS + "adapters: {custom: [{name: RayJob.v1.ray.io}]}"))

    with pytest.raises(ConfigurationError, match=r"config.yaml:3.* leave ray.io/rayjob out of"):
        Dispatcher(file)
    assert "RayJob.v1.ray.io" in sources_of(file, dispatcher.with_enabled_adapters("batch/job"))


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("absent:Adapter", "cannot load adapter odd .*No module named 'absent'"),
        ("builtins:dict", "is not a JobAdapter"),
        ("dispatcher_adapters:BatchJob", "must have its entry point's name"),
    ],
)
def test_a_broken_package_stops_the_start_unless_it_is_left_out(install, target, cause):
    install(f"odd = {target}")

    with pytest.raises(ConfigurationError, match=cause):
        Dispatcher()
    assert [*sources_of(dispatcher.with_enabled_adapters("batch/job"))] == ["batch/job"]


def test_two_packages_may_not_share_an_enabled_name(install):
    install("batch/job = dispatcher_adapters:BatchJob")

    with pytest.raises(ConfigurationError, match="odd and multicluster-dispatcher both have"):
        sources_of()
    assert [*sources_of(dispatcher.with_enabled_adapters("pod"))] == ["pod"]


def test_a_given_adapter_must_say_which_kind_it_is_for():
    adapter = type("Vague", (BatchJob,), {"resource": "jobs"})()

    with pytest.raises(ConfigurationError, match=r"Vague must have .* a Resource as `resource`"):
        sources_of(dispatcher.with_adapters(adapter))


def test_the_command_lists_kinds_and_sources_without_a_kubeconfig(command, write):
    file = write(OURS + "adapters:\n  enabled: [batch/job]\n  custom: [{name: Run.v1.a.example}]")

    table, as_json = command("--config", file), command("--config", file, "-o", "json")

    assert table.stdout.splitlines() == [
        "NAME              KIND  SOURCE",
        "batch/job         Job   multicluster-dispatcher",
        "Run.v1.a.example  Run   config.yaml:5",
    ]
    assert "With --kubeconfig" in table.stderr
    assert json.loads(as_json.stdout)["adapters"][1] == {
        **RUN,
        "apiVersion": "a.example/v1",
        "kind": "Run",
        "source": "config.yaml:5",
    }


def test_the_command_refuses_a_named_kubeconfig_that_is_not_there(command):
    result = command("--kubeconfig", "typo.yaml")

    assert result.exit_code == 1
    assert "typo.yaml" in result.stderr


def test_helm_values_need_no_cluster_unless_a_plural_is_unknown(command, write):
    known = command("-o", "helm-values", "--config", write(OURS + "adapters: {enabled: [pod]}"))
    file = write(OURS + "adapters: {custom: [{name: Run.v1.a.example}]}")
    unknown = command("-o", "helm-values", "--config", file)

    assert [kind["resource"] for kind in yaml.safe_load(known.stdout)["kinds"]] == ["pods"]
    assert (unknown.exit_code, unknown.stdout) == (1, "")
    assert "Run.v1.a.example: only a cluster that serves the kind knows" in unknown.stderr


@pytest.fixture
def ships_oven(install, tmp_path, monkeypatch):
    (package := tmp_path / "ovens").mkdir()
    (package / "__init__.py").touch()
    (package / "oven.yaml").write_text(yaml.safe_dump(OVEN))
    install("ovens = ovens", group="dispatcher.declarative_adapters")
    yield
    sys.modules.pop("ovens", None)


@pytest.mark.usefixtures("ships_oven")
def test_one_line_adds_a_shipped_adapter_to_the_built_in_ones(write):
    file = write(OURS + "adapters: {custom: [{use: oven}]}")

    assert OVEN["name"] not in sources_of()
    assert sources_of(dispatcher.with_config(file)) == sources_of() | {
        OVEN["name"]: "config.yaml:3"
    }


@pytest.mark.usefixtures("ships_oven")
def test_an_entry_replaces_the_keys_of_a_shipped_adapter_and_merges_its_variables():
    entry = {"use": "oven", "held_by": "ManagedBy", "suspend": None, "variables": {"count": "5"}}
    adapter = find_adapters(Options.of([dispatcher.with_custom_adapters(entry)]))[-1].adapter

    assert (adapter.held_by, adapter.suspend) == (dispatcher.ManagedBy(), None)
    assert adapter.resource.plural == "bakes"
    assert adapter.pod_sets({}) == [{"name": "rye", "count": 5}]


@pytest.mark.usefixtures("ships_oven")
def test_a_shipped_adapter_among_the_enabled_ones_is_pointed_to_its_place():
    with pytest.raises(ConfigurationError, match=r"add \{use: oven\} to adapters.custom"):
        sources_of(dispatcher.with_enabled_adapters("oven"))


def test_a_kind_that_the_dispatcher_queues_needs_mirror_mode():
    for option in dispatcher.with_custom_adapters(OVEN), dispatcher.with_adapters(Flow()):
        with pytest.raises(ConfigurationError, match="needs mode Mirror"):
            sources_of(option, dispatcher.with_mode("Nominate"))


def test_each_custom_adapter_has_its_own_line(write):
    entries = "adapters:\n  custom:\n  - name: A.v1.a.example\n  - name: B.v1.a.example"

    sources = sources_of(dispatcher.with_config(write(OURS + entries)))

    assert [sources[f"{kind}.v1.a.example"] for kind in "AB"] == ["config.yaml:5", "config.yaml:6"]
