import pytest

from dispatcher.kueue import names
from dispatcher.kueue.keys import (
    ANNOTATIONS,
    AnnotatedKind,
    is_yes,
    problem_of,
    problem_of_job,
    why_unreadable,
)
from dispatcher.kueue.mirroring import Stamp

D = names.PREFIX


def job(template=None, **metadata):
    pod = {"metadata": template or {}, "spec": {"containers": [{"name": "main"}]}}
    child = {"template": {"spec": {"template": pod}}}
    return {"metadata": metadata, "spec": {"replicatedJobs": [child]}}


@pytest.mark.parametrize(
    ("place", "key", "advice"),
    [
        (AnnotatedKind.JOB, f"{D}/cluster-selecter", f"did you mean {names.CLUSTER_SELECTOR}?"),
        (AnnotatedKind.JOB, f"{D}/cluster", f"did you mean {names.CLUSTERS}?"),
        (AnnotatedKind.JOB, f"{D.title()}/clusters", f"did you mean {names.CLUSTERS}?"),
        (AnnotatedKind.JOB, f"job.{D}/clusters", f"did you mean {names.CLUSTERS}?"),
        (AnnotatedKind.JOB, f"{D}/zzz", "use one of clusters, cluster-selector"),
        (AnnotatedKind.JOB, names.TAINTS, "annotations of the MultiKueueCluster"),
        (
            AnnotatedKind.CLUSTER,
            f"{D}/namespaceSelector",
            f"did you mean {names.NAMESPACE_SELECTOR}?",
        ),
        (
            AnnotatedKind.CLUSTER,
            names.CLUSTER_SELECTOR,
            "annotations of the job or MultiKueueConfig",
        ),
        (AnnotatedKind.CLUSTER, names.CORDONED, "use `dispatcher cordon`"),
        (AnnotatedKind.CONFIG, f"{D}/clusterSelector", f"did you mean {names.CLUSTER_SELECTOR}?"),
        (AnnotatedKind.CHECK, f"{D}/profiles", f"did you mean {names.PROFILE}?"),
    ],
)
@pytest.mark.parametrize("field", ["annotations", "labels"])
def test_a_key_that_nothing_reads_is_named_with_advice(place, field, key, advice):
    problem = problem_of(place, {field: {key: "x"}})

    assert key in problem
    assert advice in problem


def test_an_annotation_given_as_a_label_is_named():
    assert problem_of_job(job(labels={names.CLUSTERS: "oslo"})) == (
        f"label {names.CLUSTERS} has no effect; make it an annotation"
    )


@pytest.mark.parametrize("field", ["annotations", "labels"])
def test_a_key_on_a_template_is_named_unless_it_repeats_the_jobs_own(field):
    template = {field: {names.CLUSTERS: "oslo"}}

    assert "make it an annotation of the job itself" in problem_of_job(job(template))
    assert problem_of_job(job(template, annotations={names.CLUSTERS: "rome"}))
    assert problem_of_job(job(template, annotations={names.CLUSTERS: "oslo"})) is None


def test_our_own_marks_the_sandboxs_keys_and_other_peoples_are_spared():
    annotations = {
        **Stamp("oslo", "job", "workload", "0").annotations,
        names.MANAGER_UID: "manager",
        f"sandbox.{D}/run-seconds": "1",
        f"not-{D}/anything": "",
        f"{D}.example/anything": "",
        D: "",
    }

    assert problem_of_job(job({"annotations": annotations}, annotations=annotations)) is None


@pytest.mark.parametrize("key", [key for key in ANNOTATIONS if ANNOTATIONS[key].affects_dispatch])
def test_each_annotation_is_accepted_in_its_place_up_to_its_limit(key):
    rule = ANNOTATIONS[key]
    longest = rule.choices[0] if rule.choices else "a" * rule.max_length
    longest = "2030-01-31T18:00:00Z" if rule.is_time else longest
    for place in rule.places:
        assert problem_of(place, {"annotations": {key: longest}}) is None
        assert problem_of(place, {"annotations": {key: "a" * 240_000}}) == (
            f"annotation {key} has 240000 characters, and may have at most {rule.max_length}"
        )


def test_a_value_outside_the_choices_is_named():
    problem = problem_of_job(job(annotations={names.ON_WORKER_LOST: "wait"}))

    assert f"{names.ON_WORKER_LOST} must be Retry or Wait, not 'wait'" in problem


def test_a_spec_of_any_depth_is_searched():
    spec = {"annotations": {names.GROUP: "g"}}
    for _ in range(5000):
        spec = {"inner": [spec]}

    assert names.GROUP in problem_of_job({"metadata": {}, "spec": spec})


@pytest.mark.parametrize("default", [True, False])
@pytest.mark.parametrize(
    ("value", "meaning"),
    [("true", True), (" True\n", True), ("YES", True), ("1", True), ("False", False), ("0", False)],
)
def test_the_usual_spellings_are_read(value, meaning, default):
    assert is_yes({"key": value}, "key", default=default) is meaning
    assert why_unreadable({"key": value}, "key") is None


@pytest.mark.parametrize("default", [True, False])
def test_an_absent_key_takes_its_default(default):
    assert is_yes({}, "key", default=default) is default
    assert why_unreadable({}, "key") is None


@pytest.mark.parametrize("value", ["", "ture", "\x1b" * 1000])
def test_an_unreadable_value_means_no_and_is_reported(value):
    assert not is_yes({"key": value}, "key", default=True)
    report = why_unreadable({"key": value}, "key")
    assert report.startswith('key must be "true" or "false"')
    assert report.isprintable()
    assert len(report) < 400
