"""Model workers, whose status lags as Kueue's does, and a controller's part for the Scheduler."""

import gc
from collections import Counter
from dataclasses import dataclass, field, replace

from dispatcher.kube.meta import timestamp
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.placement_record import QueueEntry
from dispatcher.placement import ClusterFacts, Mirror, Request, RunningJob, Scheduler
from tests.unit.placement.driver import ADMITTED, PENDING, REFUSED, TOO_LARGE
from tests.unit.placement.objects import (
    add_worker,
    cluster_queue,
    handles,
    job,
    local_queue,
    pod_set,
    resource_group,
)

TICK = 0.25
EPOCH = 1_800_000_000
NAMESPACES = ("team", "vision", "speech")


@dataclass(eq=False)
class ModelJob:
    request: Request
    seconds: float
    entry: QueueEntry | None = None
    """As its Workload has it stored."""
    cluster: str = ""
    started: float = 0

    def __post_init__(self):
        self.job = self.request.job
        self.needs = Counter(self.job.requests)

    def __repr__(self):
        job = self.job
        return f"{job.key} ({dict(self.needs)}, priority {job.priority}, limit {job.time_limit})"

    @property
    def reservation(self):
        return self.entry and self.entry.reservation


@dataclass
class ModelWorker:
    quota: dict[str, int]
    is_hidden: bool
    is_cordoned: bool = False
    mirrors: dict[ModelJob, Mirror] = field(default_factory=dict)

    def __post_init__(self):
        self.size = Counter({name: 1000 * amount for name, amount in self.quota.items()})
        self.free = self.size.copy()

    @property
    def queue(self):
        queue = cluster_queue(groups=[resource_group({"default": self.quota})])
        queue["status"]["flavorsReservation"][0]["resources"] = [
            {"name": name, "total": amount - self.free[name] // 1000}
            for name, amount in self.quota.items()
        ]
        return queue

    @property
    def facts(self):
        taints = {names.TAINTS: f"{names.CORDONED}:NoSchedule"}
        return ClusterFacts(annotations=taints if self.is_cordoned else {})

    def admit(self):
        for each in sorted(self.mirrors, key=lambda each: -each.job.priority):
            if self.mirrors[each] is ADMITTED:
                continue
            if each.needs <= self.free:
                self.mirrors[each] = ADMITTED
                self.free.subtract(each.needs)
            else:
                self.mirrors[each] = REFUSED if each.needs <= self.size else TOO_LARGE

    def remove(self, job):
        if self.mirrors.pop(job, None) is ADMITTED:
            self.free.update(job.needs)


class World:
    def __init__(self, random, quotas, hidden="", **profile):
        self.random, self.profile = random, profile
        self.workers = {name: ModelWorker(quota, name in hidden) for name, quota in quotas.items()}
        self.waiting, self.running = [], []
        self.now = self.mirrors_made = 0
        self.restart()

    def restart(self):
        """As a new leader does, it tells of every job before the first cycle."""
        self.scheduler = Scheduler(handles(**self.profile), epoch=EPOCH)
        for name, worker in self.workers.items():
            queues = [] if worker.is_hidden else [worker.queue]
            add_worker(self.scheduler.snapshot, name, *queues)
            self.scheduler.set_cluster(name, worker.facts)
            if queues:
                local = [local_queue() | _metadata("queue", each) for each in NAMESPACES]
                self.scheduler.set_objects(name, api.LOCAL_QUEUES, local)
        for each in self.running:
            self._report_running(each)
        for each in self.random.sample(self.waiting, len(self.waiting)):
            self._submit(each)

    def add(self, name, seconds, needs, *, namespace="team", limit=None, **details):
        created = timestamp(EPOCH + self.now)
        metadata = {"namespace": namespace, "creationTimestamp": created}
        new = job(name, pod_sets=[pod_set(needs)], **metadata, **details)
        request = Request(
            job=replace(new, time_limit=limit),
            clusters=tuple(self.workers),
            queued_at=EPOCH + int(self.now),
        )
        self.waiting.append(ModelJob(request, seconds))
        return self.waiting[-1]

    def remove(self, job):
        (self.running if job.cluster else self.waiting).remove(job)
        for worker in self.workers.values():
            worker.remove(job)
        self.scheduler.withdraw(job.job.key)

    def cordon(self, name, is_cordoned):
        self.workers[name].is_cordoned = is_cordoned
        self.scheduler.set_cluster(name, self.workers[name].facts)

    def tick(self):
        """Returns the jobs that start."""
        self.now += TICK
        for each in [each for each in self.running if each.started + each.seconds <= self.now]:
            self.remove(each)
        for n, (name, worker) in enumerate(self.workers.items()):
            worker.admit()
            if (self.now + n * TICK) % 1 == 0:
                key = ObjectKey("", "main")
                self.scheduler.set_object(name, api.CLUSTER_QUEUES, key, worker.queue)
        started = [each for each in list(self.waiting) if self._reconcile(each)]
        while self.scheduler.next_proposal(self.now):
            pass
        for each in self.waiting:
            proposal = self.scheduler.proposal_for(each.job.key)
            each.entry = proposal.record.queued
            self._mirror(each, proposal.nominations)
        return started

    def leftovers(self):
        """The keys of jobs that the scheduler still refers to."""
        found, pending = {}, [self.scheduler]
        while pending:
            obj = pending.pop()
            if id(obj) not in found and not callable(obj):
                found[id(obj)] = obj
                pending += gc.get_referents(obj)
        keys = (each for each in found.values() if isinstance(each, ObjectKey))
        return [key for key in keys if key.namespace and key.name != "queue"]

    def _submit(self, job):
        stored = {name: w.mirrors[job] for name, w in self.workers.items() if job in w.mirrors}
        if stored != job.request.nominations or job.entry is not job.request.stored:
            job.request = replace(job.request, nominations=stored, stored=job.entry)
        self.scheduler.submit(job.request, self.now)

    def _reconcile(self, job):
        self._submit(job)
        for cluster, mirror in job.request.nominations.items():
            if mirror is ADMITTED and not self.scheduler.pre_bind(job.request, cluster, self.now):
                self._mirror(job, [cluster])
                job.cluster, job.started = cluster, self.now
                self.waiting.remove(job)
                self.running.append(job)
                self._report_running(job)
                return True
        return False

    def _report_running(self, running):
        job, started = running.job, EPOCH + running.started
        usage = {("default", name): amount for name, amount in running.needs.items()}
        ends_by = job.time_limit and started + job.time_limit
        self.scheduler.bound(job.key, running.cluster, job.annotations, self.now)
        self.scheduler.set_running(
            job.key, RunningJob(running.cluster, "main", usage, job.priority, started, ends_by)
        )

    def _mirror(self, job, clusters):
        for name, worker in self.workers.items():
            if name not in clusters:
                worker.remove(job)
            elif job not in worker.mirrors:
                worker.mirrors[job] = PENDING
                self.mirrors_made += 1


def _metadata(name, namespace):
    return {"metadata": {"name": name, "namespace": namespace}}
