import re

import anyio
import pytest

from dispatcher.kueue import names
from tests.unit.app.test_installation import installed, manager_with


@pytest.mark.parametrize("name", ["join", "drain", "leave"])
def test_one_of_several_releases_must_be_chosen_before_any_write(command, monkeypatch, name):
    manager = manager_with(installed("ours"), installed("theirs"))
    monkeypatch.setattr("dispatcher.cli.runner.on_manager", lambda _, f: anyio.run(f, manager))
    monkeypatch.setattr("dispatcher.cli.commands.membership._find_worker", lambda *_: None)

    result = command(name, "oslo")

    assert (result.exit_code, result.stdout) == (1, "")
    assert "Choose one with --installation" in result.stderr


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--taint", "gpu", "needs an effect"),
        ("--prices", "memory=1", "needs a unit"),
        ("--taint", "", "must not be empty"),
        ("--namespace-selector", "team in (", "--namespace-selector"),
        ("--namespace-selector", " ", "must not be empty"),
        ("--annotation", f"{names.TAINTS}=gpu:NoSchedule", "--taint"),
    ],
)
def test_a_malformed_restriction_is_a_usage_error(command, flag, value, cause):
    result = command("join", "oslo", flag, value)

    assert result.exit_code == 2
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "either WORKER or --all"),
        (["--rotate"], "either WORKER or --all"),
        (["oslo", "--all"], "either WORKER or --all"),
        (["", "--rotate"], "WORKER"),
        (["--all", "--label", "a=b"], "--all cannot be combined with --label"),
        (["--all", "--worker-context", "a"], "--all cannot be combined with --worker-context"),
        (["oslo", "--rotate", "--server", ""], "--rotate cannot be combined with --server"),
    ],
)
def test_an_update_refuses_what_it_would_ignore(command, arguments, cause):
    result = command("join", *arguments)

    assert result.exit_code == 2
    assert cause in result.stderr


def test_the_version_is_printed(command):
    result = command("--version")

    assert result.exit_code == 0
    assert re.fullmatch(r"dispatcher \d+\.\d+\S*\n", result.stdout)
