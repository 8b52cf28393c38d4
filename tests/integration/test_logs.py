"""`dispatcher logs`, through an API server that proxies to the kubelet's stand-in."""

import asyncio
from dataclasses import replace

import pytest

from dispatcher import with_retain_finished
from dispatcher.fleet.lookup import find_job
from dispatcher.kube.client import Client
from dispatcher.kube.errors import Unreachable
from dispatcher.kube.meta import condition_of, true_condition, uid_of
from dispatcher.kube.resources import CONFIG_MAPS, JOBS, PODS, STATEFUL_SETS, ObjectKey
from dispatcher.kueue.api import WORKLOADS
from dispatcher.sandbox.credentials import kubeconfig_for
from dispatcher.sandbox.manifests import FOREVER, LOG, UNSCHEDULABLE_ON
from dispatcher.sandbox.resources import new
from dispatcher.settings.errors import ConfigurationError
from dispatcher.tools.logs import follow
from dispatcher.tools.logs.reader import LogReader
from tests.support.dispatchers import Command, dispatching, write_file
from tests.support.fleet import Worker
from tests.support.kinds import KINDS
from tests.support.manifests import rule
from tests.support.outcomes import completes, running_on
from tests.support.remote_pods import remote_pods
from tests.support.waiting import eventually
from tests.support.webhook import Serving


@pytest.fixture
async def fleet(make_fleet):
    return await make_fleet(Worker("worker1"))


def talkative(fleet, name, text, **options):
    job = fleet.manager.job(name, seconds=FOREVER, **options)
    template = job["spec"]["template"]
    template["metadata"]["annotations"][LOG] = text
    return job


def own_kubeconfig(fleet, **contexts):
    others = (replace(access, name=name) for name, access in contexts.items())
    return write_file(fleet, kubeconfig_for(fleet.manager.cluster.access, *others))


async def logs(fleet, reference, kubeconfig=None, **options):
    site, written = fleet.workers["worker1"], []
    manager = options.pop("manager", fleet.manager.client)
    reader = LogReader(
        namespace=fleet.namespace,
        reference=reference,
        kubeconfig=kubeconfig or own_kubeconfig(fleet, **{site.name: site.cluster.access}),
        write=written.append,
        note=lambda text: written.append(f"note: {text}\n".encode()),
        **{"worker_context": None, "container": None, "follow": False, "tail": None, **options},
    )
    kinds = JOBS, PODS, STATEFUL_SETS
    await reader.read(manager, await find_job(manager, kinds, fleet.namespace, reference))
    return b"".join(written).decode()


async def refusal(*arguments, **options):
    with pytest.raises(ConfigurationError) as raised:
        await logs(*arguments, **options)
    return str(raised.value)


def owned_by(owner, obj):
    reference = {field: owner[field] for field in ("apiVersion", "kind")}
    reference |= {"name": ObjectKey.of(owner).name, "uid": uid_of(owner)}
    obj["metadata"]["ownerReferences"] = [reference]
    return obj


async def test_it_follows_each_pod_to_its_end_with_the_users_own_rights(fleet):
    site = fleet.workers["worker1"]
    rules = [rule(JOBS, "get"), rule(PODS, "get", "list"), rule(PODS, "get", subresource="log")]
    reader = await site.cluster.service_account(ObjectKey(site.namespace, "reader"), rules)
    kubeconfig = own_kubeconfig(fleet, mine=reader)
    async with dispatching(fleet, with_retain_finished("1h")):
        [job] = await fleet.manager.create(talkative(fleet, "train", "one\ntwo", pods=2))
        await running_on(fleet, job)
        pods = sorted(ObjectKey.of(pod) for pod in await site.running_pods(job))
        flags = "--kubeconfig", kubeconfig, "-n", fleet.namespace, "--worker-context", "mine"
        async with Command.start("logs", "job/train", "-f", "--tail=1", *flags) as command:
            for pod in pods:
                await command.says(f"[pod/{pod.name}/main] two\n")
            more = {"metadata": {"annotations": {LOG: "one\ntwo\nthree"}}}
            await site.client.patch(PODS, pods[0], more)
            await command.says(f"[pod/{pods[0].name}/main] three\n")
            await completes(fleet, site, job)
            assert await command.exit_status() == 0
        assert len(command.output.splitlines()) == 3

        await fleet.manager.workload_of(job, "Finished")
        assert await logs(fleet, "train", tail=1) == (
            f"[pod/{pods[0].name}/main] three\n[pod/{pods[1].name}/main] two\n"
        )

    await site.client.delete(JOBS, await site.find(JOBS, job))
    await site.wait_until_gone(JOBS, job)
    assert "its copy there is gone" in await refusal(fleet, "train")


async def test_pods_are_found_through_owners_of_any_kind(fleet):
    site = fleet.workers["worker1"]
    async with dispatching(fleet):
        jobs = await fleet.manager.create(
            talkative(fleet, "train", "mine"), talkative(fleet, "other", "not mine")
        )
        for job in jobs:
            await running_on(fleet, job)
    assert await logs(fleet, "train") == "mine\n"

    copy = await site.find(JOBS, jobs[0])
    [middle] = await site.create(owned_by(copy, new(CONFIG_MAPS, "middle", site.namespace)))
    template = talkative(fleet, "", "far down")["spec"]["template"]
    template["spec"]["containers"][0]["name"] = "side"
    pod = owned_by(middle, new(PODS, "grandchild", site.namespace, spec=template["spec"]))
    pod["metadata"] |= template["metadata"]
    await site.create(pod)
    await site.wait_for(PODS, pod, "Ready")

    [child] = await site.running_pods(jobs[0])
    assert await logs(fleet, "train") == (
        f"[pod/grandchild/side] far down\n[pod/{ObjectKey.of(child).name}/main] mine\n"
    )
    assert await logs(fleet, "train", container="side") == "[pod/grandchild/side] far down\n"
    assert "only main, side" in await refusal(fleet, "train", container="absent")


async def test_it_says_why_there_is_no_log(fleet):
    site = fleet.workers["worker1"]
    async with dispatching(fleet):
        unbound = fleet.manager.job("unbound")
        unbound["spec"]["template"]["metadata"]["annotations"][UNSCHEDULABLE_ON] = "worker1"
        await fleet.manager.create(unbound)
        await eventually(lambda: site.list(PODS))
        await fleet.worker_of(unbound)
        idle = fleet.manager.job("idle")
        idle["spec"]["parallelism"] = 0
        await fleet.manager.create(idle)
        await fleet.worker_of(idle)
        await fleet.manager.workload_of(await fleet.submit("huge", cpu="100"))

    assert "is waiting" in await refusal(fleet, "huge")
    assert f"has no Pods on {site.name} yet" in await refusal(fleet, "idle")
    assert "is on a node yet" in await refusal(fleet, "unbound")
    lacking = await refusal(fleet, "unbound", own_kubeconfig(fleet))
    assert f"has no context '{site.name}'" in lacking
    assert lacking.endswith("--worker-context. Your contexts: manager")
    assert "is not this job's copy" in await refusal(fleet, "unbound", worker_context="manager")
    elsewhere = own_kubeconfig(fleet, **{site.name: fleet.sandbox.workers["worker2"].access})
    assert "has no copy of it" in await refusal(fleet, "unbound", elsewhere)


@pytest.mark.parametrize("then", ["writes", "ends"])
async def test_following_outlasts_silence_but_not_a_proxy_that_stops_forwarding(
    fleet, monkeypatch, then
):
    monkeypatch.setattr(follow, "QUIET_SECONDS", 0.05)
    site = fleet.workers["worker1"]
    async with dispatching(fleet):
        [job] = await fleet.manager.create(talkative(fleet, "train", "one"))
        await running_on(fleet, job)
    [pod] = await site.running_pods(job)
    kubeconfig = own_kubeconfig(fleet, **{site.name: site.link.route(site.cluster.access)})
    following = asyncio.create_task(logs(fleet, "train", kubeconfig, follow=True))

    def probes():
        return sum("timestamps" in request.query for request in site.link.requests)

    so_far = await eventually(probes, lambda count: count > 3)
    assert not following.done()
    # Only now, as a busy machine can be that slow. The next probe but one has the short timeout.
    monkeypatch.setattr(follow, "REQUEST_TIMEOUT_SECONDS", 1)
    await eventually(lambda: probes() > so_far + 1 or following.done())
    site.link.drop_silently()
    if then == "writes":
        more = {"metadata": {"annotations": {LOG: "one\ntwo"}}}
        await site.client.patch(PODS, ObjectKey.of(pod), more)
    else:
        await site.finish_pods(job)

    with pytest.raises(ExceptionGroup) as raised:
        await asyncio.wait_for(following, 20)
    assert raised.group_contains(Unreachable, match="has stopped carrying the log")


@pytest.mark.parametrize("kind", ["pod-group", "deployment", "statefulset"])
async def test_with_remote_pods_it_needs_no_context_for_the_worker(fleet, tmp_path, kind):
    serving, site = Serving(fleet, tmp_path), fleet.workers["worker1"]
    await serving.register(config={"remotePods": {"enabled": True}})
    async with dispatching(fleet, serving.option, remote_pods(fleet)):
        await serving.wait_until_called()
        objects = KINDS[kind].sample(fleet.manager)
        job, *_ = await fleet.manager.create(*objects, talkative(fleet, "other", "not mine"))
        group = job["metadata"]["labels"].get("kueue.x-k8s.io/pod-group-name")
        reference = group or f"{kind}/{ObjectKey.of(job).name}"

        def are_ready(pods):
            are_bound = all(pod["spec"].get("nodeName") for pod in pods)
            return len(pods) > 2 and are_bound and all(true_condition(p, "Ready") for p in pods)

        async def reads_each_pod():
            pods = await eventually(lambda: fleet.manager.list(PODS), are_ready)
            mine = [key.name for key in map(ObjectKey.of, pods) if "other" not in key.name]
            lines = (await logs(fleet, reference, own_kubeconfig(fleet))).splitlines()
            return sorted(line.split("/")[1] for line in lines if line[0] == "[") == mine

        await eventually(reads_each_pod)
    assert [r for r in site.link.requests if r.path.endswith("/log")]


async def test_a_stand_in_of_a_pod_that_waits_for_a_node_has_no_log_yet(fleet):
    job = talkative(fleet, "unbound", "never")
    job["spec"]["template"]["metadata"]["annotations"][UNSCHEDULABLE_ON] = "worker1"
    async with dispatching(fleet, remote_pods(fleet)):
        await fleet.manager.create(job)
        [stand_in] = await eventually(lambda: fleet.manager.list(PODS))
        await fleet.manager.wait_for(PODS, stand_in, lambda p: condition_of(p, "PodScheduled"))

        container = stand_in["spec"]["containers"][0]["name"]
        async with fleet.manager.client.log(ObjectKey.of(stand_in), container) as chunks:
            assert [chunk async for chunk in chunks] == []
        assert "is on a node yet" in await refusal(fleet, "unbound", own_kubeconfig(fleet))


async def test_a_user_who_may_not_read_logs_on_the_manager_reads_them_on_the_worker(fleet):
    rules = [rule(kind, "get", "list") for kind in (JOBS, PODS, WORKLOADS)]
    user = await fleet.manager.cluster.service_account(ObjectKey(fleet.namespace, "user"), rules)
    async with dispatching(fleet, remote_pods(fleet)), Client(user.rest_config) as manager:
        await fleet.manager.create(talkative(fleet, "train", "mine"))
        [stand_in] = await eventually(lambda: fleet.manager.list(PODS))
        await fleet.manager.wait_for(PODS, stand_in, "Ready")

        assert await logs(fleet, "train", manager=manager) == "mine\n"
        assert await logs(fleet, ObjectKey.of(stand_in).name) == "mine\n"
