"""Plays the controller's part for a Scheduler, one step at a time."""

from dataclasses import replace

from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api
from dispatcher.placement import ClusterFacts, Mirror, MirrorState, Request, RunningJob, Scheduler
from tests.unit.placement.objects import add_worker, cluster_queue, handles, job

PENDING = Mirror(MirrorState.PENDING)
REFUSED = Mirror(MirrorState.REFUSED, "insufficient unused quota")
TOO_LARGE = Mirror(MirrorState.REFUSED, "insufficient quota for cpu in flavor default")
PREEMPTING = Mirror(MirrorState.REFUSED, "no quota. Pending the preemption of 1 workload(s)")
ADMITTED = Mirror(MirrorState.ADMITTED)
ROOMY = cluster_queue(cpu=4)
FULL = cluster_queue(cpu=4, used=4)


class Driver:
    def __init__(self, queues, *extra, look_up_need=None, **profile):
        self.scheduler = Scheduler(handles(*extra, **profile), look_up_need=look_up_need)
        self.clusters = tuple(queues)
        self.requests = {}
        self.now = 0.0
        self.cycles = []
        for name, queue in queues.items():
            add_worker(self.scheduler.snapshot, name, *([queue] if queue else []))

    def enqueue(self, of=None, **request):
        of = of or job()
        self.requests[of.name] = Request(job=of, **{"clusters": self.clusters, **request})
        self.scheduler.submit(self.requests[of.name], self.now)

    def submit(self, of=None, **request):
        self.enqueue(of, **request)
        self.drain()
        return self.nominations(of.name if of else "job")

    def update(self, name="job", **changes):
        self.requests[name] = replace(self.requests[name], **changes)
        self.scheduler.submit(self.requests[name], self.now)
        self.drain()
        return self.nominations(name)

    def report(self, mirror, name="job"):
        """Store the nominations, with this for the mirror of each."""
        return self.update(name, nominations=dict.fromkeys(self.nominations(name), mirror))

    def refuse_all(self, name="job"):
        while self.nominations(name) != tuple(self.requests[name].nominations):
            self.report(REFUSED, name)
        return self.nominations(name)

    def drain(self):
        while proposal := self.scheduler.next_proposal(self.now):
            self.cycles.append(proposal.key.name)

    def wait(self, seconds):
        end = self.now + seconds
        while (due := self.scheduler.next_due()) is not None and due <= end:
            self.now = max(self.now, due)
            self.drain()
        self.now = end

    def is_at_rest(self):
        """Whether an hour passes without a cycle."""
        cycles = len(self.cycles)
        self.wait(3600)
        return len(self.cycles) == cycles

    def set_queue(self, cluster, queue):
        self.scheduler.set_object(cluster, api.CLUSTER_QUEUES, ObjectKey.of(queue), queue)
        self.wait(0)

    def set_cluster(self, cluster, **facts):
        self.scheduler.set_cluster(cluster, ClusterFacts(**facts))
        self.wait(0)

    def pre_bind(self, cluster, name="job"):
        stored = {**self.requests[name].nominations, cluster: ADMITTED}
        self.requests[name] = replace(self.requests[name], nominations=stored)
        return self.scheduler.pre_bind(self.requests[name], cluster, self.now)

    def bound(self, cluster, name="job"):
        of = self.requests[name].job
        self.scheduler.bound(of.key, cluster, of.annotations, self.now)
        self.drain()

    def answer(self, name="job", **mirrors):
        """Store the nominations, with these mirrors. The others stay as they were."""
        stored = {**self.requests[name].nominations, **mirrors}
        return self.update(
            name, nominations={c: stored.get(c, PENDING) for c in self.nominations(name)}
        )

    def evict(self, name="job"):
        """As when it has given its quota back."""
        self.requests[name] = replace(self.requests[name], attempt=1, nominations={})
        self.scheduler.submit_evicted(self.requests[name])
        self.drain()

    def prospect(self, name="job"):
        return self.scheduler.proposal_for(self.requests[name].job.key).prospect

    def withdraw(self, name="job"):
        self.scheduler.withdraw(ObjectKey("team", name))
        self.drain()

    def run(self, name, cluster, cpu=1, ends_by=None, started=None):
        """Tell of a job that runs. The queue's status is not changed."""
        usage = {("default", "cpu"): cpu * 1000}
        running = RunningJob(cluster, "main", usage, 0, started or self.now, ends_by)
        self.scheduler.set_running(ObjectKey("team", name), running)
        self.wait(0)

    def with_room(self):
        """The jobs that have been promised some."""
        proposals = (self.scheduler.proposal_for(each.job.key) for each in self.requests.values())
        records = {each.key.name: each.record for each in proposals if each}
        return [name for name, each in records.items() if each.nominees and not each.queued]

    def reservation(self, name="job"):
        entry = self.record(name).queued
        return entry and entry.reservation

    def nominations(self, name="job"):
        return self.scheduler.proposal_for(self.requests[name].job.key).nominations

    def record(self, name="job"):
        return self.scheduler.proposal_for(self.requests[name].job.key).record

    def message(self, name="job"):
        return self.scheduler.proposal_for(self.requests[name].job.key).message

    def used(self, cluster):
        return self.scheduler.snapshot.cluster(job(), cluster).queue.totals["cpu"].used / 1000
