"""JobSet, and Kubeflow's TrainJob, which runs as one and reports its Jobs in the same way."""

from collections.abc import Iterator

from dispatcher import Json, Outcome, Resource, needs_in
from dispatcher_adapters.fields import (
    LABELS_AND_ANNOTATIONS,
    count_of,
    deadline_in,
    outcome_by_condition,
    paths,
    pod_set,
    pods_at_once,
    status_of,
    waits_for_pods_to_stop,
)
from dispatcher_adapters.operated import OperatedJob

_KUEUES_PATCH = "kueue.x-k8s.io/manager"
_MADE_BY_JOBS = ("ConfigMap", "Secret")


class _MadeOfJobs(OperatedJob):
    jobs_field: str
    """The list in the status that counts the Jobs of each group."""

    def status_from(self, job: Json, copy: Json) -> Json:
        """Kueue frees quota for each Job that has succeeded, and stalls if that count falls."""
        status = super().status_from(job, copy)
        if self.outcome(copy):
            return status
        groups = {group["name"]: group for group in status.get(self.jobs_field) or ()}
        for ours in status_of(job).get(self.jobs_field) or ():
            name, succeeded = ours["name"], ours.get("succeeded", 0)
            theirs = groups.get(name) or ours | {"active": 0, "ready": 0, "succeeded": 0}
            if (behind := succeeded - theirs.get("succeeded", 0)) > 0:
                # Kueue takes it to be ready only if ready and succeeded add up to the replicas.
                ready = max(theirs.get("ready", 0) - behind, 0)
                groups[name] = theirs | {"succeeded": succeeded, "ready": ready}
        return status | {self.jobs_field: list(groups.values())} if groups else status

    def is_active(self, status: Json) -> bool:
        return any(group.get("active") for group in status.get(self.jobs_field) or ())

    def stopped(self, status: Json) -> Json:
        # The schema requires both counters.
        groups = [group | {"active": 0, "ready": 0} for group in status[self.jobs_field]]
        return status | {self.jobs_field: groups}


class JobSet(_MadeOfJobs):
    name = "jobset.x-k8s.io/jobset"
    resource = Resource("jobset.x-k8s.io", "v1alpha2", "JobSet", "jobsets")
    native_manager = "jobset.sigs.k8s.io/jobset-controller"
    jobs_field = "replicatedJobsStatus"

    def copy_of(self, job: Json) -> Json:
        copy = super().copy_of(job)
        copy["spec"].pop("ttlSecondsAfterFinished", None)  # or it could vanish with its result
        return copy

    def outcome(self, job: Json) -> Outcome | None:
        return outcome_by_condition(job, success="Completed", failure="Failed")

    def runs_at_most_once(self, job: Json) -> bool:
        groups = job["spec"]["replicatedJobs"]
        return any(waits_for_pods_to_stop(group["template"]["spec"]) for group in groups)

    def time_limit(self, job: Json) -> int | None:
        """It has no deadline of its own. Its Jobs' bound it if all start at once, and only once."""
        spec, groups = job["spec"], job["spec"]["replicatedJobs"]
        on_failure = spec.get("failurePolicy") or {}
        may_restart = on_failure.get("maxRestarts") or on_failure.get("rules")
        if may_restart or _is_ordered(spec) or any(group.get("dependsOn") for group in groups):
            return None
        deadlines = [deadline_in(group["template"]["spec"]) or 0 for group in groups]
        return max(deadlines) if deadlines and all(deadlines) else None

    def needs(self, job: Json) -> set[tuple[str, str]]:
        """One of its Jobs may make a ConfigMap or a Secret for those that start after it."""
        spec = job["spec"]
        made = {
            ("PersistentVolumeClaim", f"{each['metadata']['name']}-{job['metadata']['name']}")
            for policy in spec.get("volumeClaimPolicies") or ()
            for each in policy.get("templates") or ()
        }
        needs: set[tuple[str, str]] = set()
        for position, group in enumerate(spec["replicatedJobs"]):
            pods = _pod_set_of(group)
            named = needs_in([pods["template"]["spec"]] if pods["count"] else [])
            is_later = group.get("dependsOn") or (position and _is_ordered(spec))
            needs |= {each for each in named if not (is_later and each[0] in _MADE_BY_JOBS)}
        return needs - made

    def pod_sets(self, job: Json) -> list[Json]:
        return [_pod_set_of(group) for group in job["spec"]["replicatedJobs"]]


class TrainJob(_MadeOfJobs):
    """Its pod templates are in a runtime, which must exist on the worker as on the manager."""

    name = "trainer.kubeflow.org/trainjob"
    resource = Resource("trainer.kubeflow.org", "v1alpha1", "TrainJob", "trainjobs")
    native_manager = "trainer.kubeflow.org/trainjob-controller"
    jobs_field = "jobsStatus"
    forwarded_fields = (*LABELS_AND_ANNOTATIONS, *paths("spec", "activeDeadlineSeconds"))
    needs_every_field = True
    advice_if_refused = "Check that the worker has its runtime, and the manager's Trainer version"

    def copy_of(self, job: Json) -> Json:
        copy = super().copy_of(job)
        # The worker's Kueue adds its own patch, and a manager's name may appear only once.
        patches = copy["spec"].pop("runtimePatches", None) or ()
        if others := [patch for patch in patches if patch["manager"] != _KUEUES_PATCH]:
            copy["spec"]["runtimePatches"] = others
        return copy

    def outcome(self, job: Json) -> Outcome | None:
        return outcome_by_condition(job, success="Complete", failure="Failed")

    def time_limit(self, job: Json) -> int | None:
        return deadline_in(job["spec"])

    def pod_specs(self, job: Json) -> list[Json]:
        """What the job adds to its runtime's pods."""
        spec = job["spec"]
        steps = {"trainer": spec.get("trainer"), **(spec.get("initializer") or {})}
        containers = [_container(name, step) for name, step in steps.items() if step]
        patched = [{"containers": [], **each} for each in _patched_pod_specs(spec)]
        return [{"containers": containers}, *patched]

    def needs(self, job: Json) -> set[tuple[str, str]]:
        """Not what its plugins make, nor a claim that its runtime's JobSet may make."""
        own = job["metadata"]["name"]
        return {
            (kind, name)
            for kind, name in needs_in(self.pod_specs(job))
            if not name.startswith((f"{own}-mpi-", f"{own}-flux-"))
            and not (kind == "PersistentVolumeClaim" and name.endswith(f"-{own}"))
        }


def _is_ordered(spec: Json) -> bool:
    return (spec.get("startupPolicy") or {}).get("startupPolicyOrder") == "InOrder"


def _pod_set_of(group: Json) -> Json:
    job_spec = group["template"]["spec"]
    count = count_of(group, "replicas") * pods_at_once(job_spec)
    return pod_set(group["name"], count, job_spec["template"])


def _container(name: str, step: Json) -> Json:
    sources = [{"secretRef": step["secretRef"]}] if step.get("secretRef") else []
    return {"name": name, "env": step.get("env") or [], "envFrom": sources}


def _patched_pod_specs(spec: Json) -> Iterator[Json]:
    for patch in spec.get("runtimePatches") or ():
        job_set = _template_spec(patch.get("trainingRuntimeSpec") or {})
        for group in job_set.get("replicatedJobs") or ():
            yield _template_spec(_template_spec(group))


def _template_spec(parent: Json) -> Json:
    return (parent.get("template") or {}).get("spec") or {}
