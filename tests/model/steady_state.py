"""What must be so once nothing moves any more."""

from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.workload import Workload
from tests.model.invariants import Invariant, Violation
from tests.model.job_rules import end_of, is_active
from tests.model.server import Fault, is_foreign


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
        if end_of(job) not in {copy.fate for copy in world.history.copies.values()}:
            raise Violation(Invariant.FINISHED_IS_FINAL, "no copy ended as the job did")
    elif workload and world.history.result_was_taken:
        if is_active(job):
            raise _stuck("a finished job shows active pods")
    else:
        raise _stuck("the job never ends")


def _stuck(what):
    return Violation(Invariant.NOTHING_LEAKS_OR_STICKS, what)
