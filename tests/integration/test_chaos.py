"""One round of the chaos run, and the watcher that it relies on."""

from dispatcher.kube.client import Client
from dispatcher.kube.resources import JOBS
from tests.chaos.run import run_chaos
from tests.chaos.watcher import Watcher
from tests.support.waiting import eventually


async def test_no_fault_loses_a_job_runs_it_twice_wastes_its_work_or_leaks(sandbox, tmp_path):
    report = await run_chaos(sandbox, jobs=30, seed=1, evidence=tmp_path)

    assert not report.problems, "\n".join([*report.problems, f"The logs are in {tmp_path}"])
    assert report.jobs >= 30
    assert report.verdict.redispatched


async def test_the_watcher_sees_what_came_and_went_while_it_was_cut_off(fleet, hold):
    site, watcher = await watch_through_link(fleet, hold)
    await fleet.sandbox.compact_etcd()
    await watcher.catch_up()

    site.link.cut()
    await site.client.delete(JOBS, await site.submit("chaos-000"))
    await site.link.heal()

    await eventually(lambda: any(s.kind == "Job" and s.gone for s in watcher.sightings))
    assert not watcher.gaps


async def test_the_watcher_owns_up_when_etcd_has_forgotten_what_it_missed(fleet, hold):
    site, watcher = await watch_through_link(fleet, hold)

    site.link.cut()
    await site.client.delete(JOBS, await site.submit("chaos-000"))
    await fleet.sandbox.compact_etcd()
    await site.link.heal()

    await eventually(lambda: any("jobs.batch on worker1" in gap for gap in watcher.gaps))


async def watch_through_link(fleet, hold):
    site = fleet.workers["worker1"]
    client = await hold(Client(site.link.rest_config))
    return site, await hold(Watcher.start({"worker1": client}, fleet.namespace))
