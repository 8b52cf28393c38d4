"""The kinds of job that a walk may have: a batch Job, and two that Kueue knows nothing of.

Those two are named Job as well, in groups of their own, and use the words of a Job's status.
"""

from dispatcher import AbsentOperator, FieldValue, Outcome, PodSetsAdapter, Resource
from dispatcher.kube.meta import status_of
from dispatcher.kueue.api import QUEUE_NAME
from dispatcher_adapters import BatchJob
from tests.model.job_rules import end_of, is_active
from tests.model.server import JOB
from tests.unit.controllers.workload.decision import objects as edit


class _CustomKind(PodSetsAdapter):
    forwarded_fields = (("spec", "size"),)

    def pod_sets(self, job):
        return [{"count": job["spec"]["size"], "template": {"spec": {"containers": []}}}]

    def outcome(self, job):
        return Outcome(end == "Complete") if (end := end_of(job)) else None

    def status_without_copy(self, job):
        return status_of(edit.with_status(job, active=None))

    def pods_ready(self, job):
        return is_active(job)


class WithSuspend(_CustomKind):
    """The manager has its operator."""

    name = "with-suspend"
    resource = Resource("with-suspend.example", "v1", JOB, "jobs")
    held_by = suspend = FieldValue(("spec", "suspend"), True)


class WithoutSuspend(_CustomKind):
    """It has no status subresource either."""

    name = "without-suspend"
    resource = Resource("without-suspend.example", "v1", JOB, "jobs")
    held_by = AbsentOperator()


BATCH_JOB, WITH_SUSPEND, WITHOUT_SUSPEND = BatchJob(), WithSuspend(), WithoutSuspend()
KINDS = {kind.name: kind for kind in (BATCH_JOB, WITH_SUSPEND, WITHOUT_SUSPEND)}


def new_job(kind, *, waits):
    job = edit.with_metadata(edit.new_job(waits=waits), labels={QUEUE_NAME: "queue"})
    if kind is BATCH_JOB:
        return job
    return kind.held(job | {"apiVersion": kind.resource.api_version, "spec": {"size": 2}})
