"""The server through gRPC: its refusals, and TLS."""

from dataclasses import replace

import pytest
import trustme

from dispatcher.estimator import estimator_pb2 as pb
from dispatcher.estimator import protocol
from dispatcher.estimator.grpc_setup import grpc
from dispatcher.estimator.protocol import REPLICAS, SETS, UNSCHEDULABLE
from dispatcher.estimator_server.listener import serving
from dispatcher.estimator_server.service import EstimatorService
from dispatcher.estimator_server.watcher import NodeWatcher
from dispatcher.kube.resources import JOBS, NODES, ObjectKey
from dispatcher.settings.errors import ConfigurationError
from dispatcher.settings.values import Address
from tests.support.asking import ask, only_generation, refusal_of, unschedulable_request, write_tls
from tests.support.nodes import node
from tests.support.seeded_fleets import FedWorker, pod_set

ANY_PORT = Address("127.0.0.1", 0)
ONE_CPU = protocol.replicas_request("oslo", "ns", pod_set({"cpu": "1"}))


def serve(worker=None, address=ANY_PORT, tls=None):
    return serving(
        EstimatorService("oslo", worker or FedWorker(node("a")), client=None), address, tls
    )


def one_pod(**fields):
    return pb.ReplicasRequest(cluster="oslo", requirements=fields)


@pytest.mark.parametrize("generation", ["old", "new"])
async def test_either_generation_of_fields_is_enough(generation):
    pods = pod_set({"cpu": "2"}, tolerations=[{"operator": "Exists"}])
    request = only_generation(generation, protocol.sets_request("oslo", "ns", [pods, pods]))

    async with serve(FedWorker(node("a", cordoned=True))) as port:
        assert await ask(port, SETS, request) == 2


async def test_until_it_has_synced_it_does_not_say_zero():
    async with serve(NodeWatcher()) as port:
        refusal = await refusal_of(ask(port, REPLICAS, ONE_CPU))

    assert refusal == "UNAVAILABLE: the worker's nodes have not been read yet"


REFUSED = {
    "INVALID_ARGUMENT: this estimator serves 'oslo', not 'lima'": (
        SETS,
        pb.SetsRequest(cluster="lima"),
    ),
    "INVALID_ARGUMENT: 'lots' is not a quantity": (
        REPLICAS,
        one_pod(requests={"cpu": pb.Quantity(string="lots")}),
    ),
    "INVALID_ARGUMENT: a pod's requests must not be negative": (
        REPLICAS,
        one_pod(requests={"cpu": pb.Quantity(string="-1")}),
    ),
    "INVALID_ARGUMENT: a component's replicas must not be negative": (
        SETS,
        pb.SetsRequest(cluster="oslo", components=[{"replicas": -1}]),
    ),
    "INVALID_ARGUMENT: there may be at most 64 components": (
        SETS,
        pb.SetsRequest(cluster="oslo", components=[{}] * 65),
    ),
    "INVALID_ARGUMENT: there may be at most 1000 assumed": (
        REPLICAS,
        pb.ReplicasRequest(cluster="oslo", assumed_workloads=[{}] * 1001),
    ),
    "INVALID_ARGUMENT: there may be at most 32 resources": (
        REPLICAS,
        one_pod(requests={f"a.b/{n}": pb.Quantity(string="1") for n in range(33)}),
    ),
    "INVALID_ARGUMENT: there may be at most 256 node conditions": (
        REPLICAS,
        one_pod(node_claim={"tolerations": [{}] * 257}),
    ),
    "INVALID_ARGUMENT: Error parsing message": (REPLICAS, b"\xff\xff"),
    "RESOURCE_EXHAUSTED": (REPLICAS, one_pod(namespace="n" * 2**20)),
    "INVALID_ARGUMENT: the resource needs a valid namespace and name": (
        UNSCHEDULABLE,
        unschedulable_request("oslo", JOBS, ObjectKey("ns", ""), 0),
    ),
    "UNIMPLEMENTED: cannot find the pods of 'v1 Node', only those of apps/v1 Deployment": (
        UNSCHEDULABLE,
        unschedulable_request("oslo", NODES, ObjectKey("ns", "a"), 0),
    ),
}


@pytest.mark.parametrize("expected", REFUSED)
async def test_a_bad_request_is_refused_with_its_cause_and_the_next_is_answered(expected):
    async with serve() as port:
        assert (await refusal_of(ask(port, *REFUSED[expected]))).startswith(expected)
        assert await ask(port, REPLICAS, ONE_CPU) == 8


async def test_a_request_that_takes_too_long_is_given_up(monkeypatch):
    monkeypatch.setattr("dispatcher.estimator_server.service.MAX_CPU_SECONDS", -1)

    async with serve() as port:
        assert "the request takes over" in await refusal_of(ask(port, REPLICAS, ONE_CPU))


async def test_a_port_is_not_shared():
    async with serve() as port:
        with pytest.raises(ConfigurationError, match=r"already in use\. Change --server-port"):
            async with serve(address=Address("127.0.0.1", port)):
                pass


async def test_only_clients_of_the_authority_are_served(tmp_path):
    ours, other = trustme.CA(), trustme.CA()

    def client(authority):
        issued = authority.issue_cert("client")
        pair = issued.private_key_pem.bytes(), issued.cert_chain_pems[0].bytes()
        return grpc.ssl_channel_credentials(ours.cert_pem.bytes(), *pair)

    async with serve(tls=write_tls(tmp_path, ours)) as port:
        assert await ask(port, REPLICAS, ONE_CPU, client(ours)) == 8
        for foreign in (client(other), grpc.ssl_channel_credentials(ours.cert_pem.bytes()), None):
            assert "UNAVAILABLE" in await refusal_of(ask(port, REPLICAS, ONE_CPU, foreign))


async def test_a_renewed_certificate_is_served_and_a_broken_one_is_not(tmp_path):
    first, second = trustme.CA(), trustme.CA()
    files = write_tls(tmp_path, first)

    def trusting(authority):
        return grpc.ssl_channel_credentials(authority.cert_pem.bytes())

    async with serve(tls=replace(files, authority=None)) as port:
        files.key.write_text("half written")
        assert await ask(port, REPLICAS, ONE_CPU, trusting(first)) == 8
        write_tls(tmp_path, second)
        assert await ask(port, REPLICAS, ONE_CPU, trusting(second)) == 8


@pytest.mark.parametrize("file", ["certificate", "key", "authority"])
async def test_a_bad_tls_file_is_named(tmp_path, file):
    tls = write_tls(tmp_path, trustme.CA())
    path = getattr(tls, file)

    path.write_text("not PEM")
    with pytest.raises(ConfigurationError, match=f"{path} .* in PEM"):
        async with serve(tls=tls):
            pass
    path.unlink()
    with pytest.raises(ConfigurationError, match=f"cannot read {path}: No such file"):
        async with serve(tls=tls):
            pass
