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
        (f"test {guests.misbehaving('sleeps')}", "plugin failed: tried to sleep"),
    ],
    ids=range(8),
)
def test_a_mistake_ends_in_one_line(tmp_path, arguments, message):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/go.mod").write_text("module taken")
    environment = {**os.environ, "PATH": str(tmp_path)}
    done = dispatcher("plugin", *arguments.split(), folder=tmp_path, environment=environment)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Traceback" not in done.stderr
    assert re.match(f"error: .*{re.escape(message)}", done.stderr.splitlines()[-1])
