"""CodeFlare's AppWrapper."""

from dispatcher import Json, Outcome, Resource, needs_in
from dispatcher_adapters.fields import status_of, true_condition, waits_for_pods_to_stop, without
from dispatcher_adapters.jobset import JobSet, TrainJob
from dispatcher_adapters.kubeflow import MPIJob
from dispatcher_adapters.operated import OperatedJob
from dispatcher_adapters.ray import RayCluster, RayJob
from dispatcher_adapters.serving import LeaderWorkerSet, StatefulSet

# The kinds whose needs are not simply those of their pod specs.
_ADAPTERS = {
    each.resource.kind: each()
    for each in (JobSet, LeaderWorkerSet, MPIJob, RayCluster, RayJob, StatefulSet, TrainJob)
}


class AppWrapper(OperatedJob):
    name = "workload.codeflare.dev/appwrapper"
    resource = Resource("workload.codeflare.dev", "v1beta2", "AppWrapper", "appwrappers")
    native_manager = "workload.codeflare.dev/appwrapper-controller"

    def copy_of(self, job: Json) -> Json:
        copy = super().copy_of(job)
        for component in copy["spec"]["components"]:
            component.pop("podSetInfos", None)  # what the manager's flavors add to the pods
        return copy

    def runs_at_most_once(self, job: Json) -> bool:
        return any(_runs_at_most_once(each["template"]) for each in job["spec"]["components"])

    def needs(self, job: Json) -> set[tuple[str, str]]:
        """What its components need, and no component is."""
        needs, made, may_make_secrets = set(), set(), False
        for wrapped in (each["template"] for each in job["spec"]["components"]):
            name = (wrapped.get("metadata") or {}).get("name", "")
            made.add((wrapped["kind"], name))
            if adapter := _ADAPTERS.get(wrapped["kind"]):
                needs |= adapter.needs(wrapped | {"metadata": {"name": name}})
            elif pod_specs := self.pod_specs(wrapped):
                needs |= needs_in(pod_specs)
            elif "." in wrapped["apiVersion"] and ".k8s.io/" not in wrapped["apiVersion"]:
                may_make_secrets = True  # as a Certificate or an ExternalSecret does
        return {each for each in needs - made if not (may_make_secrets and each[0] == "Secret")}

    def is_active(self, status: Json) -> bool:
        return true_condition(status, "QuotaReserved") is not None

    def stopped(self, status: Json) -> Json:
        # Every condition speaks of deployed resources. Without them, phase Failed would be final.
        return without(status, "conditions") | {"phase": "Suspended"}

    def outcome(self, job: Json) -> Outcome | None:
        status = status_of(job)
        if status.get("phase") == "Succeeded":
            return Outcome(True, "AppWrapper finished successfully")
        if status.get("phase") == "Failed" and not true_condition(status, "ResourcesDeployed"):
            return Outcome(False, "AppWrapper failed")
        return None


def _runs_at_most_once(wrapped: Json) -> bool:
    match wrapped.get("kind"):
        case "Job":
            return waits_for_pods_to_stop(wrapped["spec"])
        case "JobSet":
            return JobSet().runs_at_most_once(wrapped)
        case kind:
            return kind in ("StatefulSet", "LeaderWorkerSet")
