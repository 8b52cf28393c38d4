"""The client, against scripted estimators on loopback."""

import os
import socket
import stat
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from itertools import count
from pathlib import Path

import anyio
import pytest
import trustme
from structlog.testing import capture_logs

from dispatcher import ConfigurationError
from dispatcher.estimator.client import EstimatorClient
from dispatcher.estimator.errors import NoEstimate
from dispatcher.estimator.grpc_setup import grpc
from dispatcher.kube.cache import Cache
from dispatcher.placement.job import PodSet
from dispatcher.settings.configuration import EstimatorSettings
from tests.support.estimators import LOOPBACK, ScriptedEstimator, external_service
from tests.support.waiting import eventually

POD = PodSet("main", 2, {})
SHORT_NAME = "karmada-scheduler-estimator-a.karmada-system.svc"
VERSIONS = count(1)


def put(services, service):
    service["metadata"] |= {"uid": "1", "resourceVersion": str(next(VERSIONS))}
    services.observe(service, deleted=False)


@asynccontextmanager
async def client_of(server, services=None, **settings):
    """The server is that of cluster `a`."""
    services = Cache() if services is None else services
    put(services, external_service("a", server.port))
    async with EstimatorClient(EstimatorSettings(**settings), services) as estimators:
        yield estimators


async def outcome(asking):
    try:
        return await asking
    except NoEstimate as error:
        return error.cause


def ask(estimators, cluster="a"):
    return outcome(estimators.replicas(cluster, "team", POD))


async def test_each_call_reaches_its_method_whatever_the_proxy_variables_say(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind((LOOPBACK, 0))
        for name in "grpc_proxy", "https_proxy", "http_proxy":
            monkeypatch.setenv(name, f"http://{LOOPBACK}:{deaf.getsockname()[1]}")
        for name in "no_grpc_proxy", "no_proxy":
            monkeypatch.delenv(name, raising=False)
        script = ScriptedEstimator.start(replicas=7, sets=3)
        async with script as server, client_of(server) as estimators:
            assert await estimators.replicas("a", "team", POD) == 7
            assert await estimators.sets("a", "team", [POD]) == 3

    replicas, sets = server.requests
    assert (replicas.cluster, replicas.requirements.namespace) == ("a", "team")
    assert [each.replicas for each in sets.components] == [2]
    assert len(set(server.peers)) == 1


async def test_pod_sets_without_pods_are_not_sent():
    pod_sets = [PodSet("leader", 1, {}), PodSet("none", 0, {}), PodSet("workers", 4, {})]

    async with ScriptedEstimator.start(sets=2) as server, client_of(server) as estimators:
        assert await estimators.sets("a", "team", pod_sets) == 2
        assert await estimators.sets("a", "team", pod_sets[1:2]) > 10**9

    (request,) = server.requests
    assert [each.name for each in request.components] == ["leader", "workers"]


async def test_a_server_that_cannot_count_sets_is_called_too_old():
    script = ScriptedEstimator.start(replicas=9, sets="UNIMPLEMENTED")

    async with script as server, client_of(server) as estimators:
        cause = await outcome(estimators.sets("a", "team", [POD, POD]))

    assert cause == "the estimator is too old: Karmada's must be 1.16 or later"


@pytest.mark.parametrize(
    ("script", "settings", "cause"),
    [
        ({"replicas": -1}, {}, "the estimator does not know"),
        ({"failure": "INTERNAL"}, {}, "the estimator answered INTERNAL"),
        ({"failure": "UNAVAILABLE"}, {}, "the estimator is unavailable"),
        ({"delay": 60}, {"timeout": 0.05}, "the estimator did not answer within 0.05s"),
        ({}, {"port": 1}, "Service karmada-system/karmada-scheduler-estimator-a has no port 1"),
    ],
)
async def test_a_fault_has_a_stable_cause_that_is_logged_once(script, settings, cause):
    async with ScriptedEstimator.start(**script) as server, client_of(server, **settings) as client:
        with capture_logs() as logged:
            assert [await ask(client), await ask(client)] == [cause, cause]

    assert [each["cause"] for each in logged] == [cause]


async def test_a_malformed_pod_is_no_estimate_and_is_not_sent():
    spec = {"containers": [{"resources": {"requests": {"cpu": "lots"}}}]}

    async with ScriptedEstimator.start() as server, client_of(server) as estimators:
        cause = await outcome(estimators.sets("a", "team", [PodSet("main", 1, {"spec": spec})]))

    assert (cause, server.requests) == ("the job's pod template is invalid", [])


async def test_a_changed_service_is_followed_and_a_call_under_way_ends_well():
    services, changed, answers = Cache(), [], []
    async with (
        ScriptedEstimator.start(replicas=1) as old,
        ScriptedEstimator.start(replicas=2) as new,
        client_of(old, services) as estimators,
        anyio.create_task_group() as tasks,
    ):

        async def ask_slowly():
            answers.append(await ask(estimators))

        estimators.changed.connect(changed.append)
        old.gate = anyio.Event()
        tasks.start_soon(ask_slowly)
        await eventually(lambda: old.requests)

        put(services, external_service("a", old.port))
        put(services, external_service("a", old.port, service_prefix="other"))
        assert changed == []
        put(services, external_service("a", new.port))

        answers.append(await ask(estimators))
        old.gate.set()

    assert (changed, answers) == (["a"], [2, 1])


async def test_forgetting_a_cluster_hangs_up():
    def is_connected(port):
        return any(peer_port(descriptor) == port for descriptor in range(1024))

    async with ScriptedEstimator.start() as server, client_of(server) as estimators:
        await ask(estimators)
        assert is_connected(server.port)

        estimators.forget("a")

        await eventually(lambda: not is_connected(server.port), timeout=10)


def peer_port(descriptor):
    """Of one of this process's own sockets."""
    with suppress(OSError):
        if stat.S_ISSOCK(os.fstat(descriptor).st_mode):  # or `fromfd` leaks its duplicate
            with socket.fromfd(descriptor, socket.AF_INET6, socket.SOCK_STREAM) as copy:
                peer = copy.getpeername()
                return peer[1] if isinstance(peer, tuple) else None
    return None


def serving(authority, name, *, clients=None):
    leaf = authority.issue_cert(name)
    pair = leaf.private_key_pem.bytes(), leaf.cert_chain_pems[0].bytes()
    roots = clients and clients.cert_pem.bytes()
    credentials = grpc.ssl_server_credentials([pair], roots, require_client_auth=bool(clients))
    return ScriptedEstimator.start(credentials=credentials, replicas=7)


def write_files(folder, *, trusted, signer):
    files = {key: folder / key for key in ("ca_file", "cert_file", "key_file")}
    leaf = signer.issue_cert("dispatcher")
    trusted.cert_pem.write_to_path(files["ca_file"])
    leaf.cert_chain_pems[0].write_to_path(files["cert_file"])
    leaf.private_key_pem.write_to_path(files["key_file"])
    return files


async def test_mutual_tls_follows_its_files_and_outlasts_a_broken_one(tmp_path):
    right, wrong = trustme.CA(), trustme.CA()
    files = write_files(tmp_path, trusted=wrong, signer=right)

    async with serving(right, LOOPBACK, clients=right) as server, client_of(server, **files) as c:
        assert await ask(c) == "the estimator is unavailable"
        write_files(tmp_path, trusted=right, signer=wrong)
        assert await ask(c) == "the estimator is unavailable"
        write_files(tmp_path, trusted=right, signer=right)
        assert await ask(c) == 7
        files["key_file"].write_text("half written")
        assert await ask(c) == 7


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (SHORT_NAME, 7),
        (f"{SHORT_NAME}.cluster.local", 7),
        ("*.karmada-system.svc", 7),
        ("*.another-tenant.svc", "the estimator is unavailable"),
    ],
)
async def test_behind_a_cluster_ip_the_services_own_name_is_verified(tmp_path, name, expected):
    authority, services = trustme.CA(), Cache()
    files = write_files(tmp_path, trusted=authority, signer=authority)
    async with serving(authority, name) as server:
        spec = {"type": "ClusterIP", "clusterIP": LOOPBACK, "ports": [{"port": server.port}]}
        put(services, external_service("a", 1) | {"spec": spec})

        async with EstimatorClient(
            EstimatorSettings(port=server.port, **files), services
        ) as estimators:
            assert await ask(estimators) == expected


async def test_skipping_verification_accepts_any_server_and_still_shows_our_certificate(tmp_path):
    ours = trustme.CA()
    files = write_files(tmp_path, trusted=ours, signer=ours)

    async with serving(trustme.CA(), "outsider.example", clients=ours) as server:
        async with client_of(server, insecure_skip_verify=True, **files) as estimators:
            assert [await ask(estimators), await ask(estimators)] == [7, 7]
        async with client_of(server, insecure_skip_verify=True) as estimators:
            assert await ask(estimators) == "the estimator is unavailable"
    async with (
        ScriptedEstimator.start() as plain,
        client_of(plain, insecure_skip_verify=True) as estimators,
    ):
        assert await ask(estimators) == "the estimator is unavailable"


@pytest.mark.parametrize(
    ("key", "content", "cause"),
    [
        ("ca_file", None, "cannot read .*No such file.*estimator.caFile"),
        ("ca_file", "notes", "holds no certificate"),
        ("key_file", "notes", "a certificate and its own key"),
    ],
)
def test_a_file_that_cannot_be_used_stops_the_start(tmp_path, key, content, cause):
    files = write_files(tmp_path, trusted=trustme.CA(), signer=trustme.CA())
    files[key].unlink()
    if content:
        files[key].write_text(content)

    with pytest.raises(ConfigurationError, match=cause):
        EstimatorClient(EstimatorSettings(**files), Cache())


UNDER_UVLOOP = """
import sys, anyio, pathlib
import dispatcher.app.controller_manager, dispatcher.estimator.client
assert not {"grpc", "google.protobuf"} & sys.modules.keys()
from tests.unit.estimator.test_client import *

async def main():
    ours = trustme.CA()
    files = write_files(pathlib.Path(sys.argv[1]), trusted=ours, signer=ours)
    async with serving(trustme.CA(), LOOPBACK) as server:
        for skips in False, True:
            async with client_of(server, insecure_skip_verify=skips, **files) as estimators:
                with capture_logs():
                    answer = await ask(estimators)
                child = await anyio.run_process(["echo", str(answer)])
                print((child.stdout + child.stderr).decode(), end="")

anyio.run(main, backend_options={"use_uvloop": True})
"""


def test_grpc_loads_late_and_is_silent_under_uvloop_beside_subprocesses(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", UNDER_UVLOOP, tmp_path],
        cwd=Path(__file__).parents[3],
        env={name: value for name, value in os.environ.items() if not name.startswith("GRPC_")},
        capture_output=True,
        text=True,
    )

    assert (done.stderr, done.stdout) == ("", "the estimator is unavailable\n7\n")
