"""`dispatcher estimator`. Its flags have the names of Karmada's."""

from functools import partial
from pathlib import Path
from typing import Annotated

import structlog
import typer
from pydantic import TypeAdapter, ValidationError

from dispatcher.cli import flags
from dispatcher.cli.runner import run_until_signalled
from dispatcher.settings.files import TlsFiles
from dispatcher.settings.values import Address, BindAddress
from dispatcher.telemetry.logs import configure_logging

log = structlog.get_logger()


def estimator(
    cluster_name: Annotated[
        str, typer.Option(metavar="NAME", help="The name of the worker's MultiKueueCluster.")
    ],
    kubeconfig: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The worker's kubeconfig. Found as kubectl finds it."),
    ] = None,
    context: flags.Context = None,
    server_port: Annotated[
        int, typer.Option(metavar="PORT", min=0, max=65535, help="For gRPC. 0 takes a free one.")
    ] = 10352,
    bind_address: Annotated[
        str, typer.Option(metavar="HOST", help="Where gRPC listens. The default is everywhere.")
    ] = "",
    grpc_auth_cert_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Serve TLS with this certificate.")
    ] = None,
    grpc_auth_key_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The certificate's key.")
    ] = None,
    grpc_client_ca_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Require client certificates from this authority."),
    ] = None,
    insecure_skip_grpc_client_verify: Annotated[
        bool, typer.Option(help="Ignore --grpc-client-ca-file.", show_default=False)
    ] = False,
    health_probe_bind_address: Annotated[
        str, typer.Option(metavar="ADDRESS", help="For /healthz and /readyz. 0 turns them off.")
    ] = ":10351",
    log_level: flags.LogLevel = "info",
    log_format: flags.LogFormat = "auto",
) -> None:
    """Serve estimates of how many pods fit on a worker."""
    from dispatcher.estimator_server.run import follow_kubeconfig, run_estimator
    from dispatcher.kube.exec_plugin import is_at_a_terminal

    if not cluster_name:
        raise typer.BadParameter("it must not be empty", param_hint="--cluster-name")
    client_ca = None if insecure_skip_grpc_client_verify else grpc_client_ca_file
    tls = _tls(grpc_auth_cert_file, grpc_auth_key_file, client_ca)
    probes = _probe_address(health_probe_bind_address)
    configure_logging(log_level, log_format)
    address = Address(bind_address, server_port)
    serve = partial(run_estimator, cluster_name, address=address, tls=tls, probes=probes)
    find = partial(flags.rest_config_of, "worker", kubeconfig, context, attended=is_at_a_terminal())
    run = partial(follow_kubeconfig, find, serve)
    if stopped_by := run_until_signalled(run):
        log.info("Stopped", signal=stopped_by.name)


def _tls(certificate: Path | None, key: Path | None, client_ca: Path | None) -> TlsFiles | None:
    if certificate and key:
        return TlsFiles(
            certificate,
            key,
            client_ca,
            certificate_setting="--grpc-auth-cert-file and --grpc-auth-key-file",
            authority_setting="--grpc-client-ca-file",
        )
    if certificate or key or client_ca:
        raise typer.BadParameter("TLS needs both --grpc-auth-cert-file and --grpc-auth-key-file")
    return None


def _probe_address(text: str) -> Address | None:
    try:
        return TypeAdapter[Address | None](BindAddress).validate_python(text)
    except ValidationError:
        raise typer.BadParameter(
            'it must be an address such as ":10351", or "0" for off',
            param_hint="--health-probe-bind-address",
        ) from None
