"""Who finds which estimator: dispatchers that share a manager, and the doctor."""

from contextlib import AsyncExitStack

from dispatcher import with_estimator, with_namespace
from dispatcher.kueue import names
from dispatcher.settings import loader
from dispatcher.settings.configuration import Configuration
from dispatcher.tools.doctor.collect import collect, collect_estimators
from dispatcher.tools.doctor.facts import Installation, Unread
from dispatcher.tools.doctor.reader import FactReader
from dispatcher.tools.doctor.rules import diagnose
from tests.support.dispatchers import run_command
from tests.support.estimators import ScriptedEstimator, external_service, publish
from tests.support.fleet import Worker
from tests.support.outcomes import change_cluster, cluster_becomes
from tests.support.roles import grant

ACME = "acme.example/dispatcher"


def room_only_on(worker):
    def answer(request):
        return 100 if request.cluster.endswith(worker) else 0

    return ScriptedEstimator.start(replicas=answer, sets=answer)


async def test_two_dispatchers_each_reach_the_estimators_of_their_own_namespace(make_fleet):
    workers = Worker("worker1"), Worker("worker2")
    usual, tenant = await make_fleet(*workers), await make_fleet(*workers, controller_name=ACME)
    own_flag = f"--scheduler-estimator-service-namespace={tenant.name}"
    for site in tenant.workers.values():
        await change_cluster(tenant, site, metadata={"annotations": {names.CONTROLLER_NAME: ACME}})

    async with AsyncExitStack() as stack:
        karmadas = await stack.enter_async_context(room_only_on("worker2"))
        tenants = await stack.enter_async_context(room_only_on("worker1"))
        for fleet, namespace, flags in (
            (usual, "karmada-system", ()),
            (tenant, tenant.name, (own_flag,)),
        ):
            for worker in fleet.workers:  # in both namespaces, so that either could be reached
                await publish(fleet, worker, karmadas.port, service_namespace="karmada-system")
                await publish(fleet, worker, tenants.port, service_namespace=tenant.name)
            needs = (
                with_namespace(fleet.secrets_namespace),
                with_estimator(service_namespace=namespace),
            )
            kubeconfig = await grant(fleet, *needs, on_workers=False)
            await stack.enter_async_context(
                run_command(fleet, "--enable-scheduler-estimator", *flags, kubeconfig=kubeconfig)
            )
        for fleet in usual, tenant:
            for site in fleet.workers.values():
                await cluster_becomes(fleet, site, "Active")

        usual_job, tenants_job = await usual.submit(), await tenant.submit(managed_by=ACME)

        assert await usual.worker_of(usual_job) is usual.workers["worker2"]
        assert await tenant.worker_of(tenants_job) is tenant.workers["worker1"]
    for fleet, estimator in (usual, karmadas), (tenant, tenants):
        asked_about = {request.cluster for request in estimator.requests}
        assert asked_about == {site.name for site in fleet.workers.values()}


async def test_the_doctor_names_each_estimator_that_does_not_answer(fleet):
    where = {"service_namespace": fleet.name}

    def installation(**settings):
        patch = {"namespace": fleet.secrets_namespace, "estimator": {**where, **settings}}
        return Installation(loader.override(Configuration(), patch), [], "the test")

    podless = external_service("podless", 1, **where) | {"spec": {"ports": [{"port": 10352}]}}
    await fleet.manager.apply(podless)
    async with (
        ScriptedEstimator.start() as healthy,
        ScriptedEstimator.start(failure="INTERNAL") as broken,
    ):
        await publish(fleet, "worker1", healthy.port, **where)
        await publish(fleet, "worker2", broken.port, **where)
        one, two = (site.name for site in fleet.workers.values())

        report = diagnose(
            await collect(fleet.manager.client, installation(enabled=True), timeout=10)
        )
        with_files = await collect_estimators(
            FactReader(fleet.manager.client, 10),
            installation(ca_file="ca"),
            [one, "podless", "absent"],
        )

    found = {each.cluster: each for each in report.findings if each.check == "estimator"}
    assert (found[one].status, found[two].status) == ("OK", "Warning")
    assert found[two].message.endswith("the estimator answered INTERNAL: as scripted")
    assert isinstance(with_files[one], Unread)
    assert "only with --config" in str(with_files[one])
    assert with_files["podless"].endswith("has no ready endpoint")
    assert with_files["absent"].startswith("the manager has no Service")
