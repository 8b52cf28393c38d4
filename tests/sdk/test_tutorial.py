"""Runs the sessions in docs/plugins.md, and the command's ways of saying no."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from dispatcher.placement import CycleState, PluginRegistry, build_handles
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.loader import apply_file
from dispatcher.wasm import WasmFactory
from tests.support import guests
from tests.support.placing import fleet, job

TUTORIAL = (guests.ROOT / "docs/plugins.md").read_text()
DISPATCHER = str(Path(sys.executable).with_name("dispatcher"))


def dispatcher(*arguments, folder, environment=None):
    command = [DISPATCHER, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def commands():
    """Each command after a `$`, with the output that is shown for it."""
    for session in re.findall(r"```console\n(.*?)```", TUTORIAL, re.DOTALL):
        for step in re.split(r"^\$ ", session.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
            command, _, output = step.partition("\n")
            yield shlex.split(command), output


@pytest.mark.parametrize(("language", "test"), [("rust", "cargo test"), ("go", "go test")])
def test_the_tutorial_leads_from_nothing_to_a_placed_job(tmp_path, language, test):
    environment, steps = guests.toolchain(language), list(commands())
    assert len(steps) >= 3
    for (program, *arguments), shown in steps:
        assert program == "dispatcher"
        arguments = [language if each == "rust" else each for each in arguments]
        done = dispatcher(*arguments, folder=tmp_path, environment=environment)
        assert done.returncode == 0, done.stderr
        assert re.fullmatch(re.escape(shown).replace(r"\.\.\.", ".*"), done.stdout), done.stdout

    project = tmp_path / "greenest"
    assert f"`{test}`" in TUTORIAL
    assert "ok" in guests.run_tool(language, test.split(), project)

    configuration = project / "dispatcher.yaml"
    assert configuration.read_text() in TUTORIAL
    placement = apply_file(Configuration(), configuration).placement
    (handle,) = build_handles(placement, PluginRegistry(factories=[WasmFactory()]))
    clusters = fleet(
        coal={"region": "eu", "renewable": "10"},
        wind={"region": "eu", "renewable": "90"},
        far={"region": "us", "renewable": "100"},
    )
    ranking = handle.rank(CycleState(clusters), job())
    assert [each.name for each in ranking.candidates] == ["wind", "coal"]


def test_the_tutorial_quotes_the_template():
    (quoted,) = re.findall(r"```rust\n(.*?)```", TUTORIAL, re.DOTALL)
    template = (guests.SDK / "templates/rust/src/lib.rs").read_text()
    assert " ".join(quoted.split()) in " ".join(template.split())


def test_spaces_around_labels_do_not_hide_them(tmp_path):
    clusters = ["--cluster=dear:price=2", "--cluster=cheap:region=eu, price = 1"]
    done = dispatcher("plugin", "test", "builtin://cost", *clusters, folder=tmp_path)
    assert done.stdout.splitlines()[1].split() == ["cheap", "100", "chosen"]


def test_a_plugin_that_only_orders_shows_only_its_order(tmp_path):
    def rows(*arguments):
        done = dispatcher("plugin", *arguments, guests.example("rust", "deadline"), folder=tmp_path)
        return [line.split()[:5] for line in done.stdout.splitlines()[1:]]

    assert rows("inspect")[0] == ["Extension", "points:", "queueSort"]
    assert rows("test", '--guest-config={"namespaces": {"ci": 900}}') == [
        ["1", "build", "ci", "10m", "1m"],
        ["2", "train", "default", "8h", "1h"],
        ["3", "sample", "default", "-", "0s"],
    ]


def test_a_plugin_that_also_filters_sees_the_first_jobs_wait(tmp_path):
    jobs = ["--job=new:waited=45s", "--job=old:waited=1h", "--job=other:namespace=ci"]
    arguments = [guests.own("rust", "probe"), *jobs, "--cluster=a:refuse=for-a-minute"]
    done = dispatcher("plugin", "test", *arguments, folder=tmp_path)
    assert done.stdout.splitlines() == [
        "PLACE  JOB    NAMESPACE  TIME LIMIT  WAITED  SORT KEY",
        "1      old    default    -           1h      0",
        "2      other  ci         -           0s      0",
        "3      new    default    -           45s     1",
        "",
        "CLUSTER  SCORE  VERDICT",
        "a            -  refused: too early (ask again in 15s)",
    ]


def test_a_job_that_a_plugin_cannot_order_is_named(tmp_path):
    jobs = ["--job=good", "--job=bad:example.com/deadline-seconds=soon"]
    done = dispatcher("plugin", "test", guests.example("rust", "deadline"), *jobs, folder=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: job bad: plugin failed: example.com/deadline-seconds")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("new taken --language go", "taken already exists"),
        ("test taken", "go is not on the PATH; install Go"),
        ("test .", ". has no Cargo.toml or go.mod"),
        ("inspect taken/go.mod", "cannot load taken/go.mod: it is not a WebAssembly module"),
        ("test builtin://cost --guest-config []", "must be a JSON object"),
        ("test builtin://cost --cluster a:price", "'price' is not of the form key=value"),
        ("test builtin://cost --cluster price=1", "each --cluster needs a name"),
        ("test builtin://cost --job a:limit=1h", "'limit' is not namespace, timeLimit, waited"),
        ("test builtin://cost --job a:timeLimit=60", "--job a: timeLimit must be a duration"),
        ("test builtin://cost --job a:waited=99999999h", "must not reach back before 1970"),
        (f"test {guests.misbehaving('sleeps')}", "plugin failed: tried to sleep"),
    ],
    ids=range(11),
)
def test_a_mistake_ends_in_one_line(tmp_path, arguments, message):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/go.mod").write_text("module taken")
    environment = {**os.environ, "PATH": str(tmp_path)}
    done = dispatcher("plugin", *arguments.split(), folder=tmp_path, environment=environment)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Traceback" not in done.stderr
    assert re.match(f"error: .*{re.escape(message)}", done.stderr.splitlines()[-1])
