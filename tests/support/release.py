"""The last release, taken from this repository's history and run on the tests' interpreter."""

import io
import os
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import anyio
import orjson
import pytest

from tests.support.dispatchers import Command

COMMIT = "d20329d"

_REPOSITORY = Path(__file__).parents[2]
_MAIN = "from dispatcher.cli.main import main; main()"
_DESCRIBE = """
import json, sys
from dispatcher import with_config
from dispatcher.app import permissions
from dispatcher.app.adapters import build_registry
from dispatcher.app.blueprint import Blueprint

blueprint = Blueprint.of([with_config(sys.argv[1])])
configuration, adapters = blueprint.configuration, list(build_registry(blueprint))
[in_namespace] = permissions.manager_namespace_rules(configuration).values()
print(json.dumps({
    "manager": permissions.manager_cluster_rules(adapters, configuration) + in_namespace,
    "worker": permissions.worker_rules(adapters, configuration),
    "files": [sys.modules[name].__file__ for name in ("dispatcher", "dispatcher_adapters")],
}))
"""


def git(*arguments):
    """Its output. Skips the test in a clone that lacks the commit."""
    command = ["git", "-C", _REPOSITORY, *arguments]
    try:
        return subprocess.run(command, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"needs git, and commit {COMMIT} in this clone: git fetch --unshallow")


class Release:
    def __init__(self, folder):
        """Skips the test in a clone that lacks the commit."""
        paths = "dispatcher", "adapters/dispatcher_adapters", "pyproject.toml"
        with tarfile.open(fileobj=io.BytesIO(git("archive", COMMIT, *paths))) as tar:
            tar.extractall(folder, filter="data")
        _write_distribution(folder)
        self._folder = folder
        path = os.pathsep.join(map(str, (folder, folder / "adapters")))
        self._options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": path}}

    async def roles(self, config):
        """The rules that it wants on the manager and on a worker, with that configuration file."""
        done = await anyio.run_process([sys.executable, "-c", _DESCRIBE, config], **self._options)
        described = orjson.loads(done.stdout)
        assert all(Path(each).is_relative_to(self._folder) for each in described["files"])
        return described["manager"], described["worker"]

    def start(self, *arguments):
        """Its `dispatcher` command."""
        return Command.start("-c", _MAIN, *arguments, program=sys.executable, **self._options)


def _write_distribution(folder):
    """Hides the installed one, whose entry points may name adapters that the release lacks."""
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    name, version = project["name"], project["version"]
    metadata = folder / f"{name.replace('-', '_')}-{version}.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    lines = []
    for group, entries in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{key} = {value}" for key, value in entries.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))
