"""Recognises interesting situations, so that a test can insist that the walks get there."""

from dispatcher.kueue.claim import Claim
from dispatcher.kueue.mirroring import Stamp
from tests.model.process import WORKER_LOST_TIMEOUT


def states_in(basis):
    situation, workload = basis.situation, basis.situation.workload
    if not workload:
        return
    if not basis.is_fresh:
        yield "a decision rests on an old Workload"
    claim = Claim.on(workload)
    for remote in situation.remotes.values():
        stamp = remote.copies and Stamp.on(remote.copies[0].json)
        if stamp and stamp.workload_uid != workload.uid:
            yield "a new Workload meets its predecessor's copy"
        if not (claim and claim.stands):
            continue
        if (
            remote.cluster != claim.cluster
            and remote.copies
            and remote.is_reachable
            and basis.rightful
        ):
            yield "a worker returns with a copy that has been replaced"
        if remote.cluster == claim.cluster and _outlasts_timeout(situation, remote):
            yield "a claim outlasts the timeout"


def _outlasts_timeout(situation, remote):
    if remote.is_reachable or situation.is_lost(remote):
        return False
    return situation.now >= remote.unreachable_since + WORKER_LOST_TIMEOUT
