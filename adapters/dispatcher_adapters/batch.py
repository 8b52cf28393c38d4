"""batch/v1 Job.

The API server checks every change to a Job's status as if one controller had run it from start to
end. A job that moves between workers has several, so its status is merged, not copied.
"""

from collections.abc import Mapping

from dispatcher import Json, ManagedByAdapter, Outcome, Resource
from dispatcher_adapters.fields import (
    outcome_by_condition,
    pod_set,
    pods_at_once,
    status_of,
    true_condition,
    waits_for_pods_to_stop,
    without,
)

_GENERATED_LABELS = (
    "controller-uid",
    "job-name",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
)
_POD_SET = "main"
_MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
_INDEXES = ("completedIndexes", "failedIndexes")
_ACTIVITY = ("active", "ready", "terminating", "uncountedTerminatedPods")
# The interim conditions that seal a Job's fate while its last pods stop, and what they lead to.
_VERDICTS = {"SuccessCriteriaMet": "Complete", "FailureTarget": "Failed"}


class BatchJob(ManagedByAdapter):
    name = "batch/job"
    resource = Resource("batch", "v1", "Job", "jobs")
    native_manager = "kubernetes.io/job-controller"

    def copy_of(self, job: Json) -> Json:
        copy = super().copy_of(job)
        spec = copy["spec"]
        spec["suspend"] = True  # only the worker's Kueue may start it
        spec.pop("ttlSecondsAfterFinished", None)  # or it could vanish before we see its result
        spec.pop("manualSelector", None)
        spec.pop("selector", None)
        for metadata in (copy["metadata"], spec["template"].get("metadata", {})):
            for label in _GENERATED_LABELS:
                metadata.get("labels", {}).pop(label, None)
        return copy

    def status_from(self, job: Json, copy: Json) -> Json:
        ours, theirs = status_of(job), status_of(copy)
        suspended = job["spec"].get("suspend")
        if suspended and not _verdict(copy):
            # A start time would stop Kueue from editing the template, as it must to start the job.
            return ours if copy["spec"].get("suspend") else _marked_suspended(job, ours)
        merged = dict(theirs)
        for counter in ("succeeded", "failed"):  # a new copy counts from zero; ours may not fall
            if highest := max(ours.get(counter, 0), theirs.get(counter, 0)):
                merged[counter] = highest
        if _count_indexes(theirs) < _count_indexes(ours) and not _verdict(copy):
            # Kueue frees quota by these, and stalls on a Job that would take some back.
            merged = without(merged, *_INDEXES)
            merged |= {field: ours[field] for field in _INDEXES if field in ours}
        if "startTime" in ours and not suspended:
            merged["startTime"] = ours["startTime"]
            if "completionTime" in merged:  # the clocks of two workers may differ
                merged["completionTime"] = max(merged["completionTime"], ours["startTime"])
        return merged

    def status_without_copy(self, job: Json) -> Json:
        status = status_of(job)
        if self.outcome(job):
            return status
        verdict = _verdict(job)
        if not verdict and not any(status.get(field) for field in _ACTIVITY):
            return status
        idle = without(status, *_ACTIVITY)
        return _concluded(idle, verdict) if verdict else idle

    def outcome(self, job: Json) -> Outcome | None:
        return outcome_by_condition(job, success="Complete", failure="Failed")

    def runs_at_most_once(self, job: Json) -> bool:
        return waits_for_pods_to_stop(job["spec"])

    def resize(self, job: Json, copy: Json, counts: Mapping[str, int]) -> Json | None:
        count, spec = counts.get(_POD_SET), copy["spec"]
        if count in (None, pods_at_once(spec)):
            return None
        # Kubernetes lets an Indexed Job's completions change, but only along with its parallelism.
        is_square = job["spec"].get("completions") == job["spec"].get("parallelism")
        if is_square and spec.get("completionMode") == "Indexed":
            return {"spec": {"parallelism": count, "completions": count}}
        return {"spec": {"parallelism": count}}

    def pod_sets(self, job: Json) -> list[Json]:
        main = pod_set(_POD_SET, pods_at_once(job["spec"]), job["spec"]["template"])
        fewest = (job["metadata"].get("annotations") or {}).get(_MIN_PARALLELISM, "")
        return [main | {"minCount": int(fewest)} if fewest.isdecimal() else main]


def _count_indexes(status: Json) -> int:
    """They are spelt as in "1,3-5"."""
    spans = (span.split("-") for f in _INDEXES for span in (status.get(f) or "").split(",") if span)
    return sum(int(span[-1]) - int(span[0]) + 1 for span in spans)


def _verdict(job: Json) -> Json | None:
    return true_condition(status_of(job), *_VERDICTS, *_VERDICTS.values())


def _concluded(status: Json, verdict: Json) -> Json:
    """A verdict cannot be taken back, so a job that has one ends when its copy goes."""
    end, when = _VERDICTS[verdict["type"]], verdict["lastTransitionTime"]
    concluded = {"startTime": when, **status}
    concluded["conditions"] = [*status["conditions"], {**verdict, "type": end}]
    if end == "Complete":
        concluded["completionTime"] = max(when, concluded["startTime"])
    return concluded


def _marked_suspended(job: Json, status: Json) -> Json:
    """Kubernetes 1.36 lets a Job's template change only under this condition."""
    if true_condition(status_of(job), "Suspended"):
        return status
    since = job["metadata"]["creationTimestamp"]
    suspended = {
        "type": "Suspended",
        "status": "True",
        "reason": "JobSuspended",
        "message": "Waiting for admission on the manager",
        "lastProbeTime": since,
        "lastTransitionTime": since,
    }
    others = [each for each in status.get("conditions") or () if each["type"] != "Suspended"]
    return {**status, "conditions": [*others, suspended]}
