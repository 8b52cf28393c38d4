"""The manager, whose Kueue has quota for every job that is submitted."""

from collections.abc import Callable, Sequence

from benchmarks.stub import fields, kueue, objects, usual_path
from benchmarks.stub.clock import Clock
from benchmarks.stub.cluster import Cluster
from benchmarks.stub.tally import Tally
from benchmarks.stub.usual_path import holds
from dispatcher.kube.resources import JOBS, Json, Resource
from dispatcher.kueue.api import WORKLOADS

NAME = "manager"


class Manager(Cluster):
    def __init__(self, clock: Clock, tally: Tally) -> None:
        super().__init__(NAME, usual_path.MANAGER_UID)
        self.on_start: Callable[[], None] = lambda: None
        self._clock = clock
        self._tally = tally

    def submit(self, *, has_quota: bool = True, more_args: Sequence[str] = ()) -> int:
        """Returns the job's serial number."""
        serial = self._tally.new_serial()
        job = objects.job(serial)
        job["spec"]["template"]["spec"]["containers"][0]["args"] += more_args
        self.add(JOBS, job, "kubectl-create")
        workload = objects.workload(job)
        self.add(WORKLOADS, workload, kueue.KUEUE)
        check = {"name": objects.QUEUE, "state": "Pending", "message": ""}
        check["lastTransitionTime"] = usual_path.now()
        fields.replace_status(workload, kueue.KUEUE, {"admissionChecks": [check]})
        self.workloads.put(workload)
        kueue.report_pods(self.workloads, workload, are_ready=False)
        if has_quota:
            self._clock.later(kueue.REACTION_SECONDS, self._reserve, serial)
        else:
            kueue.refuse(self.workloads, workload)
        return serial

    def notice_write(self, resource: Resource, obj: Json) -> None:
        if resource == WORKLOADS:
            self._notice_check(obj)
        elif resource == JOBS:
            self._notice_status(obj)

    def _notice_check(self, workload: Json) -> None:
        [check], serial = workload["status"]["admissionChecks"], objects.serial_of(workload)
        if check["state"] not in ("Pending", "Ready"):
            self._tally.faults.append(f"job {serial} got {check['state']}: {check['message']}")
        elif check["state"] == "Ready" and not holds(workload, "Admitted"):
            self._tally.note_dispatch()
            self._clock.later(kueue.REACTION_SECONDS, self._admit, serial)

    def _notice_status(self, job: Json) -> None:
        serial = objects.serial_of(job)
        if holds(job, "Complete"):
            self._clock.later(kueue.REACTION_SECONDS, self._finish, serial)
        elif job["status"].get("active") and serial not in self._tally.started:
            self._tally.note_start(serial)
            self._clock.later(kueue.REACTION_SECONDS, self._report_ready, serial)

    def _reserve(self, serial: int) -> None:
        workload = self._workload(serial)
        checks = {"admissionChecks": workload["status"]["admissionChecks"]}
        kueue.apply(self.workloads, workload, kueue.reservation() | checks)

    def _admit(self, serial: int) -> None:
        workload = self._workload(serial)
        cluster = {"clusterName": workload["status"]["clusterName"]}
        kueue.admit(self.workloads, workload, usual_path.reservation(workload) | cluster)
        kueue.resume(self.jobs, self.jobs.get(objects.job_key(serial)))

    def _report_ready(self, serial: int) -> None:
        kueue.report_pods(self.workloads, self._workload(serial), are_ready=True)
        self.on_start()

    def _finish(self, serial: int) -> None:
        kueue.finish(self.workloads, self._workload(serial))
        self._tally.finished.add(serial)

    def _workload(self, serial: int) -> Json:
        return self.workloads.get(objects.workload_key(serial))
