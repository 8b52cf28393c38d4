"""The `Dispatcher` of the public API."""

import anyio
from anyio.abc import TaskStatus

from dispatcher.app.adapters import build_registry
from dispatcher.app.options import Option, Options


class Dispatcher:
    """One dispatcher. It has no global state, so several can share a process.

    A fault that its operator must fix raises a `ConfigurationError`: here if the options show it,
    and otherwise when `run` starts. All other failures are retried.
    """

    def __init__(self, *options: Option) -> None:
        self._options = Options.of(options)
        self._adapters = build_registry(self._options)

    async def run(
        self,
        *,
        webhook_only: bool = False,
        task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED,
    ) -> None:
        """Dispatches until it is cancelled. `TaskGroup.start` returns once it is ready."""
        from dispatcher.app.controller_manager import ControllerManager  # aiohttp is slow to import

        controller_manager = ControllerManager(self._options, self._adapters)
        await controller_manager.run(webhook_only=webhook_only, on_ready=task_status.started)
