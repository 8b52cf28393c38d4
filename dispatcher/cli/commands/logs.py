"""`dispatcher logs`"""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from dispatcher.app.adapters import build_registry
from dispatcher.cli import flags
from dispatcher.cli.output import note
from dispatcher.cli.runner import on_manager

if TYPE_CHECKING:
    from dispatcher.kube.client import Client


def logs(
    job: flags.JobName,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Stream until the containers end.")
    ] = False,
    container: Annotated[
        str | None,
        typer.Option("--container", "-c", metavar="NAME", help="The default is each Pod's first."),
    ] = None,
    tail: Annotated[
        int, typer.Option(metavar="LINES", min=-1, help="Only the last lines of each; -1 is all.")
    ] = -1,
    worker_context: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Read on the worker, with this context. The default has the worker's name.",
            autocompletion=flags.complete_context,
        ),
    ] = None,
    namespace: flags.Namespace = None,
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
) -> None:
    """Print a job's logs. Unless remotePods is on, it needs your context for the job's worker."""
    from dispatcher.fleet.lookup import find_job
    from dispatcher.tools.logs.reader import LogReader

    options = flags.options_of(None, kubeconfig, context)
    kinds = [adapter.resource for adapter in build_registry(options)]
    reader = LogReader(
        namespace=flags.namespace_of(options, namespace),
        reference=job,
        kubeconfig=kubeconfig,
        worker_context=worker_context,
        container=container,
        follow=follow,
        tail=None if tail < 0 else tail,
        write=_write,
        note=note,
    )

    async def read(manager: "Client") -> None:
        await reader.read(manager, await find_job(manager, kinds, reader.namespace, job))

    on_manager(options, read)


def _write(content: bytes) -> None:
    """Unchanged, as kubectl does: a log may be binary, or in colour."""
    sys.stdout.buffer.write(content)
    sys.stdout.buffer.flush()
