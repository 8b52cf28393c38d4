"""The public face of the composition root."""

import anyio
from anyio.abc import TaskStatus

from dispatcher.app.adapters import build_registry
from dispatcher.app.options import Option, Options


class Dispatcher:
    """One dispatcher. It has no global state, so several can share a process.

    A fault that its operator must mend is raised as a `ConfigurationError`: here if the options
    show it, and otherwise when `run` starts. All else is retried.
    """

    def __init__(self, *option_list: Option) -> None:
        self._option_list = option_list
        self._options = Options.of(option_list)
        self._adapters = build_registry(self._options)

    async def run(
        self,
        *,
        webhook_only: bool = False,
        task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED,
    ) -> None:
        """Dispatches until it is cancelled. `TaskGroup.start` returns once it is ready."""
        from dispatcher.app.controller_manager import ControllerManager  # aiohttp is slow to import

        runtime = ControllerManager(self._option_list, self._options, self._adapters)
        await runtime.run(webhook_only=webhook_only, on_ready=task_status.started)
