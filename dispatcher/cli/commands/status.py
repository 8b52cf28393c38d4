"""`dispatcher status`"""

from typing import TYPE_CHECKING, Annotated

import typer

from dispatcher.cli import flags

if TYPE_CHECKING:
    from dispatcher.kube.client import Client


def status(
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Keep it up to date until Ctrl-C.")
    ] = False,
    namespace: flags.Namespace = None,
    all_namespaces: flags.AllNamespaces = False,
    output: flags.Output = "table",
    kubeconfig: flags.Kubeconfig = None,
    context: flags.Context = None,
    config: flags.Config = None,
) -> None:
    """Show the workers, their quota, and the jobs that wait and run."""
    from dispatcher.cli.printers.status import follow_status, print_status
    from dispatcher.tools.status.model import watch_fleet

    options = flags.options_of(config, kubeconfig, context)
    scope = flags.namespace_of(options, namespace, all_namespaces)

    async def report(manager: "Client") -> None:
        async with watch_fleet(manager, options.configuration, scope) as model:
            if watch:
                await follow_status(model, output)
            else:
                print_status(model, output)

    flags.on_manager(options, report)
