"""Turns what the fleet and the controllers do into metrics and events."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import replace

import anyio

from dispatcher.controllers.cluster import ClusterController
from dispatcher.controllers.descheduler import MoveOutcome, MoveReport, RefusalReport
from dispatcher.controllers.drain import DrainNotice
from dispatcher.controllers.monitoring.events import Event, Reason, Recorder, Reference
from dispatcher.controllers.monitoring.gauges import Gauges, seconds_since
from dispatcher.controllers.workload.controller import WorkloadController
from dispatcher.controllers.workload.decision import plan
from dispatcher.controllers.workload.decision.state import ObservedState
from dispatcher.fleet.fleet import Fleet
from dispatcher.fleet.manager import ManagerCluster
from dispatcher.fleet.outage import reported_state
from dispatcher.fleet.routes import Routes
from dispatcher.kube.meta import annotations_of, true_condition, uid_of
from dispatcher.kube.resources import Json
from dispatcher.kueue import api, messages
from dispatcher.kueue.fence import HOW_TO_MOVE, runs_outside
from dispatcher.kueue.keys import AnnotatedKind, problem_of
from dispatcher.kueue.pods_record import PodsRecord
from dispatcher.kueue.records import Wait, placement_of, queue_entry_of
from dispatcher.kueue.workload import CheckState, Workload
from dispatcher.telemetry.metrics import Metrics

_REASONS = {
    MoveOutcome.MOVED: Reason.DESCHEDULED,
    MoveOutcome.WOULD_MOVE: Reason.WOULD_DESCHEDULE,
    MoveOutcome.STAYS: Reason.UNSCHEDULABLE,
}


class Stopwatch:
    """How long each Workload has held its quota. Its condition has only whole seconds."""

    def __init__(self) -> None:
        self._seen_at: dict[str, float] = {}

    def note_change(self, old: Json | None, new: Json | None) -> None:
        before, after = _reservation(old), _reservation(new)
        if before != after:
            if before:
                self._seen_at.pop(before[0], None)
            if after:
                self._seen_at[after[0]] = anyio.current_time()

    def read(self, workload: Json) -> float:
        """Goes by the condition if the reservation was made before we began to watch."""
        if (seen_at := self._seen_at.get(uid_of(workload))) is not None:
            return anyio.current_time() - seen_at
        return seconds_since(reservation[1]) if (reservation := _reservation(workload)) else 0


def _reservation(workload: Json | None) -> tuple[str, str] | None:
    """Whose it is, and when it was made."""
    if workload and (condition := true_condition(workload, "QuotaReserved")):
        return uid_of(workload), condition["lastTransitionTime"]
    return None


class Reporter:
    """Its methods are listeners of signals, so an error in one never reaches a controller."""

    def __init__(self, metrics: Metrics, recorder: Recorder) -> None:
        self._metrics = metrics
        self._recorder = recorder
        self._stopwatch = Stopwatch()

    def on_workload(self, old: Json | None, new: Json | None) -> None:
        self._stopwatch.note_change(old, new)
        may_wait = new and (workload := Workload(new)).has_quota and not workload.is_admitted
        if old and not may_wait:
            self._recorder.withdraw(uid_of(old))

    def on_action(self, observed: ObservedState, action: plan.Action) -> None:
        match action:
            case plan.ReportEdits(member, cluster, cause):
                note = (
                    f'An edit does not reach the running copy on "{cluster}", and takes effect if '
                    f"the job is dispatched again: {cause}"
                )
                self.warn(member, Reason.EDIT_NOT_APPLIED, note)
            case plan.ReportDroppedFields(member, cluster, fields):
                note = (
                    f'The copy on "{cluster}" runs without fields that the worker dropped. Its CRD '
                    f"may be older than the manager's: {', '.join(fields)}"
                )
                self.warn(member, Reason.FIELDS_DROPPED, note)
            case plan.ReportOutsideFence(cluster, why) if observed.workload:
                note = f"{runs_outside(cluster, why)}. {HOW_TO_MOVE}."
                self._recorder.record(_event(observed.workload, Reason.OUTSIDE_FENCE, note))
            case plan.ReportMissingWorkload(member, message):
                self.warn(member, Reason.WORKLOAD_MISSING, message)
            case _ if observed.workload:
                self._on_workload_action(observed, observed.workload, action)

    def _on_workload_action(
        self, observed: ObservedState, workload: Workload, action: plan.Action
    ) -> None:
        match action:
            case plan.Create(cluster, api.WORKLOADS):
                self._metrics.count_mirror(workload.cluster_queue, cluster)
            case plan.Commit(cluster):
                seconds = self._stopwatch.read(workload.json)
                self._metrics.count_admission(workload.cluster_queue, cluster, seconds)
                self._on_commit(workload, messages.admitted_on(cluster))
            case plan.Nominate(clusters, message, wait):
                self._on_wait(workload, message, wait, has_nominees=bool(clusters))
            case plan.SetCheck() if workload.was_rejected:
                pass  # it only restores a rejection that was reported already
            case plan.SetCheck(interruption=interruption):
                self._on_check(observed, workload, action)
                if interruption and interruption.event_type:
                    self._as_multikueue(workload, interruption.message, interruption.event_type)
            case plan.Evict(message):
                self._recorder.record(_event(workload, Reason.UNPLACEABLE, message))
            case plan.Requeue(message):
                self._recorder.record(_event(workload, Reason.REQUEUED, message))
            case plan.AvoidWorker(cluster, why) if cluster not in observed.excluded:
                self._metrics.count_refusal(cluster)
                note = f'Avoiding "{cluster}" for now: {why}'
                self._recorder.record(_event(workload, Reason.REFUSED, note))

    def on_fault(self, observed: ObservedState, fault: str) -> None:
        self._metrics.faults.inc()
        if observed.workload and observed.check:
            self._recorder.record(_event(observed.workload, Reason.FAULT, fault))

    def warn(self, obj: Json, reason: Reason, message: str) -> None:
        """An event on any object of the manager. Repeats are left out."""
        self._recorder.record(Event(Reference.of(obj), reason, message))

    def on_stuck_job(self, report: MoveReport) -> None:
        stuck, outcome = report.stuck, report.outcome
        if outcome is not MoveOutcome.STAYS:
            self._metrics.count_move(stuck.cluster, dry_run=outcome is MoveOutcome.WOULD_MOVE)
        self._recorder.record(_event(stuck.workload, _REASONS[outcome], report.message))

    def on_refused_job(self, report: RefusalReport) -> None:
        if not report.why_it_stays:
            self._metrics.count_move(report.job.cluster, dry_run=False)
        reason = Reason.NOT_MOVED if report.why_it_stays else Reason.DESCHEDULED
        self._recorder.record(_event(report.job.workload, reason, report.message))

    async def deliver(self, workload: Workload, notice: DrainNotice) -> bool:
        event = replace(
            _event(workload, Reason.WORKER_DRAIN, notice.message),
            occurrence=anyio.current_time(),  # the controller knows when a repeat is due
            type="Warning" if notice.cordon else "Normal",
            annotations=notice.annotations,
        )
        return await self._recorder.deliver(event)

    def on_pod_trouble(self, workload: Workload, record: PodsRecord) -> None:
        self._recorder.record(_event(workload, Reason(record.reason), record.message))

    def on_pods_recovered(self, workload: Workload, cluster: str) -> None:
        note = f'On "{cluster}", the job\'s Pods are no longer in trouble.'
        self._recorder.record(_event(workload, Reason.PODS_RECOVERED, note))

    def on_job(self, old: Json | None, new: Json | None) -> None:
        """Placement holds a job for a misspelt annotation, but never sees one that runs."""
        if not new or (old and annotations_of(old) == annotations_of(new)):
            return
        if problem := problem_of(AnnotatedKind.JOB, new["metadata"]):
            self.warn(new, Reason.INVALID_ANNOTATION, problem)

    def on_cluster_status(self, old: Json, new: Json) -> None:
        before, after = reported_state(old), reported_state(new)
        if after and after["reason"] != before.get("reason"):
            reason = Reason.WORKER_ACTIVE if after["status"] == "True" else Reason.WORKER_INACTIVE
            cluster = Reference.to(api.MULTIKUEUE_CLUSTERS, new)
            since = after["lastTransitionTime"]
            self._recorder.record(Event(cluster, reason, after["message"], occurrence=since))

    def _on_commit(self, workload: Workload, message: str) -> None:
        attempt = f"Attempt {workload.attempt + 1}: " if workload.attempt else ""
        record = placement_of(workload)
        note = f"{attempt}{message}. {record.message if record else ''}".strip()
        self._recorder.record(_event(workload, Reason.DISPATCHED, note), is_routine=True)
        self._as_multikueue(workload, message, "Normal")

    def _as_multikueue(self, workload: Workload, note: str, event_type: str) -> None:
        """The event that MultiKueue would write, which is on the Workload alone."""
        event = replace(_event(workload, Reason.MULTIKUEUE, note), related=None, type=event_type)
        if event_type == "Warning":
            self._recorder.record(event)
        else:
            self._recorder.record_last(event)

    def _on_wait(
        self, workload: Workload, message: str, wait: Wait | None, *, has_nominees: bool
    ) -> None:
        """`workload` is as it was before the write."""
        record = wait.placement if wait else None
        entry = record.queued if record else None
        reservation = entry.reservation if entry else None
        has_room = has_nominees and not entry
        former = stored.reservation if (stored := queue_entry_of(workload)) else None
        if former and not has_room and not (reservation and reservation.cluster == former.cluster):
            note = f'Room is no longer reserved for the job on "{former.cluster}"'
            self._recorder.record(_event(workload, Reason.ROOM_RELEASED, note))
        reason = Reason.NOMINATED if has_nominees else Reason.WAITING
        # Scores change often while a job waits, and only its Dispatched event has them.
        note = replace(record, scores=()).message if record else message
        event = _event(workload, Reason.ROOM_RESERVED if reservation else reason, note)
        self._recorder.record_later(event, if_few=bool(record) and event.reason is Reason.WAITING)

    def _on_check(self, observed: ObservedState, workload: Workload, write: plan.SetCheck) -> None:
        message = write.note or write.message
        match write.state:
            case CheckState.PENDING:
                self._on_wait(
                    workload, message, write.wait, has_nominees=bool(workload.nominations)
                )
            case CheckState.RETRY:
                remote = observed.remotes.get(workload.cluster_name or "")
                is_lost = remote is not None and observed.is_lost(remote)
                self._metrics.count_redispatch("WorkerLost" if is_lost else "Interrupted")
                if remote and remote.mirror and (eviction := remote.mirror.eviction):
                    queue = workload.cluster_queue
                    self._metrics.count_eviction(queue, remote.cluster, eviction["reason"])
                reason = Reason.WORKER_LOST if is_lost else Reason.REDISPATCHING
                self._recorder.record(_event(workload, reason, message))
            case CheckState.REJECTED:
                self._metrics.rejections.inc()
                self._recorder.record(_event(workload, Reason.REJECTED, message))


def _event(workload: Workload, reason: Reason, note: str) -> Event:
    job = None
    if owner := workload.owner:
        key = workload.key._replace(name=owner.name)
        job = Reference(owner.api_version, owner.kind, key, owner.uid)
    regarding = Reference.to(api.WORKLOADS, workload.json)
    return Event(regarding, reason, note, job, occurrence=(workload.uid, workload.attempt))


class Monitor:
    def __init__(
        self, metrics: Metrics, manager: ManagerCluster, fleet: Fleet, routes: Routes
    ) -> None:
        self._metrics = metrics
        self._manager = manager
        self._fleet = fleet
        self._gauges = Gauges(manager, fleet, routes, metrics.role)
        metrics.registry.register(self._gauges)
        fleet.worker_changed.connect(self._on_worker)
        fleet.requested.connect(metrics.count_worker_request)

    @asynccontextmanager
    async def term(
        self, workloads: WorkloadController, clusters: ClusterController
    ) -> AsyncIterator[Reporter]:
        """Follows the controllers of one term as leader."""
        recorder = Recorder(self._manager.client, self._metrics)
        reporter = Reporter(self._metrics, recorder)
        workloads.performed.connect(reporter.on_action)
        workloads.faulted.connect(reporter.on_fault)
        clusters.reported.connect(reporter.on_cluster_status)
        self._gauges.controller = workloads
        try:
            with ExitStack() as listening:
                listen = listening.enter_context
                listen(self._manager.workloads.cache.changed.connected(reporter.on_workload))
                for jobs in self._manager.jobs.values():
                    listen(jobs.cache.changed.connected(reporter.on_job))
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(recorder.run)
                    yield reporter
                    tasks.cancel_scope.cancel()
        finally:
            self._gauges.controller = None

    def _on_worker(self, cluster: str) -> None:
        if cluster in self._fleet.workers:
            self._metrics.add_worker(cluster)
        else:
            self._metrics.remove_worker(cluster)
