"""An API server that holds at most one Workload and one Job, with versions and finalizers."""

from enum import Enum

from dispatcher.kube.errors import AlreadyExists, Conflict, NotFound
from dispatcher.kube.meta import is_terminating, status_of, uid_of, version_of, with_entry
from dispatcher.kube.resources import JOBS
from dispatcher.kueue.api import IN_USE_FINALIZER, WORKLOADS
from dispatcher.kueue.names import CLAIMED, PLACEMENT, WAITING
from dispatcher.kueue.status import KUEUE_FIELD_MANAGER, OWN_FIELD_MANAGER
from tests.unit.controllers.workload.decision.objects import LONG_AGO, with_metadata

WORKLOAD, JOB = WORKLOADS.kind, JOBS.kind


OF_A_CLAIM = (CLAIMED, PLACEMENT)
_KUEUES_CONDITIONS = ("QuotaReserved", "Admitted", "Evicted", "Requeued", "Finished", WAITING)
_KUEUES_FIELDS = ("admissionChecks", "clusterName", "nominatedClusterNames", "schedulingStats")
_OF_A_CONDITION = {
    f"f:{each}": {} for each in ("status", "reason", "message", "lastTransitionTime")
}
MANAGED_BY_KUEUE = {
    "manager": KUEUE_FIELD_MANAGER,
    "operation": "Apply",
    "subresource": "status",
    "fieldsV1": {
        "f:status": {
            "f:conditions": {f'k:{{"type":"{c}"}}': _OF_A_CONDITION for c in _KUEUES_CONDITIONS},
            **{f"f:{field}": {} for field in _KUEUES_FIELDS},
        }
    },
}


class Fault(Enum):
    """Why a dispatcher cannot use a worker. Its own controllers run on."""

    CUT_OFF = "it is cut off"
    UNAUTHORIZED = "it answers 401"
    SWAPPED = "its kubeconfig leads to another worker"
    DEAD = "an operator has declared it dead"


class Server:
    def __init__(self, name, on_change, *, has_status_subresource):
        self.name = name
        self.revision = 0
        self.objects = {WORKLOAD: None, JOB: None}
        self.events = {WORKLOAD: [], JOB: []}
        """For each change, the object and whether it was deleted."""
        self.fault = None
        self.swapped_for = None
        self.creates_time_out = False
        self.refuses = set()
        """The kinds that it does not let the dispatcher create."""
        self._on_change = on_change
        self._has_status_subresource = has_status_subresource

    @property
    def workload(self):
        return self.objects[WORKLOAD]

    @property
    def job(self):
        return self.objects[JOB]

    def create(self, kind, obj):
        if self.objects[kind]:
            raise AlreadyExists(409, f"the {kind} exists")
        uid = f"{self.name}/{self.revision + 1}"
        return self._store(kind, with_metadata(obj, uid=uid, creationTimestamp=LONG_AGO))

    def existing(self, kind):
        if not self.objects[kind]:
            raise NotFound(404, f"the {kind} is gone")
        return self.objects[kind]

    def apply_status(self, body, manager):
        """What the field manager owned and leaves out is removed."""
        current, applied = self.existing(WORKLOAD), status_of(body)
        conditions = status_of(current).get("conditions", [])
        if manager == KUEUE_FIELD_MANAGER:
            others = [each for each in conditions if each["type"] not in _KUEUES_CONDITIONS]
            status = applied | {"conditions": [*applied["conditions"], *others]}
        else:
            owned = OF_A_CLAIM if manager == OWN_FIELD_MANAGER else ()
            conditions = [each for each in conditions if each["type"] not in owned]
            for condition in applied["conditions"]:
                conditions = with_entry(conditions, condition, key="type")
            status = status_of(current) | {"conditions": conditions}
        seen = with_metadata(current, resourceVersion=version_of(body))
        return self.update(WORKLOAD, {**seen, "status": status})

    def replace_status(self, job, status, manager):
        """The field manager then owns all of it."""
        if status == status_of(job):
            return self.update(JOB, job)
        entry = {"manager": manager, "fieldsV1": {"f:status": {}}}
        generation = job["metadata"].get("generation", 1)
        if self._has_status_subresource:
            job = with_metadata(job, managedFields=[entry | {"subresource": "status"}])
        else:
            job = with_metadata(job, managedFields=[entry], generation=generation + 1)
        return self.update(JOB, {**job, "status": status})

    def update(self, kind, obj):
        """Fails unless `obj` was derived from the current version."""
        current = self.existing(kind)
        if version_of(current) != version_of(obj):
            raise Conflict(409, f"the {kind} has changed")
        return current if obj == current else self._store(kind, obj)

    def delete(self, kind, obj, *, if_unchanged=True):
        current = self.objects[kind]
        if not current:
            return
        identity = version_of if if_unchanged else uid_of
        if identity(current) != identity(obj):
            raise Conflict(409, f"the {kind} has changed")
        self.update(kind, with_metadata(current, deletionTimestamp=LONG_AGO))

    def _store(self, kind, obj):
        self.revision += 1
        obj = with_metadata(obj, resourceVersion=str(self.revision))
        is_gone = is_terminating(obj) and not is_in_use(obj)
        old, new = self.objects[kind], None if is_gone else obj
        self.objects[kind] = new
        self.events[kind].append((obj, is_gone))
        self._on_change(self, kind, old, new)
        return obj


def is_in_use(obj):
    return IN_USE_FINALIZER in obj["metadata"].get("finalizers", ())


def in_use(obj):
    return with_metadata(obj, finalizers=[IN_USE_FINALIZER])


def let_go(obj):
    return with_metadata(obj, finalizers=None)


def is_foreign(obj):
    return obj["metadata"].get("labels", {}).get("owner") == "foreign"
