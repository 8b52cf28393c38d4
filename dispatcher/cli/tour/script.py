"""The demo: a dozen Jobs, watched from the manager until all are complete."""

import anyio
from rich.live import Live

from dispatcher.cli.tour.board import Board, Row
from dispatcher.cli.tour.stage import Narrator, staged
from dispatcher.kube.informer import Informer
from dispatcher.kube.resources import JOBS
from dispatcher.kueue.api import WORKLOADS
from dispatcher.sandbox import Sandbox, SandboxError, manifests
from dispatcher.sandbox.layout import DEMO

# Name, pods, CPUs for each, and seconds. Together they want more than the fleet has.
_JOBS = (
    ("etl-1", 1, 2, 9),
    ("etl-2", 1, 2, 7),
    ("train-1", 2, 2, 8),
    ("render-1", 3, 4, 8),
    ("train-2", 2, 2, 10),
    ("index-1", 1, 2, 7),
    ("index-2", 1, 2, 6),
    ("etl-3", 1, 2, 4),
    ("train-3", 2, 2, 4),
    ("report-1", 1, 1, 3),
    ("render-2", 2, 4, 4),
    ("report-2", 1, 1, 3),
)
_SECONDS_BETWEEN_JOBS = 0.5
_SECONDS_BETWEEN_FRAMES = 0.1
_PATIENCE_SECONDS = 180


async def play() -> None:
    narrator = Narrator()
    async with staged(narrator, with_dispatcher=True) as sandbox:
        narrator.say(f"Submitting {len(_JOBS)} Jobs. Each goes to the cheapest worker with room")
        with anyio.move_on_after(_PATIENCE_SECONDS) as patience:
            await _watch(sandbox, narrator)
        if patience.cancelled_caught:
            raise SandboxError(f"the Jobs did not complete within {_PATIENCE_SECONDS} s")
        narrator.say(f"All {len(_JOBS)} Jobs are complete on the manager")


async def _watch(sandbox: Sandbox, narrator: Narrator) -> None:
    jobs, workloads = Informer(JOBS), Informer(WORKLOADS)
    board = Board([name for name, *_ in _JOBS], jobs.cache, workloads.cache)
    told: set[tuple[str, str]] = set()

    def tell_news(rows: list[Row]) -> None:
        for row in rows:
            if row.worker and (row.job, row.state) not in told:
                told.add((row.job, row.state))
                narrator.say(f"{row.job}: {row.state} on {row.worker}")

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(jobs.run, sandbox.manager.client)
        tasks.start_soon(workloads.run, sandbox.manager.client)
        tasks.start_soon(_submit, sandbox)
        with Live(console=narrator.console, auto_refresh=False) as live:
            while not board.is_complete:
                await anyio.sleep(_SECONDS_BETWEEN_FRAMES)
                live.update(board.render(), refresh=True)
                if not narrator.console.is_terminal:  # where the table shows only at the end
                    tell_news(board.rows())
        narrator.console.print()
        tasks.cancel_scope.cancel()


async def _submit(sandbox: Sandbox) -> None:
    for name, pods, cpus, seconds in _JOBS:
        job = manifests.job(
            name, DEMO.namespace, DEMO.name, pods=pods, cpu=str(cpus), seconds=seconds
        )
        await sandbox.manager.client.create(JOBS, job)
        await anyio.sleep(_SECONDS_BETWEEN_JOBS)
