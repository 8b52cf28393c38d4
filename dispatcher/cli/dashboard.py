"""`dispatcher dashboard`"""

from typing import TYPE_CHECKING, Annotated

import anyio
import typer

from dispatcher.cli import flags
from dispatcher.cli.output import say

if TYPE_CHECKING:
    from dispatcher.kube.client import Client


def dashboard(
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port on loopback. 0 takes a free one.")
    ] = 8090,
    namespace: flags.Namespace = None,
    all_namespaces: flags.AllNamespaces = False,
    kubeconfig: flags.Kubeconfig = None,
    context: flags.Context = None,
    config: flags.Config = None,
) -> None:
    """Serve a live, read-only page of the workers and jobs, until Ctrl-C."""
    from dispatcher.tools.status.dashboard import serve_dashboard
    from dispatcher.tools.status.model import watch_fleet

    options = flags.options_of(config, kubeconfig, context)
    scope = flags.namespace_of(options, namespace, all_namespaces)

    async def serve(manager: "Client") -> None:
        async with (
            watch_fleet(manager, options.configuration, scope, with_events=True) as model,
            serve_dashboard(model, manager.server, port) as url,
        ):
            say(f"The dashboard is at {url} until you press Ctrl-C")
            await anyio.sleep_forever()

    flags.on_manager(options, serve)
