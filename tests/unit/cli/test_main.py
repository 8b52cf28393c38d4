import os
import subprocess

import pytest
import typer
import yaml
from typer.testing import CliRunner

from dispatcher import ConfigurationError
from dispatcher.app.options import Options
from dispatcher.cli import output
from dispatcher.cli.flags import namespace_of
from dispatcher.cli.runner import ReportingGroup, TimedOut
from dispatcher.kube.errors import Forbidden, Unreachable
from tests.support.dispatchers import COMMAND


def ending_with(error):
    app = typer.Typer(cls=ReportingGroup)
    app.callback()(lambda: None)

    @app.command()
    def fail():
        raise error

    return CliRunner().invoke(app, ["fail"])


@pytest.mark.parametrize(
    ("error", "code", "said"),
    [
        (ConfigurationError("a.yaml:1: wrong"), 1, "error: a.yaml:1: wrong\n"),
        (Forbidden(403, "no\n\x1b[2J"), 1, "error: no\\n\\x1b[2J\n"),
        (ExceptionGroup("", [ExceptionGroup("", [Unreachable("silent")])]), 3, "error: silent\n"),
        (TimedOut("late"), 4, "error: late\n"),
        (KeyboardInterrupt(), 130, ""),
    ],
)
def test_a_failure_is_one_line_and_its_code(error, code, said):
    result = ending_with(error)

    assert (result.exit_code, result.stderr) == (code, said)


def test_a_bug_keeps_its_traceback():
    bug = ExceptionGroup("", [Unreachable("silent"), KeyError("bug")])

    assert ending_with(bug).exception is bug


def test_a_closed_pipe_ends_the_command_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as closed:
        done = subprocess.run([COMMAND, "config", "schema"], stdout=closed, stderr=subprocess.PIPE)

    assert (done.returncode, done.stderr) == (141, b"")


def test_the_namespace_is_the_contexts_unless_a_flag_says_otherwise(kubeconfig):
    options = Options(kubeconfig=kubeconfig)

    assert namespace_of(options, None) == "team"
    assert namespace_of(Options(kubeconfig=kubeconfig, context="oslo"), None) == "default"
    assert namespace_of(options, "other") == "other"
    assert namespace_of(options, "other", all_namespaces=True) == ""


def test_in_a_pipe_text_stays_text_whole_and_without_colour(capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    long = " word" * 100

    output.console().print("[red]:smile:", output.text(f"\x1b[2J{long}", "bold red"))

    assert capsys.readouterr().out == f"[red]:smile: \\x1b[2J{long}\n"


@pytest.mark.parametrize("format", ["json", "yaml"])
def test_a_document_holds_no_control_character(capsys, format):
    document = {"message": "é\x1b\x9b\N{RIGHT-TO-LEFT OVERRIDE}"}

    output.print_document(document, format)

    printed = capsys.readouterr().out
    assert yaml.safe_load(printed) == document
    assert printed.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("name", "words", "offered"),
    [
        ("dispatcher", "unc", "uncordon"),
        ("kubectl-dispatcher", "join a --worker-context o", "oslo"),
    ],
)
def test_bash_completes_under_either_name(kubeconfig, name, words, offered):
    variable = f"_{name.upper().replace('-', '_')}_COMPLETE"
    script = f"""
        eval "$({variable}=source_bash {name})"
        COMP_WORDS=({name} {words}) COMP_CWORD={len(words.split())}
        $(complete -p {name} | cut -d' ' -f5) {name}
        echo "${{COMPREPLY[@]}}"
    """
    path = os.pathsep.join([str(COMMAND.parent), os.environ["PATH"]])
    env = {**os.environ, "PATH": path, "KUBECONFIG": str(kubeconfig)}

    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True)

    assert (done.stdout, done.stderr) == (f"{offered}\n", "")


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["join", "Oslo"], 2, "must be a name in lower-case"),
        (["join", "oslo", "--label", "tier"], 2, "not of the form key=value"),
        (["join", "oslo", "--label", "tier=a b"], 2, "must be a label's value"),
        (["join", "oslo", "--certificate-authority", "kubeconfig"], 2, "must hold PEM"),
        (["join", "ohio"], 1, "Name the worker's with --worker-context: manager, oslo"),
        (["cordon", ""], 2, "must not be empty"),
        (
            ["cordon", "oslo", "--context", "x"],
            1,
            "Name the manager's with --context: manager, oslo",
        ),
        (["cordon", "."], 2, "must be a name in lower-case"),
        (["drain", "oslo", "--timeout", "5"], 2, "such as 90s"),
    ],
)
def test_a_bad_argument_is_named(command, kubeconfig, arguments, code, cause):
    result = command(*arguments)

    assert result.exit_code == code
    assert cause in result.stderr
