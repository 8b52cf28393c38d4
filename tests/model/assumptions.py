"""All that the model assumes.

The walk does not steer clear of these. It excuses the one copy concerned, and checks all else:

1. A worker runs nothing that was claimed until an operator declared it dead, or until it had been
   cut off from some dispatcher for `workerLostTimeout` while another candidate was in sight. The
   second is not assumed of a job with `on-worker-lost: Wait`.
2. Nobody else deletes a finished copy before its result has reached the manager.
3. A copy has no claim on record if stock made it or its Workload was deleted. The caches of whoever
   makes the next claim then show that copy or its mirror. They do not if the worker has been out
   of sight since a restart, or if a watch lags by the whole life of the copy.
4. A copy whose creation lands late can start under a later mirror on that worker. That mirror did
   not land late as well, and the caches of whoever makes a claim elsewhere show the copy, or the
   mirror as adopted. For the very next claim of the same Workload, it is enough that the worker
   can be reached, or that the caches show the mirror at all. No other copy lands late beside it.
5. The Workload of a job that stock started is not deleted. Stock's objects name neither their job
   nor their manager, so their result may then be lost, and after a restart they are left alone.
6. For a kind without `suspend`, a request to create a copy lands within `LATE_CREATE_SECONDS` of
   being sent. If it was sent while two leaders ran, it lands before its claim or mirror is gone.
   One that does not excuses the other copies on its worker too, as it may be taken for them.

A job whose hold is taken off runs on the manager at once, and its result is the one from there. No
copy is then started by a later decision, and one that runs is stopped. For a job that only the
absence of an operator holds, that counts from the operator's first write. One that was there
before the job writes within `WATCHING_SECONDS`.

And the world is built so that:

7. Kueue, the job's controller and the garbage collector may be slow, but act on current objects.
   The exception is the manager's preemption, which applies a status up to five versions old.
8. Stock has stopped, and its requests have landed, before the first dispatcher starts.
9. When a worker returns, the dispatcher tries the others afresh before it decides anything.
10. Faults end, and one worker is willing to run the job.
"""

from dispatcher.controllers.workload.late_creates import LATE_CREATE_SECONDS
from dispatcher.controllers.workload.operators import WATCHING_SECONDS
from dispatcher.kube.meta import uid_of
from dispatcher.kueue.records import Claim
from dispatcher.kueue.workload import Workload
from tests.model.kinds import WITHOUT_SUSPEND
from tests.model.process import WORKER_LOST_TIMEOUT


class Assumptions:
    def __init__(self, history, *, job_waits):
        self._history = history
        self._job_waits = job_waits
        self._written_off = {}
        """For a worker, how many claims had been made when it was last taken for lost."""

    def note_outages(self, process, now):
        has_alternative = any(not process.views[each].outage for each in process.world.candidates)
        for cluster, view in process.views.items():
            if not (outage := view.outage):
                continue
            is_overdue = now >= outage.silent_since + WORKER_LOST_TIMEOUT
            if outage.is_dead or (is_overdue and has_alternative and not self._job_waits):
                self._written_off[cluster] = len(self._history.claims)

    def excuse_for(self, copy):
        """Which assumption has failed for this copy, if any."""
        if copy.claims_so_far <= self._written_off.get(copy.cluster, -1):
            return "its worker was lost"
        if copy.result_was_taken:
            return "its result was deleted"
        for other in self._history.copies.values():  # one may be taken for the other
            if other.missed_the_fence and other.cluster == copy.cluster:
                return other.missed_the_fence
        if copy.is_stocks and copy.attempt[0] in self._history.deleted_workloads:
            return "nothing led from it to the job"
        if copy.is_late and copy.adopted in self._history.late_mirrors:
            return "both it and its mirror landed late"
        if copy.is_late and any(c.is_late and c is not copy for c in self._history.copies.values()):
            return "another copy landed late too"
        return self._why_unseen(copy)

    def _why_unseen(self, copy):
        for nth, claim in enumerate(self._history.claims[copy.claims_so_far :]):
            if claim.cluster == copy.cluster or copy.uid in claim.basis.seen_on(copy.cluster):
                continue
            if copy.is_late and _was_late_and_unseen(copy, claim, is_next=nth == 0):
                return "it landed late and was not seen"
            if not copy.is_late and _was_unclaimed_and_unseen(copy, claim):
                return "it had no claim and was not seen"
        return None


def why_not_fenced(world, request):
    """For a create that lands now."""
    if world.kind is not WITHOUT_SUSPEND:
        return None
    if world.now >= request.sent_at + LATE_CREATE_SECONDS:
        return "its create was later than the limit"
    if request.has_rival and is_overtaken(world, request):
        return "another leader overtook its create"
    return None


def is_overtaken(world, request):
    """Whether the claim or the mirror that a create was sent for is gone."""
    worker, observed, found = request.server, request.basis.observed, world.manager.workload
    if not (found and worker.workload and uid_of(found) == observed.workload.uid):
        return True
    claim = Claim.on(Workload(found))
    has_mirror = uid_of(worker.workload) == observed.remotes[worker.name].mirror.uid
    return not (has_mirror and claim.stands and claim.cluster == worker.name)


def could_know_of_manager(world):
    if world.kind is not WITHOUT_SUSPEND:
        return world.runs_on_manager
    is_early = world.now < WATCHING_SECONDS
    return world.runs_on_manager and (world.history.manager_wrote_status or is_early)


def _was_unclaimed_and_unseen(copy, claim):
    if not copy.is_stocks and copy.attempt[0] == claim.workload.uid:
        return False
    return copy.meant_for not in (*claim.basis.seen_on(copy.cluster), *claim.basis.has_deleted)


def _was_late_and_unseen(copy, claim, *, is_next):
    remote = claim.basis.observed.remotes.get(copy.cluster)
    mirror = (
        remote.mirror if remote and remote.mirror and remote.mirror.uid == copy.adopted else None
    )
    if is_next and copy.attempt[0] == claim.workload.uid:
        return not (remote and (remote.is_reachable or mirror))
    return not (mirror and mirror.owner)
