"""Pods as a worker's scheduler and kubelet leave them, and a fleet whose caches tests fill."""

from datetime import UTC, datetime
from itertools import count

from dispatcher.fleet.access import WorkerAccess
from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.worker import Worker
from dispatcher.kube.meta import merged
from dispatcher.kube.resources import JOBS, PODS, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.mirroring import Stamp
from dispatcher.settings.configuration import Configuration, RemotePodSettings
from dispatcher_adapters import BatchJob

EPOCH = 1_800_000_000
LOG_TEXT = "password=hunter2"


def at(seconds):
    return datetime.fromtimestamp(EPOCH + int(seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def obj(kind, name, *, uid=None, owner=None, created=0, **metadata):
    metadata |= {"namespace": "team", "name": name, "uid": uid or f"{kind.kind}-{name}"}
    metadata["creationTimestamp"] = at(created)
    if owner:
        metadata["ownerReferences"] = [reference_to(owner) | {"controller": True}]
    return {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata}


def reference_to(owner):
    named = {field: owner["metadata"][field] for field in ("name", "uid")}
    return {"apiVersion": owner["apiVersion"], "kind": owner["kind"], **named}


def stamped(kind, name, workload="w", *, manager="this", **more):
    """A copy or a mirror."""
    annotations = Stamp("a", "job", workload, "0").annotations | {names.MANAGER_UID: manager}
    labels = {api.ORIGIN: "multikueue", api.PREBUILT_WORKLOAD: workload}
    return obj(kind, name, labels=labels, annotations=annotations, **more)


COPY = stamped(JOBS, "train")


def pod(name="p", status=None, *, owner=COPY, workload="w", restart="Never", **more):
    annotations = {api.WORKLOAD: workload} if workload else {}
    container = {"name": "main", "image": "i", "env": [{"name": "A", "value": LOG_TEXT}]}
    spec = {"restartPolicy": restart, "containers": [container]}
    made = obj(PODS, name, owner=owner, **{"annotations": annotations} | more)
    return made | {"spec": spec, "status": status or running()}


def deleted(made, seconds, grace=30):
    """The grace is 0 for a Pod that had ended, and once the kubelet has deleted it again."""
    deletion = {"deletionTimestamp": at(seconds + grace), "deletionGracePeriodSeconds": grace}
    return merged(made, {"metadata": deletion})


def exited(code, reason="Error", seconds=0):
    ended = {"exitCode": code, "reason": reason, "finishedAt": at(seconds), "message": LOG_TEXT}
    return {"terminated": ended}


def in_phase(phase, state, last=None):
    container = {"name": "main", "state": state, "lastState": last or {}}
    return {"phase": phase, "containerStatuses": [container]}


def running(last=None, since=0):
    ready = [{"type": "Ready", "status": "True"}]
    return in_phase("Running", {"running": {"startedAt": at(since)}}, last) | {"conditions": ready}


def waiting(reason, message=""):
    return in_phase("Pending", {"waiting": {"reason": reason, "message": message}})


def crashing(code=1, reason="Error", seconds=0):
    backing_off = {"waiting": {"reason": "CrashLoopBackOff", "message": f"back-off {seconds}s"}}
    return in_phase("Running", backing_off, exited(code, reason, seconds))


def failed(code=1, reason="Error", seconds=0):
    return in_phase("Failed", exited(code, reason, seconds))


def unscheduled(reason="Unschedulable", message="0/3 nodes are available"):
    condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
    return {"phase": "Pending", "conditions": [condition]}


class Caches:
    """A manager and its one worker, "a", which is connected through `client`."""

    def __init__(self, client=None, kinds=(JOBS, PODS), *, remote_pods=False):
        configuration = Configuration().model_copy(
            update={"remote_pods": RemotePodSettings(enabled=remote_pods)}
        )
        self._versions = count(1)
        self.manager = manager = ManagerCluster(client, configuration, [BatchJob()])
        system = {"metadata": {"name": "kube-system", "uid": "this"}}
        self.put(manager.namespaces, system)
        access = WorkerAccess(configuration, manager.secrets.cache, manager.profiles.cache)
        self.fleet = Fleet(manager, access, job_kinds=kinds, capacity_kinds=())
        self.worker = worker = Worker("a", "multikueue", dict.fromkeys(kinds), (), {})
        self.fleet.workers["a"] = worker
        self.pods = self.fleet.pods
        self.pods.follow(worker)
        [self.pod_watch] = worker.optional_informers
        worker._client = client
        for informer in (*worker.informers, self.pod_watch):
            self.set_health(informer, None)

    @staticmethod
    def set_health(informer, error):
        informer._set_health(error)

    def put(self, informer, made, *, deleted=False):
        versioned = merged(made, {"metadata": {"resourceVersion": str(next(self._versions))}})
        informer.cache.observe(informer.scope.trim(versioned), deleted=deleted)
        return versioned

    def put_copy(self, copy, **options):
        [informer] = (v for k, v in self.worker.copies.items() if k.kind == copy["kind"])
        self.put(informer, copy, **options)

    def put_pods(self, *pods, **options):
        for each in pods:
            self.put(self.pod_watch, each, **options)

    def names_of(self, workload="w"):
        pods = self.pods.of_workload("a", ObjectKey("team", workload))
        return sorted(each.key.name for each in pods)
