"""Two processes and a Lease. How soon one takes over is for benchmarks/recovery.py to say."""

import signal

from dispatcher import with_config
from dispatcher.kube.resources import LEASES, ObjectKey
from tests.support.dispatchers import config_file, run_command
from tests.support.outcomes import completes, pod_uids, start_running
from tests.support.roles import grant

ELECTION = {
    "resourceName": "lease",
    "leaseDuration": "3s",
    "renewDeadline": "2s",
    "retryPeriod": "500ms",
}


async def start_two(fleet, hold, election, **leader_options):
    leader = await hold(run_command(fleet, leaderElection=election, **leader_options))
    await leader.says("Became the leader")
    link, cluster = fleet.manager.link, fleet.manager.cluster
    linked = await grant(fleet, with_config(config_file(fleet)))
    direct = linked.replace(link.access.server, cluster.access.server)
    standby = await hold(run_command(fleet, leaderElection=election, kubeconfig=direct))
    await standby.says("standing by")
    return leader, standby


async def test_a_standby_takes_over_from_a_killed_leader_with_the_caches_it_has(fleet, hold):
    leader, standby = await start_two(
        fleet, hold, ELECTION | {"leaseDuration": "6s", "renewDeadline": "5s"}
    )
    job, site = await start_running(fleet)
    pods = await pod_uids(site, job)
    assert "Dispatched" not in standby.output
    site.link.requests.clear()

    leader.process.kill()

    await start_running(fleet)
    assert await pod_uids(site, job) == pods
    await completes(fleet, site, job)
    assert not [request for request in site.link.requests if "limit" in request.query]


async def test_a_clean_stop_hands_over_without_waiting_for_the_lease(fleet, hold):
    leader, standby = await start_two(fleet, hold, {"resourceName": "lease", "leaseDuration": "1h"})

    leader.process.send_signal(signal.SIGTERM)

    assert await leader.exit_status() == 0
    await standby.says("Became the leader")
    await start_running(fleet)


async def test_a_leader_that_cannot_renew_stops_before_its_successor_starts(fleet, hold):
    leader, standby = await start_two(fleet, hold, ELECTION)

    fleet.manager.link.fail(500, matching=lambda request: "/leases" in request.path)

    await standby.says("Became the leader")
    await leader.says("No longer the leader")
    assert leader.logged("No longer")["timestamp"] < standby.logged("Became")["timestamp"]
    fleet.manager.link.requests.clear()
    await start_running(fleet)
    assert {r.path for r in fleet.manager.link.requests if r.is_write} <= {
        LEASES.path(*ObjectKey(fleet.secrets_namespace, "lease"))
    }
