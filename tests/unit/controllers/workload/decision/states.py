"""Observed states at each stage of a job's life, to be varied with `dataclasses.replace`."""

from dispatcher.controllers.workload.decision.plan import Create, Delete, Patch
from dispatcher.controllers.workload.decision.state import (
    Copy,
    ManagerJob,
    ObservedState,
    Policy,
    Remote,
)
from dispatcher.fleet.outage import Outage
from dispatcher.kube.resources import JOBS
from dispatcher.kueue import api
from dispatcher.kueue.mirroring import copy_of, mirror_of
from dispatcher.kueue.placement_record import (
    NomineeState,
    NomineeStatus,
    PlacementRecord,
    QueueEntry,
    Reservation,
)
from dispatcher.kueue.records import Claim, Wait, WaitReason
from dispatcher.kueue.workload import Workload
from dispatcher.placement import Proposal
from dispatcher_adapters import BatchJob
from tests.unit.controllers.workload.decision import objects as o

NOW = 10_000.0
TIMEOUT = 900
POLICY = Policy(o.ORIGIN, {api.MULTIKUEUE}, TIMEOUT)

NEW_JOB = o.with_metadata(o.new_job(), uid="job")
RUNNING_JOB = o.with_pods(o.unsuspended(NEW_JOB))
RESERVED = o.reserved(o.with_metadata(o.new_workload(NEW_JOB), uid="workload"))
NOMINATED = o.nominated(RESERVED, "a")
CLAIM = Claim("a", 0, o.ORIGIN)
CLAIMED = o.with_claim(NOMINATED, CLAIM)
COMMITTED = o.admitted(o.committed(CLAIMED, "a"))


def proposing(*clusters, why="has room", **more):
    """`why` is what the record says of each nominee, or else why there is none."""
    nominees = tuple(NomineeStatus(each, NomineeState.HAS_ROOM, why) for each in clusters)
    record = PlacementRecord(nominees) if clusters else PlacementRecord(failure=why)
    return Proposal(o.WORKLOAD, 0, clusters, record, **more)


def queueing(*nominees, reserved_on=None, order=(0, 1)):
    """For a job that no worker has room for."""
    reservation = reserved_on and Reservation(reserved_on, "main", {"cpu": 4000})
    entry = QueueEntry(order, 0, ("a", "b"), 2, ("cpu",), reservation)
    statuses = tuple(NomineeStatus(each, NomineeState.NO_ROOM, "no room") for each in nominees)
    return Proposal(o.WORKLOAD, 0, nominees, PlacementRecord(statuses, queued=entry))


def wait_with(proposal):
    return Wait(WaitReason.PLACING, o.CHECK, proposal.record)


def waiting_with(workload, proposal):
    """As it is once the proposal's message and record have been written."""
    return o.with_wait(o.with_check(workload, "Pending", proposal.message), wait_with(proposal))


def mirror_on(cluster, workload=RESERVED):
    """As it is before the worker has looked at it."""
    mirror = mirror_of(Workload(workload), cluster, o.ORIGIN)
    return o.with_metadata(mirror, uid=f"mirror on {cluster}")


def admitted_on(cluster, workload=RESERVED):
    return o.admitted(o.reserved(mirror_on(cluster, workload)))


def copy_on(cluster, workload=RESERVED):
    copy = copy_of(BatchJob().copy_of(NEW_JOB), "job", Workload(workload), cluster, o.ORIGIN)
    return o.with_metadata(copy, uid=f"copy on {cluster}", creationTimestamp=o.LONG_AGO)


RUNNING_COPY = o.with_pods(o.unsuspended(copy_on("a")))
FINISHED_COPY = o.concluded(o.with_verdict(RUNNING_COPY))
ADOPTED = o.owned_by(admitted_on("a"), RUNNING_COPY)


def on(cluster, mirror=None, copy=None, *, silent_for=None, outage=None):
    if silent_for is not None:
        since = NOW - silent_for
        outage = Outage("ClientConnectionFailed", "no answer", since=since, silent_since=since)
    return Remote(cluster, mirror and Workload(mirror), (Copy(JOBS, copy),) if copy else (), outage)


def returned(copy):
    """Worker "b", which was lost, with a copy that has the status of this one."""
    return on("b", admitted_on("b"), {**copy_on("b"), "status": copy["status"]})


def seen(workload, *remotes, job=NEW_JOB, adapter=None, **more):
    """Workers "a" and "b" are candidates, and empty unless `remotes` says otherwise."""
    view = workload and Workload(workload)
    fields = {
        "key": o.WORKLOAD,
        "now": NOW,
        "policy": POLICY,
        "workload": view,
        "check": next((c for c in view.checks if c.name == o.CHECK), None) if view else None,
        "job": job and ManagerJob(adapter or BatchJob(), (job,)),
        "remotes": {each.cluster: each for each in (on("a"), on("b"), *remotes)},
        "candidates": ("a", "b"),
        "has_alternative": True,
    }
    return ObservedState(**fields | more)


def running(workload=COMMITTED, mirror=ADOPTED, copy=RUNNING_COPY, *others, **more):
    return seen(workload, on("a", mirror, copy), *others, **{"job": RUNNING_JOB} | more)


def names(steps):
    """Such as "Delete Job on a"."""
    return [
        f"{type(each).__name__} {each.resource.kind} on {each.cluster}"
        if isinstance(each, Create | Delete | Patch)
        else type(each).__name__
        for each in steps
    ]


def worker_actions(plan):
    return {cluster: names(steps) for cluster, steps in plan.worker_actions.items()}
