"""With `remotePods`, Pods that the manager already has are bound to their worker's virtual Node."""

from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from dispatcher.kube.meta import is_terminating, merged, status_of, true_condition, uid_of
from dispatcher.kube.resources import EVENTS, NODES, PODS, STATEFUL_SETS, ObjectKey
from dispatcher.kueue import names
from dispatcher.kueue.node_names import node_name
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.manifests import EXIT_CODE, RUN_SECONDS
from dispatcher.sandbox.resources import new
from tests.support.dispatchers import dispatching
from tests.support.dispatching_kinds import admitted, all_gone, is_running, running_pods
from tests.support.fleet import Worker
from tests.support.kinds import KINDS, operate_leader_worker_set
from tests.support.policies import install_policies
from tests.support.remote_pods import kubectl_as_user, remote_pods
from tests.support.roles import built_in_worker_rules, grant_on_workers, set_secret
from tests.support.waiting import eventually
from tests.support.webhook import Serving

OWN_GATE = {"schedulingGates": [{"name": "tests.example/wait"}]}


@pytest.fixture
async def fleet(make_fleet, tmp_path):
    fleet = await make_fleet(Worker("worker1"))
    fleet.worker, fleet.serving = fleet.workers["worker1"], Serving(fleet, tmp_path)
    fleet.node = node_name("multikueue", fleet.worker.name)
    await fleet.serving.register(config={"remotePods": {"enabled": True}})
    return fleet


@asynccontextmanager
async def binding(fleet, **settings):
    async with dispatching(fleet, fleet.serving.option, remote_pods(fleet, **settings)):
        await fleet.serving.wait_until_called()
        yield


async def allow_exec(fleet):
    """A Link cannot carry an upgraded connection."""
    site = fleet.worker
    await grant_on_workers(fleet, built_in_worker_rules(remote_pods(fleet)))
    direct = replace(site.access, server=site.cluster.access.server)
    await set_secret(fleet, site, direct.kubeconfig)


def sample(fleet, kind, name=None, **spec):
    changes = {"spec": spec, "metadata": {"name": name} if name else {}}
    return [merged(obj, changes) for obj in KINDS[kind].sample(fleet.manager)]


async def ready_on_node(fleet, count, other_than=()):
    """The manager's Pods, once there are so many, and all are bound and ready."""
    __tracebackhide__ = True

    def is_shown(pod):
        is_ready = true_condition(pod, "Ready") and is_running(pod)
        is_new = uid_of(pod) not in map(uid_of, other_than)
        return is_ready and is_new and pod["spec"].get("nodeName") == fleet.node

    return await eventually(
        lambda: fleet.manager.list(PODS), lambda pods: [*map(is_shown, pods)] == [True] * count
    )


async def answers(kubectl, target):
    async def logs():
        result = await kubectl.run("logs", target)
        return result.stdout + result.stderr

    await eventually(logs, lambda text: "pretends to run on worker1" in text)


async def end(site, pod):
    script = {RUN_SECONDS: "0", EXIT_CODE: "0"}
    await site.client.patch(PODS, ObjectKey.of(pod), {"metadata": {"annotations": script}})


async def test_a_pod_is_bound_once_its_owner_lets_it_start_and_its_copy_shows_none_of_it(fleet):
    manager, worker, kubectl = fleet.manager, fleet.worker, await kubectl_as_user(fleet)
    await install_policies(fleet)
    await allow_exec(fleet)
    async with binding(fleet):
        [pod] = await manager.create(*sample(fleet, "pod", **OWN_GATE))
        copy = await worker.wait_for(PODS, pod)
        await manager.wait_for(PODS, pod, lambda p: len(p["spec"]["schedulingGates"]) == 2)
        await manager.create(*sample(fleet, "pod", "later"))
        await answers(kubectl, "later")
        assert "nodeName" not in (await manager.find(PODS, pod))["spec"]

        gates = {"schedulingGates": [{"name": names.REMOTE_GATE}]}
        await manager.client.patch(PODS, ObjectKey.of(pod), {"spec": gates})

        _, shown = await ready_on_node(fleet, 2)
        assert await kubectl("exec", "step", "--", "hostname") == "step\n"
        assert "podIP" not in status_of(shown)
        await end(worker, pod)
        [workload] = await manager.workloads_of(pod, "Finished")
        await answers(kubectl, "step")

    assert (Workload(workload).finish["reason"], Workload(workload).attempt) == ("Succeeded", 0)
    last = await worker.find(PODS, pod)
    assert (uid_of(last), last["spec"]["schedulerName"]) == (uid_of(copy), "default-scheduler")
    assert last["spec"]["tolerations"] == pod["spec"]["tolerations"]
    assert not [e for e in await manager.list(EVENTS) if "Forwarded" in e["reason"]]


async def test_a_pod_that_ends_before_it_is_bound_has_its_logs(fleet):
    manager, worker, kubectl = fleet.manager, fleet.worker, await kubectl_as_user(fleet)
    async with binding(fleet):
        [pod] = await manager.create(*sample(fleet, "pod", **OWN_GATE))
        await worker.wait_for(PODS, pod, lambda p: len(p["spec"]["schedulingGates"]) == 1)

        script = {"metadata": {"annotations": {RUN_SECONDS: "0"}}}
        await worker.client.patch(
            PODS, ObjectKey.of(pod), script | {"spec": {"schedulingGates": None}}
        )

        await answers(kubectl, "step")
        [workload] = await manager.workloads_of(pod, "Finished")
        assert Workload(workload).finish["reason"] == "Succeeded"


async def test_a_groups_deleted_pod_is_replaced_and_an_eviction_frees_its_quota(fleet):
    manager, worker = fleet.manager, fleet.worker
    await install_policies(fleet)
    async with binding(fleet):
        leaving, steady = await manager.create(*sample(fleet, "pod-group"))
        await ready_on_node(fleet, 2)
        steady_copy = await worker.find(PODS, steady)

        await manager.client.delete(PODS, leaving)
        await manager.wait_for(PODS, leaving, lambda p: status_of(p)["phase"] == "Failed")
        await manager.create(sample(fleet, "pod-group", "again")[0])

        await manager.wait_until_gone(PODS, leaving)
        await ready_on_node(fleet, 2)
        assert uid_of(await worker.find(PODS, steady)) == uid_of(steady_copy)
        [workload], _ = await admitted(fleet, steady)
        assert workload.attempt == 0

        await manager.evict(workload.json)

        await all_gone([worker])
        await manager.create(*(sample(fleet, "pod-group", name)[0] for name in ("one", "two")))
        await manager.wait_until_gone(PODS, steady)
        await ready_on_node(fleet, 2)


async def test_a_stateful_sets_pods_answer_with_its_template_unchanged_and_after_an_eviction(fleet):
    manager, kubectl = fleet.manager, await kubectl_as_user(fleet)
    await allow_exec(fleet)
    async with binding(fleet):
        [job] = await manager.create(*sample(fleet, "statefulset", replicas=2))
        first = await ready_on_node(fleet, 2)
        await answers(kubectl, "sts/store")
        await eventually(lambda: kubectl("get", "pod", "store-0"), lambda table: " 1/1 " in table)
        assert await kubectl("exec", "store-1", "--", "hostname") == "store-1\n"
        template = (await manager.find(STATEFUL_SETS, job))["spec"]["template"]
        assert template["spec"]["schedulerName"] == "default-scheduler"
        [workload], _ = await admitted(fleet, job)

        await manager.evict(workload.json)

        await admitted(fleet, job, after=workload)
        await ready_on_node(fleet, 2, other_than=first)
        await answers(kubectl, "store-0")


async def test_a_deployments_pods_answer_and_go_when_it_is_deleted(fleet):
    manager, kubectl = fleet.manager, await kubectl_as_user(fleet)
    async with binding(fleet):
        await manager.create(*sample(fleet, "deployment", replicas=2))
        await ready_on_node(fleet, 2)
        await answers(kubectl, "deploy/web")

        await kubectl("delete", "deploy/web")

        await all_gone(fleet.sites)


@pytest.mark.usefixtures("job_kinds")
async def test_the_pods_of_each_replica_of_a_leader_worker_set_answer(fleet):
    manager, worker, kubectl = fleet.manager, fleet.worker, await kubectl_as_user(fleet)
    async with binding(fleet):
        [job] = await manager.create(*sample(fleet, "leaderworkerset"))
        await admitted(fleet, job, count=2)
        copy = await worker.wait_for(KINDS["leaderworkerset"].resource, job)
        await operate_leader_worker_set(worker, copy)
        pods = await operate_leader_worker_set(manager, job)

        await ready_on_node(fleet, len(pods))
        for pod in pods[0], pods[-1]:
            await answers(kubectl, ObjectKey.of(pod).name)


async def test_a_pod_outside_the_selected_namespaces_keeps_its_scheduler_and_its_gate(fleet):
    async with binding(fleet, namespaceSelector={"matchLabels": {"shown": "true"}}):
        [pod] = await fleet.manager.create(*sample(fleet, "pod"))

        spec = (await fleet.manager.wait_for(PODS, pod, is_running))["spec"]

    assert spec["schedulerName"] == "default-scheduler"
    assert spec["schedulingGates"] == [{"name": names.REMOTE_GATE}]


async def test_an_imitation_of_a_bound_pod_does_not_reach_the_pod_of_its_name(fleet):
    manager, kubectl = fleet.manager, await kubectl_as_user(fleet)
    async with binding(fleet):
        [pod] = await manager.create(*sample(fleet, "pod"))
        [bound] = await ready_on_node(fleet, 1)
        await end(fleet.worker, pod)
        await manager.workloads_of(pod, "Finished")
        await answers(kubectl, "step")
        fleet.worker.link.cut()  # so that its copy stays
        await kubectl("delete", "pod/step")

        imitation = new(PODS, "step", fleet.namespace, spec=bound["spec"], status=bound["status"])
        imitation["metadata"]["annotations"] = bound["metadata"]["annotations"]
        await manager.create(imitation)

        result = await eventually(
            lambda: kubectl.run("logs", "step"),
            lambda done: "is not a Pod of a dispatched job" in done.stderr,
        )
        assert (result.returncode, result.stdout) == (1, "")
        await manager.client.delete(PODS, await manager.find(PODS, imitation), at_once=True)


async def test_a_bound_pod_outlasts_the_dispatcher_its_node_and_the_feature(fleet):
    manager, worker, node = fleet.manager, fleet.worker, new(NODES, fleet.node)
    taint = {"key": "tests.example/gone", "effect": "NoExecute"}
    expired = [taint | {"operator": "Exists", "tolerationSeconds": 0}]
    async with binding(fleet):
        [pod] = await manager.create(*sample(fleet, "pod", tolerations=expired))
        await ready_on_node(fleet, 1)
        [copy] = await running_pods(worker, 1)
        [waiting] = await manager.create(*sample(fleet, "pod", "waiting", **OWN_GATE))

    found = await manager.find(NODES, node)
    taints = [*found["spec"]["taints"], taint]
    await manager.client.patch(NODES, ObjectKey.of(node), {"spec": {"taints": taints}})
    spec = {"nodeName": fleet.node, "containers": pod["spec"]["containers"]}
    [control] = await manager.create(new(PODS, "control", fleet.namespace, spec=spec))
    await manager.wait_for(PODS, control, is_terminating)
    await manager.client.delete(PODS, control, at_once=True)
    assert await manager.client.delete(NODES, found)

    # It has the rights of the feature, which the chart keeps while a Pod is bound.
    async with dispatching(fleet, fleet.serving.option, still_granted=[remote_pods(fleet)]):
        gates = {"schedulingGates": [{"name": names.REMOTE_GATE}]}
        await manager.wait_for(PODS, waiting, lambda p: len(p["spec"]["schedulingGates"]) == 2)
        await manager.client.patch(PODS, ObjectKey.of(waiting), {"spec": gates})
        assert "nodeName" not in (await manager.wait_for(PODS, waiting, is_running))["spec"]
        assert is_running(await manager.find(PODS, pod))
        assert uid_of(await worker.find(PODS, pod)) == uid_of(copy)
        assert Workload(await manager.workload_of(pod)).attempt == 0

        await manager.client.delete(PODS, pod)

        await manager.wait_until_gone(PODS, pod)
        await worker.wait_until_gone(PODS, pod)
        await manager.wait_until_gone(NODES, node)
