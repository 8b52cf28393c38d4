"""`dispatcher estimator` on a real API server."""

import secrets
import signal
from functools import partial

import aiohttp
import pytest

from dispatcher.estimator import protocol
from dispatcher.estimator.grpc_setup import grpc
from dispatcher.estimator.protocol import REPLICAS, UNSCHEDULABLE
from dispatcher.kube.client import Client
from dispatcher.kube.resources import DEPLOYMENTS, JOBS, NAMESPACES, STATEFUL_SETS, ObjectKey
from dispatcher.sandbox.resources import new
from tests.support.asking import ask, refusal_of, unschedulable_request
from tests.support.dispatchers import Command
from tests.support.link import Link
from tests.support.nodes import estimator_of, leave_unschedulable, machines, node, pod, pod_owner
from tests.support.seeded_fleets import pod_set
from tests.support.waiting import eventually

TO_WATCH = {"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["list", "watch"]}
TO_FIND_PODS = [
    {"apiGroups": ["apps"], "resources": ["deployments", "statefulsets"], "verbs": ["get"]},
    {"apiGroups": ["apps"], "resources": ["replicasets"], "verbs": ["get", "list"]},
    {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["get"]},
]


@pytest.fixture
def cluster(sandbox):
    return sandbox.workers["worker1"]


@pytest.fixture
async def namespace(cluster):
    name = f"t{secrets.token_hex(4)}"
    await cluster.apply(new(NAMESPACES, name))
    return name


def free_cpus(port):
    return ask(port, REPLICAS, protocol.replicas_request("oslo", "", pod_set({"cpu": "1"})))


async def becomes(expected, probe):
    __tracebackhide__ = True
    await eventually(probe, lambda answer: answer == expected)


async def test_answers_follow_the_nodes_and_pods(cluster, namespace, hold):
    first, second, running = node("a"), node("b"), pod("p", namespace, "a", {"cpu": "3"})
    made = await hold(machines(cluster, first, running))
    free = partial(free_cpus, await hold(estimator_of(cluster, "oslo")))
    assert await free() == 5

    await made.add(second)
    await becomes(13, free)
    await made.change(running, {"status": {"phase": "Succeeded"}}, "status")
    await becomes(16, free)
    await made.change(first, {"spec": {"unschedulable": True}})
    await becomes(8, free)
    await made.remove(second)
    await becomes(0, free)


@pytest.mark.parametrize("fault", [Link.cut, Link.hang])
async def test_it_gives_no_number_while_the_worker_is_out_of_reach(
    sandbox, cluster, hold, monkeypatch, fault
):
    monkeypatch.setattr("dispatcher.estimator_server.watcher.HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setattr("dispatcher.estimator_server.run.Client", partial(Client, timeout=1))
    link = await hold(Link(sandbox, cluster))
    made = await hold(machines(cluster, node("a")))
    port = await hold(estimator_of(link, "oslo"))

    async def outcome():
        try:
            return await free_cpus(port)
        except grpc.aio.AioRpcError as error:
            return error.code().name

    fault(link)
    await becomes("UNAVAILABLE", outcome)
    await made.add(node("b"))
    await link.heal()
    await becomes(16, outcome)


async def test_unschedulable_pods_are_counted_for_their_owner(cluster, namespace, hold):
    access = await cluster.service_account(ObjectKey(namespace, "all"), [TO_WATCH, *TO_FIND_PODS])
    kinds = DEPLOYMENTS, STATEFUL_SETS, JOBS
    owners = {kind: pod_owner(kind, kind.plural, namespace, 3) for kind in kinds}
    made = await hold(machines(cluster, *owners.values()))
    port = await hold(estimator_of(access, "oslo"))

    def stuck(kind, threshold, name=None):
        key = ObjectKey(namespace, name or kind.plural)
        return ask(port, UNSCHEDULABLE, unschedulable_request("oslo", kind, key, threshold))

    for kind, owner in owners.items():
        await leave_unschedulable(cluster.client, owner, 3600, 60)
        await becomes(2, partial(stuck, kind, 30))
        assert await stuck(kind, 1800) == 1

    await made.change(owners[DEPLOYMENTS], {"spec": {"template": {"spec": {"hostname": "new"}}}})
    assert await stuck(DEPLOYMENTS, 30) == 0
    assert (await refusal_of(stuck(JOBS, 0, "absent"))).startswith("NOT_FOUND")


async def start_command(cluster, namespace, folder, rule, probes="0"):
    access = await cluster.service_account(ObjectKey(namespace, "estimator"), [rule])
    (folder / "kubeconfig").write_text(access.kubeconfig)
    return Command.start(
        "estimator",
        "--cluster-name=oslo",
        f"--kubeconfig={folder / 'kubeconfig'}",
        "--bind-address=127.0.0.1",
        "--server-port=0",
        f"--health-probe-bind-address={probes}",
    )


async def test_the_command_serves_with_the_least_rights_and_stops_cleanly(
    sandbox, cluster, namespace, hold, tmp_path
):
    await hold(machines(cluster, node("a")))
    probes = f"127.0.0.1:{sandbox.reserve_port()}"
    about_a_job = unschedulable_request("oslo", JOBS, ObjectKey(namespace, "job"), 0)

    async with await start_command(cluster, namespace, tmp_path, TO_WATCH, probes) as command:
        await command.says("Ready")
        port = command.logged("Ready")["port"]
        assert await free_cpus(port) == 8
        assert "PERMISSION_DENIED" in await refusal_of(ask(port, UNSCHEDULABLE, about_a_job))
        async with aiohttp.request("GET", f"http://{probes}/readyz") as response:
            assert response.status == 200

        command.process.send_signal(signal.SIGTERM)
        assert await command.exit_status() == 0
    assert len(command.output.splitlines()) == 2, command.output


async def test_the_command_names_a_missing_right(cluster, namespace, tmp_path):
    rule = {**TO_WATCH, "resources": ["nodes"]}

    async with await start_command(cluster, namespace, tmp_path, rule) as command:
        assert await command.exit_status() == 1

    [line] = command.output.splitlines()
    assert "may not list and watch pods" in line
