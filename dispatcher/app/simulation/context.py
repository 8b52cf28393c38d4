"""The manager and the namespace that kubectl would use."""

import os
from pathlib import Path

from dispatcher.kube.credentials import Endpoint
from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.kubeconfig import find_endpoint
from dispatcher.settings.documents import read_documents
from dispatcher.settings.errors import ConfigurationError


def find_context(kubeconfig: Path | None, context: str | None) -> tuple[Endpoint, str]:
    try:
        endpoint = find_endpoint(kubeconfig, context)
    except BadCredentials as error:
        raise ConfigurationError(
            f"{error}. Name the manager's kubeconfig with --kubeconfig, or a fleet with --fleet"
        ) from None
    return endpoint, _namespace_of([kubeconfig] if kubeconfig else _usual_files(), context)


def _usual_files() -> list[Path]:
    listed = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")  # noqa: PTH111
    return [Path(each) for each in listed.split(os.pathsep) if os.access(each, os.F_OK)]


def _namespace_of(files: list[Path], context: str | None) -> str:
    """The files are known to be valid. The first to set something wins."""
    parts = [document.value for file in files for document in read_documents(file)[:1]]
    name = context or next(filter(None, (part.get("current-context") for part in parts)), "")
    contexts = (each for part in parts for each in part.get("contexts") or ())
    named = (each["context"] for each in contexts if str(each["name"]) == str(name))
    return str(next((each.get("namespace") for each in named), None) or "default")
