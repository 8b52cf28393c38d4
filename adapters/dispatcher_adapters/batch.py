"""batch/v1 Job.

The API server checks every change to a Job's status as if one controller had run it from start to
end. A job that moves between workers has several, so its status is merged, not copied.
"""

from collections.abc import Mapping

from dispatcher import Json, ManagedByAdapter, Outcome, Resource, needs_in
from dispatcher_adapters.fields import (
    LABELS_AND_ANNOTATIONS,
    deadline_in,
    outcome_by_condition,
    paths,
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
_COMPLETIONS_FOLLOW = "kueue.x-k8s.io/job-completions-equal-parallelism"
_INDEXES = ("completedIndexes", "failedIndexes")
_ACTIVITY = ("active", "ready", "terminating", "uncountedTerminatedPods")
# The interim conditions that a Job has while its last pods stop, and the final one of each.
_VERDICTS = {"SuccessCriteriaMet": "Complete", "FailureTarget": "Failed"}
_TRUE = ("1", "t", "true")  # as Go reads it


class BatchJob(ManagedByAdapter):
    name = "batch/job"
    resource = Resource("batch", "v1", "Job", "jobs")
    native_manager = "kubernetes.io/job-controller"
    resizes = True
    forwarded_fields = (
        *LABELS_AND_ANNOTATIONS,
        *paths(
            "spec",
            "activeDeadlineSeconds",
            "backoffLimit",
            "maxFailedIndexes",
            "podReplacementPolicy",
        ),
    )
    size_fields = paths("spec", "parallelism", "completions")

    def is_ignored_by_kueue(self, job: Json) -> bool:
        return not self.is_suspended(job)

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
        copy = _failed_if_short(job, copy)
        ours, theirs = status_of(job), status_of(copy)
        suspended, verdict = job["spec"].get("suspend"), _verdict(copy)
        if self.outcome(job):
            return ours
        if suspended and not verdict:
            # A start time would stop Kueue from editing the template, as it must to start the job.
            return ours if copy["spec"].get("suspend") else _marked_suspended(job, ours)
        has_ended = self.outcome(copy) is not None
        merged = _valid_indexes(job["spec"], theirs)
        if verdict and has_ended:
            merged = _concluded(merged, verdict)
        else:
            merged = _with_readiness(job, copy, without(merged, "completionTime"))
        for counter in ("succeeded", "failed"):  # a new copy counts from zero; ours may not fall
            if highest := max(ours.get(counter, 0), merged.get(counter, 0)):
                merged[counter] = highest
        kept = _valid_indexes(job["spec"], ours)
        if _count_indexes(merged) < _count_indexes(kept) and not has_ended:
            # Kueue frees quota by these, and stalls on a Job that would take some back.
            merged = without(merged, *_INDEXES)
            merged |= {field: kept[field] for field in _INDEXES if field in kept}
        if "startTime" in ours and not suspended:
            merged["startTime"] = ours["startTime"]
        if "completionTime" in merged:  # the clocks of two workers may differ
            merged["completionTime"] = max(merged["completionTime"], merged["startTime"])
        return merged

    def status_without_copy(self, job: Json) -> Json:
        status = status_of(job)
        if self.outcome(job):
            return status
        if verdict := _verdict(job):  # it cannot be taken back, so the job ends when its copy goes
            return _concluded(status, verdict)
        is_active = any(status.get(field) for field in _ACTIVITY)
        return without(status, *_ACTIVITY) if is_active else status

    def outcome(self, job: Json) -> Outcome | None:
        return outcome_by_condition(job, success="Complete", failure="Failed")

    def runs_at_most_once(self, job: Json) -> bool:
        return waits_for_pods_to_stop(job["spec"])

    def time_limit(self, job: Json) -> int | None:
        """Not its Pods' deadline, since a Pod that fails is replaced."""
        return deadline_in(job["spec"])

    def resize(self, job: Json, copy: Json, counts: Mapping[str, int]) -> Json | None:
        count, spec = counts.get(_POD_SET), copy["spec"]
        if count and (fewest := _fewest_pods(copy)):
            return _admitted_in_part(copy, count, fewest)
        if count in (None, pods_at_once(spec)):
            return None
        # Kubernetes lets an Indexed Job's completions change, but only along with its parallelism.
        is_square = job["spec"].get("completions") == job["spec"].get("parallelism")
        if is_square and spec.get("completionMode") == "Indexed":
            return {"spec": {"parallelism": count, "completions": count}}
        return {"spec": {"parallelism": count}}

    def needs(self, job: Json) -> set[tuple[str, str]]:
        return needs_in(self.pod_specs(job))

    def pod_sets(self, job: Json) -> list[Json]:
        main = pod_set(_POD_SET, pods_at_once(job["spec"]), job["spec"]["template"])
        fewest = _fewest_pods(job)
        return [main | {"minCount": fewest} if fewest else main]


def _annotation(job: Json, key: str) -> str:
    value: str = (job.get("metadata", {}).get("annotations") or {}).get(key, "")
    return value


def _fewest_pods(job: Json) -> int | None:
    """Of a Job that may be admitted in part."""
    fewest = _annotation(job, _MIN_PARALLELISM)
    return int(fewest) if fewest.isdecimal() else None


def _admitted_in_part(copy: Json, count: int, fewest: int) -> Json | None:
    size = {"parallelism": count}
    if _annotation(copy, _COMPLETIONS_FOLLOW).lower() in _TRUE:
        size["completions"] = count
    if fewest >= count:  # Kueue refuses a job with no room to shrink
        return {"metadata": {"annotations": {_MIN_PARALLELISM: None}}, "spec": size}
    return None if count == pods_at_once(copy["spec"]) else {"spec": size}


def _failed_if_short(job: Json, copy: Json) -> Json:
    """A copy that completes before it can grow has not run all of the job's indexes."""
    wanted, ran = (each["spec"].get("completions") or 0 for each in (job, copy))
    status, success = status_of(copy), ("SuccessCriteriaMet", "Complete")
    may_be_short = _fewest_pods(job) or job["spec"].get("successPolicy")
    if ran >= wanted or may_be_short or true_condition(status_of(job), *success):
        return copy
    failure = {
        "reason": "CompletedBeforeGrowing",
        "message": f"Only {ran} of {wanted} indexes ran: they ended before the rest had quota",
    }
    instead = dict(zip(success, ("FailureTarget", "Failed"), strict=True))
    conditions = [
        each | failure | {"type": instead[each["type"]]} if each["type"] in instead else each
        for each in status.get("conditions") or ()
    ]
    return copy | {"status": status | {"conditions": conditions}} if conditions else copy


def _with_readiness(job: Json, copy: Json, status: Json) -> Json:
    """A copy that its worker admitted in part counts in full, once all of its pods are ready.

    The manager's Kueue waits for as many as it admitted, and evicts the job if they never come.
    """
    active = status.get("active", 0)
    ready = min(status.get("ready", 0), active)  # the server allows no more
    if _fewest_pods(copy) and ready:
        admitted = pods_at_once(copy["spec"])
        done = status.get("succeeded", 0) + len(_uncounted(status, "succeeded"))
        missing = pods_at_once(job["spec"]) - ready - done
        if ready + done >= admitted and missing > 0:
            return status | {"active": active + missing, "ready": ready + missing}
    return status | {"ready": ready} if "ready" in status else status


def _uncounted(status: Json, counter: str) -> list[str]:
    return (status.get("uncountedTerminatedPods") or {}).get(counter) or []


def _spans(indexes: str | None) -> list[tuple[int, int]]:
    """They are spelt as in "1,3-5"."""
    spans = (span.split("-") for span in (indexes or "").split(",") if span)
    return [(int(span[0]), int(span[-1])) for span in spans]


def _count_indexes(status: Json) -> int:
    return sum(last - first + 1 for f in _INDEXES for first, last in _spans(status.get(f)))


def _valid_indexes(spec: Json, status: Json) -> Json:
    """The status without indexes beyond the job's, as a copy has that is yet to shrink."""
    valid, end = dict(status), spec.get("completions")
    for field in _INDEXES:
        spans = _spans(status.get(field))
        if end is not None and spans and spans[-1][1] >= end:
            kept = ((first, min(last, end - 1)) for first, last in spans if first < end)
            valid[field] = ",".join(f"{a}-{b}" if a < b else str(a) for a, b in kept)
    if not valid.get("completedIndexes"):
        valid.pop("completedIndexes", None)  # as the server would
    return valid


def _verdict(job: Json) -> Json | None:
    """The final condition, or else the interim one."""
    status = status_of(job)
    return true_condition(status, *_VERDICTS.values()) or true_condition(status, *_VERDICTS)


def _concluded(status: Json, verdict: Json) -> Json:
    """A final status as the API server requires it. Before 1.31, Kubernetes wrote it otherwise."""
    [types] = (pair for pair in _VERDICTS.items() if verdict["type"] in pair)
    when = verdict.get("lastTransitionTime") or status["startTime"]
    others = [c for c in status["conditions"] if c["type"] not in (*_VERDICTS, *_VERDICTS.values())]
    reached = [true_condition(status, each) or verdict | {"type": each} for each in types]
    concluded = {"startTime": when, **without(status, "completionTime")}
    concluded["conditions"] = [*others, *reached]
    if "Complete" in types:
        finish: str = status.get("completionTime") or when
        concluded["completionTime"] = max(finish, concluded["startTime"])
    for counter in ("succeeded", "failed"):
        if uncounted := _uncounted(status, counter):
            concluded[counter] = status.get(counter, 0) + len(uncounted)
    return without(concluded, *(field for field in _ACTIVITY if status.get(field)))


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
