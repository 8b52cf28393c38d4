"""The judge, who sees every request and every change on every server."""

from enum import Enum

from dispatcher.controllers.queueing import decision as queueing
from dispatcher.controllers.workload.decision import plan
from dispatcher.kube.meta import is_terminating, status_of, uid_of, version_of
from dispatcher.kueue.records import Claim
from dispatcher.kueue.workload import Workload
from tests.model.assumptions import Assumptions, could_know_of_manager, why_not_fenced
from tests.model.history import Basis, ClaimRecord, CopyRecord
from tests.model.job_rules import end_of, fate_of, is_running, why_invalid
from tests.model.kinds import BATCH_JOB
from tests.model.server import JOB, WORKLOAD, is_foreign
from tests.unit.controllers.workload.decision.objects import evictions_of


class Invariant(Enum):
    ONE_COPY = "one copy"
    NOT_ON_THE_MANAGER_TOO = "not on the manager too"
    ALL_IS_CHARGED = "all that runs is charged"
    THE_CLAIM_WINS = "the claim wins"
    FINISHED_IS_FINAL = "finished is final"
    ONLY_OURS = "only ours"
    INSIDE_THE_FENCE = "nothing is sent outside the fence"
    NOTHING_LEAKS_OR_STICKS = "nothing leaks, nothing sticks"
    VALID_JOB_STATUS = "the API server accepts the Job's status"


class Violation(AssertionError):
    def __init__(self, invariant, what):
        super().__init__(f"{invariant.value}: {what}")
        self.invariant = invariant


class Judge:
    def __init__(self, world):
        self._world = world
        self._history = world.history
        self.assumptions = Assumptions(world.history, job_waits=world.job_waits)

    def basis_of(self, process, observed):
        self.assumptions.note_outages(process, self._world.now)
        seen = observed.workload and observed.workload.json
        is_fresh = seen == self._world.manager.workload
        has_deleted = self._history.mirrors_deleted_by[process.name]
        running = frozenset(uid_of(each.job) for each in self._world.workers_that_run_it())
        truth = self._rightful_copy(), running, could_know_of_manager(self._world)
        return Basis(process.name, observed, has_deleted, is_fresh, *truth)

    def on_change(self, server, kind, old, new, request):
        """`request` is the dispatcher's, if it made the change."""
        if request and old and is_foreign(old):
            raise Violation(Invariant.ONLY_OURS, f"{request} touched a foreign object")
        if server.name == "manager":
            if request:
                self._on_manager_write(old, new, request)
            elif kind == WORKLOAD and not new:
                self._history.deleted_workloads.add(uid_of(old))
            elif kind == JOB and new and status_of(new).get("cluster") == "manager":
                self._history.manager_wrote_status = True
        elif not is_foreign(new or old):
            on_worker = self._on_copy if kind == JOB else self._on_mirror
            on_worker(server, old, new, request)

    def on_send(self, request):
        if request.verb == "create" and request.server.name in self._world.outside_fence:
            raise Violation(Invariant.INSIDE_THE_FENCE, f"{request} was sent")

    def objection_to(self, request):
        """The violation that the request would be, should it take effect."""
        rightful = request.basis.rightful
        if not (rightful and rightful is self._rightful_copy()):
            return None
        match request.action:
            case queueing.DeleteWorkload():
                return Violation(Invariant.THE_CLAIM_WINS, f"{request} stopped the rightful copy")
            case plan.Delete(cluster) if cluster == rightful.cluster:
                return Violation(Invariant.THE_CLAIM_WINS, f"{request} stopped the rightful copy")
            case plan.SetClaim(claim) if claim.cluster != rightful.cluster or not claim.stands:
                return Violation(Invariant.THE_CLAIM_WINS, f"{request} displaced the rightful copy")
            case plan.SetCheck(state) if state != "Ready" and not self.assumptions.excuse_for(
                rightful
            ):
                return Violation(Invariant.THE_CLAIM_WINS, f"{request} gave up the rightful copy")
        return None

    def _on_manager_write(self, old, new, request):
        action, observed = request.action, request.basis.observed
        match action:
            case plan.SetJobStatus() if self._history.manager_wrote_status:
                raise Violation(Invariant.ONLY_OURS, "it undid what the manager's operator wrote")
            case plan.SetJobStatus() if self._world.kind is BATCH_JOB:
                if reason := why_invalid(old, new):
                    raise Violation(Invariant.VALID_JOB_STATUS, reason)
            case queueing.DeleteWorkload() if not new:
                self._history.deleted_workloads.add(uid_of(old))
            case plan.SetClaim(claim) if claim.stands:
                self._history.claims.append(ClaimRecord(claim.cluster, request.basis))
            case plan.Commit(cluster):
                copy = self._history.copies[uid_of(observed.remotes[cluster].copies[0].json)]
                if copy.attempt != _attempt_of(old) and not copy.is_stocks:
                    raise Violation(Invariant.THE_CLAIM_WINS, "an earlier attempt's copy was kept")
            case plan.Finish() if self._awaits_result() and not self._history.result_was_taken:
                raise Violation(
                    Invariant.FINISHED_IS_FINAL, "Finished came before the job's status"
                )

    def _on_mirror(self, worker, old, new, request):
        if not old and not self._wants_a_mirror_on(worker):
            self._history.late_mirrors.add(uid_of(new))
        if owner := Workload(new or old).owner:
            self._history.copies[owner.uid].adopted = uid_of(new or old)
        if request and not new:
            self._history.mirrors_deleted_by[request.basis.process] |= {uid_of(old)}
            self._check_no_copy_needs(worker, old, request)

    def _check_no_copy_needs(self, worker, mirror, request):
        """Only a batch Job is stopped by the loss of its mirror."""
        if self._world.kind is BATCH_JOB or worker not in self._world.workers_that_run_it():
            return
        copy, job = self._history.copies[uid_of(worker.job)], self._world.manager.job
        if (not job or end_of(job)) and copy.uid not in request.basis.seen_on(worker.name):
            return  # nothing waits for such a copy, which goes once its watch shows it
        if copy.meant_for == uid_of(mirror) and copy.uid in request.basis.running:
            self._forbid(Invariant.ALL_IS_CHARGED, "a mirror was deleted before its copy", copy)

    def _wants_a_mirror_on(self, worker):
        found = self._world.manager.workload
        if not _is_thriving(found):
            return False
        claim = Claim.on(Workload(found))
        return worker.name in Workload(found).nominations and not (claim and claim.stands)

    def _on_copy(self, worker, old, new, request):
        if not old:
            self._history.copies[uid_of(new)] = self._new_copy(worker, new, request)
        copy = self._history.copies[uid_of(new or old)]
        if not new:
            self._on_copy_deleted(copy, request)
            return
        copy.fate = fate_of(new)
        if request and self._world.kind is not BATCH_JOB:
            _check_size(new, request)
        if is_running(new) and not (old and is_running(old)):
            self._on_start(copy, request)

    def _new_copy(self, worker, copy, request):
        if not request:
            attempt = _attempt_of(self._world.manager.workload)
            return CopyRecord(worker.name, uid_of(copy), 0, attempt, uid_of(worker.workload))
        observed = request.basis.observed
        workload, mirror = observed.workload.json, observed.remotes[worker.name].mirror
        so_far = sum(
            _version(each.workload.json) <= _version(workload) for each in self._history.claims
        )
        attempt, in_time = _attempt_of(workload), request.basis.is_fresh
        record = CopyRecord(worker.name, uid_of(copy), so_far, attempt, mirror.uid, in_time)
        record.missed_the_fence = why_not_fenced(self._world, request)
        return record

    def _on_copy_deleted(self, copy, request):
        if not (copy.fate and self._awaits_result()):
            return
        if request:
            self._forbid(Invariant.FINISHED_IS_FINAL, "a result was deleted unsaved", copy)
        else:
            copy.result_was_taken = True

    def _on_start(self, copy, request):
        copy.has_started = True
        if request and request.basis.could_know_of_manager:
            what = f"it started on {copy.cluster} while it ran on the manager"
            raise Violation(Invariant.NOT_ON_THE_MANAGER_TOO, what)
        for other in self._history.copies.values():
            found = self._world.workers[other.cluster].job
            if (other.adopted or other.has_started) and other.cluster != copy.cluster:
                self._world.reach("a job starts on a second worker")
            if other.fate:
                what = f"it started on {copy.cluster} after it had finished on {other.cluster}"
                self._forbid(Invariant.FINISHED_IS_FINAL, what, copy, other)
            elif other is not copy and found and uid_of(found) == other.uid and is_running(found):
                what = f"it started on {copy.cluster} while it ran on {other.cluster}"
                self._forbid(Invariant.ONE_COPY, what, copy, other)

    def _forbid(self, invariant, what, *copies):
        excuse = next(filter(None, map(self.assumptions.excuse_for, copies)), None)
        if not excuse:
            raise Violation(invariant, what)
        self._world.reach(f"a copy is excused, as {excuse}")

    def _awaits_result(self):
        job = self._world.manager.job
        return job is not None and not (fate_of(job) or self._world.runs_on_manager)

    def _rightful_copy(self):
        """The copy that is committed and running, and that nobody wants stopped."""
        found, job = self._world.manager.workload, self._world.manager.job
        if not (job and not end_of(job) and _is_thriving(found)) or self._world.runs_on_manager:
            return None
        workload = Workload(found)
        worker = self._world.workers.get(workload.cluster_name)
        if not (worker and workload.checks[0].state == "Ready" and _is_thriving(worker.workload)):
            return None
        owner, claim = Workload(worker.workload).owner, Claim.on(workload)
        if worker not in self._world.workers_that_run_it():
            return None
        copy = self._history.copies[uid_of(worker.job)]
        if self._world.kind is BATCH_JOB and not (owner and owner.uid == copy.uid):
            return None
        is_as_meant = copy.attempt == _attempt_of(found) and copy.meant_for == uid_of(
            worker.workload
        )
        return copy if is_as_meant and (not claim or claim.stands) else None


def _check_size(copy, request):
    observed = request.basis.observed
    for workload in (observed.workload, observed.remotes[request.server.name].mirror):
        if copy["spec"]["size"] > workload.pods_wanted:
            raise Violation(Invariant.ALL_IS_CHARGED, f"{request} made it larger than its quota")


def _is_thriving(found):
    if not found or is_terminating(found):
        return False
    workload = Workload(found)
    return workload.has_quota and workload.is_active and not (workload.eviction or workload.finish)


def _attempt_of(workload):
    return uid_of(workload), evictions_of(workload)


def _version(obj):
    return int(version_of(obj))
