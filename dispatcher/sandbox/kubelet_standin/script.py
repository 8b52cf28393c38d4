"""What a Pod's annotations tell it to do on one cluster."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from dispatcher.kube.meta import annotations_of
from dispatcher.kube.resources import Json
from dispatcher.sandbox.manifests import (
    EXIT_CODE,
    EXIT_REASON,
    FOREVER,
    LOG_RATE,
    ONLY_CONTAINER,
    ONLY_ON,
    RESTARTS,
    RUN_SECONDS,
    START_SECONDS,
    WAITING_REASON,
)

CRASH_LOOP = "CrashLoopBackOff"
EXIT_KILLED = 137
_DEFAULT_RUN_SECONDS = "2"
_FAULTS = (START_SECONDS, WAITING_REASON, RESTARTS, EXIT_CODE, EXIT_REASON)


@dataclass(frozen=True, slots=True)
class Script:
    start_seconds: float = 0
    run_seconds: float = 0
    waiting_reason: str = ""
    restarts: int = 0
    exit_code: int = 0
    exit_reason: str = ""
    only_container: str = ""
    """The one container that waits, restarts or fails. If empty, all but init containers do."""
    log_rate: float = 0


def script_of(pod: Json, cluster: str) -> Script:
    """Raises a `ValueError` that names a bad annotation."""
    said = annotations_of(pod)
    if cluster not in said.get(ONLY_ON, cluster).split(","):
        said = {key: value for key, value in said.items() if key not in _FAULTS}
    serves = pod["spec"].get("restartPolicy") == "Always"
    waiting_reason, exit_reason = said.get(WAITING_REASON, ""), said.get(EXIT_REASON, "")
    if said.get(ONLY_CONTAINER) not in (None, *container_names(pod)):
        raise ValueError(f"{ONLY_CONTAINER} must name one of the Pod's containers")
    if not _is_number(rate := said.get(LOG_RATE, "0")):
        raise ValueError(f"{LOG_RATE} must be a number of lines a second")
    return Script(
        start_seconds=_seconds(said, START_SECONDS, "0"),
        run_seconds=_seconds(said, RUN_SECONDS, FOREVER if serves else _DEFAULT_RUN_SECONDS),
        waiting_reason=waiting_reason,
        restarts=_count(said, RESTARTS, 1 if waiting_reason == CRASH_LOOP else 0, most=1_000_000),
        exit_code=_count(said, EXIT_CODE, 0, most=255)
        or (EXIT_KILLED if exit_reason == "OOMKilled" else 0),
        exit_reason=exit_reason,
        only_container=said.get(ONLY_CONTAINER, ""),
        log_rate=float(rate),
    )


def container_names(pod: Json) -> list[str]:
    spec = pod["spec"]
    return [each["name"] for each in (*spec.get("initContainers", ()), *spec["containers"])]


def _seconds(said: Mapping[str, str], key: str, default: str) -> float:
    value = said.get(key, default)
    if value != FOREVER and not _is_number(value):
        raise ValueError(f"{key} must be a number of seconds, or {FOREVER}")
    return math.inf if value == FOREVER else float(value)


def _count(said: Mapping[str, str], key: str, default: int, *, most: int) -> int:
    value = said.get(key, str(default))
    if not (value.isdecimal() and int(value) <= most):
        raise ValueError(f"{key} must be a number from 0 to {most}")
    return int(value)


def _is_number(text: str) -> bool:
    return text.replace(".", "", 1).isdecimal()
