"""`dispatcher doctor`, against a healthy fleet and against each fault that it names."""

from dataclasses import replace
from datetime import UTC, datetime

import anyio
import orjson
import pytest
import yaml

from dispatcher import with_leader_election, with_remote_pods
from dispatcher.app.adapters import build_registry
from dispatcher.app.options import Options
from dispatcher.app.permissions import manager_permissions, rules_for, worker_rules
from dispatcher.kube.client import Client
from dispatcher.kube.resources import (
    CLUSTER_ROLE_BINDINGS,
    CONFIG_MAPS,
    LEASES,
    MUTATING_WEBHOOKS,
    NAMESPACES,
    PODS,
    ObjectKey,
    Resource,
)
from dispatcher.kueue import api, names
from dispatcher.sandbox import manifests
from dispatcher.sandbox.credentials import ClientAuthority
from dispatcher.sandbox.resources import CRDS, new
from dispatcher.settings.configuration import API_VERSION, KIND, Configuration
from dispatcher.telemetry.findings import FindingStatus
from dispatcher.tools.doctor.collect_manager import KUEUE_FILE
from dispatcher.tools.doctor.run import run_doctor
from dispatcher_adapters import BatchJob
from tests.support import chart
from tests.support.dispatchers import COMMAND, dispatching, kubeconfig_file
from tests.support.fleet import Worker
from tests.support.installation import install_settings
from tests.support.manifests import rule, workload_for
from tests.support.policies import install_policies
from tests.support.roles import (
    built_in_worker_rules,
    grant_on_workers,
    set_secret,
    wait_until_bound,
)
from tests.support.waiting import eventually
from tests.support.webhook import webhook_rules

ADAPTERS = list(build_registry(Options()))
WIDGETS = Resource("doctor.example", "v1", "Widget", "widgets")


async def install(fleet, name="dispatcher", **settings):
    document = {"apiVersion": API_VERSION, "kind": KIND, "namespace": fleet.secrets_namespace}
    document |= {"controllerName": fleet.layout.controller_name, **settings}
    await install_settings(fleet, yaml.safe_dump(document), name)


async def install_with_widgets_on_the_manager(fleet):
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {"group": WIDGETS.group, "scope": "Namespaced"}
    spec["names"] = {"kind": WIDGETS.kind, "plural": WIDGETS.plural}
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    await fleet.manager.apply(new(CRDS, str(WIDGETS), spec=spec))
    await install(fleet, adapters={"custom": [{"name": "Widget.v1.doctor.example"}]})
    await eventually(lambda: fleet.manager.client.discovery.crd_version(WIDGETS))  # comes last


async def install_chart(fleet):
    """All of it that the doctor reads. Its webhook selects no namespace, and so is never called."""
    config = {"namespace": fleet.secrets_namespace, "controllerName": fleet.layout.controller_name}
    objects = chart.render(
        fleet.name, fleet.secrets_namespace, config=config, webhook=chart.NO_KEYS
    )
    for webhook in chart.the(objects, MUTATING_WEBHOOKS.kind)["webhooks"]:
        webhook["namespaceSelector"] = {"matchLabels": {fleet.name: "never"}}
    kinds = "ConfigMap", "Role", "Binding", MUTATING_WEBHOOKS.kind
    await fleet.manager.apply(*(each for each in objects if each["kind"].endswith(kinds)))
    account = ObjectKey.of(chart.the(objects, "ServiceAccount"))
    await wait_until_bound(fleet.manager.cluster, chart.the(objects, "Role"), account)


def without(rules, *resources):
    rules = ({**r, "resources": [e for e in r["resources"] if e not in resources]} for r in rules)
    return [each for each in rules if each["resources"]]


async def grant_on_manager(fleet, *lacking):
    needed = manager_permissions(ADAPTERS, Configuration())
    rules = rules_for(needed) + rules_for(needed, Configuration().namespace)
    account = ObjectKey(fleet.secrets_namespace, "dispatcher")
    await fleet.manager.cluster.service_account(account, without(rules, *lacking))


async def grant_on_worker(fleet, site, *lacking):
    rules = without(worker_rules(ADAPTERS, Configuration()), *lacking)
    access = await site.cluster.service_account(ObjectKey(site.namespace, "doctored"), rules)
    await set_secret(fleet, site, site.link.route(access).kubeconfig)
    return access


async def register_webhook_for_jobs(fleet):
    """It selects no namespace, and so is never called."""
    webhook = {
        "name": f"jobs.{names.PREFIX}",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": {"namespace": fleet.namespace, "name": "absent"}},
        "namespaceSelector": {"matchLabels": {fleet.name: "never"}},
        "rules": webhook_rules([BatchJob()])["jobs"],
    }
    await fleet.manager.apply(new(MUTATING_WEBHOOKS, fleet.name, webhooks=[webhook]))


def held_lease(namespace):
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": "pod_1", "leaseDurationSeconds": 600, "renewTime": now}
    return new(LEASES, Configuration().lease_name, namespace, spec=spec)


def pod_in_queue(fleet, name, *gates):
    spec = fleet.manager.job()["spec"]["template"]["spec"]
    pod = new(PODS, name, fleet.namespace, spec=spec)
    pod["spec"]["schedulingGates"] = [{"name": gate} for gate in gates]
    pod["metadata"]["labels"] = {api.QUEUE_NAME: fleet.queue}
    return pod


async def add_cluster(fleet, name, kubeconfig=None):
    name = f"{fleet.name}-{name}"
    await fleet.manager.apply(manifests.multikueue_cluster(name, name, {fleet.name: "extra"}, {}))
    if kubeconfig:
        secret = manifests.kubeconfig_secret(name, fleet.secrets_namespace, kubeconfig)
        await fleet.manager.apply(secret)
    selector = {"metadata": {"annotations": {names.CLUSTER_SELECTOR: fleet.name}}}
    await fleet.manager.client.patch(api.MULTIKUEUE_CONFIGS, ObjectKey("", fleet.name), selector)
    return name


async def consult(fleet, access=None, *, timeout=30, **options):
    async with Client((access or fleet.manager.link).rest_config) as manager:
        return (await run_doctor(manager, None, timeout=timeout, **options)).findings


def said(findings, check, cluster="", status=FindingStatus.FAULT):
    wanted = (check, cluster, status)
    return "\n".join(f.message for f in findings if (f.check, f.cluster, f.status) == wanted)


async def run(fleet, *arguments):
    kubeconfig = kubeconfig_file(fleet)
    command = [COMMAND, "doctor", "--kubeconfig", kubeconfig, "--timeout=30", *arguments]
    done = await anyio.run_process(command, check=False)
    assert done.stderr.decode() == ""
    return done.returncode, done.stdout.decode()


async def test_a_healthy_fleet_passes_and_what_is_hidden_is_not_checked(make_fleet):
    fleet = await make_fleet(Worker("worker1"), controller_name="doctor.example/healthy")
    site = fleet.workers["worker1"]
    await install_chart(fleet)
    readable = [rule(kind, "list") for kind in (api.ADMISSION_CHECKS, api.MULTIKUEUE_CLUSTERS)]
    readable += [rule(api.MULTIKUEUE_CONFIGS, "list"), rule(CONFIG_MAPS, "list")]
    readable += [rule(CLUSTER_ROLE_BINDINGS, "list"), rule(CONFIG_MAPS, "get")]
    onlooker = await fleet.manager.cluster.service_account(
        ObjectKey(fleet.namespace, "user"), readable
    )

    async with dispatching(fleet, with_leader_election(True)):
        await fleet.manager.wait_for(
            api.ADMISSION_CHECKS, new(api.ADMISSION_CHECKS, fleet.check), "Active"
        )
        status, output = await run(fleet, "-o", "json")
        hidden = await consult(fleet, onlooker)

    findings = orjson.loads(output)["findings"]
    assert [each for each in findings if each["status"] != "OK"] == []
    assert {each["cluster"] for each in findings} == {"", site.name}
    assert status == 0
    assert {(f.cluster, f.check) for f in hidden if f.status != FindingStatus.NOT_CHECKED} == {
        ("", "crds")
    }
    assert "you may not get Secret" in said(
        hidden, "connection", site.name, FindingStatus.NOT_CHECKED
    )


async def test_faults_on_the_manager(make_fleet):
    fleet = await make_fleet(Worker("worker1"))
    manager, system, site = fleet.manager, fleet.secrets_namespace, fleet.workers["worker1"]
    await install(fleet, adapters={"custom": [{"name": "Absent.v1.doctor.example"}]})
    await install(fleet, "twin", leaderElection={"resourceName": "other"})
    await grant_on_manager(fleet, "jobs/status", "secrets", "resourceflavors")
    kueue = {KUEUE_FILE: "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n"}
    astray = f"{fleet.name}-astray"
    queue = manifests.cluster_queue(f"{fleet.name}-split", {"cpu": "1"}, [fleet.check, astray])
    flavors = queue["spec"]["resourceGroups"][0]["flavors"]
    flavors.append({**flavors[0], "name": fleet.name})
    queue["spec"]["admissionChecksStrategy"]["admissionChecks"][0]["onFlavors"] = [fleet.name]
    await manager.apply(
        new(CONFIG_MAPS, "kueue-manager-config", system, data=kueue),
        held_lease(system),
        held_lease(fleet.namespace),
        manifests.admission_check(astray, api.MULTIKUEUE, config="absent"),
        queue,
        new(api.MULTIKUEUE_CONFIGS, fleet.name, spec={"clusters": [site.name, "unjoined"]}),
    )
    profile = {"metadata": {"annotations": {names.PROFILE: "cheapest"}}}
    await manager.client.patch(api.ADMISSION_CHECKS, ObjectKey("", fleet.check), profile)
    await manager.create(
        pod_in_queue(fleet, "theirs"), pod_in_queue(fleet, "ours", f"{names.PREFIX}/remote")
    )
    await fleet.submit("misspelt", annotations={f"{names.PREFIX}/cluster-selecter": "a"})
    misplaced = {"metadata": {"annotations": {names.CLUSTERS: site.name}}}
    await manager.client.patch(api.LOCAL_QUEUES, ObjectKey(fleet.namespace, fleet.queue), misplaced)
    unregistered = await consult(fleet)
    await register_webhook_for_jobs(fleet)
    foreign = {"type": "Active", "status": "False", "reason": "Theirs", "message": ""}
    status = {"conditions": [foreign | {"lastTransitionTime": "2025-01-01T00:00:00Z"}]}
    for kind, name in (api.ADMISSION_CHECKS, fleet.check), (api.MULTIKUEUE_CLUSTERS, site.name):
        written = new(kind, name, status=status)
        await manager.client.apply(kind, written, manager="kueue", subresource="status")
    foreign = workload_for(manager.job(), "outsider")
    owner = {"apiVersion": WIDGETS.api_version, "kind": "Gadget", "name": "odd", "uid": "1"}
    foreign["metadata"]["ownerReferences"] = [owner]
    await manager.create(foreign)

    findings = await consult(fleet, back_to_multikueue=True)

    assert "not registered" in said(unregistered, "webhook")
    assert "lacks rules for " in said(findings, "webhook")
    assert "a rule for Workloads" in said(findings, "webhook", status=FindingStatus.WARNING)
    assert "Pod, StatefulSet" in said(findings, "webhook")
    assert "Absent" in said(findings, "crds", status=FindingStatus.WARNING)
    assert said(findings, "permissions") == (
        f"service account {system}/dispatcher may not "
        f"get, list, watch secrets in namespace {system}; patch jobs.batch/status"
    )
    assert "resourceflavors" in said(findings, "permissions", status=FindingStatus.WARNING)
    assert f"Job {fleet.namespace}/misspelt cannot be dispatched" in said(findings, "annotations")
    assert f"no effect on LocalQueue {fleet.namespace}/" in said(findings, "annotations")
    checks = said(findings, "admission-checks")
    assert "names profile cheapest" in checks
    assert f"a job that gets {fleet.name}-split would run nowhere" in checks
    assert 'MultiKueueConfig.kueue.x-k8s.io "absent" not found' in checks
    assert "leads to unjoined, with no MultiKueueCluster" in checks
    assert f"several checks that dispatch: {fleet.check}, {astray}" in checks
    assert "its MultiKueueCluster is inactive" in said(findings, "connection", site.name)
    assert f"no adapter for these: Gadget {fleet.namespace}/odd" in said(findings, "drain")
    controllers = said(findings, "controllers")
    assert "MultiKueue is on" in controllers
    assert f"kueue wrote the status of AdmissionCheck {fleet.check}" in controllers
    assert f"holds Lease {fleet.namespace}/" in controllers
    assert f"installations {system}/dispatcher, {system}/twin" in controllers
    assert said(unregistered, "drain").endswith(f"back: Pod {fleet.namespace}/theirs")
    assert said(findings, "drain").endswith(f"these: Pod {fleet.namespace}/ours")

    await install(fleet, mode="Nominate", controllerName="doctor.example/unused")
    nominating = await consult(fleet)
    assert "Kueue nominates workers itself" in said(nominating, "controllers")
    assert "no AdmissionCheck has" in said(nominating, "admission-checks")

    gate_off = {KUEUE_FILE: kueue[KUEUE_FILE] + "featureGates: {MultiKueue: false}\n"}
    await manager.apply(new(CONFIG_MAPS, "kueue-manager-config", system, data=gate_off))
    assert "Kueue's MultiKueue is off" in said(await consult(fleet), "controllers")

    manager.link.fail(404, matching=lambda request: request.path.startswith(api.WORKLOADS.root))
    assert "does not serve admissionchecks" in said(await consult(fleet), "crds")


async def test_faults_on_workers(fleet):
    manager, (lacking, bare) = fleet.manager, fleet.workers.values()
    await install_with_widgets_on_the_manager(fleet)
    access = await grant_on_worker(fleet, lacking, "jobs", "namespaces")
    bare.link.fail(404, matching=lambda request: request.path.startswith(api.WORKLOADS.root))
    homeless = f"{fleet.name}-homeless"
    await manager.apply(
        new(NAMESPACES, homeless),
        manifests.local_queue("first", homeless, fleet.queue),
        manifests.local_queue("second", fleet.namespace, fleet.queue),
    )
    nowhere = f"https://127.0.0.1:{fleet.sandbox.reserve_port()}"
    gone = await add_cluster(fleet, "gone", replace(access, server=nowhere).kubeconfig)
    revoked = await add_cluster(fleet, "revoked", replace(access, token="s3cr3t").kubeconfig)
    secretless = await add_cluster(fleet, "secretless")
    trusting = yaml.safe_load(access.kubeconfig)
    trusting["clusters"][0]["cluster"]["insecure-skip-tls-verify"] = True
    unsafe = await add_cluster(fleet, "unsafe", yaml.safe_dump(trusting))

    async def once_settled():
        """The two runs can be compared only if nothing has changed between them."""
        findings, (status, table) = await consult(fleet), await run(fleet)
        assert not [
            each for each in findings if not (each.message in table and each.remedy in table)
        ]
        return findings, status, table

    findings, status, table = await eventually(once_settled)

    assert "may not get, list, watch, create, delete, patch jobs.batch" in said(
        findings, "permissions", lacking.name
    )
    assert "may not get namespaces kube-system, which is needed to" in said(
        findings, "permissions", lacking.name, FindingStatus.WARNING
    )
    assert said(findings, "queues", lacking.name) == (
        f"it has no namespace {homeless}\nit has no LocalQueue {fleet.namespace}/second"
    )
    assert said(findings, "crds", lacking.name, FindingStatus.WARNING) == "it does not serve Widget"
    assert "localqueues, workloads of kueue.x-k8s.io/v1beta2" in said(findings, "crds", bare.name)
    assert "unreachable: cannot connect" in said(findings, "connection", gone)
    assert "refuses its kubeconfig's credentials" in said(findings, "connection", revoked)
    assert f"{secretless} does not exist" in said(findings, "connection", secretless)
    assert "insecure-skip-tls-verify" in said(findings, "connection", unsafe)
    assert status == 1
    assert not any(secret in table for secret in (access.token, "s3cr3t", "\x1b"))
    writes = [r for site in fleet.sites for r in site.link.requests if r.is_write]
    assert all(r.path.endswith("accessreviews") or r.query.get("dryRun") for r in writes)


async def test_a_kind_that_no_worker_serves_and_a_malformed_taint(make_fleet):
    fleet = await make_fleet(Worker("worker1", annotations={names.TAINTS: "gpu:Sometimes"}))
    [site] = fleet.workers.values()
    await install_with_widgets_on_the_manager(fleet)

    findings = await consult(fleet)

    assert "no worker serves Widget" in said(findings, "crds", site.name)
    assert f"{names.TAINTS} is malformed" in said(findings, "queues", site.name)


async def test_a_worker_that_hangs_is_a_finding_like_any_other(fleet):
    hung, healthy = fleet.workers.values()
    await install(fleet)
    hung.link.hang()

    findings = await consult(fleet, timeout=3)

    assert "did not answer within 3s" in said(findings, "connection", hung.name)
    assert ("connection", FindingStatus.OK) in [
        (each.check, each.status) for each in findings if each.cluster == healthy.name
    ]


async def test_a_worker_that_is_being_deleted_and_a_role_that_still_allows_exec(fleet):
    leaving, staying = fleet.workers.values()
    await install(fleet)
    await grant_on_workers(fleet, built_in_worker_rules(with_remote_pods()))
    manager, key = fleet.manager.client, ObjectKey("", leaving.name)
    in_use = {"metadata": {"finalizers": [names.IN_USE]}}
    await manager.delete(
        api.MULTIKUEUE_CLUSTERS, await manager.patch(api.MULTIKUEUE_CLUSTERS, key, in_use)
    )

    findings = await consult(fleet)

    assert "is being deleted" in said(findings, "deletion", leaving.name, FindingStatus.WARNING)
    assert said(findings, "permissions", staying.name, FindingStatus.WARNING) == (
        "its kubeconfig may create pods/exec, though remotePods is off"
    )


async def test_the_kubelet_endpoint_is_tried_through_the_api_server(make_fleet, tmp_path):
    """A node proxy calls no loopback address, so the endpoint listens on this machine's own."""
    addresses = (await anyio.run_process(["hostname", "-I"], check=False)).stdout.decode().split()
    host = next((each for each in addresses if "." in each), None)
    if not host:
        pytest.skip("needs an IPv4 address other than loopback")
    fleet = await make_fleet(Worker("worker1"))
    await install(fleet, remotePods={"enabled": True})
    (tmp_path / "ca.crt").write_bytes(ClientAuthority().certificate)

    async def doctor_says(status, words):
        await eventually(
            lambda: consult(fleet), lambda found: words in said(found, "remote-pods", "", status)
        )

    def endpoint(**settings):
        address = f"{host}:{fleet.sandbox.reserve_port()}"
        return dispatching(fleet, with_remote_pods(bind_address=address, **settings))

    await doctor_says(FindingStatus.FAULT, "there is no virtual Node")
    await doctor_says(FindingStatus.WARNING, "not in force")
    await install_policies(fleet)
    async with endpoint():
        await eventually(
            lambda: consult(fleet),
            lambda found: [f.status for f in found if f.check == "remote-pods"] == ["OK"],
        )
    await doctor_says(FindingStatus.FAULT, "connection refused")
    async with endpoint(client_ca_file=tmp_path / "ca.crt"):
        await doctor_says(FindingStatus.FAULT, "client certificate")
    await install(fleet)
    await doctor_says(FindingStatus.WARNING, "remotePods is off, but virtual Node")
