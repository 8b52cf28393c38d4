"""Usage: python -m dispatcher.sandbox.kueue_standin KUBECONFIG PORT CERTIFICATE KEY"""

import sys
from functools import partial
from pathlib import Path

import anyio

from dispatcher.kube.client import Client
from dispatcher.sandbox import standins
from dispatcher.sandbox.certificates import serving_context
from dispatcher.sandbox.kueue_standin import webhook
from dispatcher.sandbox.kueue_standin.batch_job import BatchJob
from dispatcher.sandbox.kueue_standin.job_controller import JobController
from dispatcher.sandbox.kueue_standin.queue_controller import QueueController
from dispatcher.sandbox.kueue_standin.store import Store
from dispatcher.sandbox.kueue_standin.workload_controller import WorkloadController

KINDS = (BatchJob(),)


class Kueue:
    def __init__(self, client: Client) -> None:
        store = Store(client, [kind.resource for kind in KINDS])
        self.informers = store.informers
        self.loops = [
            WorkloadController(store).run,
            QueueController(store).run,
            *(JobController(store, kind).run for kind in KINDS),
        ]


async def main(kubeconfig: str, port: str, certificate: str, key: str) -> None:
    async with webhook.serving(KINDS, int(port), serving_context(Path(certificate), Path(key))):
        await standins.serve(Path(kubeconfig), Kueue)


if __name__ == "__main__":
    anyio.run(partial(main, *sys.argv[1:]), backend_options={"use_uvloop": True})
