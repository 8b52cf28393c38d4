"""The endpoint on loopback, between a caller and small stand-ins for the two API servers."""

import asyncio
import ssl
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple
from urllib.parse import parse_qsl

import aiohttp
import trustme
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from dispatcher.fleet.pod_lookup import NoRemotePod, PodLocation
from dispatcher.kube.client import Client
from dispatcher.kube.codec import encode
from dispatcher.kube.credentials import Credentials, RestConfig
from dispatcher.kube.resources import ObjectKey
from dispatcher.listener import listening
from dispatcher.serve.kubelet.authorization import Authorizer
from dispatcher.serve.kubelet.endpoint import KubeletEndpoint
from dispatcher.serve.kubelet.limits import StreamQuota
from dispatcher.serve.kubelet.tls import AUTHENTICATION, ServingTls
from dispatcher.settings.configuration import RemotePodSettings
from dispatcher.settings.values import Address
from dispatcher.telemetry.metrics import Metrics
from tests.support.metrics import Scrape
from tests.support.waiting import eventually

LOG = "/containerLogs/team/shown/main"
EXEC = "/exec/team/shown/main"
SPDY = {"Connection": "Upgrade", "Upgrade": "SPDY/3.1"}
NODE = "fleet-a"
TOKEN = "the-dispatchers-token"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
SWITCHED = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n"

CLIENT_CA, WORKER_CA = trustme.CA(), trustme.CA()
_ANY_PORT = Address("127.0.0.1", 0)


def caller(user=None, group="people", authority=CLIENT_CA):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if user is not None:
        issued = authority.issue_cert("a.test", common_name=user or None, organization_name=group)
        issued.configure_cert(context)
    return context


API_SERVER = caller("apiserver", "control-plane")


def chunk(content):
    return b"%x\r\n%b\r\n" % (len(content), content)


def whole(code, content, *headers):
    head = [f"HTTP/1.1 {code} Any", f"Content-Length: {len(content)}", *headers, "", ""]
    return "\r\n".join(head).encode() + content


def status(code, message):
    return whole(code, encode({"kind": "Status", "message": message}))


class Peer(NamedTuple):
    """One end of a connection, with the head of the message that it has received."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    words: list[str]
    headers: CIMultiDict

    @classmethod
    async def after_head(cls, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = CIMultiDict(line.split(": ", 1) for line in lines)
        return cls(reader, writer, first.split(), headers)

    @property
    def query(self):
        return parse_qsl(self.words[1].partition("?")[2], True, encoding="latin-1")

    async def until_closed(self):
        """What is left to read."""
        rest = bytearray()
        try:
            while more := await self.reader.read(1 << 20):
                rest += more
        except ConnectionError:
            pass
        return bytes(rest)


class Rig:
    """It stands for the fleet, its worker `a` and the lookup too. Pod `shown` is `remote` there."""

    def __init__(self):
        self.rights = {
            ("apiserver", verb, node) for verb in ("get", "create") for node in (NODE, "")
        }
        self.reviews = []
        self.pod_status = {}
        self.pod_uid = "uid"
        self.answer = whole(200, b"a line\n")
        """What the worker says at first to a request for a stream."""
        self.streams = []
        """The worker's end of each."""
        self.workers = {"a": self}
        self.current_outage = None
        self.metrics = Metrics(elects_leader=False)
        self._writers = []

    @asynccontextmanager
    async def running(self, *, proxy="", **settings):
        settings = RemotePodSettings(**settings)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        WORKER_CA.issue_cert("127.0.0.1").configure_cert(tls)
        reviewer = web.Application()
        reviewer.router.add_post("/apis/authorization.k8s.io/v1/subjectaccessreviews", self._review)
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            port = await enter(listening(reviewer, _ANY_PORT, remedy=""))
            manager = await enter(Client(RestConfig(f"http://127.0.0.1:{port}")))
            self.server = await asyncio.start_server(self._work, "127.0.0.1", 0, ssl=tls)
            stack.callback(self._hang_up)
            url = f"https://127.0.0.1:{self.server.sockets[0].getsockname()[1]}"
            access = RestConfig(url, Credentials(TOKEN), WORKER_CA.cert_pem.bytes(), proxy=proxy)
            self.client = await enter(Client(access))
            self.tls = ServingTls(settings.tls_files, "127.0.0.1")
            if self.tls.informer:
                self.publish(CLIENT_CA)
            quota = StreamQuota(settings.max_streams, settings.max_streams_per_namespace)
            self.endpoint = KubeletEndpoint(
                self, self, Authorizer(manager), quota, self.metrics, origin="fleet"
            )
            self.listener = await enter(AsyncExitStack())
            self.port = await self.listener.enter_async_context(
                self.endpoint.listening(_ANY_PORT, self.tls)
            )
            yield self

    def publish(self, *authorities, key="client-ca-file"):
        cache = self.tls.informer.cache
        version = int(cache[AUTHENTICATION]["metadata"]["resourceVersion"]) if len(cache) else 0
        metadata = {**AUTHENTICATION._asdict(), "uid": "u", "resourceVersion": str(version + 1)}
        pem = b"".join(each.cert_pem.bytes() for each in authorities).decode()
        cache.record({"metadata": metadata, "data": {key: pem}})

    async def ask(self, path, headers=None, *, tls=API_SERVER, method="GET"):
        """The code and the text. A refused upgrade has its text in a Status."""
        url = URL(f"https://127.0.0.1:{self.port}{path}", encoded=True)
        async with (
            aiohttp.ClientSession() as session,
            session.request(method, url, headers=headers, ssl=tls) as response,
        ):
            if not path.startswith(("/exec", "/attach", "/portForward")):
                return response.status, await response.text()
            refusal = await response.json()
            assert (refusal["kind"], refusal["code"]) == ("Status", response.status)
            return response.status, refusal["message"]

    async def connect(self, tls=API_SERVER):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port, ssl=tls)
        self._writers.append(writer)
        return reader, writer

    async def open(self, path, headers=(), method="GET"):
        """The caller's end and the worker's."""
        reader, writer = await self.connect()
        pairs = CIMultiDict(headers).items()
        lines = [f"{method} {path} HTTP/1.1", "Host: node", *map(": ".join, pairs), "", ""]
        writer.write("\r\n".join(lines).encode())
        near = await Peer.after_head(reader, writer)
        assert near.words[1] in ("200", "101"), await near.until_closed()
        return near, self.streams[-1]

    async def follow(self, path=LOG):
        self.answer = CHUNKED
        return await self.open(f"{path}?follow=true")

    async def shell(self):
        self.answer = SWITCHED
        return await self.open(EXEC, SPDY, "POST")

    async def has_open(self, count):
        await eventually(lambda: self.metric("dispatcher_open_streams") == count)

    def metric(self, name, **labels):
        return Scrape.of(self.metrics).sum(name, **labels)

    def find(self, key):
        if key.name != "shown":
            raise NoRemotePod(f"pod {key} does not stand for a Pod on a worker")
        return PodLocation("a", ObjectKey(key.namespace, "remote"), "uid")

    def outage(self, _cluster, _job_kind):
        return self.current_outage

    @asynccontextmanager
    async def requesting(self):
        yield self.client

    async def _review(self, request):
        self.reviews.append(spec := (await request.json())["spec"])
        if self.rights is None:
            raise web.HTTPInternalServerError
        wanted = spec["user"], *map(spec["resourceAttributes"].get, ("verb", "name"))
        return web.json_response({"status": {"allowed": wanted in self.rights}})

    async def _work(self, reader, writer):
        self._writers.append(writer)
        namespace = (await Peer.after_head(reader, writer)).words[1].split("/")[4]
        metadata = {"namespace": namespace, "name": "remote", "resourceVersion": "1"}
        pod = {"metadata": {**metadata, "uid": self.pod_uid}, "status": self.pod_status}
        writer.write(whole(200, encode(pod)))
        try:
            self.streams.append(await Peer.after_head(reader, writer))
        except (EOFError, ConnectionError):
            return
        writer.write(self.answer)

    def _hang_up(self):
        self.server.close()
        for writer in self._writers:
            writer.transport.abort()
