"""What the controller does by itself, in orders of events that a real server seldom shows."""

from contextlib import nullcontext
from itertools import count
from types import SimpleNamespace

import anyio
import pytest

from dispatcher.controllers.dependencies import Undeliverable
from dispatcher.controllers.dependencies.namespaces import NamespaceController
from dispatcher.fleet.fleet import build_fleet
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.routes import Routes
from dispatcher.fleet.worker import Worker
from dispatcher.kube.errors import AlreadyExists, Forbidden
from dispatcher.kube.meta import merged
from dispatcher.kube.resources import NAMESPACES, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.sandbox import manifests
from dispatcher.sandbox.resources import new
from dispatcher.settings.configuration import Configuration
from tests.unit.kube.objects import running

ENFORCE = "pod-security.kubernetes.io/enforce"
TEAM = new(NAMESPACES, "team")
VERSIONS = count(1)


def stored(obj, **metadata):
    identity = {"uid": ObjectKey.of(obj).name, "resourceVersion": str(next(VERSIONS))}
    return merged(obj, {"metadata": identity | metadata})


def mirror(queue="q"):
    workload = new(api.WORKLOADS, "train", "team", spec={"queueName": queue})
    marks = {names.MANAGER_UID: "kube-system"}
    return stored(workload, labels={api.ORIGIN: "multikueue"}, annotations=marks)


class RecordingClient:
    def __init__(self):
        self.writes, self.error = [], None

    async def create(self, kind, obj):
        if self.error:
            raise self.error
        self.writes.append(f"create {kind.kind}")
        return stored(obj)

    async def get(self, *_):
        return stored(TEAM)

    async def patch_unchanged(self, kind, obj, patch):
        self.writes.append(f"patch {kind.kind}")
        return stored(merged(obj, patch))


@pytest.fixture
async def east():
    configuration = Configuration.model_validate({"dependencies": {"namespaces": "Always"}})
    manager = ManagerCluster(None, configuration, ())
    fleet, routes = build_fleet(manager, configuration), Routes(manager, configuration)
    for informer, obj in (
        (manager.namespaces, new(NAMESPACES, "kube-system")),
        (manager.namespaces, TEAM),
        (manager.local_queues, manifests.local_queue("q", "team", "main")),
        (manager.local_queues, manifests.local_queue("default", "team", "main")),
        (manager.checks, manifests.admission_check("check", configuration.controller_name, "c")),
        (manager.configs, new(api.MULTIKUEUE_CONFIGS, "c", spec={"clusters": ["east"]})),
        (manager.clusters, manifests.multikueue_cluster("east", "east", {"region": "us"}, {})),
    ):
        informer.cache.record(stored(obj))
    kinds = NAMESPACES, api.LOCAL_QUEUES, api.CLUSTER_QUEUES
    worker = fleet.workers["east"] = Worker("east", "multikueue", {}, kinds, {})
    fleet.index.follow(worker)
    for informer in worker.informers:
        informer.healthy = True
    worker.capacity[api.CLUSTER_QUEUES].cache.record(stored(manifests.cluster_queue("main", {})))
    client, controller = RecordingClient(), NamespaceController(manager, fleet, routes)
    worker.requesting = lambda: nullcontext(client)

    async def record(informer, obj):
        informer.cache.record(obj)
        await anyio.wait_all_tasks_blocked()

    async with running(controller.run()):
        await anyio.wait_all_tasks_blocked()
        yield SimpleNamespace(
            manager=manager,
            worker=worker,
            client=client,
            record=record,
            send_ahead=lambda queue: controller.send_ahead(worker, client, mirror(queue)),
        )


async def test_a_mirror_that_lands_after_its_queue_was_deleted_gets_another(east):
    await east.record(east.worker.capacity[NAMESPACES], stored(TEAM))

    await east.record(east.worker.mirrors, mirror())

    assert east.client.writes == ["create LocalQueue"]


async def test_a_namespace_that_turns_out_to_be_the_workers_gets_no_default_queue(east):
    east.client.error = AlreadyExists(409, "taken")

    with pytest.raises(Undeliverable, match="would take all the jobs"):
        await east.send_ahead("default")


async def test_a_role_that_may_list_but_not_create_is_told_the_remedy(east):
    east.client.error = Forbidden(403, "no")

    with pytest.raises(Undeliverable, match=r"refused Namespace team: no\. .*join --all"):
        await east.send_ahead("q")


async def test_labels_reach_no_namespace_of_the_workers_own(east):
    await east.record(east.worker.capacity[NAMESPACES], stored(TEAM))

    await east.record(east.manager.namespaces, stored(TEAM, labels={ENFORCE: "restricted"}))

    assert east.client.writes == []


@pytest.mark.parametrize("closed_by", ["fence", "selector"])
async def test_labels_reach_a_worker_only_while_it_is_open_to_the_namespace(east, closed_by):
    await east.send_ahead("q")
    east.client.writes.clear()
    clusters, labels = east.manager.clusters, {ENFORCE: "restricted"}
    cluster = clusters.cache[ObjectKey("", "east")]
    fence = {names.CLUSTER_SELECTOR: "region=eu"} if closed_by == "fence" else {}
    if not fence:
        await east.record(clusters, stored(cluster, annotations={names.NAMESPACE_SELECTOR: "a=b"}))

    await east.record(east.manager.namespaces, stored(TEAM, labels=labels, annotations=fence))
    assert east.client.writes == []

    await east.record(clusters, stored(cluster, labels={"region": "eu"}))
    assert east.client.writes == ["patch Namespace"]
