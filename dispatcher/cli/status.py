"""`dispatcher status`"""

from typing import TYPE_CHECKING, Annotated

import typer

from dispatcher.cli import habits

if TYPE_CHECKING:
    from dispatcher.kube.client import Client


def status(
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Keep it up to date until Ctrl-C.")
    ] = False,
    namespace: habits.Namespace = None,
    all_namespaces: habits.AllNamespaces = False,
    output: habits.Output = "table",
    kubeconfig: habits.Kubeconfig = None,
    context: habits.Context = None,
    config: habits.Config = None,
) -> None:
    """Show the workers, their quota, and the jobs that wait and run."""
    from dispatcher.cli.status_output import follow, show
    from dispatcher.survey.watching import watching

    blueprint = habits.blueprint_of(config, kubeconfig, context)
    scope = habits.namespace_of(blueprint, namespace, all_namespaces)

    async def report(manager: "Client") -> None:
        async with watching(manager, blueprint.configuration, scope) as model:
            if watch:
                await follow(model, output)
            else:
                show(model, output)

    habits.on_manager(blueprint, report)
