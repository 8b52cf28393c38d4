"""The image that `make test-image` builds, run as the chart's pod would run it."""

import hashlib
import os
import re
import shutil
import signal
from base64 import b64decode
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import anyio
import orjson
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from dispatcher import with_config
from dispatcher.kube.kubeconfig import SERVICE_ACCOUNT
from dispatcher.kube.resources import CONFIG_MAPS, DEPLOYMENTS, SECRETS, ObjectKey
from dispatcher.kueue.api import QUEUE_NAME
from dispatcher.sandbox import crds
from tests.support import bakes, chart
from tests.support.dispatchers import write_file
from tests.support.fleet import Worker
from tests.support.image import IMAGE, ROOT, Store, processes_under
from tests.support.metrics import MetricsEndpoint
from tests.support.outcomes import completes, start_running
from tests.support.own_kinds import delete_all, in_phase, report
from tests.support.release import git
from tests.support.roles import grant
from tests.support.webhook import Serving
from tests.unit.settings.headers import OURS

USER = 65532
WASM = (ROOT / "dispatcher" / "wasm" / "builtin" / "cost.wasm").read_bytes()
IMPORT_ALL = """
import importlib, pkgutil, dispatcher
for module in pkgutil.walk_packages(dispatcher.__path__, "dispatcher."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
"""

pytestmark = pytest.mark.skipif("IMAGE_STORE" not in os.environ, reason="run `make test-image`")


@pytest.fixture(scope="module")
def store():
    return Store(os.environ["IMAGE_STORE"])


@pytest.fixture(scope="module")
def container(store):
    with store.container() as made:
        yield made


def group_of(fleet):
    return f"{fleet.name}.example"


def files_in(folder):
    return {str(each.relative_to(folder)) for each in folder.rglob("*") if each.is_file()}


def test_nothing_but_the_source_reaches_the_build(store, tmp_path):
    source = {"pyproject.toml", "dispatcher/a.py", "sdk/rust/src/lib.rs"}
    for name in *source, ".git/config", ".venv/a", "kubeconfig", "config/a.yaml", "sdk/a/target/b":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    shutil.copy(ROOT / ".dockerignore", tmp_path)
    (tmp_path / "Dockerfile").write_text("FROM scratch\nCOPY . /\n")

    store.build("localhost/context", tmp_path)

    with store.container("localhost/context") as copied:
        assert files_in(copied.root) == source


async def test_it_has_every_file_and_library_and_its_user_can_change_none(container):
    [installed] = container.root.glob("opt/dispatcher/lib/*/site-packages")
    tracked = git("ls-files", "dispatcher", "adapters/dispatcher_adapters").decode().split()

    assert {each.removeprefix("adapters/") for each in tracked} - files_in(installed) == set()
    assert list(container.root.glob("usr/lib/python3*/asyncio/__pycache__/*.pyc"))
    await container.output("python", "-c", IMPORT_ALL)
    assert await container.output("id", "-u") == f"{USER}\n"
    writable = "find / -xdev -writable ! -type l ! -path /dev ! -path /proc 2>/dev/null; true"
    assert await container.output("sh", "-c", writable) == ""


async def test_the_manuals_derived_image_has_the_adapter(store, tmp_path):
    [text] = re.findall(
        r"```dockerfile\n(.*?)```", (ROOT / "docs/install.md").read_text(), re.DOTALL
    )
    (tmp_path / "Dockerfile").write_text(re.sub(r"FROM \S+", f"FROM {IMAGE}", text))

    store.build("localhost/derived", ROOT / "adapters/example", f"--file={tmp_path}/Dockerfile")

    with store.container("localhost/derived") as derived:
        values = await derived.output(*derived.entry_point, "adapters", "-o", "helm-values")
    assert "adapter: render.example/renderjob" in values


@pytest.fixture
async def fleet(make_fleet):
    fleet = await make_fleet(
        Worker("worker1", cpu="8", labels={"price": "2"}),
        Worker("worker2", cpu="8", labels={"price": "1"}),
    )
    for site in fleet.sites:
        await crds.install(site.cluster.client, [bakes.crd(group_of(fleet))])
    yield fleet
    await delete_all(fleet, bakes.kind(group_of(fleet)))


@pytest.fixture
async def plugin_url():
    async def send(_request):
        return web.Response(body=WASM)

    app = web.Application()
    app.router.add_get("/cost.wasm", send)
    async with TestServer(app) as server:
        yield str(server.make_url("/cost.wasm"))


@pytest.fixture
async def release(fleet, plugin_url):
    """The name of the objects of a release that has a downloaded plugin and an adapter in CEL."""
    args = {"guestURL": plugin_url, "sha256": hashlib.sha256(WASM).hexdigest()}
    profile = {
        "plugins": {"multiPoint": {"enabled": [{"name": "cost", "weight": 10}]}},
        "pluginConfig": [{"name": "cost", "args": args | {"guestConfig": {"label": "price"}}}],
    }
    values = {
        "image": IMAGE,
        "config": {
            "namespace": fleet.secrets_namespace,
            "controllerName": fleet.layout.controller_name,
            "placement": {"profiles": [profile], "spillAfter": "5m"},
            "adapters": {"custom": [bakes.entry(group_of(fleet), plural="bakes")]},
        },
        "webhook": {"namespaceSelector": {"matchLabels": {"tests.example/none": "none"}}},
    }
    helm = partial(chart.helm, f"-n{fleet.secrets_namespace}", cluster=fleet.manager.cluster)
    text = orjson.dumps(values).decode()
    await anyio.to_thread.run_sync(partial(helm, "install", "a", chart.CHART, "-f-", values=text))
    yield ObjectKey(fleet.secrets_namespace, f"{chart.NAME}-a")
    await anyio.to_thread.run_sync(helm, "uninstall", "a")


class Pod:
    """Does a kubelet's part: it has a folder for each volume, and the account's variables."""

    def __init__(self, folder):
        self._folder = folder
        self.folders, self.volumes = {}, {}

    async def prepare(self, fleet, key):
        manager = fleet.manager
        spec = (await manager.client.get(DEPLOYMENTS, key))["spec"]["template"]["spec"]
        [self.container] = spec["containers"]
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in self.container["volumeMounts"]:
            files = await self._files_of(manager.client, key.namespace, volumes[mount["name"]])
            self.mount(mount["mountPath"], files, read_only=mount.get("readOnly"))
        account = ObjectKey(key.namespace, spec["serviceAccountName"])
        access = manager.link.route(await manager.cluster.service_account(account))
        self.mount(str(SERVICE_ACCOUNT), {"token": access.token.encode(), "ca.crt": access.ca})
        server = urlsplit(access.server)
        self.env = {
            "KUBERNETES_SERVICE_HOST": server.hostname,
            "KUBERNETES_SERVICE_PORT": server.port,
        }

    def mount(self, path, files, *, read_only=True):
        folder = self.folders[path] = self._folder / str(len(self.folders))
        folder.mkdir()
        folder.chmod(0o777)
        for name, content in files.items():
            (folder / name).write_bytes(content)
            (folder / name).chmod(0o644)
        self.volumes[path] = f"{folder}:{'ro' if read_only else 'rw'}"

    @staticmethod
    async def _files_of(client, namespace, volume):
        match volume:
            case {"configMap": {"name": name}}:
                data = (await client.get(CONFIG_MAPS, ObjectKey(namespace, name)))["data"]
                return {file: text.encode() for file, text in data.items()}
            case {"secret": {"secretName": name}}:
                data = (await client.get(SECRETS, ObjectKey(namespace, name)))["data"]
                return {file: b64decode(text) for file, text in data.items()}
        return {}


async def test_the_charts_pod_dispatches_and_stops(container, fleet, release, tmp_path):
    manager, cheaper, pod = fleet.manager, fleet.workers["worker2"], Pod(tmp_path)
    await pod.prepare(fleet, release)
    settings = (pod.folders["/config"] / "dispatcher.yaml").read_text()
    await grant(fleet, with_config(write_file(fleet, settings)))  # for the workers' role
    # It has no network of its own, so its listeners and its certificate move to loopback.
    serving, metrics = Serving(fleet, pod.folders["/tls"]), MetricsEndpoint(fleet.sandbox)
    health = f"127.0.0.1:{fleet.sandbox.reserve_port()}"
    (pod.folders["/config"] / "loopback.yaml").write_text(
        f"{OURS}health: {{healthProbeBindAddress: '{health}'}}\n"
        f"metrics: {{bindAddress: '{metrics.address}'}}\n"
        f"webhook: {{bindAddress: '{serving.address}'}}\n"
    )
    await serving.register(
        config={"adapters": {"custom": [bakes.entry(group_of(fleet), plural="bakes")]}}
    )
    command = *container.entry_point, *pod.container["args"], "--config=/config/loopback.yaml"

    async def probe(name):
        path = pod.container[name]["httpGet"]["path"]
        async with aiohttp.request("GET", f"http://{health}{path}") as response:
            return response.status

    async with container.start(*command, volumes=pod.volumes, env=pod.env) as running:
        await running.says('"Ready"')
        for name in "startupProbe", "livenessProbe", "readinessProbe":
            assert await probe(name) == 200
        await serving.wait_until_called()
        assert (await metrics.scrape()).samples

        job, site = await start_running(fleet, managed_by=None)
        assert site is cheaper
        await completes(fleet, site, job)

        metadata = {
            "name": "rye",
            "namespace": fleet.namespace,
            "labels": {QUEUE_NAME: fleet.queue},
        }
        [bake] = await manager.create(bakes.job(group_of(fleet)) | {"metadata": metadata})
        await cheaper.wait_for(
            bakes.kind(group_of(fleet)), bake, lambda copy: not copy["spec"].get("suspend")
        )
        await report(cheaper, bake, "Done")
        await manager.wait_for(bakes.kind(group_of(fleet)), bake, in_phase("Done"))

        *_, dispatcher, evaluator = (
            Path(f"/proc/{pid}") for pid in processes_under(running.process.pid)
        )
        assert b"dispatcher.cel.evaluator" in (evaluator / "cmdline").read_bytes()
        assert dispatcher.stat().st_uid == USER
        os.kill(int(dispatcher.name), signal.SIGTERM)

        assert await running.exit_status() == 0, running.output
    assert not evaluator.exists()
    entries = [orjson.loads(line) for line in running.output.splitlines()]
    assert [each["event"] for each in entries[-2:]] == ["Released the Lease", "Stopped"]
    assert not [r.path for site in fleet.sites for r in site.link.requests if r.status == 403]
    [cached] = pod.folders["/plugin-cache"].iterdir()
    assert cached.read_bytes().endswith(WASM)
    assert files_in(pod.folders["/tmp"]) == set()
    assert [each for each in entries if each["level"] != "info"] == []
