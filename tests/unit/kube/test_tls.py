"""Certificates: how they are loaded, rotated and refused, and that nothing of them is left."""

import asyncio
import gc
import tempfile
from pathlib import Path

import anyio
import pytest
import yaml
from aiohttp import web

from dispatcher.fleet.access import WorkerAccess
from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.kube.cache import Cache
from dispatcher.kube.client import Client
from dispatcher.kube.credentials import Credentials, RestConfig
from dispatcher.kube.errors import BadCredentials, Untrusted
from dispatcher.kube.resources import JOBS, ObjectKey
from dispatcher.kueue.api import WORKLOADS
from dispatcher.settings.configuration import Configuration
from tests.unit.kube.credentials import Authority, b64, caller_of, embedded, kubeconfig, who_am_i
from tests.unit.kube.objects import until

pytestmark = pytest.mark.usefixtures("no_leaked_tasks")

KEY = ObjectKey("team", "a")


def open_descriptors():
    gc.collect()
    return len(list(Path("/dev/fd").iterdir()))


async def test_fifty_workers_and_their_rotations_leave_no_file_or_descriptor(
    serve, authority, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    names, watchers = [f"w{number}" for number in range(50)], []

    async def empty_cluster(request):
        if request.path == "/apis":
            versions = [{"groupVersion": WORKLOADS.api_version}]
            return web.json_response({"groups": [{"versions": versions}]})
        if request.path == WORKLOADS.root:
            return web.json_response({"resources": [{"name": "workloads", "kind": "Workload"}]})
        if "watch" not in request.query:
            metadata = {"name": "any", "uid": "any", "resourceVersion": "1"}
            return web.json_response({"metadata": metadata, "items": []})
        watchers.append(caller := caller_of(request)["name"])
        try:
            await web.StreamResponse().prepare(request)
            await asyncio.Event().wait()
        finally:
            watchers.remove(caller)

    url = await serve(empty_cluster, authority.server("127.0.0.1"))
    cluster = {"server": url, "certificate-authority-data": b64(authority.pem)}
    access = WorkerAccess(Configuration(), secrets=Cache(), profiles=Cache())
    manager = ManagerCluster(None, access.configuration, ())
    fleet = Fleet(manager, access, job_kinds=(), capacity_kinds=())

    async def rotate(generation):
        for name in names:
            metadata = {"name": name, "uid": name, "resourceVersion": str(generation)}
            user = embedded(authority.credentials(f"{name}-{generation}"))
            text = yaml.safe_dump(kubeconfig(cluster, user)).encode()
            in_namespace = metadata | {"namespace": access.configuration.namespace}
            access.secrets.record({"metadata": in_namespace, "data": {"kubeconfig": b64(text)}})
            source = {"clusterSource": {"kubeConfig": {"location": name}}}
            manager.clusters.cache.record({"metadata": metadata, "spec": source})
        await until(lambda: set(watchers) == {f"{name}-{generation}" for name in names})
        assert not list(tmp_path.iterdir())

    before = open_descriptors()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(fleet.run)
        await rotate(1)
        connected = open_descriptors()
        for generation in 2, 3:
            await rotate(generation)
        await until(lambda: open_descriptors() <= connected)
        tasks.cancel_scope.cancel()
    await until(lambda: open_descriptors() <= before)
    assert connected >= before + 2 * len(names)


async def test_a_rotated_certificate_is_used_and_spares_requests_in_flight(serve, authority):
    class Rotating:
        names = iter(["first", "second"])

        async def fetch(self):
            return authority.credentials(next(self.names)), 0

    arrived, rotated = asyncio.Event(), asyncio.Event()

    async def handler(request):
        if not arrived.is_set():
            arrived.set()
            await rotated.wait()
        return await who_am_i(request)

    url = await serve(handler, authority.server("api.test"))
    async with Client(RestConfig(url, Rotating(), authority.pem, "api.test")) as client:
        slow = asyncio.create_task(client.get(JOBS, KEY))
        await arrived.wait()
        assert await client.get(JOBS, KEY) == {"name": "second"}
        rotated.set()
        assert await slow == {"name": "first"}


async def test_faults_of_tls_are_told_apart(serve, authority, tmp_path, monkeypatch):
    url, good = await serve(who_am_i, authority.server("api.test")), authority.credentials()

    async def fails(kind, message, credentials=good, ca=authority.pem, name="api.test"):
        async with Client(RestConfig(url, credentials, ca, name)) as client:
            with pytest.raises(kind, match=message):
                await client.get(JOBS, KEY)

    await fails(Untrusted, "cannot be verified; check .* tls-server-name", name="other.test")
    await fails(Untrusted, "cannot be verified", ca=Authority().pem)
    await fails(Untrusted, "cannot be verified", ca=Authority().intermediate_pem)
    await fails(BadCredentials, "TLS server name .* is not valid", name="a..test")
    await fails(BadCredentials, "not valid PEM", ca=b"nonsense")
    mismatched = Credentials("", good.certificate, authority.credentials().key)
    await fails(BadCredentials, "does not match", credentials=mismatched)
    await fails(BadCredentials, "encrypted", credentials=Credentials("", b"x", b"ENCRYPTED"))
    await fails(BadCredentials, "encrypted", credentials=Credentials("", b"ENCRYPTED", b"x"))
    await fails(BadCredentials, "has no key", credentials=Credentials("", good.certificate))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    await fails(BadCredentials, "writable temporary folder")
