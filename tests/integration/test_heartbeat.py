"""The heartbeat on a real API server, and workers' health under a controllerName of one's own."""

import time

import pytest

from dispatcher import with_config, with_leader_election, with_mode
from dispatcher.controllers import heartbeat as controller
from dispatcher.fleet.outage import report_type
from dispatcher.kube.meta import condition_of
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api, heartbeat, names
from dispatcher.sandbox import manifests
from dispatcher.tools.status.heartbeats import read_heartbeats
from tests.support.dispatchers import config_file, dispatching
from tests.support.fleet import Worker
from tests.support.outcomes import change_cluster, check_becomes, cluster_becomes
from tests.support.waiting import eventually

ACME = "acme.example/dispatcher"


@pytest.fixture(autouse=True)
def _quick_heartbeat(monkeypatch):
    monkeypatch.setattr(controller, "RENEW_SECONDS", 0.6)


async def status_becomes(fleet, state):
    __tracebackhide__ = True

    async def status():
        return (await read_heartbeats(fleet.manager.client)).status([fleet.check])

    return await eventually(status, lambda found: found.state == state)


async def test_only_the_api_servers_clock_counts(make_fleet, monkeypatch):
    fleet = await make_fleet(Worker("worker1"))
    await status_becomes(fleet, "Unknown")
    real = time.time
    monkeypatch.setattr(heartbeat, "timestamp", lambda: time.strftime("2001-01-01T00:%M:%SZ"))
    monkeypatch.setattr(time, "time", lambda: real() + 3600)

    async with dispatching(fleet):
        await status_becomes(fleet, "Running")
        check = await fleet.manager.client.get(api.ADMISSION_CHECKS, ObjectKey("", fleet.check))
        first = heartbeat.Heartbeat.on(check)
        await fleet.manager.wait_for(
            api.ADMISSION_CHECKS,
            check,
            lambda found: heartbeat.Heartbeat.on(found).renewed_at > first.renewed_at,
        )
        await check_becomes(fleet, "Active")

    assert "is not being updated" in (await status_becomes(fleet, "Down")).message


async def test_one_check_has_the_heartbeat_for_all_and_it_outlasts_a_takeover(make_fleet, hold):
    fleet = await make_fleet(Worker("worker1"), controller_name=ACME)
    other = manifests.admission_check(f"a-{fleet.name}", ACME, config=fleet.name)
    await fleet.manager.apply(other)
    election = {"leaderElect": True, "resourceName": "odd", "resourceNamespace": fleet.namespace}
    settings = with_config(config_file(fleet, leaderElection=election))
    await hold(dispatching(fleet, settings, with_leader_election(True), with_mode("Nominate")))

    await status_becomes(fleet, "Running")
    ours = await fleet.manager.client.get(api.ADMISSION_CHECKS, ObjectKey("", fleet.check))
    assert condition_of(ours, names.HEARTBEAT) is None
    found = await fleet.manager.client.get(api.ADMISSION_CHECKS, ObjectKey.of(other))
    assert heartbeat.Heartbeat.on(found).seconds == 15 + 2

    await fleet.manager.client.delete(api.ADMISSION_CHECKS, found)
    await fleet.manager.wait_for(api.ADMISSION_CHECKS, ours, names.HEARTBEAT)


async def test_a_dispatcher_that_cannot_watch_workloads_counts_as_down(make_fleet, hold):
    fleet = await make_fleet(Worker("worker1"))
    await hold(dispatching(fleet))
    await status_becomes(fleet, "Running")

    fleet.manager.link.fail(500, matching=lambda request: request.path.endswith("/workloads"))
    fleet.manager.link.drop_watches()
    await status_becomes(fleet, "Down")

    await fleet.manager.link.heal()
    await status_becomes(fleet, "Running")


async def test_with_its_own_name_it_reports_on_the_workers_that_it_uses(make_fleet, hold):
    fleet = await make_fleet(Worker("worker1"), Worker("worker2"), controller_name=ACME)
    kept, dropped = fleet.workers.values()
    await hold(dispatching(fleet))

    async def has_conditions(site, *kinds):
        await fleet.manager.wait_for(
            api.MULTIKUEUE_CLUSTERS,
            {"metadata": {"name": site.name}},
            lambda found: tuple(c["type"] for c in found["status"].get("conditions", ())) == kinds,
        )

    for site in kept, dropped:
        await cluster_becomes(fleet, site, "Active")
        await has_conditions(site, report_type(ACME))

    only_kept = {"spec": {"clusters": [kept.name]}}
    await fleet.manager.client.patch(api.MULTIKUEUE_CONFIGS, ObjectKey("", fleet.name), only_kept)
    await has_conditions(dropped)

    await change_cluster(fleet, kept, metadata={"annotations": {names.CONTROLLER_NAME: ACME}})
    await has_conditions(kept, "Active")
