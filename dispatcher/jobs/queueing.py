"""The Workload that a job should have, if its kind has a `PodSetsAdapter`."""

from dispatcher.jobs.adapter import BadJob
from dispatcher.jobs.bases import PodSetsAdapter
from dispatcher.jobs.sizing import size_of
from dispatcher.kube.meta import labels_of
from dispatcher.kube.resources import Json
from dispatcher.kueue import api
from dispatcher.kueue.new_workload import (
    MissingPriorityClass,
    PriorityClasses,
    new_workload,
    priority_of,
)

_MAX_SECONDS = 2**31 - 1


def workload_for(adapter: PodSetsAdapter, job: Json, classes: PriorityClasses) -> Json:
    """Raises `BadJob` with the cause, if the job can have none."""
    size = size_of(adapter, job)
    spec = {
        "queueName": labels_of(job).get(api.QUEUE_NAME),
        "podSets": size.pod_sets,
        "maximumExecutionTimeSeconds": execution_time_of(job),
        **priority_for(job, size.pod_sets, classes),
    }
    return new_workload(job, spec, size.digest)


def priority_for(job: Json, pod_sets: list[Json], classes: PriorityClasses) -> Json:
    try:
        return priority_of(job, pod_sets, classes)
    except MissingPriorityClass as error:
        raise BadJob(str(error)) from None


def execution_time_of(job: Json) -> int | None:
    if (text := labels_of(job).get(api.MAX_EXECUTION_TIME)) is None:
        return None
    if not (text.isdecimal() and 0 < int(text) <= _MAX_SECONDS):
        raise BadJob(f"label {api.MAX_EXECUTION_TIME} must be a number of seconds, not {text!r}")
    return int(text)
