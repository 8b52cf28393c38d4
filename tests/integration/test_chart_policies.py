"""What the chart's admission policies refuse, with the rights that `remotePods` adds."""

from dataclasses import replace
from functools import partial

import pytest

from dispatcher import with_remote_pods
from dispatcher.kube.client import Client
from dispatcher.kube.kubeconfig import find_rest_config
from dispatcher.kube.meta import merged
from dispatcher.kube.resources import LEASES, NODES, PODS, ObjectKey
from dispatcher.kueue import names
from dispatcher.kueue.binding import SCHEDULER_PREFIX
from dispatcher.sandbox import programs
from dispatcher.sandbox.kueue_standin.names import MANAGED
from dispatcher.sandbox.resources import new
from tests.support.dispatchers import kubeconfig_file
from tests.support.fleet import Worker
from tests.support.policies import install_policies, refusal_of
from tests.support.remote_pods import Kubectl
from tests.support.roles import grant

OURS, ALIKE, REAL = "multikueue-ours", "multikueue-alike", "real"
CONTAINER = {"name": "main", "image": "a"}
DISPATCHED = {"schedulerName": f"{SCHEDULER_PREFIX}default-scheduler"}
GATED = {"schedulingGates": [{"name": names.REMOTE_GATE}]}


def virtual_node(name, origin="multikueue", **spec):
    taints = [{"key": names.VIRTUAL_NODE, "effect": "NoSchedule"}]
    node = new(NODES, name, spec={"taints": taints, **spec})
    return merged(node, {"metadata": {"labels": {names.VIRTUAL_NODE: origin}}})


def pod(fleet, name, labels=None, **spec):
    """It has no grace period, so that it needs no kubelet to be deleted."""
    usual = {"automountServiceAccountToken": False, "terminationGracePeriodSeconds": 0}
    made = new(PODS, name, fleet.namespace, spec={"containers": [CONTAINER], **usual, **spec})
    made["metadata"]["labels"] = {names.STAND_IN: "multikueue"} if labels is None else labels
    return made


@pytest.fixture
async def fleet(make_fleet):
    fleet = await make_fleet(Worker("worker1"))
    await fleet.manager.apply(virtual_node(OURS), new(NODES, ALIKE), new(NODES, REAL))
    await install_policies(fleet)
    return fleet


async def test_the_dispatcher_is_confined_to_its_nodes_and_their_pods(fleet):
    kubeconfig = await grant(fleet, with_remote_pods(), on_workers=False)
    await fleet.manager.apply(
        stand_in := pod(fleet, "stand-in", nodeName=OURS),
        local := pod(fleet, "local", {}, nodeName=REAL),
        gated := pod(fleet, "gated", {}, **GATED),
        waiting := pod(fleet, "waiting", {}, **GATED, **DISPATCHED),
    )
    async with Client(find_rest_config(kubeconfig_file(fleet, kubeconfig), None)) as client:

        async def create(kind, obj):
            return await refusal_of(client.create(kind, obj, dry_run=True))

        async def patch(kind, obj, subresource="", **fields):
            key = ObjectKey.of(obj)
            return await refusal_of(client.patch(kind, key, fields, subresource=subresource))

        async def delete(kind, obj):
            return await refusal_of(client.delete(kind, await fleet.manager.find(kind, obj)))

        async def bind(node, label=names.VIRTUAL_NODE):
            found = await fleet.manager.find(PODS, waiting)
            return await refusal_of(client.bind(found, node, {label: "multikueue"}))

        only_ours, claim = "only its own virtual Nodes", virtual_node(ALIKE)["metadata"]
        assert await create(NODES, virtual_node("multikueue-new")) == ""
        assert only_ours in await create(NODES, virtual_node("new"))
        assert only_ours in await create(NODES, virtual_node("multikueue-new", origin="other"))
        assert only_ours in await patch(NODES, new(NODES, ALIKE), metadata=claim)
        assert only_ours in await patch(NODES, new(NODES, REAL), "status", status={"phase": ""})
        assert only_ours in await delete(NODES, new(NODES, ALIKE))
        assert "its taint" in await create(NODES, virtual_node("multikueue-new", taints=[]))
        assert "its taint" in await patch(NODES, virtual_node(OURS), spec={"taints": None})
        assert "range" in await patch(NODES, virtual_node(OURS), spec={"podCIDR": "10.1.0.0/24"})
        assert await create(LEASES, new(LEASES, "multikueue-new", "kube-node-lease")) == ""
        assert "only the Leases" in await create(LEASES, new(LEASES, REAL, "kube-node-lease"))

        new_pod, only_there = partial(pod, fleet, "new"), "only Pods that are on its virtual Nodes"
        sidecars = [{"name": "mesh", "emptyDir": {}}]
        assert await create(PODS, new_pod(nodeName=OURS, volumes=sidecars)) == ""
        assert only_there in await create(PODS, new_pod())
        assert only_there in await create(PODS, new_pod(nodeName="future"))
        assert f"{ALIKE} is not a virtual Node" in await create(PODS, new_pod(nodeName=ALIKE))
        assert "must label" in await create(PODS, new_pod({}, nodeName=ALIKE))
        secret = {"name": "secret"}
        variable = {"name": "A", "valueFrom": {"secretKeyRef": {**secret, "key": "a"}}}
        for harm in (
            DISPATCHED,
            {"automountServiceAccountToken": True},
            {"hostNetwork": True},
            {"hostPID": True},
            {"hostIPC": True},
            {"resourceClaims": [{"name": "a", "resourceClaimName": "a"}]},
            {"volumes": [{"name": "a", "hostPath": {"path": "/"}}]},
            {"volumes": [{"name": "a", "secret": {"secretName": "secret"}}]},
            {"volumes": [{"name": "a", "projected": {"sources": [{"secret": secret}]}}]},
            {"containers": [CONTAINER | {"envFrom": [{"secretRef": secret}]}]},
            {"initContainers": [CONTAINER | {"name": "init", "env": [variable]}]},
        ):
            assert "may have no token" in await create(PODS, new_pod(nodeName=OURS, **harm)), harm

        ungated, image = {"schedulingGates": None}, {"containers": [CONTAINER | {"image": "b"}]}
        assert only_there in await patch(PODS, gated, spec=ungated)
        assert only_there in await patch(PODS, local, metadata={"labels": {"a": "b"}})
        assert only_there in await delete(PODS, local)
        assert "containers" in await patch(PODS, stand_in, spec=image)
        assert "on a real Node" in await patch(PODS, local, "status", status={"phase": "Failed"})
        assert "no IP" in await patch(PODS, stand_in, "status", status={"podIP": "10.1.0.1"})
        assert await patch(PODS, gated, "status", status={"message": "as without remotePods"}) == ""
        assert await patch(PODS, waiting, spec=ungated) == ""
        assert "only to one of its virtual Nodes" in await bind("future")
        assert f"{ALIKE} is not a virtual Node" in await bind(ALIKE)
        assert "must label" in await bind(ALIKE, "other")
        assert await bind(OURS) == ""
        assert await delete(PODS, stand_in) == ""


async def test_neither_a_drain_nor_the_control_plane_ends_a_dispatched_pod(fleet):
    manager, queued = fleet.manager, {MANAGED: "true"}
    await manager.apply(
        dispatched := pod(fleet, "dispatched", queued, nodeName=OURS, **DISPATCHED),
        stand_in := pod(fleet, "stand-in", nodeName=OURS),
    )
    administrator = Kubectl(await programs.kubectl(), kubeconfig_file(fleet), fleet.namespace)

    async def fail_as(controller, obj):
        user = ("Impersonate-User", f"system:serviceaccount:kube-system:{controller}")
        key, failed = ObjectKey.of(obj), {"status": {"phase": "Failed"}}
        async with Client(replace(manager.cluster.rest_config, impersonation=(user,))) as client:
            return await refusal_of(client.patch(PODS, key, failed, subresource="status"))

    for controller in "node-controller", "pod-garbage-collector":
        assert "whatever the state of its virtual Node" in await fail_as(controller, dispatched)
        assert await fail_as(controller, stand_in) == ""
    drain = await administrator.run("drain", OURS, "--force")

    assert "Use `dispatcher drain WORKER`" in drain.stderr
    assert [ObjectKey.of(each).name for each in await manager.list(PODS)] == ["dispatched"]
