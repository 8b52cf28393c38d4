"""A real Prometheus scrapes dispatcher processes through evictions and two changes of leader."""

import json
import math
import re
import signal
import time
from collections import Counter
from pathlib import Path

import orjson
import pytest

from dispatcher.controllers.accounting import controller
from dispatcher.controllers.accounting.checkpoint import Checkpoint
from dispatcher.kube.meta import true_condition, uid_of, unix_time
from dispatcher.kube.resources import JOBS, NAMESPACES, ObjectKey
from dispatcher.kueue import api, heartbeat, names
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox import manifests
from dispatcher.sandbox.kueue_standin import status
from dispatcher.sandbox.resources import new
from tests.support.dispatchers import dispatching, run_command
from tests.support.fleet import Site, Worker
from tests.support.gpu_watcher import GPU, GpuWatcher
from tests.support.kinds import KINDS
from tests.support.metrics import MetricsEndpoint
from tests.support.outcomes import event_on, start_running
from tests.support.prometheus import JOB, Prometheus, program
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
[GPU_HOURS] = re.findall(r"```promql\n(.*?)```", (ROOT / "docs/usage.md").read_text(), re.DOTALL)
DASHBOARD = json.loads((ROOT / "config/monitoring/dashboard.json").read_text())
LEASE_SECONDS = 8
SETTINGS = {
    "leaderElection": {
        "resourceName": "lease",
        "leaseDuration": f"{LEASE_SECONDS}s",
        "renewDeadline": f"{LEASE_SECONDS - 1}s",
        "retryPeriod": "200ms",
    },
    "adapters": {"enabled": ["batch/job", "workload.codeflare.dev/appwrapper"]},
    "placement": {
        "profiles": [
            {
                "plugins": {"multiPoint": {"enabled": [{"name": "cost"}]}},
                "pluginConfig": [{"name": "cost", "args": {"guestURL": "builtin://cost"}}],
            }
        ]
    },
}
PRICE = 2.5


class Team:
    """A namespace of its own on each cluster, with a LocalQueue that leads to the fleet's queue."""

    def __init__(self, fleet, name):
        self.name = f"{fleet.name}-{name}"
        self.sites = [Site(each.name, each.cluster, each.link, self.name) for each in fleet.sites]
        self.manager, *self.workers = self.sites
        self._cluster_queue = fleet.queue

    async def __aenter__(self):
        queue = manifests.local_queue(self.name, self.name, self._cluster_queue)
        for site in self.sites:
            await site.apply(new(NAMESPACES, self.name), queue)
        for site in self.workers:  # the manager's waits for a dispatcher
            await site.wait_for(api.LOCAL_QUEUES, queue, "Active")
        return self

    async def __aexit__(self, *_):
        for site in self.sites:
            await site.clear()

    async def start(self, name, gpus, worker, seconds=manifests.FOREVER):
        job = self.manager.job(name, cpu="100m", seconds=seconds)
        job["metadata"]["annotations"] = {names.CLUSTERS: self.workers[worker].name}
        job["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = {GPU: gpus}
        await self.manager.create(job)
        await self.runs(job, worker)
        return job

    async def preempt_on_worker(self, job, worker):
        """Again if need be, as the worker may admit it anew before the dispatcher has looked."""
        site = self.workers[worker]
        first = await site.workload_of(job)

        def preempted(mirror):
            assert uid_of(mirror) == uid_of(first)
            assert Workload(mirror).is_admitted
            assert not Workload(mirror).eviction
            return status.preempted(mirror, "A test said so")

        async def is_evicted_on_manager():
            if Workload(await self.manager.workload_of(job)).attempt:
                return True
            await site.write_status(first, preempted)
            return False

        await eventually(is_evicted_on_manager)

    async def runs(self, job, worker, attempt=0):
        await self.manager.workload_of(
            job, lambda found: Workload(found).attempt == attempt and Workload(found).cluster_name
        )
        await self.workers[worker].wait_until_running(job)


class Scenario:
    def __init__(self, fleet, teams, watcher, prometheus, addresses, hold):
        self.fleet, self.watcher, self.prometheus = fleet, watcher, prometheus
        self.red, self.blue = self.teams = teams
        self.replicas = []
        self._addresses, self._hold = addresses, hold

    async def add_replica(self, until):
        metrics = {"bindAddress": self._addresses[len(self.replicas)]}
        self.replicas.append(await self._hold(run_command(self.fleet, metrics=metrics, **SETTINGS)))
        await self.replicas[-1].says(until, timeout=60)
        return self.replicas[-1]

    async def shows(self, expression):
        __tracebackhide__ = True
        await eventually(lambda: self.prometheus.query(expression, ""), timeout=60)

    async def latest_replica_is_scraped(self):
        """Each team on each worker."""
        labels = f'resource="{GPU}",instance="{self._addresses[len(self.replicas) - 1]}"'
        await self.shows(f"count(dispatcher_resource_seconds_total{{{labels}}}) == 4")

    def attempts(self):
        """The first line for each, as a reader of the logs would keep."""
        lines = [line for each in self.replicas for line in each.output.split("\n")[:-1]]
        entries = [orjson.loads(line) for line in lines if "An attempt ended" in line]
        return list({entry["id"]: entry for entry in reversed(entries)}.values())

    async def errors(self):
        """By team, in GPU seconds. This waits until the jobs have ended, and that is counted."""
        await eventually(self.watcher.gpus_in_use, lambda gpus: not +gpus, timeout=90)
        await self.shows(
            f"timestamp(dispatcher_leader) > {time.time() + 3} and dispatcher_leader == 1"
        )
        hours, watched = (
            await self.prometheus.query(GPU_HOURS, "job_namespace"),
            self.watcher.seconds(),
        )
        return {team.name: hours[team.name] * 3600 - watched[team.name] for team in self.teams}


@pytest.fixture
async def scenario(job_kinds, make_fleet, sandbox, hold, tmp_path):
    program("prometheus")
    priced = {"labels": {"price": "1"}, "annotations": {names.PRICES: f"{GPU}={PRICE}"}}
    fleet = await make_fleet(Worker("worker1", **priced), Worker("worker2", **priced))
    addresses = [MetricsEndpoint(sandbox).address for _ in range(3)]
    prometheus = await hold(Prometheus.start(tmp_path, sandbox.reserve_port(), addresses))
    quota = {"cpu": "8", "memory": "32Gi", GPU: "9999"}
    for site in fleet.sites:
        checks = [fleet.check] if site is fleet.manager else []
        await site.apply(manifests.cluster_queue(fleet.queue, quota, checks))
    teams = [await hold(Team(fleet, name)) for name in ("red", "blue")]
    workers = [site.cluster.access for site in fleet.workers.values()]
    watcher = await hold(GpuWatcher.start(workers, sandbox.certificates.for_clients))
    return Scenario(fleet, teams, watcher, prometheus, addresses, hold)


async def test_prometheus_has_each_teams_hours_and_data_for_the_whole_dashboard(
    scenario, record_property
):
    await dispatch_through_evictions_and_failovers(scenario)
    await check_hours(scenario, record_property)
    await check_log(scenario)
    await check_dashboard(scenario)


async def dispatch_through_evictions_and_failovers(scenario):
    fleet, red, blue = scenario.fleet, scenario.red, scenario.blue
    first = await scenario.add_replica("Became the leader")
    await submit_job_that_is_moved(fleet)
    # Small jobs make the series, so that next to nothing is lost if a first scrape times out.
    small = [(t, await t.start(f"small{n}", 1, n), n) for t in scenario.teams for n in (0, 1)]
    await scenario.latest_replica_is_scraped()
    second = await scenario.add_replica("standing by")
    await scenario.latest_replica_is_scraped()

    steady, ends_in_gap = await red.start("steady", 600, 0), await red.start("brief", 300, 1)
    by_manager, by_worker = (
        await blue.start("evicted", 500, 0),
        await blue.start("preempted", 400, 1),
    )
    await scenario.shows('sum(increase(dispatcher_descheduled_total{dry_run="false"}[1h])) > 0')
    await blue.manager.evict(await blue.manager.workload_of(by_manager))
    await blue.preempt_on_worker(by_worker, 1)
    await blue.runs(by_manager, 0, attempt=1)
    await blue.runs(by_worker, 1, attempt=1)
    await scenario.shows("rate(multikueue_workloads_evicted_total[1m])")

    first.process.kill()
    await red.workers[1].finish_pods(ends_in_gap)
    third = await scenario.add_replica("standing by")
    await red.manager.wait_for(JOBS, ends_in_gap, "Complete")
    await scenario.latest_replica_is_scraped()
    leader = second if "Became the leader" in second.output else third
    await scenario.shows("count(increase(dispatcher_cost_total[1h]) > 0) >= 8")

    leader.process.send_signal(signal.SIGTERM)
    assert await leader.exit_status() == 0
    for team, job, worker in (
        *small,
        (red, steady, 0),
        (blue, by_manager, 0),
        (blue, by_worker, 1),
    ):
        await team.workers[worker].finish_pods(job)


async def submit_job_that_is_moved(fleet):
    """No worker will create its Pod."""
    for site in fleet.workers.values():
        labels = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
        await site.client.patch(NAMESPACES, ObjectKey("", site.namespace), labels)
    await fleet.submit("moved")


async def check_hours(scenario, record_property):
    """A busy machine delays scrapes. More usage shrinks that error, but could hide no gap."""
    in_gap = {scenario.red.name: 600 * LEASE_SECONDS, scenario.blue.name: 900 * LEASE_SECONDS}
    for more_seconds in 15, 30, 60, None:
        errors, watched = await scenario.errors(), scenario.watcher.seconds()
        shares = {team: error / watched[team] for team, error in errors.items()}
        record_property("errors", {team: (errors[team], watched[team]) for team in errors})
        assert all(abs(errors[team]) < in_gap[team] / 2 for team in errors), (errors, in_gap)
        if max(map(abs, shares.values())) < 0.02:
            break
        assert more_seconds, shares
        for team in scenario.teams:
            await team.start(f"more{more_seconds}", 900, 0, more_seconds)
    cost = "sum by (job_namespace) (increase(dispatcher_cost_total[7d]))"
    ratios = await scenario.prometheus.query(f"{cost} / ({GPU_HOURS})", "job_namespace")
    assert ratios == pytest.approx(dict.fromkeys(errors, PRICE), rel=0.001)


async def check_log(scenario):
    expected = {
        ("small0", "Succeeded"): 2,
        ("small1", "Succeeded"): 2,
        ("steady", "Succeeded"): 1,
        ("brief", "Succeeded"): 1,
        ("evicted", "Evicted"): 1,
        ("evicted", "Succeeded"): 1,
        ("preempted", "EvictedByWorker"): 1,
        ("preempted", "Succeeded"): 1,
        ("moved", "Moved"): 1,
    }

    def causes():
        ours = (each for each in scenario.attempts() if not each["job"].startswith("more"))
        return Counter((each["job"], each["cause"]) for each in ours)

    await eventually(causes, lambda found: found == expected)
    [brief] = (each for each in scenario.attempts() if each["job"] == "brief")
    [mirror] = await scenario.red.workers[1].workloads_of(scenario.red.manager.job("brief"))
    finished_at = unix_time(true_condition(mirror, "Finished")["lastTransitionTime"])
    assert 0 <= unix_time(brief["end"]) - finished_at < LEASE_SECONDS / 2  # not at the takeover
    assert brief["requests"] == {"cpu": 0.1, "memory": 100 * 2**20, GPU: 300}
    assert (brief["clusterQueue"], brief["kind"]) == (scenario.fleet.queue, "Job")


async def check_dashboard(scenario):
    """Some panels show only trouble, so this makes some."""
    fleet = scenario.fleet
    [odd] = KINDS["appwrapper"].sample(fleet.manager)
    odd["metadata"].pop("labels", None)
    odd["spec"]["components"][0]["template"]["odd"] = orjson.Fragment(b"[" * 1100 + b"]" * 1100)
    await fleet.manager.create(odd)
    refusing, _ = fleet.workers.values()
    refusing.link.fail(403, matching=lambda request: request.method == "POST")
    await fleet.submit("refused", annotations={names.CLUSTERS: refusing.name})
    await scenario.shows("dispatcher_refusals_total > 0")
    for site in fleet.workers.values():
        site.link.cut()
    fleet.manager.link.fail(500, matching=lambda request: request.path == JOBS.path())
    fleet.manager.link.drop_watches()
    variables = {"$job": JOB, "$resource": GPU, "$__rate_interval": "1m", "$__range": "3h"}

    async def without_data():
        lacking = []
        for target in (each for panel in DASHBOARD["panels"] for each in panel.get("targets", ())):
            expression = re.sub(r"\$\w+", lambda found: variables[found[0]], target["expr"])
            if target.get("instant"):
                values = (await scenario.prometheus.query(expression, "")).values()
            else:
                values = await scenario.prometheus.history(expression)
            if all(map(math.isnan, values)):
                lacking.append(expression)
        return lacking

    await eventually(without_data, lambda lacking: not lacking)
    for variable in DASHBOARD["templating"]["list"][1:]:
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        assert variables[f"${variable['name']}"] in await scenario.prometheus.query(metric, label)


async def test_without_a_lease_the_heartbeat_has_the_last_scrape_and_a_wrong_price_stops_no_job(
    make_fleet, sandbox, monkeypatch
):
    monkeypatch.setattr(controller, "SETTLE_SECONDS", 0)
    fleet = await make_fleet(Worker("worker1", annotations={names.PRICES: "cpu=0,04"}))
    metrics, get = MetricsEndpoint(sandbox), fleet.manager.client.get
    async with dispatching(fleet, metrics.option):
        _, site = await start_running(fleet)
        cluster = await get(api.MULTIKUEUE_CLUSTERS, ObjectKey("", site.name))
        assert "'04' is not a price" in await event_on(fleet, cluster, "InvalidAnnotation")
        await metrics.shows(1, "dispatcher_invalid_prices", cluster=site.name)
        before = time.time()
        await metrics.scrape()
        after = time.time()

    check = await get(api.ADMISSION_CHECKS, ObjectKey("", fleet.check))
    assert before <= Checkpoint.decode(heartbeat.accounted_on(check)).counted <= after
