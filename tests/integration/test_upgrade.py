"""Jobs that the last release dispatched, under today's code and the roles that they had then."""

from contextlib import asynccontextmanager

import anyio
import orjson

from dispatcher import with_config
from dispatcher.app.adapters import build_registry
from dispatcher.app.options import Options
from dispatcher.app.permissions import manager_permissions, rules_for, worker_rules
from dispatcher.kube.meta import annotations_of, is_terminating, uid_of
from dispatcher.kube.resources import CONFIG_MAPS, JOBS, PODS, STATEFUL_SETS, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.manifests import FOREVER
from dispatcher.sandbox.resources import new, resource_of
from tests.support.dispatchers import COMMAND, Command, config_file, kubeconfig_file
from tests.support.dispatching_kinds import admitted, all_gone, is_running
from tests.support.fleet import Worker
from tests.support.installation import install_settings
from tests.support.outcomes import check_saying, completes, running_on
from tests.support.release import Release
from tests.support.roles import allowed, grant, set_secret, worker_access
from tests.support.waiting import eventually
from tests.support.webhook import Serving


async def submit_with(fleet, config_map):
    """A Job that leaves no room for another on its worker."""
    job = fleet.manager.job(cpu="2", seconds=FOREVER, annotations={names.PROPAGATE: "true"})
    source = {"configMapRef": {"name": ObjectKey.of(config_map).name}}
    job["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [source]
    return await fleet.manager.client.create(JOBS, job)


async def start_pod_and_stateful_set(fleet):
    template = fleet.manager.job(cpu="100m", seconds=FOREVER)["spec"]["template"]
    queued = {"labels": {api.QUEUE_NAME: fleet.queue}}
    pod = new(PODS, "alone", fleet.namespace, spec=template["spec"])
    pod["metadata"] |= template["metadata"] | queued
    labels = {"app": "service"}
    template = {
        "metadata": template["metadata"] | {"labels": labels},
        "spec": template["spec"] | {"restartPolicy": "Always"},
    }
    spec = {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}
    service = new(STATEFUL_SETS, "service", fleet.namespace, spec=spec)
    service["metadata"] |= queued
    created = await fleet.manager.create(pod, service)
    for job, pod_name in zip(created, ("alone", "service-0"), strict=True):
        _, site = await admitted(fleet, job)
        await site.wait_for(PODS, new(PODS, pod_name, fleet.namespace), is_running)
    return created


async def running_objects(fleet):
    """The UIDs of the workers' copies and Pods, by worker and name."""
    return {
        (site.name, kind.kind, ObjectKey.of(obj).name): uid_of(obj)
        for site in fleet.workers.values()
        for kind in (JOBS, STATEFUL_SETS, PODS)
        for obj in await site.list(kind)
        if not is_terminating(obj)
    }


async def assert_nothing_restarted(fleet, before):
    __tracebackhide__ = True
    assert (await running_objects(fleet)).items() >= before.items()
    workloads = map(Workload, await fleet.manager.list(api.WORKLOADS))
    assert [each.key for each in workloads if each.attempt or each.eviction] == []


@asynccontextmanager
async def until_terminated(starting):
    """A dispatcher that is stopped as the kubelet would stop it, and logs no error."""
    async with starting as command:
        try:
            await command.says("Ready")
            yield command
        except Exception as error:
            error.add_note(command.output)
            raise
        command.process.terminate()
        assert await command.exit_status() == 0, command.output
        assert '"level":"error"' not in command.output.replace(" ", "")


async def assert_doctor_names_new_rights(fleet, config, old_manager, old_worker):
    await install_settings(fleet, config.read_text())
    command = [COMMAND, "doctor", "--kubeconfig", kubeconfig_file(fleet), "--timeout=30", "-ojson"]
    findings = orjson.loads((await anyio.run_process(command, check=False)).stdout)["findings"]

    options = Options.of([with_config(config)])
    adapters, configuration = list(build_registry(options)), options.configuration
    served = [each for each in adapters if await fleet.manager.client.serves(each.resource)]
    lacking = {
        "": allowed(rules_for(manager_permissions(served, configuration))) - allowed(old_manager)
    }
    for site in fleet.workers.values():
        served = [each for each in adapters if await site.client.serves(each.resource)]
        lacking[site.name] = allowed(worker_rules(served, configuration)) - allowed(old_worker)
    for cluster, rights in lacking.items():
        said = [each for each in findings if each["cluster"] == cluster and each["status"] != "OK"]
        assert rights
        for verb, resource in map(str.split, rights):
            words = verb, *resource.partition(".")[0].split("/")
            naming = [each for each in said if all(word in each["message"] for word in words)]
            assert {each["status"] for each in naming} == {"Warning"}, (words, said)


async def test_no_job_restarts_and_the_old_roles_go_on_working(make_fleet, tmp_path):
    release = Release(tmp_path / "release")
    fleet = await make_fleet(Worker("worker1", cpu="3"), Worker("worker2", cpu="3"))
    manager, workers = fleet.manager, fleet.workers.values()
    serving = Serving(fleet, tmp_path)
    config = config_file(fleet, webhook={"bindAddress": serving.address, "certDir": str(tmp_path)})
    old_manager, old_worker = await release.roles(config)
    for site in workers:
        await set_secret(fleet, site, (await worker_access(site, old_worker)).kubeconfig)
    account = ObjectKey(fleet.secrets_namespace, "dispatcher")
    old_access = manager.link.route(await manager.cluster.service_account(account, old_manager))
    run = "run", "--config", config, "--kubeconfig"
    old_kubeconfig = kubeconfig_file(fleet, old_access.kubeconfig)
    kept, dropped = (
        new(CONFIG_MAPS, name, fleet.namespace, data={"key": "1"}) for name in ("kept", "dropped")
    )
    await manager.apply(kept, dropped)
    await serving.register()

    async with until_terminated(release.start(*run, old_kubeconfig)):
        await serving.wait_until_called()
        long, short = await submit_with(fleet, kept), await submit_with(fleet, dropped)
        long_site, short_site = await running_on(fleet, long), await running_on(fleet, short)
        others = await start_pod_and_stateful_set(fleet)
        waiting = [await submit_with(fleet, kept) for _ in range(2)]
        for job in waiting:
            await check_saying(fleet, job, "cpu")
    before = await running_objects(fleet)
    replica = await long_site.find(CONFIG_MAPS, kept)
    assert names.MANAGER_UID not in annotations_of(replica), "today's code has run"

    # While no dispatcher is up, a job ends and its ConfigMap is deleted.
    await short_site.finish_pods(short)
    await short_site.wait_for(JOBS, short, "Complete")
    await manager.client.delete(CONFIG_MAPS, await manager.find(CONFIG_MAPS, dropped))

    async with until_terminated(Command.start(*run, old_kubeconfig)):
        await manager.wait_for(JOBS, short, "Complete")
        await short_site.wait_until_gone(CONFIG_MAPS, dropped)
        await manager.apply(kept | {"data": {"key": "2"}})
        updated = await long_site.wait_for(CONFIG_MAPS, kept, lambda c: c["data"] == {"key": "2"})
        assert uid_of(updated) == uid_of(replica)

        async def started():
            return [job for job in waiting if await short_site.find(JOBS, job)]

        [first] = await eventually(started)
        await running_on(fleet, first)
        await assert_doctor_names_new_rights(fleet, config, old_manager, old_worker)
        await assert_nothing_restarted(fleet, before)

    # `helm upgrade` gives the manager today's role. The workers still have the old one.
    before = await running_objects(fleet)
    granted = await grant(fleet, with_config(config), on_workers=False)
    async with until_terminated(Command.start(*run, kubeconfig_file(fleet, granted))):
        await completes(fleet, long_site, long)
        [second] = [job for job in waiting if job is not first]
        await completes(fleet, await running_on(fleet, second), second)
        await completes(fleet, short_site, first)
        latest = await submit_with(fleet, kept)
        await completes(fleet, await running_on(fleet, latest), latest)
        await assert_nothing_restarted(fleet, before)

        for job in long, short, *waiting, latest, *others:
            kind = resource_of(job)
            await manager.client.delete(kind, await manager.find(kind, job))

        await all_gone(workers, JOBS, STATEFUL_SETS)
        for site in workers:
            await site.wait_until_gone(CONFIG_MAPS, kept)
