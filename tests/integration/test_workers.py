"""Reaching workers, and reporting on them."""

import sys

import pytest
import yaml
from structlog.testing import capture_logs

from dispatcher import (
    with_access_providers,
    with_kubeconfig_dir,
    with_retain_finished,
)
from dispatcher.kube.resources import CLUSTER_PROFILES, JOBS, SECRETS, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Workload
from dispatcher.sandbox.resources import new
from tests.support.dispatchers import dispatching
from tests.support.fleet import Worker
from tests.support.outcomes import (
    change_cluster,
    check_becomes,
    cluster_becomes,
    completes,
    emptied,
    pod_uids,
    running_on,
    start_running,
)
from tests.support.roles import restrict_workers, set_secret
from tests.support.running import identity_is_recorded, is_protected, start_running_on
from tests.support.waiting import eventually


@pytest.fixture
async def lone(make_fleet):
    fleet = await make_fleet(Worker("worker1"))
    return fleet, fleet.workers["worker1"]


def with_user(kubeconfig, **user):
    document = yaml.safe_load(kubeconfig)
    document["users"][0]["user"] = user
    return yaml.safe_dump(document)


async def use_source(fleet, site, **source):
    await change_cluster(fleet, site, spec={"clusterSource": {"kubeConfig": None, **source}})


async def test_the_check_follows_its_clusters_and_its_config(fleet):
    first, second = fleet.workers.values()
    async with dispatching(fleet):
        await check_becomes(fleet, "Active")

        first.link.cut()
        some = await check_becomes(fleet, "SomeActiveClusters")
        assert (some["status"], some["message"]) == ("True", f"Inactive clusters: [{first.name}]")

        second.link.cut()
        assert (await check_becomes(fleet, "NoUsableClusters"))["status"] == "False"

        config = await fleet.manager.client.get(api.MULTIKUEUE_CONFIGS, ObjectKey("", fleet.name))
        await fleet.manager.client.delete(api.MULTIKUEUE_CONFIGS, config)
        assert fleet.name in (await check_becomes(fleet, "BadConfig"))["message"]


async def test_a_restart_writes_nothing_if_nothing_has_changed(fleet):
    async with dispatching(fleet):
        _, used = await start_running(fleet)
        await is_protected(fleet, used)
        await check_becomes(fleet, "Active")
        for site in fleet.workers.values():
            await identity_is_recorded(fleet, site)
    for each in fleet.sites:
        each.link.requests.clear()

    async with dispatching(fleet):
        other = await start_running_on(fleet, used)

    requests = [r for each in fleet.sites for r in each.link.requests]
    writes = [r for r in requests if r.is_write and not r.is_heartbeat]
    name = ObjectKey.of(other).name
    unrelated = [r.path for r in writes if name not in r.path and name.encode() not in r.body]
    assert {path.rsplit("/", 1)[1] for path in unrelated} == {"selfsubjectaccessreviews"}


async def test_a_configs_selector_adds_clusters_by_label(make_fleet):
    fleet = await make_fleet(Worker("worker1"), Worker("worker2", labels={"pool": "extra"}))
    listed, selected = fleet.workers.values()
    patch = {
        "metadata": {"annotations": {names.CLUSTER_SELECTOR: "pool=extra"}},
        "spec": {"clusters": [listed.name]},
    }
    await fleet.manager.client.patch(api.MULTIKUEUE_CONFIGS, ObjectKey("", fleet.name), patch)
    async with dispatching(fleet):
        _, site = await start_running(fleet, annotations={names.CLUSTERS: selected.name})

        assert site is selected


async def test_the_shipped_roles_are_enough(fleet):
    async with dispatching(fleet, with_retain_finished(0)):
        job, _ = await start_running(fleet)
        await fleet.manager.evict(await fleet.manager.workload_of(job))

        await completes(fleet, await running_on(fleet, job, attempt=1), job)

        await emptied(*fleet.workers.values())
    assert not [r.path for site in fleet.sites for r in site.link.requests if r.status == 403]


async def test_a_missing_secret_is_named_and_picked_up_when_it_comes(lone):
    fleet, site = lone
    key = ObjectKey(fleet.secrets_namespace, "worker1-secret")
    await fleet.manager.client.delete(SECRETS, await fleet.manager.client.get(SECRETS, key))
    async with dispatching(fleet):
        assert str(key) in (await cluster_becomes(fleet, site, "BadKubeConfig"))["message"]

        await set_secret(fleet, site, site.access.kubeconfig)

        await cluster_becomes(fleet, site, "Active")


async def test_a_kubeconfig_from_a_secret_runs_no_command(lone, tmp_path):
    fleet, site = lone
    command = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "touch",
        "args": [str(tmp_path / "ran")],
    }
    await set_secret(fleet, site, with_user(site.access.kubeconfig, exec=command))
    async with dispatching(fleet):
        assert "exec" in (await cluster_becomes(fleet, site, "InsecureKubeConfig"))["message"]

    assert not (tmp_path / "ran").exists()
    assert site.link.requests == []


async def test_no_credential_reaches_a_log_or_a_status(lone):
    fleet, site = lone
    token = "hunter2-wrong-token"
    seen = []
    with capture_logs() as logs:
        async with dispatching(fleet):
            await completes(fleet, site, (await start_running(fleet))[0])
            await set_secret(fleet, site, with_user(site.access.kubeconfig, token=token))
            seen.append(await cluster_becomes(fleet, site, "Unauthorized"))
            await set_secret(fleet, site, f"users: [{{token: {token}")
            seen.append(await cluster_becomes(fleet, site, "InsecureKubeConfig"))

    assert any("inactive" in entry["event"] for entry in logs)
    written = repr([seen, logs, [r.body for r in fleet.manager.link.requests]])
    assert token not in written
    assert site.access.token not in written


async def test_new_credentials_do_not_disturb_a_running_job(lone):
    fleet, site = lone
    async with dispatching(fleet):
        job, _ = await start_running(fleet)
        pods = await pod_uids(site, job)
        site.link.requests.clear()

        await restrict_workers(fleet)

        await eventually(lambda: [r for r in site.link.requests if r.is_watch and r.status])
        assert await pod_uids(site, job) == pods
        await completes(fleet, site, job)
        assert Workload(await fleet.manager.workload_of(job)).attempt == 0


async def test_a_kubeconfig_file_is_confined_to_its_folder_and_reloaded(lone, tmp_path):
    fleet, site = lone
    folder, outside = tmp_path / "kubeconfigs", tmp_path / "outside"
    folder.mkdir()
    outside.write_text(site.access.kubeconfig)
    (folder / "worker").symlink_to(outside)
    await use_source(
        fleet, site, kubeConfig={"locationType": "Path", "location": str(folder / "worker")}
    )
    async with dispatching(fleet, with_kubeconfig_dir(folder)):
        assert "kubeconfigDir" in (await cluster_becomes(fleet, site, "BadKubeConfig"))["message"]

        outside.replace(folder / "worker")

        await cluster_becomes(fleet, site, "Active")


async def test_a_cluster_profile_is_reached_through_the_configured_command(lone, tmp_path):
    fleet, site = lone
    cluster = yaml.safe_load(site.access.kubeconfig)["clusters"][0]["cluster"]
    extension = {
        "name": "client.authentication.k8s.io/exec",
        "extension": {"tokenFile": str(tmp_path / "token")},
    }
    (tmp_path / "token").write_text(site.access.token)
    script = (
        "import json, os; info = json.loads(os.environ['KUBERNETES_EXEC_INFO']);"
        "token = open(info['spec']['cluster']['config']['tokenFile']).read();"
        "print(json.dumps({'status': {'token': token}}))"
    )
    command = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": ["-c", script],
        "provideClusterInfo": True,
    }
    profile = new(
        CLUSTER_PROFILES,
        "worker",
        fleet.secrets_namespace,
        spec={"clusterManager": {"name": "tests"}},
    )
    await fleet.manager.apply(profile)
    await use_source(fleet, site, clusterProfileRef={"name": "worker"})
    async with dispatching(fleet, with_access_providers({"name": "ours", "execConfig": command})):
        assert "ours" in (await cluster_becomes(fleet, site, "BadClusterProfile"))["message"]

        offer = {"name": "ours", "cluster": {**cluster, "extensions": [extension]}}
        status = {"status": {"accessProviders": [offer]}}
        await fleet.manager.client.patch(
            CLUSTER_PROFILES, ObjectKey.of(profile), status, subresource="status"
        )

        await completes(fleet, site, (await start_running(fleet))[0])


async def test_a_worker_without_kueues_v1beta2_is_inactive_for_that_reason(fleet):
    old, current = fleet.workers.values()
    old.link.fail(404, matching=lambda request: request.path.startswith(api.WORKLOADS.root))
    async with dispatching(fleet):
        condition = await cluster_becomes(fleet, old, "KueueAPINotServed")

        assert "kueue.x-k8s.io/v1beta2" in condition["message"]
        assert (await start_running(fleet))[1] is current


async def test_a_worker_that_lacks_a_job_kind_stays_active_but_gets_none_of_it(fleet):
    lacking, other = fleet.workers.values()
    lacking.link.fail(404, matching=lambda request: request.path.startswith(JOBS.root))
    async with dispatching(fleet):
        await cluster_becomes(fleet, lacking, "Active")

        _, site = await start_running(fleet, annotations={names.PREFERRED_CLUSTERS: lacking.name})

        assert site is other
        assert not any(request.is_write for request in lacking.link.requests)
