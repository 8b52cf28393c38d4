"""Finds the kubeconfig and the context that kubectl would use."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from dispatcher.kube import kubeconfig_file, loader
from dispatcher.kube.credentials import Endpoint, read_file
from dispatcher.kube.errors import BadCredentials
from dispatcher.kube.kubeconfig_file import KINDS, Entry, Kind
from dispatcher.kube.resources import Json


class NoKubeconfig(BadCredentials):
    """There is no file where one was looked for."""


class NoContext(BadCredentials):
    """No context is chosen, or one that does not exist."""

    def __init__(self, message: str, choices: list[str]) -> None:
        super().__init__(message)
        self.choices = choices


class Kubeconfig:
    """As with kubectl, an entry may be incomplete so long as it is not the one in use."""

    def __init__(self, documents: Sequence[tuple[Json, Path | None]]) -> None:
        """The first to set something wins. kubernetes-asyncio would take the last's context."""
        self.entries: dict[Kind, dict[str, Entry]] = {kind: {} for kind in KINDS}
        self._current = ""
        for document, file in documents:
            self._current = self._current or str(document.get("current-context") or "")
            for kind in KINDS:
                for entry in kubeconfig_file.entries(document, kind, file):
                    self.entries[kind].setdefault(entry.name, entry)

    @classmethod
    def parse(cls, text: bytes) -> "Kubeconfig":
        return cls([(kubeconfig_file.parse(text), None)])

    @classmethod
    def read(cls, files: Iterable[Path]) -> "Kubeconfig":
        return cls([(kubeconfig_file.read(file), file.absolute()) for file in files])

    def select(self, context: str | None = None) -> tuple[Entry, Entry]:
        """The context's cluster and user. This reads no file and runs nothing."""
        chosen = self._context(context)
        if "cluster" not in chosen.settings:
            raise BadCredentials(f"the kubeconfig's context {chosen.name!r} names no cluster")
        user = self._named_by(chosen, "user") if "user" in chosen.settings else Entry("", {})
        return self._named_by(chosen, "cluster"), user

    def endpoint(self, context: str | None = None, *, attended: bool = False) -> Endpoint:
        return loader.load_endpoint(*self.select(context), attended=attended)

    def namespace(self, context: str | None = None) -> str:
        return str(self._context(context).settings.get("namespace", "default"))

    def _context(self, context: str | None) -> Entry:
        name, contexts = context or self._current, self.entries["context"]
        if not name or name not in contexts:
            lacking = f"context {name!r}" if name else "current-context"
            raise NoContext(f"the kubeconfig has no {lacking}", list(contexts))
        return contexts[name]

    def _named_by(self, context: Entry, kind: Kind) -> Entry:
        name = str(context.settings[kind])
        if name not in self.entries[kind]:
            raise BadCredentials(f"the kubeconfig has no {kind} {name!r}")
        return self.entries[kind][name]


def find_endpoint(
    path: Path | None = None, context: str | None = None, *, attended: bool = True
) -> Endpoint:
    """Looks where kubectl does: `path`, `KUBECONFIG` or ~/.kube/config, and then the pod.

    If it is `attended`, a credential plugin may ask a person to sign in.
    """
    if kubeconfig := _find(path):
        return kubeconfig.endpoint(context, attended=attended)
    return loader.load_in_cluster_endpoint()


def find_namespace(path: Path | None = None, context: str | None = None) -> str:
    """The namespace that kubectl would use without `-n`."""
    if kubeconfig := _find(path):
        return kubeconfig.namespace(context)
    return read_file(loader.SERVICE_ACCOUNT / "namespace").decode(errors="replace").strip()


def find_contexts(path: Path | None = None) -> list[str]:
    kubeconfig = _find(path)
    return sorted(kubeconfig.entries["context"]) if kubeconfig else []


def _find(path: Path | None) -> Kubeconfig | None:
    """None in a pod that has no kubeconfig."""
    if path:
        return Kubeconfig.read([path])
    listed = [Path(each) for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
    # Unlike pathlib, these two bear a home that is unknown or closed to us, as a pod's often is.
    candidates = listed or [Path(os.path.expanduser("~/.kube/config"))]  # noqa: PTH111
    if present := [each for each in candidates if os.access(each, os.F_OK)]:
        return Kubeconfig.read(present)
    if os.environ.get("KUBERNETES_SERVICE_HOST"):
        return None
    places = " or ".join(map(str, candidates))
    raise NoKubeconfig(f"there is no kubeconfig at {places}, and this is not a pod")
