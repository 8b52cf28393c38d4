"""A kind that nothing queues, and its objects."""

from dispatcher import AbsentOperator, FieldValue, Outcome, PodSetsAdapter, Resource
from dispatcher.jobs.queueing import workload_for
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.new_workload import PriorityClasses
from tests.unit.controllers.workload.decision import objects as o


class Bake(PodSetsAdapter):
    name = "oven.example/bake"
    resource = Resource("oven.example", "v1", "Bake", "bakes")
    held_by = AbsentOperator()
    forwarded_fields = (("spec", "loaves"), ("spec", "note"))

    def pod_sets(self, job):
        return [{"count": job["spec"]["loaves"], "template": job["spec"]["template"]}]

    def outcome(self, job):
        return Outcome(True, "baked") if job.get("status") == DONE else None

    def status_without_copy(self, job):
        status = job.get("status", {})
        return {} if status == RUNNING else status


class PausedBake(Bake):
    suspend = FieldValue(("spec", "paused"), True)


def _classes(**values):
    return {
        ObjectKey("", name): {"metadata": {"name": name}, "value": value}
        for name, value in values.items()
    }


RUNNING, DONE = {"phase": "Running"}, {"phase": "Done"}
CLASSES = PriorityClasses(_classes(low=1, high=9), _classes(system=1000))
TEMPLATE = {"spec": {"containers": [{"name": "oven", "resources": {"requests": {"cpu": "1"}}}]}}
BAKE = {
    "apiVersion": "oven.example/v1",
    "kind": "Bake",
    "metadata": {
        "namespace": o.JOB.namespace,
        "name": o.JOB.name,
        "uid": "job",
        "generation": 1,
        "labels": {api.QUEUE_NAME: "queue"},
    },
    "spec": {"loaves": 2, "template": TEMPLATE},
}


def labelled(job, labels):
    return o.with_metadata(job, labels=job["metadata"]["labels"] | labels)


def workload_of(job):
    workload = workload_for(Bake(), job, CLASSES)
    stored = {"name": o.WORKLOAD.name, "uid": "workload", "resourceVersion": "1"}
    return o.with_check(o.with_metadata(workload, **stored), "Pending")


def written_by(job, manager, status=RUNNING, **entry):
    managed = {"manager": manager, "subresource": "status", "fieldsV1": {"f:status": {}}} | entry
    return o.with_metadata(job, managedFields=[managed]) | {"status": status}
