import pytest

from dispatcher import Outcome, Resource, check_adapter
from dispatcher.jobs.declarative import adapter_for
from dispatcher.settings.custom_adapter import CustomAdapter
from tests.unit.jobs.samples import SAMPLES, TEMPLATE, conditions, sample_of

STOCK = "kueue.x-k8s.io/multikueue"


def declared(**keys):
    return adapter_for(CustomAdapter.model_validate({"name": "Run.v1.a.example", **keys}))


def test_a_name_alone_does_what_stock_does():
    adapter = declared()
    job = {"kind": "Run", "metadata": {}, "spec": {"managedBy": STOCK, "size": 1}, "data": {}}

    assert adapter.resource == Resource("a.example", "v1", "Run", "")
    assert adapter.why_not_held(job, {STOCK}) is None
    assert adapter.copy_of(job) == {"kind": "Run", "metadata": {}, "spec": {"size": 1}}
    assert adapter.status_from({"status": {"a": 1}}, {"status": {"b": 2}}) == {"b": 2}
    assert adapter.status_from({"status": {"a": 1}}, {}) == {"a": 1}
    assert adapter.edits_to_forward(job, {"spec": {}}) is None


def test_a_built_in_kind_could_have_been_declared():
    entry = {
        "name": "PyTorchJob.v1.kubeflow.org",
        "managedBy": "spec.runPolicy.managedBy",
        "suspend": "spec.runPolicy.suspend",
        "drop": ["spec.runPolicy.ttlSecondsAfterFinished"],
        "podTemplates": ["spec.pytorchReplicaSpecs.*.template"],
        "forward": ["spec.pytorchReplicaSpecs.Worker.replicas"],
        "activeWhen": {"field": "status.replicaStatuses.*.active"},
        "succeededWhen": {"condition": "Succeeded"},
        "failedWhen": {"condition": "Failed"},
    }

    check_adapter(entry, sample_of("PyTorchJob")[1], **SAMPLES["PyTorchJob"][1])


def test_fields_are_dropped_and_kept():
    adapter = declared(
        drop=["spec.steps.*.node", r"metadata.labels.a\.example/id", "spec.absent.x"], keep=["data"]
    )
    labels = {"a.example/id": "1", "team": "x"}
    spec = {"steps": [{"name": "a", "node": "n"}, {"name": "b"}]}

    assert adapter.copy_of({"metadata": {"labels": labels}, "spec": spec, "data": 1, "x": 2}) == {
        "metadata": {"labels": {"team": "x"}},
        "spec": {"steps": [{"name": "a"}, {"name": "b"}]},
        "data": 1,
    }


def test_only_the_named_templates_count():
    job = {"spec": {"steps": [{"pod": TEMPLATE}, {}], "example": TEMPLATE}}

    assert declared(podTemplates=["spec.steps.*.pod"]).pod_specs(job) == [TEMPLATE["spec"]]
    assert len(declared().pod_specs(job)) == 2


def test_only_the_named_status_is_ours_to_write():
    adapter = declared(copyStatus=["status.phase", "status.url"])
    job = {"status": {"phase": "Running", "url": "old", "active": 1}}

    assert adapter.status_from(job, {"status": {"phase": "Done", "active": 7}}) == {
        "phase": "Done",
        "active": 1,
    }
    assert adapter.status_without_copy(job) == {"url": "old", "active": 1}
    assert not declared(copyStatus=[]).reports_status


def test_forwarded_fields_are_made_equal_and_no_others():
    adapter = declared(forward=["spec.limits", "spec.note"])
    job = {"spec": {"managedBy": STOCK, "limits": {"a": 2, "c": 1}, "size": 9}}
    copy = {"spec": {"limits": {"a": 1, "b": 1, "c": 1}, "note": "old", "size": 1}}

    assert adapter.edits_to_forward(job, copy) == {
        "spec": {"limits": {"a": 2, "b": None}, "note": None}
    }


@pytest.mark.parametrize(
    ("keys", "before", "after"),
    [
        (
            {},
            {"phase": "Running", "roles": [{"active": 2}], **conditions("Created", "Ready")},
            {"roles": [{"active": 0}], **conditions("Created")},
        ),
        ({}, {"phase": "Succeeded", "active": 0}, {"phase": "Succeeded", "active": 0}),
        ({"statusWithoutCopy": {"status.phase": "Idle"}}, {"phase": "Done"}, {"phase": "Done"}),
        ({}, {"active": 1, "conditions": {"a": 1}}, {"active": 0, "conditions": {"a": 1}}),
        ({}, {"active": 1, "conditions": ["Made"]}, {"active": 0, "conditions": ["Made"]}),
        (
            {"activeWhen": {"field": "status.steps.*.phase", "values": ["Running"]}},
            {"steps": [{"phase": "Done"}, {"phase": "Running"}]},
            {"steps": [{"phase": "Done"}, {}]},
        ),
        (
            {"activeWhen": {"field": "status.stages.*", "values": ["Running"]}},
            {"stages": ["Done", "Running"]},
            {"stages": ["Done"]},
        ),
        ({"activeWhen": {"condition": "Busy"}}, conditions("Busy"), {"conditions": []}),
        (
            {
                "activeWhen": {"field": "status.roles.*.pods"},
                "statusWithoutCopy": {"status.roles.*.pods": 0, "status.url": None},
            },
            {"roles": [{"pods": 0}, {"pods": 3}], "url": "u", "tries": 1},
            {"roles": [{"pods": 0}, {"pods": 0}], "tries": 1},
        ),
    ],
)
def test_without_a_copy_the_signs_of_activity_go_once(keys, before, after):
    adapter = declared(**keys)

    assert adapter.status_without_copy({"status": before}) == after
    assert adapter.status_without_copy({"status": after}) == after


def test_an_end_has_its_conditions_message():
    adapter = declared(failedWhen={"condition": "Broken"})

    assert adapter.outcome({"status": conditions("Broken")}) == Outcome(False, "So")


def test_a_counter_is_never_lowered_before_the_end():
    adapter = declared(neverLowered=["status.done"], failedWhen={"condition": "Broken"})

    def shown(**theirs):
        return adapter.status_from({"status": {"done": 2}}, {"status": theirs}).get("done")

    assert [shown(phase="New"), shown(done=1), shown(done=3)] == [2, 2, 3]
    assert shown(done=1, **conditions("Broken")) == 1


def test_the_kit_finds_a_counter_that_a_new_copy_would_lower():
    entry = {"name": "JobSet.v1alpha2.jobset.x-k8s.io", "suspend": "spec.suspend"}
    options = {"running": {"active": 1}, "reclaimed": {"active": 1, "done": 1}, "skip": ["ttl"]}
    _, job = sample_of("JobSet")

    with pytest.raises(AssertionError, match=r"reclaiming: add status\.done to neverLowered"):
        check_adapter(entry, job, **options)
    check_adapter(entry | {"neverLowered": ["status.done"]}, job, **options)


@pytest.mark.parametrize(("value", "limit"), [(90, 90), (0, None), ("90", None), (True, None)])
def test_a_time_limit_is_a_positive_number_at_the_declared_path(value, limit):
    job = {"spec": {"policy": {"seconds": value}}}

    assert declared(timeLimit="spec.policy.seconds").time_limit(job) == limit
    assert declared().time_limit(job) is None
