"""What a job's owner is told, who may read one namespace on the manager and nothing else."""

import re
import shlex
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace

import pytest

from dispatcher.cli.printers.explain import print_explanation
from dispatcher.controllers import heartbeat
from dispatcher.controllers.monitoring import events
from dispatcher.controllers.pods import record, summary
from dispatcher.controllers.workload import retries
from dispatcher.controllers.workload.decision import reporting
from dispatcher.jobs.adapter import AdapterRegistry
from dispatcher.kube.client import Client
from dispatcher.kube.kubeconfig import find_rest_config
from dispatcher.kube.meta import unix_time
from dispatcher.kube.resources import EVENTS, JOBS, NAMESPACES, PODS, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.sandbox import manifests
from dispatcher.sandbox.manifests import FOREVER
from dispatcher.sandbox.resources import new
from dispatcher.settings.configuration import Configuration
from dispatcher.tools.status.explain import explain_job
from dispatcher.tools.status.jobs import PlaceView
from dispatcher.tools.status.model import watch_fleet
from dispatcher_adapters import BatchJob
from tests.support.dispatchers import dispatching
from tests.support.fleet import Fleet, Site, Worker
from tests.support.outcomes import check_saying, completes, event_on, running_on, start_running
from tests.support.remote_pods import Kubectl, kubectl_as_user, remote_pods
from tests.support.waiting import eventually

ADAPTERS = AdapterRegistry([BatchJob()])
RULES = [
    *(
        {"apiGroups": [kind.group], "resources": [kind.plural], "verbs": ["get", "list", "watch"]}
        for kind in (JOBS, PODS, EVENTS, api.WORKLOADS, api.LOCAL_QUEUES)
    ),
    {"apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"]},
    {"apiGroups": [api.GROUP], "resources": [api.WORKLOADS.plural], "verbs": ["patch"]},
]


@dataclass
class JobOwner:
    fleet: Fleet
    client: Client
    kubectl: Kubectl

    async def is_told(self, name, reason, satisfies=lambda job, details: True):
        """The job's view and details, once it has that reason."""
        __tracebackhide__ = True
        explanation = await eventually(
            lambda: explain_job(self.client, ADAPTERS, self.fleet.namespace, name),
            lambda found: found.parts[0][0].reason == reason and satisfies(*found.parts[0]),
        )
        print_explanation(explanation, "table")  # for the report of a failure
        return explanation.parts[0]

    async def runs(self, command):
        program, *arguments = shlex.split(command)
        assert program == "kubectl"
        return await self.kubectl(*arguments)

    async def reads(self, words, command):
        """A Pod is shown before its container has written anything."""
        __tracebackhide__ = True
        await eventually(lambda: self.runs(command), lambda log: words in log)

    def watches(self):
        return watch_fleet(self.client, Configuration(), self.fleet.namespace, adapters=ADAPTERS)


@pytest.fixture
def owner_in(hold):
    async def make(fleet):
        kubectl = await kubectl_as_user(fleet, rules=RULES)
        client = await hold(Client(find_rest_config(kubectl.kubeconfig, None)))
        return JobOwner(fleet, client, kubectl)

    return make


async def submit_scripted(fleet, name, script, restart_policy="Never"):
    job = fleet.manager.job(name, cpu="100m", seconds=FOREVER)
    job["spec"]["template"]["metadata"]["annotations"] |= script
    job["spec"]["template"]["spec"]["restartPolicy"] = restart_policy
    job["spec"]["backoffLimit"] = 0 if restart_policy == "Never" else 100
    await fleet.manager.create(job)


def has_kubectl_logs(_job, details):
    return details.logs.startswith("kubectl")


def has_step(reason):
    return lambda _job, details: reason in [each.reason for each in details.history]


async def test_the_trouble_of_its_pods_and_how_to_read_their_logs(
    make_fleet, owner_in, hold, monkeypatch
):
    for module in (record, summary):
        monkeypatch.setattr(module, "SLOW_START_SECONDS", 1)
    fleet = await make_fleet(Worker("worker1"))
    [site], owner = fleet.workers.values(), await owner_in(fleet)
    await hold(dispatching(fleet, remote_pods(fleet)))
    await submit_scripted(fleet, "well", {manifests.LOG: "at work"})
    await submit_scripted(fleet, "image", {manifests.WAITING_REASON: "ImagePullBackOff"})
    await submit_scripted(fleet, "no-node", {manifests.UNSCHEDULABLE_ON: "worker1"})
    crash = {manifests.WAITING_REASON: "CrashLoopBackOff", manifests.PREVIOUS_LOG: "last words"}
    await submit_scripted(fleet, "crash", crash, "OnFailure")
    oom = {manifests.RUN_SECONDS: "0", manifests.EXIT_REASON: "OOMKilled", manifests.LOG: "full"}
    await submit_scripted(fleet, "oom", oom)

    _, details = await owner.is_told("well", "Running", has_kubectl_logs)
    await owner.reads("at work", details.logs)
    job, details = await owner.is_told("image", "ImageError")
    assert (job.state, job.pods, details.logs) == ("Starting", "1 pending", "")
    assert "ImagePullBackOff" in job.message
    assert "pull Secret" in job.advice
    job, details = await owner.is_told("no-node", "Unschedulable")
    assert (job.state, job.worker) == ("Starting", site.name)
    assert details.problems[0].message.rstrip(".") in job.message
    job, details = await owner.is_told("crash", "CrashLoop", has_kubectl_logs)
    assert (job.state, job.pods) == ("Starting", "1 crashing")
    await owner.reads("last words", details.logs)
    job, details = await owner.is_told(
        "oom", "Failed", lambda *both: both[1].problems and has_kubectl_logs(*both)
    )
    assert "container main ended with exit code 137 (OOMKilled)" in job.message
    await owner.reads("full", details.logs)

    restricted = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    await site.client.patch(NAMESPACES, ObjectKey("", fleet.namespace), restricted)
    await fleet.submit("forbidden")
    job, _ = await owner.is_told("forbidden", "FailedCreate")
    assert "violates PodSecurity" in job.message
    async with owner.watches() as model:
        await eventually(
            lambda: [each.name for each in model.jobs.values() if not each.warning] == ["well"]
        )
        [crash] = (key for key, each in model.jobs.items() if each.name == "crash")
        assert "last words" in await owner.runs((await model.details(crash)).logs)


async def test_what_to_change_when_no_worker_can_take_it(make_fleet, owner_in, hold, monkeypatch):
    monkeypatch.setattr(events, "DELAY_SECONDS", 0)
    monkeypatch.setattr(retries, "MESSAGE_INTERVAL_SECONDS", 0)
    cordon = {names.TAINTS: f"{names.CORDONED}:NoSchedule"}
    fleet = await make_fleet(Worker("worker1", cpu="16"), Worker("worker2", annotations=cordon))
    (free, closed), owner = fleet.workers.values(), await owner_in(fleet)
    await hold(dispatching(fleet))
    misspelt = free.name.replace("worker", "wroker")
    cases = {
        "large": ({"cpu": "20"}, "the job needs 20, and the most is 16", "Ask for less cpu"),
        "selective": (
            {"annotations": {names.CLUSTER_SELECTOR: "region=mars"}},
            'cluster-selector "region=mars"',
            f"Change the annotation {names.CLUSTER_SELECTOR}",
        ),
        "misspelt": (
            {"annotations": {names.CLUSTERS: misspelt}},
            f'"{misspelt}", which is no worker of its queue',
            f"did you mean {free.name}?",
        ),
    }

    for name, (options, cause, remedy) in cases.items():
        submitted = await fleet.submit(name, **options)

        job, _ = await owner.is_told(name, "NoEligibleWorker")
        assert re.search(f"{free.name}: [^.]*{cause}", job.message)
        assert f"{closed.name}: cordoned for maintenance." in job.message
        assert remedy in job.advice
        await check_saying(fleet, submitted, cause, remedy, free.name)
        note = await event_on(fleet, submitted, "Waiting")
        assert cause in note
        assert remedy in note


async def test_both_sides_of_a_quick_preemption(make_fleet, owner_in, hold, monkeypatch):
    monkeypatch.setattr(events, "DELAY_SECONDS", 300)  # or a busy machine would add a step
    fleet = await make_fleet(Worker("worker1", cpu="1"))
    owner = await owner_in(fleet)
    await hold(dispatching(fleet))
    victim, site = await start_running(fleet, "victim")

    urgent, _ = await start_running(fleet, "urgent", labels=await fleet.priority(100))

    _, details = await owner.is_told("urgent", "Running", has_step("Preempting"))
    assert details.logs == f"dispatcher logs job/urgent -n {fleet.namespace}"
    job, _ = await owner.is_told("victim", "Refused")
    assert "starts from the beginning" in job.advice

    await completes(fleet, site, urgent)
    await running_on(fleet, victim, attempt=1)

    await event_on(fleet, victim, "Redispatching")
    _, details = await owner.is_told(
        "victim", "Running", lambda job, details: job.pods and has_step("PodsReady")(job, details)
    )
    steps = [each for each in details.history if each.reason not in ("Nominated", "QuotaReserved")]
    assert [each.reason for each in steps] == [
        "Created",
        "Admitted",
        "Evicted",
        "Admitted",
        "PodsReady",
    ]
    assert steps[2].message.startswith(
        f'Dispatching again: on "{site.name}", the job was evicted: '
    )
    assert steps[2].message.endswith("Its next run starts from the beginning.")


async def test_its_place_and_its_time_for_an_administrator_and_for_an_owner(
    make_fleet, owner_in, hold, monkeypatch
):
    monkeypatch.setattr(retries, "MESSAGE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(heartbeat, "RENEW_SECONDS", 1)
    fleet = await make_fleet(Worker("worker1", cpu="4"))
    [site], owner = fleet.workers.values(), await owner_in(fleet)
    administrator, rivals = replace(owner, client=fleet.manager.client), f"{fleet.name}-rivals"
    for each in fleet.manager, site:
        theirs = Site(each.name, each.cluster, each.link, rivals)
        (await hold(AsyncExitStack())).push_async_callback(theirs.clear)
        await theirs.apply(new(NAMESPACES, rivals))
        await theirs.apply(manifests.local_queue(fleet.queue, rivals, fleet.name))
    await site.set_queue(preemption={"withinClusterQueue": "Never"})
    resident = fleet.manager.job("resident", cpu="3", seconds=FOREVER)
    resident["spec"]["activeDeadlineSeconds"] = 3600
    high = await fleet.priority(100)
    big = fleet.manager.job("big", cpu="4", seconds=FOREVER, labels=high)
    big["metadata"]["namespace"] = rivals

    async def start_of_big():
        [(_, details)] = (await explain_job(fleet.manager.client, ADAPTERS, rivals, "big")).parts
        return details.queued

    async with dispatching(fleet):
        await running_on(fleet, *await fleet.manager.create(resident))
        await fleet.manager.create(big)
        found = await eventually(start_of_big, lambda found: found and found.start_by)
        assert 3500 < unix_time(found.start_by) - time.time() < 3900
        assert (found.reservation.worker, found.reservation.resources["cpu"]) == (site.name, 4)

        await fleet.submit("small", cpu="1")
        _, details = await administrator.is_told("small", "Queued")
        assert details.place == PlaceView(position=2, ahead=1, counted=2)
        assert [each.job for each in details.queued.reserved_for_others] == [f"{rivals}/big"]
        async with administrator.watches() as model:
            [key] = (key for key, each in model.jobs.items() if each.name == "small")
            assert (await model.details(key)).queued == details.queued

        job, details = await owner.is_told("small", "Queued")
        assert details.place == PlaceView(position=None, ahead=0, counted=1)
        assert rivals not in repr((job, details))
        async with owner.watches() as model:
            assert (await model.details(key)).queued == details.queued

    found = await eventually(start_of_big, lambda found: not found.start_by)
    assert "the dispatcher is down" in found.start_note


async def test_what_keeps_it_from_a_worker(make_fleet, owner_in, hold, monkeypatch):
    monkeypatch.setattr(reporting, "_BRIEF_OUTAGE_SECONDS", 0)
    monkeypatch.setattr(retries, "MESSAGE_INTERVAL_SECONDS", 0)
    fleet = await make_fleet(Worker("worker1"), Worker("worker2"))
    owner, local = await owner_in(fleet), f"{fleet.name}-local"
    await fleet.manager.apply(
        new(api.RESOURCE_FLAVORS, local),
        manifests.cluster_queue(local, {"cpu": "4", "memory": "4Gi"}),
        manifests.local_queue(local, fleet.namespace, local),
    )
    await hold(dispatching(fleet))
    await fleet.submit("astray", labels={api.QUEUE_NAME: "absent"})
    await fleet.submit("stranded", labels={api.QUEUE_NAME: local})
    train, _ = await start_running(fleet, "train")

    job, _ = await owner.is_told("astray", "Inadmissible")
    assert "absent" in job.message
    assert fleet.queue in await owner.runs(job.command)

    stranded, _ = await owner.is_told("stranded", "Stranded")
    async with owner.watches() as model:
        assert stranded in model.jobs.values()

    await fleet.manager.set_active(await fleet.manager.workload_of(train), False)
    job, _ = await owner.is_told("train", "Deactivated", lambda job, _: not job.worker)
    assert job.message == "It was deactivated."
    await owner.runs(job.command)
    site = await running_on(fleet, train, attempt=1)

    site.link.fail(401)
    site.link.drop_watches()
    symptom = "does not accept the dispatcher's credentials"
    job, _ = await owner.is_told(
        "train", "WorkerUnreachable", lambda job, _: symptom in job.message
    )
    await fleet.submit("late", annotations={names.CLUSTERS: site.name})
    late, _ = await owner.is_told("late", "NoEligibleWorker")
    assert f"{site.name}: {symptom}." in late.message
    assert "unreachable" not in job.message
