import io
import json
import logging
import subprocess
import sys

import pytest
import structlog

from dispatcher.kube.signal import Signal
from dispatcher.telemetry.logs import configure_logging, traceback


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)


def test_a_pipe_gets_one_json_object_a_line_from_us_and_from_libraries():
    configure_logging("info", "auto", stream := io.StringIO())
    structlog.get_logger().debug("Hidden")
    structlog.get_logger().info("Placed 100%", job="a\nb", reason=ValueError("x"))
    logging.getLogger("library").warning("%d left", 3)
    ours, theirs = map(json.loads, stream.getvalue().splitlines())
    assert (ours["event"], ours["job"], ours["level"]) == ("Placed 100%", r"a\nb", "info")
    assert (theirs["event"], theirs["logger"], theirs["level"]) == ("3 left", "library", "warning")
    assert ours["timestamp"].endswith("Z")


@pytest.mark.parametrize(
    ("stream", "format", "coloured"), [(Terminal, "auto", True), (io.StringIO, "console", False)]
)
def test_the_console_is_coloured_only_on_a_terminal(stream, format, coloured):
    configure_logging("info", format, stream := stream())
    structlog.get_logger().info("Placed")
    assert "Placed" in stream.getvalue()
    assert not stream.getvalue().startswith("{")
    assert ("\x1b[" in stream.getvalue()) == coloured


@pytest.mark.parametrize("format", ["json", "console"])
@pytest.mark.parametrize("filler", ["x", "x\n"])
def test_others_text_can_neither_steer_the_terminal_nor_flood_the_log(format, filler):
    text = "a\x1b[2J\u202eb" + filler * 50_000
    configure_logging("info", format, stream := io.StringIO())
    structlog.get_logger().info("Placed", job=text, count=3)
    logging.getLogger("library").warning(text)
    try:
        raise LookupError(text)
    except LookupError:
        structlog.get_logger().error("Failed", **traceback())

    logged = stream.getvalue()
    assert logged.count("x1b[2J") == 3
    assert not any(each in logged for each in ("\x1b", "\u202e", "\\u001b"))
    assert len(logged) < 16_000


def test_the_http_libraries_never_log_at_debug():
    configure_logging("debug", "json", stream := io.StringIO())
    for name in ("aiohttp.client", "kubernetes_asyncio.client.rest", "other"):
        logging.getLogger(name).debug("body")
    assert json.loads(stream.getvalue())["logger"] == "other"


@pytest.mark.parametrize("format", ["json", "console"])
def test_tracebacks_show_no_local_variables(format):
    def fail(token):
        raise LookupError("no such cluster")

    configure_logging("info", format, stream := Terminal())
    secret = "s3cr3t"
    try:
        fail(secret)
    except LookupError:
        structlog.get_logger().exception("Failed")
        logging.getLogger("library").exception("Failed")
    assert stream.getvalue().count("LookupError: no such cluster") == 2
    assert secret not in stream.getvalue()


def test_importing_configures_nothing():
    script = (
        "import logging, structlog, dispatcher, dispatcher.telemetry.logs;"
        "print(structlog.is_configured(), logging.root.handlers)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False []\n"


def test_a_host_that_configures_nothing_still_sees_no_local_variable(capsys):
    def listener():
        token = "".join(["hunter", "2"])
        raise LookupError(len(token))

    structlog.reset_defaults()
    signal = Signal()
    signal.connect(listener)

    signal.emit()

    printed = capsys.readouterr().out
    assert "LookupError: 7" in printed
    assert "hunter2" not in printed
