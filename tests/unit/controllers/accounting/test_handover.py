"""Changes of leader, against what a model of Prometheus makes of the scrapes."""

import math
import random
from collections import Counter
from itertools import count

import pytest

from dispatcher.controllers.accounting.checkpoint import MAX_BEHIND, Checkpoint
from dispatcher.controllers.accounting.controller import UNSCRAPED_SECONDS
from dispatcher.kube.meta import timestamp
from dispatcher.kueue import heartbeat, names
from tests.unit.controllers.accounting.replica import GPU, WORKERS, Job, Replica

pytestmark = pytest.mark.usefixtures("ended")

SCRAPE_SECONDS, LEASE_SECONDS = 30, 15


class History:
    """Random jobs, outages and changes of leader, a second at a time.

    Everything happens just before a second ends, where a timestamp loses next to nothing.
    """

    def __init__(self, servers, seed, replicas, *, kills):
        self.servers, self.random = servers, random.Random(seed)
        self.has_standby, self.kills = replicas == "two", kills
        self.has_lease = replicas != "unelected"
        self.used, self.scraped = Counter(), Counter()
        self.doubled = Counter()
        self.attempts = set()
        self._running, self._unreported = {}, []
        self._names = map("job{}".format, count())
        self._samples, self._phases = {}, {}
        self._stored, self._leader, self._standby = "", None, None
        self._second = 0
        self._scraped_since_stored = Counter()

    async def run(self):
        self.servers.wait(0.9999)
        self._standby = self._new_replica() if self.has_standby else None
        await self._take_over(self._new_replica())
        for _ in range(4):
            self._pass(self.random.randrange(3 * SCRAPE_SECONDS, 6 * SCRAPE_SECONDS))
            await self._change_leader()
        for name in WORKERS:
            self.servers.heal(name)
        self._report_results()
        for job in list(self._running):
            self._finish(job)
        self._pass(3 * SCRAPE_SECONDS, is_busy=False)

    async def _change_leader(self):
        if not self.has_standby:  # nothing is left of an evicted attempt for a new process to find
            self._pass(2 * SCRAPE_SECONDS + 10, evicts=False)
        leader, self._leader = self._leader, None
        if self.kills:
            if self.random.random() < 0.5:  # at the worst moment
                self._scrape(leader)
            self.doubled.update(self._scraped_since_stored)
            self._scraped_since_stored.clear()
        else:
            await leader.step_down()
            self._store(leader)
        await leader.exit()
        self._pass(LEASE_SECONDS if self.kills or not self.has_standby else 0)
        successor = self._standby or self._new_replica()
        self._standby = self._new_replica() if self.has_standby else None
        await self._take_over(successor)

    def _new_replica(self):
        check = {"metadata": {"name": "check"}}
        stored = "" if self.has_lease else self._stored
        replica = Replica(self.servers, heartbeat.renewal(check, 30, "Mirror", stored)["status"])
        if self.has_lease:
            replica.accounting.follow_lease({names.ACCOUNTED: self._stored})
        self._phases[replica] = self.random.randrange(SCRAPE_SECONDS)
        return replica

    async def _take_over(self, replica):
        self._leader = replica
        await replica.lead()

    def _store(self, leader):
        self._stored = leader.accounting.checkpoint()
        self._scraped_since_stored.clear()
        if self._standby:
            self._standby.accounting.follow_lease({names.ACCOUNTED: self._stored})

    def _pass(self, seconds, *, is_busy=True, evicts=True):
        for _ in range(seconds):
            second = self._second = self._second + 1
            if self._leader and second % (2 if self.has_lease else 10) == 0:
                self._store(self._leader)
            if is_busy:
                self._act(evicts=evicts)
            self._report_results()
            for replica in self.servers.replicas:
                if second % SCRAPE_SECONDS == self._phases[replica]:
                    self._scrape(replica)
            for job, gpus in self._running.items():
                self.used[job.key.namespace, job.cluster, GPU] += gpus
            self.servers.wait(1)

    def _scrape(self, replica):
        """As `increase()` does, it cannot count a series' first value."""
        for series, value in replica.scrape().items():
            before = self._samples.get((replica, series), value)
            assert value >= before
            self.scraped[series] += value - before
            self._scraped_since_stored[series] += value - before
            self._samples[replica, series] = value

    def _act(self, *, evicts):
        chance, cluster = self.random.random(), self.random.choice(WORKERS)
        job = self.random.choice(list(self._running)) if self._running else None
        unreachable = self.servers.unreachable
        if chance < 0.12 and self._leader and cluster not in unreachable:
            team, gpus = f"team{self.random.randrange(6)}", self.random.randint(1, 8)
            job = Job(self.servers, next(self._names), team, gpus=gpus, stock=gpus % 2 == 0)
            self._start(job, cluster, gpus)
        elif 0.12 <= chance < 0.2 and job:
            self._finish(job)
        elif 0.2 <= chance < 0.25 and job and self._leader and evicts and not unreachable:
            job.evict()
            self._start(job, cluster, self._running[job])
        elif chance > 0.995:
            self.servers.cut(cluster)
        elif chance > 0.96 and cluster in unreachable:
            self.servers.heal(cluster)

    def _start(self, job, cluster, gpus):
        self._running[job.start(cluster)] = gpus
        stats = job.workload["status"].get("schedulingStats", {"evictions": [{"count": 0}]})
        self.attempts.add(f"{job.key.name}/{stats['evictions'][0]['count'] + 1}")

    def _finish(self, job):
        job.finish_on_worker()
        del self._running[job]
        self._unreported.append(job)

    def _report_results(self):
        for job in list(self._unreported) if self._leader else ():
            if job.cluster not in self.servers.unreachable:
                self._unreported.remove(job)
                job.finish_on_manager()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("replicas", ["two", "one", "unelected"])
@pytest.mark.parametrize("kills", [False, True], ids=["planned", "killed"])
async def test_nothing_is_dropped_and_only_a_scrape_just_before_a_kill_is_doubled(
    servers, ended, seed, replicas, kills
):
    history = History(servers, seed, replicas, kills=kills)

    await history.run()

    assert +history.scraped == pytest.approx(history.used + history.doubled, abs=0.1)
    assert {line["id"] for line in ended()} == history.attempts


async def test_a_new_process_counts_a_finished_job_whose_mirror_is_gone(servers, ended):
    await (first := Replica(servers)).lead()
    old, recent = Job(servers, "old", stock=True).start(), Job(servers, stock=True).start()
    servers.wait(9)
    old.finish()
    for pause in 0, 10:
        servers.wait(pause)
        first.scrape()
    stored = first.accounting.lease_annotations()
    await first.exit()
    servers.wait(7.5)
    recent.finish()
    for job in old, recent:
        job.remove_mirror()
    servers.wait(100)

    (second := Replica(servers)).accounting.follow_lease(stored)
    await second.lead()

    assert [second.scrape(), second.scrape()] == [{("team", "a", GPU): each} for each in (0, 10)]
    assert [line["job"] for line in ended()] == ["old", "train"]
    assert ended()[1]["end"] == timestamp(servers.now - 99.5).replace("Z", ".000Z")


async def test_a_new_process_waits_for_a_worker_to_say_when_a_finished_job_ended(servers):
    await (first := Replica(servers)).lead()
    servers.wait(0.5)
    job, stored = Job(servers).start(), first.accounting.lease_annotations()
    servers.wait(10)
    job.finish_on_worker()
    servers.wait(100)
    job.finish_on_manager()
    await first.exit()
    servers.cut("a")
    (second := Replica(servers)).accounting.follow_lease(stored)
    await second.lead()
    servers.wait(10)

    servers.heal("a")

    assert [second.scrape(), second.scrape()] == [{("team", "a", GPU): each} for each in (0, 10)]


async def test_the_checkpoint_moves_on_though_nobody_scrapes(servers):
    await (leader := Replica(servers)).lead()
    Job(servers).start()
    servers.wait(3600)

    checkpoint = Checkpoint.decode(leader.accounting.checkpoint())

    assert checkpoint.counted_on("a") > servers.now - UNSCRAPED_SECONDS - 60


@pytest.mark.parametrize(
    "stored", ["", "{", '{"counted": NaN, "logged": 0}', '{"counted": 1e12, "logged": 1e12}']
)
async def test_without_a_sane_checkpoint_counting_starts_now(servers, ended, stored):
    job = Job(servers).start()
    servers.wait(100)
    (leader := Replica(servers)).accounting.follow_lease({names.ACCOUNTED: stored})
    await leader.lead()
    leader.scrape()
    servers.wait(10)
    job.finish()
    servers.wait(10)

    assert leader.scrape() == {("team", "a", GPU): 10}
    assert len(ended()) == 1


def test_the_largest_checkpoint_fits_in_a_condition():
    behind = {f"{number:0253}": math.pi * 1e9 for number in range(MAX_BEHIND)}

    assert len(Checkpoint(counted=1, logged=1, behind=behind).encode()) < 32_000
