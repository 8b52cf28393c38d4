"""Recognises interesting situations, so that a test can insist that the walks get there."""

import math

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
        if remote.cluster == claim.cluster and remote.outage:
            yield from _states_in_outage(situation, remote)


def _states_in_outage(situation, remote):
    if remote.outage.is_dead:
        yield "a claimed worker is declared dead"
    if situation.is_lost(remote) or situation.now < remote.outage.since + WORKER_LOST_TIMEOUT:
        return
    yield "a claim outlasts the timeout"
    if not situation.has_alternative:
        yield "a job stays, as it has nowhere else to go"
    if remote.outage.silent_since == math.inf:
        yield "a job stays on a worker that may be alive"
