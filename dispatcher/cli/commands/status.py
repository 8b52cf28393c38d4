"""`dispatcher status`, `explain` and `dashboard`"""

from typing import TYPE_CHECKING, Annotated

import anyio
import typer

from dispatcher.cli import flags
from dispatcher.cli.output import say
from dispatcher.cli.runner import on_manager

if TYPE_CHECKING:
    from dispatcher.kube.client import Client


def status(
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Keep it up to date until Ctrl-C.")
    ] = False,
    namespace: flags.Namespace = None,
    all_namespaces: flags.AllNamespaces = False,
    output: flags.Output = "table",
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
    installation: flags.Installation = None,
    config: flags.Config = None,
) -> None:
    """Show the workers, their queues, and unfinished or failed jobs."""
    from dispatcher.app.adapters import build_registry
    from dispatcher.cli.printers.status import follow_status, print_status
    from dispatcher.cli.settings import options_for_reading
    from dispatcher.tools.status.model import watch_fleet

    options = flags.options_of(config, kubeconfig, context)
    scope = flags.namespace_of(options, namespace, all_namespaces)

    async def report(manager: "Client") -> None:
        in_force = await options_for_reading(manager, options, installation)
        configuration, adapters = in_force.configuration, build_registry(in_force)
        async with watch_fleet(manager, configuration, scope, adapters=adapters) as model:
            if watch:
                await follow_status(model, output)
            else:
                print_status(model, output)

    on_manager(options, report)


def explain(
    job: flags.JobName,
    namespace: flags.Namespace = None,
    output: flags.Output = "table",
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
    installation: flags.Installation = None,
    config: flags.Config = None,
) -> None:
    """Say where a job is, or why it waits."""
    from dispatcher.app.adapters import build_registry
    from dispatcher.cli.printers.explain import print_explanation
    from dispatcher.cli.settings import options_for_reading
    from dispatcher.tools.status.explain import explain_job

    options = flags.options_of(config, kubeconfig, context)
    scope = flags.namespace_of(options, namespace)

    async def report(manager: "Client") -> None:
        adapters = build_registry(await options_for_reading(manager, options, installation))
        print_explanation(await explain_job(manager, adapters, scope, job), output)

    on_manager(options, report)


def dashboard(
    port: Annotated[
        int, typer.Option(metavar="PORT", min=0, max=65535, help="On loopback. 0 takes a free one.")
    ] = 8090,
    namespace: flags.Namespace = None,
    all_namespaces: flags.AllNamespaces = False,
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
    installation: flags.Installation = None,
    config: flags.Config = None,
) -> None:
    """Serve a live, read-only page of the workers and jobs."""
    from dispatcher.app.adapters import build_registry
    from dispatcher.cli.settings import options_for_reading
    from dispatcher.tools.status.dashboard import serve_dashboard
    from dispatcher.tools.status.model import watch_fleet

    options = flags.options_of(config, kubeconfig, context)
    scope = flags.namespace_of(options, namespace, all_namespaces)

    async def serve(manager: "Client") -> None:
        in_force = await options_for_reading(manager, options, installation)
        configuration, adapters = in_force.configuration, build_registry(in_force)
        async with (
            watch_fleet(
                manager, configuration, scope, adapters=adapters, with_events=True
            ) as model,
            serve_dashboard(model, manager.server, port) as url,
        ):
            say(f"The dashboard is at {url} until you press Ctrl-C")
            await anyio.sleep_forever()

    on_manager(options, serve)
