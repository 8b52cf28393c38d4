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
from dispatcher.sandbox.certificates import serving_context
from dispatcher.sandbox.kueue_standin import webhook
from dispatcher.sandbox.kueue_standin.elastic_ungater import ElasticUngater
from dispatcher.sandbox.kueue_standin.job_controller import JobController
from dispatcher.sandbox.kueue_standin.job_kinds import JOB_KINDS
from dispatcher.sandbox.kueue_standin.pod_controller import PodController
from dispatcher.sandbox.kueue_standin.queue_controller import QueueController
from dispatcher.sandbox.kueue_standin.serving_controller import ServingController
from dispatcher.sandbox.kueue_standin.serving_kinds import SERVING_KINDS
from dispatcher.sandbox.kueue_standin.store import Store
from dispatcher.sandbox.kueue_standin.workload_controller import WorkloadController
from dispatcher.sandbox.resources import CUSTOM_JOB_KINDS


class Kueue:
    def __init__(self, client: Client, crds: Collection[str]) -> None:
        served = [JOBS, PODS, STATEFUL_SETS, *(k for k in CUSTOM_JOB_KINDS if str(k) in crds)]
        store = Store(client, served)
        self.informers = store.informers
        self.loops = [
            WorkloadController(store).run,
            QueueController(store).run,
            PodController(store).run,
            ElasticUngater(store).run,
            *(JobController(store, k).run for k in JOB_KINDS if k.resource in served),
            *(ServingController(store, k).run for k in SERVING_KINDS if k.resource in served),
        ]


async def main(kubeconfig: str, port: str, certificate: str, key: str, kinds: str) -> None:
    crds = json.loads(kinds)
    async with webhook.serving(int(port), serving_context(Path(certificate), Path(key))):
        await standins.serve(Path(kubeconfig), lambda name, client: Kueue(client, crds[name]))


if __name__ == "__main__":
    anyio.run(partial(main, *sys.argv[1:]), backend_options={"use_uvloop": True})
