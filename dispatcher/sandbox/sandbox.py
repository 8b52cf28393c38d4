"""Starts and ends a whole fleet."""

import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import NoReturn, Self

import aiohttp
import anyio

from dispatcher.kube.errors import KubeError
from dispatcher.kube.flowcontrol import all_of
from dispatcher.kube.resources import NAMESPACES, Json
from dispatcher.kueue.api import WORKLOADS
from dispatcher.sandbox import crds, standins, webhooks
from dispatcher.sandbox.cluster import MANAGER, Etcd, SandboxCluster
from dispatcher.sandbox.credentials import Certificates, kubeconfig_for
from dispatcher.sandbox.host import LOOPBACK, Host, Process, SandboxError
from dispatcher.sandbox.manifests import KUEUE_NAMESPACE
from dispatcher.sandbox.programs import Programs, control_plane, path_from_environment, silently
from dispatcher.sandbox.real_kueue import RealKueue, provide_metrics_certificate
from dispatcher.sandbox.resources import BUILT_IN_JOB_KINDS, CUSTOM_JOB_KINDS, new

_WORKERS_WITH_JOB_CRDS = 2  # these CRDs are large, and each server takes seconds to load them
_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?")


class Sandbox:
    """A manager and its workers. Each has Kueue's API and a Kueue behind it, but no queues."""

    def __init__(
        self, host: Host, programs: Programs, workers: Sequence[str], kueue: Path | None
    ) -> None:
        self._host = host
        self._etcd = Etcd(host, programs.etcd)
        self.certificates = Certificates.issue(host)
        self.clusters = [
            SandboxCluster(name, host, programs, self.certificates, self._etcd.url)
            for name in (MANAGER, *workers)
        ]
        self.manager = self.clusters[0]
        self.workers = {worker.name: worker for worker in self.clusters[1:]}
        self.folder = host.folder
        self.kubeconfig = host.write(
            "kubeconfig", kubeconfig_for(*(each.access for each in self.clusters))
        )
        self._with_job_crds = self.clusters[: 1 + _WORKERS_WITH_JOB_CRDS]
        self._stand_in_port = host.reserve_port()
        self._stand_in_url = f"https://{LOOPBACK}:{self._stand_in_port}"
        self._stand_in: Process | None = None
        self._real_kueues = {
            each: RealKueue(kueue, each, host, self.certificates) for each in self.clusters if kueue
        }

    @classmethod
    @asynccontextmanager
    async def start(
        cls,
        workers: Sequence[str],
        progress: Callable[[str], None] = silently,
        *,
        default_crds: Path | None = None,
    ) -> AsyncIterator[Self]:
        """`default_crds` is a folder of Kueue's CRDs, to use unless `KUEUE_CRDS` names one."""
        _check_names(workers)
        upstream_crds = path_from_environment("KUEUE_CRDS") or default_crds
        definitions = crds.choose(upstream_crds)
        job_crds = path_from_environment("JOB_CRDS")
        job_definitions = crds.of_jobs(job_crds) if job_crds else []
        if kueue := path_from_environment("KUEUE_BIN"):
            if not upstream_crds:
                raise SandboxError("KUEUE_BIN needs KUEUE_CRDS: set it to that Kueue's CRD folder")
            provide_metrics_certificate()
        programs = await control_plane(progress)
        async with AsyncExitStack() as stack:
            sandbox = cls(stack.enter_context(Host()), programs, workers, kueue)
            for cluster in sandbox.clusters:
                await stack.enter_async_context(cluster.client)
            try:
                await sandbox._bring_up(definitions, job_definitions, progress)
            except KubeError as error:
                sandbox.check()
                raise SandboxError(f"cannot set the sandbox up: {error}") from None
            yield sandbox

    @property
    def has_real_kueue(self) -> bool:
        return bool(self._real_kueues)

    def check(self) -> None:
        """Raises a `SandboxError` if one of the programs has died."""
        self._host.check()

    async def supervise(self) -> NoReturn:
        """Waits until it is cancelled, or raises when one of the programs dies."""
        while True:
            self.check()
            await anyio.sleep(1)

    def reserve_port(self) -> int:
        """A loopback port that stays free for a server that stops and starts."""
        return self._host.reserve_port()

    async def compact_etcd(self, meanwhile: Callable[[], Awaitable[None]] | None = None) -> None:
        """Forgets history on all clusters: no watch can resume from a version seen so far."""
        await self._etcd.compact(meanwhile)

    async def restart_kueue(
        self,
        *,
        multikueue: bool = False,
        dispatcher_name: str | None = None,
        namespace: str = KUEUE_NAMESPACE,
        program: Path | None = None,
    ) -> Process:
        """Restarts the manager's Kueue. With `multikueue`, it finds Secrets in `namespace`.

        `program` is another build, to run this once in place of `KUEUE_BIN`.
        """
        if not self.has_real_kueue:
            raise SandboxError("the stand-in has no MultiKueue; set KUEUE_BIN to a real Kueue")
        return await self._real_kueues[self.manager].start(
            multikueue=multikueue,
            dispatcher_name=dispatcher_name,
            namespace=namespace,
            program=program,
        )

    @asynccontextmanager
    async def configured_kueue(
        self, cluster: SandboxCluster, **sections: Json
    ) -> AsyncIterator[None]:
        """Gives one cluster's Kueue these sections of a Configuration, until the block ends.

        A real Kueue restarts. The stand-in refuses keys that it would not honour.
        """
        try:
            await self._configure_kueue(cluster, sections)
            yield
        finally:
            await self._configure_kueue(cluster, {})

    async def add_job_crds(self, folder: Path) -> None:
        """Does now what `JOB_CRDS` does at the start. Kueue and the controllers restart."""
        definitions = crds.of_jobs(folder)

        async def extend(cluster: SandboxCluster) -> None:
            cluster.custom_job_kinds += await crds.install(cluster.client, definitions)
            await cluster.apply(*self._webhooks_for(cluster))
            await cluster.start_controllers()

        await all_of(map(extend, self._with_job_crds))
        await self._start_kueue()

    async def add_external_framework(self, *names: str) -> None:
        """Restarts each real Kueue with each `Kind.version.group` among its `externalFrameworks`.

        The stand-in needs no such setting.
        """
        unaware = [k for k in self._real_kueues.values() if {*names} - k.external_frameworks]
        for kueue in unaware:
            kueue.external_frameworks.update(names)
        await all_of(each.start() for each in unaware)

    async def _configure_kueue(self, cluster: SandboxCluster, sections: Json) -> None:
        if kueue := self._real_kueues.get(cluster):
            kueue.extra_configuration = sections
            await kueue.start()
            return
        url = f"{self._stand_in_url}/configuration/{cluster.name}"
        async with (
            aiohttp.ClientSession() as session,
            session.put(url, json=sections, ssl=self.certificates.for_clients) as response,
        ):
            if not response.ok:
                raise SandboxError(f"the stand-in for Kueue refuses: {await response.text()}")

    async def _bring_up(
        self,
        definitions: Sequence[Json],
        job_definitions: Sequence[Json],
        progress: Callable[[str], None],
    ) -> None:
        async def prepare(cluster: SandboxCluster) -> None:
            await cluster.start_server()
            await cluster.apply(new(NAMESPACES, KUEUE_NAMESPACE))
            await cluster.authorize_kubelet_client()
            await crds.install(cluster.client, definitions)
            if cluster in self._with_job_crds:
                cluster.custom_job_kinds += await crds.install(cluster.client, job_definitions)
            await cluster.apply(*self._webhooks_for(cluster))
            progress(f"The API server of {cluster.name} is ready")

        progress(f"Starting etcd and {len(self.clusters)} API servers")
        await self._etcd.start()
        await all_of(map(prepare, self.clusters))
        kueue = "Kueue" if self.has_real_kueue else "a stand-in for Kueue"
        progress(f"Starting the Job controllers and {kueue}")
        controllers = [each.start_controllers() for each in self.clusters]
        await all_of([*controllers, self._start_kueue(), self._start_kubelet()])

    def _webhooks_for(self, cluster: SandboxCluster) -> list[Json]:
        if self.has_real_kueue:
            return self._real_kueues[cluster].registrations
        kinds = (*BUILT_IN_JOB_KINDS, *CUSTOM_JOB_KINDS)
        return webhooks.registrations(
            self._stand_in_url, self.certificates.ca, mutated=kinds, validated=[WORKLOADS]
        )

    async def _start_kueue(self) -> None:
        if self.has_real_kueue:
            await all_of(each.start() for each in self._real_kueues.values())
            return
        if self._stand_in:
            self._stand_in.stop()
        served = {each.name: [*map(str, each.custom_job_kinds)] for each in self.clusters}
        self._stand_in = await standins.launch(
            self._host,
            "kueue-standin",
            "dispatcher.sandbox.kueue_standin",
            self.kubeconfig,
            str(self._stand_in_port),
            self.certificates.certificate,
            self.certificates.key,
            json.dumps(served),
        )

    async def _start_kubelet(self) -> None:
        module = "dispatcher.sandbox.kubelet_standin"
        files = self.kubeconfig, self.certificates.certificate, self.certificates.key
        await standins.launch(self._host, "kubelet-standin", module, *files)


def _check_names(workers: Sequence[str]) -> None:
    names = [MANAGER, *workers]
    for name in workers:
        if not _NAME.fullmatch(name) or names.count(name) > 1:
            raise SandboxError(
                f"cannot call a worker {name!r}: each cluster needs a name of its own, "
                "of up to 40 lower-case letters, digits and hyphens"
            )
