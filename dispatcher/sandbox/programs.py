"""Finds the Kubernetes programs in `KUBEBUILDER_ASSETS`, or installs them from conda-forge, once.

Conda packages have their prefix written into them, so one cannot be installed elsewhere and then
moved into place. Instead a marker is written last, and a prefix without one is installed again.
"""

import fcntl
import hashlib
import os
import shutil
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import anyio

from dispatcher.sandbox.host import SandboxError, import_extra

KUBERNETES_VERSION = "1.34.3"
ETCD_VERSION = "3.4.16"
CHANNEL = "conda-forge"
_COMPLETE = ".complete"
_LOCK_POLL_SECONDS = 0.2


def silently(_message: str) -> None:
    """The `progress` of a caller that shows none."""


async def install(
    name: str, specs: Sequence[str], progress: Callable[[str], None] = silently
) -> Path:
    """The prefix that holds the packages, with their programs in `bin`."""
    digest = hashlib.sha256("\n".join(sorted(specs)).encode()).hexdigest()[:8]
    prefix = _cache() / f"{name}-{digest}"
    if (prefix / _COMPLETE).exists():
        return prefix
    progress(f"Installing {', '.join(specs)} from {CHANNEL} (first time only)")
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        async with _locked(prefix.with_name(f"{prefix.name}.lock")):
            if not (prefix / _COMPLETE).exists():
                shutil.rmtree(prefix, ignore_errors=True)
                await _download(specs, prefix)
                (prefix / _COMPLETE).touch()
    except OSError as error:
        raise SandboxError(
            f"cannot write to {prefix.parent}: {error.strerror}; "
            "set XDG_CACHE_HOME to a folder that you can write to"
        ) from None
    return prefix


@dataclass(frozen=True, slots=True)
class Programs:
    etcd: Path
    api_server: Path
    controller_manager: Path


async def control_plane(progress: Callable[[str], None] = silently) -> Programs:
    specs = [f"kubernetes-server=={KUBERNETES_VERSION}", f"etcd=={ETCD_VERSION}"]
    names = ("etcd", "kube-apiserver", "kube-controller-manager")
    return Programs(*[await _find(name, "control-plane", specs, progress) for name in names])


async def kubectl(progress: Callable[[str], None] = silently) -> Path:
    return await _find("kubectl", "kubectl", [f"kubernetes-client=={KUBERNETES_VERSION}"], progress)


def path_from_environment(variable: str) -> Path | None:
    """Absolute, because the sandbox's programs run in a folder of their own."""
    if not (value := os.environ.get(variable)):
        return None
    if not Path(value).exists():
        raise SandboxError(f"{variable} names {value}, which does not exist; correct or unset it")
    return Path(value).absolute()


async def _find(
    program: str, bundle: str, specs: Sequence[str], progress: Callable[[str], None]
) -> Path:
    """Each program is looked up alone, since envtest's assets have no controller manager."""
    assets = path_from_environment("KUBEBUILDER_ASSETS")
    if assets and (assets / program).exists():
        return assets / program
    return await install(bundle, specs, progress) / "bin" / program


def _cache() -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(root, "multicluster-dispatcher").absolute()


@asynccontextmanager
async def _locked(path: Path) -> AsyncIterator[None]:
    """The kernel releases the lock if its holder dies. Polling keeps the wait cancellable."""
    with path.open("w") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await anyio.sleep(_LOCK_POLL_SECONDS)
        yield


async def _download(specs: Sequence[str], prefix: Path) -> None:
    rattler = import_extra("rattler")
    downloads = prefix.parent / "downloads"
    try:
        records = await rattler.solve(
            [CHANNEL],
            specs,
            gateway=rattler.Gateway(cache_dir=downloads / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records, prefix, cache_dir=downloads / "packages", show_progress=False
        )
    except Exception as error:  # rattler's errors share no base class
        raise SandboxError(
            f"cannot install {', '.join(specs)} from {CHANNEL}: {str(error).strip()}; "
            "check the network and try again"
        ) from error
