"""The command's output, and the examples in docs/simulate.md."""

import json
import re
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from dispatcher import Plugin, Status, with_plugins
from dispatcher.cli.main import app
from dispatcher.cli.printers.simulate import as_tables
from dispatcher.kueue import names
from dispatcher.tools.simulate.simulation import find_context
from tests.unit.tools.simulate.files import chosen, cluster, fleet, job, pod_spec

ROOT = Path(__file__).parents[4]
SAMPLES = ROOT / "config/samples/simulate"
MANUAL = (ROOT / "docs/simulate.md").read_text()
SESSIONS = re.findall(r"^\$ dispatcher (simulate .*?)\n(.*?)```", MANUAL, re.DOTALL | re.MULTILINE)


def example(language, page=MANUAL):
    return re.search(f"```{language}\n(.*?)```", page, re.DOTALL)[1]


@pytest.fixture
def run(monkeypatch):
    monkeypatch.chdir(SAMPLES)
    monkeypatch.setattr("dispatcher.cli.flags.configure_logging", lambda *_: None)
    return lambda arguments: CliRunner().invoke(app, arguments)


@pytest.mark.parametrize("number", [0, 1, 2], ids=["one configuration", "two", "a trace"])
def test_the_manuals_commands_print_what_it_shows(run, number):
    arguments, shown = SESSIONS[number]

    done = run(arguments)

    assert (done.exit_code, done.stderr) == (0, "")
    assert re.fullmatch(".*".join(map(re.escape, shown.split("...\n"))), done.stdout, re.DOTALL)
    assert "\x1b" not in done.stdout


def test_json_is_as_the_manual_shows_it_and_has_both_configurations(run):
    done = run("simulate jobs.yaml --fleet fleet.yaml --compare cheapest.yaml -o json")
    jobs = json.loads(done.stdout)["jobs"]

    assert [each.pop("differs") for each in jobs] == [True, True, False]
    assert [each.pop("compared")["cluster"] for each in jobs] == ["on-prem", "cloud", "gpu"]
    del jobs[0]["placement"]["clusters"][1:]
    assert {"jobs": jobs[:1]} == json.loads(example("json"))


def test_the_manuals_fleet_has_two_free_cpus_and_a_worker_of_unknown_room(simulate):
    jobs = [job("a", cpu="2"), job("b")]

    assert chosen(simulate(jobs, example("yaml"))) == ["east", "hidden"]


def test_the_sample_fleet_borrows_from_its_cohort(simulate):
    jobs = [job("a", cpu="32"), job("b", cpu="1")]
    for each in jobs:
        del pod_spec(each)["containers"][0]["resources"]["requests"]["memory"]

    assert chosen(simulate(jobs, (SAMPLES / "cohort.yaml").read_text())) == ["west", None]


def test_the_first_job_in_the_manual_goes_to_europe(simulate):
    workers = (cluster(region, labels={"region": region}) for region in ("us", "eu", "asia"))
    manifest = example("yaml", (ROOT / "docs/jobs.md").read_text())

    assert chosen(simulate(manifest, fleet(*workers))) == ["eu"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("jobs.yaml --fleet nowhere.yaml", "cannot read nowhere.yaml"),
        ("jobs.yaml --fleet fleet.yaml --context x", "drop --kubeconfig and --context"),
        ("jobs.yaml --kubeconfig nowhere", "or a fleet with --fleet"),
    ],
)
def test_a_mistake_is_one_line(run, arguments, message):
    done = run(f"simulate {arguments}")

    [line] = done.stderr.splitlines()
    assert (done.exit_code, done.stdout) == (1, "")
    assert line.startswith("error: ")
    assert message in line


def test_a_plugins_words_stay_text(simulate):
    class Loud(Plugin):
        def filter(self, state, job, cluster):
            return Status.unresolvable("[bold]\x1b[2J\nTotal: none")

    output = as_tables(simulate(job(), None, with_plugins(Loud())))

    assert r"Loud: [bold]\x1b[2J\nTotal: none" in output


def test_lines_fit_a_terminal_and_stay_whole_in_a_pipe(simulate, monkeypatch):
    on = fleet(cluster("a-cluster-with-a-long-name"), cluster("b"))
    results = simulate(job("a" * 40, annotations={names.CLUSTERS: "b"}), on)
    monkeypatch.setenv("COLUMNS", "80")

    monkeypatch.setattr(sys.stdout, "isatty", lambda: False)
    assert "the job asks only for b" in as_tables(results)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    unstyled = re.sub("\x1b.*?m", "", as_tables(results))
    assert max(map(len, unstyled.splitlines())) <= 80


def test_the_namespace_is_that_of_the_kubeconfigs_context(write, monkeypatch):
    contexts = [
        {"name": "bare", "context": {"cluster": "c"}},
        {"name": "team", "context": {"cluster": "c", "namespace": "team-a"}},
    ]
    clusters = [{"name": "c", "cluster": {"server": "https://manager.invalid"}}]
    first, second = write({"current-context": "team"}), {"clusters": clusters, "contexts": contexts}
    monkeypatch.setenv("KUBECONFIG", f"{first}:{write(second)}")

    assert find_context(None, None)[1] == "team-a"
    assert find_context(None, "bare")[1] == "default"
