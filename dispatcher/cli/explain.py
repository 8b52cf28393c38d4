"""`dispatcher explain`"""

from typing import Annotated

import typer

from dispatcher.cli import habits


def explain(
    job: Annotated[str, typer.Argument(metavar="JOB", help="NAME, or KIND/NAME.")],
    namespace: habits.Namespace = None,
    output: habits.Output = "table",
    kubeconfig: habits.Kubeconfig = None,
    context: habits.Context = None,
    config: habits.Config = None,
) -> None:
    """Say where a job is, or why it waits."""
    from dispatcher.app.adapters import build_registry
    from dispatcher.cli.explain_output import show
    from dispatcher.survey.inquiry import inquire

    blueprint = habits.blueprint_of(config, kubeconfig, context)
    scope = habits.namespace_of(blueprint, namespace)
    adapters = build_registry(blueprint)
    found = habits.on_manager(blueprint, lambda manager: inquire(manager, adapters, scope, job))
    show(found, output)
