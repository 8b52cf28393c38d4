"""`dispatcher status`, `explain` and `dashboard` on a live fleet."""

import re
import signal

import aiohttp
import anyio
import orjson
import pytest

from dispatcher import with_placement
from dispatcher.cli.printers.explain import print_explanation
from dispatcher.controllers.workload import retries
from dispatcher.jobs.adapter import AdapterRegistry
from dispatcher.kube.client import Client
from dispatcher.kube.errors import Forbidden
from dispatcher.kube.kubeconfig import Kubeconfig
from dispatcher.kube.resources import JOBS, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.sandbox.manifests import FOREVER
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.errors import ConfigurationError
from dispatcher.tools.status.explain import explain_job
from dispatcher.tools.status.model import watch_fleet
from dispatcher.tools.status.queues import QuotaUsage
from dispatcher_adapters import BatchJob, Pod
from tests.support.dispatchers import COMMAND, Command, config_file, dispatching, kubeconfig_file
from tests.support.fleet import Worker
from tests.support.kinds import KINDS, elastic
from tests.support.manifests import workload_for
from tests.support.waiting import eventually

ADAPTERS = AdapterRegistry([BatchJob(), Pod()])


def rule(kind, *verbs, name=None):
    only = {"resourceNames": [name]} if name else {}
    return {"apiGroups": [kind.group], "resources": [kind.plural], "verbs": list(verbs), **only}


async def user(fleet, name, *rules):
    """The kubeconfig of someone who may do just that."""
    access = await fleet.manager.cluster.service_account(ObjectKey(fleet.namespace, name), rules)
    return fleet.manager.link.route(access).kubeconfig


def client_of(kubeconfig):
    return Client(Kubeconfig.parse(kubeconfig.encode()).rest_config())


def flags(fleet, kubeconfig=None):
    files = "--kubeconfig", kubeconfig_file(fleet, kubeconfig), "--config", config_file(fleet)
    return *files, "-n", fleet.namespace


async def explained(fleet, reference, reason):
    """The job's view, once it has that reason."""
    __tracebackhide__ = True
    explanation = await eventually(
        lambda: explain_job(fleet.manager.client, ADAPTERS, fleet.namespace, reference),
        lambda found: found.parts[0][0].reason == reason,
    )
    print_explanation(explanation, "table")  # for the report of a failure
    return explanation.parts[0]


async def steps_of(fleet, reference):
    explanation = await explain_job(fleet.manager.client, ADAPTERS, fleet.namespace, reference)
    return [step.reason for _, details in explanation.parts for step in details.history]


async def parts_of(fleet, reference):
    explanation = await explain_job(fleet.manager.client, ADAPTERS, fleet.namespace, reference)
    return [(job.kind, job.part) for job, _ in explanation.parts if job.workload]


async def test_the_commands_show_a_running_and_a_waiting_job(make_fleet):
    fleet = await make_fleet(Worker("worker1", cpu="4"), Worker("worker2", cpu="1"))
    large, small = fleet.workers.values()
    async with dispatching(fleet):
        first = await fleet.submit("first", cpu="3", seconds=FOREVER)
        await explained(fleet, "first", "Running")
        await fleet.submit("second", cpu="3", seconds=FOREVER)
        await explained(fleet, "second", "Refused")
        workload = await fleet.manager.workload_of(first)
        owner = await user(
            fleet,
            "owner",
            rule(JOBS, "get", name="first"),
            rule(api.WORKLOADS, "get", name=ObjectKey.of(workload).name),
        )

        explain = await anyio.run_process([COMMAND, "explain", "first", *flags(fleet, owner)])

        assert f"It runs on {large.name}." in explain.stdout.decode()
        assert re.search(f"{small.name} +QuotaFit: too little cpu quota", explain.stdout.decode())
        assert "Not shown: the events in its history" in explain.stdout.decode()

        async with Command.start("dashboard", "--port", "0", *flags(fleet)) as dashboard:
            await dashboard.says("Ctrl-C")
            async with aiohttp.ClientSession(re.search(r"http\S+", dashboard.output)[0]) as session:
                data = await (await session.get("/api/fleet")).json()
            dashboard.process.send_signal(signal.SIGINT)
            assert await dashboard.exit_status() == 130

        worker = next(each for each in data["workers"] if each["name"] == large.name)
        assert (worker["health"], worker["running"], worker["waiting"]) == ("Active", 1, 1)
        assert worker["quota"]["cpu"] == {"used": 3, "capacity": 4}
        assert sorted(job["state"] for job in data["jobs"].values()) == ["Running", "Waiting"]

        async with Command.start("status", "--watch", *flags(fleet)) as status:
            await status.says("1 waiting, 1 running")
            await large.finish_pods(first)
            await status.says("1 running, 1 succeeded")


@pytest.fixture
def every_message(monkeypatch):
    """The dispatcher writes each change of a job's placement record at once."""
    monkeypatch.setattr(retries, "MESSAGE_INTERVAL_SECONDS", 0)


async def shown_as_full(site):
    """Kueue updates a ClusterQueue's status a moment after it admits a Workload."""
    await site.wait_for(
        api.CLUSTER_QUEUES,
        {"metadata": {"name": site.queue}},
        lambda queue: queue.get("status", {}).get("reservingWorkloads"),
    )


@pytest.mark.usefixtures("every_message")
@pytest.mark.parametrize("on_its_nominee", [False, True])
async def test_a_job_that_waited_on_a_full_fleet_shows_the_scores_that_placed_it(
    make_fleet, hold, on_its_nominee
):
    fleet = await make_fleet(Worker("worker1", cpu="4"), Worker("worker2", cpu="4"))
    nominee, other = fleet.workers.values()
    residents = {site: await site.submit(cpu="4", seconds=FOREVER) for site in (nominee, other)}
    for site, resident in residents.items():
        await site.wait_until_running(resident)
        await shown_as_full(site)
    await hold(dispatching(fleet, with_placement(spill_after="5m", max_nominations=1)))
    await fleet.submit(
        "late", seconds=FOREVER, annotations={names.PREFERRED_CLUSTERS: nominee.name}
    )

    waiting, details = await explained(fleet, "late", "Refused")
    assert waiting.message.startswith("It waits for free cpu on ")
    assert [each.note for each in details.scores] == ["no room for cpu"] * 2

    freed, full = (nominee, other) if on_its_nominee else (other, nominee)
    await freed.finish_pods(residents[freed])

    running, details = await explained(fleet, "late", "Running")
    assert running.worker == freed.name
    notes = [(each.worker, each.note) for each in details.scores]
    assert notes == [(freed.name, ""), (full.name, "no room for cpu")]
    if not on_its_nominee:  # a nominee's Kueue may admit the job before it is ranked again
        assert details.scores[0].plugins["LeastAllocated"] == 75


@pytest.mark.usefixtures("every_message")
async def test_a_preempting_job_is_never_called_refused(make_fleet, hold):
    fleet = await make_fleet(Worker("worker1", cpu="1"))
    [site] = fleet.workers.values()
    # With no job to stop, nobody releases this Workload's quota when it is preempted.
    [victim] = await site.create(workload_for(site.job("victim"), "victim"))
    await shown_as_full(site)
    await hold(dispatching(fleet))
    configuration = Configuration(namespace=fleet.secrets_namespace)
    model = await hold(watch_fleet(fleet.manager.client, configuration, fleet.namespace))
    reasons = set()
    model.workloads.cache.changed.connect(
        lambda *_: reasons.update(each.reason for each in model.jobs.values())
    )

    await fleet.submit("urgent", seconds=FOREVER, labels=await fleet.priority(100))

    await site.wait_for(api.WORKLOADS, victim, "Evicted")
    explanation = await eventually(
        lambda: explain_job(fleet.manager.client, ADAPTERS, fleet.namespace, "urgent"),
        lambda found: found.parts[0][1].answers == {site.name: "has its turn to preempt"},
    )
    [(job, _)] = explanation.parts
    assert job.reason == "Preempting"
    assert job.message == f"It is preempting other jobs on {site.name}."
    await site.client.delete(api.WORKLOADS, victim)
    await explained(fleet, "urgent", "Running")
    assert "Preempting" in reasons
    assert "Refused" not in reasons


async def test_explain_follows_a_job_through_trouble(fleet, hold):
    home = fleet.workers["worker1"]
    await hold(dispatching(fleet))
    await fleet.submit("huge", cpu="2000")
    await fleet.submit("astray", annotations={names.CLUSTERS: "nowhere"})
    await fleet.submit("unheld", managed_by=None)
    bare = fleet.manager.job("bare")
    del bare["metadata"]["labels"][api.QUEUE_NAME]
    await fleet.manager.create(bare)
    pinned = {names.CLUSTERS: home.name, names.ON_WORKER_LOST: "Wait"}
    job = await fleet.submit("train", seconds=FOREVER, annotations=pinned)

    await explained(fleet, "huge", "NoQuota")
    await explained(fleet, "jobs.batch/astray", "NoEligibleWorker")
    await explained(fleet, "bare", "NoQueue")
    rejected, _ = await explained(fleet, "unheld", "Rejected")
    assert "managedBy" in rejected.message
    await eventually(lambda: steps_of(fleet, "unheld"), lambda steps: "Rejected" in steps)
    await explained(fleet, "job/train", "Running")
    await home.wait_until_running(job)

    home.link.cut()
    await explained(fleet, "train", "WorkerUnreachable")
    workload = await fleet.manager.evict(await fleet.manager.workload_of(job))
    await fleet.manager.wait_for(
        api.WORKLOADS, workload, lambda found: "is unreachable" in orjson.dumps(found).decode()
    )
    reader = await user(fleet, "reader", rule(api.WORKLOADS, "list"))
    async with client_of(reader) as client:
        [(held, details)] = (await explain_job(client, ADAPTERS, fleet.namespace, "train")).parts
    assert (held.reason, held.worker, details.evictions) == (
        "ClaimHeld",
        home.name,
        {"Preempted": 1},
    )

    for reference, words in ("pod/train", "has no job pod/train"), ("job/", "not of the form"):
        with pytest.raises(ConfigurationError, match=words):
            await explain_job(fleet.manager.client, ADAPTERS, fleet.namespace, reference)


async def test_a_user_sees_what_they_may_read_and_is_told_the_rest(fleet, hold):
    await hold(dispatching(fleet))
    home = await fleet.worker_of(await fleet.submit(cpu="2", seconds=FOREVER))
    configuration = Configuration(namespace=fleet.secrets_namespace)
    readable = (rule(kind, "list", "watch") for kind in (api.WORKLOADS, api.MULTIKUEUE_CLUSTERS))
    viewer, nobody = await user(fleet, "viewer", *readable), await user(fleet, "nobody")

    async with client_of(nobody) as client:
        with pytest.RaisesGroup(Forbidden):
            async with watch_fleet(client, configuration, fleet.namespace):
                pass

    async with (
        client_of(viewer) as client,
        watch_fleet(client, configuration, fleet.namespace) as model,
    ):
        worker = next(each for each in model.workers() if each.name == home.name)
        assert worker.quota["cpu"] == QuotaUsage(used=2, capacity=None)
        [note] = model.hidden()
        assert f"you may not list secrets in {fleet.secrets_namespace}" in note

        assert not model.staleness()
        fleet.manager.link.cut()
        await eventually(model.staleness)
        assert len(model.jobs) == 1


async def test_an_elastic_job_stays_one_entry_with_its_events_as_it_grows(fleet, hold):
    await hold(dispatching(fleet))
    manifest = elastic(fleet.manager.job("stretch", cpu="3", seconds=FOREVER))
    manifest["spec"]["completions"] = 10
    [job] = await fleet.manager.create(manifest)
    await fleet.submit("unheld", managed_by=None)
    configuration = Configuration(namespace=fleet.secrets_namespace)
    model = await hold(
        watch_fleet(fleet.manager.client, configuration, fleet.name, with_events=True)
    )
    await explained(fleet, "stretch", "Running")

    await fleet.manager.client.patch(JOBS, ObjectKey.of(job), {"spec": {"parallelism": 3}})

    def reasons():
        return sorted((each.name, each.reason) for each in model.jobs.values())

    await eventually(lambda: reasons() == [("stretch", "Growing"), ("unheld", "Rejected")])
    assert await parts_of(fleet, "stretch") == [("Job", "")]
    [key] = (key for key, each in model.jobs.items() if each.name == "unheld")
    await eventually(
        lambda: model.details(key), lambda found: "Rejected" in [s.reason for s in found.history]
    )


async def test_pods_are_found_by_their_group_and_their_deployment(fleet):
    members = await fleet.manager.create(*KINDS["pod-group"].sample(fleet.manager))
    [deployment] = await fleet.manager.create(*KINDS["deployment"].sample(fleet.manager))
    [workload] = await fleet.manager.workloads_of(members[0])
    group = [("Pod group", f"{len(members)} Pods")]

    assert await parts_of(fleet, ObjectKey.of(members[0]).name) == group
    assert await parts_of(fleet, ObjectKey.of(workload).name) == group
    await eventually(
        lambda: parts_of(fleet, f"deploy/{ObjectKey.of(deployment).name}"),
        lambda parts: parts == [("Pod", "")] * deployment["spec"]["replicas"],
    )
