"""A guest's log lines, with klog's severities."""

from collections.abc import Mapping
from dataclasses import dataclass

import structlog

from dispatcher.wasm.instance import Instance
from dispatcher.wasm.limits import shortened

log = structlog.get_logger()

_INFO, _WARNING, _ERROR, _FATAL = range(4)


@dataclass(frozen=True, slots=True)
class GuestLog:
    plugin: str
    threshold: int

    def write(
        self, guest: Instance, severity: int, text: str, values: Mapping[str, str] | None = None
    ) -> None:
        if severity >= _FATAL:  # a trap follows, which alone would not say why
            guest.print(text.encode())
        if severity >= self.threshold and guest.may_log():
            emit = {_INFO: log.info, _WARNING: log.warning}.get(severity, log.error)
            extra = {"values": values} if values else {}
            emit("A plugin says", plugin=self.plugin, text=shortened(text), **extra)
