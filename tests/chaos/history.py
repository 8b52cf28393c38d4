"""What the API servers saw, cut down to what the judge and a reader need.

All clusters share one etcd, so a resourceVersion orders events across them.
"""

import re
from dataclasses import dataclass

from dispatcher.kube.meta import status_of, true_condition, uid_of, version_of

MANAGER = "manager"
_JOB_NAME = re.compile(r"chaos-\d+")
_RESULTS = ("Complete", "Failed")
_VERDICTS = ("SuccessCriteriaMet", "FailureTarget")  # final, though Pods may still be stopping


@dataclass(frozen=True, slots=True)
class Sighting:
    """One version of a Job, Pod or Workload that belongs to `job`."""

    version: int
    cluster: str
    kind: str
    job: str
    uid: str
    gone: bool = False
    suspended: bool = False
    finished: bool = False
    result: str | None = None
    owner: str | None = None
    exit_code: int | None = None
    time: str = ""
    detail: str = ""

    def __str__(self):
        state = "deleted" if self.gone else self.detail
        return f"{self.version:>7} {self.time} {self.cluster} {self.kind:<8} {self.uid[:8]} {state}"


@dataclass(frozen=True)
class Partition:
    """One worker's silence that outlasted workerLostTimeout, as versions of etcd.

    At `overdue` it had lasted that long. By `over` the dispatcher has had time to see its end.
    """

    worker: str
    overdue: int
    over: int


def sighting_of(obj, cluster, *, gone=False, time=""):
    """None if the object belongs to no job of the run."""
    job = _JOB_NAME.search(obj["metadata"]["name"])
    if not job:
        return None
    facts = {"Job": _job_facts, "Pod": _pod_facts, "Workload": _workload_facts}[obj["kind"]](obj)
    version = int(version_of(obj))
    return Sighting(version, cluster, obj["kind"], job[0], uid_of(obj), gone, time=time, **facts)


def _job_facts(job):
    suspended, status = bool(job["spec"].get("suspend")), status_of(job)
    counts = [f"{key}={status[key]}" for key in ("active", "succeeded", "failed") if key in status]
    return {
        "suspended": suspended,
        "finished": any(true_condition(job, kind) for kind in (*_RESULTS, *_VERDICTS)),
        "result": next((kind for kind in _RESULTS if true_condition(job, kind)), None),
        "detail": " ".join([f"suspend={suspended}", *counts, *_conditions(job)]),
    }


def _pod_facts(pod):
    states = [each["state"] for each in status_of(pod).get("containerStatuses", ())]
    code = next((each["terminated"]["exitCode"] for each in states if "terminated" in each), None)
    return {
        "owner": next((each["uid"] for each in pod["metadata"].get("ownerReferences", ())), None),
        "exit_code": code,
        "detail": f"{status_of(pod).get('phase')} exit={code}",
    }


def _workload_facts(workload):
    status = status_of(workload)
    places = [
        f"{key}={status[key]}" for key in ("clusterName", "nominatedClusterNames") if key in status
    ]
    checks = [f"{each['state']}: {each['message']}" for each in status.get("admissionChecks", ())]
    return {"detail": " ".join([*_conditions(workload), *places, *checks])}


def _conditions(obj):
    return [
        f"{each['type'].rpartition('/')[2]}({each.get('reason')})"
        for each in status_of(obj).get("conditions", ())
        if each["status"] == "True"
    ]
