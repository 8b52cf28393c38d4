"""What must be so once nothing moves any more."""

from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.workload import Workload
from tests.model.invariants import Invariant, Violation
from tests.model.job_rules import end_of, is_active
from tests.model.kinds import BATCH_JOB
from tests.model.server import Fault, is_foreign


def objection_to_running(world):
    """The violation that it would be if a copy on a reachable worker kept running like this."""
    for worker in () if world.kind is BATCH_JOB else world.workers_that_run_it():
        if worker.fault:
            continue
        if world.runs_on_manager:
            return Violation(Invariant.NOT_ON_THE_MANAGER_TOO, f"it runs on {worker.name} too")
        for server in (worker, world.manager):
            if _pods_admitted_on(server) < worker.job["spec"]["size"]:
                what = f"it runs on {worker.name} without quota on {server.name}"
                return Violation(Invariant.ALL_IS_CHARGED, what)
    return None


def _pods_admitted_on(server):
    workload = Workload(server.workload) if server.workload else None
    is_admitted = workload and workload.is_admitted and not (workload.eviction or workload.finish)
    return workload.pods_wanted if is_admitted else 0


def check_despite_outage(world):
    """One worker is still out of sight, and has been for longer than any timeout."""
    found = world.manager.workload
    if found and not (workload := Workload(found)).finish and workload.eviction:
        raise _stuck("an evicted Workload keeps its quota")
    may_answer = {Fault.UNAUTHORIZED, Fault.SWAPPED} & {w.fault for w in world.workers.values()}
    if not (world.job_waits or may_answer):
        _check_job_is_over(world)


def check_all_is_done(world):
    _check_job_is_over(world)
    for worker in world.workers.values():
        for kind, obj in worker.objects.items():
            if not obj or is_foreign(obj):
                continue
            if Stamp.on(obj) or not world.history.deleted_workloads:
                raise _stuck(f"a {kind} is left on {worker.name}")
            world.reach("an object of stock's is excused, as nothing shows that it is ours")


def _check_job_is_over(world):
    job, workload = world.manager.job, world.manager.workload
    if not job:
        return
    if workload and not Workload(workload).finish:
        raise _stuck("the Workload never finishes")
    if end_of(job):
        fates = {copy.fate for copy in world.history.copies.values()}
        if end_of(job) not in fates and not world.history.manager_wrote_status:
            raise Violation(Invariant.FINISHED_IS_FINAL, "no copy ended as the job did")
    elif workload and world.history.result_was_taken:
        if is_active(job):
            raise _stuck("a finished job shows active pods")
    else:
        raise _stuck("the job never ends")


def _stuck(what):
    return Violation(Invariant.NOTHING_LEAKS_OR_STICKS, what)
