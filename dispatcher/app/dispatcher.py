"""The public face of the composition root."""

import anyio
from anyio.abc import TaskStatus

from dispatcher.app.adapters import build_registry
from dispatcher.app.blueprint import Blueprint, Option


class Dispatcher:
    """One dispatcher. It has no global state, so several can share a process.

    A fault that its operator must mend is raised as a `ConfigurationError`: here if the options
    show it, and otherwise when `run` starts. All else is retried.
    """

    def __init__(self, *options: Option) -> None:
        self._options = options
        self._blueprint = Blueprint.of(options)
        self._adapters = build_registry(self._blueprint)

    async def run(
        self,
        *,
        webhook_only: bool = False,
        task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED,
    ) -> None:
        """Dispatches until it is cancelled. `TaskGroup.start` returns once it is ready."""
        from dispatcher.app.runtime import Runtime  # aiohttp is slow to import

        runtime = Runtime(self._options, self._blueprint, self._adapters)
        await runtime.run(webhook_only=webhook_only, on_ready=task_status.started)
