"""Sets up logging for the command. As a library, the dispatcher leaves that to its host."""

import logging
import os
import sys
from traceback import format_exc
from typing import Literal, TextIO, TypeAlias

import structlog
from structlog.typing import EventDict, Processor

from dispatcher.telemetry.text import printable

Level: TypeAlias = Literal["debug", "info", "warning", "error"]
Format: TypeAlias = Literal["auto", "json", "console"]

_MAX_VALUE_LENGTH = 4096
_MAX_TRACEBACK_LINES = 200


def configure_logging(
    level: Level = "info", format: Format = "auto", stream: TextIO | None = None
) -> None:
    """Sends every log to `stream`, or stderr. `auto` is console on a terminal, and else JSON."""
    stream = stream or sys.stderr
    threshold = logging.getLevelNamesMapping()[level.upper()]
    as_json = format == "json" or (format == "auto" and not stream.isatty())
    annotate: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso" if as_json else "%H:%M:%S", utc=as_json),
        structlog.processors.format_exc_info,  # plain text: richer forms show local variables
    ]
    structlog.configure(
        processors=[*annotate, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        wrapper_class=structlog.make_filtering_bound_logger(threshold),
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    render = structlog.processors.JSONRenderer() if as_json else _console(stream)
    handler = logging.StreamHandler(stream)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                _make_printable,
                render,
            ],
            foreign_pre_chain=[structlog.stdlib.add_logger_name, *annotate],
        )
    )
    logging.basicConfig(level=threshold, handlers=[handler], force=True)
    logging.captureWarnings(True)
    # At DEBUG they may print tokens, Secrets and signed URLs.
    for library in ("aiohttp", "kubernetes_asyncio", "oras", "urllib3"):
        logging.getLogger(library).setLevel(max(threshold, logging.INFO))


def _make_printable(_logger: object, _method: str, event: EventDict) -> EventDict:
    """Values hold others' text, which must neither steer a terminal nor flood a log."""
    for key, value in event.items():
        text = str(value)
        shown = _printable_lines(text) if key == "exception" else printable(text, _MAX_VALUE_LENGTH)
        if shown != text:
            event[key] = shown
    return event


def _printable_lines(text: str) -> str:
    lines = text.split("\n")
    if len(lines) > _MAX_TRACEBACK_LINES:
        kept = _MAX_TRACEBACK_LINES // 2
        lines[kept:-kept] = ["..."]
    return "\n".join(map(printable, lines))


def traceback() -> dict[str, str]:
    """The exception being handled, as text for a log entry.

    Never pass `exc_info`: unless our host has configured it, structlog would then print local
    variables, and credentials with them.
    """
    return {"exception": _printable_lines(format_exc().rstrip())}


def _console(stream: TextIO) -> Processor:
    return structlog.dev.ConsoleRenderer(
        colors=stream.isatty() and not os.environ.get("NO_COLOR"),
        exception_formatter=structlog.dev.plain_traceback,
        sort_keys=False,
    )
