"""Usage: python -m dispatcher.sandbox.kueue_standin KUBECONFIG PORT CERTIFICATE KEY KINDS

KINDS is JSON: for each cluster's name, the names of its job CRDs.
"""

import json
import sys
from collections.abc import Collection
from functools import partial
from pathlib import Path

import anyio

from dispatcher.kube.client import Client
from dispatcher.kube.resources import JOBS, PODS, STATEFUL_SETS
from dispatcher.sandbox import standins
from dispatcher.sandbox.credentials import serving_context
from dispatcher.sandbox.kueue_standin import webhook
from dispatcher.sandbox.kueue_standin.configuration import KueueConfiguration
from dispatcher.sandbox.kueue_standin.job_controller import JobController
from dispatcher.sandbox.kueue_standin.job_kinds import JOB_KINDS
from dispatcher.sandbox.kueue_standin.pod_controller import PodController
from dispatcher.sandbox.kueue_standin.queue_controller import QueueController
from dispatcher.sandbox.kueue_standin.serving import SERVING_KINDS, ServingController
from dispatcher.sandbox.kueue_standin.slices import ElasticUngater
from dispatcher.sandbox.kueue_standin.store import Store
from dispatcher.sandbox.kueue_standin.workload_controller import KueueWorkloadController
from dispatcher.sandbox.resources import CUSTOM_JOB_KINDS


class Kueue:
    def __init__(self, client: Client, crds: Collection[str]) -> None:
        served = [JOBS, PODS, STATEFUL_SETS, *(k for k in CUSTOM_JOB_KINDS if str(k) in crds)]
        self._store = store = Store(client, served)
        self._workloads, self._queues = KueueWorkloadController(store), QueueController(store)
        self.informers = store.informers
        self.loops = [
            self._workloads.run,
            *self._queues.loops,
            PodController(store).run,
            ElasticUngater(store).run,
            *(JobController(store, k).run for k in JOB_KINDS if k.resource in served),
            *(ServingController(store, k).run for k in SERVING_KINDS if k.resource in served),
        ]

    def configure(self, configuration: KueueConfiguration) -> None:
        self._store.configuration = configuration
        self._workloads.enqueue_all()
        self._queues.enqueue_all()


async def main(kubeconfig: str, port: str, certificate: str, key: str, kinds: str) -> None:
    crds = json.loads(kinds)
    kueues: dict[str, Kueue] = {}

    def start(cluster: str, client: Client) -> Kueue:
        kueues[cluster] = Kueue(client, crds[cluster])
        return kueues[cluster]

    def configure(cluster: str, configuration: KueueConfiguration) -> None:
        kueues[cluster].configure(configuration)

    tls = serving_context(Path(certificate), Path(key))
    async with webhook.serving(int(port), tls, configure):
        await standins.serve(Path(kubeconfig), start)


if __name__ == "__main__":
    anyio.run(partial(main, *sys.argv[1:]), backend_options={"use_uvloop": True})
