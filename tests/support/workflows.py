"""A kind that nothing queues, and whose jobs make their Pods one step after another."""

from dispatcher import FieldValue, Outcome, PodSetsAdapter, Resource
from dispatcher.kube.meta import status_of
from dispatcher.kueue import api, names

FLOWS = Resource("steps.example", "v1", "Flow", "flows")
PAUSED = FieldValue(("spec", "paused"), True)


class Flow(PodSetsAdapter):
    name = "steps.example/flow"

    def __init__(self, held_by=PAUSED, resource=FLOWS):
        self.held_by, self.resource = held_by, resource

    def pod_sets(self, job):
        return []

    def outcome(self, job):
        return Outcome(succeeded=True) if status_of(job).get("phase") == "Done" else None

    def status_without_copy(self, job):
        return status_of(job) if self.outcome(job) else {}


def flow(name="flow", namespace="team", *, queue="fleet", size="pods=3,cpu=100m", **labels):
    labels |= {api.QUEUE_NAME: queue} if queue else {}
    metadata = {"namespace": namespace, "name": name, "labels": labels}
    metadata["annotations"] = {names.SIZE: size} if size else {}
    template = {"spec": {"containers": [{"name": "step", "image": "step"}]}}
    kind = {"apiVersion": FLOWS.api_version, "kind": FLOWS.kind}
    return {**kind, "metadata": metadata, "spec": {"template": template}}
