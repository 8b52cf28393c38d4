"""A Job that was sent to worker "a" long ago, and the Pods that it has there."""

import itertools
from datetime import UTC, datetime

from dispatcher.controllers.descheduler.stuck import stuck_job
from dispatcher.kube.meta import uid_of
from dispatcher.kube.owners import OwnedPods
from tests.unit.controllers.workload.decision import objects as o
from tests.unit.controllers.workload.decision import states as s

BEGINNING = datetime.fromisoformat(o.LONG_AGO).timestamp()
THRESHOLD = 300
NOW = BEGINNING + 600
CAUSE = "0/8 nodes are available: 8 Insufficient nvidia.com/gpu."
COPY = o.with_metadata(s.RUNNING_COPY, creationTimestamp=o.LONG_AGO)
_NUMBERS = itertools.count()


def at(seconds):
    return datetime.fromtimestamp(BEGINNING + seconds, UTC).isoformat()


def pod(owner=COPY, *, made=1, **status):
    name = f"pod{next(_NUMBERS)}"
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "uid": uid_of(owner)}
    metadata = {"namespace": o.JOB.namespace, "name": name, "uid": name}
    metadata |= {"creationTimestamp": at(made), "ownerReferences": [reference]}
    return {"metadata": metadata, "status": {"phase": "Pending", **status}}


def unschedulable(owner=COPY, *, since=1, reason="Unschedulable", **more):
    condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": CAUSE}
    return pod(owner, conditions=[condition | {"lastTransitionTime": at(since)}], **more)


def observed(workload=s.COMMITTED, mirror=s.ADOPTED, copy=COPY, **more):
    return s.running(workload, mirror, copy, unix_time=NOW, **more)


def stuck(seen=None, pods=None, hidden=()):
    return stuck_job(
        seen or observed(), "a", OwnedPods(pods or [unschedulable()], hidden), THRESHOLD
    )


def with_record(workload, apply):
    return o.with_status(
        workload,
        conditions=[*workload["status"]["conditions"], *apply.body["status"]["conditions"]],
    )
