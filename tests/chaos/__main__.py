"""`python -m tests.chaos`"""

import os
import secrets
import signal
import tempfile
from pathlib import Path
from typing import Annotated

import anyio
import typer

from dispatcher.sandbox import Sandbox, SandboxError
from tests.chaos.run import WORKERS, run_chaos
from tests.integration.conftest import SHARED

FEWEST_JOBS = 20  # with fewer, some faults find nothing to strike
MOST_JOBS = 1000


def main(
    jobs: Annotated[int, typer.Option(min=FEWEST_JOBS, max=MOST_JOBS)] = 300,
    seed: Annotated[
        int | None, typer.Option(help="Repeats a run's jobs and faults, though not its races.")
    ] = None,
):
    """Run Jobs through the dispatcher under faults, and check that each runs once."""
    seed = secrets.randbelow(1_000_000) if seed is None else seed
    typer.echo(f"Chaos with --jobs {jobs} --seed {seed}")
    # Ending as on Ctrl-C leaves no dispatcher behind.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        anyio.run(_run, jobs, seed)
    except SandboxError as error:
        typer.echo(error, err=True)
        raise typer.Exit(2) from None


async def _run(jobs, seed):
    upstream = SHARED / "kueue-crds"
    crds = upstream if upstream.is_dir() and "KUEUE_CRDS" not in os.environ else None
    evidence = Path(tempfile.gettempdir(), f"dispatcher-chaos-{seed}-{secrets.token_hex(4)}")
    async with Sandbox.start(WORKERS, typer.echo, default_crds=crds) as sandbox:
        report = await run_chaos(
            sandbox, jobs=jobs, seed=seed, evidence=evidence, progress=typer.echo
        )
    typer.echo("\n".join(["", report.table(), "", *report.problems]))
    if report.problems:
        typer.echo(f"FAILED. The logs, and the history of each job named above, are in {evidence}")
        raise typer.Exit(1)
    typer.echo("Passed")


if __name__ == "__main__":
    typer.run(main)
