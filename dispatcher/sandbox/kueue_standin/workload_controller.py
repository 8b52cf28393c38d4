"""Moves each Workload through admission, eviction and requeueing, one write at a time."""

from datetime import UTC, datetime

from dispatcher.kube.meta import (
    condition_of,
    is_terminating,
    labels_of,
    owners_of,
    status_of,
    true_condition,
)
from dispatcher.kube.resources import Json, ObjectKey
from dispatcher.kube.workqueue import WorkQueue
from dispatcher.kueue import api
from dispatcher.sandbox.kueue_standin import progress, queues, status
from dispatcher.sandbox.kueue_standin.store import QUEUE_SETTINGS, Store

_OUTDATED_REASONS = ("Pending", "Inadmissible", "Suspended")


class KueueWorkloadController:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._queue = WorkQueue("workload", self._reconcile)
        self.run = self._queue.run
        store.watch(api.WORKLOADS, lambda workload: [ObjectKey.of(workload)], self._queue.add)
        for resource in QUEUE_SETTINGS:
            store[resource].changed.connect(self._setting_changed)

    def _setting_changed(self, old: Json | None, new: Json | None) -> None:
        if old and new and _without_counters(old) == _without_counters(new):
            return
        self.enqueue_all()

    def enqueue_all(self) -> None:
        for key in self._store.workloads:
            self._queue.add(key)

    async def _reconcile(self, key: ObjectKey) -> None:
        store = self._store
        if not (workload := store.workloads.get(key)):
            return
        _, queue = store.queues_of(workload)
        if _is_orphan(workload):
            await self._finish_orphan(workload)
        elif status.has(workload, "Finished"):
            return
        elif not status.is_active(workload):
            await store.apply_status(_deactivated(workload))
        elif status.has(workload, "DeactivationTarget"):
            spec = {**workload["spec"], "active": False}
            await store.update(api.WORKLOADS, {**workload, "spec": spec})
        elif postponed := _postponed(workload):
            await store.apply_status(postponed)
        elif (seconds := _seconds_until(status.requeue_time_of(workload))) > 0:
            # Kueue does nothing else meanwhile, so a Retry with a delay evicts only after it.
            self._queue.add_after(key, seconds)
        elif queue and (synced := _with_checks_of(queue, workload)):
            # Kueue does this by update, so its apply manager is not the checks' only owner.
            await store.replace_status(api.WORKLOADS, workload, synced["status"])
        elif status.has(workload, "QuotaReserved"):
            await store.apply_status(self._next_while_holding(workload))
        else:
            await store.apply_status(self._next_while_waiting(workload))

    async def _finish_orphan(self, workload: Json) -> None:
        if status.has(workload, "Finished") or is_terminating(workload):
            await self._store.remove_finalizer(workload)
        else:
            await self._store.apply_status(
                status.finished(workload, "OwnerNotFound", "Its job is gone")
            )

    def _next_while_holding(self, workload: Json) -> Json:
        if status.has(workload, "Evicted"):
            return workload
        if rejected := status.checks_of(workload, "Rejected"):
            message = _summary_of(rejected)
            return status.with_condition(
                workload, "DeactivationTarget", True, "AdmissionCheck", message
            )
        if retrying := status.checks_of(workload, "Retry"):
            return status.evicted(workload, "AdmissionCheck", _summary_of(retrying))
        for queue in filter(None, self._store.queues_of(workload)):
            policy, message = queues.stop_policy_of(queue), f"The {queue['kind']} is stopped"
            if policy != "None" and not status.has(workload, "Admitted"):
                return self._inadmissible(workload, "Suspended", message)
            if policy == "HoldAndDrain":
                return status.evicted(workload, f"{queue['kind']}Stopped", message)
        settings = self._store.configuration.wait_for_pods_ready
        if deadline := progress.deadline_of(workload, settings):
            if (seconds := _seconds_until(deadline.moment)) <= 0:
                return status.timed_out(workload, deadline.cause, settings.requeuing_strategy)
            self._queue.add_after(ObjectKey.of(workload), seconds)
        return status.admitted_if_due(workload)

    def _next_while_waiting(self, workload: Json) -> Json:
        if status.requeue_time_of(workload):
            return status.with_requeue_time(workload, None)
        local, _ = self._store.queues_of(workload)
        if not local:
            message = f"LocalQueue {workload['spec'].get('queueName')} doesn't exist"
            return self._inadmissible(workload, "Misconfigured", message)
        if inactive := queues.why_local_queue_is_inactive(local, self._store):
            reason = (
                "Misconfigured" if inactive.reason == "ClusterQueueDoesNotExist" else "Suspended"
            )
            return self._inadmissible(workload, reason, inactive.message)
        if self._awaits_evaluation(workload):
            workload = status.without_quota(workload, "PendingEvaluation", "It is in the queue")
        requeued = condition_of(workload, "Requeued")
        if not requeued or requeued["status"] == "True":
            return workload
        if requeued["reason"] == "Preempted":  # a lone Pod, which Kueue never queues again
            return workload
        reason = _requeue_reason(requeued["reason"])
        return status.with_condition(workload, "Requeued", True, reason, "Back in the queue")

    def _inadmissible(self, workload: Json, reason: str, message: str) -> Json:
        gates = self._store.configuration.feature_gates
        return status.without_quota(workload, gates.reason(reason, "Inadmissible"), message)

    def _awaits_evaluation(self, workload: Json) -> bool:
        """Whether to report PendingEvaluation: it is new or evicted, or its queue has resumed."""
        gates = self._store.configuration.feature_gates
        reserved = condition_of(workload, "QuotaReserved")
        is_due = reserved["reason"] in _OUTDATED_REASONS if reserved else gates.marks_new_workloads
        return gates.gives_reasons and is_due


def _without_counters(setting: Json) -> tuple[object, object]:
    return setting.get("spec"), true_condition(setting, "Active")


def _is_orphan(workload: Json) -> bool:
    had_a_job = is_terminating(workload) or api.JOB_UID in labels_of(workload)
    return had_a_job and not owners_of(workload)


def _postponed(workload: Json) -> Json | None:
    """The Workload with the later requeue time that a check asks for, if one does."""
    asked, current = status.retry_time_of(workload), status.requeue_time_of(workload)
    is_later = _seconds_until(asked) > 0 and asked and (not current or current < asked)
    return status.with_requeue_time(workload, asked) if is_later else None


def _deactivated(workload: Json) -> Json:
    workload = status.with_fields(workload, requeueState=None)
    if status.has(workload, "Evicted"):
        return workload
    target = condition_of(workload, "DeactivationTarget") or {"reason": "", "message": "Inactive"}
    workload = status.without_condition(workload, "DeactivationTarget")
    return status.evicted(workload, "Deactivated", target["message"], cause=target["reason"])


def _with_checks_of(queue: Json, workload: Json) -> Json | None:
    """The Workload with just the checks that apply to it, or None if it has those already."""
    present = {check["name"]: check for check in status.checks_of(workload)}
    wanted = sorted(queues.checks_for(queue, status_of(workload).get("admission")))
    if sorted(present) == wanted:
        return None
    checks = [present.get(name) or status.pending_check(name) for name in wanted]
    return status.with_fields(workload, admissionChecks=checks or None)


def _summary_of(checks: list[Json]) -> str:
    return "; ".join(f"{each['name']} says {each['state']}: {each['message']}" for each in checks)


def _seconds_until(moment: datetime | None) -> float:
    return (moment - datetime.now(UTC)).total_seconds() if moment else 0


def _requeue_reason(eviction_reason: str) -> str:
    if eviction_reason.startswith("Deactivated"):
        return "Reactivated"
    if eviction_reason.endswith("Stopped"):
        return eviction_reason.replace("Stopped", "Restarted")
    return "BackoffFinished"
