import sys
from pathlib import Path

import anyio

from dispatcher.sandbox import standins
from dispatcher.sandbox.credentials import serving_context
from dispatcher.sandbox.kubelet_standin.kubelet import Kubelet

if __name__ == "__main__":
    kubeconfig, certificate, key = map(Path, sys.argv[1:])
    anyio.run(
        standins.serve,
        kubeconfig,
        lambda name, client: Kubelet(name, client, serving_context(certificate, key)),
        backend_options={"use_uvloop": True},
    )
