"""A manager and its workers, joined as an administrator would join them."""

from benchmarks.stub import objects
from benchmarks.stub.clock import Clock
from benchmarks.stub.cluster import Cluster
from benchmarks.stub.manager import Manager
from benchmarks.stub.tally import Tally
from benchmarks.stub.worker import Worker
from dispatcher.kube.resources import NAMESPACES
from dispatcher.kueue import api, names
from dispatcher.sandbox import manifests
from dispatcher.sandbox.credentials import ClusterAccess
from dispatcher.sandbox.resources import new, resource_of

_TOKEN = "unchecked" * 100  # as long as a service account's


def worker_names(count: int) -> list[str]:
    return [f"worker{number:03}" for number in range(1, count + 1)]


def access_to(cluster: str, address: str, ca: bytes) -> ClusterAccess:
    return ClusterAccess(cluster, f"{address}/{cluster}", ca, _TOKEN)


class World:
    def __init__(self, workers: int, slots: int, address: str, ca: bytes) -> None:
        self.tally = tally = Tally()
        self.clock = clock = Clock(on_fault=tally.faults.append)
        self.manager = Manager(clock, tally)
        self.workers = [Worker(name, slots, clock, tally) for name in worker_names(workers)]
        self.clusters: dict[str, Cluster] = {c.name: c for c in (self.manager, *self.workers)}

        # A config may list only twenty clusters, so a label brings in the rest.
        config = new(api.MULTIKUEUE_CONFIGS, objects.QUEUE, spec={"clusters": worker_names(1)})
        config["metadata"]["annotations"] = {names.CLUSTER_SELECTOR: "fleet=stub"}
        fixtures = [
            new(NAMESPACES, objects.NAMESPACE),
            new(NAMESPACES, manifests.KUEUE_NAMESPACE),
            config,
            manifests.admission_check(objects.QUEUE, api.MULTIKUEUE, objects.QUEUE),
        ]
        for name in worker_names(workers):
            kubeconfig = access_to(name, address, ca).kubeconfig
            fixtures += [
                manifests.kubeconfig_secret(name, manifests.KUEUE_NAMESPACE, kubeconfig),
                manifests.multikueue_cluster(name, name, {"fleet": "stub"}, {}),
            ]
        for obj in fixtures:
            self.manager.add(resource_of(obj), obj, "kubectl")
