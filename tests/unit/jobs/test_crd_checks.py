"""Each way in which an adapter can miss its CRD."""

import pytest

from dispatcher import FieldValue, ManagedBy
from dispatcher.jobs.crd_checks import check_crd
from dispatcher.jobs.crd_checks.hold import why_no_job_is_held
from dispatcher.jobs.declarative import adapter_for
from dispatcher.kube.crd import CustomResourceDefinition
from dispatcher.kube.meta import status_of
from dispatcher.settings.custom_adapter import CustomAdapter
from dispatcher_adapters import JobSet
from tests.support import bakes
from tests.support.bakes import FLAG, NUMBER, TEXT, fields, many
from tests.unit.jobs.test_conformance_queueing import bake

UNQUEUED = {"podSets": None, "heldBy": None}
EVICTED = "Fault status-schema: the server would refuse the status of an evicted job, which would "
EVICTED += "then keep its quota: "


def declared(**changes):
    return adapter_for(CustomAdapter.model_validate(bakes.entry(**changes)))


def version(**changes):
    return CustomResourceDefinition.model_validate(bakes.crd(**changes)).version_for(bakes.kind())


def said(adapter, *, on_worker=False, **crd):
    findings = check_crd(adapter, version(**crd), on_worker=on_worker)
    return [f"{each.status} {each.check}: {each.message} -> {each.remedy}" for each in findings]


def test_an_adapter_that_fits_has_no_finding():
    assert said(declared()) == said(declared(), on_worker=True) == []


def test_a_crd_that_keeps_any_field_fits_any_path():
    adapter = declared(heldBy="ManagedBy", drop=["spec.a.*.b"], forward=["spec.c"])

    assert said(adapter, spec=bakes.ANYTHING, status=bakes.ANYTHING) == []


MISFITS = [
    (
        {},
        {"version": {"name": "v2"}},
        "Fault kind: the CRD does not serve version v1 -> Write the adapter for v2",
    ),
    (
        {},
        {"version": {"served": False}},
        "Fault kind: the CRD does not serve version v1 -> Install",
    ),
    ({}, {"scope": "Cluster"}, "Fault kind: the kind is cluster-scoped"),
    ({"plural": "bakeries"}, {}, "Fault kind: the plural is not bakeries -> Make it bakes"),
    ({}, {"version": {"subresources": {}}}, "OK kind: it has no status subresource"),
    (
        UNQUEUED,
        {"version": {"subresources": None}, "spec__managedBy": TEXT},
        "Fault kind: it has no status subresource",
    ),
    ({"heldBy": "ManagedBy"}, {}, "Fault hold: the CRD has no spec.managedBy"),
    ({"heldBy": {"field": "spec.held", "value": True}}, {}, "Fault hold: the CRD has no spec.held"),
    (
        {"heldBy": {"field": "spec.recipe", "value": "none"}},
        {},
        "Fault hold: no job can be held by spec.recipe: 'none' is not one of",
    ),
    (
        {"heldBy": {"field": "spec.held", "value": True}},
        {"spec__held": {**FLAG, "default": True}},
        "Fault hold: the default of spec.held is the value that holds a job",
    ),
    (
        {"heldBy": "ManagedBy"},
        {"spec__managedBy": {**TEXT, "default": "oven.example/baker"}},
        "Warning hold: spec.managedBy has the default oven.example/baker",
    ),
    (
        {"suspend": "spec.suspended"},
        {},
        "Fault paths: suspend names spec.suspended, which the CRD lacks, so a copy would run as "
        "soon as it is made -> Did you mean spec.suspend?",
    ),
    ({}, {"spec__suspend": TEXT}, "Fault paths: suspend has a value that spec.suspend cannot have"),
    ({}, {"spec__suspend": {**FLAG, "default": True}}, "Warning paths: spec.suspend suspends"),
    ({"failedWhen": {"field": "status.burnt"}}, {}, "Fault paths: failedWhen names status.burnt"),
    ({"failedWhen": {"condition": "Burnt"}}, {}, "Fault paths: failedWhen names status.conditions"),
    (
        {"failedWhen": {"field": "status.phase", "values": ["FAILED"]}},
        {},
        "Fault paths: failedWhen has a value that status.phase cannot have: 'FAILED' is not one of",
    ),
    (
        {"failedWhen": {"field": "status.phase", "values": ["Failed", "Burnt"]}},
        {},
        "Warning paths: failedWhen has a value that status.phase cannot have: 'Burnt'",
    ),
    (
        {"readyWhen": {"cel": "has(job.status) && job.status.?bakd.orValue(0) > size('job.x')"}},
        {},
        "Fault paths: readyWhen names status.bakd, which the CRD lacks, so it is never true -> "
        "Did you mean status.baked?",
    ),
    (
        {"readyWhen": {"cel": "job.status.baked > 0 || job.status.warm.size() > 0"}},
        {},
        "Warning paths: readyWhen names status.warm, which",
    ),
    ({"podSets": "job.spec.stoves"}, {}, "Warning paths: podSets names spec.stoves"),
    ({"variables": {"a": "job.spec.b"}}, {}, "Warning paths: variables.a names spec.b"),
    ({"forward": ["spec.heat"]}, {}, "Warning paths: forward names spec.heat"),
    (
        {"drop": ["spec.ovens.loaves"]},
        {},
        "Warning paths: drop names spec.ovens.loaves, which the CRD lacks -> Did you mean "
        "spec.ovens.*.loaves?",
    ),
    ({"drop": ["spec.ovens.*.name"]}, {}, "Fault paths: drop names spec.ovens.*.name, without"),
    ({"set": {"spec.heat": "1"}}, {}, "Warning paths: set names spec.heat"),
    ({"keep": ["data"]}, {}, "Warning paths: keep names data"),
    ({"timeLimit": "spec.limit"}, {}, "Warning paths: timeLimit names spec.limit"),
    ({"dependencies": {"secrets": ["spec.key"]}}, {}, "Warning paths: dependencies names spec.key"),
    ({"podFields": [{"nodeSelector": ["spec.on"]}]}, {}, "Fault paths: podFields names spec.on"),
    ({"podFields": [{"labels": ["spec.tags"]}]}, {}, "Warning paths: podFields names spec.tags"),
    ({"statusWithoutCopy": None}, {}, f"{EVICTED}status: 'phase' is a required property"),
    ({"statusWithoutCopy": {"status.phase": "Cold"}}, {}, f"{EVICTED}status.phase: 'Cold' is not"),
    (
        {"statusWithoutCopy": {"status.phase": "Pending", "status.baked": "0"}},
        {},
        f"{EVICTED}status.baked: '0' is not of type 'integer'",
    ),
    (
        {"statusWithoutCopy": {"status.phase": "Pending", "status.since": ""}},
        {},
        f"{EVICTED}status.since: '' is not a 'date-time'",
    ),
    (
        {"activeWhen": {"cel": "job.status.baked == 7"}, "statusWithoutCopy": {"status.baked": ""}},
        {},
        f"{EVICTED}status.baked: '' is not of type",
    ),
    (
        {"activeWhen": None, "statusWithoutCopy": None},
        {},
        f"{EVICTED}status: 'phase' is a required property",
    ),
    (
        {"activeWhen": {"condition": "Hot"}},
        {"status__conditions": many(fields("type", type=TEXT, status=TEXT)) | {"minItems": 1}},
        f"{EVICTED}status.conditions: [] should be non-empty",
    ),
    (
        {"activeWhen": {"field": "status.ovens.*.hot"}},
        {"status__ovens": many(fields("hot", hot=NUMBER))},
        f"{EVICTED}status.ovens.*: 'hot' is a required property",
    ),
    (
        {"copyStatus": ["status.baked"], "activeWhen": {"field": "status.baked"}},
        {},
        "Fault status-schema: the server would refuse the status that comes back: status: 'phase'",
    ),
]


@pytest.mark.parametrize(("entry", "crd", "expected"), MISFITS, ids=[m[2][-60:] for m in MISFITS])
def test_a_misfit_is_the_only_finding(entry, crd, expected):
    [finding] = said(declared(**entry), **crd)

    assert finding.startswith(expected)


def test_a_crd_without_a_status_cannot_take_one_back():
    assert any("the CRD has no status, so" in each for each in said(declared(), status=None))


def test_a_worker_needs_only_what_is_in_the_copy():
    adapter = declared(heldBy="ManagedBy", statusWithoutCopy=None, drop=["spec.a"])

    [finding] = said(adapter, on_worker=True, version={"subresources": {}}, spec__suspend=None)

    assert finding.startswith("Fault paths: suspend names spec.suspend")


def test_a_python_adapter_is_checked_by_its_attributes_and_its_answers():
    def status_without_copy(job):
        return status_of(job) | {"phase": "Cold", "note": "evicted"}

    adapter = bake(
        held_by=ManagedBy(),
        suspend=FieldValue(("spec", "paused"), True),
        forwarded_fields=(("spec", "heat"),),
        status_without_copy=status_without_copy,
    )

    assert [each.split(",")[0] for each in said(adapter)] == [
        "Fault hold: the CRD has no spec.managedBy",
        "Fault paths: suspend names spec.paused",
        "Warning paths: forwarded_fields names spec.heat",
        EVICTED.split(",")[0],
        "Warning status-schema: status_without_copy sets status.note",
    ]


@pytest.mark.parametrize(
    ("adapter", "remedy"),
    [
        (lambda: declared(heldBy="ManagedBy"), "give the adapter heldBy: AbsentOperator"),
        (lambda: declared(**UNQUEUED), "use an adapter with podSets and heldBy: AbsentOperator"),
        (JobSet, "Upgrade its CRD and operator"),
    ],
)
def test_no_remedy_names_a_field_that_the_crd_lacks(adapter, remedy):
    [finding] = (each for each in check_crd(adapter(), version()) if each.check == "hold")
    rejection = why_no_job_is_held(adapter(), version().schema)

    assert remedy in finding.remedy
    assert rejection.endswith(finding.remedy)
    assert "managedBy" not in rejection
    assert why_no_job_is_held(adapter(), version(spec__managedBy=TEXT).schema) is None


def test_a_managed_by_in_another_place_is_the_remedy():
    [finding] = said(declared(heldBy="ManagedBy"), spec__runPolicy=fields(managedBy=TEXT))

    assert finding.endswith("-> Have the adapter hold jobs by spec.runPolicy.managedBy")


@pytest.mark.parametrize(
    ("expression", "remedy"),
    [
        ("job.spec.ovens.map(o, [o.?loave.orValue(1), o.template])", "Did you mean loaves?"),
        ("job.spec.ovens.map(o, o.?heat.orValue(1))", "Correct podSets"),
        ("job.spec.ovens.map(o, o.template.spec.loave)", None),
        ("job.spec.ovens.map(o, o.template).map(t, t.spec.containers)", None),
        ("job.spec.ovens.map(o, {'heat': 0.5}).map(o, o.heat) // o.loave", None),
        ("cel.bind(x, variables.loave, lists.range(x.size()))", None),
    ],
)
def test_a_selected_field_must_be_somewhere_in_the_crd(expression, remedy):
    found = said(declared(podSets=expression, variables={"loave": "job.spec.ovens"}))

    assert [each.partition(" -> ")[2] for each in found] == ([remedy] if remedy else [])
    assert all(each.startswith("Warning paths: podSets selects a field") for each in found)
