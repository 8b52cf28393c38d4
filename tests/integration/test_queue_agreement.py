"""The webhook, `doctor`, `simulate` and the controllers judge every queue alike.

Kueue's v1beta2 has no `spec.admissionChecks`. Its conversion turns that field of v1beta1 into a
strategy without `onFlavors`, which is the row `plain`.
"""

from typing import NamedTuple

import anyio
import orjson
from aiohttp.test_utils import TestClient, TestServer

from dispatcher.fleet.live import LiveFleet
from dispatcher.jobs.adapter import AdapterRegistry
from dispatcher.kube.client import Client
from dispatcher.kube.meta import condition_of, merged
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api
from dispatcher.sandbox.manifests import admission_check, cluster_queue, local_queue
from dispatcher.sandbox.resources import new
from dispatcher.serve.queues import QueueLookup
from dispatcher.serve.webhook import Webhook
from dispatcher.settings import loader
from dispatcher.settings.configuration import Configuration
from dispatcher.tools.doctor.run import run_doctor
from dispatcher_adapters import BatchJob
from tests.support.dispatchers import COMMAND, config_file, kubeconfig_file, write_file
from tests.support.fleet import Worker

ADAPTERS = AdapterRegistry([BatchJob()])


class Queue(NamedTuple):
    """It has the flavors `a` and `b`."""

    checks: dict[str, str]
    """Each with the letters of its `onFlavors`."""
    is_ours: bool = True
    fault: str = ""
    kueue_says: str = ""
    """Of a fault, in the condition Active."""


QUEUES = {
    "plain": Queue({"ours": ""}),
    "on-all-flavors": Queue({"ours": "ab"}),
    "beside-a-budget": Queue({"budget": "a", "ours": ""}),
    "on-one-flavor": Queue(
        {"ours": "a"}, fault="only some of its flavors", kueue_says="per flavor"
    ),
    "twice": Queue({"ours": "", "second": ""}, fault="several checks", kueue_says="multiple"),
    "beside-a-dispatcher": Queue({"ours": "", "theirs": ""}, fault="several checks"),
    "beside-a-missing-check": Queue(
        {"ours": "", "absent": ""}, fault="does not exist", kueue_says="missing AdmissionCheck"
    ),
    "beside-provisioning": Queue(
        {"ours": "", "provisioning": ""}, fault="provisioning check", kueue_says="Cannot use both"
    ),
    "no-check": Queue({}, is_ours=False),
    "only-a-budget": Queue({"budget": ""}, is_ours=False),
    "another-dispatchers": Queue({"theirs": "a"}, is_ours=False),
    "only-a-missing-check": Queue({"absent": ""}, is_ours=False),
}
MISSING = ["no-cluster-queue", "no-local-queue"]


async def create_queues(fleet):
    def named(suffix):
        return f"{fleet.name}-{suffix}"

    checks = {
        "ours": (api.MULTIKUEUE, fleet.name),
        "second": (api.MULTIKUEUE, fleet.name),
        "theirs": ("other.example/dispatcher", fleet.name),
        "budget": ("other.example/budget", None),
        "provisioning": (f"{api.GROUP}/provisioning-request", None),
    }
    manager = fleet.manager
    await manager.apply(*(new(api.RESOURCE_FLAVORS, named(each)) for each in "ab"))
    await manager.apply(*(admission_check(named(name), *spec) for name, spec in checks.items()))
    for name, queue in QUEUES.items():
        obj = cluster_queue(named(name), {"cpu": "1"})
        [group] = obj["spec"]["resourceGroups"]
        group["flavors"] = [group["flavors"][0] | {"name": named(each)} for each in "ab"]
        rules = [
            {"name": named(check), "onFlavors": list(map(named, flavors))}
            for check, flavors in queue.checks.items()
        ]
        if rules:
            obj["spec"]["admissionChecksStrategy"] = {"admissionChecks": rules}
        await manager.apply(obj)
    for name in (*QUEUES, "no-cluster-queue"):
        await manager.apply(local_queue(name, fleet.namespace, named(name)))
    for name in checks.keys() - {"provisioning"}:
        await manager.activate_check(named(name))


async def webhook_responses(fleet, jobs, manager=None):
    app = Webhook(ADAPTERS, QueueLookup(manager or fleet.manager.client, api.MULTIKUEUE)).app()
    responses = {}
    async with TestClient(TestServer(app)) as client:
        for name, job in jobs.items():
            request = {"uid": name, "namespace": fleet.namespace, "operation": "CREATE"}
            request["object"] = merged(job, {"spec": {"suspend": True}})  # by Kueue's webhook
            answer = await client.post("/mutate", json={"request": request})
            responses[name] = (await answer.json())["response"]
    return responses


async def simulated_placements(fleet, jobs):
    file = write_file(fleet, orjson.dumps(list(jobs.values())).decode())
    flags = "--kubeconfig", kubeconfig_file(fleet), "--config", config_file(fleet), "-o", "json"
    results = orjson.loads((await anyio.run_process([COMMAND, "simulate", file, *flags])).stdout)
    return {each["queue"]: each["placement"] for each in results["jobs"]}


async def test_all_agree_about_every_queue(make_fleet):
    fleet = await make_fleet(Worker("worker1", cpu="20"))
    await create_queues(fleet)
    [worker] = fleet.workers.values()
    await worker.apply(*(local_queue(name, fleet.namespace, worker.queue) for name in QUEUES))
    jobs = {
        name: fleet.manager.job(name, labels={api.QUEUE_NAME: name}, managed_by=None)
        for name in (*QUEUES, *MISSING)
    }
    configuration = loader.override(Configuration(), {"namespace": fleet.secrets_namespace})

    responses = await webhook_responses(fleet, jobs)
    placements = await simulated_placements(fleet, jobs)
    findings = (await run_doctor(fleet.manager.client, configuration, timeout=30)).findings
    live = await LiveFleet.read(fleet.manager.cluster.rest_config, configuration, ADAPTERS, [])

    for name, queue in QUEUES.items():
        response, placement, title = responses[name], placements[name], f"{fleet.name}-{name}"
        faults = [
            f"{f.message}. {f.remedy}" for f in findings if f"ClusterQueue {title}" in f.message
        ]
        route = live.routes.of_queue(live.manager.cluster_queues.cache[ObjectKey("", title)])
        assert (route is not None) == (queue.is_ours and "theirs" not in queue.checks), name
        if not queue.fault:
            assert (response["allowed"], "patch" in response) == (True, queue.is_ours), name
            assert placement["outcome"] == ("Placed" if queue.is_ours else "NotDispatched"), name
            assert not faults, name
            continue
        [fault] = faults
        assert queue.fault in fault
        assert (placement["outcome"], placement["reason"]) == ("NotDispatched", fault)
        if name == "on-one-flavor":
            assert (response["allowed"], response["status"]["message"]) == (False, fault)
        else:
            assert ("patch" in response, response["warnings"]) == (True, [fault])
    for name in MISSING:
        assert "patch" not in responses[name]
        assert "does not exist yet" in responses[name]["warnings"][0]
        assert placements[name]["outcome"] == "NotDispatched"


async def test_a_job_may_come_before_its_queue_though_namespaces_cannot_be_read(make_fleet):
    fleet = await make_fleet(Worker("worker1"))
    rules = [{"apiGroups": [api.GROUP], "resources": ["*"], "verbs": ["get", "list"]}]
    access = await fleet.manager.cluster.service_account(ObjectKey(fleet.namespace, "hook"), rules)
    job = fleet.manager.job("early", labels={api.QUEUE_NAME: "later"}, managed_by=None)

    async with Client(access.rest_config) as manager:
        responses = await webhook_responses(fleet, {"early": job}, manager)

    assert responses["early"]["allowed"]


async def test_kueue_deactivates_the_queues_that_we_say_it_does(real_kueue, make_fleet):
    fleet = await make_fleet(Worker("worker1"))
    await create_queues(fleet)

    for name, queue in QUEUES.items():
        if queue.is_ours:
            words = queue.kueue_says or "Can admit"
            await fleet.manager.wait_for(
                api.CLUSTER_QUEUES,
                {"metadata": {"name": f"{fleet.name}-{name}"}},
                lambda obj, words=words: words in str(condition_of(obj, "Active")),
            )
