"""`dispatcher doctor`"""

from functools import partial
from typing import Annotated

import typer

from dispatcher.cli import flags
from dispatcher.cli.output import print_document
from dispatcher.cli.runner import ExitCode, on_manager


def doctor(
    installation: flags.Installation = None,
    config: flags.Config = None,
    service_account: Annotated[
        str | None,
        typer.Option(
            metavar="NAMESPACE/NAME", help="The dispatcher's. The default is the chart's."
        ),
    ] = None,
    back_to_multikueue: Annotated[
        bool,
        typer.Option("--back-to-multikueue", help="Also list what to drain before switching back."),
    ] = False,
    timeout: Annotated[
        int, typer.Option(metavar="SECONDS", min=1, max=3600, help="How long to wait for a reply.")
    ] = 10,
    kubeconfig: flags.KubeconfigFlag = None,
    context: flags.Context = None,
    output: flags.Output = "table",
) -> None:
    """Check the manager and its workers for faults. It gives remedies, and changes nothing."""
    from dispatcher.cli.printers.doctor import print_report
    from dispatcher.tools.doctor.run import run_doctor

    chosen = flags.key_of("--installation", installation)
    account = flags.key_of("--service-account", service_account)
    options = flags.options_of(config, kubeconfig, context)

    check = partial(
        run_doctor,
        given=options.configuration if config else None,
        config_map=chosen,
        service_account=account,
        timeout=timeout,
        back_to_multikueue=back_to_multikueue,
    )
    report = on_manager(options, check)
    if output == "table":
        print_report(report)
    else:
        print_document(report.as_json(), output)
    if report.has_faults:
        raise typer.Exit(ExitCode.FAILED)
