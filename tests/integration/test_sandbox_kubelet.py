"""What the sandbox's control plane and kubelet do, with no dispatcher between them and kubectl."""

import pytest

from dispatcher.kube.meta import status_of, true_condition
from dispatcher.kube.resources import CONFIG_MAPS, NODES, PODS, ObjectKey
from dispatcher.sandbox import manifests
from dispatcher.sandbox.resources import new
from tests.support.fleet import Worker
from tests.support.remote_pods import kubectl_as_user


@pytest.fixture
async def fleet(make_fleet):
    return await make_fleet(Worker("worker1"))


def pod(fleet, name, annotations=None, **spec):
    containers = [{"name": "main", "image": "app"}]
    made = new(PODS, name, fleet.namespace, spec={"containers": containers, **spec})
    made["metadata"]["annotations"] = annotations or {}
    return made


async def test_the_manager_publishes_its_client_authority_and_has_a_ready_node(sandbox):
    manager = sandbox.manager
    key = ObjectKey("kube-system", "extension-apiserver-authentication")

    published = (await manager.client.get(CONFIG_MAPS, key))["data"]["client-ca-file"]

    assert published == manager.client_authority.certificate.decode()
    assert true_condition(await manager.client.get(NODES, ObjectKey("", manifests.NODE)), "Ready")


async def test_it_runs_its_own_pods_alone_and_confirms_their_deletion(fleet):
    site = fleet.manager
    *others, ours = await site.create(
        pod(fleet, "bound", nodeName="elsewhere", terminationGracePeriodSeconds=0),
        pod(fleet, "unserved", schedulerName="another"),
        pod(fleet, "gated", schedulingGates=[{"name": "tests.example/gate"}]),
        pod(fleet, "ours"),
    )

    await site.wait_for(PODS, ours, "Ready")
    assert await site.client.delete(PODS, ours)
    await site.wait_until_gone(PODS, ours)

    for other in others:
        assert await site.find(PODS, other) == other
        await site.client.delete(PODS, other)


async def test_kubectl_reads_a_pods_troubles_as_it_would_a_real_kubelets(fleet):
    site, kubectl = fleet.manager, await kubectl_as_user(fleet)
    crashes = {manifests.WAITING_REASON: "CrashLoopBackOff", manifests.PREVIOUS_LOG: "panic"}
    pods = await site.create(
        pod(fleet, "crashes", crashes | {manifests.RESTARTS: "4"}),
        pod(fleet, "oom", {manifests.EXIT_REASON: "OOMKilled", manifests.RUN_SECONDS: "0"}),
        pod(fleet, "pull", {manifests.WAITING_REASON: "ImagePullBackOff"}),
        pod(fleet, "slow", {manifests.START_SECONDS: manifests.FOREVER}),
    )
    for each in pods:
        await site.wait_for(PODS, each, lambda found: "startTime" in status_of(found))
    await site.wait_for(PODS, pods[1], lambda found: status_of(found)["phase"] == "Failed")

    table = await kubectl("get", "pods", "--no-headers")

    assert [row.split()[2:4] for row in table.splitlines()] == [
        ["CrashLoopBackOff", "4"],
        ["OOMKilled", "0"],
        ["ImagePullBackOff", "0"],
        ["ContainerCreating", "0"],
    ]
    assert await kubectl("logs", "crashes") == "panic\n"
    assert "trying and failing to pull image" in (await kubectl.run("logs", "pull")).stderr
    await kubectl("delete", "pods", "--all")
