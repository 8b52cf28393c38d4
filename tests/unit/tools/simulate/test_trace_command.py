"""`dispatcher simulate --trace`: its flags, tables, JSON and plot."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from typer.testing import CliRunner

from dispatcher.cli.main import app
from tests.unit.tools.simulate.files import cluster, configuration, fleet, tiered
from tests.unit.tools.simulate.test_command import SAMPLES, example

HEADER = "name,namespace,submitSeconds,runSeconds,cpu"
# The fleet has 4 CPUs, so b waits for an hour, and huge never starts.
TRACE = f"{HEADER}\nb,y,1000,60,1\na,x,0,4600,4\nhuge,x,5,1,9"
REPLAY = "--trace t.csv --fleet fleet.yaml"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dispatcher.cli.flags.configure_logging", lambda *_: None)
    (tmp_path / "fleet.yaml").write_text(yaml.safe_dump(fleet(cluster("only"))))
    (tmp_path / "race.yaml").write_text(yaml.safe_dump(configuration(strategy="AllAtOnce")))

    def run(arguments="", trace=TRACE, start=REPLAY):
        (tmp_path / "t.csv").write_text(trace)
        return CliRunner().invoke(app, f"simulate {start} {arguments}")

    return run


def rows_of(done):
    assert done.exit_code == 0, done.output
    return [re.split(r" {2,}", line) for line in done.stdout.splitlines()]


def test_the_table_has_waits_by_size_and_namespace_and_the_jobs_that_never_start(run):
    done = run()
    rows = {label: figures for label, *figures in rows_of(done)}

    assert done.stderr == ""
    assert rows["WAITS"] == rows["SIZE (cpu)"] == ["JOBS", "MEAN", "MEDIAN", "P95", "LONGEST"]
    assert rows["1"] == rows["y"] == ["1", "1h", "1h", "1h", "1h"]
    assert rows["4"] == rows["x"]
    assert rows["9"] == ["0", "-", "-", "-", "-"]
    assert re.fullmatch(r"2 30m\d?s? 30m\d?s? 1h 1h", " ".join(rows["all jobs"]))
    assert rows["weighted by cpu"][1].startswith("12m")
    assert re.search(r"never start: 1 of 3\n  x/huge: No worker could ever admit", done.stdout)


def test_a_comparison_has_both_sides_and_their_ratio(run, tmp_path):
    on = fleet(cluster("cloud"), cluster("home", labels={"site": "home"}))
    (tmp_path / "fleet.yaml").write_text(yaml.safe_dump(on))
    (tmp_path / "tiers.yaml").write_text(yaml.safe_dump(tiered("30m")))

    rows = rows_of(run("--compare tiers.yaml"))

    at = [row[0] for row in rows].index("y")
    assert [(row[1], row[-1][:3]) for row in rows[at : at + 3]] == [
        ("--config", "0.1"),
        ("--compare", "30m"),
        ("ratio", "0.0"),
    ]


def test_json_has_each_job_in_the_files_order_and_a_summary_of_each_run(run):
    report = json.loads(run("--compare race.yaml -o json").stdout)

    for result in report, report["compared"]:
        b, a, huge = result["jobs"]
        summary = result["summary"]
        assert (a["name"], a["cluster"], a["requests"]) == ("a", "only", {"cpu": "4"})
        assert b["startSeconds"] == pytest.approx(4600, abs=3)
        assert b["endSeconds"] - 60 == pytest.approx(b["waitSeconds"] + 1000)
        assert (huge["cluster"], huge["startSeconds"]) == (None, None)
        assert "No worker could ever admit it" in huge["reason"]
        assert (summary["neverStarted"], summary["scarceResource"]) == (1, "cpu")
        assert summary["overall"]["meanSeconds"] == pytest.approx(1800, abs=2)
        assert summary["weighted"]["meanSeconds"] == pytest.approx(720, abs=2)
        assert [each["started"] for each in summary["bySize"]] == [1, 1, 0]
        assert [each["namespace"] for each in summary["byNamespace"]] == ["x", "y"]


def test_the_manuals_trace_has_a_job_that_waits_for_the_other(run):
    done = run(f"--fleet {SAMPLES}/gpus.yaml -n team -o json", example("csv"))

    _, second = json.loads(done.stdout)["jobs"]
    assert (second["namespace"], second["cluster"]) == ("team", "east")
    assert second["startSeconds"] == pytest.approx(3600, abs=3)


def test_many_namespaces_and_reasons_stay_a_short_table(run):
    jobs = "".join(f"\na,n{n},{n},0,1\nb,n{n},0,0,{n + 10}" for n in range(30))

    done = run(trace=HEADER + jobs)

    assert ["(11 others)", "11"] in [row[:2] for row in rows_of(done)]
    assert len(done.stdout.partition("never start: 30 of 60\n")[2].splitlines()) <= 11


@pytest.mark.parametrize(
    ("column", "cell", "note"),
    [
        ("acme.io/fpga", "1", "no worker has quota for acme.io/fpga; add some"),
        ("memory", "16", "more than 16 bytes of memory; is Mi or Gi missing?"),
        ("limitSeconds", "5", "runSeconds is above limitSeconds: 2"),
    ],
)
def test_a_likely_mistake_is_said_once(run, column, cell, note):
    done = run("--compare race.yaml", f"{HEADER},{column}\na,,0,9,1,{cell}\nb,,0,9,1,{cell}")

    [line] = done.stderr.splitlines()
    assert done.exit_code == 0
    assert note in line


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("", 2, "Give job files, or a trace"),
        (f"{REPLAY} jobs.yaml", 2, "not both"),
        ("--trace t.csv", 2, "--trace needs --fleet"),
        ("jobs.yaml --plot a.png", 2, "--plot needs --trace"),
        ("t.csv --fleet fleet.yaml", 2, "use --trace 't.csv'"),
        (f"{REPLAY} --context x", 1, "drop --kubeconfig and --context"),
        (f"{REPLAY} --profile x", 1, "there is no profile x"),
        (f"{REPLAY} --plot a.txt", 1, "must end in one of .png, .svg, .pdf"),
        (f"{REPLAY} --plot nowhere/a.png", 1, "cannot write nowhere/a.png: No such file"),
        ("--trace none.csv --fleet fleet.yaml --plot a.png", 1, "cannot read none.csv"),
    ],
)
def test_a_mistake_is_refused_before_the_replay(
    run, tmp_path, monkeypatch, arguments, code, message
):
    monkeypatch.delattr("dispatcher.tools.simulate.trace_simulation.replay")

    done = run(start=arguments)

    assert (done.exit_code, done.stdout) == (code, "")
    assert message in done.stderr
    assert not list(tmp_path.glob("a.*"))


def test_only_a_plot_needs_matplotlib(run, monkeypatch):
    for module in "matplotlib", "matplotlib.figure":
        monkeypatch.setitem(sys.modules, module, None)

    assert run().exit_code == 0
    assert "pip install '.[plot]'" in run("--plot a.png").stderr


def test_a_users_words_stay_text_in_the_table_and_the_plot(run, tmp_path):
    odd = r"$\x$<b>[red]"
    done = run("--compare race.yaml --plot a.SVG", TRACE.replace(",x,", f",{odd}\x1b[2J,"))

    assert (done.exit_code, done.stderr) == (0, "")
    assert done.stdout.count(rf"{odd}\x1b[2J") == 3
    texts = set(ElementTree.parse(tmp_path / "a.SVG").getroot().itertext())
    assert {rf"{odd}\x1b[2J", "1h", "none starts", "race.yaml: 2 of 3 jobs start"} <= texts


def test_a_plot_is_drawn_though_no_job_asks_for_anything(run, tmp_path):
    done = run("--plot a.png", "name,submitSeconds,runSeconds\na,0,0")

    assert (done.exit_code, done.stderr) == (0, "")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_a_terminal_gets_a_progress_bar_and_ctrl_c_ends_it_cleanly(run, tmp_path):
    (tmp_path / "t.csv").write_text(HEADER + "".join(f"\n{n},,{n},9,1" for n in range(20_000)))
    ours, theirs = pty.openpty()
    command = [Path(sys.executable).with_name("dispatcher"), "simulate", *REPLAY.split()]
    env = os.environ | {"TERM": "xterm"}

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=env) as process:
        os.close(theirs)
        shown = b""
        while shown.count(b"Replaying") < 2:
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        with suppress(OSError):  # Linux's way to say that the other end is closed
            while chunk := os.read(ours, 4096):
                shown += chunk
        os.close(ours)

        assert (process.wait(), process.stdout.read()) == (130, b"")
    assert b"Traceback" not in shown
