"""From a job on the manager to what a worker should get."""

from collections.abc import Iterable

from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.edits import Edits
from dispatcher.kube.merge import merged
from dispatcher.kube.resources import Json
from dispatcher.kueue.names import FIELD_DIGESTS
from dispatcher.kueue.podsets import as_written, partial_counts
from dispatcher.kueue.workload import Workload


def copy_for(
    adapter: JobAdapter, job: Json, workload: Workload, slices: Iterable[Workload] = ()
) -> Json:
    """As its owner wrote it, no larger than the manager admitted it, and ready to follow edits."""
    written = as_written(job, workload, slices)
    copy = adapter.copy_of(written)
    digests = Edits(copy, adapter.forwarded_fields, adapter.size_fields).digests()
    if counts := partial_counts(workload):
        copy = merged(copy, adapter.resize(written, copy, counts) or {})
    return merged(copy, {"metadata": {"annotations": {FIELD_DIGESTS: digests}}})
