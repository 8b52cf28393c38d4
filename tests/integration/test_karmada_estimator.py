"""Our client and our server beside Karmada's real one, which `KARMADA_ESTIMATOR_BIN` names.

Karmada's listens on every interface. So these tests run only where there is none but loopback, and
anywhere else the first of them runs the file again, in a network namespace of its own.

A build of Karmada 1.18 whose Kubernetes types lack their `ProtoMessage` methods panics.
"""

import os
import random
import secrets
import socket
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import pytest
import trustme

from dispatcher.estimator import protocol
from dispatcher.estimator.client import EstimatorClient
from dispatcher.estimator.errors import NoEstimate
from dispatcher.estimator.protocol import REPLICAS, SETS, UNSCHEDULABLE
from dispatcher.kube.cache import Cache
from dispatcher.kube.resources import DEPLOYMENTS, JOBS, NAMESPACES, ObjectKey
from dispatcher.sandbox.resources import new
from dispatcher.settings.configuration import EstimatorSettings
from tests.support.asking import ask, only_generation, refusal_of, unschedulable_request, write_tls
from tests.support.dispatchers import Command
from tests.support.estimators import external_service
from tests.support.nodes import (
    container,
    estimator_of,
    leave_unschedulable,
    machines,
    node,
    pod,
    pod_owner,
)
from tests.support.seeded_fleets import pod_set, some_node, some_pod, some_pod_set
from tests.support.waiting import eventually

KARMADA = os.environ.get("KARMADA_ESTIMATOR_BIN")
IS_ISOLATED = [name for _, name in socket.if_nameindex()] == ["lo"]
ANYWHERE = pod_set(tolerations=[{"operator": "Exists"}])
QUESTIONS = 100

pytestmark = pytest.mark.skipif(not KARMADA, reason="needs Karmada: set KARMADA_ESTIMATOR_BIN")
isolated = pytest.mark.skipif(not IS_ISOLATED, reason="runs in a network namespace, from this file")


@pytest.mark.skipif(IS_ISOLATED, reason="this is that namespace")
async def test_the_rest_pass_in_a_network_namespace():
    with_loopback = "sh", "-c", 'ip link set lo up && exec "$@"', "sh"
    tests = sys.executable, "-m", "pytest", "--tb=short", "-p", "no:cacheprovider", __file__
    options = {"program": "unshare", "env": {**os.environ, "SANDBOX_WORKERS": "1"}}

    async with Command.start("-rn", *with_loopback, *tests, **options) as command:
        assert await command.exit_status() == 0, command.output

    assert "1 skipped" in command.output, command.output


class Server:
    """One estimator, and our client for it."""

    def __init__(self, port, client):
        self.port = port
        self.replicas = partial(client.replicas, "oslo", "ns")
        self.sets = partial(client.sets, "oslo", "ns")

    def unschedulable(self, resource, key, seconds):
        return ask(self.port, UNSCHEDULABLE, unschedulable_request("oslo", resource, key, seconds))


@asynccontextmanager
async def client_for(port, **settings):
    service, services = external_service("oslo", port), Cache()
    service["metadata"] |= {"uid": "1", "resourceVersion": "1"}
    services.observe(service, deleted=False)
    async with EstimatorClient(EstimatorSettings(timeout="30s", **settings), services) as client:
        yield Server(port, client)


@asynccontextmanager
async def karmada_of(cluster, port, tls):
    assert IS_ISOLATED
    flags = {
        "kubeconfig": cluster.kubeconfig_path,
        "cluster-name": "oslo",
        "server-port": port,
        "metrics-bind-address": 0,
        "health-probe-bind-address": 0,
        "feature-gates": "SchedulingOvercommitProtection=true",
    }
    if tls:
        flags["grpc-auth-cert-file"], flags["grpc-auth-key-file"] = tls.certificate, tls.key
        flags["grpc-client-ca-file"] = tls.authority
    arguments = (f"--{name}={value}" for name, value in flags.items())
    # It tries nodes in the order in which it met them, which only a plain list makes repeatable.
    env = {**os.environ, "KUBE_FEATURE_WatchListClient": "false"}
    async with Command.start(*arguments, program=KARMADA, env=env) as command:
        await command.says("Listening port")
        try:
            yield port
        finally:
            sys.stderr.write(command.output)  # pytest shows it if the test fails


@pytest.fixture
def cluster(sandbox):
    return sandbox.workers["worker1"]


@pytest.fixture
async def namespace(cluster):
    name = f"t{secrets.token_hex(4)}"
    await cluster.apply(new(NAMESPACES, name))
    return name


@pytest.fixture
def both(sandbox, cluster, hold):
    """`theirs, ours = await both(*objects)`, once each has seen all of the objects."""

    @asynccontextmanager
    async def start(*objects, tls=None, **settings):
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            await enter(machines(cluster, *objects))
            their_port = await enter(karmada_of(cluster, sandbox.reserve_port(), tls))
            our_port = await enter(estimator_of(cluster, "oslo", tls=tls))
            theirs = await enter(client_for(their_port, **settings))
            ours = await enter(client_for(our_port, **settings))
            slots = await ours.replicas(ANYWHERE)
            await eventually(lambda: theirs.replicas(ANYWHERE), lambda found: found == slots)
            yield theirs, ours

    return lambda *objects, **options: hold(start(*objects, **options))


def seeded_fleet(rng, namespace, nodes, pods):
    names = [f"node-{n}" for n in range(nodes)]
    objects = [some_node(rng, name) for name in names]
    objects += [some_pod(rng, f"pod-{n}", namespace, rng.choice(names)) for n in range(pods)]
    return names, objects


async def answers_of(server, pod_sets, assumed):
    one = protocol.replicas_request("oslo", "ns", pod_sets[0])
    several = protocol.sets_request("oslo", "ns", pod_sets)
    answers = {"replicas": await server.replicas(pod_sets[0]), "sets": await server.sets(pod_sets)}
    for name, method, request in (("replicas", REPLICAS, one), ("sets", SETS, several)):
        for generation in ("old", "new"):
            alone = await ask(server.port, method, only_generation(generation, request))
            assert alone == answers[name], generation
        for each in assumed:
            request.assumed_workloads.add(components=protocol.sets_request("", "", each).components)
        answers[f"{name}, with assumed workloads"] = await ask(server.port, method, request)
    return answers


@isolated
@pytest.mark.parametrize(("seed", "nodes", "pods"), [(1, 5, 20), (2, 20, 120), (3, 50, 100)])
async def test_both_give_the_same_answers(both, namespace, seed, nodes, pods):
    rng = random.Random(seed)
    names, objects = seeded_fleet(rng, namespace, nodes, pods)
    theirs, ours = await both(*objects)

    def some_pod_sets():
        return [some_pod_set(rng, names) for _ in range(rng.randint(1, 3))]

    seen = set()
    for _ in range(QUESTIONS):
        question = some_pod_sets(), [some_pod_sets() for _ in range(3)]
        expected = await answers_of(theirs, *question)
        assert await answers_of(ours, *question) == expected, question
        seen.add(expected["sets"])
    assert len(seen) > 10


@isolated
async def test_both_count_a_deployments_unschedulable_pods_and_only_ours_a_jobs(
    both, cluster, namespace
):
    deployment, job = (pod_owner(kind, kind.plural, namespace, 3) for kind in (DEPLOYMENTS, JOBS))
    theirs, ours = await both(deployment, job)
    for owner in (job, deployment):
        await leave_unschedulable(cluster.client, owner, 3600, 60)

    for server in (theirs, ours):
        stuck = partial(server.unschedulable, DEPLOYMENTS, ObjectKey.of(deployment))
        await eventually(partial(stuck, 30), lambda pods: pods == 2)
        assert [await stuck(seconds) for seconds in (-5, 1800, 7200)] == [2, 1, 0]
    assert await ours.unschedulable(JOBS, ObjectKey.of(job), 30) == 2
    assert "UNKNOWN" in await refusal_of(theirs.unschedulable(JOBS, ObjectKey.of(job), 30))

    patch = {"spec": {"template": {"spec": {"hostname": "new"}}}}
    await cluster.client.patch(DEPLOYMENTS, ObjectKey.of(deployment), patch)
    for server in (theirs, ours):
        stuck = partial(server.unschedulable, DEPLOYMENTS, ObjectKey.of(deployment), 30)
        await eventually(stuck, lambda pods: pods == 0)


@isolated
async def test_both_demand_the_clients_certificate(both, tmp_path):
    tls = write_tls(tmp_path, trustme.CA())
    files = {"ca_file": tls.authority, "cert_file": tls.certificate, "key_file": tls.key}

    for server in await both(node("a"), tls=tls, **files):
        assert await server.replicas(pod_set({"cpu": "1"})) == 8
        async with client_for(server.port, ca_file=tls.authority) as anonymous:
            with pytest.raises(NoEstimate):
                await anonymous.replicas(ANYWHERE)


@isolated
async def test_where_they_differ(both, namespace):
    sidecar = container({"cpu": "2"}, "sidecar", restartPolicy="Always")
    theirs, ours = await both(
        node("sidecar"),
        pod("p", namespace, "sidecar", {"cpu": "3"}, initContainers=[sidecar]),
        node("pod-level"),
        pod("q", namespace, "pod-level", resources={"requests": {"cpu": "6"}}),
        node("graded", taints=[{"key": "grade", "value": "9", "effect": "NoSchedule"}]),
    )

    async def cpus_on(name, **spec):
        pods = pod_set({"cpu": "1"}, nodeSelector={"kubernetes.io/hostname": name}, **spec)
        return await theirs.replicas(pods), await ours.replicas(pods)

    assert await cpus_on("sidecar") == (5, 3)
    assert await cpus_on("pod-level") == (8, 2)
    above_five = {"key": "grade", "operator": "Gt", "value": "5"}
    assert await cpus_on("graded", tolerations=[above_five]) == (0, 8)

    negative = protocol.replicas_request("oslo", "ns", ANYWHERE)
    negative.requirements.requests["cpu"].string = "-1"
    assert await ask(theirs.port, REPLICAS, negative) == await theirs.replicas(ANYWHERE)
    assert "INVALID_ARGUMENT" in await refusal_of(ask(ours.port, REPLICAS, negative))

    for_another = protocol.replicas_request("lima", "ns", ANYWHERE)
    assert "UNKNOWN" in await refusal_of(ask(theirs.port, REPLICAS, for_another))
    assert "INVALID_ARGUMENT" in await refusal_of(ask(ours.port, REPLICAS, for_another))


@isolated
async def test_past_our_limit_of_steps_the_counts_of_sets_are_only_close(both, namespace):
    rng = random.Random(4)
    _, objects = seeded_fleet(rng, namespace, 300, 0)
    theirs, ours = await both(*objects)
    shapes = [("4", "2Gi"), ("500m", "12Gi"), ("1500m", "3Gi"), ("2", "8Gi")]
    pod_sets = [pod_set({"cpu": cpu, "memory": memory}) for cpu, memory in shapes]

    expected, found = await theirs.sets(pod_sets), await ours.sets(pod_sets)

    assert found != expected
    assert found == pytest.approx(expected, rel=0.1)
