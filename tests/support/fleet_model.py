"""Workloads in each stage of their life, and a model that is filled with them by hand."""

from itertools import count

from dispatcher.fleet.reader import WatchedWorker
from dispatcher.kube.errors import Forbidden
from dispatcher.kube.informer import Informer
from dispatcher.kube.meta import unix_time
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api, heartbeat, names
from dispatcher.kueue.placement_record import (
    ClusterScore,
    NomineeState,
    NomineeStatus,
    PlacementRecord,
    QueueEntry,
    Refusal,
    RefusalCode,
    Reservation,
)
from dispatcher.kueue.pods_record import PodCounts, PodsRecord
from dispatcher.kueue.records import Claim, Wait, WaitReason, placement_condition, pods_condition
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.kueue_standin import status
from dispatcher.tools.status.heartbeats import Heartbeats
from dispatcher.tools.status.model import QUEUE_KINDS, FleetModel
from tests.unit.placement import objects

CREATED = "2020-01-01T00:00:00Z"
RECORD = PlacementRecord(
    nominees=(NomineeStatus("east", NomineeState.HAS_ROOM, "has room"),),
    scores=(
        ClusterScore("east", {"LeastAllocated": 50, "cost": 900}),
        ClusterScore("west", {"LeastAllocated": 0, "cost": 300}, "no room for cpu"),
    ),
    refusals=(Refusal(RefusalCode.UNREACHABLE, "", "unreachable", ("c",), 1),),
)
FORBIDDEN = Forbidden(403, "forbidden")

_versions = count(1)


def queued(name="train", *, kind="Job", owner=None, cpu=2, **metadata):
    reference = {"apiVersion": "batch/v1", "kind": kind, "name": owner or name, "uid": "owner"}
    return objects.workload(
        name, cpu=cpu, creationTimestamp=CREATED, ownerReferences=[reference], **metadata
    )


def checked(workload, message="", state="Pending", **others):
    """With quota on the manager. `others` are the states of more checks."""
    checks = [
        {"name": "dispatch", "state": state, "message": message},
        *({"name": name, "state": each, "message": ""} for name, each in others.items()),
    ]
    workload = status.with_fields(workload, admissionChecks=checks)
    return status.reserved(workload, {"clusterQueue": "main"})


def with_record(workload, condition):
    holds = condition["status"] == "True"
    return status.with_condition(
        workload, condition["type"], holds, condition["reason"], condition["message"]
    )


def waiting(workload, reason, message, state="Pending", record=None):
    """With the dispatcher's message in its check, and the record of what that means."""
    workload = checked(workload, message, state)
    return with_record(workload, Wait(reason, "dispatch", record).as_condition(Workload(workload)))


def in_placement(workload, record):
    workload = waiting(workload, WaitReason.PLACING, record.message, record=record)
    nominations = [each.cluster for each in record.nominees]
    return status.with_fields(workload, nominatedClusterNames=nominations)


def nominated(workload, *nominees):
    return in_placement(workload, PlacementRecord(tuple(NomineeStatus(*n) for n in nominees)))


def in_queue(workload, *order, clusters=("east",), total=None, reservation=None, refusals=()):
    """It waits on the manager for cpu, with no nominee."""
    entry = QueueEntry(order, 0, clusters, total or len(clusters), ("cpu",), reservation)
    return in_placement(workload, PlacementRecord(queued=entry, refusals=refusals))


def reservation(worker="east", cpu=8, *, start_after=None, **fields):
    """`start_after` is in seconds from `CREATED`."""
    start_by = start_after and int(unix_time(CREATED)) + start_after
    return Reservation(worker, "main", {"cpu": 1000 * cpu}, start_by=start_by, **fields)


def claimed(workload, worker="east", *, stands=True):
    claim = Claim(worker, Workload(workload).attempt, "multikueue", stands)
    return with_record(workload, claim.as_condition(Workload(workload)))


def admitted(workload, worker="east"):
    """A moment ago, so that nothing is known of its Pods."""
    placed = with_record(claimed(workload, worker), placement_condition(Workload(workload), RECORD))
    ready = checked(placed, f'The workload was admitted on "{worker}"', "Ready")
    return status.with_fields(ready, clusterName=worker)


def running(workload, worker="east"):
    return status.with_condition(admitted(workload, worker), "PodsReady", True, "Started", "Ready")


def long_ago(workload):
    conditions = [
        each | {"lastTransitionTime": CREATED} for each in workload["status"]["conditions"]
    ]
    return status.with_fields(workload, conditions=conditions)


def with_pods(workload, *troubles, is_visible=True, **counts):
    record = PodsRecord(Workload(workload).cluster_name, PodCounts(**counts), troubles, is_visible)
    return with_record(workload, pods_condition(Workload(workload), record))


def cluster(name, active=True, message="Connected", **metadata):
    bare = {"metadata": {"name": name, "uid": name, **metadata}}
    return status.with_condition(bare, "Active", active, "Active", message)


def admission_check(name="dispatch", controller=api.MULTIKUEUE, mode="Mirror", renewed=CREATED):
    """With a heartbeat that lasts 45 s, unless `renewed` is None."""
    check = {"metadata": {"name": name}, "spec": {"controllerName": controller}}
    if renewed:
        entry = {"manager": heartbeat.FIELD_MANAGER, "operation": "Apply", "time": renewed}
        check["metadata"]["managedFields"] = [entry]
        check["status"] = heartbeat.renewal(check, 45, mode)["status"]
    return check


def heartbeats(*checks, after=0):
    """As they are read that many seconds after `CREATED`."""
    return Heartbeats(checks or [admission_check()], unix_time(CREATED) + after)


def event(workload, reason, note, time="2020-01-01T00:00:05.123456Z", **fields):
    name = f"event{next(_versions)}"
    return {
        "metadata": {"namespace": "team", "name": name, "uid": name},
        "regarding": {"uid": workload["metadata"]["uid"]},
        "eventTime": time,
        "reason": reason,
        "note": note,
        **fields,
    }


def put(informer, *objs, deleted=False):
    """As its watch would."""
    informer.healthy = True
    for obj in objs:
        metadata = {"uid": str(ObjectKey.of(obj)), **obj["metadata"]}
        metadata["resourceVersion"] = str(next(_versions))
        informer.cache.observe(informer.scope.trim({**obj, "metadata": metadata}), deleted=deleted)


def watch_worker(model, worker, problem=""):
    """Its informers, of LocalQueues and of ClusterQueues."""
    informers = {kind: Informer(kind) for kind in QUEUE_KINDS}
    model.worker_queues[worker] = WatchedWorker(informers, problem, lifetime=None)
    return informers.values()


def give_queues(model, worker, *, cpu, used):
    local_queues, cluster_queues = watch_worker(model, worker)
    put(local_queues, objects.local_queue())
    put(cluster_queues, objects.cluster_queue(cpu, used))


def small_fleet():
    """Job `train` runs on east, `tune` is refused by west, and `done` has succeeded."""
    model = FleetModel("team")
    model.heartbeats = heartbeats()
    cordon = {names.TAINTS: f"{names.CORDONED}:NoSchedule,gpu=a100:NoSchedule"}
    put(model.clusters, cluster("east", labels={"tier": "spot"}))
    put(model.clusters, cluster("west", annotations=cordon))
    give_queues(model, "east", cpu=8, used=2)
    give_queues(model, "west", cpu=4, used=4)
    put(
        model.workloads,
        running(queued("train")),
        nominated(queued("tune"), ("west", NomineeState.REFUSED, "insufficient unused quota")),
        status.finished(running(queued("done")), "Succeeded", "Reached expected number"),
    )
    return model


def fleet_with_a_queue():
    """East is reserved for `big`, of another namespace. Then come `second` and `third`."""
    model = small_fleet()
    big, second = queued("big", namespace="other", priority=9), queued("second", priority=5)
    put(model.other_workloads, in_queue(big, 1, reservation=reservation()))
    put(
        model.workloads,
        in_queue(queued("third"), 3),
        in_queue(
            second,
            2,
            clusters=("east", "west"),
            reservation=reservation("west", 4, start_after=3600),
        ),
    )
    return model


def large_fleet(jobs):
    """One job in five runs. The others are in the queue, the last one first."""
    model = FleetModel()
    model.heartbeats = heartbeats()
    put(model.clusters, cluster("east"), cluster("west"))
    for number in range(jobs):
        job = queued(f"job-{number:04}")
        put(model.workloads, in_queue(job, -number) if number % 5 else running(job))
    return model
