"""What the doctor says about a kind for which the dispatcher does Kueue's part."""

import pytest

from dispatcher.jobs.declarative import adapter_for
from dispatcher.kube.meta import merged
from dispatcher.kube.resources import ObjectKey
from dispatcher.kueue import api, names
from dispatcher.kueue.workload import Workload
from dispatcher.settings.custom_adapter import CustomAdapter
from dispatcher.telemetry.findings import fault
from dispatcher.tools.doctor.collect_manager import settings_from
from dispatcher.tools.doctor.facts import KUEUE_ON_MANAGER, KUEUE_ON_WORKERS, Unread
from dispatcher.tools.doctor.rules import diagnose
from tests.support import bakes
from tests.support.fleet_model import admitted, queued
from tests.support.webhook import webhook_rules
from tests.unit.tools.doctor.facts import KUEUES, QUEUE, facts, registration, trouble, worker


@pytest.fixture
def adapter():
    entry = bakes.entry(plural="bakes", podOwners=["batches.oven.example"])
    return adapter_for(CustomAdapter.model_validate(entry))


@pytest.fixture
def fleet(adapter):
    def make(on_a=(), **manager):
        served = {*KUEUE_ON_WORKERS, adapter.resource}
        return facts(
            installation={"adapters": [adapter]},
            a=worker(served=served, **dict(on_a)),
            b=worker(served=served),
            served={*KUEUE_ON_MANAGER, adapter.resource},
            webhooks=[registration(rules) for rules in webhook_rules([adapter]).values()],
            **manager,
        )

    return make


def job(phase=None, writer=names.REPORTING_CONTROLLER, **spec):
    entry = {"manager": writer, "subresource": "status", "fieldsV1": {"f:status": {}}}
    metadata = {"namespace": QUEUE.namespace, "name": "rye", "managedFields": [entry]}
    metadata["labels"] = {api.QUEUE_NAME: QUEUE.name}
    made = bakes.job(**{"ovens": [bakes.oven("hot", "1", loaves=1)]} | spec)
    return made | {"metadata": metadata, "status": {"phase": phase} if phase else {}}


def test_a_healthy_fleet_has_no_trouble(fleet):
    assert trouble(fleet(managed=[job(), job("Running"), job("Done", "baker")])) == []


def test_an_operator_on_the_manager_is_a_fault(fleet):
    [line] = trouble(fleet(managed=[job("Running", "baker")]))

    assert line.startswith("Fault manager controllers: baker wrote the status of Bake team/rye")


def test_so_is_a_job_without_a_size(fleet):
    [line] = trouble(fleet(managed=[job(ovens=[])]))

    assert "sizes: Bake team/rye cannot be queued: it does not state its size" in line


@pytest.mark.parametrize("pod_sets", ["job.spec.ovenz", "[{'replicas': 1}]"])
@pytest.mark.parametrize(
    ("stage", "effect"), [(dict, "cannot be queued"), (admitted, "could not be dispatched again")]
)
def test_an_adapter_that_fails_is_blamed_and_not_the_job(pod_sets, stage, effect):
    adapter = adapter_for(CustomAdapter.model_validate(bakes.entry(podSets=pod_sets)))
    found = facts(
        installation={"adapters": [adapter]},
        managed=[merged(job(), {"metadata": {"uid": "owner"}})],
        workloads=[Workload(stage(queued("rye")))],
    )

    [finding] = (each for each in diagnose(found).findings if each.check == "sizes")

    assert finding.message.startswith(f"Bake team/rye {effect}: ")
    assert finding.remedy.startswith("Correct the adapter Bake.v1.oven.example")


def test_so_is_a_kueue_that_queues_the_kind_too(fleet):
    content = {"featureGates": {"MultiKueue": False}}
    content["integrations"] = {"frameworks": ["batch/job", "oven.example/bake"]}

    assert trouble(fleet(kueue=settings_from(KUEUES, content, []))) == [
        "Fault manager controllers: both Kueue and the dispatcher make Workloads for Bake"
    ]


def test_multikueue_cannot_take_such_jobs_over(fleet):
    assert trouble(fleet(managed=[job()]), back_to_multikueue=True) == [
        "Fault manager drain: only the dispatcher can queue and run these: Bake team/rye"
    ]


def test_a_default_queue_matters_only_where_such_jobs_go(fleet):
    def with_default(namespace):
        queues = worker().local_queues
        return {"local_queues": queues | {ObjectKey(namespace, "default"): queues[QUEUE]}}

    given = fleet(on_a=with_default(QUEUE.namespace))
    [finding] = (each for each in diagnose(given).findings if each.message)

    assert (finding.status, finding.cluster, finding.check) == ("Warning", "a", "queues")
    assert "LocalQueue team/default" in finding.message
    assert "Bake.v1.oven.example and the kind of batches.oven.example in integ" in finding.remedy
    assert trouble(fleet(on_a=with_default("other"))) == []
    assert trouble(facts(a=worker(**with_default(QUEUE.namespace)))) == []


def test_a_crd_that_does_not_fit_or_cannot_be_read_is_reported_for_its_cluster(fleet):
    given = fleet(
        crd_findings={"Bake": Unread("you may not read it")},
        on_a={"crd_findings": {"Bake": [fault("it lacks a field", "Add it")]}},
    )

    assert trouble(given) == [
        "NotChecked manager crds: Bake: you may not read it",
        "Fault a crds: Bake: it lacks a field",
    ]
