"""docs/commands.md says what the command does."""

import re
from pathlib import Path

from typer.main import get_command

from dispatcher.cli.main import app
from dispatcher.cli.runner import ExitCode

MANUAL = (Path(__file__).parents[3] / "docs" / "commands.md").read_text()


def section(title):
    return MANUAL.partition(f"## {title}\n")[2].partition("\n## ")[0]


def flags_by_command(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from flags_by_command(command, f"{name} ")
        if getattr(command, "invoke_without_command", True):
            options = (each for each in command.params if each.param_type_name == "option")
            yield prefix + name, {min(each.opts, key=len) for each in options}


def test_every_command_is_listed_with_its_flags():
    rows = re.findall(
        r"^\| \[`([a-z -]+?)(?: [A-Z].*?)?`\].*\|(.*)\|$", section("All commands"), re.MULTILINE
    )
    listed = {name: set(re.findall(r"`(-[\w-]+)`", flags)) for name, flags in rows}

    assert listed == dict(flags_by_command(get_command(app)))


def test_every_exit_code_is_listed():
    listed = re.findall(r"^\| (\d+) ", section("Exit codes"), re.MULTILINE)

    assert list(map(int, listed)) == list(ExitCode)


def test_help_explains_every_flag():
    """The manual only lists them."""

    def unexplained(command):
        yield from (each.opts for each in command.params if not each.help)
        for subcommand in getattr(command, "commands", {}).values():
            yield from unexplained(subcommand)

    assert list(unexplained(get_command(app))) == []
