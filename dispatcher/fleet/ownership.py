"""Which of a worker's mirrors and copies are this manager's.

Managers with default settings share one origin, so each also marks its objects with its UID. An
object without a mark, from MultiKueue or an earlier release, is ours only if a Workload or a job on
our manager accounts for it. That evidence goes when the job is deleted, so it is remembered, and
the mirror is marked. The role may not allow marking a copy, so a copy counts as its mirror does.
"""

from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.worker import Worker
from dispatcher.kube.meta import annotations_of, controller_of, merged, uid_of
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.mirroring import Stamp, workload_of_copy
from dispatcher.kueue.workload import Shape, Workload


class Ownership:
    def __init__(self, manager: ManagerCluster) -> None:
        self._manager = manager
        self._adopted: set[str] = set()

    def marked(self, obj: Json) -> Json:
        """If our UID is unknown there is no mark, not even one that came along from the job."""
        return merged(obj, {"metadata": {"annotations": {names.MANAGER_UID: self._manager.uid}}})

    def has_our_mark(self, obj: Json) -> bool:
        return annotations_of(obj).get(names.MANAGER_UID, "") == self._manager.uid

    def has_anothers_mark(self, obj: Json) -> bool:
        mark, ours = annotations_of(obj).get(names.MANAGER_UID), self._manager.uid
        return bool(mark and ours and mark != ours)

    def is_ours(self, obj: Json, worker: Worker) -> bool:
        if self.has_our_mark(obj):
            return True
        if self.has_anothers_mark(obj):
            return False
        is_mirror = obj.get("kind") == api.WORKLOADS.kind
        is_accounted_for = self._accounts_for_mirror if is_mirror else self._accounts_for_copy
        if uid_of(obj) not in self._adopted and is_accounted_for(obj, worker):
            self._adopted.add(uid_of(obj))
        return uid_of(obj) in self._adopted

    def note_change(self, worker: Worker, old: Json | None, new: Json | None) -> None:
        """Judges each object as it arrives, while its Workload or job still exists."""
        if old and not (new and uid_of(new) == uid_of(old)):
            self._adopted.discard(uid_of(old))
        if new:
            self.is_ours(new, worker)

    def _accounts_for_mirror(self, mirror: Json, worker: Worker) -> bool:
        key = ObjectKey.of(mirror)
        copies = worker.copies_for(key)
        return self._is_for_workload(mirror, key, worker) or any(
            self._is_for_job(copy) and Stamp.on(mirror) for _, copy in copies
        )

    def _accounts_for_copy(self, copy: Json, worker: Worker) -> bool:
        if not (key := workload_of_copy(copy)):
            return False
        if self._is_for_job(copy) or self._is_for_workload(copy, key, worker):
            return True
        mirror = worker.mirrors.cache.get(key)
        if not mirror or _workload_uid(mirror) != _workload_uid(copy):
            return False
        return self.has_our_mark(mirror) or uid_of(mirror) in self._adopted

    def _is_for_job(self, copy: Json) -> bool:
        stamp = Stamp.on(copy)
        same_name = (jobs.cache.get(ObjectKey.of(copy)) for jobs in self._manager.jobs.values())
        return stamp is not None and any(job and uid_of(job) == stamp.job_uid for job in same_name)

    def _is_for_workload(self, obj: Json, key: ObjectKey, worker: Worker) -> bool:
        if not (found := self._manager.workloads.cache.get(key)):
            return False
        workload = Workload(found)
        if stamp := Stamp.on(obj):
            owners = (owner.uid for owner in workload.owners)
            return stamp.workload_uid == workload.uid or stamp.job_uid in owners
        if controller_of(found) or workload.shape is Shape.REPLICATED:
            return True  # Kueue derives its name from the job's UID
        # People choose the names of Pod groups, so another manager may have the same.
        is_nominated = worker.name in workload.nominations and _created(obj) >= _created(found)
        return is_nominated or worker.name == workload.cluster_name


def _workload_uid(obj: Json) -> str | None:
    stamp = Stamp.on(obj)
    return stamp.workload_uid if stamp else None


def _created(obj: Json) -> str:
    return str(obj["metadata"].get("creationTimestamp", ""))
