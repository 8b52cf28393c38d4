"""A malformed object or a failing adapter keeps its own job where it is, and no other."""

from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from dispatcher.kube.resources import Key
from dispatcher.telemetry.logs import traceback

log = structlog.get_logger()


@contextmanager
def confined_to(workload: Key) -> Iterator[None]:
    try:
        yield
    except Exception:
        log.error("Cannot judge a stuck job, so it stays", workload=str(workload), **traceback())
