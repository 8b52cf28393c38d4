"""What must be so once nothing moves any more."""

from dispatcher.kueue.workload import Workload
from tests.model.invariants import Invariant, Violation
from tests.model.job_rules import end_of, is_active
from tests.model.server import is_foreign


def check_despite_outage(world):
    """One worker is still cut off, and has been for longer than any timeout."""
    found = world.manager.workload
    if found and not (workload := Workload(found)).finish and workload.eviction:
        raise _stuck("an evicted Workload keeps its quota")
    if not world.job_waits:
        _check_job_is_over(world)


def check_all_is_done(world):
    _check_job_is_over(world)
    for worker in world.workers.values():
        for kind, obj in worker.objects.items():
            if obj and not is_foreign(obj):
                raise _stuck(f"a {kind} is left on {worker.name}")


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
    elif not workload and world.judge.assumptions.job_is_out_of_reach():
        world.reach("a job is pardoned, as nothing leads to it")
    else:
        raise _stuck("the job never ends")


def _stuck(what):
    return Violation(Invariant.NOTHING_LEAKS_OR_STICKS, what)
