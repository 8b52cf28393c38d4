"""The chart, installed by helm. No image runs here, so a dispatcher in this process stands in."""

import ssl
from base64 import b64decode
from functools import partial

import anyio
import orjson
import pytest

from dispatcher import with_config, with_kubeconfig, with_leader_election, with_webhook
from dispatcher.kube.client import Scope
from dispatcher.kube.resources import (
    CONFIG_MAPS,
    MUTATING_WEBHOOKS,
    NAMESPACES,
    PODS,
    SECRETS,
    ObjectKey,
)
from tests.support import chart
from tests.support.dispatchers import config_file, dispatching, kubeconfig_file, write_file
from tests.support.outcomes import completes, start_running
from tests.support.waiting import eventually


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

    yield install
    await helm("uninstall", "--ignore-not-found", *releases, "-n", fleet.secrets_namespace)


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
