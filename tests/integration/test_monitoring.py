"""What the metrics endpoint and the events show of a job's life."""

from itertools import count

import pytest
from structlog.testing import capture_logs

from dispatcher import Plugin, with_adapters, with_placement, with_plugins, with_worker_lost_timeout
from dispatcher.controllers.monitoring import events as event_limits
from dispatcher.controllers.monitoring.events import MAX_NOTE_BYTES
from dispatcher.controllers.workload import retries
from dispatcher.kube.client import Scope
from dispatcher.kube.meta import uid_of
from dispatcher.kube.resources import EVENTS, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.names import REPORTING_CONTROLLER
from dispatcher.sandbox.manifests import FOREVER
from dispatcher_adapters import BatchJob
from tests.support.dispatchers import dispatching
from tests.support.fleet import Worker
from tests.support.metrics import MetricsEndpoint
from tests.support.outcomes import (
    change_cluster,
    check_saying,
    cluster_becomes,
    running_on,
    start_running,
)
from tests.support.waiting import eventually


class Broken(Plugin):
    name = "Broken"

    def score(self, state, job, cluster):
        raise RuntimeError("out of order")


@pytest.fixture
def metrics(sandbox):
    return MetricsEndpoint(sandbox)


@pytest.fixture(autouse=True)
def _no_wait_is_long(monkeypatch):
    """Or a slow machine would add events."""
    monkeypatch.setattr(event_limits, "DELAY_SECONDS", 300)


async def events_of(fleet, obj, *, until=None):
    """Ours about that object, oldest first, once the latest has the reason `until`."""
    __tracebackhide__ = True
    fields = f"regarding.uid={uid_of(obj)},reportingController={REPORTING_CONTROLLER}"
    fields += ",reason!=MultiKueue"  # which repeats another

    async def listed():
        found = await fleet.manager.client.list(EVENTS, Scope(fields=fields))
        return sorted(found.items, key=lambda each: each["eventTime"])

    return await eventually(listed, lambda found: not until or reasons(found)[-1:] == [until])


def reasons(events):
    return [each["reason"] for each in events]


async def test_a_dispatch_and_then_an_outage_show_in_metrics_and_events(fleet, metrics):
    ignored = {"pluginConfig": [{"name": "Broken", "args": {"failurePolicy": "Ignore"}}]}
    options = with_plugins(Broken()), with_placement(profiles=[ignored], spill_after="5m")
    async with dispatching(fleet, metrics.option, with_worker_lost_timeout("1s"), *options):
        for each in fleet.workers.values():
            await cluster_becomes(fleet, each, "Active")
        job, site = await start_running(fleet)

        workload = await fleet.manager.workload_of(job)
        [event] = await events_of(fleet, workload, until="Dispatched")
        assert f'admitted on "{site.name}"' in event["note"]
        assert (event["type"], event["related"]["uid"]) == ("Normal", uid_of(job))
        [on_job] = await events_of(fleet, job, until="Dispatched")
        assert on_job["note"] == event["note"]
        seen, there = await metrics.scrape(), {"cluster_queue": fleet.queue, "cluster": site.name}
        for name in ("dispatched", "admitted"):
            stocks = f"multikueue_workloads_{name}_total"
            assert seen.sum(stocks, **there, replica_role="standalone") == seen.sum(stocks) == 1
        assert seen.sum("dispatcher_dispatch_duration_seconds_count") == 1
        assert seen.sum("dispatcher_running_workloads", **there) == 1
        assert seen.sum("dispatcher_waiting_workloads", cluster_queue=fleet.queue) == 0
        assert seen.sum("dispatcher_leader") == seen.sum("dispatcher_manager_up") == 1
        assert seen.sum("dispatcher_worker_up", cluster=site.name) == 1
        assert seen.sum("dispatcher_requests_total", cluster=site.name, code="201") == 2
        assert seen.sum("dispatcher_requests_total", server="manager", method="PATCH") >= 3
        calls = seen.sum("dispatcher_plugin_duration_seconds_count", plugin="Broken")
        assert seen.sum("dispatcher_plugin_failures_total") == calls > 0
        assert f'"{ObjectKey.of(workload).name}"' not in seen.text

        site.link.cut()

        other = await running_on(fleet, job, attempt=1)
        _, lost, again = await eventually(lambda: events_of(fleet, job), lambda e: len(e) > 2)
        assert (lost["reason"], lost["type"]) == ("WorkerLost", "Warning")
        assert site.name in lost["note"]
        assert again["note"].startswith(f'Attempt 2: The workload was admitted on "{other.name}"')
        cluster = await fleet.manager.client.get(api.MULTIKUEUE_CLUSTERS, ObjectKey("", site.name))
        told = await events_of(fleet, cluster, until="WorkerInactive")
        assert reasons(told) == ["WorkerActive", "WorkerInactive"]
        seen = await metrics.scrape()
        assert seen.sum("dispatcher_worker_up", cluster=site.name) == 0
        assert seen.sum("dispatcher_requests_total", cluster=site.name, code="none") > 0
        assert seen.sum("dispatcher_redispatches_total", reason="WorkerLost") == 1
        assert seen.sum("dispatcher_running_workloads", cluster=other.name) == 1

        await fleet.manager.client.delete(api.MULTIKUEUE_CLUSTERS, cluster)

        await eventually(metrics.scrape, lambda found: site.name not in found.text)


async def test_a_refusal_is_counted_and_told_to_whoever_describes_the_job(fleet, metrics):
    refusing, other = fleet.workers.values()
    refusing.link.fail(403, matching=lambda request: request.method == "POST")
    async with dispatching(fleet, metrics.option):
        await cluster_becomes(fleet, refusing, "Active")
        job = await fleet.submit(annotations={names.PREFERRED_CLUSTERS: refusing.name})

        refused, dispatched = await events_of(fleet, job, until="Dispatched")

        assert refused["reason"] == "Refused"
        assert f'"{refusing.name}" for now: it refused the Workload' in refused["note"]
        assert other.name in dispatched["note"]
        seen = await metrics.scrape()
        assert seen.sum("dispatcher_refusals_total", cluster=refusing.name) == 1
        assert seen.sum("dispatcher_refusals_total", cluster=other.name) == 0
        assert seen.sum("dispatcher_requests_total", cluster=refusing.name, code="403") == 1
        assert seen.sum("multikueue_workloads_dispatched_total", cluster=refusing.name) is None


async def test_a_wait_whose_cause_keeps_changing_makes_no_flood(make_fleet, metrics, monkeypatch):
    monkeypatch.setattr(event_limits, "DELAY_SECONDS", 0)
    monkeypatch.setattr(retries, "MESSAGE_INTERVAL_SECONDS", 0)
    fleet = await make_fleet(Worker("worker1", annotations={names.TAINTS: "closed:NoSchedule"}))
    [site] = fleet.workers.values()
    async with dispatching(fleet, metrics.option):
        job = await fleet.submit(seconds=FOREVER)
        causes = (f"cause{number}:NoSchedule" for number in count())

        async def change_the_cause():
            cause = next(causes)
            await change_cluster(fleet, site, metadata={"annotations": {names.TAINTS: cause}})
            await check_saying(fleet, job, cause)
            return (await metrics.scrape()).sum("dispatcher_events_total", result="suppressed")

        await eventually(change_the_cause)
        workload = await fleet.manager.workload_of(job)
        await metrics.shows(1, "dispatcher_waiting_workloads", cluster_queue=fleet.queue)

        await change_cluster(fleet, site, metadata={"annotations": {names.TAINTS: None}})

        told = reasons(await events_of(fleet, workload, until="Dispatched"))
        assert 0 < told.count("Waiting") <= event_limits.BURST


async def test_a_fault_too_long_for_an_event_is_cut_to_fit(make_fleet, metrics):
    class Faulty(BatchJob):
        def copy_of(self, job):
            raise ValueError("é" * MAX_NOTE_BYTES)

    fleet = await make_fleet(Worker("worker1"))
    async with dispatching(fleet, metrics.option, with_adapters(Faulty())):
        [fault] = await events_of(fleet, await fleet.submit(), until="Fault")

        assert fault["note"].startswith("ValueError('é")
        assert fault["note"].endswith("é...")
        assert (await metrics.scrape()).sum("dispatcher_faults_total") > 0


async def test_jobs_start_though_events_are_forbidden_which_is_said_once(make_fleet, metrics):
    fleet = await make_fleet(Worker("worker1"))
    fleet.manager.link.fail(403, matching=lambda request: request.is_event)
    with capture_logs() as logs:
        async with dispatching(fleet, metrics.option):
            await fleet.worker_of(await fleet.submit())

            await eventually(
                metrics.scrape,
                lambda seen: seen.sum("dispatcher_events_total", result="failed") >= 2,
            )

    assert sum("forbids events" in entry["event"] for entry in logs) == 1
