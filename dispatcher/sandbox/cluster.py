"""A sandbox cluster's real API server and controller manager, and the etcd that all share."""

import secrets
from base64 import b64encode
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

import aiohttp
import anyio

from dispatcher.kube.client import REQUEST_TIMEOUT_SECONDS, Client
from dispatcher.kube.resources import (
    CLUSTER_ROLE_BINDINGS,
    CLUSTER_ROLES,
    CONFIG_MAPS,
    SERVICE_ACCOUNTS,
    Json,
    ObjectKey,
    Resource,
)
from dispatcher.kube.transport import Transport
from dispatcher.sandbox import resources
from dispatcher.sandbox.credentials import (
    Certificates,
    ClientAuthority,
    ClusterAccess,
    new_certificate,
)
from dispatcher.sandbox.host import LOOPBACK, Host, Process, command_line
from dispatcher.sandbox.programs import Programs
from dispatcher.sandbox.resources import new, resource_of

MANAGER = "manager"
FIELD_MANAGER = "sandbox"
KUBELET_CLIENT = "kube-apiserver-kubelet-client"
"""The user as which an API server calls kubelets."""
GO_ENVIRONMENT = {"GOGC": "200"}  # uses more memory to save CPU, which runs out first
_REQUEST_TIMEOUT_SECONDS = 60  # several servers that start on few cores answer slowly
_TOKEN_SECONDS = 24 * 3600
_SPARE_KEY = b64encode(b"/sandbox/compaction").decode()
_CONTROLLERS = (
    "job",
    "deployment",
    "replicaset",
    "statefulset",
    "garbage-collector",
    "ttl-after-finished",
    "namespace",
    "serviceaccount-token",
    "resourcequota",
)
# These act on virtual Nodes, their Pods and the chart's roles. Workers have none of those.
_MANAGER_CONTROLLERS = (
    *_CONTROLLERS,
    "node-lifecycle",
    "taint-eviction",
    "pod-garbage-collector",
    "clusterrole-aggregation",
)


class SandboxCluster:
    """`access`, `rest_config`, `kubeconfig` and `client` are all the administrator's."""

    def __init__(
        self, name: str, host: Host, programs: Programs, certificates: Certificates, etcd: str
    ) -> None:
        self._host = host
        self._programs = programs
        self._certificates = certificates
        self._etcd = etcd
        self._port = host.reserve_port()
        self._server: Process | None = None
        self._controllers: Process | None = None
        token = secrets.token_urlsafe()
        self._tokens = host.write(
            f"{name}.cluster/tokens.csv", f"{token},admin,admin,system:masters\n"
        )
        _, _, signing_key = new_certificate()
        self._signing_key = host.write(f"{name}.cluster/service-accounts.key", signing_key)
        self.client_authority = ClientAuthority()
        self._client_ca = host.write(
            f"{name}.cluster/client-ca.crt", self.client_authority.certificate
        )
        self.kubelet_client_pem = host.write(
            f"{name}.cluster/kubelet-client.pem", self.client_authority.issue(KUBELET_CLIENT)
        )

        self.name = name
        self.custom_job_kinds: list[Resource] = []
        self.access = ClusterAccess(
            name, f"https://{LOOPBACK}:{self._port}", certificates.ca, token
        )
        self.rest_config = self.access.rest_config
        self.kubeconfig = self.access.kubeconfig
        self.kubeconfig_path = host.write(f"{name}.cluster/kubeconfig", self.kubeconfig)
        self.client = Client(self.rest_config, timeout=_REQUEST_TIMEOUT_SECONDS)

    async def start_server(self) -> None:
        """Returns once the API server is ready. One that is running is left as it is."""
        if not self._server:
            command = command_line(self._programs.api_server, self._server_settings())
            self._server = self._host.spawn(f"kube-apiserver-{self.name}", command, GO_ENVIRONMENT)
        ready = f"{self.access.server}/readyz"
        await self._host.wait_for_url(self._server, ready, self._certificates.for_clients)

    async def stop_server(self) -> None:
        """Kills the API server. Its objects and its address are there again after a start."""
        if self._server:
            self._server.stop()
            self._server = None

    async def start_controllers(self) -> None:
        """Call it again after adding CRDs: the garbage collector finds them only every 30 s."""
        if self._controllers:
            self._controllers.stop()
        controllers = _MANAGER_CONTROLLERS if self.name == MANAGER else _CONTROLLERS
        settings = {
            "kubeconfig": self.kubeconfig_path,
            "controllers": ",".join(f"{name}-controller" for name in controllers),
            "service-account-private-key-file": self._signing_key,
            # Each under its own name, by which the chart's admission policy knows it.
            "use-service-account-credentials": self.name == MANAGER,
            "secure-port": 0,
            "leader-elect": "false",
            "kube-api-qps": 1000,
            "kube-api-burst": 2000,
        }
        command = command_line(self._programs.controller_manager, settings)
        process = self._host.spawn(f"kube-controller-manager-{self.name}", command, GO_ENVIRONMENT)
        self._controllers = process
        orphan = await self._create_orphan()

        async def collects_garbage() -> bool:
            return await self.client.find(CONFIG_MAPS, orphan) is None

        await self._host.wait_for(process, collects_garbage)

    async def apply(self, *objects: Json) -> None:
        """Creates or updates the objects, in order."""
        for obj in objects:
            await self.client.apply(resource_of(obj), obj, manager=FIELD_MANAGER)

    async def authorize_kubelet_client(self) -> None:
        """Lets the API server's certificate pass a kubelet's access review."""
        await self.apply(
            new(
                CLUSTER_ROLE_BINDINGS,
                KUBELET_CLIENT,
                roleRef={"kind": "ClusterRole", "name": "system:kubelet-api-admin"},
                subjects=[{"kind": "User", "name": KUBELET_CLIENT}],
            )
        )

    async def service_account(self, key: ObjectKey, rules: Sequence[Json] = ()) -> ClusterAccess:
        """An identity that may do what the RBAC rules say, in all namespaces, and no more."""
        role = f"{key.namespace}-{key.name}"
        await self.apply(
            new(SERVICE_ACCOUNTS, key.name, key.namespace),
            new(CLUSTER_ROLES, role, rules=list(rules)),
            new(
                CLUSTER_ROLE_BINDINGS,
                role,
                roleRef={"kind": "ClusterRole", "name": role},
                subjects=[{"kind": "ServiceAccount", **key._asdict()}],
            ),
        )
        access = replace(self.access, token=await self._request_token(key))
        await _wait_until_granted(access, key.namespace, rules)
        return access

    def _server_settings(self) -> dict[str, object]:
        return {
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "secure-port": self._port,
            "tls-cert-file": self._certificates.certificate,
            "tls-private-key-file": self._certificates.key,
            "etcd-servers": self._etcd,
            "etcd-prefix": f"/{self.name}",
            "token-auth-file": self._tokens,
            "client-ca-file": self._client_ca,
            "kubelet-client-certificate": self.kubelet_client_pem,
            "kubelet-client-key": self.kubelet_client_pem,
            "authorization-mode": "Node,RBAC" if self.name == MANAGER else "RBAC",
            "service-account-issuer": self.access.server,
            "service-account-key-file": self._signing_key,
            "service-account-signing-key-file": self._signing_key,
            "service-cluster-ip-range": "10.0.0.0/24",
            "disable-admission-plugins": "ServiceAccount",  # nothing makes the default accounts
            "endpoint-reconciler-type": "none",  # it refuses a loopback address
            "watch-cache": "false",  # over etcd 3.4, it ends watches that give no version
            "enable-priority-and-fairness": "false",
            "profiling": "false",
        }

    async def _create_orphan(self) -> ObjectKey:
        orphan = new(CONFIG_MAPS, "sandbox-orphan", "kube-system")
        absent = {"apiVersion": "v1", "kind": "ConfigMap", "name": "absent", "uid": str(uuid4())}
        orphan["metadata"]["ownerReferences"] = [absent]
        return ObjectKey.of(await self.client.create(CONFIG_MAPS, orphan))

    async def _request_token(self, account: ObjectKey) -> str:
        transport = Transport(self.rest_config, _REQUEST_TIMEOUT_SECONDS)
        try:
            answer = await transport.request(
                "POST",
                SERVICE_ACCOUNTS.path(*account, "token"),
                body={"spec": {"expirationSeconds": _TOKEN_SECONDS}},
            )
        finally:
            await transport.close()
        token: str = answer["status"]["token"]
        return token


async def _wait_until_granted(access: ClusterAccess, namespace: str, rules: Sequence[Json]) -> None:
    """The server's authorizer learns of a new role through a watch, a moment later."""
    async with Client(access.rest_config) as client:
        with anyio.fail_after(REQUEST_TIMEOUT_SECONDS):
            while True:
                request = {"spec": {"namespace": namespace}}
                review = await client.create(resources.RULES_REVIEWS, request)
                granted = review["status"]["resourceRules"]
                if all(rule in granted for rule in rules if "resources" in rule):
                    return
                await anyio.sleep(0.02)


class Etcd:
    def __init__(self, host: Host, program: Path) -> None:
        self._host = host
        self._program = program
        self.url = f"http://{LOOPBACK}:{host.reserve_port()}"

    async def start(self) -> None:
        peer = f"http://{LOOPBACK}:{self._host.reserve_port()}"
        settings = {
            "data-dir": "etcd.data",
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            "unsafe-no-fsync": "true",
        }
        process = self._host.spawn("etcd", command_line(self._program, settings))
        await self._host.wait_for_url(process, f"{self.url}/health")

    async def compact(self, meanwhile: Callable[[], Awaitable[None]] | None = None) -> None:
        # A watch starts one past the version that it names, so two writes outdate the newest.
        await self._call("put", {"key": _SPARE_KEY})
        written = await self._call("put", {"key": _SPARE_KEY})
        if meanwhile:
            await meanwhile()
        await self._call(
            "compaction", {"revision": written["header"]["revision"], "physical": True}
        )

    async def _call(self, method: str, request: Json) -> Json:
        async with (
            aiohttp.ClientSession(raise_for_status=True) as session,
            session.post(f"{self.url}/v3/kv/{method}", json=request) as response,
        ):
            answer: Json = await response.json()
            return answer
