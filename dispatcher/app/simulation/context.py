"""The manager and the namespace that kubectl would use."""

from pathlib import Path

from dispatcher.kube.credentials import Endpoint
from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.kubeconfig import find_endpoint, find_namespace
from dispatcher.settings.errors import ConfigurationError


def find_context(kubeconfig: Path | None, context: str | None) -> tuple[Endpoint, str]:
    try:
        return find_endpoint(kubeconfig, context), find_namespace(kubeconfig, context)
    except BadCredentials as error:
        raise ConfigurationError(
            f"{error}. Name the manager's kubeconfig with --kubeconfig, or a fleet with --fleet"
        ) from None
