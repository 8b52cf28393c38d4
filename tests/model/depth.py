"""Recognises interesting states, so that a test can insist that the walks get there."""

import math

from dispatcher.controllers.workload.decision.starting import is_as_charged
from dispatcher.kueue.mirroring import Stamp
from dispatcher.kueue.records import Claim
from tests.model.process import WORKER_LOST_TIMEOUT


def states_in(basis):
    observed, workload = basis.observed, basis.observed.workload
    if not workload:
        return
    if not basis.is_fresh:
        yield "a decision rests on an old Workload"
    claim = Claim.on(workload)
    if workload.pod_sets_digest and observed.job and not is_as_charged(observed.job, workload):
        yield "a job is not the size of its Workload"
    for remote in observed.remotes.values():
        if remote.late_create_until is not None:
            yield "a job waits for a late create"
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
            yield from _states_in_outage(observed, remote)


def _states_in_outage(observed, remote):
    if remote.outage.is_dead:
        yield "a claimed worker is declared dead"
    if observed.is_lost(remote) or observed.now < remote.outage.since + WORKER_LOST_TIMEOUT:
        return
    yield "a claim outlasts the timeout"
    if not observed.has_alternative:
        yield "a job stays, as it has nowhere else to go"
    if remote.outage.silent_since == math.inf:
        yield "a job stays on a worker that may be alive"
