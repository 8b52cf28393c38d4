"""The chart, installed by helm. No image runs here, so a dispatcher in this process stands in."""

import ssl
from base64 import b64decode
from contextlib import asynccontextmanager
from functools import partial

import anyio
import orjson
import pytest

from dispatcher import with_config, with_kubeconfig, with_leader_election, with_webhook
from dispatcher.kube.client import Scope
from dispatcher.kube.meta import status_of, true_condition
from dispatcher.kube.resources import (
    CLUSTER_ROLES,
    CONFIG_MAPS,
    LEASES,
    MUTATING_WEBHOOKS,
    NAMESPACES,
    NODES,
    PODS,
    SECRETS,
    ObjectKey,
)
from dispatcher.kueue import names
from dispatcher.kueue.api import WORKLOADS
from dispatcher.sandbox.resources import new
from tests.support import chart
from tests.support.dispatchers import Command, config_file, dispatching, kubeconfig_file, write_file
from tests.support.kinds import KINDS
from tests.support.manifests import rule
from tests.support.outcomes import completes, start_running
from tests.support.remote_pods import ROLE_BINDINGS, ROLES, remote_pods
from tests.support.roles import wait_until_bound
from tests.support.waiting import eventually
from tests.support.webhook import Serving


@pytest.fixture
async def install(fleet):
    """Installs or upgrades a release. Its webhook has no server, so it selects no namespace."""
    releases = set()

    async def helm(*arguments, **options):
        run = partial(chart.helm, *arguments, cluster=fleet.manager.cluster, **options)
        await anyio.to_thread.run_sync(run)

    async def install(release, estimators=(), **config):
        releases.add(release)
        values = {
            "image": chart.IMAGE,
            "config": {"namespace": fleet.secrets_namespace, **config},
            "estimators": {"clusters": [{"name": name} for name in estimators]},
            "webhook": {"namespaceSelector": {"matchLabels": {"tests.example/none": "none"}}},
        }
        command = "upgrade", "--install", release, chart.CHART, "-n", fleet.secrets_namespace
        await helm(*command, "-f-", values=orjson.dumps(values).decode())
        return ObjectKey(fleet.secrets_namespace, f"{chart.NAME}-{release}")

    async def uninstall():
        await helm("uninstall", "--ignore-not-found", *releases, "-n", fleet.secrets_namespace)

    install.undo = uninstall
    yield install
    await uninstall()


async def test_two_releases_install_and_an_upgraded_one_dispatches(fleet, install, tmp_path):
    manager, namespace = fleet.manager.client, fleet.secrets_namespace
    hardened = {"pod-security.kubernetes.io/enforce": "restricted"}
    await manager.patch(NAMESPACES, ObjectKey("", namespace), {"metadata": {"labels": hardened}})

    await install("beside", estimators=["oslo"], controllerName="acme.example/dispatcher")
    key = await install("main")

    await eventually(
        lambda: manager.list(PODS, Scope(namespace)), lambda pods: len(pods.items) == 5
    )
    certificate = (await manager.get(SECRETS, ObjectKey(namespace, f"{key.name}-tls")))["data"]

    await install("main", workerLostTimeout="5m")

    assert (await manager.get(SECRETS, ObjectKey(namespace, f"{key.name}-tls")))[
        "data"
    ] == certificate
    for name, content in certificate.items():
        (tmp_path / name).write_bytes(b64decode(content))
    settings = (await manager.get(CONFIG_MAPS, key))["data"]["dispatcher.yaml"]
    account = await fleet.manager.cluster.service_account(key)  # adds a token, and no rule
    port = fleet.sandbox.reserve_port()
    on_loopback = config_file(fleet)
    async with dispatching(
        fleet,
        with_config(write_file(fleet, settings)),
        with_config(on_loopback),
        with_webhook(f"127.0.0.1:{port}", tmp_path),
        with_leader_election(),
        with_kubeconfig(kubeconfig_file(fleet, fleet.manager.link.route(account).kubeconfig)),
    ):
        job, site = await start_running(fleet)
        await completes(fleet, site, job)

        registration = await manager.get(MUTATING_WEBHOOKS, ObjectKey("", f"zz-{key.name}"))
        for webhook in registration["webhooks"]:
            await shake_hands(port, webhook["clientConfig"])
    assert not [r.path for site in fleet.sites for r in site.link.requests if r.status == 403]


async def shake_hands(port, client_config):
    """Checks the certificate as an API server would."""
    trust = ssl.create_default_context(cadata=b64decode(client_config["caBundle"]).decode())
    name = "{name}.{namespace}.svc".format(**client_config["service"])
    async with await anyio.connect_tcp(
        "127.0.0.1", port, tls_hostname=name, ssl_context=trust, tls_standard_compatible=False
    ):
        pass


@asynccontextmanager
async def running(fleet, release, *options):
    """A dispatcher with the release's own settings and account."""
    settings = (await fleet.manager.client.get(CONFIG_MAPS, release))["data"]["dispatcher.yaml"]
    account = await fleet.manager.cluster.service_account(release)
    async with dispatching(
        fleet,
        with_config(write_file(fleet, settings)),
        with_config(config_file(fleet)),
        with_kubeconfig(kubeconfig_file(fleet, fleet.manager.link.route(account).kubeconfig)),
        *options,
    ):
        yield


async def viewer(fleet):
    """The flags of a user who has only `view`, in one namespace, and no context for a worker."""
    manager, account = fleet.manager, ObjectKey(fleet.namespace, "viewer")
    access = await manager.cluster.service_account(account)
    role, subject = {"kind": "ClusterRole", "name": "view"}, {"kind": "ServiceAccount"}
    subjects = [subject | account._asdict()]
    await manager.apply(
        new(ROLE_BINDINGS, "view", fleet.namespace, roleRef=role, subjects=subjects)
    )
    aggregated = new(ROLES, "view", fleet.namespace, rules=[rule(WORKLOADS, "list")])
    await wait_until_bound(manager.cluster, aggregated, account)
    return "--kubeconfig", write_file(fleet, access.kubeconfig), "-n", fleet.namespace


async def printed(*arguments):
    async with Command.start(*arguments) as command:
        assert await command.exit_status() == 0, command.output
    return command.output


async def test_remote_pods_work_for_a_viewer_and_leave_nothing_behind(fleet, install, tmp_path):
    manager, serving = fleet.manager, Serving(fleet, tmp_path)
    role = new(CLUSTER_ROLES, "multikueue-virtual-nodes")
    our_nodes = partial(manager.client.list, NODES, Scope(labels=names.VIRTUAL_NODE))
    release = await install("main", remotePods={"enabled": True})
    await serving.register(config={"remotePods": {"enabled": True}})
    user = await viewer(fleet)

    async def answering(count):
        def all_ready(pods):
            return [bool(true_condition(pod, "Ready")) for pod in pods] == [True] * count

        await eventually(lambda: manager.list(PODS), all_ready)

    async with running(fleet, release, serving.option, remote_pods(fleet)):
        await serving.wait_until_called()
        job, site = await start_running(fleet, "train")
        [pod] = await manager.create(*KINDS["pod"].sample(manager))
        await answering(2)
        name = ObjectKey.of(pod).name

        assert "pretends to run on worker" in await printed("logs", "job/train", *user)
        assert "pretends to run on worker" in await printed("logs", f"pod/{name}", *user)
        assert site.name in await printed("explain", "job/train", *user)
        assert "train" in await printed("status", *user)
    assert not [r.path for site in fleet.sites for r in site.link.requests if r.status == 422]

    # A dispatched Pod cannot be unbound, so the rights stay until it is deleted.
    await install("main")
    assert await manager.find(CLUSTER_ROLES, role)
    async with running(fleet, release, serving.option):
        await eventually(lambda: manager.list(PODS), lambda pods: len(pods) == 1)
        assert status_of(await manager.find(PODS, pod))["phase"] == "Running"
        await manager.client.delete(PODS, pod)
        await eventually(our_nodes, lambda nodes: not nodes.items)
        await completes(fleet, site, job)
    await install("main")
    assert not await manager.find(CLUSTER_ROLES, role)

    # With no dispatcher left, Kubernetes deletes the Nodes with the role that owns them.
    await install("main", remotePods={"enabled": True})
    leases = partial(manager.client.list, LEASES, Scope("kube-node-lease"))

    async def our_leases():
        return [each for each in (await leases()).items if fleet.name in ObjectKey.of(each).name]

    async with running(fleet, release, serving.option, remote_pods(fleet)):
        await eventually(our_leases, lambda found: len(found) == 2)
    await install.undo()
    await eventually(our_nodes, lambda nodes: not nodes.items)
    await eventually(our_leases, lambda found: not found)
