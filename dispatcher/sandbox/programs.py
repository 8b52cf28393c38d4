"""Where the Kubernetes programs come from: `KUBEBUILDER_ASSETS`, or else conda-forge."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from dispatcher.sandbox import conda
from dispatcher.sandbox.errors import SandboxError

KUBERNETES_VERSION = "1.34.3"
ETCD_VERSION = "3.4.16"


@dataclass(frozen=True, slots=True)
class Programs:
    etcd: Path
    api_server: Path
    controller_manager: Path


async def control_plane(progress: Callable[[str], None] = conda.silently) -> Programs:
    specs = [f"kubernetes-server=={KUBERNETES_VERSION}", f"etcd=={ETCD_VERSION}"]
    names = ("etcd", "kube-apiserver", "kube-controller-manager")
    return Programs(*[await _find(name, "control-plane", specs, progress) for name in names])


async def kubectl(progress: Callable[[str], None] = conda.silently) -> Path:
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
    return await conda.install(bundle, specs, progress) / "bin" / program
