"""The objects that join a sandbox's clusters into a fleet, and the fleet of the demo."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dispatcher.kube.flowcontrol import all_of
from dispatcher.kube.resources import Json
from dispatcher.kueue import api
from dispatcher.sandbox import manifests
from dispatcher.sandbox.resources import new
from dispatcher.sandbox.sandbox import Sandbox


@dataclass(frozen=True, slots=True)
class WorkerLayout:
    """A worker's quota, and the labels and annotations of its MultiKueueCluster."""

    name: str
    cpu: str = "8"
    memory: str = "32Gi"
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Layout:
    """`name` is that of every flavor and queue, of the MultiKueueConfig and of its check."""

    name: str
    workers: Sequence[WorkerLayout]
    namespace: str = "default"
    secrets_namespace: str = manifests.KUEUE_NAMESPACE
    cluster_prefix: str = ""
    controller_name: str = api.MULTIKUEUE
    extra_checks: Sequence[str] = ()
    extra_worker_queues: Sequence[str] = ()
    manager_cpu: str = "1000"
    manager_memory: str = "4000Gi"

    def cluster_name(self, worker: str) -> str:
        """The name of the worker's MultiKueueCluster."""
        return self.cluster_prefix + worker

    def on_worker(self, worker: WorkerLayout) -> list[Json]:
        extra = [
            manifests.local_queue(name, self.namespace, self.name)
            for name in self.extra_worker_queues
        ]
        return [*self._queues(worker.cpu, worker.memory), *extra]

    def on_manager(self, kubeconfigs: Mapping[str, str]) -> list[Json]:
        """`kubeconfigs` are by worker's name."""
        objects = []
        for worker in self.workers:
            secret = f"{worker.name}-secret"
            name = self.cluster_name(worker.name)
            objects += [
                manifests.kubeconfig_secret(
                    secret, self.secrets_namespace, kubeconfigs[worker.name]
                ),
                manifests.multikueue_cluster(name, secret, worker.labels, worker.annotations),
            ]
        clusters = [self.cluster_name(worker.name) for worker in self.workers]
        return [
            *objects,
            new(api.MULTIKUEUE_CONFIGS, self.name, spec={"clusters": clusters}),
            manifests.admission_check(self.name, self.controller_name, config=self.name),
            *self._queues(self.manager_cpu, self.manager_memory, self.name, *self.extra_checks),
        ]

    async def apply_to(self, sandbox: Sandbox) -> None:
        await all_of(
            sandbox.workers[each.name].apply(*self.on_worker(each)) for each in self.workers
        )
        kubeconfigs = {name: worker.kubeconfig for name, worker in sandbox.workers.items()}
        await sandbox.manager.apply(*self.on_manager(kubeconfigs))

    def _queues(self, cpu: str, memory: str, *checks: str) -> list[Json]:
        return [
            new(api.RESOURCE_FLAVORS, self.name),
            manifests.cluster_queue(self.name, {"cpu": cpu, "memory": memory}, checks),
            manifests.local_queue(self.name, self.namespace, self.name),
        ]


DEMO = Layout(
    "demo",
    workers=(
        WorkerLayout("worker1", "4", "16Gi", labels={"price": "0.4", "tier": "spot"}),
        WorkerLayout("worker2", "8", "32Gi", labels={"price": "1.1", "tier": "reserved"}),
        WorkerLayout("worker3", "16", "64Gi", labels={"price": "2.5", "tier": "on-demand"}),
    ),
    # Kueue's samples use this queue. They define it on the manager, so there the name stays free.
    extra_worker_queues=("user-queue",),
)
