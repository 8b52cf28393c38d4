"""An adapter is compared with the CRD that a real server has, by every command that does so."""

import anyio
import orjson
import pytest
import yaml

from dispatcher import with_config
from dispatcher.kube.crd import CrdVersion, CustomResourceDefinition, UnservedVersion
from dispatcher.kube.errors import ApiError, NotServed
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api
from dispatcher.sandbox import manifests
from dispatcher.settings.configuration import Configuration
from dispatcher.settings.loader import apply_file
from dispatcher.tools.doctor.run import run_doctor
from tests.support import bakes
from tests.support.bakes import ANYTHING, NUMBER, STRINGS, TEXT, fields
from tests.support.dispatchers import COMMAND, config_file, kubeconfig_file, run_command, write_file
from tests.support.fleet import Worker
from tests.support.outcomes import check_saying
from tests.support.roles import grant
from tests.support.waiting import eventually


@pytest.fixture
async def fleet(make_fleet):
    return await make_fleet(Worker("worker1"))


async def published(site, crd):
    """Installs it, and returns it as any user can read it."""
    await site.apply(crd)
    kind = bakes.kind(crd["spec"]["group"])

    async def read():
        try:
            return await site.client.discovery.crd_version(kind)
        except ApiError:
            return None

    return await eventually(read)


SCHEMA = {
    "spec__tags": STRINGS,
    "spec__extra": ANYTHING | {"properties": {"known": fields(a=NUMBER)}},
    "spec__pod": fields(spec=fields(a=NUMBER)) | {"x-kubernetes-embedded-resource": True},
    "spec__cpu": {"x-kubernetes-int-or-string": True, "anyOf": [NUMBER, TEXT]},
    "spec__heat": {**NUMBER, "minimum": 1, "maximum": 9, "default": 5},
    "spec__code": {**TEXT, "pattern": "^[a-z]+$", "maxLength": 3},
    "spec__greek": {**TEXT, "pattern": r"^\p{Greek}+$"},
    "spec__at": {**TEXT, "format": "date-time"},
}
POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"a": 1, "b": 2}}
SPECS = [
    {"unknown": 1, "suspend": None, "heat": None},
    {"tags": {"a": "b"}, "extra": {"any": {"a": [1]}, "known": {"a": 1, "b": 2}}, "pod": POD},
    {"cpu": "0.5", "code": "abc", "greek": "λ", "at": "2025-01-01T00:00:00Z"},
    *({"cpu": 0.5}, {"heat": 0}, {"heat": True}, {"tags": {"a": 1}}, {"recipe": "corn"}),
    *({"code": "A"}, {"code": "abcd"}, {"at": "2025-01-01"}, {"ovens": [{}]}, {"ovens": {}}),
]


async def test_we_prune_default_and_refuse_as_the_server_does(fleet):
    site, group = fleet.manager, f"{fleet.name}.example"
    crd = bakes.crd(group, **SCHEMA)
    from_server, clustered, newer = [
        await published(site, each)
        for each in (
            crd,
            bakes.crd(f"a.{group}", scope="Cluster", version={"subresources": {}}),
            bakes.crd(f"b.{group}", version={"name": "v2"}),
        )
    ]
    from_file = CustomResourceDefinition.model_validate(crd).version_for(bakes.kind(group))

    for spec in SPECS:
        job = bakes.job(group, **spec)
        job["metadata"]["namespace"] = fleet.namespace
        try:
            theirs = (await site.client.create(bakes.kind(group), job, dry_run=True))["spec"]
        except ApiError as error:
            theirs = error.code
        for schema in from_server.schema, from_file.schema:
            assert (422 if any(schema.invalid(job)) else schema.stored(job)["spec"]) == theirs, spec
    assert from_server == CrdVersion(bakes.kind(group), from_server.schema, True, True)
    assert (clustered.is_namespaced, clustered.has_status_subresource) == (False, False)
    assert newer == UnservedVersion(("v2",))
    with pytest.raises(NotServed):
        await site.client.discovery.crd_version(bakes.kind(f"c.{group}"))


async def test_a_hold_that_the_crd_prunes_is_logged_and_is_no_remedy(fleet):
    group = f"{fleet.name}.example"
    await published(fleet.manager, bakes.crd(group))
    absent = bakes.entry(f"absent.{group}", plural="bakes")
    adapters = {
        "enabled": ["batch/job"],
        "custom": [bakes.entry(group, heldBy="ManagedBy"), absent],
    }
    job = bakes.job(group, ovens=[bakes.oven("hot", "100m")], managedBy=api.MULTIKUEUE)
    job["metadata"] |= {"namespace": fleet.namespace, "labels": {api.QUEUE_NAME: fleet.queue}}

    async with run_command(fleet, adapters=adapters) as command:
        await command.says("does not fit its CRD")
        job = await fleet.manager.client.create(bakes.kind(group), job)
        rejected = await check_saying(fleet, job, "not managed by Kueue")
        assert await fleet.worker_of(await fleet.submit()) is fleet.workers["worker1"]

    assert command.logged("does not fit")["cause"].startswith("the CRD has no spec.managedBy")
    [check] = rejected["status"]["admissionChecks"]
    assert check["message"].endswith("give the adapter heldBy: AbsentOperator")
    assert "managedBy" not in check["message"]
    await fleet.manager.client.delete(bakes.kind(group), job)


async def test_the_doctor_checks_each_cluster_and_the_commands_ask_the_manager(fleet):
    manager, [worker], group = fleet.manager, fleet.workers.values(), f"{fleet.name}.example"
    crd = bakes.crd(group)
    spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    spec["x-kubernetes-validations"] = [{"rule": "has(self.recipe)", "message": "needs a recipe"}]
    await published(manager, crd)
    await published(worker, bakes.crd(group, spec__suspend=None))
    await worker.apply(manifests.local_queue(api.DEFAULT_QUEUE, fleet.namespace, fleet.queue))
    adapters = {"enabled": ["batch/job"], "custom": [bakes.entry(group, statusWithoutCopy=None)]}
    config = config_file(fleet, adapters=adapters)
    await grant(fleet, with_config(config))
    job = bakes.job(group)
    job["metadata"] |= {"namespace": fleet.namespace, "labels": {api.QUEUE_NAME: fleet.queue}}
    files = write_file(fleet, yaml.safe_dump(job)), "--kubeconfig", kubeconfig_file(fleet)
    job = await manager.client.create(
        bakes.kind(group), job | {"spec": job["spec"] | {"recipe": "rye"}}
    )
    running = {"status": {"phase": "Running"}}
    written = {key: job[key] for key in ("apiVersion", "kind")} | running
    written["metadata"] = ObjectKey.of(job)._asdict()
    await manager.client.apply(bakes.kind(group), written, manager="baker", subresource="status")

    report = await run_doctor(manager.client, apply_file(Configuration(), config), timeout=30)
    draft = await anyio.run_process([COMMAND, "adapters", "new", *files])
    drafted = "--config", write_file(fleet, draft.stdout.decode()), "-o", "json"
    checked = await anyio.run_process([COMMAND, "adapters", "check", *files, *drafted], check=False)

    def said(cluster, check):
        return [f.message for f in report.findings if (f.cluster, f.check) == (cluster, check)]

    [on_manager], [on_worker] = said("", "crds"), said(worker.name, "crds")
    assert "would refuse the status of an evicted job" in on_manager
    assert "suspend names spec.suspend, which the CRD lacks" in on_worker
    assert any(each.startswith("baker wrote the status") for each in said("", "controllers"))
    assert any("charge the Pods of Bake twice" in each for each in said(worker.name, "queues"))
    assert said("", "drain") == [""]  # it needs no scheduling gate
    [fault] = (f for f in orjson.loads(checked.stdout)["findings"] if f["status"] == "Fault")
    assert (checked.returncode, fault["check"]) == (1, "dry-run")
    assert "needs a recipe" in fault["message"]
    assert len(await manager.list(bakes.kind(group))) == 1
    await manager.client.delete(bakes.kind(group), job)
