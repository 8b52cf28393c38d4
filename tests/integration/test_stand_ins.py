"""Virtual Nodes, stand-in Pods, and the lookup that the kubelet endpoint trusts."""

from contextlib import asynccontextmanager
from unittest.mock import patch

import pytest

from dispatcher import with_worker_lost_timeout
from dispatcher.app import remote_pods as wiring
from dispatcher.fleet.pod_lookup import NoRemotePod, NotKnownYet, PodLocation, PodLookup
from dispatcher.kube.meta import (
    controller_of,
    is_terminating,
    labels_of,
    merged,
    status_of,
    true_condition,
    uid_of,
)
from dispatcher.kube.resources import (
    CLUSTER_ROLES,
    JOBS,
    LEASES,
    NAMESPACES,
    NODE_LEASE_NAMESPACE,
    NODES,
    PODS,
    ObjectKey,
    Resource,
)
from dispatcher.kueue import api, binding, names
from dispatcher.kueue.node_names import node_name, role_name
from dispatcher.sandbox import manifests
from dispatcher.sandbox.resources import new
from tests.support.dispatchers import dispatching
from tests.support.fleet import Worker
from tests.support.outcomes import completes, event_on, pod_uids, running_on, start_running
from tests.support.policies import install_policies
from tests.support.remote_pods import kubectl_as_user, remote_pods
from tests.support.waiting import eventually

LIMIT_RANGES = Resource("", "v1", "LimitRange", "limitranges")
QUOTAS = Resource("", "v1", "ResourceQuota", "resourcequotas")
ORIGIN = "multikueue"


@pytest.fixture
async def single(make_fleet):
    return await make_fleet(Worker("worker1"))


@asynccontextmanager
async def showing(fleet, *options, **settings):
    """A dispatcher with `remotePods`. It gives the lookup that its endpoint uses."""
    lookups = []

    def noted(*arguments):
        lookups.append(PodLookup(*arguments))
        return lookups[0]

    with patch.object(wiring, "PodLookup", noted):
        async with dispatching(fleet, remote_pods(fleet, **settings), *options):
            yield lookups[0]


def node_of(site):
    return new(NODES, node_name(ORIGIN, site.name))


def name_of(obj):
    return ObjectKey.of(obj).name


def has_failed(pod):
    return pod["status"]["phase"] == "Failed"


async def shown(fleet, site, phase="Running", other_than=()):
    """The stand-ins, once each of the worker's Pods has one in that phase, and there is no more."""
    __tracebackhide__ = True

    async def stand_ins():
        pods = [pod for pod in await fleet.manager.list(PODS) if PodLocation.marked_on(pod)]
        remote = [PodLocation(site.name, ObjectKey.of(p), uid_of(p)) for p in await site.list(PODS)]
        assert sorted(map(PodLocation.marked_on, pods)) == sorted(remote)
        assert {status_of(pod)["phase"] for pod in pods} == {phase}
        assert not {*map(uid_of, pods)} & {*map(uid_of, other_than)}
        return pods

    return await eventually(stand_ins)


async def no_pods(fleet):
    __tracebackhide__ = True
    await eventually(lambda: fleet.manager.list(PODS), lambda pods: not pods)


async def label_namespace(fleet, **labels):
    key = ObjectKey("", fleet.namespace)
    await fleet.manager.client.patch(NAMESPACES, key, {"metadata": {"labels": labels}})


async def set_quota(fleet, **hard):
    quota = new(QUOTAS, "quota", fleet.namespace, spec={"hard": hard})
    await fleet.manager.apply(quota)
    return await fleet.manager.wait_for(QUOTAS, quota, lambda q: status_of(q).get("hard") == hard)


def limit_range(fleet, **limits):
    spec = {"limits": [{"type": "Container", **limits}]}
    return new(LIMIT_RANGES, "limits", fleet.namespace, spec=spec)


def pod_on(fleet, site, name, **spec):
    containers = [{"name": "main", "image": "mine"}]
    spec = {"nodeName": name_of(node_of(site)), "containers": containers, **spec}
    return new(PODS, name, fleet.namespace, spec=spec)


async def test_stand_ins_read_as_local_pods_in_a_strict_namespace_until_the_job_goes(single, hold):
    fleet, manager = single, single.manager
    if fleet.sandbox.has_real_kueue:
        await hold(fleet.sandbox.configured_kueue(manager.cluster, manageJobsWithoutQueueName=True))
    await label_namespace(fleet, **{"pod-security.kubernetes.io/enforce": "restricted"})
    await manager.apply(limit_range(fleet, default={"cpu": "1"}, max={"cpu": "2"}))
    await set_quota(fleet, **{"requests.cpu": "1m", "limits.memory": "1Ki"})
    kubectl = await kubectl_as_user(fleet)
    async with showing(fleet):
        job, site = await start_running(fleet, pods=2)
        first, second = await shown(fleet, site)

        assert [name_of(first), name_of(second)] == [*map(name_of, await site.list(PODS))]
        assert labels_of(first).items() >= job["spec"]["selector"]["matchLabels"].items()
        assert controller_of(first)["uid"] == uid_of(job)
        assert not {"volumes", "schedulingGates"} & first["spec"].keys()
        assert not any("tolerationSeconds" in each for each in first["spec"]["tolerations"])
        assert "finalizers" not in first["metadata"]
        assert "podIP" not in first["status"]
        assert len(await manager.list(api.WORKLOADS)) == 1

        crashing = {manifests.WAITING_REASON: "CrashLoopBackOff", manifests.RESTARTS: "3"}
        await site.client.patch(PODS, ObjectKey.of(first), {"metadata": {"annotations": crashing}})
        await manager.wait_for(PODS, first, lambda pod: not true_condition(pod, "Ready"))
        table = await kubectl("get", "pods", "-o", "wide", "--no-headers")
        rows = [line.split() for line in table.splitlines()]
        assert [row[1:4] for row in rows] == [
            ["0/1", "CrashLoopBackOff", "3"],
            ["1/1", "Running", "0"],
        ]
        assert all(name_of(node_of(site)) in row for row in rows)

        mended = {"metadata": {"annotations": dict.fromkeys(crashing)}}
        await site.client.patch(PODS, ObjectKey.of(first), mended)
        await completes(fleet, site, job)
        done = await shown(fleet, site, "Succeeded")
        assert [*map(uid_of, done)] == [uid_of(first), uid_of(second)]
        assert done[0]["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 0

        # As Pod GC does. The other Pod's change shows that the deletion has been dealt with.
        await manager.client.delete(PODS, first)
        await manager.report(second, done[1]["status"] | {"message": "outdated"})
        await manager.wait_for(PODS, second, lambda pod: "message" not in pod["status"])
        assert not await manager.find(PODS, first)

    await manager.client.delete(JOBS, job, foreground=True)  # with no dispatcher to help
    await manager.wait_until_gone(JOBS, job)
    await no_pods(fleet)


async def test_no_job_restarts_whatever_is_lost_and_turning_it_off_leaves_nothing(single):
    fleet, manager = single, single.manager
    await install_policies(fleet)
    async with showing(fleet):
        job, site = await start_running(fleet)
        running, [first] = await pod_uids(site, job), await shown(fleet, site)
        node = await manager.wait_for(NODES, node_of(site), "Ready")

        await manager.client.delete(PODS, first)
        [second] = await shown(fleet, site, other_than=[first])
        assert name_of(second) == name_of(first)

        await manager.client.delete(NODES, node)
        node = await manager.wait_for(NODES, node, lambda found: uid_of(found) != uid_of(node))

    # What node lifecycle does once the heartbeats have stopped.
    unknown = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    await manager.client.patch(NODES, ObjectKey.of(node), unknown, subresource="status")
    await manager.client.patch(NODES, ObjectKey.of(node), {"spec": {"taints": None}})
    conditions = [each for each in second["status"]["conditions"] if each["type"] != "Ready"]
    await manager.report(second, second["status"] | {"conditions": conditions})

    site.link.cut()
    port = fleet.sandbox.reserve_port()
    async with showing(fleet, bindAddress=f"127.0.0.1:{port}") as lookup:
        node = await manager.wait_for(NODES, node, "Ready")
        assert node["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"] == port
        assert {"key": names.VIRTUAL_NODE, "effect": "NoSchedule"} in node["spec"]["taints"]
        lease = new(LEASES, name_of(node), NODE_LEASE_NAMESPACE)
        await manager.wait_for(
            LEASES,
            lease,
            lambda found: found["metadata"]["ownerReferences"][0]["uid"] == uid_of(node),
        )

        # It is looked at during the outage: the rejection of a later Pod shows that.
        for name in "once-synced", "later":
            await manager.client.patch(
                PODS, ObjectKey.of(second), {"metadata": {"labels": {"seen": name}}}
            )
            [foreign] = await manager.create(pod_on(fleet, site, name))
            await manager.wait_for(PODS, foreign, has_failed)
            await manager.client.delete(PODS, foreign)
        with pytest.raises(NotKnownYet, match="cannot see the Pods"):
            lookup.find(ObjectKey.of(second))

        await site.link.heal()
        assert uid_of(await manager.wait_for(PODS, second, "Ready")) == uid_of(second)

    async with dispatching(fleet, still_granted=[remote_pods(fleet)]):
        await no_pods(fleet)
        await manager.wait_until_gone(NODES, node)
        await manager.wait_until_gone(LEASES, lease)
        assert await pod_uids(site, job) == running
        await completes(fleet, site, job)


async def test_a_tenants_imitation_gets_nothing_and_is_never_adopted(single):
    fleet, manager = single, single.manager
    manager.link.fail(503, matching=lambda r: "/pods/" in r.path and r.method == "PATCH", times=1)
    async with showing(fleet):  # a stand-in that was left without its mark is replaced
        job, site = await start_running(fleet, pods=3)
        originals = await shown(fleet, site)

    # All that a tenant can write: an exact likeness, and Pods of their own under the other names.
    likeness = merged(originals[0], {"metadata": {"uid": None, "resourceVersion": None}})
    squatter = pod_on(fleet, site, name_of(originals[1]))
    posing = pod_on(
        fleet, site, name_of(originals[2]), schedulerName=binding.SCHEDULER_PREFIX + "x"
    )
    for pod in originals:
        await manager.client.delete(PODS, pod)
    likeness, squatter, posing = await manager.create(likeness, squatter, posing)

    def deletes_a_pod(request):
        return request.method == "DELETE" and "/pods/" in request.path

    manager.link.fail(503, matching=deletes_a_pod)
    async with showing(fleet) as lookup:
        rejected = await manager.wait_for(PODS, squatter, has_failed)
        assert rejected["status"]["reason"] == "VirtualNode"
        await eventually(lambda: any(map(deletes_a_pod, manager.link.requests)))
        for pod in likeness, squatter, posing:
            with pytest.raises(NoRemotePod, match="is not a Pod of a dispatched job"):
                lookup.find(ObjectKey.of(pod))

        await manager.link.heal()
        stand_ins = await shown(fleet, site, other_than=[likeness, squatter, posing])
        assert name_of(likeness) in map(name_of, stand_ins)
        for pod in stand_ins:
            location = await eventually(lambda pod=pod: found_by(lookup, pod))
            assert uid_of(await site.client.get(PODS, location.key)) == location.uid
            assert name_of(pod).startswith(location.key.name)

        for pod in squatter, posing:  # as their kubelet, it ends the grace period
            await manager.client.delete(PODS, pod)
            await manager.wait_until_gone(PODS, pod)
        assert len(await site.running_pods(job)) == 3


def found_by(lookup, pod):
    try:
        return lookup.find(ObjectKey.of(pod))
    except NoRemotePod:
        return None


async def test_stand_ins_follow_an_evicted_job_and_leave_a_lost_worker(fleet):
    async with showing(fleet, with_worker_lost_timeout("1s")):
        job, site = await start_running(fleet)
        before = await shown(fleet, site)

        await fleet.manager.evict(await fleet.manager.workload_of(job))
        lost = await running_on(fleet, job, attempt=1)
        await shown(fleet, lost, other_than=before)

        lost.link.cut()
        await shown(fleet, await running_on(fleet, job, attempt=2))


async def test_the_namespace_decides_whether_pods_are_shown_and_a_refusal_harms_no_job(single):
    fleet = single
    await fleet.manager.apply(limit_range(fleet, min={"cpu": "10m"}))
    await set_quota(fleet, pods="0")
    async with showing(fleet, namespace_selector={"matchLabels": {"shown": "yes"}}) as lookup:
        job, site = await start_running(fleet)
        running = await pod_uids(site, job)
        assert not [r for r in fleet.manager.link.requests if r.is_write and "/pods" in r.path]

        await label_namespace(fleet, shown="yes")
        assert "exceeded quota" in await event_on(fleet, job, "PodNotShown")

        await set_quota(fleet, pods="1")
        [pod] = await shown(fleet, site)

        await label_namespace(fleet, shown=None)
        await no_pods(fleet)
        assert not found_by(lookup, pod)
        assert await pod_uids(site, job) == running


async def test_a_node_stays_while_a_dispatched_pod_is_bound_and_anothers_is_left_alone(fleet):
    manager, (site, other) = fleet.manager, fleet.workers.values()
    await manager.apply(node_of(other))
    async with showing(fleet):
        node = await manager.wait_for(NODES, node_of(site), "Ready")
        spec = {"schedulerName": binding.SCHEDULER_PREFIX + "x", "terminationGracePeriodSeconds": 0}
        [pod] = await manager.create(pod_on(fleet, site, "dispatched", **spec))
        bound = {"type": binding.BOUND, "status": "True"}
        await manager.report(pod, pod["status"] | {"phase": "Succeeded", "conditions": [bound]})
        await manager.wait_for(NODES, node, lambda found: found["metadata"].get("finalizers"))

        await manager.client.delete(NODES, node)
        for each in site, other:
            cluster = await manager.find(api.MULTIKUEUE_CLUSTERS, new(NODES, each.name))
            await manager.client.delete(api.MULTIKUEUE_CLUSTERS, cluster)
            await manager.wait_until_gone(api.MULTIKUEUE_CLUSTERS, cluster)
        unready = {"status": {"conditions": []}}
        await manager.client.patch(NODES, ObjectKey.of(node), unready, subresource="status")
        kept = await manager.wait_for(NODES, node, "Ready")
        assert (uid_of(kept), is_terminating(kept)) == (uid_of(node), True)

        await manager.client.delete(PODS, pod)
        await manager.wait_until_gone(NODES, node)
        assert not labels_of(await manager.find(NODES, node_of(other)))


async def test_nodes_go_with_the_charts_role_though_no_dispatcher_runs(single):
    manager, [site] = single.manager, single.workers.values()
    [role] = await manager.create(new(CLUSTER_ROLES, role_name(ORIGIN)))
    try:
        async with showing(single):
            node = await manager.wait_for(NODES, node_of(site), "Ready")
    finally:
        await manager.client.delete(CLUSTER_ROLES, role)

    await manager.wait_until_gone(NODES, node)


async def test_a_large_job_does_not_hold_up_a_small_one(single):
    fleet = single
    async with dispatching(fleet):
        await start_running(fleet, "large", pods=8, cpu="10m")
        await start_running(fleet, "small", cpu="10m")
    fleet.manager.link.delay(600, matching=lambda request: "/pods/large-" in request.path)

    async def begun():
        pods = await fleet.manager.list(PODS)
        return [(controller_of(pod)["name"], status_of(pod)["phase"]) for pod in pods]

    async with showing(fleet):
        await eventually(begun, lambda pods: pods == [("large", "Pending"), ("small", "Running")])


async def test_a_node_with_a_pod_cidr_has_no_address_that_a_network_plugin_would_route_to(single):
    [site] = single.workers.values()
    manager, kubectl, node = single.manager, await kubectl_as_user(single), node_of(site)
    async with showing(single):
        await start_running(single, "train")
        await shown(single, site)

        await manager.client.patch(NODES, ObjectKey.of(node), {"spec": {"podCIDR": "10.9.0.0/24"}})

        external = [{"type": "ExternalIP", "address": "127.0.0.1"}]
        await manager.wait_for(NODES, node, lambda n: status_of(n)["addresses"] == external)
        assert "worker1" in await kubectl("logs", "job/train")
