"""The kinds of Kubeflow's training operator, and MPIJob, which has their shape."""

from dispatcher import Json, Outcome, Resource, needs_in
from dispatcher_adapters.fields import (
    LABELS_AND_ANNOTATIONS,
    count_of,
    deadline_in,
    outcome_by_condition,
    paths,
    pod_set,
    without,
)
from dispatcher_adapters.operated import OperatedJob


class _TrainingJob(OperatedJob):
    """It has no time limit: the training operator notices its deadline only when a Pod changes."""

    managed_by_path = ("spec", "runPolicy", "managedBy")
    suspend_path = ("spec", "runPolicy", "suspend")
    native_manager = "kubeflow.org/training-operator"
    forwarded_fields = (
        *LABELS_AND_ANNOTATIONS,
        *paths("spec.runPolicy", "activeDeadlineSeconds", "backoffLimit", "cleanPodPolicy"),
    )

    replicas_field: str
    roles: tuple[str, ...] = ("Master", "Worker")
    """The keys of that field, in the order of Kueue's pod sets."""

    def copy_of(self, job: Json) -> Json:
        copy = super().copy_of(job)
        # With it, the copy could vanish before we see its result.
        copy["spec"]["runPolicy"].pop("ttlSecondsAfterFinished", None)
        return copy

    def is_active(self, status: Json) -> bool:
        return any(role.get("active") for role in (status.get("replicaStatuses") or {}).values())

    def stopped(self, status: Json) -> Json:
        roles = {name: without(role, "active") for name, role in status["replicaStatuses"].items()}
        conditions = [each for each in status.get("conditions") or () if each["type"] != "Running"]
        return status | {"replicaStatuses": roles, "conditions": conditions}

    def outcome(self, job: Json) -> Outcome | None:
        return outcome_by_condition(job, success="Succeeded", failure="Failed")

    def needs(self, job: Json) -> set[tuple[str, str]]:
        roles = job["spec"][self.replicas_field].values()
        return needs_in(each["template"]["spec"] for each in roles if count_of(each, "replicas"))

    def pod_sets(self, job: Json) -> list[Json]:
        specs = job["spec"][self.replicas_field]
        return [
            pod_set(role, count_of(specs[role], "replicas"), specs[role]["template"])
            for role in self.roles
            if role in specs
        ]


class TFJob(_TrainingJob):
    name = "kubeflow.org/tfjob"
    resource = Resource("kubeflow.org", "v1", "TFJob", "tfjobs")
    replicas_field = "tfReplicaSpecs"
    roles = ("Chief", "Master", "PS", "Worker", "Evaluator")


class PyTorchJob(_TrainingJob):
    name = "kubeflow.org/pytorchjob"
    resource = Resource("kubeflow.org", "v1", "PyTorchJob", "pytorchjobs")
    replicas_field = "pytorchReplicaSpecs"


class XGBoostJob(_TrainingJob):
    name = "kubeflow.org/xgboostjob"
    resource = Resource("kubeflow.org", "v1", "XGBoostJob", "xgboostjobs")
    replicas_field = "xgbReplicaSpecs"


class PaddleJob(_TrainingJob):
    name = "kubeflow.org/paddlejob"
    resource = Resource("kubeflow.org", "v1", "PaddleJob", "paddlejobs")
    replicas_field = "paddleReplicaSpecs"


class JAXJob(_TrainingJob):
    name = "kubeflow.org/jaxjob"
    resource = Resource("kubeflow.org", "v1", "JAXJob", "jaxjobs")
    replicas_field = "jaxReplicaSpecs"
    roles = ("Worker",)
    advice_if_refused = "Use a TrainJob instead"  # Kueue v0.19.2 allows it no prebuilt Workload


class MPIJob(_TrainingJob):
    name = "kubeflow.org/mpijob"
    resource = Resource("kubeflow.org", "v2beta1", "MPIJob", "mpijobs")
    native_manager = "kubeflow.org/mpi-operator"
    replicas_field = "mpiReplicaSpecs"
    roles = ("Launcher", "Worker")

    def time_limit(self, job: Json) -> int | None:
        """The deadline is that of the launcher's Job, which may be made only once workers run."""
        is_late = job["spec"].get("launcherCreationPolicy") == "WaitForWorkersReady"
        return None if is_late else deadline_in(job["spec"].get("runPolicy") or {})

    def needs(self, job: Json) -> set[tuple[str, str]]:
        name = job["metadata"]["name"]
        return super().needs(job) - {("ConfigMap", f"{name}-config"), ("Secret", f"{name}-ssh")}
