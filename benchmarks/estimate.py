"""What one estimate costs on a large worker. Run it with `python -m benchmarks.estimate`.

The worker's objects come as watch events, with no API server. Before each request some pods are
replaced, and a node too. Times through gRPC include the client's work. Where the clock shows far
more than the CPU, the machine was busy.
"""

import random
import resource
import statistics
import sys
import time
from collections import defaultdict
from itertools import count

import anyio

from dispatcher.estimator import estimator_pb2 as pb
from dispatcher.estimator import protocol
from dispatcher.estimator.grpc_setup import grpc
from dispatcher.estimator_server.listener import serving
from dispatcher.estimator_server.service import EstimatorService
from dispatcher.settings.values import Address
from tests.support.nodes import GPU
from tests.support.seeded_fleets import (
    ZONE,
    FedWorker,
    pod_set,
    requiring,
    some_node,
    some_pod,
    some_pod_set,
)

NODES, PODS = 5_000, 50_000
ROUNDS, PODS_REPLACED = 50, 20
TARGET_MILLISECONDS = 50
CLUSTER = "large"
CHOOSY = {
    "nodeSelector": {"fast": ""},
    "tolerations": [{"key": "spot", "operator": "Exists"}],
    **requiring(
        {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a", "b"]}]},
        {"matchExpressions": [{"key": "rack", "operator": "Gt", "values": ["100"]}]},
    ),
}


class Fleet:
    def __init__(self):
        self.random = random.Random(7)
        self.names = [f"node-{n}" for n in range(NODES)]
        self.worker = FedWorker(*(some_node(self.random, name) for name in self.names))
        self._oldest = count()
        for n in range(PODS):
            self.worker.see(self._pod(n))

    def churn(self):
        for _ in range(PODS_REPLACED):
            n = next(self._oldest)
            self.worker.see(self._pod(n), deleted=True)
            self.worker.see(self._pod(n + PODS))
        node = some_node(self.random, self.random.choice(self.names))
        self.worker.see(node, deleted=True)
        self.worker.see(node)

    def _pod(self, n):
        return some_pod(self.random, f"training-job-{n}", "team", self.random.choice(self.names))


def cases(fleet):
    """New requests each time."""

    def tiny(replicas=1, **spec):
        cpu, memory = fleet.random.randint(10, 100), fleet.random.randint(16, 128)
        return pod_set({"cpu": f"{cpu}m", "memory": f"{memory}Mi"}, replicas, **spec)

    def one(pods):
        return protocol.REPLICAS, protocol.replicas_request(CLUSTER, "team", pods)

    def several(*pod_sets):
        return protocol.SETS, protocol.sets_request(CLUSTER, "team", pod_sets)

    def varied():
        return some_pod_set(fleet.random, fleet.names)

    trainers = pod_set({"cpu": "16", "memory": "64Gi", GPU: "4"}, 16)
    method, after_others = several(tiny(), trainers)
    after_others.assumed_workloads.extend(
        pb.AssumedWorkload(components=several(varied())[1].components) for _ in range(50)
    )
    return {
        "One pod set": one(tiny()),
        "One pod set, with selector and affinity": one(tiny(**CHOOSY)),
        "A launcher and 16 GPU pods": several(tiny(), trainers),
        "The same, after 50 assumed workloads": (method, after_others),
        "Three sets of tiny pods": several(tiny(), tiny(), tiny()),
        "Eight sets of tiny pods, with affinity": several(*(tiny(**CHOOSY) for _ in range(8))),
        "Eight sets of tiny pods": several(*(tiny() for _ in range(8))),
        "Four random pod sets": several(*(varied() for _ in range(4))),
    }


async def measure(fleet):
    """Milliseconds by case and way, and the answers by case."""
    service = EstimatorService(CLUSTER, fleet.worker, client=None)
    directly = {protocol.REPLICAS: service.replicas, protocol.SETS: service.sets}
    times, answers = defaultdict(list), defaultdict(list)
    async with (
        serving(service, Address("127.0.0.1", 0)) as port,
        grpc.aio.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        await channel.channel_ready()
        by_grpc = {
            each: channel.unary_unary(
                each.path, each.request.SerializeToString, each.response.FromString
            )
            for each in directly
        }
        for _ in range(ROUNDS):
            for way, calls in {"direct": directly, "gRPC": by_grpc}.items():
                for name, (method, request) in cases(fleet).items():
                    fleet.churn()
                    started, cpu_before = time.perf_counter(), time.process_time()
                    response = await calls[method](request)
                    times[name, way].append((time.perf_counter() - started) * 1000)
                    times[name, "CPU"].append((time.process_time() - cpu_before) * 1000)
                    is_sets = method is protocol.SETS
                    answers[name].append(response.sets if is_sets else response.replicas)
    return times, answers


def peak_mebibytes():
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def main():
    before = peak_mebibytes()
    fleet = Fleet()
    loaded = peak_mebibytes()
    times, answers = anyio.run(measure, fleet, backend_options={"use_uvloop": True})

    print(f"One estimate over {NODES:,} nodes and {PODS:,} pods, in ms: the median and the worst")
    print(f"  {'':<42}{'answer':>9}{'direct':>14}{'through gRPC':>14}{'CPU, of both':>14}")
    for name, each in answers.items():
        samples = times[name, "direct"], times[name, "gRPC"], times[name, "CPU"]
        figures = "".join(f"{statistics.median(s):8.1f}{max(s):6.1f}" for s in samples)
        print(f"  {name:<42}{statistics.median_low(each):>9,}{figures}")
    print(f"Memory: {loaded - before:.0f} MiB for the worker, {peak_mebibytes():.0f} MiB in all")
    worst = max(map(max, times.values()))
    verdict = "met" if worst <= TARGET_MILLISECONDS else "missed"
    print(f"The worst took {worst:.1f} ms, so the target of {TARGET_MILLISECONDS} ms is {verdict}")


if __name__ == "__main__":
    main()
