"""`dispatcher dashboard`"""

from typing import TYPE_CHECKING, Annotated

import anyio
import typer

from dispatcher.cli import habits
from dispatcher.cli.output import say

if TYPE_CHECKING:
    from dispatcher.kube.client import Client


def dashboard(
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port on loopback. 0 takes a free one.")
    ] = 8090,
    namespace: habits.Namespace = None,
    all_namespaces: habits.AllNamespaces = False,
    kubeconfig: habits.Kubeconfig = None,
    context: habits.Context = None,
    config: habits.Config = None,
) -> None:
    """Serve a live, read-only page of the workers and jobs, until Ctrl-C."""
    from dispatcher.serve.dashboard.server import serving
    from dispatcher.survey.watching import watching

    blueprint = habits.blueprint_of(config, kubeconfig, context)
    scope = habits.namespace_of(blueprint, namespace, all_namespaces)

    async def serve(manager: "Client") -> None:
        async with (
            watching(manager, blueprint.configuration, scope, with_events=True) as model,
            serving(model, manager.server, port) as url,
        ):
            say(f"The dashboard is at {url} until you press Ctrl-C")
            await anyio.sleep_forever()

    habits.on_manager(blueprint, serve)
