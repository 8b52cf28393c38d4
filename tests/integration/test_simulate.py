"""`dispatcher simulate` on a live fleet."""

import anyio
import orjson

from dispatcher import with_config
from dispatcher.kube.resources import JOBS, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.sandbox.manifests import FOREVER, local_queue
from tests.support.dispatchers import COMMAND, config_file, dispatching, kubeconfig_file, write_file
from tests.support.fleet import Worker
from tests.support.roles import identity, set_secret
from tests.support.waiting import eventually

PACK = {"enabled": [{"name": "MostAllocated"}], "disabled": [{"name": "LeastAllocated"}]}
PROFILES = [{"schedulerName": "spread"}, {"schedulerName": "pack", "plugins": {"multiPoint": PACK}}]


async def run(fleet, jobs, *arguments, kubeconfig=None):
    file = write_file(fleet, orjson.dumps(jobs).decode())
    manager = kubeconfig_file(fleet, kubeconfig)
    command = [COMMAND, "simulate", file, "--kubeconfig", manager, "-o", "json", *arguments]
    return await anyio.run_process(command, check=False)


async def simulate(fleet, jobs, *arguments):
    done = await run(fleet, jobs, *arguments)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return orjson.loads(done.stdout)["jobs"]


async def wait_until_reserved(site, cpu):
    def shows_it(queue):
        flavors = queue.get("status", {}).get("flavorsReservation") or [{"resources": []}]
        return any(r["name"] == "cpu" and r["total"] == str(cpu) for r in flavors[0]["resources"])

    await site.wait_for(api.CLUSTER_QUEUES, {"metadata": {"name": site.queue}}, shows_it)


async def test_jobs_go_where_the_simulation_said_and_it_only_read(make_fleet):
    fleet = await make_fleet(
        Worker("worker1", cpu="8"),
        Worker("worker2", cpu="4"),
        Worker("worker3", cpu="2", annotations={names.NAMESPACE_SELECTOR: "team=other"}),
    )
    large, small, _ = fleet.workers.values()
    patch = {"metadata": {"annotations": {names.PROFILE: "pack"}}}
    await fleet.manager.client.patch(api.ADMISSION_CHECKS, ObjectKey("", fleet.check), patch)
    config = config_file(fleet, placement={"spillAfter": "5m", "profiles": PROFILES})
    together = {names.GROUP: "g"}
    async with dispatching(fleet, with_config(config)):
        first = await fleet.submit(
            seconds=FOREVER, annotations=together | {names.CLUSTERS: large.name}
        )
        await large.wait_until_running(first)
        await wait_until_reserved(large, 1)
    jobs = [
        fleet.manager.job("grouped", seconds=FOREVER, annotations=together),
        fleet.manager.job("packed", seconds=FOREVER, cpu="3", labels=await fleet.priority(10)),
        fleet.manager.job("spilled", seconds=FOREVER, cpu="3"),
    ]
    for site in fleet.sites:
        await eventually(lambda link=site.link: link.open_watches == 0)
        site.link.requests.clear()

    results = await simulate(fleet, jobs, "--config", config)

    for site in fleet.sites:
        assert {request.method for request in site.link.requests} == {"GET"}
    foretold = [each["placement"]["cluster"] for each in results]
    assert foretold == [large.name, small.name, large.name]
    assert [each["priority"] for each in results] == [0, 10, 0]
    async with dispatching(fleet, with_config(config)):
        for job, cluster in zip(jobs, foretold, strict=True):
            site = await fleet.worker_of(await fleet.manager.client.create(JOBS, job))
            assert site.name == cluster


async def test_what_cannot_be_seen_is_shown_as_such(make_fleet):
    fleet = await make_fleet(Worker("worker1"), Worker("worker2"), Worker("worker3"))
    hidden, silent, gone = fleet.workers.values()
    role = await identity(hidden, without=["clusterqueues"])
    await set_secret(fleet, hidden, role)
    silent.link.hang()
    gone.link.cut()
    await fleet.manager.apply(local_queue("astray", fleet.namespace, "nowhere"))
    jobs = [fleet.manager.job(), fleet.manager.job(labels={api.QUEUE_NAME: "astray"})]
    racing = config_file(fleet, placement={"strategy": "AllAtOnce"})

    tried, astray = await simulate(fleet, jobs, "--config", config_file(fleet), "--compare", racing)

    placement = tried["placement"]
    assert (placement["outcome"], placement["cluster"]) == ("Unconfirmed", hidden.name)
    assert tried["compared"] == placement
    reasons = {each["name"]: each["reason"] for each in placement["clusters"]}
    assert reasons[hidden.name] == "quota unknown"
    assert reasons[silent.name] == "unreachable: no answer within 5s"
    assert reasons[gone.name].startswith("unreachable: ")
    assert astray["placement"]["outcome"] == "NotDispatched"
    assert astray["placement"]["reason"] == "the manager has no ClusterQueue nowhere"


async def test_it_says_when_it_assumes_the_default_settings(fleet):
    done = await run(fleet, [fleet.manager.job()])

    assert "note: The default settings are used" in done.stderr.decode()


async def test_a_manager_that_cannot_be_read_is_one_line_with_the_remedy(fleet):
    jobs, config = [fleet.manager.job()], ("--config", config_file(fleet))
    limited = await identity(fleet.manager, without=["secrets"])

    forbidden = await run(fleet, jobs, *config, kubeconfig=limited)
    fleet.manager.link.cut()
    unreachable = await run(fleet, jobs, *config)

    for done, words in (forbidden, "cannot list secrets"), (unreachable, "Check the kubeconfig"):
        [line] = done.stderr.decode().splitlines()
        assert done.returncode == 1
        assert line.startswith("error: ")
        assert words in line
