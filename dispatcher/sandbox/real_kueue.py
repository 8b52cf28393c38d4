"""Runs a real Kueue, given as `KUEUE_BIN`, against one of the sandbox's clusters."""

import mmap
from pathlib import Path

import yaml

from dispatcher.kube.resources import Json, Resource
from dispatcher.kueue import api
from dispatcher.sandbox import webhooks
from dispatcher.sandbox.cluster import GO_ENVIRONMENT, SandboxCluster
from dispatcher.sandbox.credentials import Certificates, new_certificate
from dispatcher.sandbox.host import LOOPBACK, Host, Process, SandboxError, command_line
from dispatcher.sandbox.manifests import KUEUE_NAMESPACE
from dispatcher.sandbox.resources import BUILT_IN_JOB_KINDS, CUSTOM_JOB_KINDS, TRAIN_JOBS

METRICS_CERTIFICATES = Path("/etc/kueue/metrics/certs")
_BUILT_IN_FRAMEWORKS = ("batch/job", "pod", "deployment", "statefulset")
_TRAINING_RUNTIMES = {"TrainingRuntime", "ClusterTrainingRuntime"}
_OWN_KINDS = (api.WORKLOADS, api.CLUSTER_QUEUES, api.RESOURCE_FLAVORS)
_NEEDS_MULTIKUEUE = "MultiKueueReuseClientConnectionConfigForWorkers"
"""Kueue v0.20 does not start with this gate on and MultiKueue off. v0.19.2 lacks the gate."""


class RealKueue:
    def __init__(
        self, program: Path, cluster: SandboxCluster, host: Host, certificates: Certificates
    ) -> None:
        self._program = program
        self._cluster = cluster
        self._host = host
        self._certificates = certificates
        self._webhook_port = host.reserve_port()
        self._probe_address = f"{LOOPBACK}:{host.reserve_port()}"
        self._process: Process | None = None
        self.external_frameworks: set[str] = set()
        self.extra_configuration: Json = {}

    @property
    def registrations(self) -> list[Json]:
        mutated = (*BUILT_IN_JOB_KINDS, *self._custom_kinds(), *_OWN_KINDS)
        return webhooks.registrations(
            f"https://{LOOPBACK}:{self._webhook_port}",
            self._certificates.ca,
            mutated=mutated,
            validated=(*mutated, api.COHORTS),
        )

    async def start(
        self,
        *,
        multikueue: bool = False,
        dispatcher_name: str | None = None,
        namespace: str = KUEUE_NAMESPACE,
        program: Path | None = None,
    ) -> Process:
        """Takes the place of the one that is running, if any."""
        if self._process:
            self._process.stop()
        program = program or self._program
        dependent = {_NEEDS_MULTIKUEUE: multikueue} if _knows(program, _NEEDS_MULTIKUEUE) else {}
        configuration = {
            **self._configuration(),
            **self.extra_configuration,
            "namespace": namespace,
            "featureGates": {
                "VisibilityOnDemand": False,
                "MultiKueue": multikueue,
                # A worker needs it to honour gates. It would change how stock MultiKueue behaves.
                "MultiKueueOrchestratedPreemption": not multikueue,
                **dependent,
                **self.extra_configuration.get("featureGates", {}),
            },
            "multiKueue": {"dispatcherName": dispatcher_name},
        }
        name = self._cluster.name
        settings = {
            "config": self._host.write(f"{name}.cluster/kueue.yaml", yaml.safe_dump(configuration)),
            "kubeconfig": self._cluster.kubeconfig_path,
        }
        command = command_line(program, settings)
        self._process = self._host.spawn(f"kueue-{name}", command, GO_ENVIRONMENT)
        ready = f"http://{self._probe_address}/readyz"
        await self._host.wait_for_url(self._process, ready)
        return self._process

    def _custom_kinds(self) -> list[Resource]:
        """Those that the cluster serves. For TrainJobs, Kueue also needs their runtimes."""
        served = self._cluster.custom_job_kinds
        has_runtimes = {each.kind for each in served} >= _TRAINING_RUNTIMES
        return [k for k in CUSTOM_JOB_KINDS if k in served and (has_runtimes or k != TRAIN_JOBS)]

    def _configuration(self) -> Json:
        custom_frameworks = [f"{kind.group}/{kind.kind.lower()}" for kind in self._custom_kinds()]
        return {
            "apiVersion": "config.kueue.x-k8s.io/v1beta2",
            "kind": "Configuration",
            "integrations": {
                "frameworks": [*_BUILT_IN_FRAMEWORKS, *custom_frameworks],
                "externalFrameworks": sorted(self.external_frameworks),
            },
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"qps": 1000, "burst": 2000},
            "controller": {"groupKindConcurrency": {"Job.batch": 5, f"Workload.{api.GROUP}": 10}},
            "health": {"healthProbeBindAddress": self._probe_address},
            "metrics": {"bindAddress": "0"},
            "internalCertManagement": {"enable": False},
            "webhook": {
                "host": LOOPBACK,
                "port": self._webhook_port,
                "certDir": str(self._certificates.certificate.parent),
            },
        }


def _knows(program: Path, gate: str) -> bool:
    """Kueue has no command that lists its gates, or prints its version."""
    with program.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as code:
        return code.find(gate.encode()) >= 0


def provide_metrics_certificate(folder: Path = METRICS_CERTIFICATES) -> None:
    """Kueue reads one from this fixed place even with metrics off. Nothing trusts what we write."""
    certificate_file, key_file = folder / "tls.crt", folder / "tls.key"
    try:
        if certificate_file.exists() or key_file.exists():
            return
        _, certificate, key = new_certificate()
        folder.mkdir(parents=True, exist_ok=True)
        key_file.write_bytes(key)
        certificate_file.write_bytes(certificate)
    except OSError as error:
        raise SandboxError(
            f"a real Kueue needs a certificate in {folder}, which cannot be written "
            f'({error.strerror}); run `sudo install -d -o "$USER" {folder}` once, '
            "or unset KUEUE_BIN"
        ) from None
