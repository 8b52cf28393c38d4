"""`--help` and switches, for every command."""

import re

import pytest
from typer.main import get_command

from dispatcher.cli.main import app


def walk(command, path=()):
    yield path, command
    for name, each in getattr(command, "commands", {}).items():
        yield from walk(each, (*path, name))


COMMANDS = dict(walk(get_command(app)))
NEGATABLE = [
    (path, param)
    for path, each in COMMANDS.items()
    for param in each.params
    if param.secondary_opts
]


@pytest.mark.parametrize("path", COMMANDS, ids=lambda path: " ".join(("dispatcher", *path)))
def test_help_shows_each_flag_whole_and_a_switch_without_a_value(command, monkeypatch, path):
    monkeypatch.setenv("COLUMNS", "80")

    result = command(*path, "--help")

    assert result.exit_code == 0
    assert "bool" not in result.stdout.lower()
    options = [each for each in COMMANDS[path].params if each.param_type_name == "option"]
    for option in options:
        last = (option.secondary_opts or [max(option.opts, key=len)])[0]
        follows = r"( {2}|$)" if option.is_flag else r" \S"
        assert re.search(rf"^  (-\S+(, | / ))*{last}{follows}", result.stdout, re.MULTILINE), last
    assert "..." not in result.stdout.partition("Commands:")[2], "a summary is cut short"


@pytest.mark.parametrize(("word", "value"), [("true", True), ("false", False), ("0", False)])
@pytest.mark.parametrize(("path", "switch"), NEGATABLE, ids=[p.opts[0] for _, p in NEGATABLE])
def test_a_switch_that_can_be_turned_off_takes_a_value_as_in_go(path, switch, word, value):
    required = [f"{each.opts[0]}=a" for each in COMMANDS[path].params if each.required]

    parsed = COMMANDS[path].make_context(path[-1], [*required, f"{switch.opts[0]}={word}"])

    assert parsed.params[switch.name] is value
