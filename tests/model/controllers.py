"""Kueue, the Job controller or an operator, and the garbage collector.

Each is a function that makes at most one write to a server, and says what it did.
"""

from dispatcher.kube.meta import is_terminating, status_of, uid_of
from dispatcher.kueue.workload import Workload
from tests.model.job_rules import end_of, fate_of, is_active, is_running
from tests.model.kinds import BATCH_JOB
from tests.model.server import (
    JOB,
    MANAGED_BY_KUEUE,
    WORKLOAD,
    in_use,
    is_foreign,
    is_in_use,
    let_go,
)
from tests.unit.controllers.workload.decision import objects as edit


class Controller:
    """Runs such a function whenever its server has changed, and the walk picks it."""

    def __init__(self, reconcile, server):
        self.name = f"{server.name} {reconcile.__name__}"
        self._reconcile = reconcile
        self._server = server
        self._idle_at = None

    def is_ready(self):
        return self._idle_at != self._server.revision

    def step(self):
        self._idle_at = self._server.revision
        return self._reconcile(self._server)


def controllers_of(server, kind):
    is_manager = server.name == "manager"
    if kind is not BATCH_JOB:  # nothing makes, adopts, stops or finishes its Workloads
        own = [check_adder, garbage_collector] if is_manager else []
        own += [operator] if kind.suspend or not is_manager else []
        return [Controller(each, server) for each in (*own, scheduler, workload_controller)]
    own = [workload_maker, check_adder] if is_manager else [mirror_adopter, job_controller]
    shared = [scheduler, workload_controller, job_reconciler, garbage_collector]
    return [Controller(each, server) for each in (*own, *shared)]


def scheduler(server):
    workload = _live_workload(server)
    if not workload or workload.has_quota or not workload.is_active:
        return None
    if server.name == "manager" and not workload.checks:
        return None
    reserved = edit.reserved(workload.json)
    server.update(WORKLOAD, reserved if workload.checks else edit.admitted(reserved))
    return "reserves quota"


def workload_controller(server):
    workload = _live_workload(server)
    if not (workload and workload.has_quota) or workload.eviction:
        return None
    states = {check.state for check in workload.checks}
    if "Rejected" in states and workload.is_active:
        server.update(WORKLOAD, edit.with_spec(workload.json, active=False))
        return "deactivates"
    if "Retry" in states or not workload.is_active:
        server.update(WORKLOAD, edit.evicted(workload.json))
        return "evicts"
    if states == {"Ready"} and not workload.is_admitted:
        server.update(WORKLOAD, edit.admitted(workload.json))
        return "admits"
    return None


def check_adder(server):
    workload = _live_workload(server)
    if not workload or workload.checks:
        return None
    checked = edit.with_check(workload.json, "Pending")
    server.update(WORKLOAD, edit.with_metadata(checked, managedFields=[MANAGED_BY_KUEUE]))
    return "adds the check"


def workload_maker(server):
    job = server.job
    if not job or server.workload or end_of(job) or is_active(job) or not job["spec"]["suspend"]:
        return None
    server.create(WORKLOAD, in_use(edit.new_workload(job) | {"status": {}}))
    return "creates the Workload"


def mirror_adopter(server):
    """Kueue goes by the name alone, so a copy adopts the mirror of any attempt."""
    mirror, copy = _ours(server.workload), _ours(server.job)
    if not (mirror and copy) or Workload(mirror).owner:
        return None
    server.update(WORKLOAD, edit.owned_by(mirror, copy))
    return "lets the copy adopt the mirror"


def job_reconciler(server):
    job, found = _ours(server.job), _ours(server.workload)
    workload = Workload(found) if found else None
    if not (job and workload and _owns(job, workload)):
        is_orphan = workload and workload.owner
        return (_let_go(server) if is_orphan else None) or (job and _stop(server))
    if workload.finish:
        return (workload.finish["reason"] == "OutOfSync" and _stop(server)) or _let_go(server)
    if is_terminating(found):
        return _stop(server) or _let_go(server)
    if end := end_of(job):
        server.update(WORKLOAD, edit.finished(found, "Succeeded" if end == "Complete" else end))
        return "finishes the Workload"
    return _follow_admission(server, workload)


def _follow_admission(server, workload):
    job = server.job
    if workload.eviction or not workload.is_admitted:
        return _stop(server) or _release_quota(server, workload)
    if job["spec"]["suspend"]:
        server.update(JOB, edit.unsuspended(job))
        return "unsuspends the job"
    return None


def _stop(server):
    job = server.job
    if end_of(job):
        return None
    if not job["spec"]["suspend"]:
        server.update(JOB, edit.suspended(job))
        return "suspends the job"
    if "startTime" in status_of(job):
        server.update(JOB, edit.with_status(job, startTime=None))
        return "clears startTime"
    return None


def _release_quota(server, workload):
    """Nothing else does, so an evicted mirror that has no copy keeps its quota for good."""
    if not (workload.eviction and workload.has_quota) or is_active(server.job):
        return None
    server.update(WORKLOAD, edit.without_quota(workload.json))
    return "releases the quota"


def _let_go(server):
    if not is_in_use(server.workload):
        return None
    server.update(WORKLOAD, let_go(server.workload))
    return "removes the finalizer"


def job_controller(server):
    job = _ours(server.job)
    if not job or end_of(job):
        return None
    if fate_of(job):
        server.update(JOB, edit.concluded(job))
        return "ends the job"
    if job["spec"]["suspend"] != is_active(job):
        return None
    server.update(
        JOB, edit.with_status(job, active=None) if is_active(job) else edit.with_pods(job)
    )
    return "stops the pods" if is_active(job) else "starts the pods"


def operator(server):
    """It runs every job that is not suspended, whatever has become of the Workload."""
    job = _ours(server.job)
    if not (job and is_running(job)):
        return None
    status = status_of(edit.with_status(edit.with_pods(job), cluster=server.name))
    if status == status_of(job):
        return None
    server.replace_status(job, status, "operator")
    return "starts the pods"


def garbage_collector(server):
    found = _ours(server.workload)
    if not found or is_terminating(found) or not Workload(found).owner:
        return None
    if server.job and _owns(server.job, Workload(found)):
        return None
    server.delete(WORKLOAD, found)
    return "deletes the orphaned Workload"


def _ours(obj):
    return obj if obj and not is_foreign(obj) else None


def _live_workload(server):
    found = _ours(server.workload)
    workload = Workload(found) if found and not is_terminating(found) else None
    return workload if workload and not workload.finish else None


def _owns(job, workload):
    return workload.owner is not None and workload.owner.uid == uid_of(job)
