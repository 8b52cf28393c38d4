"""Reading the fields that many kinds of job spell alike."""

from dispatcher import Json, Outcome

LABELS_AND_ANNOTATIONS = (("metadata", "labels"), ("metadata", "annotations"))


def paths(parent: str, *fields: str) -> tuple[tuple[str, ...], ...]:
    """Of those fields, under a parent such as `spec.runPolicy`."""
    return tuple((*parent.split("."), field) for field in fields)


def annotations_of(job: Json) -> dict[str, str]:
    return job["metadata"].get("annotations") or {}


def status_of(job: Json) -> Json:
    return job.get("status") or {}


def true_condition(status: Json, *types: str) -> Json | None:
    conditions: list[Json] = status.get("conditions") or []
    for condition in conditions:
        if condition["type"] in types and condition["status"] == "True":
            return condition
    return None


def outcome_by_condition(job: Json, *, success: str, failure: str) -> Outcome | None:
    end = true_condition(status_of(job), success, failure)
    return Outcome(end["type"] == success, end.get("message", "")) if end else None


def without(mapping: Json, *fields: str) -> Json:
    return {field: value for field, value in mapping.items() if field not in fields}


def count_of(spec: Json, field: str, default: int = 1) -> int:
    count: int | None = spec.get(field)
    return default if count is None else count


def deadline_in(spec: Json) -> int | None:
    """Its `activeDeadlineSeconds`."""
    seconds = spec.get("activeDeadlineSeconds")
    return seconds if type(seconds) is int and seconds > 0 else None


def pod_set(name: str, count: int, template: Json) -> Json:
    return {"name": name.lower(), "count": count, "template": template}


def pods_at_once(job_spec: Json) -> int:
    """Of a batch Job, as Kueue counts them."""
    parallelism = count_of(job_spec, "parallelism")
    return min(parallelism, count_of(job_spec, "completions", parallelism))


def waits_for_pods_to_stop(job_spec: Json) -> bool:
    """Whether a batch Job replaces a Pod only once that has stopped."""
    # The default, which the API server fills in for a Job but not for a template of one.
    default = "Failed" if job_spec.get("podFailurePolicy") else "TerminatingOrFailed"
    return (job_spec.get("podReplacementPolicy") or default) == "Failed"
