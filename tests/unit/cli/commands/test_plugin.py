"""`plugin push`, and `plugin test` with files. tests/sdk has the rest, with compilers."""

import re
from pathlib import Path

import pytest

from tests.support import guests
from tests.support.registry import local_registry

SAMPLES = guests.ROOT / "config/samples/simulate"
FLEET, JOBS = f"--fleet={SAMPLES / 'fleet.yaml'}", f"--job-file={SAMPLES / 'jobs.yaml'}"
WORKLOAD = """
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata: {name: %s}
spec:
  priority: %d
  podSets: [{template: {spec: {containers: [{name: a, resources: {requests: {cpu: 12}}}]}}}]
---"""


@pytest.fixture
def plugin(command, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setattr("dispatcher.cli.commands.plugin.configure_logging", lambda **_: None)
    return lambda *arguments: command("plugin", *map(str, arguments))


def test_push_prints_a_guest_url_that_has_the_same_plugin(plugin, tmp_path):
    with local_registry(tmp_path / "registry") as registry:
        url = plugin("push", guests.SHIPPED_COST, f"{registry.address}/cost:v1").stdout.strip()
        pulled = plugin("inspect", url, "--plain-http")

    assert re.fullmatch(rf"{registry.url('cost:v1')}@sha256:\w{{64}}", url)
    assert pulled.stdout == plugin("inspect", "builtin://cost").stdout != ""


@pytest.mark.parametrize(
    ("module", "name", "problem"),
    [
        (guests.from_wat("(module)"), "a", "it is not a placement plugin"),
        ("builtin://cost", "A", "the target must be oci://REGISTRY/NAME:TAG"),
        ("builtin://cost", f"a@sha256:{'0' * 64}", "the target must have a tag, and no digest"),
    ],
    ids=range(3),
)
def test_a_mistake_pushes_nothing(plugin, tmp_path, module, name, problem):
    with local_registry(tmp_path / "registry") as registry:
        result = plugin("push", module, registry.url(name))

    assert (result.exit_code, result.stdout) == (1, "")
    assert problem in result.stderr
    assert not list(tmp_path.rglob("blobs"))


def test_each_job_of_a_file_is_judged_on_the_fleet_of_a_file(plugin):
    tables = plugin("test", "builtin://cost", FLEET, JOBS, '--guest-config={"maxPrice": 2}').stdout
    etl, _, train = (each.splitlines() for each in tables.split("\n\n"))

    assert etl[:3] == ["default/etl:", "CLUSTER  SCORE  VERDICT", "on-prem    100  chosen"]
    assert train[0] == "default/train:"
    assert "on-prem      -  refused: QuotaFit: no quota for nvidia.com/gpu" in train
    assert "chosen" not in "".join(train)


def test_either_file_can_be_given_alone(plugin):
    assert "on-prem    100  chosen" in plugin("test", "builtin://cost", FLEET).stdout
    assert plugin("test", "builtin://cost", JOBS).stdout.count("ohio       100  chosen") == 3


def test_a_cluster_without_room_says_so(plugin):
    Path("jobs.yaml").write_text(WORKLOAD % ("large", 0))
    table = plugin("test", "builtin://cost", FLEET, "--job-file=jobs.yaml").stdout

    assert re.search(r"cloud +33  chosen\non-prem +100  passed, but has no room: .*cpu", table)


def test_priority_goes_before_a_plugins_order(plugin):
    Path("jobs.yaml").write_text(WORKLOAD % ("a-low", 0) + WORKLOAD % ("b-high", 9))
    table = plugin("test", guests.example("rust", "deadline"), "--job-file=jobs.yaml").stdout

    assert [line.split()[1] for line in table.splitlines()[1:]] == ["b-high", "a-low"]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ([JOBS, "--job=a"], "either --job or --job-file"),
        ([FLEET, "--cluster=a"], "either --cluster or --fleet"),
        (["--fleet=odd.yaml"], "odd.yaml:1: kind: a fleet has apiVersion"),
        (["--job-file=odd.yaml"], "odd.yaml:1: no adapter is enabled for Odd"),
        (["--job=a:multicluster-dispatcher.dev/clustres=a"], "job a: "),
    ],
    ids=range(5),
)
def test_a_mistake_in_what_to_try_is_explained(plugin, arguments, problem):
    metadata = "{name: a, labels: {kueue.x-k8s.io/queue-name: a}}"
    Path("odd.yaml").write_text(f"{{apiVersion: a/v1, kind: Odd, metadata: {metadata}}}")
    result = plugin("test", "builtin://cost", *arguments)

    assert (bool(result.exit_code), result.stdout) == (True, "")
    assert problem in result.stderr
