"""The facts of a healthy fleet, for a test to spoil."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from dispatcher.fleet.routes import Route
from dispatcher.kube.resources import LEASES, ObjectKey
from dispatcher.kueue import api, names
from dispatcher.sandbox import manifests
from dispatcher.sandbox.resources import new
from dispatcher.settings import loader
from dispatcher.settings.configuration import Configuration
from dispatcher.telemetry.findings import FindingStatus
from dispatcher.tools.doctor.facts import (
    KUEUE_ON_MANAGER,
    KUEUE_ON_WORKERS,
    Facts,
    Installation,
    KueueSettings,
    ManagerFacts,
    QueueFacts,
    Routing,
    WorkerFacts,
)
from dispatcher.tools.doctor.rules import diagnose
from dispatcher_adapters import BatchJob, JobSet, Pod, StatefulSet
from tests.support.webhook import webhook_rules

NOW = datetime(2026, 1, 1, tzinfo=UTC)
ADAPTERS = [BatchJob(), JobSet(), Pod(), StatefulSet()]
KINDS = [each.resource for each in ADAPTERS]
QUEUE = ObjectKey("team", "queue")
KUEUES = ObjectKey("kueue-system", "kueue-manager-config")


def ago(seconds):
    return (NOW - timedelta(seconds=seconds)).isoformat()


def settings(**patch):
    return loader.override(Configuration(), patch)


def lease(namespace="kueue-system", *, renewed=1, acquired=1000, holder="pod_1"):
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 15}
    spec |= {"renewTime": ago(renewed), "acquireTime": ago(acquired)}
    return new(LEASES, Configuration().lease_name, namespace, spec=spec)


def registration(rules, name=f"jobs.{names.PREFIX}"):
    return {"webhooks": [{"name": name, "rules": rules}]}


def routing(route=None, *, active="True", written=(), annotations=None, name=api.MULTIKUEUE):
    check = manifests.admission_check("check", name, "config")
    check["metadata"]["managedFields"] = list(written)
    stocks = manifests.admission_check("stock", "other.example/name", "config")
    condition = {"type": "Active", "status": active, "reason": "Why", "message": "it said so"}
    cluster = {"metadata": {"annotations": annotations}, "status": {"conditions": [condition]}}
    return Routing(
        {"check": check, "stock": stocks},
        {"check": route or Route(("a", "b"))},
        {"a": cluster, "b": cluster},
    )


def queues(*cluster_queues):
    usual = manifests.cluster_queue("main", {"cpu": "1"}, ["check"])
    return QueueFacts(cluster_queues or [usual], {QUEUE}, {"a": {QUEUE}, "b": {QUEUE}})


def worker(**changes):
    local_queues = {QUEUE: manifests.local_queue(QUEUE.name, QUEUE.namespace, "main")}
    return replace(WorkerFacts({*KUEUE_ON_WORKERS, *KINDS}, [], local_queues), **changes)


def facts(*, installation=None, a=None, b=None, **manager):
    """`a` and `b` are the workers."""
    healthy = ManagerFacts(
        served={*KUEUE_ON_MANAGER, *KINDS},
        plurals={},
        denied=[],
        routing=routing(),
        queues=queues(),
        webhooks=[registration(rules) for rules in webhook_rules(ADAPTERS).values()],
        kueue=KueueSettings(KUEUES, runs_multikueue=False),
        lease=lease(),
        similar_leases=[lease()],
        workloads=[],
        gated=[],
    )
    return Facts(
        NOW,
        replace(Installation(Configuration(), ADAPTERS, "the defaults"), **(installation or {})),
        replace(healthy, **manager),
        {"a": a or worker(), "b": b or worker()},
    )


def trouble(given, **options):
    """Each finding that is not OK, as a line."""
    return [
        f"{each.status} {each.cluster or 'manager'} {each.check}: {each.message}"
        for each in diagnose(given, **options).findings
        if each.status is not FindingStatus.OK
    ]
