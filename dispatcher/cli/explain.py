"""`dispatcher explain`"""

from typing import Annotated

import typer

from dispatcher.cli import flags


def explain(
    job: Annotated[str, typer.Argument(metavar="JOB", help="NAME, or KIND/NAME.")],
    namespace: flags.Namespace = None,
    output: flags.Output = "table",
    kubeconfig: flags.Kubeconfig = None,
    context: flags.Context = None,
    config: flags.Config = None,
) -> None:
    """Say where a job is, or why it waits."""
    from dispatcher.app.adapters import build_registry
    from dispatcher.cli.printers.status import print_explanation
    from dispatcher.tools.status.explain import explain_job

    options = flags.options_of(config, kubeconfig, context)
    scope = flags.namespace_of(options, namespace)
    adapters = build_registry(options)
    found = flags.on_manager(options, lambda manager: explain_job(manager, adapters, scope, job))
    print_explanation(found, output)
