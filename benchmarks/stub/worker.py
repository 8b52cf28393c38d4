"""A worker, with its Kueue and its Job controller."""

from benchmarks.stub import fields, kueue, objects
from benchmarks.stub.clock import Clock
from benchmarks.stub.cluster import Cluster
from benchmarks.stub.tally import Tally
from benchmarks.stub.usual_path import condition, holds
from dispatcher.kube.resources import JOBS, PODS, Json, ObjectKey, Resource
from dispatcher.kueue import api
from dispatcher.sandbox import manifests
from dispatcher.sandbox.resources import new

BATCH_SECONDS = 1.0  # Kueue reports a queue's usage this long after the first change
POD_START_SECONDS = 0.05
_JOB_CONTROLLER = "kube-controller-manager"


class Worker(Cluster):
    """Its ClusterQueue has room for `slots` jobs, and admits mirrors in the order of arrival."""

    def __init__(self, name: str, slots: int, clock: Clock, tally: Tally) -> None:
        super().__init__(name)
        self.pods = self.store[PODS]
        self.slots = slots
        self.admitted: dict[int, None] = {}
        self.pending: dict[int, None] = {}
        self._clock = clock
        self._tally = tally
        self._active = condition("Active", True, "Ready", "Can admit new workloads")
        self._is_report_due = False
        queue, namespace = objects.QUEUE, objects.NAMESPACE
        self.add(api.RESOURCE_FLAVORS, new(api.RESOURCE_FLAVORS, queue), "kubectl")
        self.add(api.CLUSTER_QUEUES, objects.cluster_queue(slots), "kubectl")
        self.add(api.LOCAL_QUEUES, manifests.local_queue(queue, namespace, queue), "kubectl")
        self.report_usage()

    def notice_write(self, resource: Resource, obj: Json) -> None:
        if resource == api.WORKLOADS and "status" not in obj:
            self._clock.later(kueue.REACTION_SECONDS, self._consider, objects.serial_of(obj))
        elif resource == JOBS:
            self._clock.later(kueue.REACTION_SECONDS, self._start, objects.serial_of(obj))

    def notice_deletion(self, resource: Resource, obj: Json) -> None:
        if resource == api.WORKLOADS:
            self._release(objects.serial_of(obj))
        elif resource == JOBS and (key := ObjectKey.of(obj)) in self.pods.objects:
            self.pods.put(self.pods.get(key), is_deletion=True)

    def finish(self, serial: int) -> None:
        self._report_pod(serial, "Succeeded")
        job = self.jobs.get(objects.job_key(serial))
        fields.replace_status(job, _JOB_CONTROLLER, objects.complete_status(job["status"]))
        self.jobs.put(job)
        kueue.finish(self.workloads, self.workloads.get(objects.workload_key(serial)))
        self._release(serial)

    def report_usage(self) -> None:
        self._is_report_due = False
        status = objects.queue_status(len(self.admitted), len(self.pending), self._active)
        for resource, namespace in (api.CLUSTER_QUEUES, ""), (api.LOCAL_QUEUES, objects.NAMESPACE):
            queue = self.store[resource].get(ObjectKey(namespace, objects.QUEUE))
            if queue.get("status") != status:
                fields.replace_status(queue, kueue.KUEUE, status)
                self.store[resource].put(queue)

    def _consider(self, serial: int) -> None:
        if serial in self.admitted or not (mirror := self._mirror(serial)):
            return
        if len(self.admitted) < self.slots:
            self.pending.pop(serial, None)
            self.admitted[serial] = None
            kueue.admit(self.workloads, mirror, kueue.reservation())
            self._start(serial)
        else:
            self.pending[serial] = None
            self._tally.refused.add(serial)
            kueue.refuse(self.workloads, mirror)
        self._report_soon()

    def _start(self, serial: int) -> None:
        if serial not in self.admitted or not (job := self._copy(serial)):
            return
        if job["spec"]["suspend"]:
            mirror = self.workloads.get(objects.workload_key(serial))
            fields.update(mirror, kueue.KUEUE, {"metadata": objects.ownership(job)})
            self.workloads.put(mirror)
            kueue.report_pods(self.workloads, mirror, are_ready=False)
            kueue.resume(self.jobs, job)
            self.add(PODS, objects.pod(self.jobs.get(ObjectKey.of(job))), _JOB_CONTROLLER)
            self._report_pod(serial, "Pending")
            self._tally.note_run(serial, self.name)
            self._clock.later(POD_START_SECONDS, self._report_active, serial)

    def _report_active(self, serial: int) -> None:
        job, mirror = self._copy(serial), self._mirror(serial)
        if job and mirror and not holds(job, "Complete"):
            self._report_pod(serial, "Running")
            fields.replace_status(job, _JOB_CONTROLLER, objects.active_status())
            self.jobs.put(job)
            kueue.report_pods(self.workloads, mirror, are_ready=True)

    def _report_pod(self, serial: int, phase: str) -> None:
        if (key := objects.job_key(serial)) in self.pods.objects:
            pod = self.pods.get(key)
            fields.replace_status(pod, "kubelet", objects.pod_status(phase))
            self.pods.put(pod)

    def _release(self, serial: int) -> None:
        self.admitted.pop(serial, None)
        self.pending.pop(serial, None)
        self._clock.later(kueue.REACTION_SECONDS, self._fill)
        self._report_soon()

    def _fill(self) -> None:
        while self.pending and len(self.admitted) < self.slots:
            self._consider(next(iter(self.pending)))

    def _report_soon(self) -> None:
        if not self._is_report_due:
            self._is_report_due = True
            self._clock.later(BATCH_SECONDS, self.report_usage)

    def _mirror(self, serial: int) -> Json | None:
        key = objects.workload_key(serial)
        return self.workloads.get(key) if key in self.workloads.objects else None

    def _copy(self, serial: int) -> Json | None:
        key = objects.job_key(serial)
        return self.jobs.get(key) if key in self.jobs.objects else None
