"""Informers on an API server whose etcd is restored from a real snapshot."""

from contextlib import AsyncExitStack
from types import SimpleNamespace

import anyio

from dispatcher.kube.client import Client, Scope
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import version_of
from dispatcher.kube.resources import CONFIG_MAPS, SECRETS, ObjectKey
from dispatcher.sandbox.cluster import SandboxCluster
from dispatcher.sandbox.credentials import Certificates
from dispatcher.sandbox.host import LOOPBACK, Host, command_line
from dispatcher.sandbox.programs import control_plane
from dispatcher.sandbox.resources import new
from tests.support.link import Link
from tests.support.waiting import eventually
from tests.unit.kube.objects import running

NAMESPACE = "kube-public"


class RestorableEtcd:
    def __init__(self, host, program):
        self._host, self._program = host, program
        self._process = None
        self.url, peer = (f"http://{LOOPBACK}:{host.reserve_port()}" for _ in range(2))
        self._listening = {"listen-client-urls": self.url, "listen-peer-urls": peer}
        self._member = {"initial-advertise-peer-urls": peer, "initial-cluster": f"default={peer}"}

    async def start(self, folder="first.etcd"):
        own = {"data-dir": folder, "advertise-client-urls": self.url, "unsafe-no-fsync": "true"}
        command = command_line(self._program, own | self._listening | self._member)
        self._process = self._host.spawn(folder, command)
        await self._host.wait_for_url(self._process, f"{self.url}/health")

    async def back_up(self):
        await self._snapshot("save", {"endpoints": self.url})

    async def restore(self):
        self._process.stop()
        await self._snapshot("restore", {"data-dir": "restored.etcd", **self._member})
        await self.start("restored.etcd")

    async def _snapshot(self, verb, settings):
        command = command_line(self._program.with_name("etcdctl"), settings)
        await anyio.run_process([*command, "snapshot", verb, "backup.db"], cwd=self._host.folder)


async def test_a_restore_is_noticed_whether_or_not_the_server_has_passed_our_version():
    async with AsyncExitStack() as stack:
        host, programs = stack.enter_context(Host()), await control_plane()
        etcd, certificates = RestorableEtcd(host, programs.etcd), Certificates.issue(host)
        cluster = SandboxCluster("restored", host, programs, certificates, etcd.url)
        admin = await stack.enter_async_context(cluster.client)
        await etcd.start()
        await cluster.start_server()

        async def create(name, resource=CONFIG_MAPS):
            return await admin.create(resource, new(resource, name, NAMESPACE))

        async def start_informer():
            network = SimpleNamespace(certificates=certificates, reserve_port=host.reserve_port)
            link = await stack.enter_async_context(Link(network, cluster))
            client = await stack.enter_async_context(Client(link.rest_config, timeout=120))
            informer = Informer(CONFIG_MAPS, Scope(NAMESPACE), staggered=False)
            await stack.enter_async_context(running(informer.run(client)))
            await informer.wait_until_healthy()
            return link, informer

        async def shows(informer, *names):
            await eventually(
                lambda: sorted(informer.cache) == [ObjectKey(NAMESPACE, n) for n in names]
            )

        async def resume(link):
            link.drop_watches()
            await link.heal()

        deleted = await create("kept")
        await etcd.back_up()
        watching = [await start_informer() for _ in range(2)]
        for number in range(100):
            await create(f"before{number}", SECRETS)
        await admin.delete(CONFIG_MAPS, deleted)
        our_version = int(version_of(await create("lost")))
        listing = [await start_informer() for _ in range(2)]
        for link, informer in *watching, *listing:
            await shows(informer, "lost")
            link.hang()

        await cluster.stop_server()
        await etcd.restore()
        await cluster.start_server()

        assert int(version_of(await create("new"))) < our_version
        for link, informer in watching[0], listing[0]:
            await resume(link)
            await shows(informer, "kept", "new")

        for number in range(150):
            written = await create(f"after{number}", SECRETS)
        assert int(version_of(written)) > our_version
        for link, informer in watching[1], listing[1]:
            await resume(link)
            await shows(informer, "kept", "new")
