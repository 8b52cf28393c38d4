"""batch/v1 Jobs."""

from collections.abc import Sequence
from copy import deepcopy

from dispatcher.kube.meta import status_of, true_condition
from dispatcher.kube.resources import JOBS, Json

_GENERATED_LABELS = frozenset(
    prefix + name
    for prefix in ("", "batch.kubernetes.io/")
    for name in ("job-name", "controller-uid")
)
_LEFT_OUT_OF_POD_SETS = _GENERATED_LABELS - {"batch.kubernetes.io/job-name"}


class BatchJob:
    resource = JOBS

    def pod_sets(self, job: Json) -> list[Json]:
        spec = job["spec"]
        template = deepcopy(spec["template"])
        metadata = template.setdefault("metadata", {})
        labels = metadata.get("labels", {})
        metadata["labels"] = {k: v for k, v in labels.items() if k not in _LEFT_OUT_OF_POD_SETS}
        count = min(spec["parallelism"], spec.get("completions", spec["parallelism"]))
        return [{"name": "main", "count": count, "template": template}]

    def is_suspended(self, job: Json) -> bool:
        return bool(job["spec"].get("suspend"))

    def is_active(self, job: Json) -> bool:
        return bool(status_of(job).get("active"))

    def outcome(self, job: Json) -> tuple[str, str] | None:
        for kind, reason in (("Complete", "Succeeded"), ("Failed", "Failed")):
            if condition := true_condition(job, kind):
                return reason, condition.get("message", "")
        return None

    def with_suspension(self, job: Json, suspended: bool) -> Json:
        return {**job, "spec": {**job["spec"], "suspend": suspended}}

    def with_templates(self, job: Json, pod_sets: Sequence[Json]) -> Json:
        job = deepcopy(job)
        template, source = job["spec"]["template"], pod_sets[0]["template"]
        labels = template.setdefault("metadata", {}).pop("labels", {})
        generated = {key: value for key, value in labels.items() if key in _GENERATED_LABELS}
        if labels := source.get("metadata", {}).get("labels", {}) | generated:
            template["metadata"]["labels"] = labels
        template["spec"].pop("nodeSelector", None)
        if selector := source["spec"].get("nodeSelector"):
            template["spec"]["nodeSelector"] = selector
        return job

    def status_once_stopped(self, job: Json) -> Json:
        """Kubernetes lets a template change only while there is no `startTime`."""
        return {name: value for name, value in status_of(job).items() if name != "startTime"}
