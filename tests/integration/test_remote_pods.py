"""Real kubectl on the manager, for a user with rights in one namespace and none on any worker.

One dispatcher, deployed with its webhook, serves all the tests. They share a running job of each
kind, and so must leave it running.
"""

import json
import re
from dataclasses import dataclass, replace

import aiohttp
import pytest
import pytest_asyncio

from dispatcher import with_retain_finished
from dispatcher.kube.meta import annotations_of, labels_of, merged, status_of, uid_of
from dispatcher.kube.resources import JOBS, PODS, ObjectKey
from dispatcher.kueue import api
from dispatcher.kueue.node_names import node_name
from dispatcher.sandbox.host import LOOPBACK
from dispatcher.sandbox.manifests import (
    FOREVER,
    LOG,
    PREVIOUS_LOG,
    RESTARTS,
    RUN_SECONDS,
    WAITING_REASON,
)
from dispatcher.sandbox.resources import JOB_SETS, new
from tests.support.dispatchers import dispatching
from tests.support.dispatching_kinds import admitted
from tests.support.fleet import Fleet, Site, Worker
from tests.support.kinds import KINDS, owned_by
from tests.support.manifests import rule
from tests.support.policies import install_policies
from tests.support.remote_pods import kubectl_as_user, remote_pods
from tests.support.roles import built_in_worker_rules, grant_on_workers, set_secret
from tests.support.waiting import eventually, held
from tests.support.webhook import Serving

OLD_LINE = "2020-01-01T00:00:00Z one"
JOB_SET = "jobset.sigs.k8s.io"
TRANSPORTS = {
    name: {"KUBECTL_REMOTE_COMMAND_WEBSOCKETS": is_on, "KUBECTL_PORT_FORWARD_WEBSOCKETS": is_on}
    for name, is_on in (("websocket", "true"), ("spdy", "false"))
}


@dataclass
class Running:
    """A job with one Pod. `target` is how its owner names that Pod to kubectl."""

    job: dict
    site: Site
    pod: ObjectKey
    target: str

    async def annotate(self, annotations):
        await self.site.client.patch(PODS, self.pod, {"metadata": {"annotations": annotations}})


def template():
    main = {
        "name": "main",
        "image": "app",
        "stdin": True,
        "resources": {"requests": {"cpu": "100m"}},
    }
    side = {"name": "side", "image": "app", "env": [{"name": "ROLE", "value": "side"}]}
    annotations = {RUN_SECONDS: FOREVER, LOG: f"{OLD_LINE}\ntwo", f"{LOG}.side": "beside"}
    return {
        "metadata": {"annotations": annotations},
        "spec": {"restartPolicy": "Never", "containers": [main, side]},
    }


def manifest(fleet, kind, name):
    job_spec = {"parallelism": 1, "completions": 1, "template": template()}
    if kind == "job":
        made = new(JOBS, name, fleet.namespace, spec=job_spec)
    elif kind == "jobset":
        replicated = {"name": "workers", "replicas": 1, "template": {"spec": job_spec}}
        made = new(JOB_SETS, name, fleet.namespace, spec={"replicatedJobs": [replicated]})
    else:
        made = merged(new(PODS, name, fleet.namespace), template())
    return merged(made, {"metadata": {"labels": {api.QUEUE_NAME: fleet.queue}}})


async def operate_job_set(site, job_set):
    """Makes the child Job, as JobSet's controller would once Kueue has started the copy."""
    copy = await site.wait_for(JOB_SETS, job_set, lambda found: not found["spec"].get("suspend"))
    name, [replicated] = ObjectKey.of(copy).name, copy["spec"]["replicatedJobs"]
    marks = {
        f"{JOB_SET}/jobset-name": name,
        f"{JOB_SET}/jobset-uid": uid_of(copy),
        f"{JOB_SET}/replicatedjob-name": replicated["name"],
        f"{JOB_SET}/job-index": "0",
        f"{JOB_SET}/restart-attempt": "0",
    }
    marked = {"metadata": {"labels": marks, "annotations": marks}}
    spec = merged(replicated["template"]["spec"], {"template": marked, "completionMode": "Indexed"})
    child = merged(new(JOBS, f"{name}-{replicated['name']}-0", site.namespace, spec=spec), marked)
    child["metadata"]["ownerReferences"] = owned_by(copy)
    await site.create(child)


async def start(fleet, kind, name):
    """Returns once the manager shows its Pod as ready on a Node."""
    [job] = await fleet.manager.create(manifest(fleet, kind, name))
    _, site = await admitted(fleet, job)
    if kind == "jobset":
        await operate_job_set(site, job)

    async def its_pods(where):
        return [pod for pod in await where.list(PODS) if ObjectKey.of(pod).name.startswith(name)]

    [remote] = await eventually(lambda: its_pods(site))
    await fleet.manager.wait_for(PODS, remote, lambda found: found["spec"].get("nodeName"))
    await fleet.manager.wait_for(PODS, remote, "Ready")
    pod = ObjectKey.of(remote)
    return Running(job, site, pod, f"job/{name}" if kind == "job" else pod.name)


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def fleet(sandbox, job_kinds, tmp_path_factory):
    async with held(Fleet.carve(sandbox, Worker("worker1"), Worker("worker2"))) as fleet:
        await install_policies(fleet)
        serving = Serving(fleet, tmp_path_factory.mktemp("webhook"))
        await serving.register(config={"remotePods": {"enabled": True}})
        options = serving.option, remote_pods(fleet), with_retain_finished("1h")
        await grant_on_workers(fleet, built_in_worker_rules(*options))
        for site in fleet.workers.values():  # a Link cannot carry an upgraded connection
            direct = replace(site.access, server=site.cluster.access.server)
            await set_secret(fleet, site, direct.kubeconfig)
        async with held(dispatching(fleet, *options)):
            await serving.wait_until_called()
            yield fleet


@pytest_asyncio.fixture(scope="module", loop_scope="session")
async def kubectl(fleet):
    return await kubectl_as_user(fleet)


@pytest_asyncio.fixture(scope="module", loop_scope="session", params=["job", "jobset", "pod"])
async def running(request, fleet):
    return await start(fleet, request.param, f"{request.param}-shared")


async def test_get_pods_shows_the_worker(kubectl, running):
    is_job_set = running.job["kind"] == "JobSet"
    name = ObjectKey.of(running.job).name
    which = f"--selector={JOB_SET}/jobset-name={name}" if is_job_set else running.pod.name

    [row] = (await kubectl("get", "pods", which, "-o", "wide", "--no-headers")).splitlines()

    assert row.split()[:3] == [running.pod.name, "2/2", "Running"]
    assert f" multikueue-{running.site.name} " in row


async def test_logs_takes_each_option(kubectl, running):
    async def logs(*options):
        return await kubectl("logs", running.target, *options)

    assert await logs() == "one\ntwo\n"
    assert await logs("--container=side") == "beside\n"
    assert await logs("--tail=1") == "two\n"
    assert await logs("--since=1h") == "two\n"
    assert await logs("--since-time=2020-01-02T00:00:00Z") == "two\n"
    assert await logs("--limit-bytes=5") == "one\nt"
    assert (await logs("--timestamps")).startswith("2020-01-01T00:00:00.000000000Z one\n")
    refusal = await kubectl.run("logs", running.target, "--previous")
    assert 'previous terminated container "main"' in refusal.stderr

    await running.annotate({RESTARTS: "1", PREVIOUS_LOG: "panic"})
    assert await eventually(lambda: logs("--previous")) == "panic\n"


@pytest.mark.parametrize("transport", TRANSPORTS)
async def test_exec_and_attach_carry_input_both_outputs_and_the_exit_code(
    kubectl, running, transport
):
    options = {"stdin": "in\n", "env": TRANSPORTS[transport]}
    script = "hostname; env; cat; echo oh >&2; exit 3"

    done = await kubectl.run(
        "exec", "-i", running.target, "-c", "side", "--", "sh", "-c", script, **options
    )

    remote = await running.site.client.get(PODS, running.pod)
    hostname = remote["spec"].get("hostname", running.pod.name)
    assert done.returncode == 3, done.stderr
    assert done.stdout.startswith(f"{hostname}\nROLE=side\n")
    assert done.stdout.endswith("\nin\n")
    assert done.stderr.startswith("oh\n")
    assert await kubectl("attach", "-i", running.target, **options) == "in\n"


async def test_exec_gives_a_shell_at_a_terminal(kubectl, running):
    arguments = "exec", "-it", running.target, "--", "sh"

    done = await kubectl.at_a_terminal(*arguments, typed="echo 'a  b'\nexit 5\n")

    assert done.returncode == 5, done.stderr
    assert "$ echo 'a  b'\r\na  b\r\n$ " in done.stdout


@pytest.mark.parametrize("transport", TRANSPORTS)
async def test_port_forward_reaches_the_pod_on_its_worker(kubectl, running, transport):
    arguments = "port-forward", f"--address={LOOPBACK}", running.target, ":8080"
    async with kubectl.start(*arguments, env=TRANSPORTS[transport]) as forwarding:
        await forwarding.says("-> 8080")
        address = re.search(r"Forwarding from (\S+)", forwarding.output)[1]

        async with aiohttp.request("GET", f"http://{address}/") as answer:
            text = await answer.text()

    assert text == f"{running.pod.name} on {running.site.cluster.name}, port 8080\n"


@pytest.mark.parametrize("kind", ["job", "jobset", "pod"])
async def test_a_log_is_followed_to_its_end_and_stays_afterwards(fleet, kubectl, kind):
    running = await start(fleet, kind, f"{kind}-ending")

    async with kubectl.start("logs", running.target, "-c", "main", "-f") as following:
        await following.says("two\n")
        await running.annotate({LOG: f"{OLD_LINE}\ntwo\nthree"})
        await following.says("three\n")
        await running.annotate({RUN_SECONDS: "0"})

        assert (await following.exit_status(), following.output) == (0, "one\ntwo\nthree\n")

    if kind == "jobset":
        await running.site.report(running.job, KINDS["jobset"].statuses["succeeded"])
    await fleet.manager.workloads_of(running.job, "Finished")
    await kubectl("wait", f"pod/{running.pod.name}", "--for=jsonpath={.status.phase}=Succeeded")
    assert await kubectl("logs", running.target) == "one\ntwo\nthree\n"


async def test_kubectl_says_why_a_crashing_container_has_no_shell(fleet, kubectl):
    running = await start(fleet, "job", "crashing")
    await running.annotate({WAITING_REASON: "CrashLoopBackOff", PREVIOUS_LOG: "panic"})

    await eventually(lambda: kubectl("get", "pod", running.pod.name), lambda row: "Crash" in row)

    assert await kubectl("logs", running.target) == "panic\n"
    for env in TRANSPORTS.values():
        refused = await kubectl.run("exec", running.pod.name, "--", "hostname", env=env)
        assert "is waiting to start: CrashLoopBackOff" in refused.stderr


async def test_a_user_gets_only_what_the_managers_rbac_allows(fleet, running):
    sees = [rule(PODS, "get", "list"), rule(JOBS, "get")]
    viewer = await kubectl_as_user(fleet, "viewer", sees)
    reader = await kubectl_as_user(fleet, "reader", [rule(PODS, "get", subresource="log"), *sees])
    attempts = {
        "pods/log": (viewer, "logs", running.target),
        "pods/exec": (reader, "exec", running.target, "--", "hostname"),
        "pods/attach": (reader, "attach", running.target),
        "pods/portforward": (reader, "port-forward", running.target, ":8080"),
    }

    assert await reader("logs", running.target) == "one\ntwo\n"
    for resource, (user, *arguments) in attempts.items():
        refused = await user.run(*arguments)
        assert (refused.returncode, refused.stdout) == (1, "")
        assert re.search(f'cannot (get|create) resource "{resource}"', refused.stderr)


async def assert_gets_nothing(kubectl, name):
    log = await kubectl.run("logs", name)
    shell = await kubectl.run("exec", name, "--", "hostname")

    assert (log.returncode, log.stdout, shell.returncode, shell.stdout) == (1, "", 1, "")
    assert "is not a Pod of a dispatched job" in log.stderr


async def test_a_pod_that_imitates_ours_leads_nowhere(fleet, kubectl, running):
    ours = await fleet.manager.client.get(PODS, running.pod)
    imitation = new(PODS, f"imitates-{running.pod.name}", fleet.namespace, spec=ours["spec"])
    imitation["metadata"] |= {
        "labels": {k: v for k, v in labels_of(ours).items() if not k.startswith(api.GROUP)},
        "annotations": annotations_of(ours),
        "finalizers": ["tests.example/stays"],  # or it would just be deleted
        "ownerReferences": ours["metadata"].get("ownerReferences", []),
    }
    imitation["status"] = status_of(ours)

    await kubectl("create", "-f", "-", stdin=json.dumps(imitation))

    key = ObjectKey.of(imitation)
    await assert_gets_nothing(kubectl, key.name)
    await fleet.manager.client.patch(PODS, key, {"metadata": {"finalizers": []}})


async def test_a_pod_under_the_name_of_a_workers_own_pod_leads_nowhere(fleet, kubectl):
    site = fleet.workers["worker1"]
    private = merged(new(PODS, "private", fleet.namespace), template())
    await site.create(private)
    await site.wait_for(PODS, private, "Ready")
    bound = merged(private, {"spec": {"nodeName": node_name("multikueue", site.name)}})

    await kubectl("create", "-f", "-", stdin=json.dumps(bound))

    await assert_gets_nothing(kubectl, "private")
    await site.client.delete(PODS, await site.find(PODS, private))


async def test_a_pod_that_takes_a_remote_pods_name_first_leads_nowhere(fleet, kubectl):
    """Some operators give their Pods names that can be foreseen."""
    [job_set] = await fleet.manager.create(manifest(fleet, "jobset", "foreseen"))
    _, site = await admitted(fleet, job_set)
    copy = await site.wait_for(JOB_SETS, job_set, lambda found: not found["spec"].get("suspend"))
    pod = merged(new(PODS, "foreseen-0", fleet.namespace), template())
    bound = merged(pod, {"spec": {"nodeName": node_name("multikueue", site.name)}})
    await kubectl("create", "-f", "-", stdin=json.dumps(bound))

    [replicated] = copy["spec"]["replicatedJobs"]
    remote = merged(pod, replicated["template"]["spec"]["template"])
    labels = {f"{JOB_SET}/jobset-name": "foreseen"}
    await site.create(
        merged(remote, {"metadata": {"labels": labels, "ownerReferences": owned_by(copy)}})
    )

    selector = f"--selector={JOB_SET}/jobset-name=foreseen"
    await eventually(lambda: kubectl("logs", selector), lambda log: log == "one\ntwo\n")
    await assert_gets_nothing(kubectl, "foreseen-0")
