"""Makes a job's copy, and checks that the worker stored all of it."""

from collections.abc import Iterable, Iterator

from dispatcher.jobs.adapter import JobAdapter
from dispatcher.jobs.edits import Edits
from dispatcher.kube.meta import merged
from dispatcher.kube.resources import Json
from dispatcher.kueue.names import FIELD_DIGESTS
from dispatcher.kueue.podsets import as_written, partial_counts
from dispatcher.kueue.workload import Workload


def copy_for(
    adapter: JobAdapter, job: Json, workload: Workload, slices: Iterable[Workload] = ()
) -> Json:
    """The job as its owner wrote it, at the size that was admitted, with digests to find edits."""
    written = as_written(job, workload, slices)
    copy = adapter.copy_of(written)
    digests = Edits(copy, adapter.forwarded_fields, adapter.size_fields).digests()
    if counts := partial_counts(workload):
        copy = merged(copy, adapter.resize(written, copy, counts) or {})
    return merged(copy, {"metadata": {"annotations": {FIELD_DIGESTS: digests}}})


def dropped_fields(sent: Json, stored: Json) -> list[str]:
    """The fields that an older CRD pruned. Empty ones do not count, as webhooks may drop them."""
    return list(_dropped(sent.get("spec"), stored.get("spec"), "spec"))


def _dropped(sent: object, stored: object, path: str) -> Iterator[str]:
    if sent == stored:
        return
    if isinstance(sent, dict) and isinstance(stored, dict):
        for field, value in sent.items():
            if field in stored:
                yield from _dropped(value, stored[field], f"{path}.{field}")
            elif value:
                yield f"{path}.{field}"
    elif isinstance(sent, list) and isinstance(stored, list) and len(sent) == len(stored):
        for index, (before, after) in enumerate(zip(sent, stored, strict=True)):
            yield from _dropped(before, after, f"{path}[{index}]")
