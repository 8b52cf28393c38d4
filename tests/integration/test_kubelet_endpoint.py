"""Who gets through the kubelet endpoint, and what kubectl's user is told when nothing does."""

import ssl
from dataclasses import replace

import aiohttp
import pytest

from dispatcher import with_remote_pods
from dispatcher.kube.resources import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, PODS, ObjectKey
from dispatcher.sandbox.credentials import ClientAuthority
from dispatcher.sandbox.resources import new
from tests.support.dispatchers import dispatching, write_file
from tests.support.fleet import Worker
from tests.support.outcomes import start_running
from tests.support.remote_pods import kubectl_as_user, remote_pods_settings
from tests.support.roles import built_in_worker_rules, grant_on_workers, set_secret
from tests.support.waiting import eventually

LOG = "This container pretends to run on worker1.\n"
CHANNELS = "v5.channel.k8s.io"


@pytest.fixture
async def fleet(make_fleet):
    return await make_fleet(Worker("worker1"))


async def shown_pod(fleet):
    await start_running(fleet)
    [pod] = await eventually(
        lambda: fleet.manager.list(PODS), lambda pods: pods and pods[0]["status"].get("startTime")
    )
    return pod


async def test_only_a_caller_with_the_certificate_and_the_right_gets_through(fleet, hold):
    settings, manager = remote_pods_settings(fleet), fleet.manager.cluster
    option, [site] = with_remote_pods(**settings), fleet.workers.values()
    await grant_on_workers(fleet, built_in_worker_rules(option))
    past_the_link = replace(site.access, server=site.cluster.access.server)
    await set_secret(fleet, site, past_the_link.kubeconfig)
    await hold(dispatching(fleet, option))
    pod, session = await shown_pod(fleet), await hold(aiohttp.ClientSession())
    container = f"{ObjectKey.of(pod)}/{pod['spec']['containers'][0]['name']}"

    def tls_with(pem):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        if pem:
            tls.load_cert_chain(write_file(fleet, pem.decode()))
        return tls

    async def ask(pem):
        url = f"https://{settings['bindAddress']}/containerLogs/{container}"
        async with session.get(url, ssl=tls_with(pem)) as response:
            return response.status, await response.text()

    async def echo_by_websocket(pem):
        """A frame's first byte is its channel. One on channel 255 closes stdin alone."""
        url = f"wss://{settings['bindAddress']}/exec/{container}?command=cat&input=1&output=1"
        async with session.ws_connect(url, protocols=[CHANNELS], ssl=tls_with(pem)) as shell:
            await shell.send_bytes(b"\0hello")
            await shell.send_bytes(b"\xff\0")
            return b"".join([frame.data[1:] async for frame in shell if frame.data[0] == 1])

    api_server = manager.kubelet_client_pem.read_bytes()
    await eventually(lambda: ask(api_server), lambda answer: answer == (200, LOG))
    assert await echo_by_websocket(api_server) == b"hello"

    assert await ask(None) == (401, "a client certificate is required")
    for foreign in ClientAuthority(), site.cluster.client_authority:
        with pytest.raises(aiohttp.ClientConnectionError):
            await ask(foreign.issue("admin", "system:masters"))
    eve = manager.client_authority.issue("eve")
    assert await ask(eve) == (403, "user eve may not get nodes/proxy")

    name, nodes = f"{fleet.namespace}-monitor", [pod["spec"]["nodeName"]]
    rule = {"apiGroups": [""], "resources": ["nodes/proxy"], "resourceNames": nodes}
    role = new(CLUSTER_ROLES, name, rules=[rule | {"verbs": ["get"]}])
    bound = {"roleRef": {"kind": "ClusterRole", "name": name}}
    binding = new(CLUSTER_ROLE_BINDINGS, name, subjects=[{"kind": "Group", "name": name}], **bound)
    await manager.apply(role, binding)
    monitor = manager.client_authority.issue("prometheus", name)
    await eventually(lambda: ask(monitor), lambda answer: answer == (200, LOG))
    with pytest.raises(aiohttp.WSServerHandshakeError, match=r"^403"):
        await echo_by_websocket(monitor)


async def test_kubectl_says_why_a_stream_is_refused(fleet, hold):
    option = with_remote_pods(**remote_pods_settings(fleet, maxStreamsPerNamespace=1))
    await hold(dispatching(fleet, option))
    pod, kubectl = ObjectKey.of(await shown_pod(fleet)).name, await kubectl_as_user(fleet)
    logs, shell = ("logs", pod), ("exec", pod, "--", "hostname")

    async def says(command, words):
        await eventually(lambda: kubectl.run(*command), lambda result: words in result.stderr)

    await eventually(lambda: kubectl.run(*logs), lambda result: result.stdout == LOG)
    await says((*logs, "--previous"), "worker1: previous terminated container")
    async with kubectl.start(*logs, "--follow") as follower:
        await follower.says(LOG.strip())
        for command in logs, shell:
            await says(command, f"are open in namespace {fleet.namespace}; the limit is 1")

    await grant_on_workers(fleet, built_in_worker_rules())
    await says(logs, "The dispatcher's role there needs get on pods/log")
    await says(shell, "The dispatcher's role there needs get and create on pods/exec")
